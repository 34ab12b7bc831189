"""Stored columns to typed ones: numbers, times, categories, labels and derived columns."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd
from pandas.api import types

from harness.data.task import Derived, Format, Task
from harness.errors import InputError

_LABEL_PAIRS = [
    ("0", "1"),
    ("false", "true"),
    ("no", "yes"),
    ("n", "y"),
    ("legit", "fraud"),
    ("legitimate", "fraud"),
]
_WRITTEN_NUMBER = r"[-+($€£ ]*\d[\d.,' \xa0\u202f]*[-)%$€£ ]*"


def categories(values: pd.Series) -> pd.Series:
    """Text without stray spaces, as sorted categories. An empty cell is missing."""
    codes, found = pd.factorize(values.astype("str") if values.dtype == object else values)
    words = pd.Series(found).astype("str").str.strip()
    if types.is_float_dtype(values):  # whole numbers become floats when one is missing
        words = words.str.removesuffix(".0")
    recoded, names = pd.factorize(words.where(words != ""), sort=True)
    return pd.Series(
        pd.Categorical.from_codes(np.append(recoded, -1)[codes], names),
        values.index,
        name=values.name,
    )


@dataclass(frozen=True)
class ColumnReader:
    frame: pd.DataFrame
    place: str
    task: Task

    def feature(self, key: str, form: Format | None) -> pd.Series:
        """Floats, datetimes or categories."""
        values = self.frame[key]
        if form == "text":
            return categories(values)
        if form == "time" or (form is None and types.is_datetime64_any_dtype(values)):
            return self.times(key)
        if form is not None or types.is_numeric_dtype(values):
            return self.numbers(key)
        text = categories(values)
        words = text.cat.categories  # distinct ones, since "0" may fill most of a text column
        numeric = words.str.fullmatch(_WRITTEN_NUMBER).sum() > len(words) / 2
        return self.numbers(key) if numeric else text

    def numbers(self, key: str) -> pd.Series:
        values = self.frame[key]
        if not types.is_numeric_dtype(values):
            text = categories(values).astype("str")
            values = pd.to_numeric(text, errors="coerce")
            if (bad := values.isna() & text.notna()).any():
                self._refuse(
                    text[bad],
                    "is not a number. Write numbers as 1234.5 and leave missing ones empty, or"
                    " give the column 'format: text' in a task file",
                )
        values = values.astype("float64")
        if (infinite := np.isinf(values)).any():
            self._refuse(values[infinite], "is not finite. Leave the cell empty if it is missing")
        return values

    def times(self, key: str) -> pd.Series:
        text = self.frame[key]
        if not types.is_datetime64_any_dtype(text):
            text = text.astype("str").str.strip().replace("", None)
        parsed = pd.to_datetime(text, errors="coerce", format="ISO8601", utc=True)
        if (bad := parsed.isna() & text.notna()).any():
            self._refuse(text[bad], "is not a time of the form 2024-12-31 23:59:00")
        return parsed.dt.tz_localize(None).astype("datetime64[us]")

    def seconds(self, key: str) -> pd.Series:
        """A clock or calendar column, as seconds from a midnight."""
        if types.is_numeric_dtype(self.frame[key]):
            return self.numbers(key) * (3600 if self.task.time_unit == "hours" else 1)
        return (self.times(key) - pd.Timestamp(0)).dt.total_seconds()

    def derived(self, rule: Derived) -> pd.Series:
        if rule.kind == "hour":
            return self.seconds(rule.of[0]) // 3600 % 24
        if rule.kind == "years":
            return (self.seconds(rule.of[1]) - self.seconds(rule.of[0])) // (365.25 * 86400)
        if rule.kind == "difference":
            return self.numbers(rule.of[0]) - self.numbers(rule.of[1])
        # Words are joined once for each combination, not once for each row.
        combination, names = np.zeros(len(self.frame), np.int64), [""]
        for key in rule.of:
            codes, found = pd.factorize(self.frame[key].astype("str").str.lstrip().str[:1])
            words = [*(rule.words.get(letter, letter) or "missing" for letter in found), "missing"]
            combination = combination * len(words) + codes % len(words)
            names = [f"{name} to {word}" if name else word for name in names for word in words]
        joined = categories(pd.Series(names)).array.take(combination)
        return pd.Series(joined, self.frame.index).cat.remove_unused_categories()

    def labels(self) -> pd.Series:
        """1 for fraud, 0 for legitimate, NaN where the cell is empty."""
        key, positive = self.task.label, self.task.positive
        values = categories(self.frame[key])
        words = [word.lower().removesuffix(".0") for word in values.cat.categories]
        found = sorted(set(words))
        shown = ", ".join(map(repr, values.cat.categories[:8])) or "no values"
        if len(found) != 2:
            raise InputError(
                f"The label '{key}' of {self.place} must have two values, and has {len(found)}"
                f" ({shown}). Leave unknown labels empty, or name another column with --label."
            )
        if positive is None:
            positive = next((pair[1] for pair in _LABEL_PAIRS if sorted(pair) == found), "")
        positive = positive.strip().lower().removesuffix(".0")
        if positive not in found:
            raise InputError(
                f"The label '{key}' of {self.place} holds {shown}."
                " Say which is fraud with --positive."
            )
        by_code = np.array([*(word == positive for word in words), np.nan])
        return pd.Series(by_code[values.cat.codes], values.index)

    def _refuse(self, bad: pd.Series, problem: str) -> NoReturn:
        others = f" ({len(bad):,} such rows)" if len(bad) > 1 else ""
        raise InputError(
            f"{self.place}, column '{bad.name}', row {bad.index[0]}{others}:"
            f" {str(bad.iloc[0])[:60]!r} {problem}."
        )


def identifies_rows(values: pd.Series) -> bool:
    """Row numbers and one-off identifiers: they can give away labels and say nothing new."""
    count = values.count()
    if count < 20:
        return False
    if isinstance(values.dtype, pd.CategoricalDtype):
        spaced = values.cat.categories.str.contains(" ").mean() > 0.5  # free text is a feature
        return bool(len(values.cat.categories) > 0.95 * count and not spaced)
    if not types.is_float_dtype(values) or (values.dropna() % 1 != 0).any():
        return False
    counts_up = (values.diff() == 1).mean() > 0.9 and values.nunique() > count / 10
    return bool(counts_up or (values.max() - values.min() < 2 * count and values.is_unique))
