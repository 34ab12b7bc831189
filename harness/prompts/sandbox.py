"""The Jinja environment that runs templates, and its limits."""

import math
from collections.abc import Callable, Iterable, Mapping, Sized
from functools import wraps
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedFormatter

from harness.prompts import filters, jinja_builtins
from harness.prompts.printing import finalize, printable
from harness.prompts.text import one_line
from harness.prompts.values import Cell, MissingCell, as_mapping

LONGEST_OUTPUT = 1_000_000  # characters from one block
_MOST_STEPS = 1_000_000  # calls, and turns of a range
_PADDING = {"batch", "center", "expandtabs", "indent", "ljust", "rjust", "slice", "zfill"}
_CELL_ATTRIBUTES = {"column", "deviation", "meaning", "missing", "name", "text", "value"}
_MAPPING_METHODS = {"get", "items", "keys", "values"}


class Sandbox(ImmutableSandboxedEnvironment):
    """It also refuses what would take all of the memory or never end."""

    intercepted_binops = frozenset({"*", "**", "%"})
    calls = 0  # in this block

    def __init__(self) -> None:
        super().__init__(
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            finalize=finalize,
        )
        self.filters.update(jinja_builtins.FILTERS | filters.FILTERS)
        self.tests.update(jinja_builtins.TESTS)
        for name in _PADDING & self.filters.keys():
            self.filters[name] = _bounded(self.filters[name])
        del self.filters["random"], self.globals["lipsum"]  # stored scores must repeat

    def through(self, function: Callable[[Any], Any], node: Any, line: int) -> nodes.Filter:
        """A node that passes another node's value through a function."""
        name = f"internal {function.__name__}"  # a template cannot write a name with a space
        self.filters[name] = function
        return nodes.Filter(node, name, [], [], None, None, lineno=line, environment=self)

    def adapt(self, tree: nodes.Template) -> None:
        """Reach the operators for which Jinja's sandbox has no hook."""
        for concat in list(tree.find_all(nodes.Concat)):
            concat.nodes = [self.through(printable, part, part.lineno) for part in concat.nodes]
        for operand in list(tree.find_all(nodes.Operand)):
            if operand.op in ("in", "notin"):
                container = operand.expr
                operand.expr = self.through(jinja_builtins.searchable, container, container.lineno)
        for call in list(tree.find_all(nodes.Call)):
            # So `row.items()` is the method, while `row.items` is the column of that name.
            if isinstance(call.node, nodes.Getattr) and call.node.attr in _MAPPING_METHODS:
                call.node.node = self.through(as_mapping, call.node.node, call.lineno)

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, Cell):
            if attribute in _CELL_ATTRIBUTES:
                return getattr(obj, attribute)
            if isinstance(obj, MissingCell):
                return self.undefined(obj._advice())
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, Cell) and isinstance(argument, str):  # as `map(attribute=...)` asks
            return self.getattr(obj, argument)
        return super().getitem(obj, argument)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" and abs(right) * math.log10(max(2, abs(left))) > 300:
            raise ValueError("that power is too large")
        for repeated, times in ((left, right), (right, left)):
            if operator == "*" and isinstance(repeated, Sized) and isinstance(times, int | float):
                check_length(len(repeated) * times)
        if operator == "%" and isinstance(left, str):
            _check_format_arguments(left, right)
        return super().call_binop(context, operator, left, right)

    def call(self, context: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
        name = getattr(function, "__name__", "")
        if name in _PADDING:
            _check_widths([*arguments, *options.values()])
        result = super().call(context, function, *arguments, **options)
        self.calls += len(result) if isinstance(result, range) else 1
        if self.calls > _MOST_STEPS:
            raise ValueError(f"it took over {_MOST_STEPS:,} steps for one row")
        if name in ("striptags", "unescape") and isinstance(result, str):
            return one_line(result)  # they decode entities, and `&#10;` is a line break
        return result

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        sandboxed = super().wrap_str_format(value)
        if sandboxed is None:
            return None

        def checked(*arguments: Any, **options: Any) -> str:
            text = sandboxed(*arguments, **options)
            named = arguments[0] if value.__name__ == "format_map" else options
            _FieldChecker(self).vformat(value.__self__, arguments, named)
            return text

        return checked


class _FieldChecker(SandboxedFormatter):
    """It refuses a field of `str.format` that cannot be printed."""

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        return super().convert_field(printable(value), conversion)


def _check_format_arguments(pattern: str, given: Any) -> None:
    if isinstance(given, Mapping) and "%(" in pattern:
        given = tuple(given.values())
    for argument in given if isinstance(given, tuple) else [given]:
        printable(argument)


def _check_widths(arguments: Iterable[Any]) -> None:
    widths = [argument for argument in arguments if isinstance(argument, int | float)]
    check_length(max(widths, default=0))


def _bounded(padding: Callable[..., Any]) -> Callable[..., Any]:
    # The widths follow the value, which follows the context if the filter takes one.
    first_width = 2 if hasattr(padding, "jinja_pass_arg") else 1

    @wraps(padding)
    def pad(*arguments: Any, **options: Any) -> Any:
        _check_widths([*arguments[first_width:], *options.values()])
        return padding(*arguments, **options)

    return pad


def check_length(length: float) -> None:
    if length > LONGEST_OUTPUT:
        raise ValueError(f"it wrote over {LONGEST_OUTPUT:,} characters for one row")
