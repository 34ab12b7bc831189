"""The filters that templates can use, beside Jinja's own."""

import json
import re
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import wraps
from typing import Any

from jinja2 import Undefined

from harness.prompts.cells import MISSING, significant
from harness.prompts.printing import printable
from harness.prompts.text import one_line
from harness.prompts.values import Cell, Row, traced, with_trace

_ITEM_MARKS = re.compile(r'[,\[\]"]')
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
}


def _of_value(function: Callable[..., str]) -> Callable[..., str]:
    """Let a filter take a cell or a bare value, and read a missing one as missing."""

    @wraps(function)
    def apply(given: Any, *arguments: Any, **options: Any) -> str:
        if isinstance(given, Undefined):
            return str(given)  # raises the error that names what is undefined
        value = given.value if isinstance(given, Cell) else given
        return MISSING if value is None else function(value, *arguments, **options)

    return apply


@_of_value
def money(value: float, symbol: str = "", decimals: int = 2) -> str:
    return f"{'-' if round(value, decimals) < 0 else ''}{symbol}{abs(value):,.{decimals}f}"


@_of_value
def digits(value: float, count: int = 3) -> str:
    return significant(value, count)


@_of_value
def time(value: datetime | float, pattern: str = "%H:%M", unit: str = "hours") -> str:
    if not isinstance(value, datetime):
        value = datetime(1970, 1, 1) + timedelta(**{unit: value})
    return value.strftime(pattern)


def level(cell: Cell) -> str:
    """Where a number stands among the training rows. Anything else prints as it is."""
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


def as_json(given: Any) -> str:
    if isinstance(given, Cell) and not isinstance(given._stored, str | datetime):
        return "null" if given.missing else given.text
    text = given._stored if isinstance(given, Cell) and isinstance(given.value, str) else str(given)
    return one_line(json.dumps(text, ensure_ascii=False).replace("\x85", "\\u0085"))


def item(given: Any) -> str:
    """An item of a bracketed list, quoted if it could pass for several."""
    text = str(given)
    return as_json(given) if _ITEM_MARKS.search(text) else text


def markdown(given: Any) -> str:
    return re.sub(r"(\\*)\|", r"\1\1\\|", str(given))


def latex(given: Any) -> str:
    return "".join(_LATEX.get(character, character) for character in str(given))


def tell(row: Row, narrative: list[list[str]]) -> str:
    return " ".join(
        "".join(str(row[part]) if at % 2 else part for at, part in enumerate(sentence))
        for sentence in narrative
    )


def untold(row: Row, narrative: list[list[str]]) -> list[Cell]:
    told = {key for sentence in narrative for key in sentence[1::2]}
    return [cell for cell in row if cell.column.key not in told]


def extremes(cells: Iterable[Cell], count: int) -> list[Cell]:
    """The numbers furthest from the training rows' mean, the furthest first."""
    unusual = [cell for cell in cells if cell.deviation]
    return sorted(unusual, key=lambda cell: -abs(cell.deviation))[:count]


def keeping_trace(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a filter that prints its value: the text that it makes of a cell is that column's."""

    @wraps(function)
    def apply(given: Any, /, *arguments: Any, **options: Any) -> Any:
        if not isinstance(given, Cell):
            return function(printable(given), *arguments, **options)
        if given.trace is None:
            return function(given, *arguments, **options)
        result = function(with_trace(given, None), *arguments, **options)
        return traced(result, given.trace) if isinstance(result, str) else result

    return apply


_OF_A_CELL: dict[str, Callable[..., str]] = {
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
    **{name: keeping_trace(function) for name, function in _OF_A_CELL.items()},
    "tell": tell,
    "untold": untold,
    "extremes": extremes,
}
