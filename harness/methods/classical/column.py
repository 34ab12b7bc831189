"""A learner that passes on the scores in one of the table's columns."""

from collections.abc import Iterator
from importlib import import_module

import numpy as np

from harness.data.table import Labels, Rows
from harness.methods.step import Context, Learner, Scores


class ColumnScore(Learner):
    """An existing score from one of the table's columns, as in column:NAME.

    Its rows have only that column. A higher value must mean that fraud is more likely.
    """

    takes_column = True
    takes_views = False
    needs_labels = False
    can_refit = False
    external_scale = True
    kept = ("lowest",)

    def uses_seed(self, shots: object) -> bool:
        return shots not in (0, "all")

    def start(self) -> None:
        import_module("sklearn.linear_model")  # Calibration needs it.

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        training_scores = context.unlabelled.iloc[:, 0]
        self.lowest = float(np.nan_to_num(training_scores.min()))
        if training_scores.hasnans:
            self.notes.append("missing scores are imputed with the lowest score")

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        scores = rows.iloc[:, 0].fillna(self.lowest)
        yield Scores(rows.index.to_numpy(), scores.to_numpy())
