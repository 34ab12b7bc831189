"""A stored cell's table and prompts. A run's folder holds neither, so the table is read again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from harness.data.table import Rows
from harness.errors import HarnessError
from harness.files import validate
from harness.methods.text.causal import CausalModel
from harness.methods.text.encoder import Encoder
from harness.methods.text.model import TextModel
from harness.progress import say
from harness.prompts.prompter import Prompter
from harness.running.dataset import Dataset
from harness.running.experiment import Experiment
from harness.running.grid import Cell, expand, with_twins
from harness.store.folder import Store
from harness.store.records import CellRecord, RunRecord

_NO_RUNS = "This folder does not record its runs. Run their commands again."
_NO_FRAME = "The run's table was a DataFrame. Give it as `data`."
_OTHER_TABLE = "The table is not as it was in the run."
_OTHER_PROMPT = "A template, a model or the list of personal columns is not as it was in the run."
_NEEDS_VALUES = "A template computes with a column that this page masks."
_UNREADABLE = "The table, a template or a model cannot be used. `harness report` prints the cause."


@dataclass
class ExampleSource:
    """Only a table and templates that still give a cell's key are shown for it."""

    store: Store
    data: pd.DataFrame | Path | None
    problems: dict[str, None] = field(default_factory=dict)
    _benches: dict[str, Dataset] = field(default_factory=dict)  # by the key of the data and split
    _cells: dict[str, tuple[Dataset, Cell]] = field(default_factory=dict)
    _causes: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        index = self.store.index()
        self._tasks = index.tasks
        self._unread = list(index.runs)
        if not self._unread:
            self.problems[_NO_RUNS] = None
        self._last: tuple[Any, tuple[Any, Any]] = None, (None, None)

    def bench(self, entry: CellRecord) -> Dataset | None:
        """One with the cell's rows, from whichever run."""
        key = self._tasks[entry.task].key
        self._read_until(lambda: key in self._benches, _OTHER_TABLE)
        return self._benches.get(key)

    def prompt(
        self, entry: CellRecord, masked: Callable[[list[int]], Rows]
    ) -> tuple[int, str] | None:
        """For the first test fraud, with the run's shots and columns, and values from `masked`."""
        if not (found := self._find(entry)):
            return None
        bench, cell = found
        with self._noting_errors():
            ((row, asked),) = bench.chosen([])
            reader, _ = self._reader(bench, cell, row)
            shown = masked([row])
            try:
                if not isinstance(reader, CausalModel):
                    return row, reader.texts(shown)[0]
                used = reader.prompter(asked, 0)
                shots, labels = masked(used.shot_rows), bench.table.labels[used.shot_rows]
                return row, Prompter(used.wording, used.tokens, shots, labels, shown).text(shown)
            except HarnessError:  # it worked in the run, on the real values
                self.problems[_NEEDS_VALUES] = None
        return None

    def weights(self, entry: CellRecord, row: int) -> pd.DataFrame | None:
        """Each `column` and its `weight`, from an encoder that is stored already."""
        if not (found := self._find(entry)):
            return None
        with self._noting_errors():
            encoder, context = self._reader(*found, row)
            stored = context.cache.slot(encoder.key, "weights.safetensors").exists()
            if stored and isinstance(encoder, Encoder) and encoder.settings.pooling == "attention":
                ((_, asked),) = found[0].chosen([row])
                return encoder.column_weights(asked, context)[["column", "weight"]]
        return None

    def _reader(self, bench: Dataset, cell: Cell, row: int) -> tuple[Any, Any]:
        cell = bench.testing(cell, row)
        if self._last[0] != (bench, cell):
            job = bench.job(cell)
            assert isinstance(job.learner, TextModel)
            job.learner.prepare(*job.train, job.context)
            self._last = (bench, cell), (job.learner, job.context)
        return self._last[1]

    def _find(self, entry: CellRecord) -> tuple[Dataset, Cell] | None:
        self._read_until(lambda: entry.key in self._cells, _OTHER_PROMPT)
        return self._cells.get(entry.key)

    def _read_until(self, found: Callable[[], bool], problem: str) -> None:
        while not found() and self._unread:
            with self._noting_errors():
                self._read(self._unread.pop())
        if not found() and not self.problems:
            self.problems[problem] = None

    def _read(self, run: RunRecord) -> None:
        values = (
            run.request
            | {"out": self.store.folder}
            | ({} if self.data is None else {"data": self.data})
        )
        request = validate(Experiment, values, "The stored run").without_private()
        if self.data is not None and request.names_a_file():
            request = request.model_copy(update={"task": None})
        if request.task is None and request.data is None:
            self.problems[_NO_FRAME] = None
            return
        bench = Dataset(request)
        self._benches.setdefault(bench.record.key, bench)
        for cell in with_twins(expand(request), bench.most_training_rows):
            self._cells.setdefault(bench.entry(cell).key, (bench, cell))

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        """An error may quote a cell, so it goes to the terminal and stays off the page."""
        try:
            yield
        except HarnessError as error:
            self.problems[_UNREADABLE] = None
            if str(error) not in self._causes:
                self._causes.add(str(error))
                say(f"The report leaves out some prompts or rows: {error}")
