"""Read a column as datetimes, and settle how its dates are written."""

from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
from pandas.api import types

from harness.data import numeric_dates
from harness.data.cells import Cells, drop_placeholders
from harness.data.dates import DateParser, swap_day_and_month
from harness.data.number_columns import read_numbers
from harness.data.words import MAX_SAMPLED_VALUES

_MIN_DAYS_TO_CHECK_ORDER = 3
_SUSPICIOUS_SPAN_RATIO = 5
_NOT_A_DATE = "is not a date. Write it as 2024-12-31 23:59:00"
_IMPOSSIBLE = "is an impossible date, so it is treated as a missing value."


class Moments(NamedTuple):
    """The same times twice. They differ only where a time has a zone."""

    utc: pd.Series  # For putting rows in order, and for the time between them.
    local: pd.Series  # For the hour and the weekday.


def read_moments(cells: Cells, key: str) -> Moments:
    values = cells.frame[key]
    if types.is_datetime64_any_dtype(values):
        zoned = pd.to_datetime(values)
        local = zoned.dt.tz_localize(None).astype("datetime64[us]")
        if zoned.dt.tz is None:
            return Moments(local, local)
        return Moments(zoned.dt.tz_convert(None).astype("datetime64[us]"), local)
    if _holds_numbers(cells, key):
        dates = _read_numeric_dates(cells, key)
        return Moments(dates, dates)
    return _read_written_dates(cells, key)


