"""Read JSON records: one object on each line, or one array of objects."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from harness.data.arrow_columns import to_series
from harness.data.cell_types import TIMESTAMPS, parse_texts
from harness.data.frames import ColumnRequest
from harness.data.nested import FieldPath, column_paths, split_fields
from harness.data.text_files import TextFile


class _Chunk(NamedTuple):
    fields: dict[FieldPath, pd.Series]
    row_count: int


def read_json(
    file: TextFile, request: ColumnRequest, chunk_rows: int | None
) -> Iterator[pd.DataFrame]:
    """Yield chunks that all have the same columns. A key that a record leaves out is missing."""
    # Any record may bring a new key, so a first pass collects them.
    is_filled: dict[FieldPath, bool] = {}
    chunk_count = 0
    for chunk in _read_fields(file, request, chunk_rows):
        chunk_count += 1
        for path, cells in chunk.fields.items():
            is_filled[path] = is_filled.get(path) or bool(cells.notna().any())
    if not is_filled:
        raise ValueError("it has no rows")

    paths = column_paths(is_filled, request.expected)
    names = [".".join(path) for path in paths]
    chunks = [chunk] if chunk_count == 1 else _read_fields(file, request, chunk_rows)
    for chunk in chunks:
        empty = pd.Series(None, range(chunk.row_count), object)
        columns = []
        for name, path in zip(names, paths, strict=True):
            values = request.parse_objects(name, chunk.fields.get(path, empty))
            if chunk_rows is None and values.dtype == "str" and name not in request.text:
                values = _parse_timestamps(values)
            columns.append(values)
        yield pd.concat(columns, axis=1).set_axis(names, axis=1)


def _read_fields(
    file: TextFile, request: ColumnRequest, chunk_rows: int | None
) -> Iterator[_Chunk]:
    records = _read_records(file)
    while chunk := list(islice(records, chunk_rows)):
        if not all(isinstance(record, dict) for record in chunk):
            raise ValueError("it must hold one object on each line, or one array of objects")
        # Without dtype=object, a missing value turns long account numbers into lossy floats.
        frame = pd.DataFrame(chunk, dtype=object)
        fields: dict[FieldPath, pd.Series] = {}
        for key, cells in frame.items():
            path = (str(key),)
            fields.update(
                [(path, cells)]
                if request.keeps_nesting
                else split_fields(path, cells, request.unsplit)
            )
        yield _Chunk(fields, len(chunk))


def _read_records(file: TextFile) -> Iterator[Any]:
    with file.open() as text:
        for number, padded in enumerate(text, 1):
            line = padded.strip("\ufeff \r\n")
            try:
                if line.startswith("["):
                    yield from json.loads(f"{line}\n{text.read()}")
                elif line:
                    yield json.loads(line)
            except json.JSONDecodeError as error:
                place = f"line {number + error.lineno - 1}, column {error.colno}"
                raise ValueError(f"{error.msg} on {place}") from None


def _parse_timestamps(texts: pd.Series) -> pd.Series:
    """JSON has no type for times, so they are found among its strings."""
    return to_series(parse_texts(pa.chunked_array(pa.array(texts)), types=TIMESTAMPS))
