"""Grouping stored cells into result rows: one method at one shot count, over all its seeds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.split import Subset
from harness.engines.options import public_variant
from harness.errors import InputError, suggest
from harness.evaluation.sample import ByClass
from harness.evaluation.stored import StoredCell
from harness.methods.registry import StoredMethod
from harness.store.folder import Store
from harness.store.records import NAMES, CellRecord, TaskRecord

Sizes = tuple[int, int]  # The numbers of legitimate rows and of frauds.


@dataclass
class TestSet:
    """The test rows of a task. A smaller sample of them is the start of each class's order."""

    record: TaskRecord
    order: Subset
    details: pd.DataFrame  # The rows' `amount` and `group`, where known, in the same order.

    def rows(self, sizes: Sizes) -> NDArray[np.int64]:
        """Return the ids of a sample of these sizes, with the legitimate rows first."""
        return self.order.first(sizes).in_order()

    def detail(self, name: str, sizes: Sizes) -> ByClass | None:
        """Return a column of `details` for a sample of these sizes, or None if it is unknown."""
        if name not in self.details:
            return None
        legitimate, fraud = np.split(self.details[name].to_numpy(), [len(self.order.legitimate)])
        return ByClass(legitimate[: sizes[0]], fraud[: sizes[1]])

    @property
    def fraud_rate(self) -> float:
        class_totals = self.record.weights((1, 1))
        return float(class_totals[1] / class_totals.sum())


@dataclass
class ResultRow:
    """One method with its settings, at one shot count on one task."""

    names: dict[str, Any]  # The value of each field in `NAMES`.
    test: TestSet
    cells: dict[int, StoredCell] = field(default_factory=dict)  # By seed.

    @property
    def method(self) -> StoredMethod:
        return StoredMethod(self.names["method"], self.names["variant"])

    @cached_property
    def finished(self) -> dict[int, StoredCell]:
        """The cells that have scored all of their test rows, in order of seed."""
        return {seed: cell for seed, cell in sorted(self.cells.items()) if self.is_finished(cell)}

    @property
    def first_finished(self) -> StoredCell:
        return next(iter(self.finished.values()))

    @cached_property
    def sizes(self) -> Sizes:
        """The numbers of test rows that all of its finished seeds have scored."""
        cells = [cell for seed, cell in self.cells.items() if seed in self.finished]
        return min((cell.record.test_rows for cell in cells or self.cells.values()), key=sum)

    def is_finished(self, cell: StoredCell) -> bool:
        return not cell.record.problem and cell.has_scored(self.test.rows(cell.record.test_rows))

    def scores(self, cell: StoredCell, sizes: Sizes) -> pd.DataFrame:
        """Return a cell's output for a sample of the test rows, with the legitimate rows first."""
        return cell.rows().reindex(self.test.rows(sizes))


def read_result_rows(
    folders: Iterable[Path], only: Sequence[CellRecord] | None = None
) -> list[ResultRow]:
    """Read the result rows of some run folders.

    If two folders use the same name for different things, the later one's name gains its folder.
    """
    results: dict[tuple[Any, ...], ResultRow] = {}
    test_sets: dict[str, TestSet] = {}
    recipes: dict[tuple[Any, ...], str] = {}
    for store in map(Store, folders):
        index = store.index()
        for record in only or index.cells:
            task = index.tasks[record.task]
            names = dict(zip(NAMES, record.line, strict=True))
            names["variant"] = public_variant(record.variant)
            if record.task in test_sets and not test_sets[record.task].record.has_same_test_set(
                task
            ):
                names["task"] = f"{record.task} ({store.folder})"
            if names["task"] not in test_sets:
                test_sets[names["task"]] = TestSet(task, store.test_rows(task), store.details(task))
            test = test_sets[names["task"]]
            if task.details and not test.record.details:  # The earlier folder has format 3.
                test.record = task
                test.details = store.details(task)
            names_without_shots = tuple(names.values())[:-1]
            if recipes.setdefault(names_without_shots, record.recipe) != record.recipe:
                names["variant"] = f"{names['variant']} run={store.folder}".strip()
            result = results.setdefault(tuple(names.values()), ResultRow(names, test))
            cell = StoredCell(store, record, task)
            if record.seed not in result.cells or result.is_finished(cell):
                result.cells[record.seed] = cell
    return list(results.values())


def with_members(results: list[ResultRow]) -> list[ResultRow]:
    """Add a result row for each member of a voting ensemble, after the ensemble's."""
    expanded = []
    for result in results:
        expanded.append(result)
        for member in range(max(cell.member_count for cell in result.cells.values())):
            variant = f"{result.names['variant']} member={member + 1}".strip()
            cells = {
                seed: replace(cell, member=member)
                for seed, cell in result.cells.items()
                if member < cell.member_count
            }
            expanded.append(ResultRow(result.names | {"variant": variant}, result.test, cells))
    return expanded


def filter_result_rows(results: list[ResultRow], where: dict[str, list[str]]) -> list[ResultRow]:
    """Keep the results that have one of the listed values in each field of `where`."""
    for name, wanted in where.items():
        if name not in NAMES:
            raise InputError(f"A table has no field '{name}' to filter on. {suggest(name, NAMES)}")
        values = [field_text(result.names[name]) for result in results]
        for value in wanted:
            if value not in values:
                choices = dict.fromkeys(filter(None, values))
                raise InputError(f"No result has the {name} '{value}'. {suggest(value, choices)}")
        results = [result for result, value in zip(results, values, strict=True) if value in wanted]
    return results


def field_text(value: Any) -> str:
    """Return the value of a field such as `template` as text, which is empty if it is missing."""
    return "" if pd.isna(value) else str(value)
