"""CSV and its kin: finding out how a file is laid out, and having Arrow read it."""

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
    LONGEST_CELL,
    RawTable,
    column_names,
    header_among,
    without_blanks,
)
from harness.data.task import Task
from harness.errors import InputError

_SEPARATORS = ",;\t|"
_FIRST_RECORDS = 1000
_FIRST_CHARACTERS = 1 << 20
_BLOCK_BYTES = 4 << 20
_ROWS_A_PART = 200_000


def opened(path: Path) -> IO[bytes]:
    if path.suffix.lower() == ".zip":
        archive = zipfile.ZipFile(path)
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files. Unpack it and name one.")
        return archive.open(names[0])
    if path.suffix.lower() == ".xz":
        return lzma.open(path)
    return io.BufferedReader(pa.input_stream(str(path)))


def encoding_of(path: Path) -> str:
    from bs4 import UnicodeDammit

    with opened(path) as file:
        blocks = iter(lambda: file.read(_FIRST_CHARACTERS) + file.readline(LONGEST_CELL), b"")
        sample = next((block for block in blocks if not block.isascii()), b"\n\n")
    whole = sample.ljust(len(sample) + len(sample) % 2, b"\0")  # a line of UTF-16 ends a byte later
    return str(UnicodeDammit(whole, user_encodings=["utf-8", "windows-1252"]).original_encoding)


def as_text(path: Path, encoding: str) -> IO[str]:
    return io.TextIOWrapper(opened(path), encoding, newline="")


