"""Give a column a type only if none of its cells loses digits, zeros or a local hour by it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

# Arrow refuses to cast a time with an offset to these, so such a column stays text.
TIMESTAMPS = (pa.timestamp("us"), pa.timestamp("ns"))
_TYPES = (pa.int64(), pa.float64(), pa.bool_(), *TIMESTAMPS)
_PLACEHOLDERS = pyarrow.csv.ConvertOptions().null_values
_ARROW_PLACEHOLDERS = pa.array(_PLACEHOLDERS)
_PROBED_CELLS = 100
_EXACT_FLOAT_LIMIT = 2**53
# Arrow would read these as numbers: 02139, +4917, 0x1F and 12E345.
_CODE = r"^\s*(?:-?0\d+|\+\d+|-?0[xX]\w+|\d+[eE]\d+)\s*$"
_INTEGER = r"^\s*-?\d+\s*$"


def parse_texts(texts: Any, decimal: str | None = None, types: Sequence[Any] = _TYPES) -> Any:
    """Cast Arrow strings to the first of `types` that fits them all, or return them as they are."""
    for cell_type in types:
        with suppress(pa.ArrowInvalid):
            values = _cast(texts, cell_type, decimal)
            is_empty = values.null_count == len(values)
            return texts if is_empty or _loses_digits(texts, values) else values
    return texts


def parse_objects(cells: pd.Series) -> pd.Series:
    """Give a column of Python values the type that they share, or else make it text."""
    filled = cells[cells.notna() & ~cells.isin(_PLACEHOLDERS)]
    values = filled.infer_objects()
    kind = values.dtype.kind
    if kind == "f":
        large = filled[values.abs() >= _EXACT_FLOAT_LIMIT]
        if any(isinstance(cell, int) for cell in large):
            return as_text(cells)
    elif kind == "i":
        values = values.astype("Int64")
    elif kind == "b":
        values = values.astype("boolean")
    elif kind not in "Mm":
        return as_text(cells)
    return values.reindex(cells.index)


def as_text(values: pd.Series) -> pd.Series:
    """Convert a column of any type to text, in which only an empty cell is missing."""
    if values.dtype == object:
        texts = pd.Series(map(cell_text, values), values.index, "str").mask(values.isna())
    elif values.dtype.kind == "f":
        texts = values.astype("str").str.removesuffix(".0")
    else:
        texts = values.astype("str")
    return texts.mask(texts == "")


def cell_text(cell: Any) -> str:
    """Write 7.0 as 7, since integers become floats wherever one of them is missing."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _cast(texts: Any, cell_type: Any, decimal: str | None) -> Any:
    if cell_type == pa.float64() and decimal in ("comma", "unsure"):
        if pc.any(pc.match_substring(texts, ".")).as_py():
            raise pa.ArrowInvalid("a point may separate thousands")
        if decimal == "comma":
            texts = pc.replace_substring(texts, ",", ".")
    chunks = [_cast_chunk(chunk, cell_type) for chunk in texts.chunks]
    return pa.chunked_array(chunks, cell_type)


def _cast_chunk(texts: Any, cell_type: Any) -> Any:
    with suppress(pa.ArrowInvalid):  # Most chunks need no cleaning.
        return _cast_or_fail_early(texts, cell_type)
    texts = pc.ascii_trim_whitespace(texts)
    is_placeholder = pc.is_in(texts, _ARROW_PLACEHOLDERS)
    return _cast_or_fail_early(pc.if_else(is_placeholder, None, texts), cell_type)


def _cast_or_fail_early(texts: Any, cell_type: Any) -> Any:
    texts[:_PROBED_CELLS].cast(cell_type)  # Arrow words an error for every cell that fails.
    return texts.cast(cell_type)


def _loses_digits(texts: Any, values: Any) -> bool:
    if values.type == pa.float64():
        large = texts.filter(pc.greater_equal(pc.abs(values), float(_EXACT_FLOAT_LIMIT)))
        if _any_matches(large, _INTEGER):
            return True
        # Only a whole number can be a code.
        texts = texts.filter(pc.equal(values, pc.floor(values)))
    elif values.type != pa.int64():
        return False
    # These quick tests spare most cells the regular expression.
    is_plain = pc.and_(pc.ascii_is_decimal(texts), pc.greater_equal(texts, "1"))
    is_plain = pc.or_(is_plain, pc.equal(texts, "0"))
    return _any_matches(texts.filter(pc.invert(is_plain)), _CODE)


def _any_matches(texts: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())
