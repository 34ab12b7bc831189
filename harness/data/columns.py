"""Convert raw columns to typed ones: numbers, times, categories, labels and derived features."""

from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from harness.config.choices import DecimalMark
from harness.data.dates import DateParser, swap_day_and_month
from harness.data.numbers import NumberParser
from harness.data.raw_table import MAX_CELL_CHARACTERS, RawTable
from harness.data.task import Column, Derived, Format, Task
from harness.data.words import MAX_SAMPLED_VALUES, FactorizedColumn, categories, normalize_integers
from harness.errors import InputError

_LABEL_PAIRS = [
    ("0", "1"),
    ("false", "true"),
    ("no", "yes"),
    ("n", "y"),
    ("legit", "fraud"),
    ("legitimate", "fraud"),
]
# These stand for a missing value among numbers or dates. In a text column they are kept.
_PLACEHOLDER = r"(?i)[-?.\x{2013}\x{2014}]+|n/?a|nan|nat|null|none|#[a-z/0]+[!?]?"
_NUMBER_OR_DATE = r"\PL*(?:\pL{1,3}\PL*)?\d.{0,30}|\D{3,24}\d\d?\W{1,2}\d\d.{0,30}"
_MIN_DAYS_TO_CHECK_ORDER = 3
_SUSPICIOUS_SPAN_RATIO = 5
SECONDS = {"seconds": 1, "hours": 3600, "days": 86400}


