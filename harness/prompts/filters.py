"""The filters that templates can use, beside Jinja's own."""

import json
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import wraps
from typing import Any

from jinja2 import Undefined

from harness.prompts.cells import MISSING, Cell, one_line, significant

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
    if isinstance(cell, Undefined) or not isinstance(cell.value, float):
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
    return as_json(given) if re.search(r'[,\[\]"]', str(given)) else str(given)


def markdown(given: Any) -> str:
    return re.sub(r"(\\*)\|", r"\1\1\\|", str(given))


def latex(given: Any) -> str:
    return "".join(_LATEX.get(character, character) for character in str(given))


FILTERS: dict[str, Callable[..., str]] = {
    "money": money,
    "digits": digits,
    "time": time,
    "level": level,
    "json": as_json,
    "item": item,
    "markdown": markdown,
    "latex": latex,
}
