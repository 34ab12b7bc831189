"""Delimited text such as CSV: detect a file's encoding and layout, then read it with Arrow."""

import csv
import io
import lzma
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from harness.data.numbers import NumberParser
from harness.data.raw_table import (
    MAX_CELL_CHARACTERS,
    RawTable,
    column_names,
    drop_blanks,
    find_header,
)
from harness.data.task import Task
from harness.errors import InputError

_SEPARATORS = ",;\t|"
_SAMPLE_RECORDS = 1000
_SAMPLE_CHARACTERS = 1 << 20
_BLOCK_BYTES = 4 << 20
_ROWS_PER_CHUNK = 200_000
_MAX_BLOCKS_PER_CHUNK = 8


def open_binary(path: Path) -> IO[bytes]:
    """Open a file, and decompress it if its suffix calls for that."""
    if path.suffix.lower() == ".zip":
        archive = zipfile.ZipFile(path)
        names = [
            name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name
        ]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files. Unpack it and name one.")
        return archive.open(names[0])
    if path.suffix.lower() == ".xz":
        return lzma.open(path)
    return io.BufferedReader(pa.input_stream(str(path)))


def detect_encoding(path: Path) -> str:
    """Detect the encoding from the first block of the file that is not pure ASCII."""
    from bs4 import UnicodeDammit

    with open_binary(path) as file:
        blocks = iter(
            lambda: file.read(_SAMPLE_CHARACTERS) + file.readline(MAX_CELL_CHARACTERS), b""
        )
        sample = next((block for block in blocks if not block.isascii()), b"\n\n")
    # In UTF-16, readline stops one byte before the end of the newline.
    padded = sample.ljust(len(sample) + len(sample) % 2, b"\0")
    return str(UnicodeDammit(padded, user_encodings=["utf-8", "windows-1252"]).original_encoding)


def open_text(path: Path, encoding: str) -> IO[str]:
    return io.TextIOWrapper(open_binary(path), encoding, newline="")


