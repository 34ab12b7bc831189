"""A method's views, side by side as one matrix."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from harness.data.table import Rows
from harness.methods.step import Context, LabelledRows, Step, View
from harness.methods.text.model import TextModel
from harness.methods.text.view import TextView
from harness.prompts.masking import Mask


@dataclass(frozen=True)
class Views:
    """The only way from a table's rows to a view, so that none that reads text escapes the mask."""

    views: list[View]
    mask: Mask

    def fit(self, training: LabelledRows, context: Context) -> LabelledRows:
        """The matrix of the training rows that every view allows."""
        parts = []
        for view in self.views:
            (rows, labels), own = shown_to(view, self.mask, training, context)
            parts.append(view.fit(rows, labels, own))
        for part in parts:
            if not part.index.equals(training.rows.index):
                training = training.take(np.flatnonzero(training.rows.index.isin(part.index)))
        aligned = [part.reindex(training.rows.index) for part in parts]
        return LabelledRows(_joined(aligned), training.labels)

    def apply(self, rows: Rows, context: Context) -> Rows:
        return _joined(
            [
                v.apply(self.mask.apply(rows) if _reads_text(v) else rows, context)
                for v in self.views
            ]
        )


def shown_to(
    step: Step, mask: Mask, training: LabelledRows, context: Context
) -> tuple[LabelledRows, Context]:
    if not _reads_text(step) or not mask.columns:
        return training, context

    def masked(part: LabelledRows) -> LabelledRows:
        return LabelledRows(mask.apply(part.rows), part.labels)

    validation = context.validation and masked(context.validation)
    unlabelled = mask.apply(context.unlabelled)
    return masked(training), replace(context, validation=validation, unlabelled=unlabelled)


def _reads_text(step: Step) -> bool:
    return isinstance(step, TextModel | TextView)


def _joined(parts: list[Rows]) -> Rows:
    """A column's label is its view's number, then its own name."""
    labels = [(at, str(name)) for at, part in enumerate(parts) for name in part.columns]
    matrix = np.hstack(parts) if len(parts) > 1 else parts[0].to_numpy()
    return pd.DataFrame(matrix, parts[0].index, pd.MultiIndex.from_tuples(labels), copy=False)
