"""A pretrained sentence encoder, which embeds text without being fine-tuned."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from harness.config.choices import DEFAULT_SENTENCE_ENCODER
from harness.data.table import Labels, Rows
from harness.data.task import Task
from harness.engines.backends import EngineSpec
from harness.engines.base import Ids
from harness.engines.models import encoder_length, encoder_width, load_encoder, load_tokenizer
from harness.engines.sentence_config import SentenceConfig, load_sentence_config
from harness.errors import InputError
from harness.methods.step import Context
from harness.methods.text.model import MODEL_DESCRIPTION, TextModel, TextModelSettings, TokenCounts
from harness.methods.text.view import collect_batches
from harness.prompts.template import Template
from harness.store.cache import Outputs
from harness.store.state import State

if TYPE_CHECKING:
    from harness.methods.text.pooling import FrozenEncoder

_WHOLE_ROW = "row"  # In feature names, this stands for the serialized row.
_TEXTS_TO_MEASURE = 64


class SentenceEncoderSettings(TextModelSettings):
    model: str = Field(default=DEFAULT_SENTENCE_ENCODER, description=MODEL_DESCRIPTION)
    input: Literal["auto", "columns", "row"] = Field(
        default="auto",
        description="'columns' embeds each text column, and 'row' the whole row as a template"
        " serializes it. 'auto' embeds the row only if the table has no text column.",
    )
    columns: int | None = Field(
        default=None,
        ge=1,
        description="A serialized row shows only this many columns, the first ones. By default, it"
        " shows all of them.",
    )


class SentenceEncoder(TextModel):
    """A frozen BERT-like model with its own pooling. It embeds text, and scores nothing."""

    cache_name = "SentenceEncoder"
    Settings = SentenceEncoderSettings
    relative_token_cost = 0.05
    shortcuts: ClassVar = {"dtype": "dtype"}
    templates = ("narrative",)
    settings: SentenceEncoderSettings
    _text_columns: list[str]  # Without any, it embeds the serialized row.
    _network: FrozenEncoder | None = None

    def __init__(self, settings: Any, template: Template | None, engine: EngineSpec) -> None:
        super().__init__(settings, template or Template.load(self.templates[0]), engine)

    def identity(self, task: Task) -> Any:
        if columns := self._columns_to_embed(task):
            return self._vector_identity | {"text_columns": columns}
        return self._vector_identity | {"row": super().identity(task)}

    def check(self, task: Task) -> None:
        if self.settings.input == "columns" and not self._columns_to_embed(task):
            raise InputError(
                "text-embedding.input=columns needs a text column that is not personal data. Name"
                " one with --role COLUMN=text, or leave the setting out to embed whole rows."
            )

    def uses_template(self, task: Task) -> bool:
        return not self._columns_to_embed(task)

    def max_training_rows(self) -> int:
        return self.row_limit_for_device(10_000)

    def max_validation_rows(self) -> int:
        return self.row_limit_for_device(2000)

    def prepare(self, rows: Rows, labels: Labels, context: Context) -> None:
        self._text_columns = self._columns_to_embed(context.task)
        super().prepare(rows, labels, context)
        self.key = [self.cache_name, self.version, self._vector_identity]
        for name, texts in self._likely_longest_texts(context.unlabelled).items():
            if any(len(ids) == self._context_length for ids in self._token_ids(texts)):
                subject = f"'{name}'" if self._text_columns else "a row's text"
                self.notes.append(f"{subject} is truncated after {self._context_length:,} tokens")

    def save(self, context: Context) -> State:
        return super().save(context) | {"text_columns": self._text_columns}

    def load(self, state: State, context: Context) -> None:
        self._text_columns = list(state["text_columns"])
        super().load(state, context)

    def features(self, rows: Rows, context: Context) -> Rows:
        """Return the embeddings of each row's texts, side by side."""
        parts = []
        for name, texts in self._texts_by_name(rows).items():
            embeddings = pd.DataFrame(self._embed_texts(texts, context), rows.index, copy=False)
            parts.append(embeddings.add_prefix(f"{name}_embedding_"))
        return pd.concat(parts, axis=1)

    def check_template(self, rows: Rows) -> None:
        if not self._text_columns:
            super().check_template(rows)

    def size(self, rows: Rows) -> TokenCounts:
        lengths = [
            len(ids)
            for texts in self._texts_by_name(rows).values()
            for ids in self._token_ids(texts.dropna().drop_duplicates())
        ]
        total = sum(lengths)
        return TokenCounts(total, 0, total, max(lengths, default=0))

    def example_text(self, row: Rows, redact: Callable[[list[int]], Rows]) -> str:
        raise NotImplementedError

    def _score(self, rows: Rows, context: Context, member: int) -> Iterator[Outputs]:
        raise NotImplementedError

    @cached_property
    def _config(self) -> SentenceConfig:
        return load_sentence_config(self.engine.model)

    @property
    def _vector_identity(self) -> dict[str, Any]:
        """Everything that a text's vector depends on, apart from the text."""
        return {"engine": self.engine.identity(), "config": asdict(self._config)}

    def _columns_to_embed(self, task: Task) -> list[str]:
        if self.settings.input == "row":
            return []
        # A personal column is masked whole, so all its rows would get the same vector.
        return [key for key in task.text_columns if key not in task.personal]

    def _choose_columns(self, context: Context) -> list[str]:
        return self._text_columns or super()._choose_columns(context)

    def _set_up_prompts(self, keys: list[str], training: Any, context: Context) -> None:
        super()._set_up_prompts(keys, training, context)
        with context.cache.cost.start_up():
            model_limit = encoder_length(self.engine.model, "text-embedding.model")
            self._context_length = min(model_limit, self._config.max_length or model_limit)
            self._tokenizer = load_tokenizer(self.engine.model)

    def _texts_by_name(self, rows: Rows) -> dict[str, pd.Series]:
        if self._text_columns:
            return {key: rows[key] for key in self._text_columns}
        return {_WHOLE_ROW: pd.Series(self.texts(rows), rows.index)}

    def _likely_longest_texts(self, rows: Rows) -> dict[str, pd.Series]:
        """A few texts of each input, since tokenizing a large table would be slow."""
        if not self._text_columns:
            return self._texts_by_name(rows.iloc[:: len(rows) // _TEXTS_TO_MEASURE + 1])
        longest = {}
        for key in self._text_columns:
            texts = pd.Series(rows[key].dropna().unique()).astype(str)
            longest[key] = texts[texts.str.len().nlargest(_TEXTS_TO_MEASURE).index]
        return longest

    def _token_ids(self, texts: pd.Series) -> list[Ids]:
        if texts.empty:
            return []
        inputs = [f"{self._config.prompt}{text}" for text in texts]
        if self._config.lower_case:
            inputs = [text.lower() for text in inputs]
        # A value that contains "[SEP]" must stay text, and not become a special token.
        encoded = self._tokenizer(
            inputs, split_special_tokens=True, truncation=True, max_length=self._context_length
        )
        return [tuple(ids) for ids in encoded["input_ids"]]

    def _embed_texts(self, texts: pd.Series, context: Context) -> NDArray[np.float32]:
        """Embed each distinct text once. Missing text gets zeros, which every learner accepts."""
        codes, distinct = pd.factorize(texts)
        vectors = np.zeros((len(distinct) + 1, encoder_width(self.engine.model)), np.float32)
        if len(distinct):
            table = pd.DataFrame({"text": distinct.astype(str)})
            vectors[:-1] = collect_batches(table, self.embed(table, context))
        return vectors[codes]  # The code of a missing value is -1, which picks the zeros.

    def _embed(self, rows: Rows, context: Context) -> Iterator[Outputs]:
        """These rows have one column, `text`, so the cache knows a vector by its text alone."""
        if self._network is None:
            with context.cache.cost.start_up():
                self._network = self._run_on_device(self._load_network, context)
        sequences = self._token_ids(rows["text"])
        lengths = np.array([len(ids) for ids in sequences])
        for positions, encoded in self._network.batches(sequences):
            vectors = encoded.embedding.numpy()
            if self._config.normalize:
                vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
            yield Outputs(rows.index.to_numpy()[positions], vectors, lengths[positions])

    def _load_network(self) -> FrozenEncoder:
        from harness.methods.text.pooling import FrozenEncoder, PooledEncoder

        body = load_encoder(self.engine.model, self.engine.where)
        pooled = PooledEncoder(body, self._config.pooling, tuned_layers=None, dropout=0.0)
        return FrozenEncoder(pooled, self.engine.dtype)
