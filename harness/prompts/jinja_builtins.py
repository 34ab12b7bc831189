"""Jinja's built-in filters and tests, adapted to treat a cell as its value."""

from collections.abc import Callable, Mapping
from datetime import date, time, timedelta
from functools import wraps
from typing import Any

import jinja2.filters
import jinja2.tests
from jinja2 import Undefined, pass_eval_context
from jinja2.nodes import EvalContext

from harness.prompts.cells import ColumnInfo
from harness.prompts.filters import preserve_trace
from harness.prompts.printing import ensure_printable
from harness.prompts.text import Text, one_line
from harness.prompts.values import Cell, MissingCell, Row, TimeCell, as_mapping, raw_value

Function = Callable[..., Any]

_JINJA_FILTERS: dict[str, Function] = jinja2.filters.FILTERS
_TEXT_FILTERS = (
    *("capitalize", "lower", "title", "upper", "center", "indent", "trim", "wordwrap", "string"),
    *("e", "escape", "forceescape", "safe", "urlencode", "urlize", "format", "wordcount"),
)
_TYPE_TESTS = {"iterable", "lower", "none", "sequence", "upper"}


def _with_context(function: Function) -> Callable[..., Any]:
    """Give any filter the same signature: the value, the context, and then the arguments."""

    def call(value: Any, context: EvalContext, /, *arguments: Any, **options: Any) -> Any:
        pass_arg = getattr(function, "jinja_pass_arg", None)
        if pass_arg is None:
            return function(value, *arguments, **options)
        first = context.environment if pass_arg.name == "environment" else context
        return function(first, value, *arguments, **options)

    return call


def _on_printed_text(function: Function) -> Function:
    """Make a text filter work on a cell's printed text, which is formatted and on one line."""
    call = _with_context(function)

    @preserve_trace
    def on_text(value: Any, /, *arguments: Any, **options: Any) -> Any:
        return call(str(value) if isinstance(value, Cell | Text) else value, *arguments, **options)

    @pass_eval_context
    def apply(context: EvalContext, value: Any, /, *arguments: Any, **options: Any) -> Any:
        for argument in (*arguments, *options.values()):
            ensure_printable(argument)
        return on_text(value, context, *arguments, **options)

    return apply


def _propagate_missing(function: Function) -> Function:
    """Make a filter return a missing cell unchanged."""
    call = _with_context(function)

    @pass_eval_context
    def apply(context: EvalContext, value: Any, /, *arguments: Any, **options: Any) -> Any:
        if isinstance(value, MissingCell):
            return value
        return call(value, context, *arguments, **options)

    return apply


def _conversion(convert: Function) -> Function:
    """Stop `int` and `float` from silently turning a missing value or a time into 0.

    A default that the template passes explicitly still applies.
    """

    def apply(value: Any, *arguments: Any, **options: Any) -> Any:
        if not arguments and "default" not in options:
            if isinstance(value, MissingCell):
                return value
            if isinstance(value, TimeCell):
                raise ValueError("a time is not a number. Use `.timestamp()` or `.hour`.")
        return convert(raw_value(value), *arguments, **options)

    return apply


def _on_mapping(function: Function) -> Function:
    @wraps(function)
    def apply(value: Any, *arguments: Any, **options: Any) -> Any:
        return function(as_mapping(value), *arguments, **options)

    return apply


def _default(value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    return _JINJA_FILTERS["default"](
        value, default_value, boolean or isinstance(value, MissingCell)
    )


@pass_eval_context
def _join(context: EvalContext, value: Any, d: Any = "", attribute: Any = None) -> Any:
    if attribute is not None:
        value = map(jinja2.filters.make_attrgetter(context.environment, attribute), value)
    return jinja2.filters.sync_do_join(context, map(ensure_printable, value), ensure_printable(d))


@pass_eval_context
def _replace(context: EvalContext, value: Any, old: Any, *arguments: Any, **options: Any) -> Any:
    """A cell's line break prints as an escape, so that is what `replace("\\n", " ")` must find."""
    if isinstance(value, Text):
        old = one_line(str(old))
    return _replace_printed(context, value, old, *arguments, **options)


_replace_printed = _on_printed_text(_JINJA_FILTERS["replace"])


def _striptags(value: Any) -> str:
    """Escape the result, because Jinja also decodes entities and `&#10;` is a line break."""
    return one_line(_JINJA_FILTERS["striptags"](value))


@pass_eval_context
def _tojson(context: EvalContext, value: Any, indent: int | None = None) -> Any:
    return _JINJA_FILTERS["tojson"](context, _json_data(value), indent)


def _json_data(value: Any) -> Any:
    if isinstance(value, Row | Mapping):
        return {raw_value(key): _json_data(item) for key, item in as_mapping(value).items()}
    if isinstance(value, list | tuple):
        return [_json_data(item) for item in value]
    if isinstance(value, TimeCell):
        return value.text
    if isinstance(value, date | time | timedelta | ColumnInfo | Undefined):
        return str(value)
    return raw_value(ensure_printable(value))


@pass_eval_context
def _xmlattr(context: EvalContext, value: Any, autospace: bool = True) -> Any:
    entries = as_mapping(value).items()
    present = {key: ensure_printable(item) for key, item in entries if raw_value(item) is not None}
    return _JINJA_FILTERS["xmlattr"](context, present, autospace)


def _pprint(value: Any) -> Any:
    ensure_printable([value])  # pprint uses `repr`, so apply the check for list items
    return _JINJA_FILTERS["pprint"](value)


def make_searchable(container: Any) -> Any:
    """Wrap the right operand of `in`, so that a string is searched for a cell's raw text.

    A plain string would be searched for the cell's escaped text instead.
    """
    return Text(container, container) if type(container) is str else container


def _is_in(value: Any, seq: Any) -> bool:
    return value in make_searchable(seq)


def _is_same(value: Any, other: Any) -> bool:
    return value is other or (other is None and isinstance(value, MissingCell))


def _adapted_test(name: str, test: Function) -> Function:
    def apply(value: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(value, Undefined) and isinstance(value._undefined_obj, Row):
            value._fail_with_undefined_error()  # a misspelt column must not just test false
        return test(raw_value(value) if name in _TYPE_TESTS else value, *arguments, **options)

    return apply


FILTERS: dict[str, Function] = {
    **{name: _on_printed_text(_JINJA_FILTERS[name]) for name in _TEXT_FILTERS},
    **{
        name: _propagate_missing(_JINJA_FILTERS[name])
        for name in ("abs", "filesizeformat", "round", "truncate")
    },
    **{name: _conversion(_JINJA_FILTERS[name]) for name in ("float", "int")},
    **{name: _on_mapping(_JINJA_FILTERS[name]) for name in ("dictsort", "items")},
    "d": _default,
    "default": _default,
    "join": _join,
    "pprint": _pprint,
    "replace": _replace,
    "striptags": _on_printed_text(_striptags),
    "tojson": _tojson,
    "xmlattr": _xmlattr,
}
_TESTS: dict[str, Any] = {**jinja2.tests.TESTS, "in": _is_in, "sameas": _is_same}
TESTS: dict[str, Function] = {
    name: _adapted_test(name, test)
    for name, test in _TESTS.items()
    if name not in ("defined", "undefined", "filter", "test")
}
