"""Training, validation and test rows; the shots and the samples taken from them."""

import hashlib
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.table import Labels, RowIds, Table
from harness.data.task import SplitRule
from harness.errors import InputError

Count = int | Literal["all"]


@dataclass(frozen=True)
class Part:
    """One side of the split, each class in a fixed random order."""

    legitimate: RowIds
    fraud: RowIds

    def __len__(self) -> int:
        return len(self.legitimate) + len(self.fraud)

    @property
    def fraud_rate(self) -> float:
        return len(self.fraud) / len(self)

    def sample(self, count: Count) -> "Part":
        """The start of each class, up to half fraud. A larger sample holds a smaller one."""
        if count == "all" or count >= len(self):
            return self
        fraud = self.fraud[: count // 2]
        return Part(self.legitimate[: count - len(fraud)], fraud)

    def rows(self) -> RowIds:
        return np.sort(np.concatenate([self.legitimate, self.fraud]))

    def shots(self, count: int, seed: int) -> RowIds:
        """Half of each class, shuffled. A seed's smaller draws lie within its larger ones."""
        classes = {"legitimate rows": self.legitimate, "frauds": self.fraud}
        drawn = []
        for kind, (name, rows) in enumerate(classes.items()):
            if len(rows) < count // 2:
                raise InputError(
                    f"{count} shots need {count // 2} {name}, and the training rows hold"
                    f" {len(rows)}. Use -k {2 * len(rows)} or fewer."
                )
            random, picks = np.random.default_rng([seed, kind]), dict[int, None]()
            while len(picks) < count // 2:
                picks[int(random.integers(len(rows)))] = None
            drawn.append(rows[list(picks)])
        return np.random.default_rng([seed, 2, count]).permutation(np.concatenate(drawn))


@dataclass(frozen=True)
class Split:
    train: Part
    validation: Part
    test: Part

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for part in (self.train, self.validation, self.test):
            for rows in (part.legitimate, part.fraud):
                digest.update(rows.tobytes() + b"|")
        return digest.hexdigest()


def split_table(table: Table) -> Split:
    rule, rows = table.task.split, np.flatnonzero(table.labels >= 0)
    labels, units = table.labels[rows], table.units[rows]
    random = np.random.default_rng(rule.seed)
    by_time = rule.kind == "time"
    sides = _sides_by_time(units, rule) if by_time else _sides_by_class(units, labels, rule, random)
    order = random.permutation(len(rows))
    places, rows = (2 * sides + labels)[order], rows[order]
    parts = []
    for side, name in enumerate(("training", "validation", "test")):
        part = Part(rows[places == 2 * side], rows[places == 2 * side + 1])
        if not len(part.fraud) or not len(part.legitimate):
            way_out = "more rows" if rule.kind == "stratified" else "--split stratified"
            raise InputError(
                f"The {rule.kind} split of {table.task.name} leaves {len(part.fraud)} frauds and"
                f" {len(part.legitimate)} legitimate rows for {name}. Use {way_out}."
            )
        parts.append(part)
    return Split(*parts)


def class_weights(table: Table) -> tuple[float, float]:
    """What a legitimate row and a fraud count for, so that the table has the task's base rate."""
    rate, own = table.task.base_rate, float(table.labels[table.labels >= 0].mean())
    return (1.0, 1.0) if rate is None else ((1 - rate) / (1 - own), rate / own)


def _sides(sizes: NDArray[np.int64], rule: SplitRule) -> NDArray[np.int8]:
    """0, 1 or 2 for each of a run of units, by where its middle falls."""
    middles = (np.cumsum(sizes) - sizes / 2) / max(1, sizes.sum())
    cuts = [1 - rule.test - rule.validation, 1 - rule.test]
    sides = np.searchsorted(cuts, middles).astype(np.int8)
    if len(sides) >= 3 and len(np.unique(sides)) < 3:  # a few large units must not empty a side
        sides[:-2], sides[-2], sides[-1] = 0, 1, 2
    return sides


def _sides_by_time(times: NDArray[np.float64], rule: SplitRule) -> NDArray[np.int8]:
    moments, _ = pd.factorize(times, sort=True)
    return _sides(np.bincount(moments), rule)[moments]


def _sides_by_class(
    units: NDArray[np.float64], labels: Labels, rule: SplitRule, random: np.random.Generator
) -> NDArray[np.int8]:
    groups = units.astype(np.int64)
    sizes = np.bincount(groups)
    frauds = np.bincount(groups[labels == 1], minlength=len(sizes))
    sides = np.zeros(len(sizes), np.int8)
    for counts in (np.where(frauds, 0, sizes), frauds):
        members = random.permutation(np.flatnonzero(counts))
        sides[members] = _sides(counts[members], rule)
    return sides[groups]


def periods_of(times: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """At most `count` runs of about equally many rows, from 0. Equal times share a period."""
    moments, _ = pd.factorize(times, sort=True)
    sizes = np.bincount(moments)
    middles = (sizes.cumsum() - sizes / 2) / len(times)
    return np.asarray(pd.factorize((middles * count).astype(int), sort=True)[0][moments])
