"""Loads and renders templates: Jinja files with an `intro` block and a per-row `example` block."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, cast

import jinja2
from jinja2 import nodes

from harness.errors import InputError
from harness.files import TEMPLATES, read_text
from harness.prompts.answer import answer_lines, guard_answer
from harness.prompts.line_breaks import add_soft_breaks, begins_with_whitespace, resolve_soft_breaks
from harness.prompts.messages import error_line, explain_error
from harness.prompts.order import ColumnOrder, check_order, late_column_message
from harness.prompts.sandbox import Sandbox, check_length
from harness.prompts.text import ANSWER, TRACE
from harness.prompts.values import Row, with_trace

RENDERING_VERSION = 2  # increase this when a template would render differently

STARTER = """\
{# Describe this template here, in one line. #}
{#
  intro is written once. It can use question, labels.fraud, labels.legitimate and columns.
  example is written for each shot and for the row in question. It can also use row and answer.
  One cell is row.amount. It acts as its value, and has .name, .meaning, .value and .missing.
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


@dataclass(frozen=True)
class _Compiled:
    template: jinja2.Template
    answer_lines: list[int]
    order: ColumnOrder
    begins_with_whitespace: bool  # whether the `example` block does


@cache
def _compile(source: str) -> _Compiled:
    sandbox = Sandbox()
    tree = sandbox.parse(add_soft_breaks(sandbox, source))
    blocks = {block.name: block.body for block in tree.find_all(nodes.Block)}
    top_level = tree.body if blocks else []
    example = blocks.get("example", tree.body)
    order = check_order(top_level, example)
    guard_answer(sandbox, tree)
    sandbox.adapt(tree)
    template = sandbox.from_string(tree)
    return _Compiled(template, answer_lines(tree), order, begins_with_whitespace(example))


@dataclass(frozen=True)
class Template:
    """A prompt template, rendered in a sandbox.

    It never receives a label, which rules out label leakage. `answer` is only a placeholder: after
    rendering, the caller either puts a shot's label there or ends the prompt there.
    """

    path: Path
    source: str

    @classmethod
    def load(cls, name: str) -> Template:
        path = TEMPLATES.find(name)
        template = cls(path, read_text(path))
        blocks = set(template._compiled.template.blocks)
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
        """The first line of the comment that opens the file, if there is one."""
        comment = re.match(r"\{#\s*(.*?)\s*(#\}|\n)", self.source)
        return comment[1] if comment else ""

    @property
    def tells(self) -> bool:
        """Whether the template may use the task's narrative sentences."""
        return "narrative" in self.source

    @cached_property
    def built_in(self) -> bool:
        """Whether the source equals that of a built-in template, wherever the file is."""
        return any(read_text(path) == self.source for path in TEMPLATES.built_in.glob("*.jinja"))

    @property
    def identity(self) -> Any:
        """The template's part of a cache key. Built-in ones render alike in every version."""
        return self.source if self.built_in else [self.source, RENDERING_VERSION]

    def intro(self, variables: dict[str, Any]) -> str:
        if "intro" not in self._compiled.template.blocks:
            return ""
        text = self._render("intro", variables)
        return self._ensure_separator(text) if text else ""

    def example(self, variables: dict[str, Any], row: Row) -> tuple[str, str]:
        """Render a row, and return the text before the answer and the text after it."""
        before, after = self._split(variables, row)
        return before, self._ensure_separator(after)

    def traced_example(self, variables: dict[str, Any], row: Row) -> tuple[str, str]:
        """Render a row as `example` does, with trace markers around each column's text."""
        return self._split(
            variables, Row([with_trace(cell, index) for index, cell in enumerate(row)])
        )

    def check_printed_order(self, variables: dict[str, Any], row: Row) -> None:
        """Render a row to find columns that are printed only after the answer.

        This catches what static analysis cannot, such as a column that a loop skips.
        """
        if not self._compiled.order.uncertain:
            return
        early = late = set[str]()
        # Trace markers can break a template that measures its text, and a cell can contain text
        # that looks like a marker.
        with suppress(InputError, IndexError):
            early, late = (
                {row[int(index)].column.key for index, _ in TRACE.findall(text)}
                for text in self.traced_example(variables, row)
            )
        # Values printed through `.value` have no markers, so finding none is inconclusive.
        unseen = late - early - self._compiled.order.named_before_answer
        if early and unseen:
            message = late_column_message(f"'{min(unseen)}'")
            raise self._error(self._compiled.answer_lines[0], message)

    @property
    def _compiled(self) -> _Compiled:
        try:
            return _compile(self.source)
        except jinja2.TemplateSyntaxError as error:
            raise self._error(error.lineno, str(error.message)) from None
        except RecursionError:
            raise InputError(f"{self.path} is nested too deeply.") from None

    def _error(self, line: int | None, message: str) -> InputError:
        place = f"{self.path}, line {line}" if line else self.path
        return InputError(f"{place}: {message}")

    def _ensure_separator(self, text: str) -> str:
        if text[-1:].isspace() or self._compiled.begins_with_whitespace:
            return text
        return text + "\n"

    def _split(self, variables: dict[str, Any], row: Row) -> tuple[str, str]:
        text = self._render("example", variables | {"row": row, "answer": ANSWER})
        before, *after = text.split(ANSWER)
        if len(after) != 1:
            raise self._error(
                max(self._compiled.answer_lines, default=None),
                "it must write {{ answer }} once for each row, where the label goes; it wrote it"
                f" {len(after)} times.",
            )
        return before, after[0]

    def _render(self, block: str, variables: dict[str, Any]) -> str:
        compiled = self._compiled.template
        try:
            context = compiled.new_context(variables)
            cast(Sandbox, compiled.environment).steps = 0
            if compiled.blocks:
                self._run_top_level(compiled, context)
            pieces = []
            length = 0
            for piece in compiled.blocks.get(block, compiled.root_render_func)(context):
                pieces.append(piece)
                length += len(piece)
                check_length(length)
        except Exception as error:  # a template can raise whatever its expressions raise
            raise self._error(
                error_line(error, compiled), explain_error(error, variables)
            ) from None
        return resolve_soft_breaks("".join(pieces))

    @staticmethod
    def _run_top_level(compiled: jinja2.Template, context: jinja2.runtime.Context) -> None:
        """Run the code outside the blocks, so that the blocks can use its macros and variables."""
        blocks = context.blocks
        context.blocks = {name: [_empty_block] for name in compiled.blocks}
        if stray := "".join(compiled.root_render_func(context)).strip():
            raise ValueError(f"{stray[:40]!r} is outside the blocks; move it into intro or example")
        context.blocks = blocks


def _empty_block(context: jinja2.runtime.Context) -> Any:
    yield ""
