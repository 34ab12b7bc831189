"""Dates as people write them: 2020-04-03, 03/04/2020, 3 Apr 2020 2:30 PM."""

import pandas as pd

from harness.config.choices import DateOrder

_SHAPE = (
    r"^(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
    r"(?P<date>(?:\d{4}[-./ ]\w{1,9}[-./ ]\d\d?)"
    r"|(?:\w{1,9}\.?[-./ ] ?\w{1,9}[-./, ] ?(?:\d{4}|\d\d)))"
    r"(?:(?:T|,? +)(?P<clock>\d\d?:\d\d.*))?$"
)
_PLAIN = ("%Y/%m/%d", "%Y/%b/%d", "%d/%b/%Y", "%d/%B/%Y", "%b/%d/%Y", "%B/%d/%Y", "%d/%b/%y")
_BY_ORDER: dict[DateOrder, tuple[str, ...]] = {
    "day-first": ("%d/%m/%Y", "%d/%m/%y"),
    "month-first": ("%m/%d/%Y", "%m/%d/%y"),
    "year-first": ("%y/%m/%d",),
}


class DateParser:
    """Distinct words, which may be dates."""

    def __init__(self, words: pd.Series) -> None:
        self.words = words
        self.shaped = words.str.fullmatch(_SHAPE.strip("^$"))
        self._iso = pd.to_datetime(
            words.where(words.str.match(r"\d{4}-\d\d?-\d|\d{8}(T|$)")),
            errors="coerce",
            format="ISO8601",
            utc=True,
        )
        self.shaped |= self._iso.notna()
        parts = words[self.shaped & self._iso.isna()].str.extract(_SHAPE)
        self._dates = parts["date"].str.replace(r"[-./, ]+", "/", regex=True)
        self._clocks = _since_midnight(parts["clock"])
        self._days = {order: _days(self._dates, forms) for order, forms in _BY_ORDER.items()}
        self._plain = _days(self._dates, _PLAIN)
        self.short_years = bool(self._dates.str.fullmatch(r"\w{1,3}/\w+/\d\d").any())

    def orders(self) -> list[DateOrder]:
        """Those that read the most dates, if it matters which is taken."""
        most = max(days.count() for days in self._days.values())
        best = [order for order, days in self._days.items() if most and days.count() == most]
        alike = all(self._days[order].equals(self._days[best[0]]) for order in best)
        return best[:1] if alike else best

    def in_another_order(self, order: DateOrder) -> pd.Series:
        """The words that are dates only if day and month change places."""
        other = self._days["month-first" if order == "day-first" else "day-first"]
        return self.words[other.index[other.notna() & self._days[order].isna()]]

    def differing(self, orders: list[DateOrder]) -> pd.Series:
        first, second = (self._days[order] for order in orders[:2])
        return self.words[first.index[(first != second) & first.notna()]]

    def values(self, order: DateOrder | None) -> pd.Series:
        """In UTC, if a word has an offset. NaT where it is no date that exists."""
        days = self._plain if order is None else self._plain.fillna(self._days[order])
        iso = self._iso.dt.tz_localize(None).astype("datetime64[us]")
        return iso.fillna((days + self._clocks).astype("datetime64[us]"))


def _days(dates: pd.Series, forms: tuple[str, ...]) -> pd.Series:
    codes, distinct = pd.factorize(dates, use_na_sentinel=False)
    days = pd.Series(pd.NaT, range(len(distinct)), "datetime64[us]")
    for form in forms:
        days = days.fillna(pd.to_datetime(pd.Series(distinct), format=form, errors="coerce"))
    return days.take(codes).set_axis(dates.index)


def _since_midnight(clocks: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(clocks.fillna("00:00"))
    words = "2000-01-01 " + pd.Series(distinct, dtype="str")
    moments = pd.to_datetime(words, format="mixed", errors="coerce", utc=True)
    return (moments - pd.Timestamp("2000-01-01", tz="UTC")).take(codes).set_axis(clocks.index)


def day_for_month(dates: pd.Series) -> pd.Series:
    """The same times with day and month exchanged, or NaT where that is no date."""
    parts = {"year": dates.dt.year, "month": dates.dt.day, "day": dates.dt.month}
    days: pd.Series = pd.to_datetime(pd.DataFrame(parts), errors="coerce")
    return pd.Series(days + (dates - dates.dt.normalize()))
