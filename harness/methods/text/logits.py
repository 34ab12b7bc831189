"""Views that use a language model's log-odds of fraud as one feature."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from harness.data.table import Labels, Rows
from harness.errors import CellError
from harness.methods.step import Context, LabelledRows
from harness.methods.text.llm import PromptedLlm
from harness.methods.text.model import TextModel
from harness.methods.text.view import TextView, collect_batches
from harness.prompts.selection import balanced_windows


class Logits(TextView):
    """Training rows get out-of-fold scores, and new rows that of a model fitted on all folds."""

    folds: ClassVar[int]

    def model_training_rows(
        self, training: LabelledRows, context: Context
    ) -> tuple[LabelledRows, Context]:
        return training, context

    def fit(self, rows: Rows, labels: Labels, context: Context) -> Rows:
        training = LabelledRows(rows, labels)
        smaller_class_size = int(np.bincount(labels, minlength=2).min())
        folds = min(self.folds, smaller_class_size)
        if folds < 2:
            raise CellError("Cross-fitting needs two rows of each class. Use 4 shots or more.")
        parts = []
        # Leaving out one row at a time would leak its label through the class balance.
        for held_out in balanced_windows(labels, folds):
            other_folds = training.take(np.delete(np.arange(len(rows)), held_out))
            model = self.new_model()
            model.fit(*other_folds, context)
            parts.append(_log_odds(model, rows.iloc[held_out], context))
            model.discard_weights(context)
        self._fit_model(training, context)
        return pd.concat(parts).loc[rows.index]

    def apply(self, rows: Rows, context: Context) -> Rows:
        return _log_odds(self.model, rows, context)


class EncoderLogits(Logits):
    """The fine-tuned encoder's log-odds of fraud, as one out-of-fold feature."""

    source = "encoder"
    folds = 3


class LlmLogits(Logits):
    """The prompted LLM's log-odds of fraud, as one out-of-fold feature.

    With `--shots all` there are no folds. The prompt's few shots are held back from the learner.
    """

    source = "llm"
    folds = 4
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
        shots = self.model.draw_shots(training.labels, context.seed)
        return training.take(shots), replace(context, validation=None)

    def fit(self, rows: Rows, labels: Labels, context: Context) -> Rows:
        if not context.validation:
            return super().fit(rows, labels, context)
        unseen_rows = self._fit_model(LabelledRows(rows, labels), context)
        self.notes.append(f"{len(rows) - len(unseen_rows)} rows held back as shots")
        return self.apply(unseen_rows, context)


def _log_odds(model: TextModel, rows: Rows, context: Context) -> Rows:
    """Return each row's mean score over the model's members, as one column."""
    member_scores = [
        collect_batches(rows, model.apply(rows, context, member)) for member in range(model.members)
    ]
    return pd.DataFrame(np.mean(member_scores, axis=0), rows.index)
