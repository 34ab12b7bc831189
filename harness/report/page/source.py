"""The rows and prompts behind a stored cell. A run folder holds neither, so they are made again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from harness.config.experiment import Experiment, parse_options
from harness.data.table import Rows
from harness.errors import HarnessError
from harness.methods.configure import with_built_in_methods_only
from harness.methods.pipeline import PreparedModel
from harness.progress import logger
from harness.running.dataset import Dataset
from harness.running.folder import without_private
from harness.running.grid import Cell, expand
from harness.running.job import make_job
from harness.running.keys import cell_record
from harness.running.tasks import is_data_file
from harness.store.folder import Store
from harness.store.records import CellRecord, RunRecord

_NO_FRAME = "The run's table was a DataFrame. Give it as `data`."
_OTHER_TABLE = "The table is not as it was in the run."
_OTHER_PROMPT = "A template, a model or the list of personal columns is not as it was in the run."
_NEEDS_VALUES = "A template computes with a column that this page masks."
_UNREADABLE = "The table, a template or a model cannot be used. `harness report` prints the cause."


class ExampleSource:
    """It uses a table or a template only if that still gives the cell's stored key.

    `problems` collects the reasons why some examples cannot be shown.
    """

    def __init__(
        self, store: Store, data: pd.DataFrame | Path | None, problems: dict[str, None]
    ) -> None:
        self._store = store
        self._data = data
        self._problems = problems
        index = store.index()
        self._tasks = index.tasks
        self._unread_runs = list(index.runs)
        self._datasets: dict[str, Dataset] = {}  # By the key of the data and its split.
        self._cells: dict[str, tuple[Dataset, Cell]] = {}
        self._logged_errors: set[str] = set()
        self._prepared: dict[tuple[str, int], PreparedModel] = {}

    def dataset(self, record: CellRecord) -> Dataset | None:
        """A dataset with the cell's rows, from whichever run has one."""
        key = self._tasks[record.task].key
        self._read_runs_until(lambda: key in self._datasets, _OTHER_TABLE)
        return self._datasets.get(key)

    def prompt(
        self, record: CellRecord, redact: Callable[[list[int]], Rows]
    ) -> tuple[int, str] | None:
        """The first test fraud and its prompt, with the run's shots and values from `redact`."""
        if not self._has_cell(record):
            return None
        dataset, _ = self._cells[record.key]
        row_id = int(dataset.test.fraud[0])
        with self._noting_errors():
            model = self._prepare(record, row_id).model
            try:
                return row_id, model.example_text(_masked_row(dataset, row_id), redact)
            except HarnessError:  # The template worked in the run, on the real values.
                self._problems[_NEEDS_VALUES] = None
        return None

    def weights(self, record: CellRecord, row_id: int) -> pd.DataFrame | None:
        """Each `column` and its `weight`, if the model has such weights and is stored."""
        if not self._has_cell(record):
            return None
        dataset, _ = self._cells[record.key]
        with self._noting_errors():
            model, context, _ = self._prepare(record, row_id)
            weights = model.stored_column_weights(_masked_row(dataset, row_id), context)
            return None if weights is None else weights[["column", "weight"]]
        return None

    def _prepare(self, record: CellRecord, row_id: int) -> PreparedModel:
        dataset, cell = self._cells[record.key]
        fold = dataset.fold_testing(row_id)
        if (record.key, fold) not in self._prepared:  # Only one is kept, as it may hold weights.
            job = make_job(dataset, cell.in_fold(fold))
            self._prepared = {(record.key, fold): next(job.prepare())}
        return self._prepared[record.key, fold]

    def _has_cell(self, record: CellRecord) -> bool:
        self._read_runs_until(lambda: record.key in self._cells, _OTHER_PROMPT)
        return record.key in self._cells

    def _read_runs_until(self, is_found: Callable[[], bool], problem: str) -> None:
        while not is_found() and self._unread_runs:
            with self._noting_errors():
                self._read_run(self._unread_runs.pop())
        if not is_found() and not self._problems:
            self._problems[problem] = None

    def _read_run(self, run: RunRecord) -> None:
        """A stored run may name a server or a plugin, and a report must use neither."""
        values: dict[str, Any] = run.request | {"out": self._store.folder}
        if self._data is not None:
            values["data"] = self._data
            if is_data_file(values.get("task")):
                del values["task"]
        experiment = parse_options(Experiment, values, "The stored run")
        experiment = with_built_in_methods_only(without_private(experiment))
        if experiment.task is None and experiment.data is None:
            self._problems[_NO_FRAME] = None
            return
        dataset = Dataset(experiment)
        self._datasets.setdefault(dataset.record.key, dataset)
        for cell in expand(experiment):
            if cell.method.reads_text:
                self._cells.setdefault(cell_record(dataset, cell).key, (dataset, cell))

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        """An error may quote the table, so it goes to the terminal and stays off the page."""
        try:
            yield
        except HarnessError as error:
            self._problems[_UNREADABLE] = None
            if str(error) not in self._logged_errors:
                self._logged_errors.add(str(error))
                logger.warning(f"The report leaves out some prompts or rows: {error}")


def _masked_row(dataset: Dataset, row_id: int) -> Rows:
    return dataset.mask.apply(dataset.table.features.iloc[[row_id]])
