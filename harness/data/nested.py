"""Turn cells that hold dicts into columns such as `device.os`, and other nested cells into text."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from harness.data.cell_types import cell_text
from harness.data.raw_table import MAX_COLUMNS
from harness.errors import InputError

FieldPath = tuple[str, ...]

_SEQUENCES = (list, tuple, np.ndarray)
_NESTED = (dict, set, frozenset, *_SEQUENCES)
_ITEM_SEPARATOR = "; "  # With a comma, [1, 234] would read as one number.


def is_nested(cells: pd.Series) -> bool:
    if cells.dtype != object or not types.infer_dtype(cells).startswith("mixed"):
        return False
    return any(isinstance(cell, _NESTED) for cell in cells)


def split_fields(
    path: FieldPath, cells: pd.Series, unsplit: Collection[str]
) -> Iterator[tuple[FieldPath, pd.Series]]:
    """Yield a column without its dicts, and then a column for each of their fields."""
    if not is_nested(cells):
        yield path, cells
        return
    name = ".".join(path)
    has_fields = np.array([isinstance(cell, dict) and name not in unsplit for cell in cells])
    others = cells.mask(has_fields)
    yield path, pd.Series(map(_flat_cell, others), cells.index, object)

    records = cells[has_fields]
    keys = dict.fromkeys(key for record in records for key in record)
    if len(keys) > MAX_COLUMNS:
        raise InputError(
            f"Column '{name}' has {len(keys):,} different fields, and a table may have"
            f" {MAX_COLUMNS:,} columns. Use --text {name} to read it as one text, or --drop {name}."
        )
    for key in keys:
        values = pd.Series([record.get(key) for record in records], records.index, object)
        yield from split_fields((*path, str(key)), values.reindex(cells.index), unsplit)


def column_paths(is_filled: Mapping[FieldPath, bool], expected: Collection[str]) -> list[FieldPath]:
    """List the fields that become columns. `is_filled` says which ones ever hold a value.

    A record may be null or leave fields out, so its `expected` fields are always listed.
    """
    paths = list(is_filled)
    names = {".".join(path) for path in paths}
    empty = {".".join(path): path for path in paths if not is_filled[path]}
    for name in dict.fromkeys(expected):
        records = [record for record in empty if name.startswith(f"{record}.")]
        if records and name not in names:
            paths.append((*empty[records[-1]], name.removeprefix(f"{records[-1]}.")))
    parents = {path[:-1] for path in paths}
    # A record's fields stay together, however late in the file they first appear.
    position = {path: index for index, path in enumerate(paths)}
    paths.sort(key=lambda path: [position[path[: depth + 1]] for depth in range(len(path))])
    return [
        path
        for path in paths
        if is_filled.get(path) or path not in parents or ".".join(path) in expected
    ]


def _flat_cell(cell: Any) -> Any:
    if not isinstance(cell, _NESTED):
        return cell
    if isinstance(cell, set | frozenset):
        cell = sorted(cell, key=str)
    if isinstance(cell, dict) or any(isinstance(item, _NESTED) for item in cell):
        return json.dumps(_plain(cell), ensure_ascii=False, default=str)
    return _ITEM_SEPARATOR.join(cell_text(item) for item in cell if not pd.isna(item))


def _plain(cell: Any) -> Any:
    """Leave out null fields, which Parquet adds to a record and JSON does not."""
    if isinstance(cell, dict):
        return {str(key): _plain(value) for key, value in cell.items() if value is not None}
    if isinstance(cell, _SEQUENCES):
        return [_plain(item) for item in cell]
    return cell.item() if isinstance(cell, np.generic) else cell
