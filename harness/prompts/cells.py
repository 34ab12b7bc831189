"""The columns that a template sees, and how their values are formatted as cells."""

import math
import re
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import pandas as pd

from harness.data.table import Rows
from harness.data.task import Column, Format, Task
from harness.prompts.text import one_line as one_line
from harness.prompts.values import Row, make_cell

MISSING = "missing"
_LEVEL_QUANTILES = [0.05, 0.25, 0.75, 0.95]
_UNIT_SECONDS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_ANONYMOUS_NAME = re.compile(r"[A-Za-z]{1,3} ?\d+")


def significant(number: float, digits: int, *, whole: bool = False) -> str:
    """Format a number to `digits` significant digits, with an exponent only if it is extreme.

    With `whole`, every digit before the decimal point is kept.
    """
    if number == 0:
        return "0"
    exponent = math.floor(math.log10(abs(number)))
    if not -10 < exponent < 20:
        return f"{number:.{digits}g}"
    decimals = max(0, digits - 1 - exponent) if whole else digits - 1 - exponent
    text = f"{round(number, decimals):.{max(0, decimals)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _clock_text(hours: float) -> str:
    minutes, seconds = divmod(round(hours * 3600), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}" + (f":{seconds:02}" if seconds else "")


def _duration_text(seconds: float) -> str:
    """Write a duration in the largest unit of which it has at least two."""
    unit = next(
        (unit for unit, size in _UNIT_SECONDS.items() if abs(seconds) >= 2 * size), "seconds"
    )
    return f"{significant(seconds / _UNIT_SECONDS[unit], 3, whole=True)} {unit}"


@dataclass(frozen=True)
class ColumnFacts:
    """Summary statistics of a numeric column, computed on the training rows."""

    quantiles: list[float]
    mean: float
    deviation: float  # the standard deviation


@dataclass(eq=False)
class ColumnInfo:
    """A column as a template sees it. It prints as its name and equals its name or its key."""

    key: str
    name: str
    meaning: str
    format: Format | None
    _training: pd.Series | ColumnFacts | None  # None unless the column is numeric

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, str) and other in (self.key, self.name))

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return repr(self.name)

    @cached_property
    def _facts(self) -> ColumnFacts:
        """Computed lazily: few templates need these, and millions of rows take a while."""
        values = self._training
        if not isinstance(values, pd.Series):
            return values or ColumnFacts([], math.nan, math.nan)
        quantiles = [float(quantile) for quantile in values.quantile(_LEVEL_QUANTILES)]
        return ColumnFacts(quantiles, float(values.mean()), float(values.std()))

    @property
    def quantiles(self) -> list[float]:
        return self._facts.quantiles

    @property
    def spread(self) -> tuple[float, float]:
        """The mean and the standard deviation of the training rows."""
        return self._facts.mean, self._facts.deviation

    @cached_property
    def anonymous(self) -> bool:
        """Whether the column is numeric and has only an uninformative name, such as V14."""
        is_number = self._training is not None
        return is_number and not self.meaning and bool(_ANONYMOUS_NAME.fullmatch(self.name))

    def text(self, value: Any, digits: int | None) -> str:
        """Format one value of this column for a prompt."""
        if value is None:
            return MISSING
        if isinstance(value, str):
            return one_line(value)
        if isinstance(value, datetime):
            return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
        if self.format == "time-of-day":
            return _clock_text(value)
        if self.format == "duration":
            return _duration_text(value)
        if self.format == "integer":
            return str(round(value))
        if digits:
            return significant(value, digits)
        if self.format == "money":
            return f"{value:.0f}" if abs(value) >= 100 else f"{value + 0.0:.2f}".removesuffix(".00")
        return significant(value, 3, whole=True)


def collect_column_facts(columns: list[ColumnInfo]) -> dict[str, ColumnFacts | None]:
    """Return each column's statistics by key, or None for a column that is not numeric."""
    return {column.key: None if column._training is None else column._facts for column in columns}


def describe_columns(task: Task, keys: list[str], training: Any) -> list[ColumnInfo]:
    """Build the `ColumnInfo` of each key.

    `training` maps each key to its values in the training rows, or to its saved `ColumnFacts`.
    """
    columns = []
    for key in keys:
        values = training[key]
        if isinstance(values, pd.Series) and values.dtype.kind != "f":
            values = None
        column = task.columns.get(key, Column())
        number_format = column.format or ("money" if key == task.amount else None)
        name = one_line(task.plain_name(key))
        meaning = one_line(column.meaning.strip())
        columns.append(ColumnInfo(key, name, meaning, number_format, values))
    return columns


def to_rows(rows: Rows, columns: list[ColumnInfo], digits: int | None) -> list[Row]:
    """Convert a data frame to the `Row` objects that templates receive."""
    by_column = []
    for column in columns:
        values = rows[column.key]
        stored = values.astype(object).where(values.notna(), None).tolist()
        # Templates get built-in types only: pandas and NumPy objects have methods that write files.
        stored = [v.to_pydatetime() if isinstance(v, pd.Timestamp) else v for v in stored]
        by_column.append([make_cell(column, column.text(value, digits), value) for value in stored])
    return [Row(list(cells)) for cells in zip(*by_column, strict=True)]
