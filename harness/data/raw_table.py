"""A table before its columns are parsed, with what error messages need to point into its file."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Literal

import numpy as np
import pandas as pd

from harness.config.choices import DecimalMark
from harness.errors import InputError, suggest

MAX_COLUMNS = 5000
MAX_CELL_CHARACTERS = 100_000
_MAX_TITLE_LINES = 50
_MAX_NAMES_SHOWN = 5


@dataclass(frozen=True)
class RawTable:
    """A table as it was read. The frame's index is each row's position among the data rows."""

    frame: pd.DataFrame
    name: str  # Messages call the table by this name.
    decimal: DecimalMark | Literal["unsure"] | None = None  # It is guessed from the first lines.
    line_number: Callable[[int], int] | None = None  # It maps a row to its line in the file.
    notes: tuple[str, ...] = ()
    encoding_doubt: str = ""  # The note on a guessed encoding, which may have garbled the names.
    malformed: dict[int, str] = field(default_factory=dict)  # Messages on rows that are left empty.

    def locate(self, column: str, row: int) -> str:
        """Describe where a cell is, for the start of a message."""
        line = f" (line {self.line_number(row)})" if self.line_number else ""
        return f"{self.name}, column '{column}', row {row}{line}"

    def require(self, columns: Sequence[str], advice: str) -> None:
        """Raise an error that ends with `advice` if one of these columns is missing."""
        for column in columns:
            if column not in self.frame:
                hint = suggest(column, self.frame.columns)
                message = f"{self.name} has no column '{column}'. {hint} {advice}"
                raise InputError(f"{message} {self.encoding_doubt}".rstrip())


def name_columns(header: Sequence[str], table_name: str) -> tuple[list[str], tuple[str, ...]]:
    """Turn a header into unique column names, with a note on those that had to be numbered."""
    if len(header) > MAX_COLUMNS:
        raise InputError(
            f"{table_name} has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}."
            " Remove some."
        )
    names = [cell.strip() or f"Unnamed: {index}" for index, cell in enumerate(header)]
    taken = set(names)
    renamed = []
    for index in np.flatnonzero(pd.Index(names).duplicated()):
        name = names[index]
        numbered = (f"{name}_{number}" for number in count(2))
        names[index] = next(candidate for candidate in numbered if candidate not in taken)
        taken.add(names[index])
        renamed.append(f"'{name}' is read as '{names[index]}'")
    if not renamed:
        return names, ()
    listed = ", ".join(renamed[:_MAX_NAMES_SHOWN])
    if len(renamed) > _MAX_NAMES_SHOWN:
        listed += f", and so on for {len(renamed) - _MAX_NAMES_SHOWN} more"
    return names, (f"{table_name} repeats column names, so the later ones are numbered: {listed}.",)


def find_header(records: Sequence[Sequence[str]], expected_columns: Collection[str]) -> int:
    """Return the index of the header, which may have title lines above it.

    It is the first record with over half as many values as the fullest one. A record that names
    an expected column is preferred.
    """
    counts = [sum(bool(cell.strip()) for cell in record) for record in records[:_MAX_TITLE_LINES]]
    candidates = [index for index, filled in enumerate(counts) if filled > max(counts) / 2]
    preferred = [
        index
        for index in candidates
        if any(cell.strip() in expected_columns for cell in records[index])
    ]
    return (preferred or candidates or [0])[0]


def drop_blanks(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the empty rows and the unnamed empty columns that spreadsheets save."""
    blank_rows = frame.index
    # Text columns are slower to check, so they come last, when few candidates are left.
    for key in sorted(frame, key=lambda key: frame[key].dtype.kind == "O"):
        values = frame[key] if len(blank_rows) == len(frame) else frame[key].loc[blank_rows]
        blank_rows = values.index[_is_blank(values)]
        if not len(blank_rows):
            break
    unnamed = [key for key in frame if str(key).startswith("Unnamed: ")]
    frame = frame.drop(columns=[key for key in unnamed if _is_blank(frame[key]).all()])
    return frame.drop(blank_rows) if len(blank_rows) else frame


def _is_blank(values: pd.Series) -> pd.Series:
    if values.dtype.kind != "O":
        return values.isna()
    return values.isna() | (values.astype("str").str.strip() == "")
