"""Find the generated features that have nothing to do with the label.

A table with four entities gets 40 of them. Trees overfit on those that are noise, and then stop
early, before they have learned what the table's own columns hold.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.data.entities import history_feature_names
from harness.data.split import sample_each_class
from harness.data.table import Labels, Positions, Rows
from harness.data.task import Task
from harness.methods.features.learned import SUFFIXES

_MIN_ROWS = 32  # With fewer, even a perfect feature could fail the test.
# With fewer frauds the test misses many real effects. Losing those costs more than a few noisy
# features do, so only the history features, which are many, are tested.
_MIN_FRAUDS_TO_TEST_ALL = 300
_MAX_ROWS_PER_CLASS = 50_000
_BINS_PER_CLASS = 16
_CHI_SQUARED_AT_5_PERCENT = 3.84


class _Rule(NamedTuple):
    """A feature's best threshold, and how far its best test statistic is above the critical one."""

    margin: float
    is_below: NDArray[np.bool_]


def uninformative_features(rows: Rows, labels: Labels, task: Task) -> Positions:
    """Return the positions of the generated features that add nothing to the strongest of them.

    One burst of frauds makes its hour, its weekday and its counts all look telling.
    """
    if len(rows) < _MIN_ROWS:
        return np.empty(0, np.intp)
    sample = sample_each_class(labels, _MAX_ROWS_PER_CLASS)
    labels = labels[sample]
    tests_all = np.bincount(labels, minlength=2).min() >= _MIN_FRAUDS_TO_TEST_ALL
    tested = _generated_positions(rows, task) if tests_all else _history_positions(rows, task)
    features = {position: rows.iloc[:, position].to_numpy()[sample] for position in tested}
    rules = {position: _best_rule(values, labels) for position, values in features.items()}
    ranked = sorted(rules, key=lambda position: -rules[position].margin)
    significant = [position for position in ranked if rules[position].margin > 0]
    kept = significant[:1]
    for position in significant[1:]:
        is_below = rules[kept[0]].is_below
        sides = (is_below, ~is_below)
        if any(_best_rule(features[position][side], labels[side]).margin > 0 for side in sides):
            kept.append(position)
    return np.array([position for position in features if position not in kept], np.intp)


def _history_positions(rows: Rows, task: Task) -> Iterator[int]:
    is_history = rows.columns.get_level_values(-1).isin(history_feature_names(task))
    yield from np.flatnonzero(is_history).tolist()


def _generated_positions(rows: Rows, task: Task) -> Iterator[int]:
    generated = {*history_feature_names(task), *filter(task.generated_from, task.columns)}
    for position, name in enumerate(rows.columns.get_level_values(-1)):
        is_learned = name.endswith(SUFFIXES) and name not in task.columns
        if is_learned or name in generated or name.rpartition("=")[0] in generated:
            yield position


def _best_rule(values: NDArray[np.float32], labels: Labels) -> _Rule:
    """Run a G-test on each threshold and on each bin, corrected for the number of tests."""
    values = np.nan_to_num(values, nan=np.inf)  # Missing values get a bin of their own.
    levels = np.linspace(0, 1, _BINS_PER_CLASS + 1)
    classes = [values[labels == label] for label in np.unique(labels)]
    edges = np.unique([np.quantile(members, levels, method="lower") for members in classes])
    if len(edges) < 2:
        return _Rule(-np.inf, np.ones(len(values), bool))
    bins = edges.searchsorted(values, "right") - 1
    counts = np.bincount(2 * bins + labels, minlength=2 * len(edges)).reshape(-1, 2)
    below = counts.cumsum(0)[:-1]
    inside = np.concatenate([below, counts[1:-1]])
    tables = np.stack([inside, counts.sum(0) - inside], axis=1)
    expected = tables.sum(1, keepdims=True) * tables.sum(2, keepdims=True) / len(values)
    statistics = 2 * (tables * np.log(tables.clip(1e-9) / expected.clip(1e-9))).sum((1, 2))
    critical = _CHI_SQUARED_AT_5_PERCENT + 2 * np.log(len(tables))
    return _Rule(statistics.max() - critical, bins <= statistics[: len(below)].argmax())
