"""Detect label leakage: features that nearly give the label away in the training rows."""

import shlex
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.split import Subset
from harness.data.table import Labels, Rows, Table
from harness.data.words import split_words

# A rule is the column to drop, a description for the user, and a mask of the rows that it flags.
_Rule = tuple[str, str, NDArray[np.bool_]]

_SAMPLE_ROWS = 4000
_MIN_ROWS_PER_CLASS = 10
_MAX_BINS = 32
_SCREENING_ROWS_PER_CLASS = 64
# A rule leaks if its true positive rate and its false positive rate differ by this much.
_MIN_RATE_GAP = 0.9
_MIN_RATE_GAP_FOR_ROW_ORDER = 0.4
# A column counts as filled only for frauds if it passes these three limits.
_MIN_FILLED_FRAUD_SHARE = 0.2
_MIN_FILLED_RATIO = 100  # This is the filled share of frauds over that of legitimate rows.
_MAX_FILLED_P_VALUE = 1e-6
_MAX_RULES_SHOWN = 3
_MAX_CHARACTERS = 5000  # Of each text


def find_leaks(table: Table, training: Subset) -> list[str]:
    """Return one note that names all suspicious columns, or no note if there are none."""
    sample = training.sample(_SAMPLE_ROWS)
    if min(len(sample.fraud), len(sample.legitimate)) < _MIN_ROWS_PER_CLASS:
        return []
    ids = sample.in_order()
    rows = table.features.iloc[ids]
    labels = table.labels[ids]
    leaks: dict[str, str] = {}

    def add_leak(key: str, rule: str, flagged: NDArray[np.bool_]) -> None:
        legitimate, fraud = _flagged_shares(flagged, labels)
        shares = f"{fraud:.0%} of frauds and {legitimate:.1%} of legitimate rows"
        leaks.setdefault(key, f"{rule} marks {shares}")

    texts = rows[table.task.text_columns]
    for key, rule, flagged in chain(_single_column_rules(rows, labels), _word_rules(texts, labels)):
        if _separates_classes(flagged, labels):
            add_leak(key, rule, flagged)
    for key, rule, flagged in _fraud_only_rules(rows, labels):
        add_leak(key, rule, flagged)
    for key, rule, flagged in _row_order_rules(table, rows, labels):
        add_leak(key, rule, flagged)
    # A column that leaks by itself would also leak when it is compared with any column of zeros.
    remaining = rows.drop(columns=list(leaks))
    for key, rule, flagged in _equality_rules(remaining, labels, table.task.amount):
        if _separates_classes(flagged, labels):
            add_leak(key, rule, flagged)
    # Dropping a column drops the features that are generated from it.
    leaks = {
        key: rule
        for key, rule in leaks.items()
        if leaks.keys().isdisjoint(table.task.generated_from(key))
    }
    if not leaks:
        return []
    rules = ", ".join(list(leaks.values())[:_MAX_RULES_SHOWN])
    if len(leaks) > _MAX_RULES_SHOWN:
        rules += f", and {len(leaks) - _MAX_RULES_SHOWN} more"
    options = " ".join(f"--drop {shlex.quote(key)}" for key in leaks)
    return [f"possible leak: in training, {rules} (remove with {options})"]


def _flagged_shares(flagged: NDArray[np.bool_], labels: Labels) -> tuple[float, float]:
    """Return the flagged share of the legitimate rows, and that of the frauds."""
    return float(flagged[labels == 0].mean()), float(flagged[labels == 1].mean())


def _separates_classes(
    flagged: NDArray[np.bool_], labels: Labels, min_gap: float = _MIN_RATE_GAP
) -> bool:
    legitimate, fraud = _flagged_shares(flagged, labels)
    return abs(fraud - legitimate) >= min_gap


def _fraud_only_rules(rows: Rows, labels: Labels) -> Iterator[_Rule]:
    """Find columns in which legitimate rows share one value, such as 0, that many frauds lack."""
    for key, values in rows.items():
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        most_common = np.bincount(codes[labels == 0]).argmax()
        flagged = codes != most_common
        legitimate, fraud = _flagged_shares(flagged, labels)
        min_fraud_share = max(_MIN_FILLED_FRAUD_SHARE, _MIN_FILLED_RATIO * legitimate)
        p_value = labels.mean() ** flagged[labels == 1].sum()
        if fraud >= min_fraud_share and p_value < _MAX_FILLED_P_VALUE:
            if values[~flagged].isna().all():
                yield str(key), f"any value in '{key}'", flagged
            else:
                yield str(key), f"any value in '{key}' other than the most common one", flagged


