"""The rows of a run, and what each cell is allowed to see of them."""

import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.data.split import Part, class_weights, split_table
from harness.data.table import RowIds, Rows, load_table
from harness.engines.backends import Engines
from harness.errors import InputError
from harness.experiment.grid import Cell
from harness.experiment.job import Job
from harness.experiment.progress import say
from harness.experiment.request import Request
from harness.methods.chain import Views, shown_to
from harness.methods.policy import Policy
from harness.methods.step import Context, Labelled, Learner, unheard
from harness.prompts.masking import Mask
from harness.store.cache import Cache
from harness.store.folder import Store
from harness.store.records import Entry, TaskRecord, key_of

SLOW_TEST_ROWS = 1000


class Bench:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.task, data = request.resolve_task()
        self.table = load_table(self.task, data)
        self.split = split_table(self.table)
        self.engines = Engines()
        self.report: Callable[[str], None] = unheard
        self.record = TaskRecord(
            key=key_of(self.table.fingerprint(), self.split.fingerprint()),
            split=self.task.split.kind,
            test_rows=_sizes(self.split.test),
            class_weights=class_weights(self.table),
            # The file's own rate would let test labels move the decisions.
            base_rate=self.task.base_rate or self.split.train.fraud_rate,
            rewards=self.task.rewards,
        )
        self.store = Store(request.out or Path("runs") / self.task.name)
        self.cache = Cache(self.store.folder, self.record.key)

    @cached_property
    def mask(self) -> Mask:
        return Mask.of(self.table.features, self.task.personal)

    @cached_property
    def unlabelled(self) -> Rows:
        return self.table.features.iloc[self.split.train.rows()]

    @cached_property
    def amounts(self) -> pd.Series:
        return self.table.amounts()

    def writing(self) -> AbstractContextManager[None]:
        waiting = f"Another run is writing to {self.store.folder}. Waiting for it to end."
        return self.store.writing(lambda: say(waiting))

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
        if cell.shots != "all":
            return self.split.train.shots(cell.shots, cell.seed)
        part = self.split.train.sample(cell.train_rows)
        if any(view.slow for view in cell.views()):
            # In the split's order, the first half of a sample is the sample of half its size.
            return np.concatenate([part.legitimate, part.fraud])
        return part.rows()

    def sampling(self, cell: Cell) -> str:
        """Empty unless a cell that may use all labels gets fewer without being asked to."""
        part, whole = self.split.train.sample(cell.train_rows), self.split.train
        if cell.shots != "all" or cell.asked_rows or len(part) == len(whole):
            return ""
        return f"trained on {len(part):,} rows ({len(part.fraud):,} frauds) of {len(whole):,}"

    def test_part(self, cell: Cell) -> Part:
        default = SLOW_TEST_ROWS if any(step.slow for step in cell.unfitted()) else None
        return self.split.test.sample(self.request.test_rows or default or "all")

    def validation_part(self, cell: Cell) -> Part:
        limits = list(filter(None, (step.most_validation_rows() for step in cell.unfitted())))
        return self.split.validation.sample(min(limits) if limits else "all")

    def made_from(self, cell: Cell) -> tuple[dict[str, Any], dict[str, Any]]:
        """All that can change a cell's scores: what its table line shares, and what is its own."""
        learner, views = cell.learner(), cell.views()
        recipe = {
            "data": self.record.key,
            "method": [cell.method, learner.version],
            "views": [view.version for view in views],
            "learner": learner.identity(self.task),
        }
        if any(identities := [view.identity(self.task) for view in views]):
            recipe["view_settings"] = identities
        if cell.engine and self.mask.columns:
            recipe["masked"] = self.mask.columns
        if _is_paid_in_money(learner):  # the amounts need not be a feature
            recipe["amounts"] = hashlib.sha256(self.amounts.to_numpy().tobytes()).hexdigest()
        rows = cell.train_rows if cell.shots == "all" else self.training_rows(cell).tolist()
        seeded = bool(views) or learner.uses_seed(cell.shots)
        return recipe, {"rows": rows, "seed": cell.seed if seeded else None}

    def entry(self, cell: Cell) -> Entry:
        recipe, own = self.made_from(cell)
        needs_labels = cell.shots == 0 and cell.learner().needs_labels
        return Entry(
            task=self.task.name,
            **{
                name: getattr(cell, name)
                for name in ("method", "template", "model", "variant", "shots", "seed")
            },
            recipe=key_of(recipe),
            key=key_of(recipe, own),
            test_rows=_sizes(self.test_part(cell)),
            stakes=self.record.stakes if isinstance(cell.learner(), Policy) else None,
            problem="not applicable" if needs_labels else None,
            note="learns from labels only" if needs_labels else "",
        )

    def labelled(self, rows: RowIds) -> Labelled:
        return Labelled(self.table.features.iloc[rows], self.table.labels[rows])

    def chosen(self, rows: list[int]) -> list[tuple[int, Rows]]:
        """Rows that a user asks about, masked. Without any, the first test fraud."""
        features = self.table.features
        for row in rows:
            if not 0 <= row < len(features):
                raise InputError(f"There is no row {row}. Rows go from 0 to {len(features) - 1}.")
        rows = rows or [int(self.split.test.fraud[0])]
        return [(row, self.mask.apply(features.iloc[[row]])) for row in rows]

    def job(self, cell: Cell) -> Job:
        learner, mask = cell.learner(), self.mask if cell.engine else Mask({}, {})
        held = self.labelled(self.validation_part(cell).rows()) if cell.shots == "all" else None
        context = Context(
            self.task,
            cell.seed,
            self.record.base_rate,
            held,
            self.unlabelled,
            self.engines,
            self.cache,
            self.report,
            self.amounts if _is_paid_in_money(learner) else None,
        )
        train, context = shown_to(learner, mask, self.labelled(self.training_rows(cell)), context)
        test = self.table.features.iloc[self.test_part(cell).rows()]
        views = Views(cell.views(), mask) if len(cell.steps) > 1 else None
        notes = list(filter(None, [self.sampling(cell)]))
        return Job(learner, views, context, train, test if views else mask.apply(test), notes)


def _is_paid_in_money(learner: Learner) -> bool:
    return isinstance(learner, Policy) and learner.settings.review_cost is not None


def _sizes(part: Part) -> tuple[int, int]:
    return len(part.legitimate), len(part.fraud)
