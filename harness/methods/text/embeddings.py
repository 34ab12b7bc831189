"""A language model's state for a row, as hundreds of columns."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from harness.data.table import Labels, Rows
from harness.errors import CellError, InputError
from harness.methods.step import Context, LabelledRows
from harness.methods.text.view import TextView, gathered


class Embedding(TextView):
    def fit(self, rows: Rows, labels: Labels, context: Context) -> Rows:
        return self.apply(self._teach(LabelledRows(rows, labels), context), context)

    def apply(self, rows: Rows, context: Context) -> Rows:
        return gathered(rows, self.model.embed(rows, context))


class LlmEmbedding(Embedding):
    """The last hidden state where the answer would come, in a prompt without shots."""

    source = "llm"
    uses_labels = False
    fixed: ClassVar[dict[str, Any]] = {
        "backend": "transformers",
        "select": "random",
        "overflow": "refuse",
        "examples": 16,
    }

    @classmethod
    def adapt(cls, settings: Any) -> Any:
        if settings.url or settings.backend in ("vllm", "server"):
            raise InputError(
                "The view llm-embedding needs hidden states, which only the transformers backend"
                " gives. Use --backend transformers, or the view llm-logits."
            )
        return super().adapt(settings)

    def model_training_rows(
        self, training: LabelledRows, context: Context
    ) -> tuple[LabelledRows, Context]:
        return training.take(np.arange(0)), replace(context, validation=None)


class EncoderEmbedding(Embedding):
    """The encoder is tuned on the first half of each class, and the learner gets the second."""

    source = "encoder"

    def max_training_rows(self) -> int | None:
        return 2 * (self.model.max_training_rows() or 0)

    def model_training_rows(
        self, training: LabelledRows, context: Context
    ) -> tuple[LabelledRows, Context]:
        classes = [np.flatnonzero(training.labels == label) for label in (0, 1)]
        if min(map(len, classes)) < 2:
            raise CellError(
                "The encoder and the learner each need both classes. Use 4 shots or more."
            )
        return training.take(np.concatenate([c[: len(c) // 2] for c in classes])), context

    def fit(self, rows: Rows, labels: Labels, context: Context) -> Rows:
        self.notes.append("half of the rows tune the encoder")
        return super().fit(rows, labels, context)
