"""A task's data in memory: features apart from labels, and what the splits need."""

import hashlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.columns import ColumnReader
from harness.data.entities import past_columns, past_names
from harness.data.groups import (
    Groups,
    account_columns,
    by_account,
    copies,
    joint_groups,
    label_agreement,
    label_sharing,
    linked,
    linked_unless_huge,
)
from harness.data.history import Accounts, History
from harness.data.roles import described, is_index_name, settle
from harness.data.sources import read_source
from harness.data.task import Column, Task
from harness.data.words import Words
from harness.errors import InputError

Rows = pd.DataFrame  # features only, never the label; the index holds the row ids
Labels = NDArray[np.int8]
Matrix = NDArray[np.float32]
RowIds = NDArray[np.int64]
Positions = NDArray[np.intp]  # positions among some rows

_SPREADSHEET_DAYS = (29_221, 58_441)  # 1980 to 2060


class Events:
    """When each row took place, between which accounts and for how much. Read when asked for."""

    def __init__(self, reader: ColumnReader) -> None:
        self.reader, self._task = reader, reader.task

    @cached_property
    def times(self) -> NDArray[np.float64] | None:
        key = self._task.time
        return self.reader.seconds(str(key)).to_numpy() if key in self.reader.frame else None

    @cached_property
    def accounts(self) -> Accounts:
        hashes = np.array([self.reader.accounts(key) for key in self._task.entities], np.uint64)
        return hashes.reshape(len(hashes), len(self.reader.frame)).T

    @cached_property
    def amounts(self) -> NDArray[np.float64] | None:
        key = self._task.amount
        return self.reader.numbers(str(key)).to_numpy() if key in self.reader.frame else None


@dataclass(frozen=True)
class Table:
    """A row's id is its 0-based position among the source's data rows."""

    task: Task  # with the accounts and the amount that were found
    columns: dict[str, Column]  # how each feature was read, apart from the accounts' past
    features: Rows
    scores: Rows  # of other systems
    labels: Labels  # -1 for a row that is set aside
    units: NDArray[np.float64]  # a time, or a group's number: equal ones stay on one side
    notes: list[str]
    events: Events
    account_columns: list[str]  # whose rows may depend on each other
    identifiers: list[str]  # columns that name each row, other than by its place in the file

    def times(self) -> NDArray[np.float64]:
        """Every labelled row has one."""
        return _known_times(self.events, self.labels)

    def history(self) -> History:
        return History(self.features, self.events.times, self.events.accounts)

    def amounts(self) -> pd.Series:
        """By row id. A refund counts by its size, and a missing amount as nothing."""
        if self.events.amounts is None:
            raise InputError("This needs the money moved. Name its column with --amount.")
        return pd.Series(self.events.amounts).abs().fillna(0)

    def dependent_groups(self, rows: RowIds) -> Groups:
        """Which of these rows an interval must not count as independent, numbered from 0.

        They are copies, the split's groups, and the rows of one account. Of several account
        columns, the one whose rows agree most on their label counts.
        """
        labels = self.labels[rows]
        if self.task.split.kind == "time":
            groups = copies(self.features[list(self.columns)].join(self.scores).iloc[rows], labels)
        else:
            groups = self.units[rows].astype(np.int64)
        if self.task.split.kind != "group" and self.account_columns:
            frame = self.events.reader.frame
            accounts = (Words.of(frame[key].iloc[rows]).codes for key in self.account_columns)
            closest = max(map(by_account, accounts), key=partial(label_agreement, labels=labels))
            groups = joint_groups(closest, groups, labels)
        return pd.factorize(groups)[0]

    def with_personal(self, columns: list[str]) -> "Table":
        """With those of these columns that it has marked as personal too."""
        more = [key for key in columns if key in self.features and key not in self.task.personal]
        task = self.task.model_copy(update={"personal": self.task.personal + more})
        return replace(self, task=task)

    def spelled_out(self) -> Task:
        """The task with nothing left to find out."""
        changes = {"columns": self.columns, "other_columns": "drop"}
        return self.task.model_copy(update=changes | {"history": self.task.keeps_history})

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.labels.tobytes())
        for key, values in self.features.items():
            digest.update(repr((key, values.dtype.name)).encode())
            for content in _contents(values):
                digest.update(content)
        return digest.hexdigest()

    def checksums(self) -> dict[str, int]:
        """Of each feature, to tell which ones two runs have in common."""
        return {
            str(key): sum(map(zlib.crc32, _contents(values)))
            for key, values in self.features.items()
        }


def _contents(values: pd.Series) -> Iterator[bytes | memoryview]:
    if isinstance(values.dtype, pd.CategoricalDtype):
        yield repr(values.cat.categories.tolist()).encode()
        values = values.cat.codes
    yield np.ascontiguousarray(values).view(np.uint8).data


