"""A table before its columns are parsed, with what error messages need to point into its file."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from harness.config.choices import DecimalMark
from harness.errors import InputError, suggest

MAX_COLUMNS = 5000
MAX_CELL_CHARACTERS = 100_000
_MAX_TITLE_LINES = 50


@dataclass(frozen=True)
class RawTable:
    """A table as it was read. The frame's index is each row's position among the data rows."""

    frame: pd.DataFrame
    name: str  # Messages call the table by this name.
    decimal: DecimalMark | Literal["unsure"] | None = None  # It is guessed from the first lines.
    line_number: Callable[[int], int] | None = None  # It maps a row to its line in the file.
    notes: tuple[str, ...] = ()

    def locate(self, column: str, row: int) -> str:
        """Describe where a cell is, for the start of a message."""
        line = f" (line {self.line_number(row)})" if self.line_number else ""
        return f"{self.name}, column '{column}', row {row}{line}"

    def require(self, columns: Sequence[str], advice: str) -> None:
        """Raise an error that ends with `advice` if one of these columns is missing."""
        for column in columns:
            if column not in self.frame:
                hint = suggest(column, self.frame.columns)
                raise InputError(f"{self.name} has no column '{column}'. {hint} {advice}")


def column_names(header: Sequence[Any], table_name: str) -> list[str]:
    """Turn a header into column names. Reject duplicate names and too many columns."""
    if len(header) > MAX_COLUMNS:
        raise InputError(
            f"{table_name} has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}."
            " Remove some."
        )
    names = pd.Index(
        [str(cell).strip() or f"Unnamed: {index}" for index, cell in enumerate(header)]
    )
    if names.has_duplicates:
        raise InputError(
            f"{table_name} has two columns named '{names[names.duplicated()][0]}'. Rename one."
        )
    return names.tolist()


def find_header(records: Sequence[Sequence[str]], expected_columns: Collection[str]) -> int:
    """Return the index of the header, which may have title lines above it.

    It is the first record with over half as many values as the fullest one. A record that names
    an expected column is preferred.
    """
    counts = [sum(bool(cell.strip()) for cell in record) for record in records[:_MAX_TITLE_LINES]]
    candidates = [index for index, count in enumerate(counts) if count > max(counts) / 2]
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
