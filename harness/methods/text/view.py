"""What the views that come from a language model have in common."""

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
    slow = True
    reads_text = True
    source: ClassVar[str]  # the learner whose settings and model it takes
    fixed: ClassVar[dict[str, Any]] = {}  # that learner's settings which it cannot follow

    def __init__(self, new_model: Callable[[], TextModel]) -> None:
        super().__init__()
        self.new_model, self.model = new_model, new_model()

    @classmethod
    def adapt(cls, settings: Any) -> Any:
        """Its source's settings, as this view takes them."""
        return settings.model_copy(update=cls.fixed)

    def identity(self, task: Task) -> Any:
        return [self.model.version, self.model.identity(task)]

    def save(self, context: Context) -> State:
        return self.model.save(context)

    def load(self, state: State, context: Context) -> None:
        self.model.load(state, context)

    def max_training_rows(self) -> int | None:
        return self.model.max_training_rows() or self.model.rows_to_afford(1000)

    def max_validation_rows(self) -> int | None:
        return self.model.max_validation_rows()

    @abstractmethod
    def model_training_rows(
        self, training: LabelledRows, context: Context
    ) -> tuple[LabelledRows, Context]:
        """What the reader of new rows learns from."""

    def _teach(self, training: LabelledRows, context: Context) -> Rows:
        """Returns the training rows whose labels the reader has not seen."""
        taught, own_context = self.model_training_rows(training, context)
        self.model.fit(*taught, own_context)
        self.notes += self.model.notes
        return training.rows.drop(taught.rows.index)


def gathered(rows: Rows, batches: Iterable[tuple[Any, Any, Any]]) -> Rows:
    """Batches in any order, written straight into the one matrix."""
    matrix = None
    for ids, values, _ in batches:
        if not np.isfinite(values).all():
            raise CellError("A model gave a value that is not a number. Use --dtype float32.")
        if matrix is None:
            matrix = np.empty((len(rows), values.size // len(ids)), np.float32)
        matrix[rows.index.get_indexer(pd.Index(ids))] = values.reshape(len(ids), -1)
    return pd.DataFrame(matrix, rows.index, copy=False)