@dataclass
class ColumnReader:
    """Parses the columns of a raw table on demand, and remembers how each one was written."""

    raw_table: RawTable
    task: Task
    # Each column's decimal mark or date order, or "numeric" for categories stored as numbers.
    habits: dict[str, Any] = field(default_factory=dict)
    # The habits of the table that a saved model was fitted on. They resolve ambiguous values.
    fitted_habits: dict[str, Any] = field(default_factory=dict)
    # The format of each time column, as a saved model recorded it or as it was first read.
    clocks: dict[str, Format] = field(default_factory=dict)
    # Messages for the user. The dict serves as an ordered set.
    notes: dict[str, None] = field(default_factory=dict)
    # The columns whose date order was ambiguous, and was taken from `fitted_habits`.
    guessed_orders: set[str] = field(default_factory=set)
    _factorized: dict[str, FactorizedColumn] = field(default_factory=dict)

    @property
    def frame(self) -> pd.DataFrame:
        return self.raw_table.frame

    def keep_only(self, subset: RawTable) -> None:
        """Switch to a subset of the columns, which frees the memory of the others."""
        self.raw_table = subset
        self._factorized = {
            key: column for key, column in self._factorized.items() if key in subset.frame
        }

    def factorize(self, key: str) -> FactorizedColumn:
        """Return a column as its distinct values. The result is cached."""
        if key in self._factorized:
            return self._factorized[key]
        values = self.frame[key]
        if values.dtype == object and types.infer_dtype(values) == "bytes":
            raise InputError(
                f"Column '{key}' of {self.raw_table.name} is not UTF-8 text. Name its encoding"
                " with --encoding, or save it as UTF-8."
            )
        column = self._factorized[key] = FactorizedColumn.of(values)
        too_long = column.uniques[column.uniques.str.len() > MAX_CELL_CHARACTERS]
        if len(too_long):
            problem = f"has over {MAX_CELL_CHARACTERS:,} characters. Use --drop {key}"
            self._reject(key, too_long, problem)
        return column

    def infer_format(self, key: str) -> Format:
        """Infer a column's type. Distinct values count once, since "0" may pad a text column."""
        values = self.frame[key]
        if key in self.task.text:
            return "text"
        if types.is_datetime64_any_dtype(values):
            return "time"
        if types.is_numeric_dtype(values):
            return "number"
        sample = _drop_placeholders(self.factorize(key).sample())
        if not len(sample):
            return "text" if len(self.factorize(key).uniques) else "number"
        is_boolean = sample.str.lower().isin(["true", "false"])
        # One regular expression rules out most text before the slower parsers run.
        if (sample.str.fullmatch(_NUMBER_OR_DATE) | is_boolean).mean() <= 0.5:
            return "text"
        if (NumberParser(sample).numeric | is_boolean).mean() > 0.5:
            return "number"
        parser = DateParser(sample)
        orders = parser.best_orders()
        dates = parser.parse(orders[0] if orders else None)
        return "time" if dates.notna().mean() > 0.5 else "text"

    def feature(self, key: str, column: Column) -> pd.Series:
        """Read one feature as floats, datetimes or categories."""
        if column.derive:
            return self.derive(column.derive)
        column_format = column.format or self.infer_format(key)
        if column_format == "text":
            return self._categories(key)
        return self.times(key) if column_format == "time" else self.numbers(key)

    def numbers(self, key: str) -> pd.Series:
        """Read a column as finite floats, with NaN for missing values."""
        values = self.frame[key]
        if not types.is_numeric_dtype(values):
            values = self._parse_numbers(key)
        values = values.astype("float64")
        infinite = np.isinf(values)
        if infinite.any():
            location = self.raw_table.locate(key, values.index[infinite][0])
            raise InputError(f"{location}: the number is not finite. Leave the cell empty.")
        return values

    def times(self, key: str) -> pd.Series:
        """Read a column as datetimes without a time zone. An offset is converted to UTC."""
        values = self.frame[key]
        if types.is_datetime64_any_dtype(values):
            return pd.to_datetime(values, utc=True).dt.tz_localize(None).astype("datetime64[us]")
        column = self.factorize(key)
        parser = DateParser(_drop_placeholders(column.uniques))
        not_dates = parser.texts[~parser.looks_like_date]
        if len(not_dates):
            problem = f"is not a date. Write it as 2024-12-31 23:59:00{self._text_hint(key)}"
            self._reject(key, not_dates, problem)
        parsed = parser.parse(self._choose_date_order(key, parser))
        impossible = parser.texts[parsed.isna()]
        if len(impossible):
            cell = self._describe_cell(key, impossible)
            self.notes[f"{cell} is an impossible date, so it is treated as a missing value."] = None
        if parser.has_two_digit_years:
            self.notes[f"Two-digit years in '{key}' are read as 1969 to 2068."] = None
        per_row = column.to_rows(parsed.reindex(column.uniques.index), np.datetime64("NaT"))
        return pd.Series(per_row, self.frame.index, "datetime64[us]", key)

    def refuse_date_order(self, key: str) -> NoReturn:
        """Reject dates that make more sense in another order than the model's table used."""
        parser = DateParser(_drop_placeholders(self.factorize(key).uniques))
        orders = parser.best_orders()
        choices = " or ".join(f"--dates {order}" for order in orders)
        problem = (
            f"is an ambiguous date. The table that the model was fitted on was {self.habits[key]},"
            f" but these dates appear to be in another order. Use {choices}"
        )
        self._reject(key, parser.ambiguous_texts(orders), problem)

    def seconds(self, key: str) -> pd.Series:
        """Read a time column, of numbers or of dates, as seconds since some midnight."""
        # Numbers cannot be compared with dates, so later files are read in the first one's format.
        if key not in self.clocks:
            self.clocks[key] = self.infer_format(key)
        if self.clocks[key] == "number":
            return self.numbers(key) * SECONDS[self.task.time_unit]
        return (self.times(key) - pd.Timestamp(0)).dt.total_seconds()

    def accounts(self, key: str) -> NDArray[np.uint64]:
        """Read an account column as hashes, with 0 for a missing value.

        A name stands for the same account in every column. A number does so only in its column.
        """
        column = self.factorize(key)
        names = column.uniques
        is_number = names.str.fullmatch(r"\d+(\.0)?")
        names = names.mask(is_number, f"{key}\n" + normalize_integers(names))
        hashes = pd.util.hash_array(names.to_numpy(object), categorize=False)
        return np.asarray(column.to_rows(hashes, np.uint64(0)))

    def derive(self, rule: Derived) -> pd.Series:
        """Compute a feature from other columns, by a task file's `derive` rule."""
        if rule.kind == "hour":
            return self.seconds(rule.of[0]) // 3600 % 24
        if rule.kind == "years":
            return (self.seconds(rule.of[1]) - self.seconds(rule.of[0])) // (365.25 * 86400)
        if rule.kind == "difference":
            return self.numbers(rule.of[0]) - self.numbers(rule.of[1])
        # The rule is "initials". Strings are joined once per combination, not once per row.
        combination = np.zeros(len(self.frame), np.int64)
        names = [""]
        for key in rule.of:
            codes, initials = pd.factorize(self.frame[key].astype("str").str.lstrip().str[:1])
            words = [rule.words.get(letter, letter) or "missing" for letter in initials]
            words.append("missing")  # The code -1 wraps around to this one.
            combination = combination * len(words) + codes % len(words)
            names = [f"{name} to {word}" if name else word for name in names for word in words]
        joined = categories(pd.Series(names)).array.take(combination)
        return pd.Series(joined, self.frame.index).cat.remove_unused_categories()

    def labels(self) -> NDArray[np.int8]:
        """Read the label as 1 for fraud, 0 for legitimate and -1 for an empty cell."""
        key = self.task.label
        column = self.factorize(key)
        normalized = _normalize_labels(column.uniques)
        classes = sorted(set(normalized))
        examples = ", ".join(map(repr, column.uniques.sort_values()[:8])) or "no values"
        subject = f"The label '{key}' of {self.raw_table.name}"
        if len(classes) != 2:
            raise InputError(
                f"{subject} must have two values, and has {len(classes)} ({examples}). Leave"
                " unknown labels empty, or name another column with --label."
            )
        positive = self.task.positive
        if positive is None:
            positive = next((pair[1] for pair in _LABEL_PAIRS if sorted(pair) == classes), "")
        positive = _normalize_labels(pd.Series([positive.strip()]))[0]
        if positive not in classes:
            raise InputError(
                f"{subject} has the values {examples}. Name the one that means fraud with"
                " --positive."
            )
        return np.asarray(column.to_rows(normalized == positive, -1), np.int8)

    def scores(self, key: str) -> pd.Series:
        """Read another system's output: numbers, or flags written like labels, such as yes/no."""
        if not types.is_numeric_dtype(self.frame[key]):
            column = self.factorize(key)
            flags = _normalize_labels(column.uniques)
            for pair in _LABEL_PAIRS:
                if flags.isin(pair).all():
                    return pd.Series(column.to_rows(flags == pair[1], np.nan), self.frame.index)
        return self.numbers(key)

    def _categories(self, key: str) -> pd.Series:
        column = self.factorize(key)
        texts = column.uniques
        if types.is_numeric_dtype(self.frame[key]):
            self.habits[key] = "numeric"
        elif self.fitted_habits.get(key) == "numeric":
            # The model's categories came from parsed numbers and booleans, so spell these alike.
            texts = normalize_integers(texts).str.replace(r"^(-?\d+\.\d+?)0+$", r"\1", regex=True)
            is_boolean = texts.str.lower().isin(["true", "false"])
            column = column._replace(uniques=texts.mask(is_boolean, texts.str.title()))
        elif len(texts) <= MAX_SAMPLED_VALUES:
            similar = texts[texts.str.lower().str.rstrip(".").duplicated(keep=False)]
            if len(similar):
                examples = " and ".join(map(repr, sorted(similar, key=str.lower)[:2]))
                note = (
                    f"Column '{key}' has similar spellings, such as {examples}, which are treated"
                    " as different categories."
                )
                self.notes[note] = None
        return pd.Series(column.to_categorical(), self.frame.index, name=key)

    def _parse_numbers(self, key: str) -> pd.Series:
        values = self.frame[key]
        known_mark = self.task.decimal or self.habits.get(key) or self.raw_table.decimal
        if isinstance(values.dtype, pd.StringDtype) and known_mark in (None, "point"):
            try:  # Arrow converts plainly written numbers much faster than the parser below.
                return values.astype("float64[pyarrow]")
            except ValueError:
                pass
        column = self.factorize(key)
        texts = _drop_placeholders(column.uniques)
        lowercase = texts.str.lower()
        parser = NumberParser(texts.mask(lowercase == "true", "1").mask(lowercase == "false", "0"))
        mark = self._choose_decimal_mark(key, parser)
        parsed = parser.parse(mark)
        invalid = texts[parsed.isna()]
        if len(invalid):
            if parser.numeric[invalid.index[0]]:
                problem = f"is not a number with a decimal {mark}. Correct it, or use --decimal"
            else:
                problem = f"is not a number. Correct it or leave it empty{self._text_hint(key)}"
            self._reject(key, invalid, problem)
        currencies = parser.currency_examples()
        if len(currencies) > 1:
            problem = "is in another currency than the column's first amount. Convert it"
            self._reject(key, currencies[1:], problem)
        per_row = column.to_rows(parsed.reindex(column.uniques.index), np.nan)
        return pd.Series(per_row, values.index, name=key)

    def _choose_decimal_mark(self, key: str, parser: NumberParser) -> DecimalMark:
        """Take the decimal mark from the most reliable source that has one."""
        column_mark, votes = parser.likely_decimal_mark()
        ambiguous = parser.texts[parser.ambiguous]
        file_mark = self.raw_table.decimal
        mark: Any = (
            self.task.decimal
            or self.habits.get(key)
            or (column_mark if votes > len(ambiguous) else None)
            or (file_mark if file_mark != "unsure" else None)
            or column_mark
            or self.fitted_habits.get(key)
        )
        if mark:
            self.habits[key] = mark
        else:
            # "1.234" is in doubt only in a file that may use decimal commas.
            ambiguous = ambiguous[ambiguous.str.contains("[.,]" if file_mark else ",")]
            if len(ambiguous):
                problem = "is an ambiguous number. Use --decimal point or --decimal comma"
                self._reject(key, ambiguous, problem)
        return mark or "point"

    def _choose_date_order(self, key: str, parser: DateParser) -> Any:
        """Decide the order of day, month and year, and reject dates that contradict it."""
        orders = parser.best_orders()
        order: Any = self.task.dates or self.habits.get(key)
        if not orders:
            return order
        if not order:
            fitted_order = self.fitted_habits.get(key)
            order = fitted_order if fitted_order in orders else orders[0]
            if len(orders) > 1:
                if order != fitted_order:
                    choices = " or ".join(f"--dates {choice}" for choice in orders)
                    problem = f"is an ambiguous date. Use {choices}"
                    self._reject(key, parser.ambiguous_texts(orders), problem)
                self.guessed_orders.add(key)
                self.habits[key] = order
                if _span_shrinks_when_swapped(parser.parse(order).dropna()):
                    self.refuse_date_order(key)
        self.habits[key] = order
        contradicting = parser.valid_only_when_swapped(order)
        if len(contradicting):
            problem = f"is not {order}, which is how the column is being read. Check --dates"
            self._reject(key, contradicting, problem)
        return order

    def _text_hint(self, key: str) -> str:
        """Suggest --text, unless a task file or a saved model has fixed the column's format."""
        is_fixed = key in self.clocks or self.task.columns.get(key, Column()).format
        return "" if is_fixed else f", or use --text {key}"

    def _describe_cell(self, key: str, texts: pd.Series) -> str:
        """Give the location and the content of the first cell that holds one of these values."""
        codes, uniques = self.factorize(key)
        positions = np.flatnonzero(np.isin(codes, texts.index))
        location = self.raw_table.locate(key, self.frame.index[positions[0]])
        others = f", one of {len(positions):,} such cells" if len(positions) > 1 else ""
        content = uniques[codes[positions[0]]]
        return f"{location}{others}: {content[:60]!r}"

    def _reject(self, key: str, texts: pd.Series, problem: str) -> NoReturn:
        raise InputError(f"{self._describe_cell(key, texts)} {problem}.")


def _drop_placeholders(texts: pd.Series) -> pd.Series:
    return texts[~texts.str.fullmatch(_PLACEHOLDER)]


def _span_shrinks_when_swapped(dates: pd.Series) -> bool:
    """Detect a wrong date order, which turns one week into one day in each of seven months."""
    days = dates.dt.normalize().drop_duplicates()
    if len(days) < _MIN_DAYS_TO_CHECK_ORDER:
        return False
    swapped = swap_day_and_month(days)
    return bool(days.max() - days.min() > _SUSPICIOUS_SPAN_RATIO * (swapped.max() - swapped.min()))


def _normalize_labels(texts: pd.Series) -> pd.Series:
    return texts.str.lower().str.replace(r"[.,]0+$", "", regex=True)
