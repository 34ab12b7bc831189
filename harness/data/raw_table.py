"""A table as it is stored, and where in its file each row stands."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from harness.config.choices import DecimalMark
from harness.errors import InputError, suggest

MOST_COLUMNS = 5000
LONGEST_CELL = 100_000  # characters
_MOST_TITLES = 50  # lines


@dataclass(frozen=True)
class RawTable:
    """The frame's index is each row's position among the data rows."""

    frame: pd.DataFrame
    place: str  # what messages call it
    decimal: DecimalMark | Literal["unsure"] | None = None  # what its first lines suggest
    line_of: Callable[[int], int] | None = None
    notes: tuple[str, ...] = ()

    def where(self, column: str, row: int) -> str:
        line = f" (line {self.line_of(row)})" if self.line_of else ""
        return f"{self.place}, column '{column}', row {row}{line}"

    def require(self, names: Sequence[str], way_out: str) -> None:
        for name in names:
            if name not in self.frame:
                hint = suggest(name, self.frame.columns)
                raise InputError(f"{self.place} has no column '{name}'. {hint} {way_out}")


def column_names(header: Sequence[Any], place: str) -> list[str]:
    if len(header) > MOST_COLUMNS:
        raise InputError(
            f"{place} has {len(header):,} columns, and the limit is {MOST_COLUMNS:,}. Remove some."
        )
    names = pd.Index([str(name).strip() or f"Unnamed: {at}" for at, name in enumerate(header)])
    if names.has_duplicates:
        raise InputError(
            f"{place} has two columns named '{names[names.duplicated()][0]}'. Rename one."
        )
    return names.tolist()


def header_among(records: Sequence[Sequence[str]], wanted: Collection[str]) -> int:
    """Titles may stand above it. It is the first record that is about as full as the fullest."""
    filled = [sum(bool(cell.strip()) for cell in record) for record in records[:_MOST_TITLES]]
    full = [at for at, count in enumerate(filled) if count > max(filled) / 2]
    named = [at for at in full if any(cell.strip() in wanted for cell in records[at])]
    return (named or full or [0])[0]


def without_blanks(frame: pd.DataFrame) -> pd.DataFrame:
    """Spreadsheets save empty rows and nameless empty columns, which are no data."""
    blank = frame.index
    for key in sorted(frame, key=lambda key: frame[key].dtype.kind == "O"):  # text is slower
        own = frame[key] if len(blank) == len(frame) else frame[key].loc[blank]
        if not len(blank := own.index[_is_blank(own)]):
            break
    unnamed = [key for key in frame if str(key).startswith("Unnamed: ")]
    frame = frame.drop(columns=[key for key in unnamed if _is_blank(frame[key]).all()])
    return frame.drop(blank) if len(blank) else frame


def _is_blank(values: pd.Series) -> pd.Series:
    if values.dtype.kind != "O":
        return values.isna()
    return values.isna() | (values.astype("str").str.strip() == "")
