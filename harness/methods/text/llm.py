"""In-context learning: a causal language model reads labelled examples, then the row to score."""

from itertools import chain
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from harness.config.choices import Backend, Overflow, ShotSelection
from harness.data.split import Count, Subset
from harness.data.table import Labels, Positions, Rows
from harness.engines.backends import EngineSpec, choose_engine
from harness.engines.base import Engine, Prompt
from harness.methods.step import Context, LabelledRows
from harness.methods.text.causal import CausalModel, CausalSettings
from harness.prompts.prompter import Prompter
from harness.prompts.selection import Neighbours, balanced_windows
from harness.store.state import State

_ROWS_TO_MEASURE = 128  # Training rows that are tokenized to estimate the longest row.
_ROW_LENGTH_MARGIN = 1.5  # A test row may be this many times as long as the longest of those.
_NEAREST_CONTEXT_SHARE = 0.85  # Other rows' nearest shots may be longer than the measured ones.


class LlmSettings(CausalSettings):
    backend: Backend = Field(
        default="auto",
        description="The model runs on this backend. 'auto' chooses one for the machine.",
    )
    url: str | None = Field(
        default=None,
        description="Prompts are sent to the model server at this address. By default, the model"
        " runs locally.",
    )
    overflow: Overflow = Field(
        default="refuse",
        description="If the shots do not fit in the context, 'refuse' fails, and 'windows' splits"
        " them over several prompts and averages the log-odds.",
    )
    select: ShotSelection = Field(
        default="random",
        description="All rows share one random draw of shots, or each row gets its nearest training"
        " rows.",
    )
    examples: int = Field(
        default=16,
        ge=2,
        multiple_of=2,
        description="With --shots all, a prompt shows this many shots, half from each class.",
    )


class PromptedLlm(CausalModel):
    """A causal language model, prompted with labelled examples (few-shot).

    If the shots are split into windows, each window is one member of an ensemble.
    """

    cache_name = "PromptedLlm"
    Settings = LlmSettings
    family = "llm"
    shortcuts: ClassVar = {
        name: name for name in ("model", "backend", "dtype", "url", "overflow", "select", "columns")
    }
    needs_labels = False
    templates = ("list", "text", "markdown")
    settings: LlmSettings
    _neighbours: Neighbours | None

    @classmethod
    def choose_engine(cls, settings: LlmSettings, options: dict[str, Any]) -> EngineSpec:
        return choose_engine(
            settings.model, settings.backend, settings.dtype, settings.url, options
        )

    @classmethod
    def adapt_to_shots(cls, settings: LlmSettings, shots: Count) -> tuple[LlmSettings, Count]:
        """A nearest-neighbour search within each class uses every label, however few are shown."""
        if settings.select == "nearest" and shots not in (0, "all"):
            return settings.model_copy(update={"examples": shots}), "all"
        return settings, shots

    def uses_seed(self, shots: Count) -> bool:
        draws_shots = shots != 0 and self.settings.select == "random"
        return draws_shots or self.settings.order == "shuffled"

    def draw_shots(self, labels: Labels, seed: int) -> Positions:
        """Draw the prompt's shots from the training rows, as `--shots all` requires."""
        by_class = Subset(np.flatnonzero(labels == 0), np.flatnonzero(labels == 1))
        return by_class.shots(self.settings.examples, seed)

    def prepare(self, rows: Rows, labels: Labels, context: Context) -> None:
        super().prepare(rows, labels, context)
        shots = np.arange(len(rows))
        if context.validation:
            shots = self.draw_shots(labels, context.seed)
            self.notes.append(f"{len(shots)} {self.settings.select} training rows as examples")
        self._index_neighbours()
        if self._neighbours:
            shots = self._nearest_shots(self._sample.iloc[:1])
        self._windows = self._split_into_windows(shots, context)
        self.members = len(self._windows)
        if self.members > 1:
            self.notes.append(f"mean of {self.members} windows of the shots")

    def save(self, context: Context) -> State:
        windows = [window.shot_rows for window in self._windows]
        rows, labels = self._training
        if not self._neighbours:  # Only a nearest-neighbour search needs the other training rows.
            is_shot = rows.index.isin([*chain(*windows)])
            rows, labels = self._training.take(np.flatnonzero(is_shot))
        shots = {"rows": self._keep_prompt_values(rows), "labels": labels, "windows": windows}
        return super().save(context) | shots

    def load(self, state: State, context: Context) -> None:
        super().load(state, context)
        self._training = LabelledRows(state["rows"], state["labels"])
        self._index_neighbours()
        index = state["rows"].index
        self._windows = [self._make_prompter(index.get_indexer(ids)) for ids in state["windows"]]
        self.members = len(self._windows)

    def prompter(self, row: Rows, member: int) -> Prompter:
        if not self._neighbours:
            return self._windows[member]
        shots = self._nearest_shots(row)
        windows = balanced_windows(self._training.labels[shots], self.members)
        return self._make_prompter(shots[windows[member]])

    def prompts(self, rows: Rows, member: int = 0) -> list[Prompt]:
        if not self._neighbours:
            return self._windows[member].prompts(rows)
        single_rows = (rows.iloc[[position]] for position in range(len(rows)))
        return [self.prompter(row, member).prompts(row)[0] for row in single_rows]

    def _engine(self, context: Context) -> Engine:
        with context.cache.cost.start_up():
            return context.engines.get(self.engine)

    def _overflow_hint(self) -> str:
        could_split = self.settings.overflow == "refuse" and len(self._training.rows)
        return "--overflow windows, " if could_split else ""

    def _index_neighbours(self) -> None:
        """Index the training rows for nearest-neighbour search, if that selects the shots."""
        rows, labels = self._training
        self._neighbours = None
        if self.settings.select == "nearest" and len(rows):
            keys = [column.key for column in self._format.columns]
            self._neighbours = Neighbours(rows[keys], labels)
        self.shares_prefix = not self._neighbours

    def _nearest_shots(self, row: Rows) -> Positions:
        assert self._neighbours
        keys = [column.key for column in self._format.columns]
        return self._neighbours.nearest(row[keys], self.settings.examples)

    def _split_into_windows(self, shots: Positions, context: Context) -> list[Prompter]:
        """Split the shots into the fewest windows that leave room for a long row.

        Row lengths are measured on training rows, so that no test row affects the split.
        """
        windows = [self._make_prompter(shots)]
        if self.settings.overflow == "refuse" or not self._context_length:
            return windows

        stride = max(1, len(context.unlabelled) // _ROWS_TO_MEASURE)
        sample_prompts = windows[0].prompts(context.unlabelled.iloc[::stride])
        longest_row = max(prompt.positions - len(prompt.prefix) for prompt in sample_prompts)
        usable_share = _NEAREST_CONTEXT_SHARE if self._neighbours else 1
        max_prefix_length = self._context_length * usable_share - _ROW_LENGTH_MARGIN * longest_row

        max_windows = len(shots) // 2  # Each window needs a shot of each class.
        while len(windows) < max_windows and any(
            window.prefix_length > max_prefix_length for window in windows
        ):
            groups = balanced_windows(self._training.labels[shots], len(windows) + 1)
            windows = [self._make_prompter(shots[group]) for group in groups]
        return windows
