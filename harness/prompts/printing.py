"""Limits what a template may print, so that no default Python `repr` reaches a prompt."""

from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta, tzinfo
from typing import Any

from jinja2 import Undefined

from harness.prompts.cells import MISSING, ColumnInfo
from harness.prompts.values import Cell, Row

# These types are also readable inside a list or a dict, where Python prints their `repr`.
_PRINTABLE_ITEMS = (str, Cell, int, float, type(None), ColumnInfo, Row)
# Undefined is allowed here because printing it raises Jinja's own, more specific error.
_PRINTABLE = (*_PRINTABLE_ITEMS, date, time, timedelta, tzinfo, Undefined)


def finalize(value: Any) -> Any:
    """Check the value of a `{{ ... }}` expression. Jinja calls this just before printing it."""
    if isinstance(value, (str, Cell)):
        return value
    return MISSING if value is None else ensure_printable(value)


def ensure_printable(value: Any) -> Any:
    """Return the value unchanged, or raise an error that says how to print it."""
    if not isinstance(value, _PRINTABLE):
        _check_item(value)
    return value


def _check_item(value: Any) -> None:
    if type(value) in (list, tuple):
        for item in value:
            _check_item(item)
    elif type(value) is dict:
        _check_item(list(value.items()))
    elif isinstance(value, Undefined):
        value._fail_with_undefined_error()
    elif not isinstance(value, _PRINTABLE_ITEMS):
        raise ValueError(_unprintable_message(value))


def _unprintable_message(value: Any) -> str:
    if isinstance(value, Mapping):
        return "a mapping cannot be printed whole. Print one entry, as in `labels.fraud`."
    if callable(value):
        return "a method or a macro cannot be printed. Call it, as in `row.type.lower()`."
    if isinstance(value, (Iterable, *_PRINTABLE)):
        return 'this sequence cannot be printed whole. Add `| join(", ")`, or loop over it.'
    return f"a {type(value).__name__} cannot be printed. Print one of its attributes."
