"""A table's cells while they are parsed: their distinct values, and what to say about them."""

from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from harness.data.raw_table import MAX_CELL_CHARACTERS, RawTable
from harness.data.task import Column, Task
from harness.data.words import FactorizedColumn
from harness.errors import InputError

# Models of version 1 saw times with a zone in UTC, saw nested records as one text, and told
# the account +1 from the account 1, and a full-width letter from an ordinary one.
READING_VERSION = 2

# These stand for a missing value among numbers or dates. In a text column they are kept.
_PLACEHOLDER = r"(?i)[-?.\x{2013}\x{2014}]+|n/?a|nan|nat|null|none|#[a-z/0]+[!?]?"


@dataclass
class Cells:
    """What the parsers of numbers, times and categories share."""

    raw_table: RawTable
    task: Task
    # How each column is written: its decimal mark, its date order, the padding of its codes.
    habits: dict[str, Any] = field(default_factory=dict)
    # The habits of the table that a saved model was fitted on, if these are new rows for one.
    fitted_habits: dict[str, Any] | None = None
    version: int = READING_VERSION
    # Messages for the user. The dict serves as an ordered set.
    notes: dict[str, None] = field(default_factory=dict)
    # In new rows, a bad cell costs only its row. These are the rows, by the message on them.
    bad_rows: dict[str, NDArray[np.int64]] = field(default_factory=dict)
    # The columns whose date order was ambiguous, and was taken from `fitted_habits`.
    guessed_orders: set[str] = field(default_factory=set)
    _factorized: dict[str, FactorizedColumn] = field(default_factory=dict)

    @property
    def frame(self) -> pd.DataFrame:
        return self.raw_table.frame

    @property
    def is_for_a_model(self) -> bool:
        return self.fitted_habits is not None

    def fitted_habit(self, name: str) -> Any:
        return (self.fitted_habits or {}).get(name)

    def note(self, sentence: str) -> None:
        self.notes[sentence] = None

    def factorize(self, key: str) -> FactorizedColumn:
        """Return a column as its distinct values. The result is cached."""
        if key in self._factorized:
            return self._factorized[key]
        values = self.frame[key]
        if values.dtype == object and types.infer_dtype(values) == "bytes":
            raise InputError(
                f"Column '{key}' of {self.raw_table.name} is not UTF-8 text. Name its encoding"
                " with --encoding, or save it as UTF-8."
            )
        column = self._factorized[key] = FactorizedColumn.of(values, plain_forms=self.version > 1)
        too_long = column.uniques[column.uniques.str.len() > MAX_CELL_CHARACTERS]
        if len(too_long):
            problem = f"has over {MAX_CELL_CHARACTERS:,} characters"
            self.reject_cells(key, too_long, f"{problem}{self.advice(f'. Use --drop {key}')}")
        return column

    def advice(self, text: str) -> str:
        """Leave out advice on a column's role, which a saved model has fixed."""
        return "" if self.is_for_a_model else text

    def text_advice(self, key: str) -> str:
        """Suggest --text, unless something has fixed the column's format."""
        task = self.task
        is_fixed = key in (task.time, *task.role) or task.columns.get(key, Column()).format
        return "" if is_fixed else self.advice(f", or use --text {key}")

    def describe(self, key: str, texts: pd.Series) -> str:
        """Give the location and the content of the first cell that holds one of these values."""
        codes, uniques = self.factorize(key)
        positions = np.flatnonzero(np.isin(codes, texts.index))
        location = self.raw_table.locate(key, self.frame.index[positions[0]])
        others = f", one of {len(positions):,} such cells" if len(positions) > 1 else ""
        content = uniques[codes[positions[0]]]
        return f"{location}{others}: {content[:60]!r}"

    def texts_in(self, key: str, rows: pd.Series) -> pd.Series:
        """Return the distinct values of the rows that a mask selects."""
        codes, uniques = self.factorize(key)
        return uniques[uniques.index.isin(codes[rows.to_numpy()])]

    def reject(self, key: str, texts: pd.Series, problem: str) -> NoReturn:
        """Stop, since these values put the whole column in doubt."""
        raise InputError(f"{self.describe(key, texts)} {problem}.")

    def reject_cells(self, key: str, texts: pd.Series, problem: str) -> None:
        """Stop a run. In new rows for a model, set aside only the rows that hold these values."""
        if not self.is_for_a_model:
            self.reject(key, texts, problem)
        is_bad = np.isin(self.factorize(key).codes, texts.index)
        message = f"{self.describe(key, texts)} {problem}."
        self.bad_rows[message] = self.frame.index.to_numpy()[is_bad]


def drop_placeholders(texts: pd.Series) -> pd.Series:
    return texts[~texts.str.fullmatch(_PLACEHOLDER)]
