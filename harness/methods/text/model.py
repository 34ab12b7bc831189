"""What the learners that read rows as text have in common."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal
from uuid import uuid4

import numpy as np
import pandas as pd
from pydantic import Field

from harness.config.choices import Dtype
from harness.data.table import Labels, Rows
from harness.data.task import Task
from harness.engines.backends import CLUSTER_DEVICE, CLUSTER_DTYPE, EngineSpec, choose_engine
from harness.errors import TooLongError
from harness.files import Strict
from harness.methods.step import Context, LabelledRows, Learner, Scores
from harness.prompts.cells import collect_column_facts, describe_columns
from harness.prompts.prompter import PromptFormat
from harness.prompts.selection import informative_columns
from harness.prompts.template import Template
from harness.store.cache import Outputs
from harness.store.state import State

_ROWS_AT_ONCE = 4096  # bounds the memory that text and token ids take
_GPU_ROWS = 25  # for each that a CPU gets


class TextModelSettings(Strict):
    model: str
    dtype: Dtype = "auto"
    order: Literal["task", "reversed", "shuffled"] = "task"
    digits: int | None = Field(default=None, ge=1, le=17)
    columns: int | None = Field(default=None, ge=1)


@dataclass(frozen=True)
class Size:
    """Tokens of some rows' prompts."""

    read: int
    prefixes: int  # of those, the ones in shared prefixes, each prefix counted once
    own: int
    longest: int