class DelimitedFile:
    """A file whose separator, header line and decimal mark are detected from its first lines.

    `expected_columns` holds names that the header should have.
    """

    def __init__(self, path: Path, task: Task, expected_columns: Collection[str]) -> None:
        self.path = path
        self.encoding = task.encoding or detect_encoding(path)
        with open_text(path, self.encoding) as file:
            head = file.read(_SAMPLE_CHARACTERS).removeprefix("\ufeff")
        if "\0" in head or not head.strip():
            raise ValueError("it holds no text")

        samples = {separator: _parse_head(head, separator) for separator in _SEPARATORS}
        self.separator = max(
            samples, key=lambda separator: _rate_separator(samples[separator][1], expected_columns)
        )
        end_lines, records = samples[self.separator]
        header_index = find_header(records, expected_columns)
        self._header_line = end_lines[header_index]
        self.names = column_names(records[header_index], path.name)

        distinct_cells = set(chain(*records[header_index + 1 :]))
        cells = pd.Series(list(distinct_cells), dtype="str").str.strip()
        mark = task.decimal or NumberParser(cells).likely_decimal_mark()[0]
        # Files with semicolons often come from countries that write decimal commas.
        self.decimal: Any = mark or ("unsure" if self.separator == ";" else None)
        self._label_index = -1
        self._has_short_lines = False

    def read(self, text_columns: Collection[str], label: str) -> RawTable:
        """Read the whole file. The `text_columns` are never parsed as numbers.

        A line that ends before the label becomes an empty row, so later rows keep their ids.
        """
        self._label_index = self.names.index(label) if label in self.names else -1
        with open_binary(self.path) as file:
            options = self._arrow_options(text_columns)
            raw_table = self._to_raw_table(pyarrow.csv.read_csv(file, *options), 0)
        if not self._has_short_lines:
            return raw_table
        was_read = [
            len(record) > self._label_index for _, record in self._records() if _has_values(record)
        ]
        frame = raw_table.frame.set_axis(np.flatnonzero(was_read)).reindex(range(len(was_read)))
        return replace(raw_table, frame=frame)

    def stream(self) -> Iterator[RawTable]:
        """Read the file in chunks, all as text, since one chunk cannot tell a column's type."""
        with open_binary(self.path) as file:
            reader = pyarrow.csv.open_csv(file, *self._arrow_options(self.names))
            first_row = 0
            pending = []
            for batch in chain(reader, [None]):  # None marks the end of the file.
                if batch is not None:
                    pending.append(batch)
                if (
                    batch is None
                    or sum(block.num_rows for block in pending) >= _ROWS_PER_CHUNK
                    or len(pending) >= _MAX_BLOCKS_PER_CHUNK
                ):
                    chunk = self._to_raw_table(
                        pa.Table.from_batches(pending, reader.schema), first_row
                    )
                    first_row += len(chunk.frame)
                    pending = []
                    yield chunk

    def line_number(self, row: int) -> int:
        """Return the line of the file on which a data row begins."""
        lines = (line for line, record in self._records() if _has_values(record))
        return next(islice(lines, row, None), 0)

    def explain_parse_error(self) -> str | None:
        """Find the malformed line that made Arrow fail, and describe it for the user."""
        try:
            for line, record in self._records():
                if record and _is_unclosed_quote(record[-1]):
                    return f"line {line} opens a quote that is never closed"
                ends_before_label = len(record) <= self._label_index and "\n" not in "".join(record)
                if len(record) != len(self.names) and _has_values(record) and not ends_before_label:
                    return (
                        f"line {line} has {len(record)} values and the header has"
                        f" {len(self.names)}. Remove that line, or put quotes around a value that"
                        f" holds {self.separator!r}"
                    )
        except csv.Error:
            return f"a cell has over {MAX_CELL_CHARACTERS:,} characters, or a quote is never closed"
        return None

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each record below the header, with the line on which it begins."""
        with open_text(self.path, self.encoding) as file:
            reader = csv.reader(file, delimiter=self.separator)
            previous_line = 0
            for record in reader:
                if previous_line >= self._header_line:
                    yield previous_line + 1, record
                previous_line = reader.line_num

    def _arrow_options(self, text_columns: Collection[str]) -> tuple[Any, Any, Any]:
        def handle_invalid_row(row: Any) -> str:
            if not row.text.strip(f" \t\x1a{self.separator}"):
                return "skip"
            self._has_short_lines = True
            is_one_line = "\n" not in row.text.strip()  # An open quote swallows the next lines.
            return "skip" if row.actual_columns <= self._label_index and is_one_line else "error"

        is_streaming = text_columns is self.names
        return (
            pyarrow.csv.ReadOptions(
                skip_rows=self._header_line,
                column_names=self.names,
                encoding=self.encoding,
                block_size=_BLOCK_BYTES,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=True,
                invalid_row_handler=handle_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(
                strings_can_be_null=True,
                null_values=[""] if is_streaming else None,  # "NA" may be a real id.
                column_types=dict.fromkeys(text_columns, pa.string()),
                # With a mark that never occurs, Arrow leaves decimals as text for NumberParser.
                decimal_point={"comma": ",", "unsure": "\x01"}.get(self.decimal, "."),
            ),
        )

    def _to_raw_table(self, table: Any, first_row: int) -> RawTable:
        last_cell = table.columns[-1][-1].as_py() if len(table) else None
        if isinstance(last_cell, str) and _is_unclosed_quote(last_cell):
            raise ValueError("a quote is never closed")
        frame = drop_blanks(from_arrow(table))
        frame.index = pd.RangeIndex(first_row, first_row + len(frame))
        name = self.path.name
        notes: tuple[str, ...] = ()
        if self.encoding == "windows-1252":
            notes = (f"{name} is read as Windows-1252 text. If that is wrong, use --encoding.",)
        return RawTable(frame, name, self.decimal, self.line_number, notes)


def from_arrow(table: Any) -> pd.DataFrame:
    """Convert an Arrow table to a DataFrame with nullable integers and booleans.

    One missing value would otherwise turn long account numbers into floats, which lose digits.
    """
    nullable_types = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    frame: pd.DataFrame = table.to_pandas(
        date_as_object=False, split_blocks=True, self_destruct=True, types_mapper=nullable_types.get
    )
    return frame


def _has_values(record: list[str]) -> bool:
    return any(map(str.strip, record))


def _is_unclosed_quote(last_cell: str) -> bool:
    """An unclosed quote turns the rest of the file, with its final newline, into one cell."""
    return last_cell.endswith("\n") and last_cell.count("\n") > 1


def _parse_head(head: str, separator: str) -> tuple[list[int], list[list[str]]]:
    """Return the line on which each of the first records ends, and those records."""
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator)
    end_lines = []
    records = []
    with suppress(csv.Error):  # Another separator may do better.
        for record in islice(reader, _SAMPLE_RECORDS):
            end_lines.append(reader.line_num)
            records.append(record)
    return end_lines or [1], records or [[""]]


def _rate_separator(
    records: list[list[str]], expected_columns: Collection[str]
) -> tuple[bool, bool, float, int]:
    """The right separator reveals an expected column, and gives most records the header's width."""
    header = records[find_header(records, expected_columns)]
    has_expected_column = any(cell.strip() in expected_columns for cell in header)
    widths = Counter(len(record) for record in records if any(record))
    share_as_wide = round(widths[len(header)] / max(1, widths.total()), 1)
    return has_expected_column, len(header) > 1, share_as_wide, len(header)
