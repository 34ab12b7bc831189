"""Read a file into a raw table, whole or in chunks. Its suffix decides the format."""

import csv
import lzma
import zipfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa

from harness.data.arff_files import read_arff
from harness.data.delimited import DelimitedFile
from harness.data.frames import ColumnRequest, to_raw_table
from harness.data.json_records import read_json
from harness.data.parquet import PARQUET_SUFFIXES, read_parquet
from harness.data.raw_table import RawTable
from harness.data.task import Task
from harness.data.text_files import TextFile
from harness.data.workbooks import read_workbook
from harness.errors import InputError, first_line
from harness.files import exists

_ROWS_PER_CHUNK = 100_000
_FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv"), "CSV"),
    **dict.fromkeys(PARQUET_SUFFIXES, "Parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "a workbook"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "JSON Lines"),
    ".arff": "ARFF",
}


def read_file(path: Path, task: Task, expected_columns: Collection[str]) -> RawTable:
    """Read a whole file. `expected_columns` holds names that its header should have."""
    # The expected names are the user's here, and a mistyped one must not be made up.
    (raw_table,) = _read_chunks(path, task, expected_columns, ColumnRequest.of(task), whole=True)
    if raw_table.frame.empty:
        raise InputError(f"{path} has no rows.")
    return raw_table


def stream_file(path: Path, task: Task, request: ColumnRequest) -> Iterator[RawTable]:
    """Read a file in chunks of rows. A workbook or an ARFF file comes as a single chunk."""
    return _read_chunks(path, task, request.expected, request, whole=False)


def detect_file_format(path: Path) -> str:
    """Name a file's format from its last two suffixes, as the last may be one such as .gz."""
    if path.is_dir():
        return "Parquet"
    for suffix in path.suffixes[::-1][:2]:
        if suffix.lower() in _FORMATS_BY_SUFFIX:
            return _FORMATS_BY_SUFFIX[suffix.lower()]
    return "CSV"


def _read_chunks(
    path: Path,
    task: Task,
    expected_columns: Collection[str],
    request: ColumnRequest,
    *,
    whole: bool,
) -> Iterator[RawTable]:
    # Only `exists` reports a denied permission. The other two would answer False.
    if not exists(path) or not (path.is_file() or path.is_dir()):
        raise InputError(f"There is no file {path}.")
    format_name = detect_file_format(path)
    chunk_rows = None if whole else _ROWS_PER_CHUNK
    with _as_input_errors(path, format_name):
        if format_name == "a workbook":
            yield read_workbook(path, task, expected_columns)
            return
        if format_name == "Parquet":
            yield from _to_raw_tables(read_parquet(path, request, chunk_rows), path, request)
            return
        file = TextFile(path, task.encoding)
        if format_name == "CSV":
            chunks = _read_delimited(DelimitedFile(file, task, expected_columns), task, whole)
        elif format_name == "ARFF":
            chunks = _to_raw_tables([read_arff(file, request)], path, request)
        else:
            chunks = _to_raw_tables(read_json(file, request, chunk_rows), path, request)
        yield from map(file.with_encoding_note, chunks)


def _to_raw_tables(
    frames: Iterable[pd.DataFrame], path: Path, request: ColumnRequest
) -> Iterator[RawTable]:
    first_row = 0
    for frame in frames:
        yield to_raw_table(frame, path.absolute().name, request, first_row)
        first_row += len(frame)


@contextmanager
def _as_input_errors(path: Path, format_name: str) -> Iterator[None]:
    """Turn the readers' many exceptions into one message that names the file."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"Cannot read {path}: {first_line(error)}. Name its encoding with --encoding, or save"
            " it as UTF-8."
        ) from None
    except (
        ValueError,
        OSError,
        EOFError,
        RecursionError,
        pa.ArrowTypeError,
        pa.ArrowNotImplementedError,
        zipfile.BadZipFile,
        lzma.LZMAError,
    ) as error:
        raise InputError(
            f"Cannot read {path} as {format_name}: {first_line(error)[:300]}."
        ) from None


def _read_delimited(file: DelimitedFile, task: Task, whole: bool) -> Iterator[RawTable]:
    try:
        if whole:
            yield file.read(ColumnRequest.of(task).text, task.label)
        else:
            yield from file.stream()
    except (ValueError, csv.Error) as error:
        raise ValueError(file.explain_parse_error() or error) from None
