"""Load a task's table: its features, its labels, and what a split needs to know of each row."""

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
from harness.data.derived import read_feature
from harness.data.doubts import check_table, require_times
from harness.data.entities import choose_windows, compute_history_features, history_feature_names
from harness.data.groups import (
    Groups,
    account_columns,
    group_by_account,
    group_duplicates,
    label_agreement,
    label_sharing_columns,
    merge_groups,
    merge_groups_unless_huge,
    merge_or_choose_groups,
)
from harness.data.history import Accounts, History
from harness.data.labels import read_labels, read_score
from harness.data.names import names_an_index
from harness.data.role_notes import describe_roles
from harness.data.roles import infer_roles
from harness.data.sources import read_source
from harness.data.task import Column, Task
from harness.data.words import FactorizedColumn
from harness.errors import InputError

Rows = pd.DataFrame  # It holds features and never the label. Its index holds the row ids.
Labels = NDArray[np.int8]
Matrix = NDArray[np.float32]
RowIds = NDArray[np.int64]
Positions = NDArray[np.intp]  # These count within some set of rows, unlike row ids.

_UNIQUE_SHARE = 0.95


class Events:
    """The time, the accounts and the amount of each row. Each is parsed on first use."""

    def __init__(self, reader: ColumnReader) -> None:
        self.reader = reader
        self._task = reader.task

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
    """A task's parsed data. A row's id is its 0-based position among the source's data rows."""

    task: Task  # It includes the inferred accounts and amount column.
    columns: dict[str, Column]  # They say how each feature was read, except history features.
    features: Rows
    scores: Rows  # These are other systems' scores, which are never features.
    labels: Labels  # A row that is left out has -1.
    units: NDArray[np.float64]  # Rows with the same unit, a time or a group, are never split up.
    notes: list[str]
    events: Events
    account_columns: list[str]  # Rows that share one of these accounts may not be independent.
    identifiers: list[str]  # These columns identify each row, and are not just row numbers.

    def times(self) -> NDArray[np.float64]:
        """Return each row's time in seconds. It is an error if a labelled row has none."""
        return _require_times(self.events, self.labels)

    def history(self) -> History:
        return History(self.features, self.events.times, self.events.accounts)

    def amounts(self) -> pd.Series:
        """Return the absolute amounts by row id, with 0 for a missing amount."""
        if self.events.amounts is None:
            raise InputError("This needs each transaction's amount. Name its column with --amount.")
        return pd.Series(self.events.amounts).abs().fillna(0)

    def dependent_groups(self, rows: RowIds) -> Groups:
        """Group the rows that a confidence interval must not treat as independent.

        A group joins duplicate rows, a group of the split, or the rows of one account. Of several
        account columns, the one whose rows agree most on their label is used. Groups are numbered
        from 0.
        """
        labels = self.labels[rows]
        if self.task.split.kind == "time":
            compared = (
                self.features[_own_columns(self.task, self.columns)].join(self.scores).iloc[rows]
            )
            groups = _group_copies(self.task, compared, labels)
        else:
            groups = self.units[rows].astype(np.int64)
        if self.task.split.kind != "group" and self.account_columns:
            frame = self.events.reader.frame
            groupings = (
                group_by_account(FactorizedColumn.of(frame[key].iloc[rows]).codes)
                for key in self.account_columns
            )
            accounts = max(groupings, key=partial(label_agreement, labels=labels))
            groups = merge_or_choose_groups(accounts, groups, labels)
        return pd.factorize(groups)[0]

    def with_personal(self, columns: list[str]) -> Table:
        """Return a copy in which these columns, if they are features, are personal too."""
        added = [key for key in columns if key in self.features]
        return replace(self, task=_with_personal(self.task, added))

    def explicit_task(self) -> Task:
        """Return the task with every inferred column role written out."""
        changes = {"columns": self.columns, "other_columns": "drop"}
        return self.task.model_copy(update=changes | {"history": self.task.keeps_history})

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.labels.tobytes())
        for key, values in self.features.items():
            digest.update(repr((key, values.dtype.name)).encode())
            for content in _raw_bytes(values):
                digest.update(content)
        return digest.hexdigest()

    def checksums(self) -> dict[str, int]:
        """Return a checksum of each feature, to tell which features two runs have in common."""
        return {
            str(key): sum(map(zlib.crc32, _raw_bytes(values)))
            for key, values in self.features.items()
        }


def _raw_bytes(values: pd.Series) -> Iterator[bytes | memoryview]:
    if isinstance(values.dtype, pd.CategoricalDtype):
        yield repr(values.cat.categories.tolist()).encode()
        values = values.cat.codes
    yield np.ascontiguousarray(values).view(np.uint8).data


