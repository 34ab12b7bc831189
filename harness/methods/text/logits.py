"""A language model's log-odds of fraud, as one column."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from harness.data.table import Labels, Rows
from harness.errors import CellError
from harness.methods.step import Context, LabelledRows
from harness.methods.text.llm import PromptedLlm
from harness.methods.text.model import TextModel
from harness.methods.text.view import TextView, gathered
from harness.prompts.selection import balanced_windows


class Logits(TextView):
    """New rows get the learner's own score. Training rows are scored fold by fold."""

    folds: ClassVar[int]

    def model_training_rows(
        self, training: LabelledRows, context: Context
    ) -> tuple[LabelledRows, Context]:
        return training, context

    def fit(self, rows: Rows, labels: Labels, context: Context) -> Rows:
        training = LabelledRows(rows, labels)
        if (folds := min(self.folds, int(np.bincount(labels, minlength=2).min()))) < 2:
            raise CellError("Cross-fitting needs two rows of each class. Use 4 shots or more.")
        parts = []
        # Leaving out one row at a time would leak its label through the class balance.
        for held in balanced_windows(labels, folds):
            model = self.new_model()
            model.fit(*training.take(np.delete(np.arange(len(rows)), held)), context)
            parts.append(_log_odds(model, rows.iloc[held], context))
            model.forget(context)
        self._teach(training, context)
        return pd.concat(parts).loc[rows.index]

    def apply(self, rows: Rows, context: Context) -> Rows:
        return _log_odds(self.model, rows, context)


class EncoderLogits(Logits):
    source, folds = "encoder", 3


class LlmLogits(Logits):
    """Where all labels may be used, the prompt's few shots are held back from the learner."""

    source, folds = "llm", 4
    fixed: ClassVar[dict[str, Any]] = {"select": "random"}
    model: PromptedLlm

    def model_training_rows(
        self, training: LabelledRows, context: Context
    ) -> tuple[LabelledRows, Context]:
        if not context.validation:
            return training, context
        training = training.take(np.argsort(training.rows.index.to_numpy()))
        if np.bincount(training.labels).min() <= self.model.settings.examples // 2:
            raise CellError(
                "The prompt's shots would take every training row of one class. Raise"
                " --train-rows, or lower llm.examples."
            )
        shots = self.model.examples_among(training.labels, context.seed)
        return training.take(shots), replace(context, validation=None)

    def fit(self, rows: Rows, labels: Labels, context: Context) -> Rows:
        if not context.validation:
            return super().fit(rows, labels, context)
        others = self._teach(LabelledRows(rows, labels), context)
        self.notes.append(f"{len(rows) - len(others)} rows held back as shots")
        return self.apply(others, context)


def _log_odds(model: TextModel, rows: Rows, context: Context) -> Rows:
    members = [gathered(rows, model.apply(rows, context, at)) for at in range(model.members)]
    return pd.DataFrame(np.mean(members, axis=0), rows.index)
