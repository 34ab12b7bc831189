"""Convert Arrow columns to pandas ones without losing digits or time zones."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from harness.data.cell_types import parse_texts

_PANDAS_TYPES = {
    # One missing value would otherwise turn long account numbers into floats, which lose digits.
    pa.int64(): pd.Int64Dtype(),
    pa.bool_(): pd.BooleanDtype(),
}


def to_series(column: Any) -> pd.Series:
    """Convert a chunked array. The cells of a nested one become Python lists and dicts."""
    if pa.types.is_nested(column.type):
        return pd.Series(column.to_pylist(maps_as_pydicts="lossy"), dtype=object)
    table = pa.table({"values": _with_plain_type(column)})
    frame: pd.DataFrame = table.to_pandas(
        date_as_object=False, split_blocks=True, types_mapper=_PANDAS_TYPES.get
    )
    return frame["values"]


def struct_fields(name: str, column: Any, unsplit: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Yield each field of a struct column with a name such as `device.os`, or else the column."""
    if not pa.types.is_struct(column.type) or name in unsplit:
        yield name, column
        return
    for field, values in zip(column.type, column.flatten(), strict=True):
        yield from struct_fields(f"{name}.{field.name}", values, unsplit)


def _with_plain_type(column: Any) -> Any:
    if pa.types.is_integer(column.type):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
        return column.cast(pa.large_string())
    if pa.types.is_decimal(column.type):
        # Databases export ids as decimals too, and some with zeros after the point.
        texts = pc.replace_substring_regex(column.cast(pa.large_string()), r"\.0+$|^(0)E.*", r"\1")
        return parse_texts(texts)
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        with suppress(pa.ArrowInvalid):  # Some writers do not mark their strings as text.
            return column.cast(pa.large_string())
    return column
