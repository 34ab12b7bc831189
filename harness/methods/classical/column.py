"""A score that the table already has, such as that of the system in use."""

from collections.abc import Iterator
from importlib import import_module

import numpy as np

from harness.data.table import Labels, Rows
from harness.methods.step import Context, Learner, Scores


class ColumnScore(Learner):
    """Its rows have that one column. Higher must mean more like fraud."""

    takes_column = True
    takes_views = False
    needs_labels = False
    can_refit = False
    external_scale = True
    kept = ("lowest",)

    def uses_seed(self, shots: object) -> bool:
        return shots not in (0, "all")

    def start(self) -> None:
        import_module("sklearn.linear_model")  # for its calibration

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        known = context.unlabelled.iloc[:, 0]
        self.lowest = float(np.nan_to_num(known.min()))
        if known.hasnans:
            self.notes.append("a row without a score gets the lowest")

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        yield Scores(rows.index.to_numpy(), rows.iloc[:, 0].fillna(self.lowest).to_numpy())
