"""Reading and writing a run's folder."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from harness.data.split import Subset
from harness.data.table import RowIds
from harness.errors import InputError
from harness.store.disk import put, read_record, reading, replace
from harness.store.records import (
    FORMAT,
    OLDEST_FORMAT,
    CellRecord,
    FitRecord,
    Index,
    RunRecord,
    TaskRecord,
)

_SCORE_TYPES = {
    "row": "int64",
    "member": "int16",
    "score": "float64",
    "tokens": "int32",
    "seconds": "float32",
}


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def index(self) -> Index:
        path = self.folder / "run.json"
        if not path.is_file():
            raise InputError(f"{self.folder} holds no run. Name a folder that was given to --out.")
        way_out = "Restore it from a copy, or run again into another folder."
        content = read_record(path, ("tasks", "cells"), FORMAT, way_out)
        if content["format"] < OLDEST_FORMAT:
            raise InputError(
                f"{self.folder} has format {content['format']}, from before the first release."
                " Run its commands again into another folder."
            )
        with reading(path, way_out):
            return Index.model_validate(content)

    def test_rows(self, task: TaskRecord) -> Subset:
        with reading(path := self._split_path(task)):
            rows = pd.read_parquet(path)
        return Subset(*(rows["row"].to_numpy()[rows["label"] == label] for label in (0, 1)))

    def details(self, task: TaskRecord) -> pd.DataFrame:
        """A line for each test row, in order. `amount` and `group` are there if they are known."""
        if task.details:
            with reading(path := self._details_path(task)):
                return pd.read_parquet(path)
        rows = pd.RangeIndex(sum(task.test_rows))
        if not task.amounts:
            return pd.DataFrame(index=rows)
        with reading(path := self.folder / "splits" / f"{task.amounts}-amounts.parquet"):
            return pd.read_parquet(path).set_axis(rows[task.test_rows[0] :]).reindex(rows)

    def put_details(self, task: TaskRecord, details: pd.DataFrame) -> None:
        if task.details and not self._details_path(task).exists():
            replace(self._details_path(task), details.to_parquet)

    def personal(self) -> list[str]:
        """The columns that any command has marked as personal in this folder."""
        columns: list[str] = []
        if (path := self.folder / "personal.json").exists():
            with reading(path):
                columns += json.loads(path.read_bytes())
        if (self.folder / "run.json").exists():  # format 3 has them in its requests alone
            columns += [key for run in self.index().runs for key in run.request.get("personal", [])]
        return list(dict.fromkeys(columns))

    def add_personal(self, columns: list[str]) -> list[str]:
        """Returns those that are new to the folder."""
        known = self.personal()
        if new := [key for key in columns if key not in known]:
            put(self.folder / "personal.json", json.dumps(known + new).encode())
        return new

    def fit(self, key: str) -> FitRecord | None:
        with reading(path := self.folder / "cells" / key / "cell.json"):
            if not path.exists():
                return None
            return FitRecord.model_validate_json(path.read_bytes()).increasing(
                "run its command again"
            )

    def scores(self, key: str) -> pd.DataFrame:
        """A line for each row and member that has been scored."""
        path = self.folder / "cells" / key / "scores.parquet"
        if not path.exists():
            return pd.DataFrame({name: np.empty(0, kind) for name, kind in _SCORE_TYPES.items()})
        with reading(path):
            return pd.read_parquet(path)

    def finished_rows(self, key: str, fit: FitRecord, member: int | None = None) -> pd.DataFrame:
        """Score, tokens and seconds by row, for the rows that every member has scored, or one."""
        scores = self.scores(key)
        if member is not None:
            return scores[scores["member"] == member].set_index("row")
        if fit.members == 1:
            return scores.set_index("row")
        by_row = scores.groupby("row")
        merged = by_row.agg({"score": "mean", "tokens": "sum", "seconds": "sum"})
        return merged[by_row.size() == fit.members]

    @contextmanager
    def writing(self, on_wait: Callable[[], None]) -> Iterator[None]:
        """One run writes at a time; another waits its turn."""
        if (self.folder / "run.json").exists():
            self.index()  # refuses another program's folder before anything is written there
        lock = FileLock(self.folder / "run.lock")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout:
            on_wait()
            lock.acquire()
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.folder}: {error.strerror}. Choose another --out."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def announce(
        self, name: str, task: TaskRecord, test: Subset, entries: list[CellRecord], run: RunRecord
    ) -> int:
        """List these cells. Returns how many earlier ones they outdate, whose scores are kept."""
        index = self.index() if (self.folder / "run.json").exists() else Index()
        if not self._split_path(task).exists():
            rows = test.in_order()
            labels = np.repeat(np.array([0, 1], np.int8), task.test_rows)
            replace(self._split_path(task), pd.DataFrame({"row": rows, "label": labels}).to_parquet)
        recipes = {entry.line[:-1]: entry.recipe for entry in entries}
        same_data = name in index.tasks and index.tasks[name].same_data(task)
        if same_data:
            earlier = index.tasks[name]
            features = earlier.features | task.features
            scores = list(dict.fromkeys([*earlier.scores, *task.scores]))
            task = task.model_copy(update={"features": features, "scores": scores})
        current = [
            old
            for old in index.cells
            if old.task != name
            or (
                same_data
                and recipes.get(old.line[:-1], old.recipe) == old.recipe
                and old.stakes in (None, task.stakes)
            )
        ]
        runs = [old for old in index.runs if old.request != run.request] + [run]
        cells = current + self._without_smaller(entries, current, test)
        self._write_index(Index(tasks=index.tasks | {name: task}, cells=cells, runs=runs))
        return len(index.cells) - len(current)

    def _without_smaller(
        self, entries: list[CellRecord], listed: list[CellRecord], test: Subset
    ) -> list[CellRecord]:
        """A cell that is finished on more test rows stays listed with all of them."""
        earlier = {(old.line, old.seed, old.key): old for old in listed if not old.problem}

        def is_smaller(entry: CellRecord) -> bool:
            old = earlier.get((entry.line, entry.seed, entry.key))
            if old is None or sum(old.test_rows) <= sum(entry.test_rows):
                return False
            return self.has(old, test.first(old.test_rows).rows())

        return [entry for entry in entries if not is_smaller(entry)]

    def has(self, entry: CellRecord, rows: RowIds, member: int | None = None) -> bool:
        """Whether the cell has scored all of these rows."""
        fits = {key: self.fit(key) for key in entry.keys}
        scored = [self.finished_rows(key, fit, member).index for key, fit in fits.items() if fit]
        return bool(scored) and bool(np.isin(rows, np.concatenate(scored)).all())

    def update(self, entries: list[CellRecord]) -> None:
        index = self.index()
        self._write_index(index.model_copy(update={"cells": index.cells + entries}))

    def put_fit(self, key: str, fit: FitRecord) -> None:
        text = fit.model_dump_json(indent=1).encode()
        put(self.folder / "cells" / key / "cell.json", text)

    @contextmanager
    def scoring(self, key: str) -> Iterator[Callable[[pd.DataFrame], None]]:
        """A function that takes batches of scores. What it has taken is saved however it ends."""
        parts, due = [self.scores(key)], 0.0

        def save() -> None:
            nonlocal due
            began = time.monotonic()
            parts[:] = [pd.concat(parts, ignore_index=True)]
            replace(self.folder / "cells" / key / "scores.parquet", parts[0].to_parquet)
            due = time.monotonic() + 50 * (time.monotonic() - began)  # saving takes 2% at most

        def add(batch: pd.DataFrame) -> None:
            parts.append(batch.astype(_SCORE_TYPES))
            if time.monotonic() >= due:
                save()

        try:
            yield add
        finally:
            if len(parts) > 1:
                save()

    def _write_index(self, index: Index) -> None:
        index.cells = list({(entry.line, entry.seed): entry for entry in index.cells}.values())
        text = index.model_dump_json(indent=1).encode()
        put(self.folder / "run.json", text)

    def _details_path(self, task: TaskRecord) -> Path:
        return self.folder / "splits" / f"{task.details}-details.parquet"

    def _split_path(self, task: TaskRecord) -> Path:
        return self.folder / "splits" / f"{task.key}.parquet"
