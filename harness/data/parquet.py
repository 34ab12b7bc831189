"""Read a Parquet file, or a folder of them as Spark, Hive and Dask write it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd

# With these registered, a pandas period is read as one and not as the integer that stores it.
import pandas.core.arrays.arrow.extension_types  # type: ignore[import-not-found]
import pyarrow as pa
import pyarrow.parquet as pq

from harness.config.frames import from_arrow
from harness.data.cell_types import parse_texts
from harness.data.frames import ColumnRequest
from harness.errors import InputError

PARQUET_SUFFIXES = (".parquet", ".pq")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(
    path: Path, request: ColumnRequest, chunk_rows: int | None
) -> Iterator[pd.DataFrame]:
    """Yield chunks that all have the same columns. Without `chunk_rows`, yield the whole table."""
    if path.is_file():
        yield from map(from_arrow, _read_file(path, chunk_rows))
        return
    partitions = {part: _partition(part.relative_to(path)) for part in _list_parts(path)}
    for table in _read_parts(partitions, chunk_rows):
        if chunk_rows is None:
            for key in {key for partition in partitions.values() for key in partition}:
                if key not in request.text and table[key].type == pa.string():
                    position = table.column_names.index(key)
                    table = table.set_column(position, key, parse_texts(table[key]))
        yield from_arrow(table)


def is_parquet_folder(path: Path) -> bool:
    try:
        return path.is_dir() and bool(_list_parts(path))
    except InputError:
        return False


def _list_parts(folder: Path) -> list[Path]:
    """List a folder's files in order, without markers and checksums such as _SUCCESS."""
    if (folder / "_delta_log").is_dir():
        raise InputError(
            f"{folder} is a Delta table, whose files may hold deleted rows. Export it as Parquet."
        )
    parts = []
    for path in folder.rglob("*"):
        relative = path.relative_to(folder)
        if path.is_dir() or any(map(_is_hidden, relative.parts)):
            continue
        if path.suffix.lower() not in ("", *PARQUET_SUFFIXES):  # Hive gives its files no suffix.
            raise InputError(
                f"{folder} holds {relative}, and a folder is a table only if all its files are"
                " Parquet. Name one file, or move the others out."
            )
        parts.append(path)
    if not parts:
        raise InputError(f"{folder} holds no Parquet files. Name a file, or a folder of them.")
    # Padded numbers put part.2 before part.10.
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _partition(part: Path) -> dict[str, str | None]:
    """Read folder names such as branch=007 as text, since Arrow's own reading gives 7."""
    pairs = (name.split("=", 1) for name in part.parent.parts if "=" in name)
    return {unquote(key): None if text == _NULL_PARTITION else unquote(text) for key, text in pairs}


def _read_parts(
    partitions: dict[Path, dict[str, str | None]], chunk_rows: int | None
) -> Iterator[Any]:
    """Join the parts into tables of at least `chunk_rows` rows, each with every part's columns."""
    headers = []
    for part, partition in partitions.items():
        with _open(part) as file:
            empty = _with_range_index(file.schema_arrow.empty_table(), 0, file.metadata.num_rows)
        headers.append(_with_partition(empty, partition))
    header = pa.concat_tables(headers, promote_options="permissive")
    pending = [header]
    pending_rows = 0
    for part, partition in partitions.items():
        for table in _read_file(part, chunk_rows):
            if chunk_rows and pending_rows >= chunk_rows:
                yield pa.concat_tables(pending, promote_options="permissive")
                pending = [header]
                pending_rows = 0
            pending.append(_with_partition(table, partition))
            pending_rows += len(table)
    yield pa.concat_tables(pending, promote_options="permissive")


def _open(path: Path) -> Any:
    # In nanoseconds, which is the default, the year 9999 overflows.
    return pq.ParquetFile(path, coerce_int96_timestamp_unit="us")


def _read_file(path: Path, chunk_rows: int | None) -> Iterator[Any]:
    with _open(path) as file:
        is_one_chunk = chunk_rows is None or file.metadata.num_rows <= chunk_rows
        tables = [file.read()] if is_one_chunk else map(pa.table, file.iter_batches(chunk_rows))
        first_row = 0
        for table in tables:
            yield _with_range_index(table, first_row, file.metadata.num_rows)
            first_row += len(table)


def _with_partition(table: Any, partition: dict[str, str | None]) -> Any:
    for key, text in partition.items():
        if key not in table.column_names:
            table = table.append_column(key, pa.repeat(pa.scalar(text, pa.string()), len(table)))
    return table


def _with_range_index(table: Any, first_row: int, file_rows: int) -> Any:
    """Add a named index of evenly spaced integers, of which pandas stores only the bounds."""
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if not isinstance(index, dict) or index["name"] in (None, *table.column_names):
            continue
        numbers = range(index["start"], index["stop"], index["step"])
        if len(numbers) == file_rows:  # The bounds outlive a filter by another program.
            values = pa.array(numbers[first_row : first_row + len(table)], pa.int64())
            table = table.append_column(str(index["name"]), values)
    return table
