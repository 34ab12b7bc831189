"""The rows of a run, and what each cell is allowed to see of them."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from harness.data.split import Part, class_weights, split_table
from harness.data.table import RowIds, Rows, load_table
from harness.engines.backends import Engines
from harness.experiment.grid import Cell
from harness.experiment.job import Job
from harness.experiment.request import Request
from harness.methods.registry import VIEWS
from harness.methods.step import Context, Labelled
from harness.store.records import Entry, TaskRecord, key_of

SLOW_TEST_ROWS = 1000
SLOW_VALIDATION_ROWS = 128


class Bench:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.task, data = request.resolve_task()
        self.table = load_table(self.task, data)
        self.split = split_table(self.table)
        self.engines = Engines()
        self._matrices: dict[tuple[str, ...], Rows] = {}
        self.record = TaskRecord(
            key=key_of(self.table.fingerprint(), self.split.fingerprint()),
            split=self.task.split.kind,
            test_rows=_sizes(self.split.test),
            class_weights=class_weights(self.table),
            # The file's own rate would let test labels move the decisions.
            base_rate=self.task.base_rate or self.split.train.fraud_rate,
            rewards=self.task.rewards,
        )

    @cached_property
    def unlabelled(self) -> Rows:
        return self.table.features.iloc[self.split.train.rows()]

    def describe(self) -> list[str]:
        sizes = (
            f"{len(part):,} {name} rows ({len(part.fraud):,} frauds)"
            for name, part in zip(
                ("training", "validation", "test"), vars(self.split).values(), strict=True
            )
        )
        return [
            *self.table.notes,
            f"{self.task.name}, {self.record.split} split: {', '.join(sizes)}.",
        ]

    def training_rows(self, cell: Cell) -> RowIds:
        if cell.shots == "all":
            return self.split.train.sample(self.request.train_rows).rows()
        return self.split.train.shots(cell.shots, cell.seed)

    def test_part(self, cell: Cell) -> Part:
        default = SLOW_TEST_ROWS if cell.learner().slow else None
        return self.split.test.sample(self.request.test_rows or default or "all")

    def made_from(self, cell: Cell) -> tuple[dict[str, Any], dict[str, Any]]:
        """All that can change a cell's scores: what its table line shares, and what is its own."""
        learner = cell.learner()
        recipe = {
            "data": self.record.key,
            "method": [cell.method, learner.version],
            "views": [VIEWS[view].version for view in cell.views],
            "learner": learner.identity(self.task),
        }
        rows = self.request.train_rows if cell.shots == "all" else self.training_rows(cell).tolist()
        return recipe, {"rows": rows, "seed": cell.seed if learner.uses_seed(cell.shots) else None}

    def entry(self, cell: Cell) -> Entry:
        recipe, own = self.made_from(cell)
        needs_labels = cell.shots == 0 and cell.engine is None
        return Entry(
            task=self.task.name,
            **{
                name: getattr(cell, name)
                for name in ("method", "template", "model", "variant", "shots", "seed")
            },
            recipe=key_of(recipe),
            key=key_of(recipe, own),
            test_rows=_sizes(self.test_part(cell)),
            problem="not applicable" if needs_labels else None,
            note="learns from labels only" if needs_labels else "",
        )

    def job(self, cell: Cell) -> Job:
        learner = cell.learner()
        features = self._matrix(cell.views) if cell.views else self.table.features

        def labelled(rows: RowIds) -> Labelled:
            return Labelled(features.iloc[rows], self.table.labels[rows])

        validation = None
        if cell.shots == "all":
            part = self.split.validation.sample(SLOW_VALIDATION_ROWS if learner.slow else "all")
            validation = labelled(part.rows())
        # A matrix learner runs in another process, and its views have read the training columns.
        unlabelled, engines = (
            (features.iloc[:0], Engines()) if cell.views else (self.unlabelled, self.engines)
        )
        context = Context(self.task, cell.seed, validation, unlabelled, engines)
        test = features.iloc[self.test_part(cell).rows()]
        return Job(learner, context, labelled(self.training_rows(cell)), test)

    def _matrix(self, views: tuple[str, ...]) -> Rows:
        if views not in self._matrices:
            if len(views) > 1:
                joined = np.hstack([self._matrix((view,)) for view in views])
                self._matrices[views] = pd.DataFrame(joined, copy=False)
            else:
                view = VIEWS[views[0]]()
                view.fit(self.unlabelled)
                self._matrices[views] = view.apply(self.table.features)
        return self._matrices[views]


def _sizes(part: Part) -> tuple[int, int]:
    return len(part.legitimate), len(part.fraud)
