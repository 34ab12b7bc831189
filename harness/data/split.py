"""Split a table into training, validation and test rows, and draw shots and samples from them."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.history import Floats
from harness.data.table import Labels, Positions, RowIds, Table
from harness.errors import InputError

Count = int | Literal["all"]
# Each row's side of a split is 0 for training, 1 for validation, 2 for test and 3 for unused.
Sides = NDArray[np.int8]

FEW_TEST_FRAUDS = 100
FEW_VALIDATION_FRAUDS = 40
_INNER_FOLDS = 3
_MIN_INNER_TRAINING_ROWS = 2  # Each inner fold must train on this many rows of each class.
_DEFAULT_FOLDS = 5
_TRAIN_ONLY_SHARE = 1 / 3  # With folds by time, this share of the earliest rows is never tested.
# A final period without fraud is reported if it has this share of the rows and should have had
# this many frauds. Where 7 are expected, the chance of seeing none is about 1 in 1,000.
_MIN_LATE_SHARE = 0.02
_MIN_EXPECTED_LATE_FRAUDS = 7


@dataclass(frozen=True)
class Subset:
    """The row ids on one side of a split, with each class in a fixed random order."""

    legitimate: RowIds
    fraud: RowIds

    def __len__(self) -> int:
        return len(self.legitimate) + len(self.fraud)

    @property
    def fraud_rate(self) -> float:
        return len(self.fraud) / len(self)

    def sample(self, count: Count) -> Subset:
        """Take the first rows of each class, up to half of them fraud. Samples are nested."""
        if count == "all" or count >= len(self):
            return self
        fraud = self.fraud[: count // 2]
        return Subset(self.legitimate[: count - len(fraud)], fraud)

    def first(self, sizes: tuple[int, int]) -> Subset:
        """Take this many legitimate rows and this many frauds, from the start of each class."""
        return Subset(self.legitimate[: sizes[0]], self.fraud[: sizes[1]])

    def in_order(self) -> RowIds:
        """Return the ids of the legitimate rows, followed by those of the frauds."""
        return np.concatenate([self.legitimate, self.fraud])

    def rows(self) -> RowIds:
        """Return all ids in ascending order."""
        return np.sort(self.in_order())

    def shortage(self, shots: int) -> str:
        """Say which class has too few rows for this many shots, or return an empty string."""
        for name, rows in {"legitimate rows": self.legitimate, "frauds": self.fraud}.items():
            if len(rows) < shots // 2:
                available = f"the training rows hold {len(rows)}"
                return f"{shots} shots need {shots // 2} {name}, and {available}"
        return ""

    def shots(self, count: int, seed: int) -> RowIds:
        """Draw a balanced, shuffled set of rows. A seed's larger draws contain its smaller ones."""
        if shortage := self.shortage(count):
            most = 2 * min(len(self.legitimate), len(self.fraud))
            raise InputError(f"{shortage}. Use -k {most} or fewer.")
        drawn = []
        for label, rows in enumerate((self.legitimate, self.fraud)):
            random = np.random.default_rng([seed, label])
            picks: dict[int, None] = {}
            while len(picks) < count // 2:
                picks[int(random.integers(len(rows)))] = None
            drawn.append(rows[list(picks)])
        return np.random.default_rng([seed, 2, count]).permutation(np.concatenate(drawn))


@dataclass(frozen=True)
class Split:
    train: Subset
    validation: Subset
    test: Subset

    @property
    def latest_fraud_rate(self) -> float:
        """The fraud rate of the validation rows, which come last in a split by time.

        The training rate is more precise, so it is used if it lies within one standard error.
        """
        earlier = self.train.fraud_rate
        latest = self.validation.fraud_rate
        standard_error = (earlier * (1 - earlier) / len(self.validation)) ** 0.5
        return earlier if abs(latest - earlier) <= standard_error else latest

    def labelled_before_test(self) -> Subset:
        """Combine the training and the validation rows."""
        return Subset(
            np.concatenate([self.train.legitimate, self.validation.legitimate]),
            np.concatenate([self.train.fraud, self.validation.fraud]),
        )

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for part in (self.train, self.validation, self.test):
            for rows in (part.legitimate, part.fraud):
                digest.update(rows.tobytes() + b"|")
        return digest.hexdigest()


