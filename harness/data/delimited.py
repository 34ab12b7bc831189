"""Delimited text such as CSV: detect a file's layout, then read it with Arrow."""

import csv
import io
from collections import Counter
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from harness.data.arrow_columns import to_series
from harness.data.cell_types import parse_texts
from harness.data.numbers import NumberParser
from harness.data.raw_table import (
    MAX_CELL_CHARACTERS,
    RawTable,
    drop_blanks,
    find_header,
    name_columns,
)
from harness.data.task import Task
from harness.data.text_files import TextFile

_SEPARATORS = ",;\t|"
_SAMPLE_RECORDS = 1000
_SAMPLE_CHARACTERS = 1 << 20
_BLOCK_BYTES = 4 << 20
_ROWS_PER_CHUNK = 200_000
_MAX_BLOCKS_PER_CHUNK = 8


class DelimitedFile:
    """A file whose separator, header line and decimal mark are detected from its first lines.

    `expected_columns` holds names that the header should have.
    """

    def __init__(self, file: TextFile, task: Task, expected_columns: Collection[str]) -> None:
        self.file = file
        with file.open() as text:
            head = text.read(_SAMPLE_CHARACTERS).removeprefix("\ufeff")
        if "\0" in head:
            line = head.count("\n", 0, head.index("\0")) + 1
            raise ValueError(f"line {line} has a NUL character, which does not belong in text")
        if not head.strip():
            raise ValueError("it holds no text")

        samples = {separator: _parse_head(head, separator) for separator in _SEPARATORS}
        self.separator = max(
            samples, key=lambda separator: _rate_separator(samples[separator][1], expected_columns)
        )
        end_lines, records = samples[self.separator]
        header_index = find_header(records, expected_columns)
        self._header_line = end_lines[header_index]
        self.names, self._notes = name_columns(records[header_index], file.path.name)

        distinct_cells = set(chain(*records[header_index + 1 :]))
        cells = pd.Series(list(distinct_cells), dtype="str").str.strip()
        mark = task.decimal or NumberParser(cells).likely_decimal_mark()[0]
        # Files with semicolons often come from countries that write decimal commas.
        self.decimal: Any = mark or ("unsure" if self.separator == ";" else None)
        self._label_index = -1
        self._has_skipped_lines = False
        self._is_streaming = False

    def read(self, text_columns: Collection[str], label: str) -> RawTable:
        """Read the whole file. The `text_columns` are never parsed as numbers.

        A line that ends before the label becomes an empty row, so later rows keep their ids.
        """
        self._label_index = self.names.index(label) if label in self.names else -1
        with self.file.open_binary() as file:
            columns = self._columns(pyarrow.csv.read_csv(file, *self._arrow_options()))

        def convert(name: str) -> pd.Series:
            texts = columns.pop(name)  # This frees the text of each column once it is parsed.
            return to_series(texts if name in text_columns else parse_texts(texts, self.decimal))

        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            raw_table = self._to_raw_table(list(pool.map(convert, self.names)), 0)
        if not self._has_skipped_lines:
            return raw_table
        was_read = [
            len(record) > self._label_index for _, record in self._records() if _has_values(record)
        ]
        frame = raw_table.frame.set_axis(np.flatnonzero(was_read)).reindex(range(len(was_read)))
        return replace(raw_table, frame=frame)

    def stream(self) -> Iterator[RawTable]:
        """Read the file in chunks, all as text, since one chunk cannot tell a column's type.

        A line with too many or too few values becomes an empty row, which is marked as bad.
        """
        self._is_streaming = True
        first_row = 0
        for table, is_last in self._stream_tables():
            chunk = self._to_raw_table(
                list(map(to_series, self._columns(table).values())), first_row
            )
            if self._has_skipped_lines:
                chunk = self._with_malformed_rows(chunk, first_row, is_last)
            first_row += len(chunk.frame)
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
                    return self._describe_malformed(line, record)
        except csv.Error:
            return f"a cell has over {MAX_CELL_CHARACTERS:,} characters, or a quote is never closed"
        return None

    def _describe_malformed(self, line: int, record: list[str]) -> str:
        return (
            f"line {line} has {len(record)} values and the header has {len(self.names)}. Remove"
            f" that line, or put quotes around a value that holds {self.separator!r}"
        )

    def _stream_tables(self) -> Iterator[tuple[Any, bool]]:
        """Yield each chunk as an Arrow table, and whether it is the last."""
        with self.file.open_binary() as file:
            reader = pyarrow.csv.open_csv(file, *self._arrow_options())
            pending = []
            for batch in reader:
                pending.append(batch)
                row_count = sum(block.num_rows for block in pending)
                if row_count >= _ROWS_PER_CHUNK or len(pending) >= _MAX_BLOCKS_PER_CHUNK:
                    yield pa.Table.from_batches(pending, reader.schema), False
                    pending = []
            yield pa.Table.from_batches(pending, reader.schema), True

    @cached_property
    def _malformed(self) -> dict[int, str]:
        """The message on each row that has the wrong number of values."""
        records = (entry for entry in self._records() if _has_values(entry[1]))
        return {
            row: f"{self.file.path.name}: {self._describe_malformed(line, record)}."
            for row, (line, record) in enumerate(records)
            if len(record) != len(self.names)
        }

    def _with_malformed_rows(self, chunk: RawTable, first_row: int, is_last: bool) -> RawTable:
        later = [row for row in self._malformed if row >= first_row]
        candidates = pd.RangeIndex(first_row, first_row + len(chunk.frame) + len(later))
        ids = candidates.difference(later)[: len(chunk.frame)]
        rows = (
            candidates if is_last else pd.RangeIndex(first_row, max(ids, default=first_row - 1) + 1)
        )
        malformed = {row: self._malformed[row] for row in later if row in rows}
        return replace(chunk, frame=chunk.frame.set_axis(ids).reindex(rows), malformed=malformed)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each record below the header, with the line on which it begins."""
        with self.file.open() as file:
            reader = csv.reader(file, delimiter=self.separator)
            previous_line = 0
            for record in reader:
                if previous_line >= self._header_line:
                    yield previous_line + 1, record
                previous_line = reader.line_num

    def _arrow_options(self) -> tuple[Any, Any, Any]:
        def handle_invalid_row(row: Any) -> str:
            if not row.text.strip(f" \t\x1a{self.separator}"):
                return "skip"
            self._has_skipped_lines = True
            is_one_line = "\n" not in row.text.strip()  # An open quote swallows the next lines.
            can_skip = self._is_streaming or row.actual_columns <= self._label_index
            return "skip" if can_skip and is_one_line else "error"

        return (
            pyarrow.csv.ReadOptions(
                skip_rows=self._header_line,
                column_names=self.names,
                encoding=self.file.encoding,
                block_size=_BLOCK_BYTES,
                use_threads=not self._is_streaming,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=True,
                invalid_row_handler=handle_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(
                strings_can_be_null=True,
                null_values=[""],  # "NA" may be a region or an id.
                # Arrow's own choice of types would drop leading zeros, digits and offsets.
                column_types=dict.fromkeys(self.names, pa.string()),
            ),
        )

    def _columns(self, table: Any) -> dict[str, Any]:
        last_cell = table.columns[-1][-1].as_py() if len(table) else None
        if last_cell and _is_unclosed_quote(last_cell):
            raise ValueError("a quote is never closed")
        return dict(zip(self.names, table.columns, strict=True))

    def _to_raw_table(self, columns: list[pd.Series], first_row: int) -> RawTable:
        frame = drop_blanks(pd.DataFrame(dict(zip(self.names, columns, strict=True)), copy=False))
        frame.index = pd.RangeIndex(first_row, first_row + len(frame))
        return RawTable(frame, self.file.path.name, self.decimal, self.line_number, self._notes)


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