class TextModel(Learner):
    """What a reader makes of a row is stored, so its own cell and its views compute it once."""

    slow = True
    reads_text = True
    takes_views = False
    can_refit = False
    fine_tunes: ClassVar[bool] = False
    templates: ClassVar[tuple[str, ...]]  # unless a run names others
    token_effort: ClassVar[float] = 1  # rough, and used only for the time left
    tuning_passes = (
        0  # after `prepare`: rows left to read in tuning, a backward pass counting as two
    )
    _limit: int | None

    def __init__(self, settings: Any, template: Template, engine: EngineSpec) -> None:
        super().__init__(settings)
        self.template, self.engine = template, engine

    @classmethod
    def choose_engine(cls, settings: Any, options: dict[str, Any]) -> EngineSpec:
        device = {
            key: value
            for key, value in options.items()
            if key in ("device", "trust_remote_code", CLUSTER_DEVICE, CLUSTER_DTYPE)
        }
        return choose_engine(settings.model, "transformers", settings.dtype, None, device)

    def identity(self, task: Task) -> Any:
        wording = {"columns", "question", "label_words", "amount"}
        wording |= {"narrative"} if self.template.tells else set()
        return {
            "settings": self.settings.model_dump(exclude={"model", "backend", "dtype", "url"}),
            "template": self.template.identity,
            "engine": self.engine.identity(),
            "task": task.model_dump(include=wording),
        } | ({"personal": sorted(task.personal)} if task.personal else {})

    def rows_to_afford(self, on_cpu: int) -> int:
        return on_cpu * (1 if self.engine.where == "cpu" else _GPU_ROWS)

    def prepare(self, rows: Rows, labels: Labels, context: Context) -> None:
        """All of fitting that needs no weights."""
        self.notes = []
        self._training = LabelledRows(rows, labels)
        self._open(self._choose_columns(context), context.unlabelled, context)
        self.check_template(context.unlabelled)
        seen = [self._training, context.validation or self._training]
        digest = hashlib.sha256(b"|".join(p.rows.index.to_numpy().tobytes() for p in seen))
        digest.update(b"|".join(part.labels.tobytes() for part in seen))
        seed = context.seed if self.uses_seed("all" if context.validation else len(rows)) else None
        self.key: list[Any] = [
            self.cache_name,
            self.version,
            self.identity(context.task),
            digest.hexdigest(),
            seed,
        ]

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        self.prepare(rows, labels, context)

    def save(self, context: Context) -> State:
        return {"columns": collect_column_facts(self._wording.columns)}

    def load(self, state: State, context: Context) -> None:
        self._open(list(state["columns"]), state["columns"], context)
        self.key = [uuid4().hex]

    def forget(self, context: Context) -> None:
        """Free what is stored for scoring further rows."""

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        for ids, values, tokens in self._stored(
            member, rows, context, lambda block: self._score(block, context, member)
        ):
            yield Scores(ids, values[:, 0], tokens)

    def embed(self, rows: Rows, context: Context) -> Iterator[Outputs]:
        return self._stored("embedding", rows, context, lambda block: self._embed(block, context))

    def stored_keys(self) -> list[Any]:
        """After `prepare`: where its weights and its outputs are, if they are stored."""
        return [self.key, *([self.key, what] for what in (*range(self.members), "embedding"))]

    def check_template(self, rows: Rows) -> None:
        """Raise now what the template would raise on a missing value or a zero in these rows."""
        self._wording.check(rows)

    @abstractmethod
    def example_text(self, row: Rows, redact: Callable[[list[int]], Rows]) -> str:
        """The text that it reads for this row, with every row's values taken from `redact`."""

    def describe_prompts(self, row: Rows) -> list[dict[str, Any]]:
        """The text and token ids of each prompt that it makes for this row."""
        raise NotImplementedError

    def stored_column_weights(self, row: Rows, context: Context) -> pd.DataFrame | None:
        """Its `column_weights`, if it has such weights and needs no training to give them."""
        return None

    def fits(self, needed: int) -> bool:
        return not self._limit or needed <= self._limit

    def check_length(self, needed: int, what: str = "A prompt") -> None:
        if not self.fits(needed):
            raise TooLongError(
                f"{what} needs {needed:,} tokens, and {self.settings.model} holds {self._limit:,}."
                f" Use {self._other_way()}--columns N, a shorter template or a model with a longer"
                " context."
            )

    @abstractmethod
    def size(self, rows: Rows) -> Size: ...

    @abstractmethod
    def _score(self, rows: Rows, context: Context, member: int) -> Iterator[Outputs]: ...

    def _embed(self, rows: Rows, context: Context) -> Iterator[Outputs]:
        raise NotImplementedError

    def _other_way(self) -> str:
        """What else helps with text that is too long."""
        return ""

    def _stored(
        self, what: Any, rows: Rows, context: Context, compute: Callable[[Rows], Iterator[Outputs]]
    ) -> Iterator[Outputs]:
        def in_blocks(missing: Rows) -> Iterator[Outputs]:
            done = 0
            for start in range(0, len(missing), _ROWS_AT_ONCE):
                for outputs in compute(missing.iloc[start : start + _ROWS_AT_ONCE]):
                    done += len(outputs.rows)
                    context.report(f"reading, {done:,} of {len(missing):,} rows")
                    yield outputs

        return context.cache.by_row([self.key, what], rows, in_blocks)

    def _open(self, keys: list[str], training: Any, context: Context) -> None:
        """Get ready to turn rows with these columns into tokens."""
        task, columns = context.task, describe_columns(context.task, keys, training)
        self._wording = PromptFormat(
            self.template, task, columns, task.label_words, self.settings.digits
        )

    def _choose_columns(self, context: Context) -> list[str]:
        settings, task = self.settings, context.task
        rows, labels = self._training
        keys = list(rows.columns)
        if settings.columns and settings.columns < len(keys):
            keys = informative_columns(rows, labels, settings.columns)
            if not len(rows):
                self.notes.append(f"no labels to choose columns on, so the first {len(keys)}")
        if settings.order == "reversed":
            keys.reverse()
        elif settings.order == "shuffled":
            keys = [keys[at] for at in np.random.default_rng(context.seed).permutation(len(keys))]
        told = {key for sentence in task.sentences() for key in sentence[1::2]}
        if self.template.tells and (unknown := sorted(told - {*rows.columns, *task.drop})):
            self.notes.append(
                f"the narrative's sentences on '{unknown[0]}', which is no feature, are left out"
            )
        return keys
