"""Columns that nearly give the label away, found on training rows."""

import shlex
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.split import Subset
from harness.data.table import Labels, Rows, Table

_ROWS = 4000
_FEWEST_FRAUDS = 10
_BINS = 32
_ROWS_TO_SCREEN = 64  # of each class
_GAP = 0.9  # between the shares of the frauds and of the legitimate rows that a rule marks
_GAP_FOR_ROW_NUMBERS = 0.4
_FILLED_FRAUDS = 0.2  # the least share of the frauds, for a column that only frauds have filled
_FILLED_RATIO = 100  # of that share to the legitimate rows'
_CHANCE = 1e-6
_MOST_NAMED = 3


def find_leaks(table: Table, training: Subset) -> list[str]:
    part = training.sample(_ROWS)
    if min(len(part.fraud), len(part.legitimate)) < _FEWEST_FRAUDS:
        return []
    ids = part.in_order()
    rows, labels = table.features.iloc[ids], table.labels[ids]
    found: dict[str, str] = {}

    def note(key: str, rule: str, marked: NDArray[np.bool_]) -> None:
        legitimate, fraud = _shares(marked, labels)
        shares = f"{fraud:.0%} of frauds and {legitimate:.1%} of legitimate rows"
        found.setdefault(key, f"{rule} marks {shares}")

    for key, rule, marked in _single(rows, labels):
        if _separates(marked, labels):
            note(key, rule, marked)
    for key, rule, marked in (*_only_on_frauds(rows, labels), *_row_numbers(table, rows, labels)):
        note(key, rule, marked)
    # A column that leaks by itself makes an equality with any column of zeros leak too.
    for key, rule, marked in _pairs(rows.drop(columns=list(found)), labels, table.task.amount):
        if _separates(marked, labels):
            note(key, rule, marked)
    if not found:
        return []
    named, more = list(found.values())[:_MOST_NAMED], len(found) - _MOST_NAMED
    options = " ".join(f"--drop {shlex.quote(key)}" for key in found)
    others = f", and {more} more" if more > 0 else ""
    return [f"possible leak: in training, {', '.join(named)}{others} (remove with {options})"]


def _shares(marked: NDArray[np.bool_], labels: Labels) -> tuple[float, float]:
    """Of the legitimate rows and of the frauds."""
    return float(marked[labels == 0].mean()), float(marked[labels == 1].mean())


def _separates(marked: NDArray[np.bool_], labels: Labels, gap: float = _GAP) -> bool:
    legitimate, fraud = _shares(marked, labels)
    return abs(fraud - legitimate) >= gap


def _only_on_frauds(rows: Rows, labels: Labels) -> Iterator[tuple[str, str, NDArray[np.bool_]]]:
    """Legitimate rows all have one value, such as none or 0, and many frauds have another."""
    for key, values in rows.items():
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        usual = np.bincount(codes[labels == 0]).argmax()
        marked = codes != usual
        legitimate, fraud = _shares(marked, labels)
        by_chance = labels.mean() ** marked[labels == 1].sum()
        if fraud >= max(_FILLED_FRAUDS, _FILLED_RATIO * legitimate) and by_chance < _CHANCE:
            is_empty = values[~marked].isna().all()
            rule = f"any value in '{key}'" if is_empty else f"any but the usual value in '{key}'"
            yield str(key), rule, marked


def _row_numbers(
    table: Table, rows: Rows, labels: Labels
) -> Iterator[tuple[str, str, NDArray[np.bool_]]]:
    """Whole numbers that rise down the file, in a file whose order says much about the label."""
    if table.task.split.kind == "time":
        return
    for key, values in rows.select_dtypes("float").sort_index().items():
        steps = np.diff(values)
        if key == table.task.amount or (values % 1 != 0).any():
            continue
        if max((steps > 0).mean(), (steps < 0).mean()) > 0.99:
            marked, by_chance = _best_cut(rows[key].to_numpy(), labels)
            if _separates(marked, labels, _GAP_FOR_ROW_NUMBERS) and by_chance < 0.01:
                yield str(key), f"a cut in '{key}', which follows the order of the rows,", marked


def order_tells_label(table: Table, training: Subset) -> bool:
    """As in a file that is sorted by its label, or was joined from one file for each class."""
    ids = training.sample(_ROWS).in_order()
    labels = table.labels[ids]
    marked, by_chance = _best_cut(ids, labels)
    return _separates(marked, labels, _GAP_FOR_ROW_NUMBERS) and by_chance < 0.001


def _best_cut(values: NDArray[Any], labels: Labels) -> tuple[NDArray[np.bool_], float]:
    """The rows on the frauds' side of the cut that separates best, and Smirnov's p-value."""
    order = np.argsort(values)
    fraud, legitimate = labels[order], 1 - labels[order]
    gaps = np.cumsum(fraud / fraud.sum() - legitimate / legitimate.sum())
    cut = int(np.abs(gaps).argmax())
    below = values <= values[order[cut]]
    by_chance = 2 * np.exp(-2 * gaps[cut] ** 2 * labels.var() * len(labels))
    return below if gaps[cut] > 0 else ~below, float(by_chance)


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
    if rows.empty:
        return
    hashes = np.array([pd.util.hash_pandas_object(rows[key], index=False) for key in rows])
    known, keys = rows.notna().to_numpy().T, list(map(str, rows))
    few = [np.flatnonzero(labels == label)[:_ROWS_TO_SCREEN] for label in (0, 1)]
    legitimate, fraud = (hashes[:, own] for own in few)
    for at, key in enumerate(keys):
        gaps = (fraud[:at] == fraud[at]).mean(1) - (legitimate[:at] == legitimate[at]).mean(1)
        for other in np.flatnonzero(np.abs(gaps) > _GAP - 0.2):
            equal = (hashes[at] == hashes[other]) & known[at]
            yield keys[other] if key == amount else key, f"{keys[other]} == {key}", equal
