"""Infer from a column's values whether it holds numbers, times or text. Its name is a hint."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from pandas.api import types

from harness.config.choices import Role
from harness.data import names, numeric_dates
from harness.data.cells import Cells, drop_placeholders
from harness.data.codes import holds_digit_codes, holds_lettered_codes
from harness.data.dates import DateParser
from harness.data.durations import is_duration, is_time_of_day
from harness.data.numbers import NumberParser
from harness.data.task import Format
from harness.data.time_columns import distinct_sample

_FORMAT_OF_ROLE: dict[Role, Format] = {
    "number": "number",
    "date": "time",
    "time-of-day": "time-of-day",
    "duration": "duration",
}
_NUMBER_OR_DATE = r"\PL*(?:\pL{1,3}\PL*)?\d.{0,60}|\D{3,24}\d\d?\W{1,2}\d\d.{0,60}"
_MIN_CODE = 10**15  # From here on, floats lose digits.
# Without a hint in its name, a column of numbers is dates only if chance cannot explain it.
_MIN_DATES_WITHOUT_HINT = 20
_UNIX_SECONDS_WITHOUT_HINT = (1.26e9, 2.05e9)  # 2010 to 2034
_UNIX_SPAN_WITHOUT_HINT = (1e5, 3.2e8)  # From about a day to ten years


def infer_format(cells: Cells, key: str) -> Format:
    if key in cells.task.role:
        return _FORMAT_OF_ROLE.get(cells.task.role[key], "text")
    return "text" if key in cells.task.text else _format_of_values(cells, key)


def _format_of_values(cells: Cells, key: str) -> Format:
    """Distinct values count once, since "0" may pad a text column."""
    values = cells.frame[key]
    if types.is_datetime64_any_dtype(values):
        return "time"
    if types.is_timedelta64_dtype(values):
        return "duration"
    if types.is_numeric_dtype(values):
        return _format_of_numbers(cells, key, distinct_sample(values).astype("float64"))
    column = cells.factorize(key)
    sample = drop_placeholders(column.sample())
    if not len(sample):
        return "text" if len(column.uniques) else "number"
    # Terms such as "30 days" and "on delivery" may be categories, so every value must fit.
    if _holds_only(cells, key, is_time_of_day):
        return "time-of-day"
    if _holds_only(cells, key, is_duration):
        return "duration"
    # One regular expression rules out most text before the slower parsers run.
    is_word = sample.str.lower().isin(NumberParser.WORDS)
    if (sample.str.fullmatch(_NUMBER_OR_DATE) | is_word).mean() <= 0.5:
        return "text"
    numbers = NumberParser(sample)
    if numbers.numeric.mean() > 0.5:
        return _format_of_numbers(cells, key, numbers.parse("point").dropna())
    dates = DateParser(sample)
    orders = dates.best_orders()
    return "time" if dates.parse(orders[0] if orders else None).notna().mean() > 0.5 else "text"


def _holds_only(cells: Cells, key: str, fits: Callable[[pd.Series], pd.Series]) -> bool:
    """Among many distinct values, a few that do not fit are errors in such a column."""
    return bool(fits(drop_placeholders(cells.factorize(key).sample())).mean() > 0.95)


def _format_of_numbers(cells: Cells, key: str, sample: pd.Series) -> Format:
    if key != cells.task.amount and _are_dates(cells, key, sample[np.isfinite(sample)]):
        return "time"
    is_quantity = key in (cells.task.amount, cells.task.time) or names.names_a_measurement(key)
    values = cells.frame[key]
    if types.is_numeric_dtype(values):
        is_code = types.is_integer_dtype(values) and sample.min() >= _MIN_CODE
        return "text" if is_code and not is_quantity else "number"
    column = cells.factorize(key)
    texts = drop_placeholders(column.uniques)
    if not is_quantity and not names.names_a_time(key) and holds_digit_codes(texts):
        return "text"
    candidates = texts[texts.str.contains(r"[\pL<>]|\+$")]
    lettered = candidates[~NumberParser(candidates).numeric]
    is_code = key not in (cells.task.amount, cells.task.time) and holds_lettered_codes(
        column, lettered
    )
    return "text" if is_code else "number"


def _are_dates(cells: Cells, key: str, sample: pd.Series) -> bool:
    if key == cells.task.time:
        has_unit = "time_unit" in cells.task.model_fields_set
        return not has_unit and bool(numeric_dates.possible_forms(sample))
    if names.may_name_an_id(key) or names.names_a_code(key) or names.names_a_measurement(key):
        return False
    forms = numeric_dates.possible_forms(sample)
    if len(forms) != 1:  # A feature in doubt stays a number, and --role can say otherwise.
        return False
    if names.names_a_time(key):
        return True
    if len(sample) < _MIN_DATES_WITHOUT_HINT:
        return False
    if forms[0] not in numeric_dates.UNIX_UNITS:
        return forms[0].startswith("%Y%m%d")
    seconds = sample * numeric_dates.SECONDS[forms[0]]
    shortest, longest = _UNIX_SPAN_WITHOUT_HINT
    is_recent = seconds.between(*_UNIX_SECONDS_WITHOUT_HINT).all()
    return bool(is_recent and shortest < seconds.max() - seconds.min() < longest)