class Delimited:
    """`wanted` holds names that the header should have."""

    def __init__(self, path: Path, task: Task, wanted: Collection[str]) -> None:
        self.path, self.encoding = path, task.encoding or encoding_of(path)
        with as_text(path, self.encoding) as file:
            head = file.read(_FIRST_CHARACTERS).removeprefix("\ufeff")
        if "\0" in head or not head.strip():
            raise ValueError("it holds no text")
        tried = {separator: _records(head, separator) for separator in _SEPARATORS}
        self.separator = max(tried, key=lambda separator: _fit(tried[separator][1], wanted))
        lines, records = tried[self.separator]
        at = header_among(records, wanted)
        self._header_line, self.names = lines[at], column_names(records[at], path.name)
        cells = pd.Series(list({*chain(*records[at + 1 :])}), dtype="str").str.strip()
        shown = task.decimal or NumberParser(cells).evidence()[0]
        self._label_at, self._cut_short = -1, False
        self.decimal: Any = shown or ("unsure" if self.separator == ";" else None)

    def read(self, text: Collection[str], label: str) -> RawTable:
        """`text` names columns that are not to be taken for numbers.

        A line that ends before the label keeps its place, as a row without values.
        """
        self._label_at = self.names.index(label) if label in self.names else -1
        with opened(self.path) as file:
            sheet = self._sheet(pyarrow.csv.read_csv(file, *self._options(text)), 0)
        if not self._cut_short:
            return sheet
        whole = [len(own) > self._label_at for _, own in self._lines() if any(map(str.strip, own))]
        frame = sheet.frame.set_axis(np.flatnonzero(whole)).reindex(range(len(whole)))
        return replace(sheet, frame=frame)

    def stream(self) -> Iterator[RawTable]:
        """Every cell as text, since no part can tell a whole column's type."""
        with opened(self.path) as file:
            reader, start, batches = pyarrow.csv.open_csv(file, *self._options(self.names)), 0, []
            for batch in chain(reader, [None]):
                batches += [] if batch is None else [batch]
                if (
                    batch is None
                    or sum(own.num_rows for own in batches) >= _ROWS_A_PART
                    or len(batches) >= 8
                ):
                    sheet = self._sheet(pa.Table.from_batches(batches, reader.schema), start)
                    start, batches = start + len(sheet.frame), []
                    yield sheet

    def line_of(self, row: int) -> int:
        filled = (line for line, record in self._lines() if any(map(str.strip, record)))
        return next(islice(filled, row, None), 0)

    def misshapen(self) -> str | None:
        """Why Arrow refused the file, in a user's words."""
        try:
            for line, record in self._lines():
                if record and record[-1].endswith("\n") and record[-1].count("\n") > 1:
                    return f"line {line} opens a quote that is never closed"
                excused = len(record) <= self._label_at and "\n" not in "".join(record)
                if len(record) != len(self.names) and any(map(str.strip, record)) and not excused:
                    return (
                        f"line {line} has {len(record)} values and the header has"
                        f" {len(self.names)}. Remove that line, or put quotes around a value that"
                        f" holds {self.separator!r}"
                    )
        except csv.Error:
            return f"a cell has over {LONGEST_CELL:,} characters, or a quote is never closed"
        return None

    def _lines(self) -> Iterator[tuple[int, list[str]]]:
        """Each record below the header, and the line on which it begins."""
        with as_text(self.path, self.encoding) as file:
            reader, last = csv.reader(file, delimiter=self.separator), 0
            for record in reader:
                if last >= self._header_line:
                    yield last + 1, record
                last = reader.line_num

    def _options(self, text: Collection[str]) -> tuple[Any, Any, Any]:
        def if_misshapen(row: Any) -> str:
            if not row.text.strip(f" \t\x1a{self.separator}"):
                return "skip"
            self._cut_short = True
            one_line = "\n" not in row.text.strip()  # an open quote takes in the lines after it
            return "skip" if row.actual_columns <= self._label_at and one_line else "error"

        return (
            pyarrow.csv.ReadOptions(
                skip_rows=self._header_line,
                column_names=self.names,
                encoding=self.encoding,
                block_size=_BLOCK_BYTES,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator, newlines_in_values=True, invalid_row_handler=if_misshapen
            ),
            pyarrow.csv.ConvertOptions(
                strings_can_be_null=True,
                null_values=[""] if text is self.names else None,  # an id may be "NA"
                column_types=dict.fromkeys(text, pa.string()),
                decimal_point={"comma": ",", "unsure": "\x01"}.get(self.decimal, "."),
            ),
        )

    def _sheet(self, table: Any, start: int) -> RawTable:
        last = table.columns[-1][-1].as_py() if len(table) else None
        if isinstance(last, str) and last.endswith("\n") and last.count("\n") > 1:
            raise ValueError("a quote is never closed")
        frame = without_blanks(from_arrow(table))
        frame.index = pd.RangeIndex(start, start + len(frame))
        guessed = self.encoding == "windows-1252"
        note = f"{self.path.name} is read as Windows-1252 text. --encoding names another."
        return RawTable(frame, self.path.name, self.decimal, self.line_of, (note,) * guessed)


def from_arrow(table: Any) -> pd.DataFrame:
    """Long account numbers would lose digits as floats, which one gap would make them."""
    whole = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    frame: pd.DataFrame = table.to_pandas(
        date_as_object=False, split_blocks=True, self_destruct=True, types_mapper=whole.get
    )
    return frame


def _records(head: str, separator: str) -> tuple[list[int], list[list[str]]]:
    """The first records, and the line on which each ends."""
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator)
    lines, records = [], []
    with suppress(csv.Error):  # another separator may do better
        for record in islice(reader, _FIRST_RECORDS):
            lines.append(reader.line_num)
            records.append(record)
    return lines or [1], records or [[""]]


def _fit(records: list[list[str]], wanted: Collection[str]) -> tuple[bool, bool, float, int]:
    """The right separator shows a wanted name, and gives most records the header's width."""
    header = records[header_among(records, wanted)]
    widths = Counter(len(record) for record in records if any(record))
    named = any(cell.strip() in wanted for cell in header)
    return (
        named,
        len(header) > 1,
        round(widths[len(header)] / max(1, widths.total()), 1),
        len(header),
    )
