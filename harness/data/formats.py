"""Read a file into a raw table, whole or in chunks. Its suffix decides the format."""

import csv
import json
import lzma
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from harness.data.delimited import DelimitedFile, detect_encoding, from_arrow, open_text
from harness.data.raw_table import RawTable, column_names, drop_blanks, find_header
from harness.data.task import Task
from harness.errors import InputError, first_line, suggest

_ROWS_PER_CHUNK = 100_000
_FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "a workbook"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "JSON Lines"),
    ".arff": "ARFF",
}


def read_file(path: Path, task: Task, expected_columns: Collection[str]) -> RawTable:
    """Read a whole file. `expected_columns` holds names that its header should have."""
    (raw_table,) = _read_chunks(path, task, expected_columns, whole=True)
    if raw_table.frame.empty:
        raise InputError(f"{path} has no rows.")
    return raw_table


def stream_file(path: Path, task: Task, expected_columns: Collection[str]) -> Iterator[RawTable]:
    """Read a file in chunks of rows. A workbook or an ARFF file comes as a single chunk."""
    return _read_chunks(path, task, expected_columns, whole=False)


def raw_table_from_frame(frame: pd.DataFrame, name: str, first_row: int = 0) -> RawTable:
    """Wrap a DataFrame as a raw table, with its rows numbered from `first_row`."""
    frame = frame.set_axis(column_names(frame.columns.tolist(), name), axis=1)
    return RawTable(frame.set_axis(pd.RangeIndex(first_row, first_row + len(frame))), name)


def detect_file_format(path: Path) -> str:
    """Name a file's format from its last two suffixes, as the last may be one such as .gz."""
    for suffix in path.suffixes[::-1][:2]:
        if suffix.lower() in _FORMATS_BY_SUFFIX:
            return _FORMATS_BY_SUFFIX[suffix.lower()]
    return "CSV"


def _read_chunks(
    path: Path, task: Task, expected_columns: Collection[str], *, whole: bool
) -> Iterator[RawTable]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    format_name = detect_file_format(path)
    with _as_input_errors(path, format_name):
        if format_name == "CSV":
            yield from _read_delimited(DelimitedFile(path, task, expected_columns), task, whole)
        elif format_name == "a workbook":
            yield _read_workbook(path, task, expected_columns)
        elif format_name == "ARFF":
            yield raw_table_from_frame(_read_arff(path, task), path.name)
        else:
            if format_name == "Parquet":
                frames = _read_parquet(path, whole)
            else:
                frames = _read_json_lines(path, task, whole)
            first_row = 0
            for frame in frames:
                yield raw_table_from_frame(frame, path.name, first_row)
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
        zipfile.BadZipFile,
        lzma.LZMAError,
    ) as error:
        raise InputError(
            f"Cannot read {path} as {format_name}: {first_line(error)[:300]}."
        ) from None


def _read_delimited(file: DelimitedFile, task: Task, whole: bool) -> Iterator[RawTable]:
    try:
        if whole:
            yield file.read(task.text, task.label)
        else:
            yield from file.stream()
    except (ValueError, csv.Error) as error:
        raise ValueError(file.explain_parse_error() or error) from None


def _read_parquet(path: Path, whole: bool) -> Iterator[pd.DataFrame]:
    if whole:
        return iter([from_arrow(pq.read_table(path))])

    batches = pq.ParquetFile(path).iter_batches(_ROWS_PER_CHUNK)
    return (from_arrow(pa.table(batch)) for batch in batches)


def _read_json_lines(path: Path, task: Task, whole: bool) -> Iterator[pd.DataFrame]:
    """Read one JSON object per line. A key that a line leaves out is a missing value."""
    with open_text(path, task.encoding or detect_encoding(path)) as file:
        lines = (line.strip("\ufeff \r\n") for line in file)
        records = (json.loads(line) for line in lines if line)
        chunk_size = None if whole else _ROWS_PER_CHUNK
        names: dict[str, None] = {}
        while chunk := list(islice(records, chunk_size)):
            if not all(isinstance(record, dict) for record in chunk):
                raise ValueError("each line must hold one object")
            names |= dict.fromkeys(chain(*chunk))
            # Without dtype=object, a missing value turns long account numbers into lossy floats.
            yield pd.DataFrame(chunk, columns=list(names), dtype=object).convert_dtypes()
        if not names:
            raise ValueError("it has no rows")


def _read_workbook(path: Path, task: Task, expected_columns: Collection[str]) -> RawTable:
    """Read the task's sheet, or else the one with an expected column, or else the first."""
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise ValueError(error) from None
    top_rows = {
        name: cells[:100].fillna("").astype("str").to_numpy().tolist()
        for name, cells in sheets.items()
        if len(cells)
    }
    header_indices = {name: find_header(rows, expected_columns) for name, rows in top_rows.items()}
    headers = {name: top_rows[name][index] for name, index in header_indices.items()}
    if task.sheet:
        if task.sheet not in headers:
            hint = suggest(task.sheet, headers)
            raise InputError(f"{path.name} has no sheet '{task.sheet}'. {hint}")
        candidates = [task.sheet]
    else:
        matching = [
            name
            for name, header in headers.items()
            if any(cell.strip() in expected_columns for cell in header)
        ]
        candidates = matching or list(headers)[:1]
    if len(candidates) != 1:
        raise InputError(
            f"{path.name} has {len(candidates)} sheets that could be the table"
            f" ({', '.join(candidates)}). Name one with --sheet."
        )
    (name,) = candidates
    frame = sheets[name][header_indices[name] + 1 :]
    frame = frame.set_axis(column_names(headers[name], path.name), axis=1)
    frame = drop_blanks(frame.mask(frame == "")).infer_objects()
    lines = frame.index + 1
    return replace(raw_table_from_frame(frame, path.name), line_number=lambda row: int(lines[row]))


def _read_arff(path: Path, task: Task) -> pd.DataFrame:
    import arff

    with open_text(path, task.encoding or detect_encoding(path)) as file:
        try:
            content = arff.load(line.removeprefix("\ufeff") for line in file)
        except arff.ArffException as error:
            raise ValueError(error) from None
    return pd.DataFrame(content["data"], columns=[name for name, _ in content["attributes"]])
