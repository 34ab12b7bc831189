"""Accept Polars frames and Arrow tables as pandas DataFrames, without importing Polars."""

from typing import Any, Protocol

import pandas as pd
import pyarrow as pa


class ArrowTable(Protocol):
    """A table that Arrow can read, such as its own or a Polars DataFrame."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class LazyFrame(Protocol):
    """A Polars query."""

    def collect(self) -> Any: ...


def as_frame(table: Any) -> pd.DataFrame | None:
    """Return a table as a pandas DataFrame, or None if it is not a table."""
    if isinstance(table, pd.DataFrame):
        return table
    if _is_polars_frame(table):
        return from_arrow(_polars_to_arrow(table))
    if not hasattr(table, "__arrow_c_stream__"):
        return None
    try:
        return from_arrow(pa.table(table))
    except pa.ArrowInvalid:  # A single column offers a stream too.
        return None


def from_arrow(table: Any) -> pd.DataFrame:
    """Wrap an Arrow table's columns as they are, so that no value changes and none is copied."""
    columns = dict(enumerate(map(pd.arrays.ArrowExtensionArray, table.columns)))
    return pd.DataFrame(columns, copy=False).set_axis(table.column_names, axis=1)


def _is_polars_frame(table: Any) -> bool:
    return type(table).__module__.startswith("polars.") and hasattr(table, "lazy")


def _polars_to_arrow(table: Any) -> Any:
    frame = table.lazy().collect()
    # Polars reads 20-digit ids as 128-bit integers, which Arrow does not have.
    too_wide = [name for name, dtype in frame.schema.items() if str(dtype).endswith("Int128")]
    return frame.cast(dict.fromkeys(too_wide, str)).to_arrow()
