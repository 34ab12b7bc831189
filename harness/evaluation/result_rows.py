"""Stored cells, gathered into the lines of a table: one method at one shot count, over seeds."""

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
from harness.evaluation.stored import Stored
from harness.methods.registry import StoredMethod
from harness.store.folder import Store
from harness.store.records import NAMES, CellRecord, FitRecord, TaskRecord

Sizes = tuple[int, int]  # legitimate rows, frauds


@dataclass
class Test:
    """The test rows of a task."""

    record: TaskRecord
    order: Subset
    details: pd.DataFrame  # what is known of the rows' `amount` and `group`, in that order

    def rows(self, sizes: Sizes) -> NDArray[np.int64]:
        return self.order.first(sizes).in_order()

    def detail(self, name: str, sizes: Sizes) -> ByClass | None:
        if name not in self.details:
            return None
        legitimate, fraud = np.split(self.details[name].to_numpy(), [len(self.order.legitimate)])
        return ByClass(legitimate[: sizes[0]], fraud[: sizes[1]])

    @property
    def rate(self) -> float:
        totals = self.record.weights((1, 1))
        return float(totals[1] / totals.sum())


@dataclass
class StoredCell:
    stored: Stored
    test: Test

    @property
    def entry(self) -> CellRecord:
        return self.stored.entry

    @property
    def fit(self) -> FitRecord:
        return self.stored.fit

    def scores(self, sizes: Sizes) -> pd.DataFrame:
        """Legitimate rows first. The score is NaN where a row has not been scored."""
        return self.stored.rows().reindex(self.test.rows(sizes))

    @cached_property
    def finished(self) -> bool:
        return not self.entry.problem and self.stored.has(self.test.rows(self.entry.test_rows))


@dataclass
class ResultRow:
    names: dict[str, Any]
    test: Test
    cells: dict[int, StoredCell] = field(default_factory=dict)  # by seed

    @property
    def method(self) -> StoredMethod:
        return StoredMethod(self.names["method"], self.names["variant"])

    @cached_property
    def sizes(self) -> Sizes:
        """The test rows that all of its seeds have."""
        cells = [cell for cell in self.cells.values() if cell.finished] or self.cells.values()
        return min((cell.entry.test_rows for cell in cells), key=sum)


def read_result_rows(
    folders: Iterable[Path], only: Sequence[CellRecord] | None = None
) -> list[ResultRow]:
    """Where two folders use one name for different things, the later one's name says so."""
    lines: dict[tuple[Any, ...], ResultRow] = {}
    tests: dict[str, Test] = {}
    recipes: dict[tuple[Any, ...], str] = {}
    for store in map(Store, folders):
        index = store.index()
        for entry in only or index.cells:
            record, names = index.tasks[entry.task], dict(zip(NAMES, entry.line, strict=True))
            names["variant"] = public_variant(entry.variant)
            if entry.task in tests and not tests[entry.task].record.same_test(record):
                names["task"] = f"{entry.task} ({store.folder})"
            if names["task"] not in tests:
                tests[names["task"]] = Test(record, store.test_rows(record), store.details(record))
            elif record.details and not (test := tests[names["task"]]).record.details:
                test.record, test.details = record, store.details(record)  # format 3 knows less
            if recipes.setdefault(tuple(names.values())[:-1], entry.recipe) != entry.recipe:
                names["variant"] = f"{names['variant']} run={store.folder}".strip()
            test = tests[names["task"]]
            line = lines.setdefault(tuple(names.values()), ResultRow(names, test))
            cell = StoredCell(Stored(store, entry, record), test)
            if entry.seed not in line.cells or cell.finished:
                line.cells[entry.seed] = cell
    return list(lines.values())


def with_members(lines: list[ResultRow]) -> list[ResultRow]:
    """After each vote, a line for each of its members."""
    widened = []
    for line in lines:
        widened.append(line)
        counts = {seed: cell.stored.voters for seed, cell in line.cells.items()}
        for at in range(max(counts.values())):
            variant = f"{line.names['variant']} member={at + 1}".strip()
            cells = {
                s: StoredCell(replace(c.stored, member=at), c.test)
                for s, c in line.cells.items()
                if at < counts[s]
            }
            widened.append(ResultRow(line.names | {"variant": variant}, line.test, cells))
    return widened


def filter_result_rows(lines: list[ResultRow], where: dict[str, list[str]]) -> list[ResultRow]:
    for name, wanted in where.items():
        if name not in NAMES:
            raise InputError(f"A table has no field '{name}' to filter on. {suggest(name, NAMES)}")
        present = [shown(line.names[name]) for line in lines]
        if absent := [value for value in wanted if value not in present]:
            choices = dict.fromkeys(filter(None, present))
            raise InputError(f"No line has the {name} '{absent[0]}'. {suggest(absent[0], choices)}")
        lines = [line for line, value in zip(lines, present, strict=True) if value in wanted]
    return lines


def shown(name: Any) -> str:
    return "" if pd.isna(name) else str(name)
