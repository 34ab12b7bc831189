"""Features that are computed from a row's other columns: an hour, a weekday, a gap in days."""

from collections.abc import Iterator
from itertools import combinations, pairwise

import numpy as np
import pandas as pd

from harness.data.columns import ColumnReader
from harness.data.task import Column, Derived, Format
from harness.data.words import EMAIL, categories

_DAY = 86_400
_WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_FORMATS: dict[str, Format] = {
    "hour": "integer",
    "weekday": "text",
    "days": "number",
    "domain": "text",
}
# In a shorter table, the time column's hour and weekday would only tell early rows from late ones.
_MIN_SPAN = {"hour": 2 * _DAY, "weekday": 14 * _DAY}
_MAX_WEEKDAY_SPAN = 20 * 365 * _DAY  # Dates that span more are birth dates and the like.
_MAX_DATES_FOR_ALL_GAPS = 4


def read_feature(reader: ColumnReader, key: str, column: Column) -> pd.Series:
    return _derive(reader, column.derive) if column.derive else reader.values(key, column.format)


def _derive(reader: ColumnReader, rule: Derived) -> pd.Series:
    first = rule.of[0]
    last = rule.of[-1]
    match rule.kind:
        case "hour":
            return reader.seconds(first, local=True) // 3600 % 24
        case "weekday":
            days = reader.calendar_seconds(first, local=True) // _DAY
            codes = ((days + 3) % 7).fillna(-1).astype(np.int8)  # 1970 began on a Thursday.
            return pd.Series(pd.Categorical.from_codes(codes, pd.Index(_WEEKDAYS)), days.index)
        case "days":
            return (reader.calendar_seconds(last) - reader.calendar_seconds(first)) / _DAY
        case "years":
            return (reader.seconds(last) - reader.seconds(first)) // (365.25 * _DAY)
        case "difference":
            return reader.numbers(first) - reader.numbers(last)
        case "domain":
            return _domains(reader, first)
    return _initials(reader, rule)


def infer_derived(reader: ColumnReader, columns: dict[str, Column]) -> dict[str, Column]:
    """Choose the derived features that tell rows apart, and that the table does not have yet."""
    task = reader.task
    taken = {*reader.frame.columns, *columns, *task.drop}
    listed_rules = [column.derive for column in columns.values()]
    derived = {}
    seen: list[pd.Series] = []
    for rule in _candidate_rules(reader, columns):
        if rule.default_name in taken or rule in listed_rules:
            continue
        values = _derive(reader, rule)
        if _varies(values) and not any(map(values.equals, seen)):
            derived[rule.default_name] = Column(format=_FORMATS[rule.kind], derive=rule)
            seen.append(values)
    return derived


def _candidate_rules(reader: ColumnReader, columns: dict[str, Column]) -> Iterator[Derived]:
    task = reader.task
    dates = [
        key for key, column in columns.items() if column.format == "time" and not column.derive
    ]
    if task.time and task.time not in (*task.drop, *dates):
        dates.append(task.time)
    medians = {}
    for key in dates:
        seconds = reader.seconds(key)
        span = seconds.max() - seconds.min()
        for kind in ("hour", "weekday"):
            is_too_short = key == task.time and span < _MIN_SPAN[kind]
            if not is_too_short and (kind == "hour" or span < _MAX_WEEKDAY_SPAN):
                yield Derived(kind=kind, of=[key])
        on_calendar = reader.calendar_seconds(key)
        if _varies(on_calendar):
            medians[key] = on_calendar.median()
    for pair in _date_pairs(sorted(medians, key=lambda key: medians[key]), task.time):
        yield Derived(kind="days", of=list(pair))
    for key in task.text_columns:
        if key in columns and key not in task.personal and _has_shared_domains(reader, key):
            yield Derived(kind="domain", of=[key])


def _date_pairs(ordered: list[str], time: str | None) -> list[tuple[str, str]]:
    """Of many dates, each is paired only with the next one and with the time column."""
    pairs = list(combinations(ordered, 2))
    if len(ordered) <= _MAX_DATES_FOR_ALL_GAPS:
        return pairs
    neighbours = set(pairwise(ordered))
    return [pair for pair in pairs if pair in neighbours or time in pair]


def _varies(values: pd.Series) -> bool:
    present = values.dropna()
    return bool(len(present) and (present != present.iloc[0]).any())


def _has_shared_domains(reader: ColumnReader, key: str) -> bool:
    """Whether these are e-mail addresses, and their domains do not identify their owners."""
    sample = reader.factorize(key).sample()
    addresses = sample[sample.str.fullmatch(EMAIL)]
    domain_count = addresses.str.replace("^.*@", "", regex=True).str.lower().nunique()
    return len(addresses) > len(sample) / 2 and domain_count <= len(addresses) / 2


def _domains(reader: ColumnReader, key: str) -> pd.Series:
    column = reader.factorize(key)
    addresses = column.uniques.where(column.uniques.str.fullmatch(EMAIL))
    domains = addresses.str.replace("^.*@", "", regex=True).str.lower()
    return pd.Series(column._replace(uniques=domains).to_categorical(), reader.frame.index)


def _initials(reader: ColumnReader, rule: Derived) -> pd.Series:
    """Strings are joined once per combination, not once per row."""
    frame = reader.frame
    combination = np.zeros(len(frame), np.int64)
    names = [""]
    for key in rule.of:
        codes, initials = pd.factorize(frame[key].astype("str").str.lstrip().str[:1])
        words = [rule.words.get(letter, letter) or "missing" for letter in initials]
        words.append("missing")  # The code -1 wraps around to this one.
        combination = combination * len(words) + codes % len(words)
        names = [f"{name} to {word}" if name else word for name in names for word in words]
    joined = categories(pd.Series(names)).array.take(combination)
    return pd.Series(joined, frame.index).cat.remove_unused_categories()
