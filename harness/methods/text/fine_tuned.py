"""A reader that learns by changing weights. They are stored, and a stopped fine-tune goes on."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from pydantic import BaseModel

from harness.data.table import Labels, Rows
from harness.engines.memory import explain_out_of_memory, free_memory
from harness.errors import CellError
from harness.methods.step import Context
from harness.methods.text.model import TextModel
from harness.store.state import Blob, State

if TYPE_CHECKING:
    from harness.methods.text.training import TrainingSet, Weights

Result = TypeVar("Result")


class Record(BaseModel):
    seconds: float
    epochs: int
    best_epoch: int
    validation: list[float]  # each epoch's figure
    notes: list[str] = []


class FineTunedModel(TextModel):
    fine_tunes = True
    _scorer: Any

    def prepare(self, rows: Rows, labels: Labels, context: Context) -> None:
        if len(np.unique(labels)) < 2:
            raise CellError("Tuning needs a row of each class. Use more shots.")
        order = np.argsort(rows.index.to_numpy())  # the same rows in any order share a model
        super().prepare(rows.iloc[order], labels[order], context)
        epochs, steps = self.settings.extent(labels, context.validation is not None)
        self.tuning_passes = 3 * epochs * min(len(rows), steps * self.settings.batch_size)
        self._record = context.cache.slot(self.key, "model.json").parsed(Record.model_validate_json)
        if self._record:
            self.tuning_passes = 0
        self._scorer = None

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        self.prepare(rows, labels, context)
        if record := self._record:
            context.cache.cost.stored_seconds += record.seconds
        record = record or self._tune(context)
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

    def forget(self, context: Context) -> None:
        context.cache.slot(self.key, "weights.safetensors").clear()
        self._scorer = None

    def scorer(self, context: Context) -> Any:
        """The tuned model, ready to score."""
        if self._scorer is None:
            with context.cache.cost.start_up():
                from harness.methods.text.training import parse_weights

                slot = context.cache.slot(self.key, "weights.safetensors")
                if (weights := slot.parsed(parse_weights)) is None:
                    self._tune(context)
                    weights = slot.parsed(parse_weights)
                self._scorer = self._on_device(lambda: self._load_scorer(weights), context)
        return self._scorer

    def _on_device(self, work: Callable[[], Result], context: Context) -> Result:
        """Run work that loads the model, on a device that an engine may be using too."""
        way_out = "Use a smaller model, a lower batch_size or --engine device=cpu."
        try:
            with explain_out_of_memory(f"for {self.settings.model}", way_out):
                return context.engines.beside(work)
        finally:
            if self.engine.where != "cpu":  # the optimizer and the activations took gigabytes
                free_memory()

    def _tune(self, context: Context) -> Record:
        return self._on_device(lambda: self._tune_and_store(context), context)

    def _tune_and_store(self, context: Context) -> Record:
        cache = context.cache
        with cache.cost.start_up():
            import safetensors.torch
            import torch

            from harness.methods.text.training import Tuner

            torch.manual_seed(context.seed)
            network = self._network()
        lesson = self._lesson(network, context)
        tuner = Tuner(lesson, self.settings, self.engine.dtype, context.seed)
        checkpoint = cache.slot(self.key, "checkpoint.safetensors")
        weights = self._to_store(tuner.run(checkpoint, context.report))
        cache.cost.stored_seconds += tuner.earlier_seconds
        record = Record(
            seconds=tuner.seconds,
            epochs=tuner.epochs,
            best_epoch=tuner.best_epoch,
            validation=tuner.history if context.validation else [],
            notes=list(lesson.notes),
        )
        cache.slot(self.key, "weights.safetensors").write(safetensors.torch.save(weights))
        cache.slot(self.key, "model.json").write(record.model_dump_json(indent=1).encode())
        checkpoint.clear()
        return record

    def _to_store(self, weights: "Weights") -> "Weights":
        return weights

    @abstractmethod
    def _network(self) -> Any:
        """Untuned."""

    @abstractmethod
    def _lesson(self, network: Any, context: Context) -> "TrainingSet": ...

    @abstractmethod
    def _load_scorer(self, weights: "Weights") -> Any: ...
