"""The base class of the learners that read each row as text."""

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
from harness.engines.memory import explain_out_of_memory, free_memory
from harness.errors import TooLongError
from harness.files import Strict
from harness.methods.step import Context, LabelledRows, Learner, Scores
from harness.prompts.cells import collect_column_facts, describe_columns
from harness.prompts.prompter import PromptFormat
from harness.prompts.selection import informative_columns
from harness.prompts.template import Template
from harness.store.cache import Outputs
from harness.store.state import State

_ROWS_AT_ONCE = 4096  # This bounds the memory that text and token ids take.
_GPU_ROW_FACTOR = 25  # Default row limits are this many times as large on a GPU as on a CPU.

MODEL_DESCRIPTION = "The model is given as a Hugging Face Hub id, as id@revision or as a folder."


class TextModelSettings(Strict):
    model: str = Field(description=MODEL_DESCRIPTION)
    dtype: Dtype = Field(
        default="auto",
        description="The model computes in this precision. 'auto' chooses one for the device.",
    )
    order: Literal["task", "reversed", "shuffled"] = Field(
        default="task",
        description="The text lists the columns in the task's order, in reverse, or shuffled by"
        " the seed.",
    )
    digits: int | None = Field(
        default=None,
        ge=1,
        le=17,
        description="Numbers are rounded to this many significant digits. By default, each column"
        " keeps its format.",
    )
    columns: int | None = Field(
        default=None,
        ge=1,
        description="The text shows only this many columns, those most associated with the label."
        " By default, it shows all of them.",
    )


@dataclass(frozen=True)
class TokenCounts:
    """The number of tokens in the prompts of some rows."""

    total: int  # All tokens of all prompts.
    prefixes: int  # The tokens in shared prefixes, with each prefix counted once.
    unshared: int  # The tokens outside the shared prefixes.
    longest: int  # The context length that the longest prompt needs.


