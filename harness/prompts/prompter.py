"""A template, some shots and a prompt style, joined into the prompts of a cell."""

from collections import UserDict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from harness.data.table import Labels, Rows
from harness.data.task import Task
from harness.engines.base import Prompt
from harness.errors import InputError
from harness.prompts.cells import ColumnInfo, to_rows
from harness.prompts.template import Template
from harness.prompts.text import TRACE
from harness.prompts.tokens import Continuations, Tokens

Style = Literal["plain", "chat", "turns"]
_MOST_CHECKED_ROWS = 200


@dataclass(frozen=True)
class PromptFormat:
    """All that decides how rows read, whichever the shots."""

    template: Template
    task: Task
    columns: list[ColumnInfo]
    labels: tuple[str, str]
    digits: int | None
    style: Style = "plain"

    @cached_property
    def variables(self) -> dict[str, Any]:
        # Not a dict, which a template could print whole.
        labels = UserDict(legitimate=self.labels[0], fraud=self.labels[1])
        keys = {column.key for column in self.columns}
        return {
            "question": self.task.question,
            "labels": labels,
            "columns": self.columns,
            "narrative": [s for s in self.task.sentences() if keys.issuperset(s[1::2])],
        }

    def examples(self, rows: Rows) -> list[tuple[str, str]]:
        """Each row's text before and after its answer."""
        cells = to_rows(rows, self.columns, self.digits)
        if cells:
            self.template.check_printed_order(self.variables, cells[0])
        return [self.template.example(self.variables, row) for row in cells]

    def check(self, rows: Rows) -> None:
        """Render each column's first missing value and first zero, so that errors come early."""
        if self.template.built_in:
            return
        first_rows: set[int] = set()
        for column in self.columns:
            values = rows[column.key]
            suspects = [values.isna()]
            if values.dtype.kind == "f":
                suspects.append(values == 0)  # a template may divide by it
            first_rows.update(int(found.argmax()) for found in suspects if found.any())
        self.examples(rows.iloc[sorted(first_rows)[:_MOST_CHECKED_ROWS]])

    def traced(self, row: Rows) -> tuple[str, list[str | None]]:
        """One row's text before its answer, and for each character the column that wrote it."""
        (cells,) = to_rows(row, self.columns, self.digits)
        pieces = TRACE.split(self.template.traced_example(self.variables, cells)[0])
        text = pieces[0]
        owners: list[str | None] = [None] * len(text)
        for at, own, rest in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            text += own + rest
            owners += [self.columns[int(at)].key] * len(own) + [None] * len(rest)
        if text != self.examples(row)[0][0]:
            raise InputError(
                f"{self.template.path} cuts or measures the text of cells, so its words cannot be"
                " traced to columns. Choose another template."
            )
        return text, owners


class Prompter:
    """`sample` is any training rows. It shows how rows begin, so no test row shapes the prefix."""

    def __init__(
        self, wording: PromptFormat, tokens: Tokens, shots: Rows, labels: Labels, sample: Rows
    ) -> None:
        self.wording, self.tokens = wording, tokens
        self.shot_rows: list[int] = shots.index.tolist()
        turns = [wording.template.intro(wording.variables)]
        for (before, after), label in zip(wording.examples(shots), labels, strict=True):
            if wording.style == "turns":
                turns[-1] += before.rstrip()
                turns += [wording.labels[label], ""]
            else:
                turns[-1] += before + wording.labels[label] + after
        if wording.style == "plain":
            start, head, self._closing = tokens.start, tokens.as_text(turns[0]), ""
        else:
            head, self._closing = tokens.chat(turns)
            start = () if tokens.tokenizer.chat_template else tokens.start  # a template has its own
        self._continuations = Continuations(tokens, start, head, wording.labels)
        self._continuations.share(self._endings(sample))

    @property
    def prefix_length(self) -> int:
        return len(self._continuations.prefix)

    def prompts(self, rows: Rows) -> list[Prompt]:
        return self._continuations.prompts(self._endings(rows))

    def text(self, row: Rows) -> str:
        """What the ids of a single row's prompt spell."""
        (ending,), (prompt,) = self._endings(row), self.prompts(row)
        text = self._continuations.head + ending
        return self.tokens.readable(text, self.wording.labels[0], prompt.labels[0])

    def _endings(self, rows: Rows) -> list[str]:
        plain = self.wording.style == "plain"
        return [
            self.tokens.as_text(before if plain else before.rstrip()) + self._closing
            for before, _ in self.wording.examples(rows)
        ]
