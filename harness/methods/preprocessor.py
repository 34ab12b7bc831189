"""The first half of a pipeline: the mask for personal data, and the views side by side."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from harness.data.table import Rows
from harness.methods.step import Context, LabelledRows, View
from harness.prompts.masking import Mask


@dataclass(frozen=True)
class Preprocessor:
    """The only way from a table's rows to a step, so that no language model escapes the mask.

    Without views, a learner's features are the masked rows.
    """

    views: list[View]
    mask: Mask

    def fit_transform(self, training: LabelledRows, context: Context) -> LabelledRows:
        """Return the features of the training rows that every view lets the learner use."""
        if not self.views:
            return self._masked_part(training)
        parts = []
        for view in self.views:
            view_training, view_context = (
                self.masked(training, context) if view.reads_text else (training, context)
            )
            parts.append(view.fit(*view_training, _context_for(view, view_context)))
        for part in parts:
            if not part.index.equals(training.rows.index):
                training = training.take(np.flatnonzero(training.rows.index.isin(part.index)))
        aligned = [part.reindex(training.rows.index) for part in parts]
        return LabelledRows(_side_by_side(aligned), training.labels)

    def transform(self, rows: Rows, context: Context) -> Rows:
        if not self.views:
            return self.mask.apply(rows)
        parts = [
            view.apply(
                self.mask.apply(rows) if view.reads_text else rows, _context_for(view, context)
            )
            for view in self.views
        ]
        return _side_by_side(parts)

    def transform_labelled(self, part: LabelledRows, context: Context) -> LabelledRows:
        return LabelledRows(self.transform(part.rows, context), part.labels)

    def masked(self, training: LabelledRows, context: Context) -> tuple[LabelledRows, Context]:
        """Return the training rows and the context as a language model may see them."""
        if not self.mask.columns:
            return training, context
        validation = context.validation and self._masked_part(context.validation)
        unlabelled = self.mask.apply(context.unlabelled)
        context = replace(context, validation=validation, unlabelled=unlabelled)
        return self._masked_part(training), context

    def _masked_part(self, part: LabelledRows) -> LabelledRows:
        return LabelledRows(self.mask.apply(part.rows), part.labels)


def _context_for(view: View, context: Context) -> Context:
    return context if view.reads_private else replace(context, private=pd.DataFrame())


def _side_by_side(parts: list[Rows]) -> Rows:
    """Each column is labelled with its view's number and its name."""
    labels = [(number, str(name)) for number, part in enumerate(parts) for name in part.columns]
    matrix = np.hstack(parts) if len(parts) > 1 else parts[0].to_numpy()
    return pd.DataFrame(matrix, parts[0].index, pd.MultiIndex.from_tuples(labels), copy=False)
