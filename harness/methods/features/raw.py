"""The table's own columns as a float32 matrix."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.history import History
from harness.data.table import Labels, Matrix, Rows
from harness.data.task import Task
from harness.errors import InputError
from harness.files import Strict
from harness.methods.step import Context, View

FIRST_DAY = pd.Timestamp(2020, 1, 1)
_FEW_CATEGORIES = 16
_MOST_ONE_HOT = 256
_LARGEST = 1e30  # leaves room for sums in float32


class RawSettings(Strict):
    preset: Literal["plain", "paper"] = "plain"  # the paper's turns on all that is not set
    impute: bool | None = None
    min_max: bool | None = None
    one_hot: bool | None = None
    clock: bool | None = None

    def on(self, name: str) -> bool:
        chosen: bool | None = getattr(self, name)
        return self.preset == "paper" if chosen is None else chosen


@dataclass(frozen=True)
class ColumnEncoder:
    """A few categories become a column each; many become their rank by frequency in training."""

    seen: dict[str, list[str]]  # the most frequent first
    one_hot: bool = False
    means: Matrix | None = None  # if missing values are filled in
    ranges: Matrix | None = None  # each column's least value and span, if it is scaled

    @classmethod
    def of(cls, training: Rows, settings: RawSettings | None = None) -> "ColumnEncoder":
        settings, seen = settings or RawSettings(), {}
        for key in map(str, training.select_dtypes("category")):
            counts = training[key].value_counts(sort=False)
            counts = counts.sort_values(ascending=False, kind="stable")
            # Among many, a value met once is as rare as one never met. Free text is all such.
            fewest = 2 if (counts > 0).sum() > _FEW_CATEGORIES else 1
            seen[key] = counts.index[counts >= fewest].tolist()
        encoding = cls(seen, settings.on("one_hot"))
        if settings.on("impute"):
            means = encoding(training).astype(np.float64).mean().fillna(0)
            encoding = replace(encoding, means=means.to_numpy(np.float32))
        if settings.on("min_max"):
            matrix = encoding(training)
            least, span = matrix.min().fillna(0), matrix.max() - matrix.min()
            ranges = np.array([least, span.where(span > 0, 1)], np.float32)
            encoding = replace(encoding, ranges=ranges)
        return encoding

    @cached_property
    def _lookups(self) -> dict[str, pd.Index]:
        return {key: pd.Index(words, dtype="str") for key, words in self.seen.items()}

    def __call__(self, rows: Rows) -> Rows:
        names, columns = zip(
            *(pair for key in rows for pair in self._encode(rows[key])), strict=True
        )
        matrix = np.array(columns, np.float32).T
        if self.means is not None:
            np.copyto(matrix, self.means, where=np.isnan(matrix))
        if self.ranges is not None:
            matrix = ((matrix - self.ranges[0]) / self.ranges[1]).clip(-_LARGEST, _LARGEST)
        return pd.DataFrame(matrix, rows.index, list(names), copy=False)

    def _encode(self, values: pd.Series) -> Iterator[tuple[str, NDArray[np.generic]]]:
        key = str(values.name)
        if (seen := self.seen.get(key)) is None:
            yield key, as_numbers(values).clip(-_LARGEST, _LARGEST)
            return
        if len(values) < len(values.cat.categories):  # as in a stream's period
            values = values.cat.remove_unused_categories()
        ranks = self._lookups[key].get_indexer(values.cat.categories)
        ranks = np.where(ranks < 0, len(seen), ranks)  # unseen is the rarest
        missing = np.nan if self.means is None else 0  # or else the most frequent
        ranked = np.append(ranks, missing).astype(np.float32)[values.cat.codes]
        if 2 < len(seen) <= _FEW_CATEGORIES or (self.one_hot and seen):
            for rank, word in enumerate(seen[:_MOST_ONE_HOT]):
                yield f"{key}={word}", ranked == rank
        else:
            yield key, ranked


class Raw(View):
    Settings = RawSettings
    settings: RawSettings
    version = 2
    uses_labels = False
    kept = ("encoding",)

    def needs_history(self) -> bool:
        return self.settings.on("clock")

    def identity(self, task: Task) -> Any:
        return self.settings.model_dump(exclude_defaults=True) or None

    def check(self, task: Task) -> None:
        if self.settings.on("clock") and not task.time:
            raise InputError(
                "The hour, the weekday and the time since the previous row need a time column."
                " Name it with --time, or use --set raw.clock=false."
            )

    def fit(self, rows: Rows, labels: Labels, context: Context) -> Rows:
        self.encoding = ColumnEncoder.of(self._widened(context.unlabelled, context), self.settings)
        return self.apply(rows, context)

    def apply(self, rows: Rows, context: Context) -> Rows:
        return self.encoding(self._widened(rows, context))

    def _widened(self, rows: Rows, context: Context) -> Rows:
        if not self.settings.on("clock"):
            return rows
        assert context.history
        clock = _clock(context.history).iloc[rows.index]
        return rows.join(clock.drop(columns=rows.columns, errors="ignore"))


def _clock(history: History) -> Rows:
    if "clock" not in history.derived:
        seconds = pd.Series(history.times)
        history.derived["clock"] = pd.DataFrame(
            {
                "hour of day": seconds // 3600 % 24,
                "day of week": (seconds // 86400 + 3) % 7,  # 1970 began on a Thursday
                "seconds since the previous row": seconds.sort_values(kind="stable").diff(),
            },
            seconds.index,
        )
    clock: Rows = history.derived["clock"]
    return clock


def as_numbers(values: pd.Series) -> NDArray[np.float64]:
    """A column of numbers or of times; a time counts in days."""
    if pd.api.types.is_datetime64_any_dtype(values):
        values = (values - FIRST_DAY) / pd.Timedelta(days=1)
    return values.to_numpy(np.float64)
