"""Builds few-shot prompts from a template, labelled examples (shots) and a prompt style."""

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
from harness.prompts.tokens import SharedPrefixEncoder, Tokens

Style = Literal["plain", "chat", "turns"]
_MAX_CHECKED_ROWS = 200


@dataclass(frozen=True)
class PromptFormat:
    """Everything that determines how a row is written as text, independent of the shots."""

    template: Template
    task: Task
    columns: list[ColumnInfo]
    labels: tuple[str, str]
    digits: int | None
    style: Style = "plain"

    @cached_property
    def variables(self) -> dict[str, Any]:
        """The template variables that are the same for every row."""
        # A plain dict would be printable, and a template must not print this one whole.
        labels = UserDict(legitimate=self.labels[0], fraud=self.labels[1])
        keys = {column.key for column in self.columns}
        return {
            "question": self.task.question,
            "labels": labels,
            "columns": self.columns,
            "narrative": [parts for parts in self.task.sentences() if keys.issuperset(parts[1::2])],
        }

    def examples(self, rows: Rows) -> list[tuple[str, str]]:
        """Render each row, and return its text before and after the answer."""
        cells = to_rows(rows, self.columns, self.digits)
        if cells:
            self.template.check_printed_order(self.variables, cells[0])
        return [self.template.example(self.variables, row) for row in cells]

    def check(self, rows: Rows) -> None:
        """Render each column's first missing value and first zero, to raise errors early."""
        if self.template.built_in:
            return
        first_rows: set[int] = set()
        for column in self.columns:
            values = rows[column.key]
            suspects = [values.isna()]
            if values.dtype.kind == "f":
                suspects.append(values == 0)  # a template may divide by it
            first_rows.update(
                int(is_suspect.argmax()) for is_suspect in suspects if is_suspect.any()
            )
        self.examples(rows.iloc[sorted(first_rows)[:_MAX_CHECKED_ROWS]])

    def traced(self, row: Rows) -> tuple[str, list[str | None]]:
        """Return one row's text before its answer, and the source column of each character."""
        (cells,) = to_rows(row, self.columns, self.digits)
        pieces = TRACE.split(self.template.traced_example(self.variables, cells)[0])
        text = pieces[0]
        source_columns: list[str | None] = [None] * len(text)
        for column_index, column_text, other_text in zip(
            pieces[1::3], pieces[2::3], pieces[3::3], strict=True
        ):
            text += column_text + other_text
            source_columns += [self.columns[int(column_index)].key] * len(column_text) + [
                None
            ] * len(other_text)
        if text != self.examples(row)[0][0]:
            raise InputError(
                f"{self.template.path} cuts or measures the text of cells, so its words cannot be"
                " traced to columns. Choose another template."
            )
        return text, source_columns


class Prompter:
    """Builds tokenized prompts that all begin with the same shots.

    `sample` can be any training rows. Their common first tokens extend the shared prefix, so the
    prefix never depends on a test row.
    """

    def __init__(
        self, wording: PromptFormat, tokens: Tokens, shots: Rows, labels: Labels, sample: Rows
    ) -> None:
        self.wording = wording
        self.tokens = tokens
        self.shot_rows: list[int] = shots.index.tolist()
        turns = [wording.template.intro(wording.variables)]
        for (before, after), label in zip(wording.examples(shots), labels, strict=True):
            if wording.style == "turns":
                turns[-1] += before.rstrip()
                turns += [wording.labels[label], ""]
            else:
                turns[-1] += before + wording.labels[label] + after
        if wording.style == "plain":
            start = tokens.start
            head = tokens.escape_control_tokens(turns[0])
            self._chat_suffix = ""
        else:
            head, self._chat_suffix = tokens.apply_chat_template(turns)
            # A chat template writes its own BOS token.
            start = () if tokens.tokenizer.chat_template else tokens.start
        self._encoder = SharedPrefixEncoder(tokens, start, head, wording.labels)
        self._encoder.extend_prefix(self._row_texts(sample))

    @property
    def prefix_length(self) -> int:
        return len(self._encoder.prefix)

    def prompts(self, rows: Rows) -> list[Prompt]:
        return self._encoder.prompts(self._row_texts(rows))

    def text(self, row: Rows) -> str:
        """Return the text that the token ids of a single row's prompt stand for."""
        (row_text,) = self._row_texts(row)
        (prompt,) = self.prompts(row)
        text = self._encoder.head + row_text
        return self.tokens.prompt_text(text, self.wording.labels[0], prompt.labels[0])

    def _row_texts(self, rows: Rows) -> list[str]:
        plain = self.wording.style == "plain"
        return [
            self.tokens.escape_control_tokens(before if plain else before.rstrip())
            + self._chat_suffix
            for before, _ in self.wording.examples(rows)
        ]
