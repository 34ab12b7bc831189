"""What each row's accounts did before it. No label has a part, nor any row of its own time."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.history import Floats
from harness.data.task import Task

_ENDINGS = ("earlier_count", "hours_since_last", "earlier_mean_amount")
_ROWS_AT_ONCE = 500_000


def past_names(task: Task) -> list[str]:
    """Dropped ones too."""
    if not task.time or task.time in task.drop or not task.keeps_history:
        return []
    return [f"{key}_{end}" for key in task.entities for end in _ENDINGS[: 2 + _has_amount(task)]]


def growing_names(task: Task) -> list[str]:
    """Those that a longer history makes larger."""
    return [name for name in past_names(task) if name.endswith(_ENDINGS[:2])]


def _has_amount(task: Task) -> bool:
    return bool(task.amount) and task.amount not in task.drop


def past_columns(
    task: Task,
    times: Floats,
    accounts: Iterable[NDArray[np.uint64]],
    amounts: Floats | None,
    rows: NDArray[np.intp] | slice = slice(None),
) -> dict[str, Floats]:
    moments, names, found = pd.factorize(times, sort=True)[0], past_names(task), list[Floats]()
    amounts = amounts if _has_amount(task) else None
    for own in accounts:
        columns = np.full((2 if amounts is None else 3, len(own)), np.nan)
        # Some of the accounts at a time, which bounds the memory that sorting takes.
        parts = len(own) // _ROWS_AT_ONCE + 1
        part_of = np.where((own == 0) | (moments < 0), -1, (own % parts).astype(np.int16))
        for part in range(parts):
            if len(members := np.flatnonzero(part_of == part)):
                _fill(columns, members, own[members], moments[members], times, amounts)
        found.extend(columns[:, rows])
    return {name: own for name, own in zip(names, found, strict=True) if name not in task.drop}


def _fill(
    columns: Floats,
    members: NDArray[np.intp],
    accounts: NDArray[np.uint64],
    moments: NDArray[np.intp],
    times: Floats,
    amounts: Floats | None,
) -> None:
    """Rows are sorted by account and time. A row's past ends where its own time begins."""
    span = moments.max() + 1
    keys = pd.factorize(accounts)[0] * span + moments
    order = np.argsort(keys)
    keys, order = keys[order], members[order]
    ends, begins = _run_starts(keys), _run_starts(keys // span)
    last, new = order[ends - 1], ends == begins
    columns[0, order] = ends - begins
    columns[1, order] = np.where(new, np.nan, (times[order] - times[last]) / 3600)
    if amounts is not None:
        own = amounts[order]
        known = pd.DataFrame({"sum": np.nan_to_num(own), "count": ~np.isnan(own)})
        total, count = known.groupby(begins, sort=False).cumsum().to_numpy(np.float64)[ends - 1].T
        # Rounding hides in which order the rows of one time were added.
        columns[2, order] = (total / np.where(new | (count == 0), np.nan, count)).round(6)


def _run_starts(ordered: NDArray[np.intp]) -> NDArray[np.intp]:
    """For each item, where its run of equal ones starts."""
    first = np.diff(ordered, prepend=-1) != 0
    return np.maximum.accumulate(np.where(first, np.arange(len(ordered)), 0))
