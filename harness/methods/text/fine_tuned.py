"""The base class of the text models that are fine-tuned."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel

from harness.data.table import Labels, Rows
from harness.errors import CellError
from harness.methods.step import Context
from harness.methods.text.model import TextModel
from harness.store.state import Blob, State

if TYPE_CHECKING:
    from harness.methods.text.training import TrainingSet, Weights


class FineTuningRecord(BaseModel):
    """The summary of a finished fine-tuning, which is stored next to its weights."""

    seconds: float
    epochs: int
    best_epoch: int
    validation: list[float]  # The validation metric after each epoch.
    notes: list[str] = []


class FineTunedModel(TextModel):
    """A text model whose fine-tuned weights are cached. An interrupted fine-tuning resumes."""

    fine_tunes = True
    out_of_memory_advice = "Use a smaller model, a lower batch_size or --engine device=cpu."
    _scorer: Any

    def prepare(self, rows: Rows, labels: Labels, context: Context) -> None:
        if len(np.unique(labels)) < 2:
            raise CellError("Fine-tuning needs a row of each class. Use more shots.")
        # Sorting lets the same rows in any order share one cached model.
        order = np.argsort(rows.index.to_numpy())
        super().prepare(rows.iloc[order], labels[order], context)
        has_validation = context.validation is not None
        epochs, steps = self.settings.count_epochs_and_steps(labels, has_validation)
        rows_per_epoch = min(len(rows), steps * self.settings.batch_size)
        self.fine_tuning_passes = 3 * epochs * rows_per_epoch  # A backward pass counts as two.
        self._record = context.cache.slot(self.key, "model.json").parsed(
            FineTuningRecord.model_validate_json
        )
        if self._record:
            self.fine_tuning_passes = 0
        self._scorer = None

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        self.prepare(rows, labels, context)
        if record := self._record:
            context.cache.cost.stored_seconds += record.seconds
        else:
            record = self._tune(context)
        self.notes += record.notes
        if record.best_epoch < record.epochs:
            self.notes.append("stopped early")

    def save(self, context: Context) -> State:
        weights = context.cache.slot(self.key, "weights.safetensors").read() or b""
        return super().save(context) | {"weights": Blob("safetensors", weights)}

    def load(self, state: State, context: Context) -> None:
        super().load(state, context)
        context.cache.slot(self.key, "weights.safetensors").write(state["weights"].content)
        self._scorer = None

    def discard_weights(self, context: Context) -> None:
        context.cache.slot(self.key, "weights.safetensors").clear()
        self._scorer = None

    def scorer(self, context: Context) -> Any:
        """Return the fine-tuned model, ready to score. It is loaded on first use."""
        if self._scorer is None:
            with context.cache.cost.start_up():
                from harness.methods.text.training import parse_weights

                slot = context.cache.slot(self.key, "weights.safetensors")
                weights = slot.parsed(parse_weights)
                if weights is None:
                    self._tune(context)
                    weights = slot.parsed(parse_weights)
                self._scorer = self._run_on_device(lambda: self._load_scorer(weights), context)
        return self._scorer

    def _tune(self, context: Context) -> FineTuningRecord:
        return self._run_on_device(lambda: self._tune_and_store(context), context)

    def _tune_and_store(self, context: Context) -> FineTuningRecord:
        cache = context.cache
        with cache.cost.start_up():
            import safetensors.torch
            import torch

            from harness.methods.text.training import FineTuner

            torch.manual_seed(context.seed)
            network = self._build_network()
        training_set = self._make_training_set(network, context)
        tuner = FineTuner(training_set, self.settings, self.engine.dtype, context.seed)
        checkpoint = cache.slot(self.key, "checkpoint.safetensors")
        weights = self._convert_for_storage(tuner.run(checkpoint, context.report))
        cache.cost.stored_seconds += tuner.earlier_seconds
        record = FineTuningRecord(
            seconds=tuner.seconds,
            epochs=tuner.epochs,
            best_epoch=tuner.best_epoch,
            validation=tuner.history if context.validation else [],
            notes=list(training_set.notes),
        )
        cache.slot(self.key, "weights.safetensors").write(safetensors.torch.save(weights))
        cache.slot(self.key, "model.json").write(record.model_dump_json(indent=1).encode())
        checkpoint.clear()
        return record

    def _convert_for_storage(self, weights: Weights) -> Weights:
        """Convert the trained weights to the form in which they are stored."""
        return weights

    @abstractmethod
    def _build_network(self) -> Any:
        """Load the pretrained network, without fine-tuned weights."""

    @abstractmethod
    def _make_training_set(self, network: Any, context: Context) -> TrainingSet: ...

    @abstractmethod
    def _load_scorer(self, weights: Weights) -> Any: ...
