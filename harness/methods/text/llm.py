"""A causal language model that reads labelled examples and then the row in question."""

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


class LlmSettings(CausalSettings):
    backend: Backend = "auto"
    url: str | None = None
    overflow: Overflow = "refuse"
    select: ShotSelection = "random"
    # Shots in a prompt, where a cell may use all labels.
    examples: int = Field(default=16, ge=2, multiple_of=2)


class PromptedLlm(CausalModel):
    cache_name = "PromptedLlm"
    Settings = LlmSettings
    family = "llm"
    shortcuts: ClassVar = {
        name: name for name in ("model", "backend", "dtype", "url", "overflow", "select", "columns")
    }
    needs_labels = False
    templates = ("list", "text", "markdown")
    settings: LlmSettings

    @classmethod
    def choose_engine(cls, settings: LlmSettings, options: dict[str, Any]) -> EngineSpec:
        return choose_engine(
            settings.model, settings.backend, settings.dtype, settings.url, options
        )

    @classmethod
    def adapt_to_shots(cls, settings: LlmSettings, shots: Count) -> tuple[LlmSettings, Count]:
        """Searching the training rows by class uses every label, however few are shown."""
        if settings.select == "nearest" and shots not in (0, "all"):
            return settings.model_copy(update={"examples": shots}), "all"
        return settings, shots

    def uses_seed(self, shots: Count) -> bool:
        draws_shots = shots != 0 and self.settings.select == "random"
        return draws_shots or self.settings.order == "shuffled"

    def examples_among(self, labels: Labels, seed: int) -> Positions:
        """The shots of a cell that may use all labels."""
        classes = Subset(np.flatnonzero(labels == 0), np.flatnonzero(labels == 1))
        return classes.shots(self.settings.examples, seed)

    def prepare(self, rows: Rows, labels: Labels, context: Context) -> None:
        super().prepare(rows, labels, context)
        shots = np.arange(len(rows))
        if context.validation:
            shots = self.examples_among(labels, context.seed)
            self.notes.append(f"{len(shots)} {self.settings.select} training rows as examples")
        if self._find_neighbours():
            shots = self._shots_for(self._sample.iloc[:1])
        self._windows = self._split(shots, context)
        self.members = len(self._windows)
        if self.members > 1:
            self.notes.append(f"mean of {self.members} windows of the shots")

    def save(self, context: Context) -> State:
        windows, (rows, labels) = [window.shot_rows for window in self._windows], self._training
        if not self._neighbours:
            rows, labels = self._training.take(np.flatnonzero(rows.index.isin([*chain(*windows)])))
        shots = {"rows": self._shown(rows), "labels": labels, "windows": windows}
        return super().save(context) | shots

    def load(self, state: State, context: Context) -> None:
        super().load(state, context)
        self._training = LabelledRows(state["rows"], state["labels"])
        self._find_neighbours()
        self._windows = [
            self._prompter(state["rows"].index.get_indexer(own)) for own in state["windows"]
        ]
        self.members = len(self._windows)

    def prompter(self, row: Rows, member: int) -> Prompter:
        if not self._neighbours:
            return self._windows[member]
        shots = self._shots_for(row)
        windows = balanced_windows(self._training.labels[shots], self.members)
        return self._prompter(shots[windows[member]])

    def prompts(self, rows: Rows, member: int = 0) -> list[Prompt]:
        if not self._neighbours:
            return self._windows[member].prompts(rows)
        singles = (rows.iloc[[at]] for at in range(len(rows)))
        return [self.prompter(row, member).prompts(row)[0] for row in singles]

    def _engine(self, context: Context) -> Engine:
        with context.cache.cost.start_up():
            return context.engines.get(self.engine)

    def _other_way(self) -> str:
        could_split = self.settings.overflow == "refuse" and len(self._training.rows)
        return "--overflow windows, " if could_split else ""

    def _find_neighbours(self) -> bool:
        (rows, labels), self._neighbours = self._training, None
        if self.settings.select == "nearest" and len(rows):
            self._neighbours = Neighbours(rows[[c.key for c in self._wording.columns]], labels)
        self.shares_prefix = not self._neighbours
        return not self.shares_prefix

    def _shots_for(self, row: Rows) -> Positions:
        assert self._neighbours
        keys = [column.key for column in self._wording.columns]
        return self._neighbours.nearest(row[keys], self.settings.examples)

    def _split(self, shots: Positions, context: Context) -> list[Prompter]:
        """The fewest windows that leave room for a long row. No test row has a say in it."""
        windows = [self._prompter(shots)]
        if self.settings.overflow == "refuse" or not self._limit:
            return windows
        probes = context.unlabelled.iloc[:: max(1, len(context.unlabelled) // 128)]
        longest = max(
            prompt.positions - len(prompt.prefix) for prompt in windows[0].prompts(probes)
        )
        # Other rows' nearest shots may be longer than these.
        room = self._limit * (0.85 if self._neighbours else 1) - 1.5 * longest
        while len(windows) < len(shots) // 2 and max(w.prefix_length for w in windows) > room:
            dealt = balanced_windows(self._training.labels[shots], len(windows) + 1)
            windows = [self._prompter(shots[window]) for window in dealt]
        return windows
