"""The base class of the learners that score a row with a causal language model."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from harness.config.choices import DEFAULT_LLM
from harness.data.table import Labels, Positions, Rows
from harness.data.task import LabelWords
from harness.engines.base import Engine, Prompt
from harness.engines.models import load_tokenizer
from harness.methods.step import Context, LabelledRows
from harness.methods.text.model import MODEL_DESCRIPTION, TextModel, TextModelSettings, TokenCounts
from harness.progress import logger
from harness.prompts.prompter import Prompter, Style
from harness.prompts.tokens import Tokens
from harness.store.cache import Outputs
from harness.store.state import State

_ROWS_TO_COUNT_AT_ONCE = 1024
_UNSHARED_PROMPTS_AT_ONCE = 32  # A prompt that shares no prefix carries all its shots itself.


class CausalSettings(TextModelSettings):
    model: str = Field(default=DEFAULT_LLM, description=MODEL_DESCRIPTION)
    style: Style = Field(
        default="plain",
        description="The prompt is plain text, one chat turn, or a chat with a turn for each shot.",
    )
    labels: LabelWords | None = Field(
        default=None,
        description="The model chooses between these two words, legitimate first, as in no,yes. By"
        " default, they are the task's label words.",
    )


class CausalModel(TextModel):
    """A text model whose score is the log-odds of the fraud label as the prompt's continuation."""

    shares_prefix = True  # Whether the prompts of all rows begin with the same tokens.

    def max_validation_rows(self) -> int:
        return 128

    def prepare(self, rows: Rows, labels: Labels, context: Context) -> None:
        super().prepare(rows, labels, context)
        if self.settings.style != "plain" and not self._tokens.tokenizer.chat_template:
            self.notes.append("the model has no chat template, so turns are a plain transcript")
        stride = max(1, len(context.unlabelled) // 16)
        self._sample = context.unlabelled.iloc[::stride]

    def save(self, context: Context) -> State:
        return super().save(context) | {"sample": self._keep_prompt_values(self._sample)}

    def load(self, state: State, context: Context) -> None:
        super().load(state, context)
        self._sample = state["sample"]
        self._training = LabelledRows(self._sample[:0], np.zeros(0, np.int8))

    def _set_up_prompts(self, keys: list[str], training: Any, context: Context) -> None:
        super()._set_up_prompts(keys, training, context)
        label_words = self.settings.labels or self._format.labels
        self._format = replace(self._format, labels=label_words, style=self.settings.style)
        with context.cache.cost.start_up():
            self._tokens = Tokens(load_tokenizer(self.engine.model))
            self._context_length = self.engine.context_length()

    def _keep_prompt_values(self, rows: Rows) -> Rows:
        """Keep only what a prompt may show of these rows, so that saving them reveals no more.

        A categorical column lists the values of the whole table, so unused categories go too.
        """
        rows = rows[[column.key for column in self._format.columns]]
        categorical = rows.select_dtypes("category")
        trimmed = {str(key): categorical[key].cat.remove_unused_categories() for key in categorical}
        return rows.assign(**trimmed)

    @abstractmethod
    def prompter(self, row: Rows, member: int) -> Prompter:
        """Return the prompter that holds the shots for this row and ensemble member."""

    @abstractmethod
    def prompts(self, rows: Rows, member: int = 0) -> list[Prompt]:
        """Return one tokenized prompt for each row."""

    @abstractmethod
    def _engine(self, context: Context) -> Engine: ...

    def example_text(self, row: Rows, redact: Callable[[list[int]], Rows]) -> str:
        original = self.prompter(row, 0)
        shot_positions = self._training.rows.index.get_indexer(pd.Index(original.shot_rows))
        shot_labels = self._training.labels[shot_positions]
        redacted_row = redact(row.index.tolist())
        redacted_shots = redact(original.shot_rows)
        prompter = Prompter(
            original.wording, original.tokens, redacted_shots, shot_labels, redacted_row
        )
        return prompter.text(redacted_row)

    def describe_prompts(self, row: Rows) -> list[dict[str, Any]]:
        row_id = int(row.index[0])
        records = []
        for member in range(self.members):
            prompter = self.prompter(row, member)
            (prompt,) = prompter.prompts(row)
            if row_id in prompter.shot_rows:
                logger.warning(f"Row {row_id} is one of its own shots, so no run would score it.")
            if not self.fits(prompt.positions):
                logger.warning(
                    f"Row {row_id} needs {prompt.positions:,} tokens, more than the model's context"
                    " length."
                )
            records.append(
                {
                    "row": row_id,
                    "prompt": prompter.text(row),
                    "token_ids": list(prompt.ids),
                    "label_ids": [list(label) for label in prompt.labels],
                    "shot_rows": prompter.shot_rows,
                }
            )
        return records

    def checked_prompts(self, rows: Rows, member: int = 0) -> list[Prompt]:
        """Return the rows' prompts, or raise a TooLongError if one does not fit."""
        prompts = self.prompts(rows, member)
        self.check_length(max(prompt.positions for prompt in prompts))
        return prompts

    def size(self, rows: Rows) -> TokenCounts:
        total = prefixes = unshared = longest = 0
        for member in range(self.members):
            for start in range(0, len(rows), _ROWS_TO_COUNT_AT_ONCE):
                prompts = self.prompts(rows.iloc[start : start + _ROWS_TO_COUNT_AT_ONCE], member)
                for prompt in prompts:
                    total += len(prompt.prefix) + len(prompt.tail)
                    unshared += len(prompt.tail if self.shares_prefix else prompt.ids)
                    longest = max(longest, prompt.positions)
            if self.shares_prefix:
                prefixes += len(prompts[0].prefix)
        return TokenCounts(total, prefixes, unshared, longest)

    def _score(self, rows: Rows, context: Context, member: int) -> Iterator[Outputs]:
        return self._run_engine("score", rows, context, member)

    def _embed(self, rows: Rows, context: Context) -> Iterator[Outputs]:
        return self._run_engine("embed", rows, context, 0)

    def _run_engine(
        self, operation: str, rows: Rows, context: Context, member: int
    ) -> Iterator[Outputs]:
        """Run the engine's `score` or `embed` method on the rows' prompts."""
        block_size = len(rows) if self.shares_prefix else _UNSHARED_PROMPTS_AT_ONCE
        for start in range(0, len(rows), block_size):
            block = rows.iloc[start : start + block_size]
            ids = block.index.to_numpy()
            prompts = self.checked_prompts(block, member)
            tokens = np.array([len(prompt.prefix) + len(prompt.tail) for prompt in prompts])
            run_engine = getattr(self._engine(context), operation)
            for positions, values in run_engine(prompts):
                yield Outputs(ids[positions], values.reshape(len(positions), -1), tokens[positions])

    def _make_prompter(self, shots: Positions) -> Prompter:
        """Make a prompter whose shots are the training rows at these positions."""
        return Prompter(self._format, self._tokens, *self._training.take(shots), self._sample)
