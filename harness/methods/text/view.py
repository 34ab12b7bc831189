"""The base class of the views whose features come from a language model."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from harness.data.table import Rows
from harness.data.task import Task
from harness.errors import CellError
from harness.methods.step import Context, LabelledRows, View
from harness.methods.text.model import TextModel
from harness.store.state import State


class TextView(View):
    """A view that wraps a text model and takes that model's settings."""

    slow = True
    reads_text = True
    source: ClassVar[str]  # The name under which `--set` changes its model's settings.
    # The class of its model. With None, that is the learner that `source` names.
    model_class: ClassVar[type[TextModel] | None] = None
    spans_folds: ClassVar[bool] = False  # If so, all folds share its cached features.
    fixed: ClassVar[dict[str, Any]] = {}  # The values that override its model's settings.

    def __init__(self, new_model: Callable[[], TextModel]) -> None:
        super().__init__()
        self.new_model = new_model
        self.model = new_model()

    @classmethod
    def adapt(cls, settings: Any) -> Any:
        """Return the source learner's settings with the `fixed` values applied."""
        return settings.model_copy(update=cls.fixed)

    def identity(self, task: Task) -> Any:
        return [self.model.version, self.model.identity(task)]

    def check(self, task: Task) -> None:
        self.model.check(task)

    def save(self, context: Context) -> State:
        return self.model.save(context)

    def load(self, state: State, context: Context) -> None:
        self.model.load(state, context)

    def max_training_rows(self) -> int | None:
        return self.model.max_training_rows() or self.model.row_limit_for_device(1000)

    def max_validation_rows(self) -> int | None:
        return self.model.max_validation_rows()

    @abstractmethod
    def model_training_rows(
        self, training: LabelledRows, context: Context
    ) -> tuple[LabelledRows, Context]:
        """Return the rows and the context for fitting the model that transforms new rows."""

    def _fit_model(self, training: LabelledRows, context: Context) -> Rows:
        """Fit the model, and return the training rows whose labels it has not seen."""
        model_training, model_context = self.model_training_rows(training, context)
        self.model.fit(*model_training, model_context)
        self.notes += self.model.notes
        return training.rows.drop(model_training.rows.index)


def collect_batches(rows: Rows, batches: Iterable[tuple[Any, Any, Any]]) -> Rows:
    """Write batches of outputs, which may come in any order, into one matrix without copies."""
    matrix = None
    for ids, values, _ in batches:
        if not np.isfinite(values).all():
            raise CellError("A model gave a value that is not a number. Use --dtype float32.")
        if matrix is None:
            matrix = np.empty((len(rows), values.size // len(ids)), np.float32)
        matrix[rows.index.get_indexer(pd.Index(ids))] = values.reshape(len(ids), -1)
    return pd.DataFrame(matrix, rows.index, copy=False)