class Splitter:
    """Splits a table so that rows of one unit (a time, or a group) stay on the same side.

    The units are lined up in time order. In other splits they form two shuffled sequences, one
    with frauds and one without, which stratifies the split. Each sequence is cut by row share.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._task = table.task
        self._rule = table.task.split
        self._by_time = self._rule.kind == "time"
        rows = np.flatnonzero(table.labels >= 0)
        labels = table.labels[rows]
        units = table.units[rows]
        random = np.random.default_rng(self._rule.seed)
        groups = pd.factorize(units, sort=True)[0] if self._by_time else units.astype(np.int64)
        self._sizes = np.bincount(groups)
        # Each sequence holds units in order, and the number of rows that each counts for.
        self._sequences = [(np.arange(len(self._sizes)), self._sizes)]
        if not self._by_time:
            fraud_counts = np.bincount(groups[labels == 1], minlength=len(self._sizes))
            fraud_free_sizes = np.where(fraud_counts, 0, self._sizes)
            self._sequences = []
            for counts in (fraud_free_sizes, fraud_counts):
                members = random.permutation(np.flatnonzero(counts))
                self._sequences.append((members, counts[members]))
        order = random.permutation(len(rows))
        self._rows = rows[order]
        self._labels = labels[order]
        self._groups = groups[order]

    def splits(self) -> list[Split]:
        """Return one split per fold. "auto" cross-validates if a test set would have few frauds."""
        if self._rule.folds != "auto":
            return self.folds(self._rule.folds)
        is_test = self._assign_sides(self._holdout_sides) == 2
        if self._labels[is_test].sum() < FEW_TEST_FRAUDS:
            for count in range(_DEFAULT_FOLDS, 1, -1):
                with suppress(InputError):
                    return self.folds(count)
        return self.folds(1)

    def folds(self, count: int) -> list[Split]:
        """Return the splits of `count` cross-validation folds, or one holdout split for 1."""
        if count == 1:
            return [self._make_split(self._assign_sides(self._holdout_sides))]
        rules = (partial(self._fold_sides, fold, count) for fold in range(count))
        return [self._make_split(self._assign_sides(rule), folded=True) for rule in rules]

    def final(self) -> Split:
        """Split for a model that will be saved. Its validation rows stand in for test rows."""
        cut = 1 - self._rule.validation
        sides = self._assign_sides(lambda midpoints: (midpoints > cut).astype(np.int8))
        train, validation = self._make_subsets(sides, 2, folded=False)
        return Split(train, validation, validation)

    def tested(self, splits: list[Split]) -> Subset:
        """Pool the test rows of all folds, in one fixed random order."""
        if len(splits) == 1:
            return splits[0].test
        is_test = np.isin(self._rows, np.concatenate([split.test.rows() for split in splits]))
        part = Subset(*(self._rows[is_test & (self._labels == label)] for label in (0, 1)))
        if not len(part.fraud) or not len(part.legitimate):
            raise InputError(
                f"The last two thirds of {self._task.name} hold one class only, so nothing can be"
                " tested on them. Use --split stratified."
            )
        return part

    def _holdout_sides(self, midpoints: Floats) -> Sides:
        cuts = [1 - self._rule.test - self._rule.validation, 1 - self._rule.test]
        sides = np.searchsorted(cuts, midpoints).astype(np.int8)
        if len(sides) >= 3 and not np.bincount(sides, minlength=3).all():
            # A few large units must not leave a side empty.
            sides[:-2] = 0
            sides[-2:] = 1, 2
        return sides

    def _fold_sides(self, fold: int, count: int, midpoints: Floats) -> Sides:
        """In folds by time, the earliest rows only train, and rows after the fold are unused."""
        if self._by_time:
            cuts = _TRAIN_ONLY_SHARE + (1 - _TRAIN_ONLY_SHARE) * np.array([fold, fold + 1]) / count
        else:
            cuts = np.array([1 - 1 / count, 1])
            # Rotate the sequence, so that this fold's test rows come last.
            block, offset = np.divmod(midpoints * count, 1)
            midpoints = ((block - fold - 1) % count + 0.001 + 0.998 * offset) / count
        training_end = cuts[0] * (1 - self._rule.validation / (1 - self._rule.test))
        return np.searchsorted([training_end, *cuts], midpoints, "right").astype(np.int8)

    def _assign_sides(self, rule: Callable[[Floats], Sides]) -> Sides:
        """Give each row the side that `rule` picks for its unit's midpoint, from 0 to 1."""
        sides = np.zeros(len(self._sizes), np.int8)
        for members, sizes in self._sequences:
            midpoints = (np.cumsum(sizes) - sizes / 2) / max(1, int(sizes.sum()))
            sides[members] = rule(midpoints)
        return sides[self._groups]

    def _make_split(self, sides: Sides, *, folded: bool = False) -> Split:
        return Split(*self._make_subsets(sides, 3, folded=folded))

    def _make_subsets(self, sides: Sides, count: int, *, folded: bool) -> list[Subset]:
        """Collect the rows of the first `count` sides, and check that each has both classes."""
        strata = 2 * sides + self._labels
        subsets = [
            Subset(self._rows[strata == 2 * side], self._rows[strata == 2 * side + 1])
            for side in range(count)
        ]
        for subset, name in zip(subsets, ("training", "validation", "test"), strict=False):
            has_both_classes = len(subset.fraud) and len(subset.legitimate)
            # The test rows of all folds are pooled, so those of one fold may lack a class.
            if has_both_classes or (folded and name == "test"):
                continue
            kind = self._rule.kind
            if folded:
                remedy = "fewer --folds"
            elif kind == "stratified":
                remedy = "more rows"
            else:
                remedy = "--split stratified"
            cause = "".join(f" Note that {note}." for note in late_label_notes(self._table))
            raise InputError(
                f"The {kind} split of {self._task.name} leaves {len(subset.fraud)} frauds and"
                f" {len(subset.legitimate)} legitimate rows for {name}.{cause} Use {remedy}."
            )
        return subsets


