"""The time zones that follow a time of day: +01:00, Z, UTC-5, CET and Europe/Paris."""

import re

import numpy as np
import pandas as pd

_OFFSET = r"(?:UTC|GMT)?([-+])(\d\d?):?(\d\d)?"
_NAME = r"[A-Z][A-Za-z_]+(?:/[A-Za-z_-]+)+|[A-Z]{3,5}|Z"
_CLOCK = r"(?:\d:\d\d(?:[.,]\d+)?|T\d{4,6})(?: ?[AaPp]\.?[Mm]\.?)?"
# A name in brackets may follow an offset, which is then the one that counts.
_ZONED = rf"^(.*?{_CLOCK}) ?\[?({_OFFSET}|{_NAME})\]?(?: ?[\[(]?[A-Za-z_/ ]+[\])]?)?$"

# The hours by which each zone is ahead of UTC.
_HOURS = {
    **dict.fromkeys(("Z", "UTC", "GMT", "WET"), 0),
    **dict.fromkeys(("CET", "WEST", "WAT", "BST", "MEZ"), 1),
    **dict.fromkeys(("CEST", "EET", "SAST", "CAT", "MESZ"), 2),
    **dict.fromkeys(("EEST", "MSK", "EAT", "TRT"), 3),
    **dict.fromkeys(("ICT", "WIB"), 7),
    **dict.fromkeys(("HKT", "SGT", "AWST", "PHT", "MYT"), 8),
    **dict.fromkeys(("JST", "KST"), 9),
    **{"PKT": 5, "IST": 5.5, "ACST": 9.5, "AEST": 10, "ACDT": 10.5, "AEDT": 11},
    **{"NZST": 12, "NZDT": 13, "BRT": -3, "ART": -3, "ADT": -3, "AST": -4},
    **{"EDT": -4, "EST": -5, "CDT": -5, "CST": -6, "MDT": -6, "MST": -7},
    **{"PDT": -7, "PST": -8, "AKDT": -8, "AKST": -9, "HST": -10},
}
_AMERICAN = {"ADT", "AST", "EDT", "EST", "CDT", "CST", "MDT", "MST", "PDT", "PST", "AKDT", "AKST"}
# These also name zones of China, Arabia, Ireland and Israel. They have the meaning above beside
# the zones listed here. Beside any other they are in doubt.
_AMBIGUOUS = {"CST": _AMERICAN | {"HST"}, "AST": _AMERICAN | {"HST"}, "IST": {"IST"}}


def split_zones(texts: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return the texts without their zones, and the zones of those that have one."""
    # AM and PM are too short to be a name, so they stay with the time.
    zoned = texts[texts.str.fullmatch(_ZONED)]
    zones = zoned.str.replace(_ZONED, r"\2", regex=True)
    return texts.mask(
        texts.index.isin(zoned.index), zoned.str.replace(_ZONED, r"\1", regex=True)
    ), zones


def utc_offsets(zones: pd.Series, local_times: pd.Series) -> pd.Series:
    """Return how far each time is ahead of UTC, or NaT if its zone is unknown or in doubt."""
    hours = pd.Series(np.nan, zones.index)
    present = set(zones.unique())
    for zone, members in zones.groupby(zones):
        if "/" in str(zone):
            hours[members.index] = _hours_in_region(str(zone), local_times[members.index])
        elif present <= _AMBIGUOUS.get(str(zone), present):
            hours[members.index] = _fixed_hours(str(zone))
    return pd.to_timedelta(hours * 3600, unit="s").astype("timedelta64[us]")


def _fixed_hours(zone: str) -> float:
    offset = re.fullmatch(_OFFSET, zone)
    if not offset:
        return _HOURS.get(zone, np.nan)
    sign, hours, minutes = offset.groups("0")
    return (int(hours) + int(minutes) / 60) * (-1 if sign == "-" else 1)


def _hours_in_region(zone: str, local_times: pd.Series) -> pd.Series | float:
    """The hour that occurs twice in autumn is taken to be in standard time."""
    is_summer_time = np.zeros(len(local_times), bool)
    try:
        zoned = local_times.dt.tz_localize(zone, is_summer_time, "shift_forward")
    except KeyError:  # There is no such zone.
        return np.nan
    return pd.Series((local_times - zoned.dt.tz_convert(None)) / pd.Timedelta(hours=1))
