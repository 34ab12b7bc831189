"""Rewords errors raised while rendering, for the template's author."""

import re
import traceback
from typing import Any

import jinja2

from harness.errors import suggest

_TYPE_NAMES = {
    "NumberCell": "number",
    "TextCell": "text",
    "Text": "text",
    "TimeCell": "time",
    "MissingCell": "missing value",
    "ColumnInfo": "column",
    "datetime.datetime": "time",
}
_CLASS_NAME = re.compile(
    rf"(?:harness\.prompts\.\w+\.)?\b({'|'.join(_TYPE_NAMES)})\b(?: object(?='))?"
)


def error_line(error: Exception, template: jinja2.Template) -> int | None:
    """Return the template line that raised the error, if the traceback shows one."""
    lines = [
        template.get_corresponding_lineno(line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename == "<template>"
    ]
    return lines[-1] if lines else None


def explain_error(error: Exception, variables: dict[str, Any]) -> str:
    """Return the error's message without internal class names, and with a fix if one is known."""
    message = str(error)
    if column := re.search(r"Row object' has no attribute '(.*)'", message):
        keys = [info.key for info in variables["columns"]]
        return f"the row has no feature '{column[1]}'. {suggest(column[1], keys)}"
    if name := re.fullmatch(r"'(\w+)' is undefined", message):
        return f"{message}. {suggest(name[1], variables)}"
    if isinstance(error, ZeroDivisionError):
        return "it divides by zero in a row. Guard it, as in `row.a / row.b if row.b else 0`."
    if re.search(r"\bMissingCell\b|\bNoneType\b|'None' has no", message):
        return (
            "a value is missing in a row, and this line needs it. Guard it with"
            " `{% if ... is not none %}`, or give the cell a value with `| default(...)`."
        )
    if " is outside the blocks" in message:  # it quotes the template, so leave it unchanged
        return message
    message, renamed = _CLASS_NAME.subn(lambda match: _TYPE_NAMES[match[1]], message)
    if isinstance(error, TypeError) and "'time'" in message:
        return f"{message}. Use a part such as `.hour`, or its text, as in `| time('%Y-%m-%d')`."
    if renamed and isinstance(error, TypeError):
        return f"{message}. Convert the cell with `| float`, `| int` or `| string`."
    return message
