"""Training, validation and test rows; the shots and the samples taken from them."""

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
Sides = NDArray[np.int8]

FEW_TEST_FRAUDS = 100
FEW_VALIDATION_FRAUDS = 40
_INNER_FOLDS = 3
_FEWEST_INNER_FRAUDS = 2  # that each inner fold learns from
_USUAL_FOLDS = 5
_FIRST_SHARE = 1 / 3
_SHORTEST_END = 0.02  # of the rows
_FRAUDS_BEYOND_CHANCE = 7  # none turns up once in a thousand times


@dataclass(frozen=True)
class Subset:
    """One side of the split, each class in a fixed random order."""

    legitimate: RowIds
    fraud: RowIds

    def __len__(self) -> int:
        return len(self.legitimate) + len(self.fraud)

    @property
    def fraud_rate(self) -> float:
        return len(self.fraud) / len(self)

    def sample(self, count: Count) -> "Subset":
        """The start of each class, up to half fraud. A larger sample holds a smaller one."""
        if count == "all" or count >= len(self):
            return self
        fraud = self.fraud[: count // 2]
        return Subset(self.legitimate[: count - len(fraud)], fraud)

    def first(self, sizes: tuple[int, int]) -> "Subset":
        return Subset(self.legitimate[: sizes[0]], self.fraud[: sizes[1]])

    def in_order(self) -> RowIds:
        """The legitimate rows, then the frauds."""
        return np.concatenate([self.legitimate, self.fraud])

    def rows(self) -> RowIds:
        return np.sort(self.in_order())

    def shortage(self, shots: int) -> str:
        """Empty if it holds enough of each class for so many shots."""
        for name, rows in {"legitimate rows": self.legitimate, "frauds": self.fraud}.items():
            if len(rows) < shots // 2:
                held = f"the training rows hold {len(rows)}"
                return f"{shots} shots need {shots // 2} {name}, and {held}"
        return ""

    def shots(self, count: int, seed: int) -> RowIds:
        """Half of each class, shuffled. A seed's smaller draws lie within its larger ones."""
        if shortage := self.shortage(count):
            most = 2 * min(len(self.legitimate), len(self.fraud))
            raise InputError(f"{shortage}. Use -k {most} or fewer.")
        drawn = []
        for kind, rows in enumerate((self.legitimate, self.fraud)):
            random, picks = np.random.default_rng([seed, kind]), dict[int, None]()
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
        """The validation rows' rate. The training rows' is surer, and stands if it is as near."""
        earlier, latest = self.train.fraud_rate, self.validation.fraud_rate
        standard_error = (earlier * (1 - earlier) / len(self.validation)) ** 0.5
        return earlier if abs(latest - earlier) <= standard_error else latest

    def labelled_before_test(self) -> Subset:
        """The training and the validation rows."""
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
    """Rows with equal units stay together. Units stand in order of time, or in a random one."""

    def __init__(self, table: Table) -> None:
        self._table, self._task, self._rule = table, table.task, table.task.split
        rows = np.flatnonzero(table.labels >= 0)
        labels, units = table.labels[rows], table.units[rows]
        random = np.random.default_rng(self._rule.seed)
        self._by_time = self._rule.kind == "time"
        groups = pd.factorize(units, sort=True)[0] if self._by_time else units.astype(np.int64)
        self._sizes = np.bincount(groups)
        self._runs = [(np.arange(len(self._sizes)), self._sizes)]  # units in order, and their sizes
        if not self._by_time:
            frauds = np.bincount(groups[labels == 1], minlength=len(self._sizes))
            counts = np.where(frauds, 0, self._sizes), frauds
            members = [random.permutation(np.flatnonzero(own)) for own in counts]
            self._runs = [(run, own[run]) for run, own in zip(members, counts, strict=True)]
        order = random.permutation(len(rows))
        self._rows, self._labels, self._groups = rows[order], labels[order], groups[order]

    def splits(self) -> list[Split]:
        """One, or one for each fold. "auto" folds a table whose test split has few frauds."""
        if self._rule.folds != "auto":
            return self.folds(self._rule.folds)
        if self._labels[self._sides(self._single) == 2].sum() < FEW_TEST_FRAUDS:
            for count in range(_USUAL_FOLDS, 1, -1):
                with suppress(InputError):
                    return self.folds(count)
        return self.folds(1)

    def folds(self, count: int) -> list[Split]:
        if count == 1:
            return [self._split(self._sides(self._single))]
        rules = (partial(self._fold, at, count) for at in range(count))
        return [self._split(self._sides(rule), folded=True) for rule in rules]

    def final(self) -> Split:
        """For a model that is to be used: its validation rows stand in for test rows."""
        sides = self._sides(lambda middles: (middles > 1 - self._rule.validation).astype(np.int8))
        train, validation = self._parts(sides, 2, folded=False)
        return Split(train, validation, validation)

    def tested(self, splits: list[Split]) -> Subset:
        """The test rows of all folds, in one order."""
        if len(splits) == 1:
            return splits[0].test
        kept = np.isin(self._rows, np.concatenate([split.test.rows() for split in splits]))
        part = Subset(*(self._rows[kept & (self._labels == label)] for label in (0, 1)))
        if not len(part.fraud) or not len(part.legitimate):
            raise InputError(
                f"The last two thirds of {self._task.name} hold one class only, so nothing can be"
                " tested on them. Use --split stratified."
            )
        return part

    def _single(self, middles: Floats) -> Sides:
        cuts = [1 - self._rule.test - self._rule.validation, 1 - self._rule.test]
        sides = np.searchsorted(cuts, middles).astype(np.int8)
        if len(sides) >= 3 and not np.bincount(sides, minlength=3).all():
            sides[:-2], sides[-2], sides[-1] = 0, 1, 2  # a few large units must not empty a side
        return sides

    def _fold(self, at: int, count: int, middles: Floats) -> Sides:
        """By time, the first rows only train, and the rows after a fold take no part in it."""
        if self._by_time:
            cuts = _FIRST_SHARE + (1 - _FIRST_SHARE) * np.array([at, at + 1]) / count
        else:
            cuts = np.array([1 - 1 / count, 1])
            own, within = np.divmod(middles * count, 1)  # turned, so that this fold comes last
            middles = ((own - at - 1) % count + 0.001 + 0.998 * within) / count
        training = cuts[0] * (1 - self._rule.validation / (1 - self._rule.test))
        return np.searchsorted([training, *cuts], middles, "right").astype(np.int8)

    def _sides(self, rule: Callable[[Floats], Sides]) -> Sides:
        """0, 1 or 2 for each row, by where its unit's middle falls in its run."""
        sides = np.zeros(len(self._sizes), np.int8)
        for members, sizes in self._runs:
            sides[members] = rule((np.cumsum(sizes) - sizes / 2) / max(1, sizes.sum()))
        return sides[self._groups]

    def _split(self, sides: Sides, *, folded: bool = False) -> Split:
        return Split(*self._parts(sides, 3, folded=folded))

    def _parts(self, sides: Sides, count: int, *, folded: bool) -> list[Subset]:
        places, kind = 2 * sides + self._labels, self._rule.kind
        parts = [Subset(*(self._rows[places == 2 * at + c] for c in (0, 1))) for at in range(count)]
        for part, name in zip(parts, ("training", "validation", "test"), strict=False):
            # A fold's test rows are judged with the others', so they may lack a class.
            if not (len(part.fraud) and len(part.legitimate)) and not (folded and name == "test"):
                way_out = "more rows" if kind == "stratified" else "--split stratified"
                cause = "".join(f" Note that {note}." for note in late_labels(self._table))
                raise InputError(
                    f"The {kind} split of {self._task.name} leaves {len(part.fraud)} frauds and"
                    f" {len(part.legitimate)} legitimate rows for {name}.{cause}"
                    f" Use {'fewer --folds' if folded else way_out}."
                )
        return parts


def inner_folds(table: Table, rows: RowIds) -> Positions | None:
    """A fold for each of these rows, or None if they have too few of a class to be folded.

    Rows that a split keeps together stay together. By time, a fold is a period.
    """
    labels = table.labels[rows]
    units = pd.factorize(table.units[rows], sort=True)[0]
    frauds = np.bincount(units, labels)
    if table.task.split.kind == "time":
        folds = (frauds.cumsum() - frauds / 2) * _INNER_FOLDS // (frauds.sum() + 1e-9)
    else:
        shuffled = np.random.default_rng(table.task.split.seed).permutation(len(frauds))
        folds = np.empty(len(frauds))
        folds[shuffled[np.argsort(frauds[shuffled], kind="stable")]] = np.arange(len(frauds))
        folds %= _INNER_FOLDS
    folding: Positions = folds.astype(np.intp)[units]
    counts = np.bincount(2 * folding + labels, minlength=2 * _INNER_FOLDS).reshape(-1, 2)
    if not counts.all() or (counts.sum(0) - counts).min() < _FEWEST_INNER_FRAUDS:
        return None
    return folding


def late_labels(table: Table) -> list[str]:
    """A note, if the last rows of a split by time hold no fraud, beyond what chance explains."""
    if table.task.split.kind != "time":
        return []
    times, labels = table.units[table.labels >= 0], table.labels[table.labels >= 0]
    late = int((times > times[labels == 1].max()).sum())
    expected = late * labels.sum() / (len(labels) - late)
    if late < _SHORTEST_END * len(labels) or expected < _FRAUDS_BEYOND_CHANCE:
        return []
    return [
        f"the last {late:,} rows ({late / len(labels):.0%}) hold no fraud, where the earlier rate"
        f" would give {expected:,.0f}, so their labels may not have come in yet"
    ]


def class_weights(table: Table) -> tuple[float, float]:
    """What a legitimate row and a fraud count for, so that the table has the task's base rate."""
    rate, own = table.task.base_rate, float(table.labels[table.labels >= 0].mean())
    return (1.0, 1.0) if rate is None else ((1 - rate) / (1 - own), rate / own)


def evenly_spaced(labels: Labels, most: int) -> Positions:
    """Up to so many rows of each class, the legitimate ones first."""
    classes = (np.flatnonzero(labels == label) for label in (0, 1))
    return np.concatenate([own[:: len(own) // most + 1] for own in classes])


def periods_of(times: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """At most `count` runs of about equally many rows, from 0. Equal times share a period."""
    moments, _ = pd.factorize(times, sort=True)
    sizes = np.bincount(moments)
    middles = (sizes.cumsum() - sizes / 2) / len(times)
    return np.asarray(pd.factorize((middles * count).astype(int), sort=True)[0][moments])