def load_table(task: Task, data: Path | pd.DataFrame | None = None) -> Table:
    sheet = read_source(task, data)
    reader = ColumnReader(sheet, task)
    _check_names(reader)
    labels, notes = reader.labels(), list(sheet.notes)
    if unlabelled := int((labels < 0).sum()):
        notes.append(f"{unlabelled:,} rows of {sheet.place} have no label and are set aside.")
    columns, left_out = settle(reader)
    task, events = reader.task, Events(reader)
    if unknown := [key for key in task.drop if key not in (*task.columns, *past_names(task))]:
        sheet.require(unknown, "Check --drop.")
    _check_time_unit(events)
    features = read_features(reader, columns)
    if past_names(task) and events.times is not None:
        past = past_columns(task, events.times, events.accounts.T, events.amounts)
        features = features.assign(**past)
    if features.empty:
        raise InputError(f"{sheet.place} has no column left to use as a feature.")
    if task.skip_bad_times and events.times is not None:
        if bad := int(((untimed := np.isnan(events.times)) & (labels >= 0)).sum()):
            notes.append(f"{bad:,} rows have no usable time and are set aside.")
        labels[untimed] = -1
    scores, accounts = read_scores(reader), account_columns(reader)
    notes += reader.notes
    if task.other_columns == "keep":
        notes += described(task, features, left_out)
    if sharing := _sharing_accounts(reader, accounts, labels):
        split = task.split.model_copy(update={"kind": "group", "by": sharing})
        task = reader.task = task.model_copy(update={"split": split})
        notes.append(
            f"The rows of one {' or '.join(sharing)} share their label, so each account stays on"
            " one side of the split, and the figures are for new accounts. For accounts that a"
            " model has seen before, use --split stratified."
        )
    units = _units(events, features[list(columns)].join(scores), labels)
    notes += [note for note in reader.notes if note not in notes]  # on the groups
    identifiers = [key for key in left_out if not is_index_name(key)]
    needed = sheet.frame.columns.isin([task.time, task.amount, *accounts])
    reader.keep_only(replace(sheet, frame=sheet.frame.loc[:, needed]))
    return Table(
        task, columns, features, scores, labels, units, notes, events, accounts, identifiers
    )


def read_features(reader: ColumnReader, columns: dict[str, Column]) -> Rows:
    found = {key: reader.feature(key, column) for key, column in columns.items()}
    return pd.DataFrame(found, reader.frame.index, copy=False)


def read_scores(reader: ColumnReader) -> Rows:
    return pd.DataFrame({key: reader.scores(key) for key in reader.task.scores}, reader.frame.index)


def _check_names(reader: ColumnReader) -> None:
    task, sheet = reader.task, reader.sheet
    sheet.require([task.label], "Name it with --label.")
    named = [
        key for key in (task.time, task.amount, *task.accounts) if key and key not in task.drop
    ]
    sheet.require(named, "Check --time, --amount and --entity, or the task's columns.")
    sheet.require(task.scores, "Check -m column:NAME.")
    sheet.require(task.text, "Check --text.")
    sheet.require([key for key in task.personal if key not in task.columns], "Check --personal.")
    for key, column in task.columns.items():
        if key not in task.drop:
            sheet.require(column.inputs(key), f"Leave it out with --drop {key}.")


def _check_time_unit(events: Events) -> None:
    task, sheet = events.reader.task, events.reader.sheet
    if not task.time or task.other_columns == "drop" or "time_unit" in task.model_fields_set:
        return
    if task.time in sheet.frame and events.reader.format_of(task.time) == "number":
        times = events.reader.numbers(task.time).dropna()
        if len(times) and times.between(*_SPREADSHEET_DAYS).all():
            raise InputError(
                f"{sheet.where(task.time, times.index[0])}: {times.iloc[0]:g} can be seconds, or a"
                " date as a spreadsheet counts days. Say --time-unit days or --time-unit seconds."
            )


def _sharing_accounts(reader: ColumnReader, accounts: list[str], labels: Labels) -> list[str]:
    """The columns that make the groups, unless the task or the user chose a kind of split."""
    if "kind" in reader.task.split.model_fields_set:
        return []
    return label_sharing({key: by_account(reader.words(key).codes) for key in accounts}, labels)


def _units(events: Events, features: Rows, labels: Labels) -> NDArray[np.float64]:
    reader = events.reader
    task = reader.task
    if task.split.kind == "time":
        return _known_times(events, labels)
    units = copies(features, labels)
    if task.time and events.times is not None:
        # Rows that are equal by chance are still copies if their time and accounts are equal too.
        whole = pd.DataFrame(events.accounts).assign(time=events.times)
        units = linked(units, copies(pd.concat([features, whole], axis=1), labels))
    if task.split.kind == "group":
        if not (keys := task.split.by or task.accounts[:1]):
            raise InputError("A split by group needs an account column. Name it with --entity.")
        reader.sheet.require(keys, "Name it with --entity.")
        accounts = reduce(linked, (by_account(reader.words(key).codes) for key in keys))
        both = linked_unless_huge(accounts, units)
        if both is None:
            note = "Equal rows link most accounts, so the split keeps only the accounts together."
            reader.notes[note] = None
        units = accounts if both is None else both
    return units.astype(np.float64)


def _known_times(events: Events, labels: Labels) -> NDArray[np.float64]:
    task, seconds = events.reader.task, events.times
    if seconds is None:
        raise InputError("This needs the rows' order in time. Name its column with --time.")
    if (missing := np.flatnonzero(np.isnan(seconds) & (labels >= 0))).size:
        raise InputError(
            f"{events.reader.sheet.where(str(task.time), missing[0])}: the time is missing or"
            f" impossible ({missing.size:,} such rows). Correct it, or set those rows aside with"
            " --skip-bad-times."
        )
    return seconds