def load_table(task: Task, data: Path | pd.DataFrame | None = None) -> Table:
    """Read and parse a task's table. `data` takes the place of the task's source."""
    raw_table = read_source(task, data)
    reader = ColumnReader(raw_table, task)
    check_table(reader)
    notes = list(raw_table.notes)
    labels = read_labels(reader)
    if unlabelled := int((labels < 0).sum()):
        lacking = "the positive or a negative label" if task.negative else "a label"
        notes.append(f"{raw_table.name} has {_rows_left_out(unlabelled, lacking)}.")

    named_accounts = task.accounts
    columns, left_out = infer_roles(reader)
    task = reader.task = _with_personal(reader.task, [])
    events = Events(reader)
    features = read_features(reader, columns)
    if history_feature_names(task) and events.times is not None:
        if task.windows is None:
            task = reader.task = task.model_copy(update={"windows": choose_windows(events.times)})
        from_history = compute_history_features(
            task, events.times, events.accounts.T, events.amounts
        )
        features = pd.DataFrame(dict(features.items()) | from_history, copy=False)
    if features.empty:
        raise InputError(f"{raw_table.name} has no column left to use as a feature.")
    if task.skip_bad_times and events.times is not None:
        lacks_time = np.isnan(events.times)
        if skipped := int((lacks_time & (labels >= 0)).sum()):
            notes.append(f"{raw_table.name} has {_rows_left_out(skipped, 'a valid time')}.")
        labels[lacks_time] = -1
    scores = read_scores(reader)
    accounts = account_columns(reader)
    notes += reader.notes
    if task.other_columns == "keep":
        notes += describe_roles(task, features, left_out)

    if group_columns := _default_group_columns(reader, accounts, named_accounts, labels):
        split = task.split.model_copy(update={"kind": "group", "by": group_columns})
        task = reader.task = task.model_copy(update={"split": split})
        notes.append(
            f"Rows with the same {' or '.join(group_columns)} tend to have the same label, so each"
            " account is kept on one side of the split, and the results measure performance on new"
            " accounts. To measure it on accounts seen in training, use --split stratified."
        )
    units = _split_units(events, features[_own_columns(task, columns)].join(scores), labels)
    notes += [note for note in reader.notes if note not in notes]  # Grouping may have added some.

    identifiers = [key for key in left_out if not names_an_index(key)]
    still_needed = raw_table.frame.columns.isin([task.time, task.amount, *accounts])
    reader.keep_only(replace(raw_table, frame=raw_table.frame.loc[:, still_needed]))
    return Table(
        task, columns, features, scores, labels, units, notes, events, accounts, identifiers
    )


def _with_personal(task: Task, added: list[str]) -> Task:
    """A feature that is generated from a personal column could give that column away."""
    personal = [*task.personal, *added]
    personal += [key for key in task.columns if set(task.generated_from(key)) & set(personal)]
    return task.model_copy(update={"personal": list(dict.fromkeys(personal))})


def _own_columns(task: Task, columns: dict[str, Column]) -> list[str]:
    """The features by which duplicates are judged. A copy may have been given another time."""
    return [key for key in columns if task.time not in task.generated_from(key)]


def _rows_left_out(count: int, lacking: str) -> str:
    if count == 1:
        return f"1 row without {lacking}, which is left out"
    return f"{count:,} rows without {lacking}, which are left out"


def read_features(reader: ColumnReader, columns: dict[str, Column]) -> Rows:
    features = {key: read_feature(reader, key, column) for key, column in columns.items()}
    return pd.DataFrame(features, reader.frame.index, copy=False)


def read_scores(reader: ColumnReader) -> Rows:
    """Read the columns that hold other systems' scores."""
    return pd.DataFrame(
        {key: read_score(reader, key) for key in reader.task.scores}, reader.frame.index
    )


def _default_group_columns(
    reader: ColumnReader, accounts: list[str], named: list[str], labels: Labels
) -> list[str]:
    """Choose account columns for a group split, unless the task or the user chose a split."""
    if "kind" in reader.task.split.model_fields_set:
        return []
    groupings = {key: group_by_account(reader.factorize(key).codes) for key in accounts}
    return label_sharing_columns(groupings, labels, named)


def _group_copies(task: Task, features: Rows, labels: Labels) -> Groups:
    """Copies may differ in a text that is unique to each row, such as a link to it."""
    groups = group_duplicates(features, labels)
    unique_texts = [
        key
        for key in task.text_columns
        if len(features[key].cat.categories) > _UNIQUE_SHARE * features[key].count()
    ]
    others = features.drop(columns=unique_texts)
    if not unique_texts or others.empty:
        return groups
    return merge_groups(groups, group_duplicates(others, labels))


def _split_units(events: Events, features: Rows, labels: Labels) -> NDArray[np.float64]:
    """Give each row its time or its group. A split keeps rows with the same one together."""
    reader = events.reader
    task = reader.task
    if task.split.kind == "time":
        return _require_times(events, labels)
    units = _group_copies(task, features, labels)
    if task.time and events.times is not None:
        # Rows that could be equal by chance are duplicates if their time and accounts match too.
        event_columns = pd.DataFrame(events.accounts).assign(time=events.times)
        all_columns = pd.concat([features, event_columns], axis=1)
        units = merge_groups(units, group_duplicates(all_columns, labels))
    if task.split.kind == "group":
        keys = task.split.by or task.accounts[:1]
        if not keys:
            raise InputError("A split by group needs an account column. Name it with --entity.")
        reader.raw_table.require(keys, "Name it with --entity.")
        groupings = (group_by_account(reader.factorize(key).codes) for key in keys)
        accounts = reduce(merge_groups, groupings)
        merged = merge_groups_unless_huge(accounts, units)
        if merged is None:
            note = (
                "Duplicate rows link most accounts to each other, so the split keeps each account"
                " on one side but may separate duplicates."
            )
            reader.notes[note] = None
        units = accounts if merged is None else merged
    return units.astype(np.float64)


def _require_times(events: Events, labels: Labels) -> NDArray[np.float64]:
    seconds = events.times
    if seconds is None:
        raise InputError("This needs each row's time. Name its column with --time.")
    require_times(events.reader, seconds, labels)
    return seconds
