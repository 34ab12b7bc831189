"""Dividing cells among workers: those that share slow work stay together, and large ones split."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from harness.data.table import RowIds
from harness.methods.configure import shares_features_between_folds
from harness.running.plan import Plan, PlannedCell

ROWS_PER_SHARD = 2048


@dataclass(eq=False)
class Assignment:
    """A planned cell, or one shard of its test rows, as a worker is given it."""

    planned: PlannedCell
    shard: RowIds | None = None
    reports_fit: bool = True  # Of a cell's shards, only the first does.
    followers: list[Assignment] = field(default_factory=list)  # They wait for its tuned weights.
    attempts: int = 0


Queue = deque[Assignment]  # One worker runs it from start to end.


def make_queues(plan: Plan, cells: list[PlannedCell], *, split_large: bool) -> list[Queue]:
    methods = [planned.cell.method for planned in cells]
    viewed = {method.first_engine for method in methods if method.reads_text and method.views}
    unsupervised = {method.first_engine for method in methods if method.has_unsupervised_slow_view}
    queues: dict[object, Queue] = {}
    for planned in cells:
        cell = planned.cell
        engine = cell.method.first_engine
        is_large = engine and not cell.method.views and planned.rows > 2 * ROWS_PER_SHARD
        if split_large and is_large:
            queues |= {shard: deque([shard]) for shard in _shards(plan, planned)}
            continue
        group: object = planned.key
        if engine in viewed:
            draw = None if engine in unsupervised else (cell.shots, cell.seed)
            fold = None if shares_features_between_folds(cell.method) else cell.fold
            group = engine, cell.method.template, fold, draw
        queues.setdefault(group, deque()).append(Assignment(planned))
    return list(queues.values())


def _shards(plan: Plan, planned: PlannedCell) -> list[Assignment]:
    """Return the shards that can start at once."""
    rows = plan.missing_rows(planned)
    first_rows, *other_rows = np.array_split(rows, -(-len(rows) // ROWS_PER_SHARD))
    others = [Assignment(planned, shard, reports_fit=False) for shard in other_rows]
    if planned.cell.method.is_fine_tuned:
        return [Assignment(planned, first_rows, followers=others)]
    return [Assignment(planned, first_rows), *others]
