"""Find the generated features that have nothing to do with the label.

A table with four entities gets 40 of them. Trees overfit on those that are noise, and then stop
early, before they have learned what the table's own columns hold.
"""

import numpy as np
from numpy.typing import NDArray

from harness.data.entities import history_feature_names
from harness.data.split import sample_each_class
from harness.data.table import Labels, Positions, Rows
from harness.data.task import Task
from harness.methods.features.learned import SUFFIXES

_MIN_ROWS = 32  # With fewer, even a perfect feature could fail the test.
_MAX_ROWS_PER_CLASS = 50_000
_BINS_PER_CLASS = 16
_CHI_SQUARED_AT_5_PERCENT = 3.84


def uninformative_features(rows: Rows, labels: Labels, task: Task) -> Positions:
    """Return the positions of the generated features that no rule ties to the label."""
    generated = {*history_feature_names(task), *filter(task.generated_from, task.columns)}
    sample = sample_each_class(labels, _MAX_ROWS_PER_CLASS)
    positions = []
    for position, name in enumerate(rows.columns.get_level_values(-1)):
        is_learned = name.endswith(SUFFIXES) and name not in task.columns
        is_generated = is_learned or name in generated or name.rpartition("=")[0] in generated
        if is_generated and len(rows) >= _MIN_ROWS:
            values = rows.iloc[:, position].to_numpy()[sample]
            if not _is_informative(values, labels[sample]):
                positions.append(position)
    return np.array(positions, np.intp)


def _is_informative(values: NDArray[np.float32], labels: Labels) -> bool:
    """A G-test of each threshold and of each bin, corrected for the number of tests."""
    values = np.nan_to_num(values, nan=np.inf)  # Missing values get a bin of their own.
    levels = np.linspace(0, 1, _BINS_PER_CLASS + 1)
    classes = [values[labels == label] for label in np.unique(labels)]
    edges = np.unique([np.quantile(members, levels, method="lower") for members in classes])
    if len(edges) < 2:
        return False
    bins = edges.searchsorted(values, "right") - 1
    counts = np.bincount(2 * bins + labels, minlength=2 * len(edges)).reshape(-1, 2)
    inside = np.concatenate([counts.cumsum(0)[:-1], counts[1:-1]])
    tables = np.stack([inside, counts.sum(0) - inside], axis=1)
    expected = tables.sum(1, keepdims=True) * tables.sum(2, keepdims=True) / len(values)
    statistics = 2 * (tables * np.log(tables.clip(1e-9) / expected.clip(1e-9))).sum((1, 2))
    return bool(statistics.max() > _CHI_SQUARED_AT_5_PERCENT + 2 * np.log(len(tables)))
