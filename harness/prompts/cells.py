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
_LEVEL_CUTS = [0.05, 0.25, 0.75, 0.95]
_CODE_NAME = re.compile(r"[A-Za-z]{1,3} ?\d+")


def significant(number: float, digits: int, *, whole: bool = False) -> str:
    """Rounded, without an exponent. With `whole`, digits before the point are all kept."""
    if number == 0:
        return "0"
    size = math.floor(math.log10(abs(number)))
    if not -10 < size < 20:
        return f"{number:.{digits}g}"
    decimals = max(0, digits - 1 - size) if whole else digits - 1 - size
    text = f"{round(number, decimals):.{max(0, decimals)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


@dataclass(frozen=True)
class ColumnFacts:
    """Of a column of numbers, in the training rows."""

    quantiles: list[float]
    mean: float
    deviation: float


@dataclass(eq=False)
class ColumnInfo:
    """In a template it prints as its name, and equals its name or its key."""

    key: str
    name: str
    meaning: str
    format: Format | None
    _training: pd.Series | ColumnFacts | None  # None unless it holds numbers

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, str) and other in (self.key, self.name))

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return repr(self.name)

    @cached_property
    def _facts(self) -> ColumnFacts:
        """Few templates ask, and on millions of rows it takes a while."""
        if not isinstance(values := self._training, pd.Series):
            return values or ColumnFacts([], math.nan, math.nan)
        cuts = [float(cut) for cut in values.quantile(_LEVEL_CUTS)]
        return ColumnFacts(cuts, float(values.mean()), float(values.std()))

    @property
    def quantiles(self) -> list[float]:
        return self._facts.quantiles

    @property
    def spread(self) -> tuple[float, float]:
        return self._facts.mean, self._facts.deviation

    @cached_property
    def anonymous(self) -> bool:
        """Numbers under a name such as V14, which tells a reader nothing."""
        is_number = self._training is not None
        return is_number and not self.meaning and bool(_CODE_NAME.fullmatch(self.name))

    def text(self, value: Any, digits: int | None) -> str:
        if value is None:
            return MISSING
        if isinstance(value, str):
            return one_line(value)
        if isinstance(value, datetime):
            return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
        if self.format == "integer":
            return str(round(value))
        if digits:
            return significant(value, digits)
        if self.format == "money":
            return f"{value:.0f}" if abs(value) >= 100 else f"{value + 0.0:.2f}".removesuffix(".00")
        return significant(value, 3, whole=True)


def facts_of(columns: list[ColumnInfo]) -> dict[str, ColumnFacts | None]:
    return {own.key: None if own._training is None else own._facts for own in columns}


def describe_columns(task: Task, keys: list[str], training: Any) -> list[ColumnInfo]:
    """`training` gives each key's values in the training rows, or what `facts_of` made of them."""
    described = []
    for key in keys:
        known = training[key]
        known = None if isinstance(known, pd.Series) and known.dtype.kind != "f" else known
        column = task.columns.get(key, Column())
        form = column.format or ("money" if key == task.amount else None)
        name, meaning = one_line(task.plain_name(key)), one_line(column.meaning.strip())
        described.append(ColumnInfo(key, name, meaning, form, known))
    return described


def to_rows(rows: Rows, columns: list[ColumnInfo], digits: int | None) -> list[Row]:
    by_column = []
    for column in columns:
        values = rows[column.key]
        stored = values.astype(object).where(values.notna(), None).tolist()
        # Templates get built-in types only: pandas and NumPy objects have methods that write files.
        stored = [v.to_pydatetime() if isinstance(v, pd.Timestamp) else v for v in stored]
        by_column.append([make_cell(column, column.text(value, digits), value) for value in stored])
    return [Row(list(cells)) for cells in zip(*by_column, strict=True)]
