"""Make a raw table of a DataFrame, which is also what every typed file is first read into."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Self

import pandas as pd
import pyarrow as pa

from harness.data.arrow_columns import struct_fields, to_series
from harness.data.cell_types import as_text, parse_objects
from harness.data.nested import column_paths, is_nested, split_fields
from harness.data.raw_table import RawTable, name_columns
from harness.data.task import Task

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")  # Arrow stores one under such a name.


@dataclass(frozen=True)
class ColumnRequest:
    """What a task or a model asks of the columns that it names."""

    text: Collection[str] = ()  # These are read as text, whatever they hold.
    unsplit: Collection[str] = ()  # These stay one column, even if they have fields.
    expected: Collection[str] = ()  # These are empty if they are fields that no row has.
    keeps_nesting: bool = False  # The oldest saved models know a record by how Python prints it.

    @classmethod
    def of(cls, task: Task, expected: Collection[str] = (), keeps_nesting: bool = False) -> Self:
        text = set(task.text)
        text |= {key for key, role in task.role.items() if role not in ("number", "date")}
        text |= {
            key
            for key, column in task.columns.items()
            if column.format == "text" and not column.derive
        }
        return cls(text, {*text, *task.drop, *task.personal, *expected}, expected, keeps_nesting)

    def parse_objects(self, name: str, cells: pd.Series) -> pd.Series:
        return as_text(cells) if name in self.text else parse_objects(cells)


def to_raw_table(
    frame: pd.DataFrame, name: str, request: ColumnRequest, first_row: int = 0
) -> RawTable:
    """Give a DataFrame flat columns with unique names, and number its rows from `first_row`."""
    header = []
    columns = []
    for key, values in _stored_columns(frame, request):
        for field_name, field in _flat_columns(key, values, request):
            header.append(field_name)
            columns.append(field)
    names, notes = name_columns(header, name)
    by_name = {
        key: as_text(values) if key in request.text else values
        for key, values in zip(names, columns, strict=True)
    }
    flat = pd.DataFrame(by_name, pd.RangeIndex(len(frame)), copy=False)
    flat.index += first_row
    return RawTable(flat, name, notes=notes)


def _stored_columns(frame: pd.DataFrame, request: ColumnRequest) -> Iterator[tuple[str, pd.Series]]:
    """Yield the columns and then the named levels of the index, all without Arrow's types."""
    columns = list(frame.reset_index(drop=True).items())
    for level, key in enumerate(frame.index.names):
        if key is not None and key not in frame:
            columns.append((key, pd.Series(frame.index.get_level_values(level))))
    for key, values in columns:
        name = str(key).strip()
        if _UNNAMED_INDEX.fullmatch(name):
            continue
        if isinstance(values.dtype, pd.ArrowDtype):
            column = pa.chunked_array(pa.array(values))
            for field_name, field in struct_fields(name, column, request.unsplit):
                is_kept = request.keeps_nesting and pa.types.is_nested(field.type)
                yield field_name, field.to_pandas() if is_kept else to_series(field)
        else:
            yield name, values


def _flat_columns(
    name: str, values: pd.Series, request: ColumnRequest
) -> Iterator[tuple[str, pd.Series]]:
    may_have_fields = any(key.startswith(f"{name}.") for key in request.expected)
    has_fields = is_nested(values) or (may_have_fields and values.isna().all())
    if request.keeps_nesting or not has_fields:
        yield name, values
        return
    fields = dict(split_fields((name,), values.astype(object), request.unsplit))
    is_filled = {path: bool(cells.notna().any()) for path, cells in fields.items()}
    empty = pd.Series(None, values.index, object)
    for path in column_paths(is_filled, request.expected):
        field_name = ".".join(path)
        yield field_name, request.parse_objects(field_name, fields.get(path, empty))
