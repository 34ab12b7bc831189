"""A reader whose score is a causal language model's log-odds of the fraud label."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from harness.config.choices import DEFAULT_LLM
from harness.data.table import Labels, Positions, Rows
from harness.data.task import LabelWords
from harness.engines.base import Engine, Prompt
from harness.engines.models import load_tokenizer
from harness.methods.step import Context, LabelledRows
from harness.methods.text.model import Size, TextModel, TextModelSettings
from harness.progress import logger
from harness.prompts.prompter import Prompter, Style
from harness.prompts.tokens import Tokens
from harness.store.cache import Outputs
from harness.store.state import State


class CausalSettings(TextModelSettings):
    model: str = DEFAULT_LLM
    style: Style = "plain"
    labels: LabelWords | None = None


class CausalModel(TextModel):
    shares_prefix = True

    def max_validation_rows(self) -> int:
        return 128

    def prepare(self, rows: Rows, labels: Labels, context: Context) -> None:
        super().prepare(rows, labels, context)
        if self.settings.style != "plain" and not self._tokens.tokenizer.chat_template:
            self.notes.append("the model has no chat template, so turns are a plain transcript")
        self._sample = context.unlabelled.iloc[:: max(1, len(context.unlabelled) // 16)]

    def save(self, context: Context) -> State:
        return super().save(context) | {"sample": self._shown(self._sample)}

    def load(self, state: State, context: Context) -> None:
        super().load(state, context)
        self._sample = state["sample"]
        self._training = LabelledRows(self._sample[:0], np.zeros(0, np.int8))

    def _open(self, keys: list[str], training: Any, context: Context) -> None:
        super()._open(keys, training, context)
        words = self.settings.labels or self._wording.labels
        self._wording = replace(self._wording, labels=words, style=self.settings.style)
        with context.cache.cost.start_up():
            self._tokens = Tokens(load_tokenizer(self.engine.model))
            self._limit = self.engine.context_length()

    def _shown(self, rows: Rows) -> Rows:
        """Only what a prompt may show of these rows. Their categories list all rows' values."""
        rows = rows[[column.key for column in self._wording.columns]]
        words = rows.select_dtypes("category")
        return rows.assign(**{str(key): words[key].cat.remove_unused_categories() for key in words})

    @abstractmethod
    def prompter(self, row: Rows, member: int) -> Prompter: ...

    @abstractmethod
    def prompts(self, rows: Rows, member: int = 0) -> list[Prompt]: ...

    @abstractmethod
    def _engine(self, context: Context) -> Engine: ...

    def example_text(self, row: Rows, redact: Callable[[list[int]], Rows]) -> str:
        used = self.prompter(row, 0)
        shots = self._training.take(self._training.rows.index.get_indexer(pd.Index(used.shot_rows)))
        shown = redact(row.index.tolist())
        prompter = Prompter(used.wording, used.tokens, redact(used.shot_rows), shots.labels, shown)
        return prompter.text(shown)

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
                    f"Row {row_id} needs {prompt.positions:,} tokens, more than the model holds."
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
        prompts = self.prompts(rows, member)
        self.check_length(max(prompt.positions for prompt in prompts))
        return prompts

    def size(self, rows: Rows) -> Size:
        read = prefixes = own = longest = 0
        for member in range(self.members):
            for start in range(0, len(rows), 1024):
                prompts = self.prompts(rows.iloc[start : start + 1024], member)
                read += sum(len(p.prefix) + len(p.tail) for p in prompts)
                own += sum(len(p.tail if self.shares_prefix else p.ids) for p in prompts)
                longest = max(longest, *(prompt.positions for prompt in prompts))
            prefixes += len(prompts[0].prefix) if self.shares_prefix else 0
        return Size(read, prefixes, own, longest)

    def _score(self, rows: Rows, context: Context, member: int) -> Iterator[Outputs]:
        return self._ask("score", rows, context, member)

    def _embed(self, rows: Rows, context: Context) -> Iterator[Outputs]:
        return self._ask("embed", rows, context, 0)

    def _ask(self, question: str, rows: Rows, context: Context, member: int) -> Iterator[Outputs]:
        step = len(rows) if self.shares_prefix else 32  # a prompt that is all its own is long
        for start in range(0, len(rows), step):
            ids = rows.index.to_numpy()[start : start + step]
            prompts = self.checked_prompts(rows.iloc[start : start + step], member)
            tokens = np.array([len(prompt.prefix) + len(prompt.tail) for prompt in prompts])
            for places, values in getattr(self._engine(context), question)(prompts):
                yield Outputs(ids[places], values.reshape(len(places), -1), tokens[places])

    def _prompter(self, shots: Positions) -> Prompter:
        return Prompter(self._wording, self._tokens, *self._training.take(shots), self._sample)
