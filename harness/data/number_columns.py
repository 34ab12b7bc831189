"""Read a column as numbers, times of day or durations, all of which become floats."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from harness.config.choices import DecimalMark
from harness.data.cells import Cells, drop_placeholders
from harness.data.durations import parse_durations, parse_times_of_day
from harness.data.numbers import NumberParser


def read_numbers(cells: Cells, key: str) -> pd.Series:
    """Read a column as finite floats, with NaN for missing values."""
    values = cells.frame[key]
    if not types.is_numeric_dtype(values):
        values = _parse_numbers(cells, key)
    values = values.astype("float64")
    is_infinite = np.isinf(values)
    if not is_infinite.any():
        return values
    location = cells.raw_table.locate(key, values.index[is_infinite][0])
    count = int(is_infinite.sum())
    subject = "1 infinite number is" if count == 1 else f"{count:,} infinite numbers are"
    cells.note(f"{location}: {subject} treated as missing in this column.")
    return values.mask(is_infinite)


def read_times_of_day(cells: Cells, key: str) -> pd.Series:
    """Read a column as the hours since midnight."""
    if types.is_timedelta64_dtype(cells.frame[key]):
        return read_durations(cells, key) / 3600
    return _parse_with(cells, key, parse_times_of_day, "a time of day. Write it as 23:59:00")


def read_durations(cells: Cells, key: str) -> pd.Series:
    """Read a column as seconds."""
    values = cells.frame[key]
    if types.is_timedelta64_dtype(values):
        return pd.Series(values.dt.total_seconds())
    if types.is_numeric_dtype(values):
        return read_numbers(cells, key)
    return _parse_with(cells, key, parse_durations, "a duration. Write it as 36:05:00")


def _parse_with(
    cells: Cells, key: str, parse: Callable[[pd.Series], pd.Series], expected: str
) -> pd.Series:
    texts = drop_placeholders(cells.factorize(key).uniques)
    parsed = parse(texts)
    if parsed.isna().any():
        cells.reject_cells(key, texts[parsed.isna()], f"is not {expected}{cells.text_advice(key)}")
    return _to_rows(cells, key, parsed)


def _to_rows(cells: Cells, key: str, parsed: pd.Series) -> pd.Series:
    column = cells.factorize(key)
    per_row = column.to_rows(parsed.reindex(column.uniques.index), np.nan)
    return pd.Series(per_row, cells.frame.index, name=key)


def _parse_numbers(cells: Cells, key: str) -> pd.Series:
    values = cells.frame[key]
    known_mark = cells.task.decimal or cells.habits.get(key) or cells.raw_table.decimal
    if isinstance(values.dtype, pd.StringDtype) and known_mark in (None, "point"):
        try:  # Arrow converts plainly written numbers much faster than the parser below.
            return values.astype("float64[pyarrow]")
        except ValueError:
            pass
    texts = drop_placeholders(cells.factorize(key).uniques)
    parser = NumberParser(texts)
    mark = _choose_decimal_mark(cells, key, parser)
    parsed = parser.parse(mark, _choose_negative_side(cells, key, parser))
    has_other_mark = parsed.isna() & parser.numeric
    if has_other_mark.any():
        problem = f"is not a number with a decimal {mark}. Correct it, or use --decimal"
        cells.reject_cells(key, texts[has_other_mark], problem)
    if not parser.numeric.all():
        problem = f"is not a number. Correct it or leave it empty{cells.text_advice(key)}"
        cells.reject_cells(key, texts[~parser.numeric], problem)
    foreign = parser.in_other_currencies()
    if len(foreign):
        problem = "is in another currency than most of the column's amounts. Convert it"
        cells.reject_cells(key, foreign, problem)
    return _to_rows(cells, key, parsed.drop(foreign.index))


def _choose_decimal_mark(cells: Cells, key: str, parser: NumberParser) -> DecimalMark:
    """Take the decimal mark from the most reliable source that has one."""
    column_mark, votes = parser.likely_decimal_mark()
    ambiguous = parser.texts[parser.ambiguous]
    file_mark = cells.raw_table.decimal
    mark: Any = (
        cells.task.decimal
        or cells.habits.get(key)
        or (column_mark if votes > len(ambiguous) else None)
        or (file_mark if file_mark != "unsure" else None)
        or column_mark
        or cells.fitted_habit(key)
    )
    if mark:
        cells.habits[key] = mark
    else:
        # "1.234" is in doubt only in a file that may use decimal commas.
        ambiguous = ambiguous[ambiguous.str.contains("[.,]" if file_mark else ",")]
        if len(ambiguous):
            problem = "is an ambiguous number. Use --decimal point or --decimal comma"
            cells.reject(key, ambiguous, problem)
    return mark or "point"


def _choose_negative_side(cells: Cells, key: str, parser: NumberParser) -> str:
    """A credit is negative, unless the column marks only its debits."""
    sides = set(parser.sides)
    if not sides - {""}:
        return "CR"
    habit = f"{key}\nnegative"
    side = cells.habits.get(habit) or cells.fitted_habit(habit)
    side = cells.habits[habit] = side or ("DR" if sides == {"DR", ""} else "CR")
    cells.note(f"Amounts marked {side} in '{key}' are read as negative.")
    return str(side)