def inner_folds(table: Table, rows: RowIds) -> Positions | None:
    """Assign these rows to cross-validation folds, or return None if a class has too few.

    Rows that the split keeps together stay together. In a split by time, each fold is a period.
    """
    labels = table.labels[rows]
    units = pd.factorize(table.units[rows], sort=True)[0]
    frauds = np.bincount(units, labels)
    if table.task.split.kind == "time":
        folds = (frauds.cumsum() - frauds / 2) * _INNER_FOLDS // (frauds.sum() + 1e-9)
    else:
        # Units are sorted by their number of frauds and dealt out in turn, which stratifies.
        shuffled = np.random.default_rng(table.task.split.seed).permutation(len(frauds))
        folds = np.empty(len(frauds))
        folds[shuffled[np.argsort(frauds[shuffled], kind="stable")]] = np.arange(len(frauds))
        folds %= _INNER_FOLDS
    row_folds: Positions = folds.astype(np.intp)[units]
    counts = np.bincount(2 * row_folds + labels, minlength=2 * _INNER_FOLDS).reshape(-1, 2)
    if not counts.all() or (counts.sum(0) - counts).min() < _MIN_INNER_TRAINING_ROWS:
        return None
    return row_folds


def late_label_notes(table: Table) -> list[str]:
    """Return a note if a table that is split by time ends with improbably many legitimate rows."""
    if table.task.split.kind != "time":
        return []
    is_labelled = table.labels >= 0
    times = table.units[is_labelled]
    labels = table.labels[is_labelled]
    late = int((times > times[labels == 1].max()).sum())
    expected = late * labels.sum() / (len(labels) - late)
    if late < _MIN_LATE_SHARE * len(labels) or expected < _MIN_EXPECTED_LATE_FRAUDS:
        return []
    return [
        f"the last {late:,} rows ({late / len(labels):.0%}) hold no fraud, although the earlier"
        f" fraud rate predicts {expected:,.0f}, so their labels may not have arrived yet"
    ]


def class_weights(table: Table) -> tuple[float, float]:
    """Return the weights of a legitimate row and of a fraud that give the task's base rate."""
    base_rate = table.task.base_rate
    if base_rate is None:
        return 1.0, 1.0
    observed_rate = float(table.labels[table.labels >= 0].mean())
    return (1 - base_rate) / (1 - observed_rate), base_rate / observed_rate


def sample_each_class(labels: Labels, max_per_class: int) -> Positions:
    """Return the positions of an evenly spaced sample of each class, legitimate rows first."""
    classes = (np.flatnonzero(labels == label) for label in (0, 1))
    return np.concatenate([rows[:: len(rows) // max_per_class + 1] for rows in classes])


def assign_periods(times: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """Assign rows to at most `count` periods of about equal size, numbered from 0.

    Rows with equal times share a period.
    """
    time_ranks, _ = pd.factorize(times, sort=True)
    sizes = np.bincount(time_ranks)
    midpoints = (sizes.cumsum() - sizes / 2) / len(times)
    return np.asarray(pd.factorize((midpoints * count).astype(int), sort=True)[0][time_ranks])
