"""Convert raw columns to typed ones: numbers, times, categories and accounts."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data import numeric_dates
from harness.data.category_columns import read_accounts, read_categories
from harness.data.cells import Cells
from harness.data.column_formats import infer_format
from harness.data.number_columns import read_durations, read_numbers, read_times_of_day
from harness.data.raw_table import RawTable
from harness.data.task import Format
from harness.data.time_columns import Moments, read_moments


@dataclass
class ColumnReader(Cells):
    """Parses the columns of a raw table on demand, each of them once."""

    # The format of each time column, as a saved model recorded it or as it was first read.
    clocks: dict[str, Format] = field(default_factory=dict)
    _results: dict[tuple[str, Any], Any] = field(default_factory=dict)

    def keep_only(self, subset: RawTable) -> None:
        """Switch to a subset of the columns, which frees the memory of the others."""
        self.raw_table = subset
        self._results = {}
        self._factorized = {
            key: column for key, column in self._factorized.items() if key in subset.frame
        }

    def infer_format(self, key: str) -> Format:
        return self._once(infer_format, key)

    def values(self, key: str, column_format: Format | None = None) -> pd.Series:
        """Read one column as floats, datetimes or categories."""
        match column_format or self.infer_format(key):
            case "text":
                return self._once(read_categories, key)
            case "time":
                return self.moments(key).local
            case "time-of-day":
                return self._once(read_times_of_day, key)
            case "duration":
                return self._once(read_durations, key)
        return self.numbers(key)

    def numbers(self, key: str) -> pd.Series:
        return self._once(read_numbers, key)

    def accounts(self, key: str) -> NDArray[np.uint64]:
        return self._once(read_accounts, key)

    def moments(self, key: str) -> Moments:
        moments = self._once(read_moments, key)
        return moments if self.version > 1 else Moments(moments.utc, moments.utc)

    def clock(self, key: str) -> Format:
        """Numbers cannot be compared with dates, so later files keep the first one's format."""
        if key not in self.clocks:
            listed = self.task.columns.get(key)
            is_listed_date = listed and listed.format == "time"
            self.clocks[key] = "time" if is_listed_date else self.infer_format(key)
        return self.clocks[key]

    def seconds(self, key: str, *, local: bool = False) -> pd.Series:
        """Read a time column, of numbers or of dates, as seconds since some midnight."""
        match self.clock(key):
            case "number":
                seconds = self.numbers(key) * numeric_dates.SECONDS[self.task.time_unit]
                # As a fraction of a day, 14:00 may fall just short of its hour.
                is_inexact = local and self.task.time_unit == "days" and self.version > 1
                return seconds.round() if is_inexact else seconds
            case "time-of-day":
                return self.values(key, "time-of-day") * 3600
            case "duration":
                return self.values(key, "duration")
        moments = self.moments(key)
        return ((moments.local if local else moments.utc) - pd.Timestamp(0)).dt.total_seconds()

    def calendar_seconds(self, key: str, *, local: bool = False) -> pd.Series:
        """Read a time column as Unix times. They are NaN if it counts from an unknown start."""
        seconds = self.seconds(key, local=local)
        if self.clock(key) == "number":
            return numeric_dates.calendar_seconds(seconds, self.task.time_unit)
        return seconds * np.nan if self.clock(key) in ("time-of-day", "duration") else seconds

    def _once[Result](self, read: Callable[[Cells, str], Result], key: str) -> Result:
        if (key, read) not in self._results:
            self._results[key, read] = read(self, key)
        result: Result = self._results[key, read]
        return result
