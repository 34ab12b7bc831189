"""Dates that are written as numbers: Unix times in any unit, and digits such as 20240131."""

import numpy as np
import pandas as pd

from harness.config.choices import DateOrder

SECONDS = {
    "nanoseconds": 1e-9,
    "microseconds": 1e-6,
    "milliseconds": 1e-3,
    "seconds": 1,
    "minutes": 60,
    "hours": 3600,
    "days": 86400,
}
UNIX_SECONDS = (6.3e8, 4.1e9)  # 1990 to 2099. The ranges of two units do not overlap.
SPREADSHEET_DAYS = (29_221, 58_441)  # Spreadsheets store 1980 to 2060 as these day counts.
_SPREADSHEET_DAYS_BEFORE_1970 = 25_569
SPREADSHEET = "spreadsheet"
UNIX_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")

# Each layout has its number of digits. Those that begin with a whole year are never in doubt.
_CERTAIN_LAYOUTS = {"%Y%m%d%H%M%S": 14, "%Y%m%d%H%M": 12, "%Y%m%d%H": 10, "%Y%m%d": 8, "%Y%m": 6}
_LAYOUTS = _CERTAIN_LAYOUTS | {"%d%m%Y": 8, "%m%d%Y": 8, "%y%m%d": 6, "%d%m%y": 6, "%m%d%y": 6}
_ORDERS: dict[str, DateOrder] = {"d": "day-first", "m": "month-first", "y": "year-first"}
_YEARS = (1900, 2099)
_MIN_VALID_SHARE = 0.95  # The rest may be fillers such as 99999999.
_MAX_SECONDS = 2.5e11  # About the year 9999.


def possible_forms(numbers: pd.Series) -> list[str]:
    """List the layouts or the Unix unit that fit these distinct numbers. Several mean doubt."""
    numbers = numbers[numbers > 0]
    if not len(numbers) or numbers.median() < 10_000:
        return []
    layouts = [layout for layout in _LAYOUTS if fits(numbers, layout)]
    if layouts and layouts[0] in _CERTAIN_LAYOUTS:
        return layouts[:1]
    shares = {unit: _is_unix_time(numbers, unit).mean() for unit in UNIX_UNITS}
    if sum(shares.values()) >= _MIN_VALID_SHARE:
        return [max(shares, key=lambda unit: shares[unit])]
    return layouts


def fits(numbers: pd.Series, form: str) -> bool:
    """Whether these distinct numbers can be read in this form."""
    if form in _LAYOUTS:
        return bool(_parse_layout(numbers, form).notna().mean() >= _MIN_VALID_SHARE)
    if form == SPREADSHEET:
        return bool(numbers.between(*SPREADSHEET_DAYS).all())
    return not any(fits(numbers, layout) for layout in ("%Y%m%d", "%Y%m%d%H%M%S"))


def date_order(form: str) -> DateOrder | None:
    """The value of --dates that picks this layout."""
    return _ORDERS[form[1].lower()] if form in _LAYOUTS else None


def has_two_digit_years(form: str) -> bool:
    return "%y" in form


def unix_unit_by_size(numbers: pd.Series) -> str:
    """The unit of Unix times that may go back before 1990, as birth dates do."""
    largest = numbers.abs().max()
    fitting = (unit for unit in UNIX_UNITS if not largest * SECONDS[unit] > UNIX_SECONDS[1])
    return next(fitting, UNIX_UNITS[-1])


def parse_numeric_dates(numbers: pd.Series, form: str) -> pd.Series:
    """Return the datetimes, with NaT for a number that is none."""
    if form in _LAYOUTS:
        codes, distinct = pd.factorize(numbers, use_na_sentinel=False)
        return _parse_layout(pd.Series(distinct), form).take(codes).set_axis(numbers.index)
    if form == SPREADSHEET:
        return _from_unix_seconds(calendar_seconds(numbers * SECONDS["days"], "days"))
    seconds = numbers.where(numbers != 0) * SECONDS[form]
    for unit in UNIX_UNITS:  # A log may change its unit part of the way through.
        seconds = seconds.mask(_is_unix_time(numbers, unit), numbers * SECONDS[unit])
    return _from_unix_seconds(seconds)


def _from_unix_seconds(seconds: pd.Series) -> pd.Series:
    microseconds = (seconds.where(seconds.abs() < _MAX_SECONDS) * 1e6).round()
    return pd.Series(microseconds.to_numpy().astype("datetime64[us]"), seconds.index)


def calendar_seconds(seconds: pd.Series, unit: str) -> pd.Series:
    """Return counts in a stated unit as Unix times, or as NaN if they count from another start."""
    unix_times = seconds.where(seconds.between(*UNIX_SECONDS))
    if unit != "days":
        return unix_times
    is_from_spreadsheet = (seconds / SECONDS[unit]).between(*SPREADSHEET_DAYS)
    shifted = seconds.round() - _SPREADSHEET_DAYS_BEFORE_1970 * SECONDS[unit]
    return unix_times.mask(is_from_spreadsheet, shifted)


def _is_unix_time(numbers: pd.Series, unit: str) -> pd.Series:
    return (numbers * SECONDS[unit]).between(*UNIX_SECONDS)


def _parse_layout(numbers: pd.Series, layout: str) -> pd.Series:
    width = _LAYOUTS[layout]
    # As a number, a date may have lost one leading zero.
    is_candidate = numbers.between(10 ** (width - 2), 10**width - 1) & (numbers % 1 == 0)
    digits = numbers[is_candidate].astype(np.int64).astype("str").str.zfill(width)
    dates = pd.to_datetime(digits, format=layout, errors="coerce").astype("datetime64[us]")
    return dates.where(dates.dt.year.between(*_YEARS)).reindex(numbers.index)
