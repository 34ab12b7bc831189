"""Features from each account's earlier transactions.

They use no labels, and no rows with the same time as the row that they describe.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.history import Floats
from harness.data.task import Task

_SUFFIXES = ("earlier_count", "hours_since_last", "earlier_mean_amount")
_ROWS_PER_CHUNK = 500_000


def history_feature_names(task: Task) -> list[str]:
    """List the names of the task's history features, including any that it drops."""
    if not task.time or task.time in task.drop or not task.keeps_history:
        return []
    suffixes = _SUFFIXES if _has_amount(task) else _SUFFIXES[:2]
    return [f"{key}_{suffix}" for key in task.entities for suffix in suffixes]


def growing_feature_names(task: Task) -> list[str]:
    """List the history features whose values grow as the history gets longer."""
    return [name for name in history_feature_names(task) if name.endswith(_SUFFIXES[:2])]


def _has_amount(task: Task) -> bool:
    return bool(task.amount) and task.amount not in task.drop


def compute_history_features(
    task: Task,
    times: Floats,
    accounts: Iterable[NDArray[np.uint64]],
    amounts: Floats | None,
    rows: NDArray[np.intp] | slice = slice(None),
) -> dict[str, Floats]:
    """Compute the history features of `rows`. `accounts` has one array of hashes per entity."""
    time_ranks = pd.factorize(times, sort=True)[0]
    amounts = amounts if _has_amount(task) else None
    features: list[Floats] = []
    for hashes in accounts:
        columns = np.full((2 if amounts is None else 3, len(hashes)), np.nan)
        # Accounts are processed in chunks, which bounds the memory that sorting takes.
        chunk_count = len(hashes) // _ROWS_PER_CHUNK + 1
        chunk_of_row = (hashes % chunk_count).astype(np.int16)
        chunk_of_row[(hashes == 0) | (time_ranks < 0)] = -1  # The account or the time is missing.
        for chunk in range(chunk_count):
            members = np.flatnonzero(chunk_of_row == chunk)
            if len(members):
                _fill_chunk(columns, members, hashes[members], time_ranks[members], times, amounts)
        features.extend(columns[:, rows])
    named_features = zip(history_feature_names(task), features, strict=True)
    return {name: values for name, values in named_features if name not in task.drop}


def _fill_chunk(
    columns: Floats,
    members: NDArray[np.intp],
    accounts: NDArray[np.uint64],
    time_ranks: NDArray[np.intp],
    times: Floats,
    amounts: Floats | None,
) -> None:
    """Write the history features of the rows in `members` into `columns`.

    Once the rows are sorted by account and time, a row's history is the slice from its account's
    first row up to the first row that has its own time.
    """
    rank_count = time_ranks.max() + 1
    sort_keys = pd.factorize(accounts)[0] * rank_count + time_ranks
    order = np.argsort(sort_keys)
    sort_keys = sort_keys[order]
    rows = members[order]
    starts = _run_starts(sort_keys // rank_count)
    ends = _run_starts(sort_keys)
    previous_rows = rows[ends - 1]
    has_no_history = ends == starts
    columns[0, rows] = ends - starts
    columns[1, rows] = np.where(has_no_history, np.nan, (times[rows] - times[previous_rows]) / 3600)
    if amounts is not None:
        sorted_amounts = amounts[rows]
        terms = pd.DataFrame(
            {"sum": np.nan_to_num(sorted_amounts), "count": ~np.isnan(sorted_amounts)}
        )
        total, count = terms.groupby(starts, sort=False).cumsum().to_numpy(np.float64)[ends - 1].T
        divisor = np.where(has_no_history | (count == 0), np.nan, count)
        # Rounding hides the order in which rows with equal times were summed.
        columns[2, rows] = (total / divisor).round(6)


def _run_starts(ordered: NDArray[np.intp]) -> NDArray[np.intp]:
    """For each item of a sorted array, return the position of the first item that equals it."""
    is_first = np.diff(ordered, prepend=-1) != 0
    return np.maximum.accumulate(np.where(is_first, np.arange(len(ordered)), 0))