def distinct_sample(numbers: pd.Series) -> pd.Series:
    present = numbers.dropna()
    sample = present.iloc[:: len(present) // MAX_SAMPLED_VALUES + 1]
    return sample.drop_duplicates(ignore_index=True)


def refuse_date_order(cells: Cells, key: str) -> NoReturn:
    """Reject dates that make more sense in another order than the model's table used."""
    parser = DateParser(drop_placeholders(cells.factorize(key).uniques))
    orders = parser.best_orders()
    problem = (
        f"is an ambiguous date. The table that the model was fitted on was {cells.habits[key]},"
        f" but these dates appear to be in another order. Use {_order_options(orders)}"
    )
    cells.reject(key, parser.ambiguous_texts(orders), problem)


def _holds_numbers(cells: Cells, key: str) -> bool:
    if types.is_numeric_dtype(cells.frame[key]):
        return True
    sample = drop_placeholders(cells.factorize(key).sample())
    return bool(sample.str.fullmatch(r"-?\d+(?:[.,]\d+)?(?:[eE]\+?\d+)?").mean() > 0.5)


def _read_numeric_dates(cells: Cells, key: str) -> pd.Series:
    numbers = read_numbers(cells, key)
    form = _choose_numeric_form(cells, key, numbers)
    dates = numeric_dates.parse_numeric_dates(numbers, form)
    is_impossible = dates.isna() & numbers.notna()
    if is_impossible.any():
        cells.note(f"{cells.describe(key, cells.texts_in(key, is_impossible))} {_IMPOSSIBLE}")
    if numeric_dates.has_two_digit_years(form):
        _note_two_digit_years(cells, key)
    return dates.rename(key)


def _choose_numeric_form(cells: Cells, key: str, numbers: pd.Series) -> str:
    habit = f"{key}\nform"
    known: str | None = cells.habits.get(habit) or cells.fitted_habit(habit)
    sample = distinct_sample(numbers)
    if not len(sample):
        return "seconds"
    forms = numeric_dates.possible_forms(sample)
    if len(forms) > 1 and cells.task.dates:
        forms = [form for form in forms if numeric_dates.date_order(form) == cells.task.dates]
    if known and numeric_dates.fits(sample, known) and (forms or key != cells.task.time):
        return known
    if len(forms) > 1:
        options = _order_options([numeric_dates.date_order(form) for form in forms])
        if key == cells.task.time:
            options += cells.advice(", or --time-unit if it is no date")
        cells.reject(key, cells.factorize(key).uniques, f"is an ambiguous date. Use {options}")
    cells.habits[habit] = forms[0] if forms else _form_of_other_numbers(cells, key, sample, known)
    return str(cells.habits[habit])


def _form_of_other_numbers(cells: Cells, key: str, sample: pd.Series, known: str | None) -> str:
    """These numbers would not pass for dates, but a role or a model says that they are."""
    if numeric_dates.fits(sample, numeric_dates.SPREADSHEET):
        return numeric_dates.SPREADSHEET
    if known and numeric_dates.parse_numeric_dates(sample, known).dt.year.gt(1970).any():
        return known  # The others are impossible dates.
    if cells.is_for_a_model:
        cells.reject(key, cells.factorize(key).uniques, _NOT_A_DATE)
    return numeric_dates.unix_unit_by_size(sample)


def _read_written_dates(cells: Cells, key: str) -> Moments:
    column = cells.factorize(key)
    parser = DateParser(drop_placeholders(column.uniques))
    if not parser.looks_like_date.all():
        problem = _NOT_A_DATE + cells.text_advice(key)
        cells.reject_cells(key, parser.texts[~parser.looks_like_date], problem)
    local = parser.parse(_choose_date_order(cells, key, parser))
    impossible = parser.texts[local.isna() & parser.looks_like_date]
    if len(impossible):
        cells.note(f"{cells.describe(key, impossible)} {_IMPOSSIBLE}")
    if parser.has_two_digit_years:
        _note_two_digit_years(cells, key)
    utc = parser.to_utc(local)
    in_unknown_zone = parser.texts[utc.isna() & local.notna()]
    if len(in_unknown_zone):
        problem = "has an unknown or ambiguous time zone. Write it as an offset, such as +08:00"
        cells.reject_cells(key, in_unknown_zone, problem)

    def to_rows(times: pd.Series) -> pd.Series:
        per_row = column.to_rows(times.reindex(column.uniques.index), np.datetime64("NaT", "us"))
        return pd.Series(per_row, cells.frame.index, "datetime64[us]", key)

    local_rows = to_rows(local)
    return Moments(local_rows if utc is local else to_rows(utc), local_rows)


def _note_two_digit_years(cells: Cells, key: str) -> None:
    cells.note(f"Two-digit years in '{key}' are read as 1969 to 2068.")


def _order_options(orders: list[Any]) -> str:
    return " or ".join(f"--dates {order}" for order in dict.fromkeys(orders))


def _choose_date_order(cells: Cells, key: str, parser: DateParser) -> Any:
    """Decide the order of day, month and year, and reject dates that contradict it."""
    orders = parser.best_orders()
    order: Any = cells.task.dates or cells.habits.get(key)
    if not orders:
        return order
    if not order:
        fitted_order = cells.fitted_habit(key)
        order = fitted_order if fitted_order in orders else orders[0]
        if len(orders) > 1:
            if order != fitted_order:
                problem = f"is an ambiguous date. Use {_order_options(orders)}"
                cells.reject(key, parser.ambiguous_texts(orders), problem)
            cells.guessed_orders.add(key)
            cells.habits[key] = order
            if _span_shrinks_when_swapped(parser.parse(order).dropna()):
                refuse_date_order(cells, key)
    cells.habits[key] = order
    contradicting = parser.valid_only_when_swapped(order)
    if len(contradicting):
        problem = f"is not {order}, which is how the column is being read. Check --dates"
        cells.reject(key, contradicting, problem)
    return order


def _span_shrinks_when_swapped(dates: pd.Series) -> bool:
    """Detect a wrong date order, which turns one week into one day in each of seven months."""
    days = dates.dt.normalize().drop_duplicates()
    if len(days) < _MIN_DAYS_TO_CHECK_ORDER:
        return False
    swapped = swap_day_and_month(days)
    return bool(days.max() - days.min() > _SUSPICIOUS_SPAN_RATIO * (swapped.max() - swapped.min()))
