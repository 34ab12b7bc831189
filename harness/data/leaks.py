"""Columns that nearly give the label away, found on training rows."""

import shlex
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.split import Part
from harness.data.table import Labels, Rows, Table

_ROWS = 4000
_FEWEST_FRAUDS = 10
_BINS = 32
_ROWS_TO_SCREEN = 64  # of each class
_GAP = 0.9  # between the shares of the frauds and of the legitimate rows that a rule marks
_MOST_NAMED = 3


def find_leaks(table: Table, training: Part) -> list[str]:
    part = training.sample(_ROWS)
    if min(len(part.fraud), len(part.legitimate)) < _FEWEST_FRAUDS:
        return []
    ids = np.concatenate([part.legitimate, part.fraud])
    rows, labels, found = table.features.iloc[ids], table.labels[ids], dict[str, str]()
    for key, rule, marked in (*_single(rows, labels), *_pairs(rows, labels, table.task.amount)):
        legitimate, fraud = (marked[labels == label].mean() for label in (0, 1))
        if abs(fraud - legitimate) >= _GAP:
            found.setdefault(
                key, f"{rule} marks {fraud:.0%} of frauds and {legitimate:.1%} of legitimate rows"
            )
    if not found:
        return []
    named, more = list(found.values())[:_MOST_NAMED], len(found) - _MOST_NAMED
    options = " ".join(f"--drop {shlex.quote(key)}" for key in found)
    others = f", and {more} more" if more > 0 else ""
    return [f"possible leak: in training, {', '.join(named)}{others} (remove with {options})"]


def _single(rows: Rows, labels: Labels) -> Iterator[tuple[str, str, NDArray[np.bool_]]]:
    """A row is marked if its bin is mostly fraud in the other half of the rows."""
    halves = np.arange(len(labels)) % 2
    weights = np.where(labels == 1, 1 / labels.sum(), -1 / (1 - labels).sum())
    for key, values in rows.items():
        bins = _bins(values, labels)
        votes = np.bincount(2 * bins + halves, weights, minlength=2 * bins.max() + 2)
        yield str(key), f"a rule on '{key}' alone", votes[2 * bins + 1 - halves] > 0


def _bins(values: pd.Series, labels: Labels) -> NDArray[np.intp]:
    if values.dtype.kind != "f" and values.dtype.kind != "M":
        return pd.factorize(values, use_na_sentinel=False)[0]
    # Each class has the same say in the cuts, and fewer frauds get fewer bins.
    count, ranks = min(_BINS, labels.sum() // 5) // 2 + 1, values.rank(method="dense").fillna(0)
    shares = np.linspace(0, 1, count)
    cuts = np.unique([np.quantile(ranks[labels == c], shares, method="lower") for c in (0, 1)])
    return np.asarray(cuts.searchsorted(ranks))


def _pairs(
    rows: Rows, labels: Labels, amount: str | None
) -> Iterator[tuple[str, str, NDArray[np.bool_]]]:
    hashes = np.array([pd.util.hash_pandas_object(rows[key], index=False) for key in rows])
    known, keys = rows.notna().to_numpy().T, list(map(str, rows))
    few = [np.flatnonzero(labels == label)[:_ROWS_TO_SCREEN] for label in (0, 1)]
    legitimate, fraud = (hashes[:, own] for own in few)
    for at, key in enumerate(keys):
        gaps = (fraud[:at] == fraud[at]).mean(1) - (legitimate[:at] == legitimate[at]).mean(1)
        for other in np.flatnonzero(np.abs(gaps) > _GAP - 0.2):
            equal = (hashes[at] == hashes[other]) & known[at]
            yield keys[other] if key == amount else key, f"{keys[other]} == {key}", equal
