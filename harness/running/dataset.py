"""An experiment's table, read and split into folds."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from harness.config.experiment import Experiment
from harness.data.history import History
from harness.data.leaks import find_leaks
from harness.data.personal import concealed, hashed
from harness.data.split import Split, Splitter, class_weights, late_label_notes
from harness.data.table import Rows, Table, load_table
from harness.errors import InputError
from harness.methods.decisions import threshold
from harness.methods.method import Method
from harness.prompts.masking import Mask
from harness.running.tasks import resolve_task
from harness.store.cache import Cache, MemoryCache
from harness.store.folder import Store
from harness.store.records import TaskRecord, digest_of, fold_key, key_of


class Fold:
    """One split into training, validation and test rows, and what its cells share."""

    def __init__(self, table: Table, split: Split, cache: Cache) -> None:
        self._table = table
        self.split = split
        self.cache = cache
        # The rate in the whole table would let test labels move the decisions.
        is_by_time = table.task.split.kind == "time"
        observed_rate = split.latest_fraud_rate if is_by_time else split.train.fraud_rate
        self.base_rate = table.task.base_rate or observed_rate
        self._unlabelled: dict[tuple[str, ...], Rows] = {}

    def unlabelled(self, method: Method) -> Rows:
        """The method's input for all training rows. Methods with equal inputs share one copy."""
        key = tuple(method.score_columns)
        if key not in self._unlabelled:
            inputs = method.select(self._table.features, self._table.scores)
            self._unlabelled[key] = inputs.iloc[self.split.train.rows()]
        return self._unlabelled[key]

    @cached_property
    def history(self) -> History:
        return self._table.history()


class Dataset:
    """`splitting` is "single" for a command that cannot use folds, and "final" for `fit`."""

    def __init__(
        self,
        experiment: Experiment,
        splitting: Literal["folds", "single", "final"] = "folds",
        *,
        for_prompts: bool = True,
    ) -> None:
        if splitting != "folds" and (experiment.folds or 1) > 1:
            raise InputError("This command uses one split. Leave out --folds.")
        is_final = splitting == "final"
        task = resolve_task(experiment)
        self.store = Store(experiment.out or Path("runs") / task.name)
        table = load_table(task, experiment.data)
        if not is_final:
            table = table.with_personal(self.store.personal())
        elif not for_prompts:  # A model's categories must not keep what a prompt would mask.
            table = table.with_personal(Mask.of(table.features, []).columns)
        self.task = table.task

        splitter = Splitter(table)
        if is_final:
            splits = [splitter.final()]
        else:
            splits = splitter.splits() if splitting == "folds" else splitter.folds(1)
        self.test = splitter.tested(splits)  # The test rows of all folds.
        split_keys = [split.fingerprint() for split in splits]
        key = key_of(table.fingerprint(), *split_keys)

        self._personal_texts = table.features[
            [key for key in self.task.text_columns if key in self.task.personal]
        ]
        hide = concealed if is_final else hashed
        self.table = replace(table, features=hide(table.features, self.task.personal))
        self.folds = []
        for number, split in enumerate(splits):
            scope = fold_key(key, number, len(splits))
            cache = MemoryCache() if is_final else Cache(self.store.folder, scope)
            self.folds.append(Fold(self.table, split, cache))
        self.record = self._make_record(key, key_of(*split_keys), table.checksums())

    @property
    def split(self) -> Split:
        """The split of the first fold."""
        return self.folds[0].split

    @cached_property
    def mask(self) -> Mask:
        return Mask.of(self.table.features, self.task.personal)

    @cached_property
    def private(self) -> Rows:
        """The hashes of the entities that are not features, and the clear text of personal ones."""
        task = self.task
        if not task.keeps_history:
            return self._personal_texts
        accounts = zip(task.entities, self.table.events.accounts.T, strict=True)
        entities = {key: hashes for key, hashes in accounts if key not in self.table.features}
        return self._personal_texts.assign(**entities)

    @cached_property
    def private_key(self) -> str:
        """What decides `raw`'s learned features, apart from the table's features and its split."""
        entities = self.private.select_dtypes(np.uint64)
        digest = digest_of(self.table.units, *(hashes.to_numpy() for _, hashes in entities.items()))
        return key_of(digest, self.task.text_columns)

    @cached_property
    def amounts(self) -> pd.Series:
        return self.table.amounts()

    @cached_property
    def history_key(self) -> str:
        events = self.table.events
        times = [] if events.times is None else [events.times]
        return digest_of(*times, events.accounts)

    def fold_testing(self, row: int) -> int:
        """The number of the fold whose test set holds this row, or else 0."""
        holds_row = (row in fold.split.test.rows() for fold in self.folds)
        return next((number for number, holds in enumerate(holds_row) if holds), 0)

    def describe(self) -> list[str]:
        """Sentences on how the table was read and split."""
        split = self.split
        parts = {"training": split.train, "validation": split.validation, "test": split.test}
        sizes = ", ".join(
            f"{len(part):,} {name} rows ({len(part.fraud):,} frauds)"
            for name, part in parts.items()
        )
        summary = f"{self.task.name}, {self.record.split} split: {sizes}."
        if len(self.folds) > 1:
            summary = (
                f"{self.task.name}, {self.record.split} split with {len(self.folds)}-fold"
                f" cross-validation, which scores {len(self.test):,} rows (--folds 1 gives a single"
                f" split). The first fold has {sizes}."
            )
        return [*self.table.notes, summary]

    def warnings(self) -> list[str]:
        """Sentences on label leakage and other reasons to doubt the results."""
        return [f"{note[0].upper()}{note[1:]}." for note in self.record.leaks + self.record.notes]

    def _make_record(self, key: str, split_key: str, checksums: dict[str, int]) -> TaskRecord:
        record = TaskRecord(
            key=key,
            split=self.task.split.kind,
            test_rows=(len(self.test.legitimate), len(self.test.fraud)),
            class_weights=class_weights(self.table),
            base_rate=self.folds[0].base_rate,
            fold_rates=[fold.base_rate for fold in self.folds] if len(self.folds) > 1 else [],
            rewards=self.task.rewards,
            leaks=find_leaks(self.table, self.split.train),
            notes=late_label_notes(self.table),
            split_key=split_key,
            features=checksums,
            scores=self.task.scores,
        )
        if self.table.events.amounts is not None:
            mean_fraud_amount = float(self.amounts.iloc[self.split.train.fraud].mean())
            record.review_cost = round(threshold(self.task.rewards) * mean_fraud_amount, 2)
        return record
