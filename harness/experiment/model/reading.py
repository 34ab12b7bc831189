"""Reading new rows as a model's table was read."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from harness.data.columns import ColumnReader
from harness.data.formats import frame_sheet, stream_file
from harness.data.personal import concealed
from harness.data.profile import respelled
from harness.data.table import Rows, read_features
from harness.data.task import Task
from harness.experiment.model.card import Card


@dataclass
class NewRows:
    card: Card
    task: Task  # the card's, with this call's options for the file
    notes: dict[str, None] = field(default_factory=dict)

    def readers(self, data: pd.DataFrame | Path, keep: list[str]) -> Iterator[ColumnReader]:
        """One for each part of the data."""
        habits: dict[str, Any] = {}
        needed = self._needed_columns()
        if isinstance(data, pd.DataFrame):
            sheets: Any = [frame_sheet(data, "the DataFrame")]
        else:
            sheets = stream_file(data, self.task, needed)
        for sheet in sheets:
            sheet.require(needed, "The model was fitted with it.")
            sheet.require(keep, "Check --keep.")
            self.notes |= dict.fromkeys(sheet.notes)
            yield ColumnReader(sheet, self.task, habits, self.card.habits, dict(self.card.clocks))

    def features(self, reader: ColumnReader) -> Rows:
        """Apart from the accounts' past."""
        rows = respelled(read_features(reader, self.task.columns), self.card.profiles)
        return concealed(rows, self.card.concealed)

    def _needed_columns(self) -> list[str]:
        task = self.task
        if task.scores:
            return task.scores
        needed = [name for key, column in task.columns.items() for name in column.inputs(key)]
        if self.card.has_past:
            needed += filter(None, [task.time, task.amount, *task.entities])
        return needed