class TextModel(Learner):
    """A learner that turns each row into text and passes it to a language model.

    Its outputs are cached by row, so the learner and the views built on it compute each only once.
    """

    slow = True
    reads_text = True
    takes_views = False
    can_refit = False
    fine_tunes: ClassVar[bool] = False
    templates: ClassVar[tuple[str, ...]]  # The templates to use if a run names none.
    relative_token_cost: ClassVar[float] = (
        1  # A rough cost per token, only for estimating the time left.
    )
    out_of_memory_advice: ClassVar[str] = "Use a smaller model or --engine device=cpu."
    # After `prepare`: the fine-tuning work that remains, in forward passes over one row. A backward
    # pass counts as two.
    fine_tuning_passes = 0
    _context_length: int | None

    def __init__(self, settings: Any, template: Template, engine: EngineSpec) -> None:
        super().__init__(settings)
        self.template = template
        self.engine = engine

    @classmethod
    def choose_engine(cls, settings: Any, options: dict[str, Any]) -> EngineSpec:
        """Choose where the model runs. By default it runs on the transformers backend."""
        device_options = {
            key: value
            for key, value in options.items()
            if key in ("device", "trust_remote_code", CLUSTER_DEVICE, CLUSTER_DTYPE)
        }
        return choose_engine(settings.model, "transformers", settings.dtype, None, device_options)

    def identity(self, task: Task) -> Any:
        task_fields = {"columns", "question", "label_words", "amount"}
        if self.template.tells:
            task_fields.add("narrative")
        identity = {
            "settings": self.settings.model_dump(exclude={"model", "backend", "dtype", "url"}),
            "template": self.template.identity,
            "engine": self.engine.identity(),
            "task": task.model_dump(include=task_fields),
        }
        if task.personal:
            identity["personal"] = sorted(task.personal)
        return identity

    def uses_template(self, task: Task) -> bool:
        """Whether it serializes this task's rows through its template."""
        return True

    def row_limit_for_device(self, cpu_limit: int) -> int:
        """Scale a row limit that suits a CPU to the device that the model runs on."""
        return cpu_limit if self.engine.where == "cpu" else cpu_limit * _GPU_ROW_FACTOR

    def prepare(self, rows: Rows, labels: Labels, context: Context) -> None:
        """Do the part of fitting that does not need the model's weights."""
        self.notes = []
        self._training = LabelledRows(rows, labels)
        self._set_up_prompts(self._choose_columns(context), context.unlabelled, context)
        self.check_template(context.unlabelled)

        labelled_sets = [self._training, context.validation or self._training]
        row_ids = b"|".join(part.rows.index.to_numpy().tobytes() for part in labelled_sets)
        digest = hashlib.sha256(row_ids)
        digest.update(b"|".join(part.labels.tobytes() for part in labelled_sets))
        uses_seed = self.uses_seed("all" if context.validation else len(rows))
        self.key: list[Any] = [
            self.cache_name,
            self.version,
            self.identity(context.task),
            digest.hexdigest(),
            context.seed if uses_seed else None,
        ]

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        self.prepare(rows, labels, context)

    def save(self, context: Context) -> State:
        return {"columns": collect_column_facts(self._format.columns)}

    def load(self, state: State, context: Context) -> None:
        self._set_up_prompts(list(state["columns"]), state["columns"], context)
        self.key = [uuid4().hex]

    def discard_weights(self, context: Context) -> None:
        """Delete any fine-tuned weights, once no more rows will be scored with them."""

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        batches = self._cached_outputs(
            member, rows, context, lambda block: self._score(block, context, member)
        )
        for ids, values, tokens in batches:
            yield Scores(ids, values[:, 0], tokens)

    def embed(self, rows: Rows, context: Context) -> Iterator[Outputs]:
        """Yield the rows' embeddings in batches, in any order."""
        return self._cached_outputs(
            "embedding", rows, context, lambda block: self._embed(block, context)
        )

    def stored_keys(self) -> list[Any]:
        """After `prepare`: the cache keys of its weights and of each kind of output."""
        output_names = [*range(self.members), "embedding"]
        return [self.key, *([self.key, name] for name in output_names)]

    def texts(self, rows: Rows) -> list[str]:
        """Return each row's text, without the template's intro, which is the same for every row."""
        return [before_answer.strip() for before_answer, _ in self._format.examples(rows)]

    def check_template(self, rows: Rows) -> None:
        """Raise now what the template would raise on a missing value or a zero in these rows."""
        self._format.check(rows)

    @abstractmethod
    def example_text(self, row: Rows, redact: Callable[[list[int]], Rows]) -> str:
        """The text that it reads for this row, with every row's values taken from `redact`."""

    def describe_prompts(self, row: Rows) -> list[dict[str, Any]]:
        """The text and token ids of each prompt that it makes for this row."""
        raise NotImplementedError

    def stored_column_weights(self, row: Rows, context: Context) -> pd.DataFrame | None:
        """Its `column_weights`, if it has such weights and needs no training to give them."""
        return None

    def fits(self, token_count: int) -> bool:
        """Whether a prompt of this many tokens fits in the model's context."""
        return not self._context_length or token_count <= self._context_length

    def check_length(self, token_count: int, subject: str = "A prompt") -> None:
        """Raise a TooLongError if a prompt of this many tokens does not fit."""
        if not self.fits(token_count):
            raise TooLongError(
                f"{subject} needs {token_count:,} tokens, but {self.settings.model} has a context"
                f" length of {self._context_length:,}. Use {self._overflow_hint()}--columns N, a"
                " shorter template or a model with a longer context."
            )

    @abstractmethod
    def size(self, rows: Rows) -> TokenCounts:
        """Count the tokens in the prompts for these rows."""

    @abstractmethod
    def _score(self, rows: Rows, context: Context, member: int) -> Iterator[Outputs]: ...

    def _embed(self, rows: Rows, context: Context) -> Iterator[Outputs]:
        raise NotImplementedError

    def _overflow_hint(self) -> str:
        """The option, followed by a comma, that makes this learner accept text that is too long."""
        return ""

    def _run_on_device[Result](self, work: Callable[[], Result], context: Context) -> Result:
        """Run work that loads the model, on a device that an engine may be using too."""
        try:
            with explain_out_of_memory(f"for {self.settings.model}", self.out_of_memory_advice):
                return context.engines.beside(work)
        finally:
            if self.engine.where != "cpu":  # The optimizer and the activations took gigabytes.
                free_memory()

    def _cached_outputs(
        self,
        output_name: int | str,
        rows: Rows,
        context: Context,
        compute: Callable[[Rows], Iterator[Outputs]],
    ) -> Iterator[Outputs]:
        """Yield the rows' outputs, and call `compute` only for those that are not in the cache."""

        def compute_in_blocks(uncached: Rows) -> Iterator[Outputs]:
            done = 0
            for start in range(0, len(uncached), _ROWS_AT_ONCE):
                for outputs in compute(uncached.iloc[start : start + _ROWS_AT_ONCE]):
                    done += len(outputs.rows)
                    context.report(f"reading, {done:,} of {len(uncached):,} rows")
                    yield outputs

        return context.cache.by_row([self.key, output_name], rows, compute_in_blocks)

    def _set_up_prompts(self, keys: list[str], training: Any, context: Context) -> None:
        """Get ready to turn rows with these columns into tokens.

        `training` is either the training rows or the column statistics saved from them.
        """
        task = context.task
        columns = describe_columns(task, keys, training)
        self._format = PromptFormat(
            self.template, task, columns, task.label_words, self.settings.digits
        )

    def _choose_columns(self, context: Context) -> list[str]:
        """Return the columns that the text shows, in the order in which it shows them."""
        settings = self.settings
        rows, labels = self._training
        keys = list(rows.columns)
        if settings.columns and settings.columns < len(keys):
            keys = informative_columns(rows, labels, settings.columns)
            if not len(rows):
                self.notes.append(
                    f"feature selection needs labels, so it kept the first {len(keys)} of the"
                    " columns"
                )
        if settings.order == "reversed":
            keys.reverse()
        elif settings.order == "shuffled":
            permutation = np.random.default_rng(context.seed).permutation(len(keys))
            keys = [keys[index] for index in permutation]

        task = context.task
        # The parts of a sentence alternate between text and column keys.
        narrative_keys = {key for sentence in task.sentences() for key in sentence[1::2]}
        unknown_keys = narrative_keys - {*rows.columns, *task.drop}
        if self.template.tells and unknown_keys:
            self.notes.append(
                f"the narrative's sentences on '{min(unknown_keys)}' are left out, because it is"
                " not a feature"
            )
        return keys
