"""A causal language model that reads labelled examples and then the row in question."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import Field

from harness.data.split import Count, Part
from harness.data.table import Labels, Rows
from harness.data.task import LabelWords, Task
from harness.engines.backends import Backend, Dtype, EngineSpec
from harness.engines.base import Prompt
from harness.engines.models import load_tokenizer
from harness.errors import CellError
from harness.files import Strict
from harness.methods.step import Context, Learner, Scores
from harness.prompts.cells import describe_columns
from harness.prompts.prompter import Prompter, Style, Wording
from harness.prompts.selection import Neighbours, Places, balanced_windows, informative_columns
from harness.prompts.template import Template
from harness.prompts.tokens import Tokens

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_NEAREST_AT_ONCE = 32  # each such prompt is long, and all its own


class LlmSettings(Strict):
    model: str = DEFAULT_MODEL
    backend: Backend = "auto"
    dtype: Dtype = "auto"
    url: str | None = None
    style: Style = "plain"
    order: Literal["task", "reversed", "shuffled"] = "task"
    digits: int | None = Field(default=None, ge=1, le=17)
    labels: LabelWords | None = None
    columns: int | None = Field(default=None, ge=1)
    overflow: Literal["refuse", "windows"] = "refuse"
    select: Literal["random", "nearest"] = "random"
    # Shots in a prompt, where a cell may use all labels.
    examples: int = Field(default=16, ge=2, multiple_of=2)


@dataclass(frozen=True)
class Size:
    """Tokens of some rows' prompts."""

    read: int
    prefixes: int  # of those, the ones in shared prefixes, each prefix counted once
    own: int
    longest: int


class PromptedLlm(Learner):
    Settings = LlmSettings
    slow = True
    settings: LlmSettings

    def __init__(self, settings: LlmSettings, template: Template, engine: EngineSpec) -> None:
        super().__init__(settings)
        self.template, self.engine = template, engine

    def identity(self, task: Task) -> Any:
        return {
            "settings": self.settings.model_dump(exclude={"model", "backend", "dtype", "url"}),
            "template": self.template.source,
            "engine": self.engine.identity(),
            "task": task.model_dump(include={"columns", "question", "label_words", "amount"}),
        }

    def uses_seed(self, shots: Count) -> bool:
        draws_shots = shots != 0 and self.settings.select == "random"
        return draws_shots or self.settings.order == "shuffled"

    def load(self, context: Context) -> None:
        context.engines.get(self.engine)

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        """Loads the tokenizer but no weights."""
        self.notes = []
        self._rows, self._labels = rows, labels
        self._tokens = Tokens(load_tokenizer(self.engine.model))
        if self.settings.style != "plain" and not self._tokens.tokenizer.chat_template:
            self.notes.append("the model has no chat template, so turns are a plain transcript")
        self._limit = self.engine.context_length()
        self._wording = self._choose_wording(context)
        self._sample = context.unlabelled.iloc[:: max(1, len(context.unlabelled) // 16)]
        self._neighbours, shots = None, np.arange(len(rows))
        if context.validation:
            classes = Part(np.flatnonzero(labels == 0), np.flatnonzero(labels == 1))
            shots = classes.shots(self.settings.examples, context.seed)
            self.notes.append(f"{len(shots)} {self.settings.select} training rows as examples")
        if self.settings.select == "nearest" and len(shots):
            self._neighbours = Neighbours(rows[[c.key for c in self._wording.columns]], labels)
            self._windows = self._split(self._shots_for(self._sample.iloc[:1]), context)
        else:
            self._windows = self._split(shots, context)
        self.members = len(self._windows)
        if self.members > 1:
            self.notes.append(f"mean of {self.members} windows of the shots")

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        step = _NEAREST_AT_ONCE if self._neighbours else len(rows)
        for start in range(0, len(rows), step):
            ids = rows.index.to_numpy()[start : start + step]
            prompts = self.prompts(rows.iloc[start : start + step], member)
            self.check_length(max(prompt.positions for prompt in prompts))
            tokens = np.array([len(prompt.prefix) + len(prompt.tail) for prompt in prompts])
            for places, log_odds in context.engines.get(self.engine).score(prompts):
                yield Scores(ids[places], log_odds, tokens[places])

    def prompter(self, row: Rows, member: int) -> Prompter:
        if not self._neighbours:
            return self._windows[member]
        shots = self._shots_for(row)
        return self._prompter(shots[balanced_windows(self._labels[shots], self.members)[member]])

    def prompts(self, rows: Rows, member: int) -> list[Prompt]:
        if not self._neighbours:
            return self._windows[member].prompts(rows)
        singles = (rows.iloc[[at]] for at in range(len(rows)))
        return [self.prompter(row, member).prompts(row)[0] for row in singles]

    def size(self, rows: Rows) -> Size:
        read = prefixes = own = longest = 0
        for member in range(self.members):
            for start in range(0, len(rows), 1024):
                prompts = self.prompts(rows.iloc[start : start + 1024], member)
                read += sum(len(p.prefix) + len(p.tail) for p in prompts)
                own += sum(len(p.ids if self._neighbours else p.tail) for p in prompts)
                longest = max(longest, *(prompt.positions for prompt in prompts))
            prefixes += 0 if self._neighbours else len(prompts[0].prefix)
        return Size(read, prefixes, own, longest)

    def fits(self, needed: int) -> bool:
        return not self._limit or needed <= self._limit

    def check_length(self, needed: int) -> None:
        if not self.fits(needed):
            windows = (
                "--overflow windows, "
                if self.settings.overflow == "refuse" and len(self._rows)
                else ""
            )
            raise CellError(
                f"A prompt needs {needed:,} tokens, and {self.settings.model} holds"
                f" {self._limit:,}. Use {windows}--columns N, a shorter template or a model with a"
                " longer context."
            )

    def _choose_wording(self, context: Context) -> Wording:
        settings, task = self.settings, context.task
        keys = list(self._rows.columns)
        if settings.columns and settings.columns < len(keys):
            keys = informative_columns(self._rows, self._labels, settings.columns)
            if not len(self._rows):
                self.notes.append(f"no labels to choose columns on, so the first {len(keys)}")
        if settings.order == "reversed":
            keys.reverse()
        elif settings.order == "shuffled":
            keys = [keys[at] for at in np.random.default_rng(context.seed).permutation(len(keys))]
        columns = describe_columns(task, keys, context.unlabelled)
        labels = settings.labels or task.label_words
        return Wording(
            self.template, task.question, labels, columns, settings.digits, settings.style
        )

    def _shots_for(self, row: Rows) -> Places:
        assert self._neighbours
        keys = [column.key for column in self._wording.columns]
        return self._neighbours.nearest(row[keys], self.settings.examples)

    def _prompter(self, shots: Places) -> Prompter:
        rows, labels = self._rows.iloc[shots], self._labels[shots]
        return Prompter(self._wording, self._tokens, rows, labels, self._sample)

    def _split(self, shots: Places, context: Context) -> list[Prompter]:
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
            dealt = balanced_windows(self._labels[shots], len(windows) + 1)
            windows = [self._prompter(shots[window]) for window in dealt]
        return windows
