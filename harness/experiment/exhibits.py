"""Prompts and rows for a report. A run's folder holds neither, so its table is read again."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from harness.errors import HarnessError
from harness.experiment.bench import Bench
from harness.experiment.grid import Cell, expand, with_twins
from harness.experiment.request import Request
from harness.files import validate
from harness.methods.causal import CausalReader
from harness.methods.learners.encoder import Encoder
from harness.methods.reader import Reader
from harness.prompts.cells import describe_columns, to_rows
from harness.store.folder import Store
from harness.store.records import Entry, Run


@dataclass
class Exhibits:
    """Only a table and templates that still give a cell's key are shown for it."""

    store: Store
    data: pd.DataFrame | Path | None
    problems: dict[str, None] = field(default_factory=dict)
    _cells: dict[str, tuple[Bench, Cell]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._unread = list(self.store.index().runs)
        if not self._unread:
            self.problems["This folder does not record its runs. Run their commands again."] = None
        self._last: tuple[Cell | None, tuple[Any, Any]] = None, (None, None)

    def prompt(self, entry: Entry) -> tuple[int, str] | None:
        """For the first test fraud."""
        if not (found := self._find(entry)):
            return None
        ((row, asked),) = found[0].chosen([])
        reader, _ = self._reader(*found, row)
        if isinstance(reader, CausalReader):
            return row, reader.prompter(asked, 0).text(asked)
        return row, reader.texts(asked)[0]

    def rows(self, entry: Entry, rows: list[int]) -> list[dict[str, str]]:
        """Masked, as a prompt would have them."""
        if not rows or not (found := self._find(entry)):
            return []
        bench = found[0]
        features = bench.mask.apply(bench.table.features.iloc[rows])
        columns = describe_columns(bench.task, list(features.columns), features)
        return [
            {cell.column.key: cell.text for cell in row} for row in to_rows(features, columns, None)
        ]

    def weights(self, entry: Entry, row: int) -> pd.DataFrame | None:
        """Those of an encoder that is stored already."""
        if not (found := self._find(entry)):
            return None
        encoder, context = self._reader(*found, row)
        stored = context.cache.slot(encoder.key, "weights.safetensors").exists()
        if (
            not stored
            or not isinstance(encoder, Encoder)
            or encoder.settings.pooling != "attention"
        ):
            return None
        try:
            return encoder.column_weights(found[0].chosen([row])[0][1], context)
        except HarnessError as error:
            self.problems[str(error)] = None
            return None

    def _reader(self, bench: Bench, cell: Cell, row: int) -> tuple[Any, Any]:
        cell = bench.testing(cell, row)
        if self._last[0] != cell:
            job = bench.job(cell)
            assert isinstance(job.learner, Reader)
            job.learner.prepare(*job.train, job.context)
            self._last = cell, (job.learner, job.context)
        return self._last[1]

    def _find(self, entry: Entry) -> tuple[Bench, Cell] | None:
        while entry.key not in self._cells and self._unread:
            try:
                self._read(self._unread.pop())
            except HarnessError as error:
                self.problems[str(error)] = None
        if entry.key not in self._cells and not self.problems:
            self.problems["The table, a template or a model is not as it was in the run."] = None
        return self._cells.get(entry.key)

    def _read(self, run: Run) -> None:
        values = (
            run.request
            | {"out": self.store.folder}
            | ({} if self.data is None else {"data": self.data})
        )
        request = validate(Request, values, "The stored run").without_private()
        if self.data is not None and request.names_a_file():
            request = request.model_copy(update={"task": None})
        if request.task is None and request.data is None:
            raise HarnessError("The run's table was a DataFrame. Give it as `data`.")
        bench = Bench(request)
        for cell in with_twins(expand(request), bench.most_training_rows):
            self._cells.setdefault(bench.entry(cell).key, (bench, cell))
