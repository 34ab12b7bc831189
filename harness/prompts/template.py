"""A sandboxed Jinja file with an `intro` block, written once, and an `example` block for a row."""

import math
import re
import traceback
from collections.abc import Callable, Iterable, Sized
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path
from typing import Any, cast

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from harness.errors import InputError, suggest
from harness.files import TEMPLATES, read_text
from harness.prompts.cells import ANSWER, MISSING, Row
from harness.prompts.filters import FILTERS

LONGEST_OUTPUT = 1_000_000  # characters from one block
_MOST_STEPS = 1_000_000  # calls, and turns of a range
_PADDING = {"batch", "center", "expandtabs", "indent", "ljust", "rjust", "slice", "zfill"}

STARTER = """\
{# Describe this template here, in one line. #}
{#
  intro is written once. It can use question, labels.fraud, labels.legitimate and columns.
  example is written for each shot and for the row in question. It can also use row and answer.
  One cell is row.amount; it has .name, .meaning, .value and .missing.
  Filters: money, digits, time, level, json, item, markdown, latex, extremes.
#}
{% block intro %}
{{ question }} Answer {{ labels.fraud }} for fraud and {{ labels.legitimate }} for legitimate.

{% endblock %}

{% block example %}
{% for cell in row %}
{{ cell.name }}: {{ cell }}
{% endfor %}
Answer: {{ answer }}

{% endblock %}
"""


class _Sandbox(ImmutableSandboxedEnvironment):
    """It also refuses what would take all of the memory or never end."""

    intercepted_binops = frozenset({"*", "**"})
    calls = 0  # in this block

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" and abs(right) * math.log10(max(2, abs(left))) > 300:
            raise ValueError("that power is too large")
        for repeated, times in ((left, right), (right, left)):
            if operator == "*" and isinstance(repeated, Sized) and isinstance(times, int):
                _check_length(len(repeated) * times)
        return super().call_binop(context, operator, left, right)

    def call(self, context: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
        if getattr(function, "__name__", "") in _PADDING:
            _check_widths(arguments)
        result = super().call(context, function, *arguments, **options)
        self.calls += len(result) if isinstance(result, range) else 1
        if self.calls > _MOST_STEPS:
            raise ValueError(f"it took over {_MOST_STEPS:,} steps for one row")
        return result


def _check_widths(arguments: Iterable[Any]) -> None:
    _check_length(max((own for own in arguments if isinstance(own, int)), default=0))


def _bounded(padding: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(padding)
    def pad(*arguments: Any, **options: Any) -> Any:
        _check_widths([*arguments[1:], *options.values()])
        return padding(*arguments, **options)

    return pad


def _check_length(length: int) -> None:
    if length > LONGEST_OUTPUT:
        raise ValueError(f"it wrote over {LONGEST_OUTPUT:,} characters for one row")


@cache
def _compile(source: str) -> jinja2.Template:
    environment = _Sandbox(
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: MISSING if value is None else value,
    )
    environment.filters.update(FILTERS)
    for name in _PADDING & environment.filters.keys():
        environment.filters[name] = _bounded(environment.filters[name])
    del environment.filters["random"], environment.globals["lipsum"]  # stored scores must repeat
    return environment.from_string(source)


@dataclass(frozen=True)
class Template:
    """It never holds a label: `answer` is a mark that is filled in, or cut at, afterwards."""

    path: Path
    source: str

    @classmethod
    def load(cls, name: str) -> "Template":
        path = TEMPLATES.find(name)
        template = cls(path, read_text(path))
        try:
            blocks = set(_compile(template.source).blocks)
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"{path}, line {error.lineno}: {error.message}") from None
        except RecursionError:
            raise InputError(f"{path} is nested too deeply.") from None
        if unknown := blocks - {"intro", "example"}:
            raise InputError(
                f"{path}: the block '{min(unknown)}' is neither 'intro' nor 'example'."
            )
        if blocks and "example" not in blocks:
            raise InputError(
                f"{path} has no block 'example'. `harness template new` shows the form."
            )
        return template

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def summary(self) -> str:
        comment = re.match(r"\{#\s*(.*?)\s*(#\}|\n)", self.source)
        return comment[1] if comment else ""

    @property
    def tells(self) -> bool:
        """Whether it may read the task's narrative."""
        return "narrative" in self.source

    def intro(self, variables: dict[str, Any]) -> str:
        return self._render("intro", variables) if "intro" in _compile(self.source).blocks else ""

    def example(self, variables: dict[str, Any], row: Row) -> tuple[str, str]:
        """The text before the answer and the text after it."""
        before, *after = self._render("example", variables | {"row": row, "answer": ANSWER}).split(
            ANSWER
        )
        if len(after) != 1:
            raise InputError(
                f"{self.path} must write {{{{ answer }}}} once for each row, where the label"
                f" goes; it wrote it {len(after)} times."
            )
        return before, after[0]

    def _render(self, block: str, variables: dict[str, Any]) -> str:
        compiled = _compile(self.source)
        try:
            context = compiled.new_context(variables)
            cast(_Sandbox, compiled.environment).calls = 0
            if compiled.blocks:
                self._run_top_level(compiled, context)
            pieces, length = [], 0
            for piece in compiled.blocks.get(block, compiled.root_render_func)(context):
                pieces.append(piece)
                _check_length(length := length + len(piece))
        except Exception as error:  # a template can raise whatever its expressions raise
            raise InputError(self._explain(error, compiled, variables)) from None
        return "".join(pieces)

    @staticmethod
    def _run_top_level(compiled: jinja2.Template, context: jinja2.runtime.Context) -> None:
        """Run what stands outside the blocks, so that its macros and variables exist in them."""
        blocks, context.blocks = context.blocks, {name: [_nothing] for name in compiled.blocks}
        if loose := "".join(compiled.root_render_func(context)).strip():
            raise ValueError(f"{loose[:40]!r} is outside the blocks; move it into intro or example")
        context.blocks = blocks

    def _explain(
        self, error: Exception, compiled: jinja2.Template, variables: dict[str, Any]
    ) -> str:
        lines = [
            compiled.get_corresponding_lineno(line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_filename == "<template>"
        ]
        message = str(error)
        if column := re.search(r"Row object' has no attribute '(.*)'", message):
            keys = [info.key for info in variables["columns"]]
            message = f"the row has no feature '{column[1]}'. {suggest(column[1], keys)}"
        elif name := re.fullmatch(r"'(\w+)' is undefined", message):
            message = f"{message}. {suggest(name[1], variables)}"
        return f"{self.path}{f', line {lines[-1]}' if lines else ''}: {message}"


def _nothing(context: jinja2.runtime.Context) -> Any:
    yield ""
