"""Parse dates as people write them: 2020-04-03, 03/04/2020, 3 Apr 2020 2:30 PM."""

import pandas as pd

from harness.config.choices import DateOrder
from harness.data.durations import parse_clocks
from harness.data.zones import split_zones, utc_offsets

_DATE_PATTERN = (
    r"^(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
    r"(?P<date>(?:\d{4}[-./ ]\w{1,9}[-./ ]\d\d?)"
    r"|(?:\w{1,9}\.?[-./ ] ?\w{1,9}[-./, ] ?(?:\d{4}|\d\d)))"
    r"(?:(?:T|,? +)(?P<clock>\d\d?:\d\d.*))?$"
)
_YEAR_LAST = r"^(\w{3} \w{3}) +(\d\d?) (\d\d:\d\d:\d\d(?: \S+)?) (\d{4})$"  # As `date` prints it.
_UNAMBIGUOUS_FORMATS = (
    "%Y/%m/%d",
    "%Y/%b/%d",
    "%d/%b/%Y",
    "%d/%B/%Y",
    "%b/%d/%Y",
    "%B/%d/%Y",
    "%d/%b/%y",
)
_FORMATS_BY_ORDER: dict[DateOrder, tuple[str, ...]] = {
    "day-first": ("%d/%m/%Y", "%d/%m/%y"),
    "month-first": ("%m/%d/%Y", "%m/%d/%y"),
    "year-first": ("%y/%m/%d",),
}


class DateParser:
    """Parses a column's distinct values as dates, in each order of day, month and year."""

    def __init__(self, texts: pd.Series) -> None:
        self.texts = texts
        texts, self._zones = split_zones(texts.str.replace(_YEAR_LAST, r"\1 \2 \4 \3", regex=True))
        self._iso = pd.to_datetime(
            texts.where(texts.str.match(r"\d{4}-\d\d?-\d|\d{8}(T|$)")),
            errors="coerce",
            format="ISO8601",
            utc=True,
        )
        self.looks_like_date = texts.str.fullmatch(_DATE_PATTERN.strip("^$")) | self._iso.notna()
        parts = texts[self.looks_like_date & self._iso.isna()].str.extract(_DATE_PATTERN)
        dates = parts["date"].str.replace(r"[-./, ]+", "/", regex=True)
        self._times_of_day = parse_clocks(parts["clock"].fillna("00:00"))
        self._days_by_order = {
            order: _parse_days(dates, formats) for order, formats in _FORMATS_BY_ORDER.items()
        }
        self._unambiguous_days = _parse_days(dates, _UNAMBIGUOUS_FORMATS)
        self.has_two_digit_years = bool(dates.str.fullmatch(r"\w{1,3}/\w+/\d\d").any())

    def best_orders(self) -> list[DateOrder]:
        """List the orders that parse the most dates. If they all agree, list only the first."""
        by_order = self._days_by_order
        most = max(days.count() for days in by_order.values())
        best = [order for order, days in by_order.items() if most and days.count() == most]
        all_agree = all(by_order[order].equals(by_order[best[0]]) for order in best)
        return best[:1] if all_agree else best

    def valid_only_when_swapped(self, order: DateOrder) -> pd.Series:
        """Return the values that are dates only if day and month change places."""
        swapped = self._days_by_order["month-first" if order == "day-first" else "day-first"]
        return self.texts[swapped.index[swapped.notna() & self._days_by_order[order].isna()]]

    def ambiguous_texts(self, orders: list[DateOrder]) -> pd.Series:
        """Return the values that the first two of these orders read differently."""
        first, second = (self._days_by_order[order] for order in orders[:2])
        return self.texts[first.index[(first != second) & first.notna()]]

    def parse(self, order: DateOrder | None) -> pd.Series:
        """Return the local datetimes, with NaT for an invalid date."""
        days = self._unambiguous_days
        if order is not None:
            days = days.fillna(self._days_by_order[order])
        iso = self._iso.dt.tz_localize(None).astype("datetime64[us]")
        return iso.fillna((days + self._times_of_day).astype("datetime64[us]"))

    def to_utc(self, local: pd.Series) -> pd.Series:
        """Convert what `parse` returned, with NaT for a time in an unknown zone."""
        if not len(self._zones):
            return local
        offsets = utc_offsets(self._zones, local)
        return local - offsets.reindex(local.index, fill_value=pd.Timedelta(0))


def _parse_days(dates: pd.Series, formats: tuple[str, ...]) -> pd.Series:
    codes, distinct = pd.factorize(dates, use_na_sentinel=False)
    days = pd.Series(pd.NaT, range(len(distinct)), "datetime64[us]")
    for date_format in formats:
        days = days.fillna(pd.to_datetime(pd.Series(distinct), format=date_format, errors="coerce"))
    return days.take(codes).set_axis(dates.index)


def swap_day_and_month(dates: pd.Series) -> pd.Series:
    """Swap day and month, with NaT where the result is not a valid date."""
    parts = {"year": dates.dt.year, "month": dates.dt.day, "day": dates.dt.month}
    days: pd.Series = pd.to_datetime(pd.DataFrame(parts), errors="coerce")
    return pd.Series(days + (dates - dates.dt.normalize()))
