"""The template filters that this project adds to Jinja's built-in ones."""

import json
import re
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import wraps
from typing import Any

from jinja2 import Undefined

from harness.prompts.cells import MISSING, significant
from harness.prompts.printing import ensure_printable
from harness.prompts.text import one_line
from harness.prompts.values import Cell, Row, trace_text, with_trace

_LIST_DELIMITERS = re.compile(r'[,\[\]"]')
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
}


def _value_filter(function: Callable[..., str]) -> Callable[..., str]:
    """Make a filter accept a cell or a bare value, and print a missing value as `missing`."""

    @wraps(function)
    def apply(operand: Any, *arguments: Any, **options: Any) -> str:
        if isinstance(operand, Undefined):
            return str(operand)  # raises the error that names what is undefined
        value = operand.value if isinstance(operand, Cell) else operand
        return MISSING if value is None else function(value, *arguments, **options)

    return apply


@_value_filter
def money(value: float, symbol: str = "", decimals: int = 2) -> str:
    return f"{'-' if round(value, decimals) < 0 else ''}{symbol}{abs(value):,.{decimals}f}"


@_value_filter
def digits(value: float, count: int = 3) -> str:
    return significant(value, count)


@_value_filter
def time(value: datetime | float, pattern: str = "%H:%M", unit: str = "hours") -> str:
    """Format a time, or a number that counts `unit`s since midnight on 1 January 1970."""
    if not isinstance(value, datetime):
        value = datetime(1970, 1, 1) + timedelta(**{unit: value})
    return value.strftime(pattern)


def level(cell: Cell) -> str:
    """Name a number's quantile range in the training rows. Other cells print unchanged."""
    if not isinstance(cell, Cell | Undefined):
        raise ValueError("`level` needs a cell itself, as in `row.amount | level`.")
    if not isinstance(cell.value, float):
        return str(cell)
    lowest, low, high, highest = cell.column.quantiles
    if cell.value < low:
        return "very low" if cell.value < lowest else "low"
    if cell.value > high:
        return "very high" if cell.value > highest else "high"
    return "typical"


def as_json(value: Any) -> str:
    """Format a value as JSON on one line."""
    if isinstance(value, Cell) and not isinstance(value._stored, str | datetime):
        if value.missing:
            return "null"
        is_number = value.column.format not in ("time-of-day", "duration")
        return value.text if is_number else json.dumps(value.text)
    text = value._stored if isinstance(value, Cell) and isinstance(value.value, str) else str(value)
    return one_line(json.dumps(text, ensure_ascii=False).replace("\x85", "\\u0085"))


def item(value: Any) -> str:
    """Format an item of a bracketed list, in quotes if it could be read as several items."""
    text = str(value)
    return as_json(value) if _LIST_DELIMITERS.search(text) else text


def markdown(value: Any) -> str:
    """Escape a value for a cell of a Markdown table."""
    return re.sub(r"(\\*)\|", r"\1\1\\|", str(value))


def latex(value: Any) -> str:
    """Escape the characters that are special in LaTeX."""
    return "".join(_LATEX.get(character, character) for character in str(value))


def tell(row: Row, narrative: list[list[str]]) -> str:
    """Fill in the narrative's sentences, whose parts alternate between text and column keys."""
    return " ".join(
        "".join(str(row[part]) if index % 2 else part for index, part in enumerate(sentence))
        for sentence in narrative
    )


def untold(row: Row, narrative: list[list[str]]) -> list[Cell]:
    """Return the cells that the narrative's sentences do not mention."""
    mentioned = {key for sentence in narrative for key in sentence[1::2]}
    return [cell for cell in row if cell.column.key not in mentioned]


def extremes(cells: Iterable[Cell], count: int) -> list[Cell]:
    """Return the `count` cells with the largest absolute z-scores, largest first."""
    deviating = [cell for cell in cells if cell.deviation]
    return sorted(deviating, key=lambda cell: -abs(cell.deviation))[:count]


def preserve_trace(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a filter so that the text it makes from a cell stays attributed to that column."""

    @wraps(function)
    def apply(value: Any, /, *arguments: Any, **options: Any) -> Any:
        if not isinstance(value, Cell):
            return function(ensure_printable(value), *arguments, **options)
        if value.trace is None:
            return function(value, *arguments, **options)
        result = function(with_trace(value, None), *arguments, **options)
        return trace_text(result, value.trace) if isinstance(result, str) else result

    return apply


_CELL_FILTERS: dict[str, Callable[..., str]] = {
    "money": money,
    "digits": digits,
    "time": time,
    "level": level,
    "json": as_json,
    "item": item,
    "markdown": markdown,
    "latex": latex,
}
FILTERS: dict[str, Callable[..., Any]] = {
    **{name: preserve_trace(function) for name, function in _CELL_FILTERS.items()},
    "tell": tell,
    "untold": untold,
    "extremes": extremes,
}
