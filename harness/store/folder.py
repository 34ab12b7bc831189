"""Reading and writing a run folder. docs/store.md describes its files."""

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
from harness.files import exists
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
_WORK_TO_SAVING_RATIO = 50  # Saving scores takes at most 2% of the time.


class Store:
    """A run folder: its index, test rows, calibrations and scores."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def index(self) -> Index:
        """Read `run.json`, which lists the tasks, cells and runs."""
        path = self.folder / "run.json"
        if not exists(path):
            raise InputError(f"{self.folder} holds no run. Name a folder that was given to --out.")
        advice = "Restore it from a copy, or run again into another folder."
        content = read_record(path, ("tasks", "cells"), FORMAT, advice)
        if content["format"] < OLDEST_FORMAT:
            raise InputError(
                f"{self.folder} has format {content['format']}, from before the first release."
                " Run its commands again into another folder."
            )
        with reading(path, advice):
            return Index.model_validate(content)

    def test_rows(self, task: TaskRecord) -> Subset:
        """Return the ids of the test rows, with each class in its sampling order."""
        rows = _read_parquet(self._split_path(task))
        return Subset(*(rows["row"].to_numpy()[rows["label"] == label] for label in (0, 1)))

    def details(self, task: TaskRecord) -> pd.DataFrame:
        """Return the `amount` and `group` of each test row, in order, as far as they are known."""
        if task.details:
            return _read_parquet(self._details_path(task))
        rows = pd.RangeIndex(sum(task.test_rows))
        if not task.amounts:
            return pd.DataFrame(index=rows)
        # Format 3 has the amounts of the frauds only, which follow the legitimate rows.
        frauds = rows[task.test_rows[0] :]
        path = self.folder / "splits" / f"{task.amounts}-amounts.parquet"
        with reading(path):
            return pd.read_parquet(path).set_axis(frauds).reindex(rows)

    def put_details(self, task: TaskRecord, details: pd.DataFrame) -> None:
        if task.details and not self._details_path(task).exists():
            replace(self._details_path(task), details.to_parquet)

    def personal(self) -> list[str]:
        """Return the columns that any command has marked as personal data in this folder."""
        columns: list[str] = []
        path = self.folder / "personal.json"
        if path.exists():
            with reading(path):
                columns += json.loads(path.read_bytes())
        if (self.folder / "run.json").exists():  # Format 3 has them only in the runs' options.
            for run in self.index().runs:
                columns += run.request.get("personal", [])
        return list(dict.fromkeys(columns))

    def add_personal(self, columns: list[str]) -> list[str]:
        """Mark these columns as personal data, and return those that were not marked before."""
        known = self.personal()
        new = [column for column in columns if column not in known]
        if new:
            put(self.folder / "personal.json", json.dumps(known + new).encode())
        return new

    def fit(self, key: str) -> FitRecord | None:
        """Return a cell's calibration and notes, or None if it has not been fitted."""
        path = self.folder / "cells" / key / "cell.json"
        with reading(path):
            if not path.exists():
                return None
            record = FitRecord.model_validate_json(path.read_bytes())
            return record.with_nonnegative_slope("run its command again")

    def scores(self, key: str) -> pd.DataFrame:
        """Return a cell's stored scores, one for each test row and ensemble member."""
        path = self.folder / "cells" / key / "scores.parquet"
        if not path.exists():
            return pd.DataFrame({name: np.empty(0, dtype) for name, dtype in _SCORE_TYPES.items()})
        return _read_parquet(path)

    def finished_rows(self, key: str, fit: FitRecord, member: int | None = None) -> pd.DataFrame:
        """Return score, tokens and seconds of the rows that all members, or `member`, scored."""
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
        """Lock the folder for writing. If another run has the lock, call `on_wait` and wait."""
        if (self.folder / "run.json").exists():
            self.index()  # This refuses another program's folder before anything is written there.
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

    def add_run(
        self, name: str, task: TaskRecord, test: Subset, entries: list[CellRecord], run: RunRecord
    ) -> int:
        """Add a run's cells to the index, and return how many outdated cells they displace.

        The scores of the outdated cells stay on disk.
        """
        index = self.index() if (self.folder / "run.json").exists() else Index()
        if not self._split_path(task).exists():
            labels = np.repeat(np.array([0, 1], np.int8), task.test_rows)
            test_rows = pd.DataFrame({"row": test.in_order(), "label": labels})
            replace(self._split_path(task), test_rows.to_parquet)

        same_data = name in index.tasks and index.tasks[name].same_data(task)
        if same_data:
            earlier = index.tasks[name]
            features = earlier.features | task.features
            scores = list(dict.fromkeys([*earlier.scores, *task.scores]))
            task = task.model_copy(update={"features": features, "scores": scores})

        # The last name is the shot count, and a changed method is outdated at all shot counts.
        recipes = {entry.line[:-1]: entry.recipe for entry in entries}

        def is_current(old: CellRecord) -> bool:
            if old.task != name:
                return True
            same_recipe = recipes.get(old.line[:-1], old.recipe) == old.recipe
            return same_data and same_recipe and old.stakes in (None, task.stakes)

        current = [old for old in index.cells if is_current(old)]
        runs = [old for old in index.runs if old.request != run.request] + [run]
        cells = current + self._without_smaller(entries, current, test)
        self._write_index(Index(tasks=index.tasks | {name: task}, cells=cells, runs=runs))
        return len(index.cells) - len(current)

    def _without_smaller(
        self, entries: list[CellRecord], listed: list[CellRecord], test: Subset
    ) -> list[CellRecord]:
        """Leave out each entry whose cell is listed, and finished, with more test rows already."""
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
        """Replace the index entries of these cells."""
        index = self.index()
        self._write_index(index.model_copy(update={"cells": index.cells + entries}))

    def put_fit(self, key: str, fit: FitRecord) -> None:
        text = fit.model_dump_json(indent=1).encode()
        put(self.folder / "cells" / key / "cell.json", text)

    @contextmanager
    def scoring(self, key: str) -> Iterator[Callable[[pd.DataFrame], None]]:
        """Yield a function that stores batches of scores. They are saved even after an error."""
        parts = [self.scores(key)]
        next_save_time = 0.0

        def save() -> None:
            nonlocal next_save_time
            started = time.monotonic()
            parts[:] = [pd.concat(parts, ignore_index=True)]
            replace(self.folder / "cells" / key / "scores.parquet", parts[0].to_parquet)
            finished = time.monotonic()
            next_save_time = finished + _WORK_TO_SAVING_RATIO * (finished - started)

        def add(batch: pd.DataFrame) -> None:
            parts.append(batch.astype(_SCORE_TYPES))
            if time.monotonic() >= next_save_time:
                save()

        try:
            yield add
        finally:
            if len(parts) > 1:
                save()

    def _write_index(self, index: Index) -> None:
        latest_entries = {(entry.line, entry.seed): entry for entry in index.cells}
        index.cells = list(latest_entries.values())
        text = index.model_dump_json(indent=1).encode()
        put(self.folder / "run.json", text)

    def _details_path(self, task: TaskRecord) -> Path:
        return self.folder / "splits" / f"{task.details}-details.parquet"

    def _split_path(self, task: TaskRecord) -> Path:
        return self.folder / "splits" / f"{task.key}.parquet"


def _read_parquet(path: Path) -> pd.DataFrame:
    with reading(path):
        return pd.read_parquet(path)
