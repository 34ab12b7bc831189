"""A cell with its data. A job is passed by value, so any process can run it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from harness.data.split import inner_folds
from harness.data.table import RowIds, Rows
from harness.errors import CellError, HarnessError, InputError, failure_reason
from harness.methods.method import Method
from harness.methods.pipeline import Pipeline, PreparedModel, TrainingData
from harness.methods.plugins.code import place_in_user_code
from harness.methods.runtime import Runtime
from harness.methods.step import Context, LabelledRows
from harness.running.dataset import Dataset
from harness.running.grid import Cell
from harness.running.sampling import CellRows
from harness.store.disk import StoreError
from harness.store.records import FitRecord

# What a job yields: its fit, then batches of scores. An error ends it.
Outcome = FitRecord | pd.DataFrame | HarnessError


@dataclass(frozen=True)
class Job:
    pipeline: Pipeline
    data: TrainingData
    context: Context
    test: Rows
    stored: pd.DataFrame | None = None  # The `row` and `member` of scores that are not needed.
    reports_fit: bool = True  # If not, the store has its calibration already.

    def fit(self) -> Pipeline:
        return self.pipeline.fit(self.data, self.context, calibrate=self.reports_fit)

    def prepare(self) -> Iterator[PreparedModel]:
        return self.pipeline.prepare(self.data, self.context)

    def with_runtime(self, runtime: Runtime) -> Job:
        return replace(self, context=replace(self.context, runtime=runtime))

    def run(self) -> Iterator[Outcome]:
        method = self.pipeline.method
        try:
            self.context.runtime.free_memory_for(method.engines, isolated=method.is_isolated)
            yield from self._fit_and_score()
        except Exception as error:  # Whatever a library raises, the other cells go on.
            yield as_harness_error(error)

    def _fit_and_score(self) -> Iterator[Outcome]:
        now = self.context.cache.cost.seconds
        clock = now()
        pipeline = self.fit()
        if self.reports_fit:
            yield pipeline.record
        for member, (rows, scores, tokens) in pipeline.score_batches(self.test, self._stored_rows):
            seconds = (now() - clock) / len(rows)
            clock = now()
            columns = {"row": rows, "member": member, "score": scores}
            yield pd.DataFrame(columns | {"tokens": tokens, "seconds": seconds})

    def _stored_rows(self, member: int) -> RowIds:
        if self.stored is None:
            return self.test.index.to_numpy()[:0]
        return self.stored["row"][self.stored["member"] == member].to_numpy()


def as_harness_error(error: Exception) -> HarnessError:
    """Bad input and a full disk stop a run. Any other error becomes a CellError."""
    if isinstance(error, InputError | StoreError):
        return error
    return CellError(failure_reason(error) + place_in_user_code(error))


def make_pipeline(dataset: Dataset, method: Method) -> Pipeline:
    # Finding personal data takes time on a large table, and only prompts need it.
    return Pipeline(method, dataset.mask if method.reads_text else None)


def method_input(dataset: Dataset, method: Method, rows: RowIds) -> LabelledRows:
    table = dataset.table
    return LabelledRows(method.select(table.features, table.scores).iloc[rows], table.labels[rows])


def make_job(dataset: Dataset, cell: Cell, test: RowIds | None = None) -> Job:
    """The job gets only the labels that the cell may see. `test` replaces its test rows."""
    method = cell.method
    fold = dataset.folds[cell.fold]
    rows = CellRows(dataset, cell)
    context = Context(
        task=dataset.task,
        seed=cell.seed,
        base_rate=fold.base_rate,
        validation=method_input(dataset, method, rows.validation())
        if cell.shots == "all"
        else None,
        unlabelled=fold.unlabelled(method),
        cache=fold.cache,
        runtime=Runtime(),
        known_amounts=dataset.amounts if method.needs_amounts else None,
        history=fold.history if method.needs_history else None,
    )
    if method.learns_features:
        context = replace(context, units=dataset.table.units, private=dataset.private)
    training_rows = rows.training()
    if np.array_equal(
        training_rows, context.unlabelled.index
    ):  # A large table has room for one copy.
        data = TrainingData(LabelledRows(context.unlabelled, dataset.table.labels[training_rows]))
    else:
        data = TrainingData(method_input(dataset, method, training_rows))
    if rows.needs_inner_folds and method.is_calibrated_at(cell.shots):
        data = replace(data, inner_folds=inner_folds(dataset.table, training_rows))
    if note := rows.sampling_note():
        data = replace(data, notes=(note,))
    test_input = method_input(dataset, method, rows.test() if test is None else test)
    return Job(make_pipeline(dataset, method), data, context, test_input.rows)
