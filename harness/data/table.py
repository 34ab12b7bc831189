"""A task's data in memory: features apart from labels, and what the splits need."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.columns import ColumnReader, identifies_rows
from harness.data.sources import read_source, require_columns
from harness.data.task import Column, Task
from harness.errors import InputError

Rows = pd.DataFrame  # features only, never the label; the index holds the row ids
Labels = NDArray[np.int8]
RowIds = NDArray[np.int64]


@dataclass(frozen=True)
class Table:
    """A row's id is its 0-based position among the source's data rows."""

    task: Task
    features: Rows
    labels: Labels  # -1 where the source has none
    units: NDArray[np.float64]  # a time, or a group's number: equal ones stay on one side
    notes: list[str]
    _stored: ColumnReader  # the time and amount columns, read only if they are asked for

    def times(self) -> NDArray[np.float64]:
        return _times(self._stored, self.labels)

    def amounts(self) -> pd.Series:
        """By row id. A refund counts by its size, and a missing amount as nothing."""
        if self.task.amount not in self._stored.frame:
            raise InputError("This needs the money moved. Name its column with --amount.")
        return self._stored.numbers(str(self.task.amount)).abs().fillna(0)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.labels.tobytes())
        for key, values in self.features.items():
            digest.update(repr((key, values.dtype.name)).encode())
            if isinstance(values.dtype, pd.CategoricalDtype):
                digest.update(repr(values.cat.categories.tolist()).encode())
                values = values.cat.codes
            digest.update(np.ascontiguousarray(values).view(np.uint8).data)
        return digest.hexdigest()


def load_table(task: Task, data: Path | pd.DataFrame | None = None) -> Table:
    frame, place = read_source(task, data)
    require_columns(frame, [task.label], place, "Name it with --label.")
    named = [name for name in (task.time, task.amount, *task.accounts) if name]
    require_columns(
        frame, [n for n in named if n not in task.drop], place, "Check the task's columns."
    )
    reader = ColumnReader(frame, place, task)
    labels = reader.labels().fillna(-1).to_numpy(np.int8)
    notes = []
    if unlabelled := int((labels < 0).sum()):
        notes.append(f"{unlabelled:,} rows of {place} have no label and are set aside.")
    features = _features(reader, notes)
    stored = ColumnReader(frame.loc[:, frame.columns.isin([task.time, task.amount])], place, task)
    return Table(task, features, labels, _units(reader, labels), notes, stored)


def _features(reader: ColumnReader, notes: list[str]) -> Rows:
    task, frame = reader.task, reader.frame
    if unknown := [name for name in task.drop if name not in task.columns]:
        require_columns(frame, unknown, reader.place, "Check --drop.")
    if stored := [name for name in task.personal if name not in task.columns]:
        require_columns(frame, stored, reader.place, "Check --personal.")
    features = {}
    for key, column in task.columns.items():
        if key not in task.drop:
            inputs = column.derive.of if column.derive else [key]
            require_columns(frame, inputs, reader.place, f"Leave it out with --drop {key}.")
            features[key] = _feature(reader, key, column)
    if task.other_columns == "keep":
        taken = {task.label, task.time, *task.accounts, *task.drop, *task.columns}
        others = {
            key: reader.feature(key, "money" if key == task.amount else None)
            for key in frame.columns
            if key not in taken
        }
        left_out = [key for key, values in others.items() if identifies_rows(values)]
        if left_out:
            notes.append(f"Left out as row numbers or identifiers: {', '.join(left_out)}.")
        features |= {key: values for key, values in others.items() if key not in left_out}
    if not features:
        raise InputError(f"{reader.place} has no column left to use as a feature.")
    return pd.DataFrame(features, copy=False)


def _feature(reader: ColumnReader, key: str, column: Column) -> pd.Series:
    return reader.derived(column.derive) if column.derive else reader.feature(key, column.format)


def _units(reader: ColumnReader, labels: Labels) -> NDArray[np.float64]:
    task, frame = reader.task, reader.frame
    if task.split.kind == "time":
        return _times(reader, labels)
    units = _first_equal_row(frame.drop(columns=task.label))
    if task.split.kind == "group":
        require_columns(frame, task.accounts[:1], reader.place, "Name it with --entity.")
        accounts, _ = pd.factorize(frame[task.accounts[0]].astype("str").str.strip())
        units = np.where(accounts < 0, units, len(frame) + accounts)
    return units.astype(np.float64)


def _times(reader: ColumnReader, labels: Labels) -> NDArray[np.float64]:
    if (key := reader.task.time) is None:
        raise InputError("This needs the rows' order in time. Name its column with --time.")
    require_columns(reader.frame, [key], reader.place, "Name it with --time.")
    seconds = reader.seconds(key).to_numpy()
    if (missing := np.flatnonzero(np.isnan(seconds) & (labels >= 0))).size:
        other_way = ", or use --split stratified" if reader.task.split.kind == "time" else ""
        raise InputError(
            f"{reader.place}, column '{key}', row {missing[0]}: the time is missing"
            f" ({missing.size:,} such rows). Fill it in{other_way}."
        )
    return seconds


def _first_equal_row(frame: pd.DataFrame) -> RowIds:
    first = np.arange(len(frame))
    numbers = frame.select_dtypes("number")
    if numbers.shape[1]:  # hashing text is slow, so only rows with equal numbers get that far
        frame = frame[pd.util.hash_pandas_object(numbers, index=False).duplicated(keep=False)]
    hashes = pd.util.hash_pandas_object(frame.astype("str"), index=False)
    first[frame.index] = frame.index.to_series().groupby(hashes).transform("min")
    return first
