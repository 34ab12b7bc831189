"""Features from each account's earlier transactions.

They use no labels, and no rows with the same time as the row that they describe.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.history import Floats
from harness.data.task import Task

_GROWING_SUFFIXES = ("earlier_count", "hours_since_last")
_WINDOW_HOURS = (1, 24, 7 * 24, 30 * 24)
_MAX_WINDOWS = 3
_MIN_WINDOWS_IN_TABLE = 4  # A longer window would be cut short for most training rows.
_ROWS_PER_CHUNK = 500_000


def choose_windows(times: Floats) -> list[int]:
    """Return the shortest windows, in hours, that suit the table's resolution and length."""
    distinct = np.sort(pd.unique(times[~np.isnan(times)])) / 3600
    if len(distinct) < 2:
        return []
    shortest = np.diff(distinct).min().round(6)
    longest = (distinct[-1] - distinct[0]) / _MIN_WINDOWS_IN_TABLE
    return [hours for hours in _WINDOW_HOURS if shortest <= hours <= longest][:_MAX_WINDOWS]


def history_feature_names(task: Task) -> list[str]:
    """List the names of the task's history features, including any that it drops."""
    if not task.time or task.time in task.drop or not task.keeps_history:
        return []
    suffixes = _suffixes(task)
    return [f"{key}_{suffix}" for key in task.entities for suffix in suffixes]


def is_history_name(name: str, columns: Iterable[str]) -> bool:
    """Whether one of these columns, as an entity, could have a history feature of this name."""
    suffix = r"earlier_(count|mean_amount)|hours_since_last|amount_to_mean_ratio|\w+_in_last_\w+"
    return any(
        re.fullmatch(f"{re.escape(key)}_({suffix})", name)
        for key in columns
        if name.startswith(key)
    )


def growing_feature_names(task: Task) -> list[str]:
    """List the history features whose values grow as the history gets longer."""
    return [name for name in history_feature_names(task) if name.endswith(_GROWING_SUFFIXES)]


def compute_history_features(
    task: Task,
    times: Floats,
    accounts: Iterable[NDArray[np.uint64]],
    amounts: Floats | None,
    rows: NDArray[np.intp] | slice = slice(None),
) -> dict[str, NDArray[np.floating]]:
    """Compute the history features of `rows`. `accounts` has one array of hashes per entity."""
    time_ranks, distinct_times = pd.factorize(times, sort=True)
    # For each window and each distinct time, the rank of the first time in that window.
    window_starts = [
        np.searchsorted(distinct_times, distinct_times - 3600 * hours)
        for hours in task.windows or []
    ]
    amounts = amounts if _has_amount(task) else None
    features: list[NDArray[np.floating]] = []
    for hashes in accounts:
        # Counts and sums are many, and do not need double precision.
        columns: list[NDArray[np.floating]] = [
            np.full(len(hashes), np.nan, np.float32 if "_in_last_" in suffix else np.float64)
            for suffix in _suffixes(task)
        ]
        # Accounts are processed in chunks, which bounds the memory that sorting takes.
        chunk_count = len(hashes) // _ROWS_PER_CHUNK + 1
        chunk_of_row = (hashes % chunk_count).astype(np.int16)
        chunk_of_row[(hashes == 0) | (time_ranks < 0)] = -1  # The account or the time is missing.
        for number in range(chunk_count):
            members = np.flatnonzero(chunk_of_row == number)
            if len(members):
                chunk = _SortedRows(members, hashes[members], time_ranks[members])
                chunk_features = chunk.features(times, amounts, window_starts)
                # A task without windows has no use for the last feature.
                for column, values in zip(columns, chunk_features, strict=False):
                    column[chunk.rows] = values
        features += [column[rows] for column in columns]
    named_features = zip(history_feature_names(task), features, strict=True)
    return {name: values for name, values in named_features if name not in task.drop}


def _has_amount(task: Task) -> bool:
    return bool(task.amount) and task.amount not in task.drop


def _suffixes(task: Task) -> list[str]:
    """The features of one entity, in the order in which `_SortedRows` yields them."""
    windows = list(map(_window_name, task.windows or []))
    suffixes = [*_GROWING_SUFFIXES, *(f"count_in_last_{window}" for window in windows)]
    if _has_amount(task):
        suffixes += [*(f"amount_in_last_{window}" for window in windows), "earlier_mean_amount"]
        if task.windows is not None:
            suffixes.append("amount_to_mean_ratio")
    return suffixes


def _window_name(hours: int) -> str:
    if hours == 1:
        return "hour"
    return f"{hours // 24}_days" if hours > 24 and not hours % 24 else f"{hours}_hours"


class _SortedRows:
    """Rows in order of account and time.

    A row's history is then the slice from its account's first row up to the first row that has its
    own time.
    """

    def __init__(
        self, members: NDArray[np.intp], accounts: NDArray[np.uint64], time_ranks: NDArray[np.intp]
    ) -> None:
        rank_count = time_ranks.max() + 1
        keys = pd.factorize(accounts)[0] * rank_count + time_ranks
        order = np.argsort(keys)
        self.rows = members[order]
        self._keys = keys[order]
        self._time_ranks = time_ranks[order]
        self._starts = _run_starts(self._keys // rank_count)
        self._ends = _run_starts(self._keys)

    def features(
        self, times: Floats, amounts: Floats | None, window_starts: list[NDArray[np.intp]]
    ) -> Iterator[NDArray[np.number]]:
        ends = self._ends
        has_history = ends > self._starts
        yield ends - self._starts
        yield np.where(has_history, (times[self.rows] - times[self.rows[ends - 1]]) / 3600, np.nan)
        account_keys = self._keys - self._time_ranks
        firsts = [
            np.searchsorted(self._keys, account_keys + ranks[self._time_ranks])
            for ranks in window_starts
        ]
        yield from (ends - first for first in firsts)
        if amounts is None:
            return

        amounts = amounts[self.rows]
        terms = pd.DataFrame({"sum": np.nan_to_num(amounts), "count": ~np.isnan(amounts)})
        totals, counts = terms.groupby(self._starts, sort=False).cumsum().to_numpy(np.float64).T
        earlier_total = self._before(totals, ends)
        # Rounding hides the order in which rows with equal times were summed.
        yield from ((earlier_total - self._before(totals, first)).round(6) for first in firsts)
        earlier_count = self._before(counts, ends)
        mean = (earlier_total / np.where(earlier_count > 0, earlier_count, np.nan)).round(6)
        yield mean
        yield amounts / np.where(mean != 0, mean, np.nan)

    def _before(self, running_totals: Floats, positions: NDArray[np.intp]) -> Floats:
        """Return each account's running total just before these positions."""
        return np.where(positions > self._starts, running_totals[positions - 1], 0)


def _run_starts(ordered: NDArray[np.intp]) -> NDArray[np.intp]:
    """For each item of a sorted array, return the position of the first item that equals it."""
    is_first = np.diff(ordered, prepend=-1) != 0
    return np.maximum.accumulate(np.where(is_first, np.arange(len(ordered)), 0))
