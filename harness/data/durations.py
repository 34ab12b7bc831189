"""Parse times of day and durations: 14:30, 2:30 PM, 36:05:00, 2h 30m, 3 days, PT90S."""

import pandas as pd

_TIME_OF_DAY = (
    r"(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?: ?[AaPp]\.?[Mm]\.?)?"
    r"|(?:0?\d|1[0-2]) ?[AP]M"
)
_UNIT = r"days?|d|hours?|hr|h|minutes?|min|m|seconds?|sec|s|ms"
_DURATION = (
    r"-?(?:\d+ days?,? \+?)?\d+:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
    rf"|-?(?:\d+(?:\.\d+)? ?(?:{_UNIT}),? ?)+"
    r"|P(?:\d+D)?T(?:[\d.]+[HMS])+|P\d+D"
)


def is_time_of_day(texts: pd.Series) -> pd.Series:
    return texts.str.fullmatch(_TIME_OF_DAY)


def is_duration(texts: pd.Series) -> pd.Series:
    return texts.str.fullmatch(_DURATION)


def parse_clocks(clocks: pd.Series) -> pd.Series:
    """Convert texts such as "2:30 PM" to the time since midnight, or to NaT."""
    codes, distinct = pd.factorize(clocks, use_na_sentinel=False)
    texts = "2000-01-01 " + pd.Series(distinct, dtype="str")
    moments = pd.to_datetime(texts, format="mixed", errors="coerce", utc=True)
    return (moments - pd.Timestamp("2000-01-01", tz="UTC")).take(codes).set_axis(clocks.index)


def parse_times_of_day(texts: pd.Series) -> pd.Series:
    """Return the hours since midnight, or NaN."""
    return pd.Series(parse_clocks(texts.where(is_time_of_day(texts))).dt.total_seconds() / 3600)


def parse_durations(texts: pd.Series) -> pd.Series:
    """Return the seconds, or NaN. In 1:30, the 1 counts hours."""
    texts = texts.where(is_duration(texts)).str.replace(r"^(-?\d+:\d\d)$", r"\1:00", regex=True)
    texts = texts.str.replace(r"(\d ?)d\b", r"\1D", regex=True)  # pandas wants a capital.
    return pd.to_timedelta(texts, errors="coerce").dt.total_seconds()
