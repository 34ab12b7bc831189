"""The rows of a run, and what each cell is allowed to see of them."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from harness.data.history import History
from harness.data.leaks import find_leaks, order_tells_label
from harness.data.personal import concealed, hashed
from harness.data.split import (
    FEW_VALIDATION_FRAUDS,
    Split,
    Splitter,
    Subset,
    class_weights,
    inner_folds,
    late_labels,
)
from harness.data.table import RowIds, Rows, Table, load_table
from harness.engines.backends import Engines
from harness.errors import InputError
from harness.methods.chain import Views, shown_to
from harness.methods.decisions import threshold
from harness.methods.policies.policy import Policy
from harness.methods.registry import uses_graph
from harness.methods.step import Context, LabelledRows, Learner, unheard
from harness.progress import say
from harness.prompts.masking import Mask
from harness.running.experiment import Experiment
from harness.running.grid import Cell
from harness.running.job import Job
from harness.store.cache import Cache, MemoryCache
from harness.store.folder import Store
from harness.store.records import CellRecord, RunRecord, TaskRecord, key_of

SLOW_TEST_ROWS = 1000
_CALIBRATION_VERSION = 2
_FILES_WITH_VALUES = ("report.html", "bandit/arms.csv", "stream/synthetic.csv")


class Fold:
    """One split, and all that is made of its training rows."""

    def __init__(self, table: Table, split: Split, cache: Cache) -> None:
        self._table, self.split, self.cache = table, split, cache
        # The file's own rate would let test labels move the decisions.
        rate = (
            split.latest_fraud_rate if table.task.split.kind == "time" else split.train.fraud_rate
        )
        self.base_rate = table.task.base_rate or rate

    @cached_property
    def unlabelled(self) -> Rows:
        return self._table.features.iloc[self.split.train.rows()]

    @cached_property
    def history(self) -> History:
        return self._table.history()


class Dataset:
    """`splitting` is "single" for what cannot use folds, and "final" for a model to keep."""

    def __init__(
        self,
        request: Experiment,
        splitting: Literal["asked", "single", "final"] = "asked",
        *,
        for_prompts: bool = True,
    ) -> None:
        if splitting != "asked" and (request.folds or 1) > 1:
            raise InputError("This command uses one split. Leave out --folds.")
        self.request = request
        is_final = splitting == "final"
        task, data = request.resolve_task()
        self.store = Store(request.out or Path("runs") / task.name)
        table = load_table(task, data)
        if not is_final:
            table = table.with_personal(self.store.personal())
        elif not for_prompts:  # what a prompt would mask, a model's categories must not keep
            table = table.with_personal(Mask.of(table.features, []).columns)
        self.task = table.task
        splitter = Splitter(table)
        if is_final:
            splits = [splitter.final()]
        else:
            splits = splitter.splits() if splitting == "asked" else splitter.folds(1)
        self.test = splitter.tested(splits)
        self.engines = Engines()
        self.report: Callable[[str], None] = unheard
        split_keys = [split.fingerprint() for split in splits]
        key = key_of(table.fingerprint(), *split_keys)
        hide = concealed if is_final else hashed
        self.table = replace(table, features=hide(table.features, self.task.personal))
        self.folds = [
            Fold(
                self.table,
                split,
                MemoryCache()
                if is_final
                else Cache(self.store.folder, _of_fold(key, at, len(splits))),
            )
            for at, split in enumerate(splits)
        ]
        self.split = splits[0]
        self.record = TaskRecord(
            key=key,
            split=self.task.split.kind,
            test_rows=_sizes(self.test),
            class_weights=class_weights(self.table),
            base_rate=self.folds[0].base_rate,
            fold_rates=[fold.base_rate for fold in self.folds] if len(splits) > 1 else [],
            rewards=self.task.rewards,
            leaks=find_leaks(self.table, self.split.train),
            notes=late_labels(self.table),
            split_key=key_of(*split_keys),
            features=table.checksums(),
            scores=self.task.scores,
        )
        if self.table.events.amounts is not None:
            usual = float(self.amounts.iloc[self.split.train.fraud].mean())
            self.record.review_cost = round(threshold(self.task.rewards) * usual, 2)

    @property
    def most_training_rows(self) -> int:
        return max(len(fold.split.train) for fold in self.folds)

    def announce(self, entries: list[CellRecord], run: RunRecord) -> int:
        """List these cells in the folder. Returns how many earlier ones they outdate."""
        rows = self.test.in_order()
        details = {}
        if self.table.events.amounts is not None:
            details["amount"] = self.amounts.to_numpy(np.float64)[rows]
        if (groups := self.table.dependent_groups(rows)).max() < len(rows) - 1:
            details["group"] = groups
        if details:
            self.record.details = _digest(*details.values())[:32]
        self.store.put_details(self.record, pd.DataFrame(details))
        return self.store.announce(self.task.name, self.record, self.test, entries, run)

    @cached_property
    def mask(self) -> Mask:
        return Mask.of(self.table.features, self.task.personal)

    @cached_property
    def amounts(self) -> pd.Series:
        return self.table.amounts()

    @cached_property
    def _history_key(self) -> str:
        events = self.table.events
        return _digest(np.empty(0) if events.times is None else events.times, events.accounts)

    @contextmanager
    def writing(self) -> Iterator[None]:
        waiting = f"Another run is writing to {self.store.folder}. Waiting for it to end."
        with self.store.writing(lambda: say(waiting)):
            self.note_personal()
            yield

    def note_personal(self) -> None:
        """Later commands in this folder hide these columns too."""
        if not (new := self.store.add_personal(self.task.personal)):
            return
        paths = (self.store.folder / name for name in _FILES_WITH_VALUES)
        for path in filter(Path.exists, paths):
            say(f"{path} may show {', '.join(new)}. Run the command that wrote it again.")

    def describe(self) -> list[str]:
        split = self.split
        parts = {"training": split.train, "validation": split.validation, "test": split.test}
        sizes = ", ".join(
            f"{len(p):,} {name} rows ({len(p.fraud):,} frauds)" for name, p in parts.items()
        )
        how = f"{self.record.split} split"
        if len(self.folds) > 1:
            how += f" in {len(self.folds)} folds, which score {len(self.test):,} rows"
            how += " (--folds 1 for one split); in the first"
        return [*self.table.notes, f"{self.task.name}, {how}: {sizes}.", *self.cautions()]

    def cautions(self) -> list[str]:
        return [f"{note[0].upper()}{note[1:]}." for note in self.record.leaks + self.record.notes]

    def in_folds(self, cell: Cell) -> list[Cell]:
        return [replace(cell, fold=at) for at in range(len(self.folds))]

    def testing(self, cell: Cell, row: int) -> Cell:
        """The cell in the fold that scores this row, or else in the first."""
        return next(
            (c for c in self.in_folds(cell) if row in self.folds[c.fold].split.test.rows()), cell
        )

    def training_rows(self, cell: Cell) -> RowIds:
        train = self.folds[cell.fold].split.train
        if cell.shots != "all":
            return train.shots(cell.shots, cell.seed)
        part = train.sample(cell.train_rows)
        if any(view.slow for view in cell.views()):
            # In the split's order, the first half of a sample is the sample of half its size.
            return part.in_order()
        return part.rows()

    def sampling(self, cell: Cell) -> str:
        """Empty unless a cell that may use all labels gets fewer without being asked to."""
        whole = self.folds[cell.fold].split.train
        if (
            cell.shots != "all"
            or cell.asked_rows
            or len(part := whole.sample(cell.train_rows)) == len(whole)
        ):
            return ""
        if len(self.folds) > 1:
            return f"trained on at most {len(part):,} rows in each fold"
        return f"trained on {len(part):,} rows ({len(part.fraud):,} frauds) of {len(whole):,}"

    def test_part(self, cell: Cell) -> Subset:
        """Of all folds."""
        default = SLOW_TEST_ROWS if any(step.slow for step in cell.unfitted()) else None
        return self.test.sample(self.request.test_rows or default or "all")

    def test_rows(self, cell: Cell) -> RowIds:
        """Of the cell's own fold."""
        rows = self.test_part(cell).rows()
        return (
            rows
            if len(self.folds) == 1
            else np.intersect1d(rows, self.folds[cell.fold].split.test.rows())
        )

    def validation_part(self, cell: Cell) -> Subset:
        return self.folds[cell.fold].split.validation.sample(cell.validation_rows)

    def may_cross_fit(self, cell: Cell) -> bool:
        """Whether the validation rows hold too few frauds to calibrate on, and more can be had."""
        return (
            cell.shots == "all"
            and len(self.folds[cell.fold].split.validation.fraud) < FEW_VALIDATION_FRAUDS
            and cell.learner().cross_fits
            and not any(step.slow for step in cell.unfitted())
        )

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
        if cell.engine and self.mask.identity:
            recipe["masked"] = self.mask.identity
        if _is_paid_in_money(learner):  # the amounts need not be a feature
            recipe["amounts"] = _digest(self.amounts.to_numpy())
        if cell.needs_history:
            recipe["history"] = self._history_key
        if cell.column:
            recipe["column"] = _digest(self.table.scores[cell.column].to_numpy())
        usual_rates = [self.task.base_rate or fold.split.train.fraud_rate for fold in self.folds]
        if isinstance(learner, Policy) and self.record.rates != usual_rates:
            recipe["base_rate"] = self.record.rates
        rows: Any = cell.train_rows
        if cell.shots != "all":
            lacking = self._lacking_shots(cell)
            rows = cell.shots if lacking else self.training_rows(cell).tolist()
        seeded = bool(views) or learner.uses_seed(cell.shots)
        own = {"rows": rows, "seed": cell.seed if seeded else None}
        if not learner.decides and (cell.shots == "all" or learner.own_scale):
            own["calibration"] = _CALIBRATION_VERSION
        return recipe, own

    def _lacking_shots(self, cell: Cell) -> str:
        """Why the table is too small for a shot count that the user did not ask for, if it is."""
        if cell.shots == "all" or "shots" in self.request.model_fields_set:
            return ""
        trains = (fold.split.train for fold in self.folds)
        return next(filter(None, (train.shortage(cell.shots) for train in trains)), "")

    def _obstacle(self, cell: Cell) -> str:
        """Why a cell cannot give a sound result on this table, if it cannot."""
        if cell.shots == 0 and cell.learner().needs_labels:
            return "learns from labels only"
        # Without times, a graph takes the order of the file for that of the rows.
        is_timeless_graph = not self.task.time and uses_graph(cell.method, cell.variant)
        if is_timeless_graph and order_tells_label(self.table, self.split.train):
            return (
                "would read the order of the rows, which gives their labels away. Name the time"
                " column with --time, or shuffle the rows"
            )
        return self._lacking_shots(cell)

    def entry(self, cell: Cell) -> CellRecord:
        for step in cell.unfitted():
            step.check(self.task)
        made = [self.made_from(own) for own in self.in_folds(cell)]
        keys = [_of_fold(key_of(*parts), at, len(made)) for at, parts in enumerate(made)]
        obstacle = self._obstacle(cell)
        return CellRecord(
            task=self.task.name,
            **{
                name: getattr(cell, name)
                for name in ("method", "template", "model", "variant", "shots", "seed")
            },
            recipe=key_of(made[0][0]),
            key=keys[0],
            folds=keys if len(keys) > 1 else [],
            test_rows=_sizes(self.test_part(cell)),
            stakes=self.record.stakes if isinstance(cell.learner(), Policy) else None,
            withheld=self.task.scores,
            problem="not applicable" if obstacle else None,
            note=obstacle,
        )

    def rows_for(self, cell: Cell, rows: RowIds) -> Rows:
        return (self.table.scores[[cell.column]] if cell.column else self.table.features).iloc[rows]

    def labelled(self, cell: Cell, rows: RowIds) -> LabelledRows:
        return LabelledRows(self.rows_for(cell, rows), self.table.labels[rows])

    def chosen(self, rows: list[int]) -> list[tuple[int, Rows]]:
        """Rows that a user asks about, masked. Without any, the first test fraud."""
        features = self.table.features
        for row in rows:
            if not 0 <= row < len(features):
                raise InputError(f"There is no row {row}. Rows go from 0 to {len(features) - 1}.")
        rows = rows or [int(self.test.fraud[0])]
        return [(row, self.mask.apply(features.iloc[[row]])) for row in rows]

    def job(self, cell: Cell, test: RowIds | None = None) -> Job:
        learner, mask = cell.learner(), self.mask if cell.engine else Mask({}, {})
        fold, held = self.folds[cell.fold], None
        if cell.shots == "all":
            held = self.labelled(cell, self.validation_part(cell).rows())
        # Stored outputs and tuned weights also depend on how their shots and rows were masked.
        cache = fold.cache.within(mask.identity[-1]) if mask.by_form else fold.cache
        context = Context(
            self.task,
            cell.seed,
            fold.base_rate,
            held,
            self.rows_for(cell, fold.split.train.rows()) if cell.column else fold.unlabelled,
            self.engines,
            cache,
            self.report,
            self.amounts if _is_paid_in_money(learner) else None,
            fold.history if cell.needs_history else None,
        )
        train = self.labelled(cell, self.training_rows(cell))
        train, context = shown_to(learner, mask, train, context)
        asked = self.rows_for(cell, self.test_rows(cell) if test is None else test)
        views = Views(cell.views(), mask) if len(cell.steps) > 1 else None
        notes = list(filter(None, [self.sampling(cell)]))
        job = Job(learner, views, context, train, asked if views else mask.apply(asked), notes)
        if self.may_cross_fit(cell) and not learner.decides:
            return replace(job, folding=inner_folds(self.table, train.rows.index.to_numpy()))
        return job


def _of_fold(key: str, at: int, count: int) -> str:
    return key if count == 1 else key_of(key, at)


def _digest(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def _is_paid_in_money(learner: Learner) -> bool:
    return isinstance(learner, Policy) and learner.settings.review_cost is not None


def _sizes(part: Subset) -> tuple[int, int]:
    return len(part.legitimate), len(part.fraud)