def _row_order_rules(table: Table, rows: Rows, labels: Labels) -> Iterator[_Rule]:
    """Find integer columns that follow the row order, where that order predicts the label."""
    if table.task.split.kind == "time":
        return
    for key, values in rows.select_dtypes("float").sort_index().items():
        if key == table.task.amount or (values % 1 != 0).any():
            continue
        steps = np.diff(values)
        if max((steps > 0).mean(), (steps < 0).mean()) > 0.99:
            flagged, p_value = _best_threshold(rows[key].to_numpy(), labels)
            if _separates_classes(flagged, labels, _MIN_RATE_GAP_FOR_ROW_ORDER) and p_value < 0.01:
                rule = f"a threshold on '{key}', which follows the order of the rows,"
                yield str(key), rule, flagged


def row_order_leaks_label(table: Table, training: Subset) -> bool:
    """Check whether a row's position predicts its label, as in a file that is sorted by label."""
    ids = training.sample(_SAMPLE_ROWS).in_order()
    labels = table.labels[ids]
    flagged, p_value = _best_threshold(ids, labels)
    return _separates_classes(flagged, labels, _MIN_RATE_GAP_FOR_ROW_ORDER) and p_value < 0.001


def _best_threshold(values: NDArray[Any], labels: Labels) -> tuple[NDArray[np.bool_], float]:
    """Flag the fraud side of the best threshold, and give the Kolmogorov-Smirnov p-value."""
    order = np.argsort(values)
    is_fraud = labels[order]
    is_legitimate = 1 - is_fraud
    gaps = np.cumsum(is_fraud / is_fraud.sum() - is_legitimate / is_legitimate.sum())
    best = int(np.abs(gaps).argmax())
    below = values <= values[order[best]]
    p_value = 2 * np.exp(-2 * gaps[best] ** 2 * labels.var() * len(labels))
    flagged = below if gaps[best] > 0 else ~below
    return flagged, float(p_value)


def _single_column_rules(rows: Rows, labels: Labels) -> Iterator[_Rule]:
    """Flag a row if its bin is mostly fraud in the other half of the rows.

    This is two-fold cross-validation, with both classes weighted equally.
    """
    halves = np.arange(len(labels)) % 2
    weights = np.where(labels == 1, 1 / labels.sum(), -1 / (1 - labels).sum())
    for key, values in rows.items():
        bins = _assign_bins(values, labels)
        votes = np.bincount(2 * bins + halves, weights, minlength=2 * bins.max() + 2)
        yield str(key), f"a rule on '{key}' alone", votes[2 * bins + 1 - halves] > 0


def _word_rules(texts: Rows, labels: Labels) -> Iterator[_Rule]:
    """Find each text column's most telling word, such as an investigator's "confirmed"."""
    weights = np.where(labels == 1, 1 / labels.sum(), -1 / (1 - labels).sum())
    for key, values in texts.items():
        rows, word_ids, words = split_words(values.astype("str").fillna("").str[:_MAX_CHARACTERS])
        rows, word_ids = np.divmod(
            np.unique(rows.astype(np.int64) * len(words) + word_ids), len(words)
        )
        best = np.abs(np.bincount(word_ids, weights[rows])).argmax()
        flagged = np.isin(np.arange(len(labels)), rows[word_ids == best])
        yield str(key), f"the word {words[best][:40]!r} in '{key}'", flagged


def _assign_bins(values: pd.Series, labels: Labels) -> NDArray[np.intp]:
    if values.dtype.kind not in ("f", "M"):
        return pd.factorize(values, use_na_sentinel=False)[0]
    # Each class supplies half of the bin edges, and fewer frauds get fewer bins.
    edges_per_class = min(_MAX_BINS, int(labels.sum()) // 5) // 2 + 1
    quantiles = np.linspace(0, 1, edges_per_class)
    ranks = values.rank(method="dense").fillna(0)
    edges = [np.quantile(ranks[labels == label], quantiles, method="lower") for label in (0, 1)]
    return np.asarray(np.unique(edges).searchsorted(ranks))


def _equality_rules(rows: Rows, labels: Labels, amount: str | None) -> Iterator[_Rule]:
    """Yield `a == b` for each pair of columns that looks suspicious on a small sample."""
    if rows.empty:
        return
    keys = list(map(str, rows))
    hashes = np.array([pd.util.hash_pandas_object(rows[key], index=False) for key in rows])
    has_value = rows.notna().to_numpy().T
    legitimate = hashes[:, np.flatnonzero(labels == 0)[:_SCREENING_ROWS_PER_CLASS]]
    fraud = hashes[:, np.flatnonzero(labels == 1)[:_SCREENING_ROWS_PER_CLASS]]
    for index, key in enumerate(keys):
        equal_in_frauds = (fraud[:index] == fraud[index]).mean(1)
        equal_in_legitimate = (legitimate[:index] == legitimate[index]).mean(1)
        gaps = np.abs(equal_in_frauds - equal_in_legitimate)
        for other in np.flatnonzero(gaps > _MIN_RATE_GAP - 0.2):
            flagged = (hashes[index] == hashes[other]) & has_value[index]
            column_to_drop = keys[other] if key == amount else key
            yield column_to_drop, f"{keys[other]} == {key}", flagged
