"""The Jinja environment that runs templates, and its limits."""

import math
from collections.abc import Callable, Iterable, Mapping, Sized
from functools import wraps
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedFormatter

from harness.prompts import filters, jinja_builtins
from harness.prompts.printing import ensure_printable, finalize
from harness.prompts.text import one_line
from harness.prompts.values import Cell, MissingCell, as_mapping

MAX_OUTPUT_LENGTH = 1_000_000  # characters from one block
_MAX_STEPS = 1_000_000  # function calls plus the items of each `range`
_PADDING_FUNCTIONS = {"batch", "center", "expandtabs", "indent", "ljust", "rjust", "slice", "zfill"}
_CELL_ATTRIBUTES = {"column", "deviation", "meaning", "missing", "name", "text", "value"}
_MAPPING_METHODS = {"get", "items", "keys", "values"}


class Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox, plus limits that stop a template from exhausting memory or time."""

    intercepted_binops = frozenset({"*", "**", "%"})
    steps = 0  # counted for the block that is being rendered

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
        for name in _PADDING_FUNCTIONS & self.filters.keys():
            self.filters[name] = _limit_width(self.filters[name])
        del self.filters["random"], self.globals["lipsum"]  # stored scores must be reproducible

    def apply_node(self, function: Callable[[Any], Any], node: Any, line: int) -> nodes.Filter:
        """Return a syntax node that applies `function` to the value of `node`."""
        name = f"internal {function.__name__}"  # a template cannot write a name with a space
        self.filters[name] = function
        return nodes.Filter(node, name, [], [], None, None, lineno=line, environment=self)

    def adapt(self, tree: nodes.Template) -> None:
        """Rewrite the syntax tree to intercept operators that Jinja's sandbox has no hook for."""
        for concat in list(tree.find_all(nodes.Concat)):
            concat.nodes = [
                self.apply_node(ensure_printable, part, part.lineno) for part in concat.nodes
            ]
        for operand in list(tree.find_all(nodes.Operand)):
            if operand.op in ("in", "notin"):
                container = operand.expr
                operand.expr = self.apply_node(
                    jinja_builtins.make_searchable, container, container.lineno
                )
        for call in list(tree.find_all(nodes.Call)):
            # This makes `row.items()` the method, while `row.items` is the column of that name.
            if isinstance(call.node, nodes.Getattr) and call.node.attr in _MAPPING_METHODS:
                call.node.node = self.apply_node(as_mapping, call.node.node, call.lineno)

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, Cell):
            if attribute in _CELL_ATTRIBUTES:
                return getattr(obj, attribute)
            if isinstance(obj, MissingCell):
                return self.undefined(obj._missing_message())
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, Cell) and isinstance(argument, str):  # from `map(attribute=...)`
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
        if name in _PADDING_FUNCTIONS:
            _check_widths([*arguments, *options.values()])
        result = super().call(context, function, *arguments, **options)
        self.steps += len(result) if isinstance(result, range) else 1
        if self.steps > _MAX_STEPS:
            raise ValueError(f"it took over {_MAX_STEPS:,} steps for one row")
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
    """Raises an error for any field of `str.format` that is not printable."""

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        return super().convert_field(ensure_printable(value), conversion)


def _check_format_arguments(pattern: str, operand: Any) -> None:
    if isinstance(operand, Mapping) and "%(" in pattern:
        operand = tuple(operand.values())
    for argument in operand if isinstance(operand, tuple) else [operand]:
        ensure_printable(argument)


def _check_widths(arguments: Iterable[Any]) -> None:
    widths = [argument for argument in arguments if isinstance(argument, int | float)]
    check_length(max(widths, default=0))


def _limit_width(padding: Callable[..., Any]) -> Callable[..., Any]:
    # The widths follow the value, which follows the context if the filter takes one.
    first_width = 2 if hasattr(padding, "jinja_pass_arg") else 1

    @wraps(padding)
    def pad(*arguments: Any, **options: Any) -> Any:
        _check_widths([*arguments[first_width:], *options.values()])
        return padding(*arguments, **options)

    return pad


def check_length(length: float) -> None:
    """Raise an error if output of this length would exceed the limit."""
    if length > MAX_OUTPUT_LENGTH:
        raise ValueError(f"it wrote over {MAX_OUTPUT_LENGTH:,} characters for one row")
