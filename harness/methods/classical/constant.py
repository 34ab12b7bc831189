"""The do-nothing baseline, which every policy has to beat."""

from collections.abc import Iterator

import numpy as np

from harness.data.table import Labels, Rows
from harness.methods.step import Context, Learner, Scores


class PassEverything(Learner):
    """A baseline that never flags a row."""

    decides = True
    can_refit = False
    is_baseline = True
    kept = ()

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        """There is nothing to learn."""

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        yield Scores(rows.index.to_numpy(), np.full(len(rows), -1.0))
