"""Stored columns to typed ones: numbers, times, categories, labels and derived columns."""

from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from harness.config.choices import DecimalMark
from harness.data.dates import DateParser, day_for_month
from harness.data.numbers import NumberParser
from harness.data.raw_table import LONGEST_CELL, RawTable
from harness.data.task import Column, Derived, Format, Task
from harness.data.words import WORDS_TO_JUDGE, Words, bare_numbers, categories
from harness.errors import InputError

_LABEL_PAIRS = [
    ("0", "1"),
    ("false", "true"),
    ("no", "yes"),
    ("n", "y"),
    ("legit", "fraud"),
    ("legitimate", "fraud"),
]
_NO_VALUE = r"(?i)[-?.\x{2013}\x{2014}]+|n/?a|nan|nat|null|none|#[a-z/0]+[!?]?"  # unless it is text
_NUMBER_OR_DATE = r"\PL*(?:\pL{1,3}\PL*)?\d.{0,30}|\D{3,24}\d\d?\W{1,2}\d\d.{0,30}"
_FEWEST_DAYS = 3
_CLOSER = 5  # times
SECONDS = {"seconds": 1, "hours": 3600, "days": 86400}


@dataclass
class ColumnReader:
    sheet: RawTable
    task: Task
    habits: dict[str, Any] = field(default_factory=dict)  # each column's decimal mark or date order
    usual: dict[str, Any] = field(default_factory=dict)  # those of an earlier file, to settle doubt
    clocks: dict[str, Format] = field(default_factory=dict)  # a model's, or as they are first read
    notes: dict[str, None] = field(default_factory=dict)
    guessed_orders: set[str] = field(default_factory=set)  # dates that only `usual` could settle
    _words: dict[str, Words] = field(default_factory=dict)

    @property
    def frame(self) -> pd.DataFrame:
        return self.sheet.frame

    def keep_only(self, sheet: RawTable) -> None:
        """Free the memory of the columns that `sheet` lacks."""
        self.sheet = sheet
        self._words = {key: own for key, own in self._words.items() if key in sheet.frame}

    def words(self, key: str) -> Words:
        if key not in self._words:
            if self.frame[key].dtype == object and types.infer_dtype(self.frame[key]) == "bytes":
                raise InputError(
                    f"Column '{key}' of {self.sheet.place} is not UTF-8 text. Name its encoding"
                    " with --encoding, or save it as UTF-8."
                )
            words = (own := self._words.setdefault(key, Words.of(self.frame[key]))).words
            if len(long := words[words.str.len() > LONGEST_CELL]):
                self._refuse(key, long, f"has over {LONGEST_CELL:,} characters. Use --drop {key}")
            return own
        return self._words[key]

    def format_of(self, key: str) -> Format:
        """What a column holds, judged by its distinct values, since "0" may fill a text column."""
        values = self.frame[key]
        if key in self.task.text:
            return "text"
        if types.is_datetime64_any_dtype(values):
            return "time"
        if types.is_numeric_dtype(values):
            return "number"
        words = self._valued(self.words(key).sample())
        if not len(words):
            return "text" if len(self.words(key).words) else "number"
        truths = words.str.lower().isin(["true", "false"])
        if (words.str.fullmatch(_NUMBER_OR_DATE) | truths).mean() <= 0.5:  # a quick first look
            return "text"
        if (NumberParser(words).numeric | truths).mean() > 0.5:
            return "number"
        dates = (dated := DateParser(words)).values(next(iter(dated.orders()), None))
        return "time" if dates.notna().mean() > 0.5 else "text"

    def feature(self, key: str, column: Column) -> pd.Series:
        """Floats, datetimes or categories."""
        if column.derive:
            return self.derived(column.derive)
        if (form := column.format or self.format_of(key)) == "text":
            return self._text(key)
        return self.times(key) if form == "time" else self.numbers(key)

    def numbers(self, key: str) -> pd.Series:
        values = self.frame[key]
        if not types.is_numeric_dtype(values):
            values = self._plain_numbers(key)
        values = values.astype("float64")
        if (infinite := np.isinf(values)).any():
            where = self.sheet.where(key, values.index[infinite][0])
            raise InputError(f"{where}: the number is not finite. Leave the cell empty.")
        return values

    def times(self, key: str) -> pd.Series:
        if types.is_datetime64_any_dtype(values := self.frame[key]):
            return pd.to_datetime(values, utc=True).dt.tz_localize(None).astype("datetime64[us]")
        words = self.words(key)
        dated = DateParser(self._valued(words.words))
        if len(bad := dated.words[~dated.shaped]):
            self._refuse(key, bad, f"is not a date. Write 2024-12-31 23:59:00{self._or_text(key)}")
        orders = dated.orders()
        order: Any = self.task.dates or self.habits.get(key)
        if orders and not order:
            order = self.usual.get(key) if self.usual.get(key) in orders else orders[0]
            if len(orders) > 1 and order != self.usual.get(key):
                choices = " or ".join(f"--dates {order}" for order in orders)
                self._refuse(key, dated.differing(orders), f"can be two dates. Say {choices}")
            if len(orders) > 1:
                self.guessed_orders.add(key)
                self.habits[key] = order
                if _closer_when_exchanged(dated.values(order).dropna()):
                    self.refuse_date_order(key)
        if order and orders:
            self.habits[key] = order
            if len(bad := dated.in_another_order(order)):
                self._refuse(key, bad, f"is not {order}, as the column is read. Check --dates")
        parsed = dated.values(order)
        if len(impossible := dated.words[parsed.isna()]):
            self.notes[
                f"{self._cite(key, impossible)} is an impossible date, taken as missing."
            ] = None
        if dated.short_years:
            self.notes[f"Two-digit years in '{key}' are read as 1969 to 2068."] = None
        spread = words.spread(parsed.reindex(words.words.index), np.datetime64("NaT"))
        return pd.Series(spread, self.frame.index, "datetime64[us]", key)

    def refuse_date_order(self, key: str) -> NoReturn:
        """For dates that make more sense in another order than the model's table had."""
        dated = DateParser(self._valued(self.words(key).words))
        orders = dated.orders()
        choices = " or ".join(f"--dates {order}" for order in orders)
        problem = (
            f"can be two dates. The model's table was {self.habits[key]}, but these dates do not"
            f" look so. Say {choices}"
        )
        self._refuse(key, dated.differing(orders), problem)

    def seconds(self, key: str) -> pd.Series:
        """A clock or calendar column, as seconds from a midnight."""
        # A number cannot be set beside a date, so a later file is read as the first was.
        if (self.clocks.get(key) or self.clocks.setdefault(key, self.format_of(key))) == "number":
            return self.numbers(key) * SECONDS[self.task.time_unit]
        return (self.times(key) - pd.Timestamp(0)).dt.total_seconds()

    def accounts(self, key: str) -> NDArray[np.uint64]:
        """As hashes, with 0 for none. A name is the same account in any column; a number is not."""
        names = (words := self.words(key)).words
        names = names.mask(names.str.fullmatch(r"\d+(\.0)?"), f"{key}\n" + bare_numbers(names))
        hashes = pd.util.hash_array(names.to_numpy(object), categorize=False)
        return np.asarray(words.spread(hashes, np.uint64(0)))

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

    def labels(self) -> NDArray[np.int8]:
        """1 for fraud, 0 for legitimate, -1 where the cell is empty."""
        key, positive = self.task.label, self.task.positive
        stored = self.words(key)
        words = _plain_labels(stored.words)
        found = sorted(set(words))
        shown = ", ".join(map(repr, stored.words.sort_values()[:8])) or "no values"
        if len(found) != 2:
            raise InputError(
                f"The label '{key}' of {self.sheet.place} must have two values, and has"
                f" {len(found)} ({shown}). Leave unknown labels empty, or name another column with"
                " --label."
            )
        if positive is None:
            positive = next((pair[1] for pair in _LABEL_PAIRS if sorted(pair) == found), "")
        if (positive := _plain_labels(pd.Series([positive.strip()]))[0]) not in found:
            raise InputError(
                f"The label '{key}' of {self.sheet.place} holds {shown}."
                " Say which is fraud with --positive."
            )
        return np.asarray(stored.spread(words == positive, -1), np.int8)

    def scores(self, key: str) -> pd.Series:
        """Another system's numbers, or its flags in any words that a label may have."""
        if not types.is_numeric_dtype(self.frame[key]):
            words = _plain_labels((stored := self.words(key)).words)
            for pair in (pair for pair in _LABEL_PAIRS if words.isin(pair).all()):
                return pd.Series(stored.spread(words == pair[1], np.nan), self.frame.index)
        return self.numbers(key)

    def _text(self, key: str) -> pd.Series:
        words = self.words(key)
        if types.is_numeric_dtype(self.frame[key]):
            self.habits[key] = "numeric"
        elif self.usual.get(key) == "numeric":  # as a reader that takes them for numbers has them
            plain = bare_numbers(words.words).str.replace(r"^(-?\d+\.\d+?)0+$", r"\1", regex=True)
            truths = plain.str.lower().isin(["true", "false"])
            words = words._replace(words=plain.mask(truths, plain.str.title()))
        elif len(words.words) <= WORDS_TO_JUDGE:
            twins = words.words[words.words.str.lower().str.rstrip(".").duplicated(keep=False)]
            if len(twins):
                spelt = ", ".join(map(repr, sorted(twins, key=str.lower)[:2]))
                self.notes[f"In '{key}', spellings such as {spelt} count as different values."] = (
                    None
                )
        return pd.Series(words.categorical(), self.frame.index, name=key)

    def _plain_numbers(self, key: str) -> pd.Series:
        values, shown = self.frame[key], self.habits.get(key) or self.sheet.decimal
        if isinstance(values.dtype, pd.StringDtype) and (self.task.decimal or shown) in (
            None,
            "point",
        ):
            try:
                return values.astype("float64[pyarrow]")
            except ValueError:
                pass
        words = self.words(key)
        valued = self._valued(words.words)
        written = NumberParser(
            valued.mask(valued.str.lower() == "true", "1").mask(valued.str.lower() == "false", "0")
        )
        parsed = written.values(mark := self._mark(key, written))
        if len(bad := valued[parsed.isna()]):
            problem = f"is not a number with a decimal {mark}. Correct it, or use --decimal"
            if not written.numeric[bad.index[0]]:
                problem = f"is not a number. Correct it or leave it empty{self._or_text(key)}"
            self._refuse(key, bad, problem)
        if len(currencies := written.currencies()) > 1:
            self._refuse(key, currencies[1:], "is in another currency than the first. Convert it")
        return pd.Series(
            words.spread(parsed.reindex(words.words.index), np.nan), values.index, name=key
        )

    def _mark(self, key: str, written: NumberParser) -> DecimalMark:
        own, votes = written.evidence()
        doubtful, whole_file = written.words[written.ambiguous], self.sheet.decimal
        mark: Any = self.task.decimal or self.habits.get(key)
        mark = mark or (own if votes > len(doubtful) else None)
        mark = (
            mark or (whole_file if whole_file != "unsure" else None) or own or self.usual.get(key)
        )
        if mark:
            self.habits[key] = mark
        elif len(doubtful := doubtful[doubtful.str.contains("," if not whole_file else "[.,]")]):
            self._refuse(
                key, doubtful, "can be two numbers. Say --decimal point or --decimal comma"
            )
        return mark or "point"

    @staticmethod
    def _valued(words: pd.Series) -> pd.Series:
        return words[~words.str.fullmatch(_NO_VALUE)]

    def _or_text(self, key: str) -> str:
        """No way out for a column whose kind a task file or a model has fixed."""
        fixed = key in self.clocks or self.task.columns.get(key, Column()).format
        return "" if fixed else f", or use --text {key}"

    def _cite(self, key: str, words: pd.Series) -> str:
        """The first cell that holds one of these words."""
        codes = self.words(key).codes
        places = np.flatnonzero(np.isin(codes, words.index))
        others = f", one of {len(places):,} such cells" if len(places) > 1 else ""
        word = self.words(key).words[codes[places[0]]]
        return f"{self.sheet.where(key, self.frame.index[places[0]])}{others}: {word[:60]!r}"

    def _refuse(self, key: str, words: pd.Series, problem: str) -> NoReturn:
        raise InputError(f"{self._cite(key, words)} {problem}.")


def _closer_when_exchanged(dates: pd.Series) -> bool:
    """A week read in the wrong order becomes one day in each of seven months."""
    days = dates.dt.normalize().drop_duplicates()
    if len(days) < _FEWEST_DAYS:
        return False
    exchanged = day_for_month(days)
    return bool(days.max() - days.min() > _CLOSER * (exchanged.max() - exchanged.min()))


def _plain_labels(words: pd.Series) -> pd.Series:
    return words.str.lower().str.replace(r"[.,]0+$", "", regex=True)
