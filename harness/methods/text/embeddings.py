"""Views that use a language model's embedding of each row as features."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from harness.data.table import Labels, Rows
from harness.errors import CellError, InputError
from harness.methods.step import Context, LabelledRows
from harness.methods.text.sentence_encoder import SentenceEncoder
from harness.methods.text.view import TextView, collect_batches


class Embedding(TextView):
    """The learner gets only those training rows whose labels the model has not seen."""

    def fit(self, rows: Rows, labels: Labels, context: Context) -> Rows:
        unseen_rows = self._fit_model(LabelledRows(rows, labels), context)
        return self.apply(unseen_rows, context)

    def apply(self, rows: Rows, context: Context) -> Rows:
        return collect_batches(rows, self.model.embed(rows, context))


class LlmEmbedding(Embedding):
    """The LLM's embedding of each row, from a zero-shot prompt.

    It is the last hidden state at the position from which the answer would be predicted.
    """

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
    """The fine-tuned encoder's embedding of each row.

    The encoder is fine-tuned on the first half of each class, and the learner gets the second half.
    """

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
        first_halves = [positions[: len(positions) // 2] for positions in classes]
        return training.take(np.concatenate(first_halves)), context

    def fit(self, rows: Rows, labels: Labels, context: Context) -> Rows:
        self.notes.append("half of the training rows are used to fine-tune the encoder")
        return super().fit(rows, labels, context)


class TextEmbedding(Embedding):
    """A frozen sentence encoder's embedding of each text column, or else of the serialized row.

    A vector depends only on its text, so all folds and tables in a run's folder share it.
    """

    source = "text-embedding"
    model_class = SentenceEncoder
    uses_labels = False
    spans_folds = True
    model: SentenceEncoder

    def model_training_rows(
        self, training: LabelledRows, context: Context
    ) -> tuple[LabelledRows, Context]:
        return training.take(np.arange(0)), _with_shared_cache(context.with_validation(None))

    def apply(self, rows: Rows, context: Context) -> Rows:
        return self.model.features(rows, _with_shared_cache(context))


def _with_shared_cache(context: Context) -> Context:
    return replace(context, cache=context.cache.unscoped())
