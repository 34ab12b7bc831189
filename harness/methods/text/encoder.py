"""A BERT-like model, fine-tuned on each row's text."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt

from harness.config.choices import DEFAULT_ENCODER
from harness.data.table import Positions, Rows
from harness.engines.base import Ids
from harness.engines.models import encoder_length, load_encoder, load_tokenizer
from harness.errors import InputError
from harness.methods.step import Context
from harness.methods.text.fine_tuned import FineTunedModel
from harness.methods.text.model import MODEL_DESCRIPTION, TextModelSettings, TokenCounts
from harness.methods.text.schedule import Schedule
from harness.prompts.cells import to_rows
from harness.store.cache import Outputs

if TYPE_CHECKING:
    from harness.methods.text.training import TrainingSet, Weights

OTHER_TEXT = "(other text)"  # In an explanation, this stands for the tokens of no column.
_ROWS_TO_COUNT_AT_ONCE = 1024


class EncoderSettings(TextModelSettings, Schedule):
    model: str = Field(default=DEFAULT_ENCODER, description=MODEL_DESCRIPTION)
    pooling: Literal["attention", "cls", "mean"] = Field(
        default="attention",
        description="A row's embedding is a learned weighted mean of its tokens' hidden states, the"
        " first token's state, or the plain mean.",
    )
    tuned_layers: PositiveInt | Literal["all"] = Field(
        default=3,
        description="This many layers are fine-tuned, counted from the top. 'all' also trains the"
        " token embeddings.",
    )
    dropout: float = Field(
        default=0.0,
        ge=0,
        lt=1,
        description="The model's dropout layers use this probability during fine-tuning.",
    )
    overflow: Literal["refuse", "cut"] = Field(
        default="refuse",
        description="If a row's text is longer than the model's context, 'refuse' fails and 'cut'"
        " truncates it.",
    )


class Encoder(FineTunedModel):
    """A BERT-like text classifier, fine-tuned on each row's text."""

    cache_name = "Encoder"
    Settings = EncoderSettings
    relative_token_cost = 0.2
    family = "encoder"
    shortcuts: ClassVar = {"encoder": "model", "dtype": "dtype", "columns": "columns"}
    templates = ("narrative",)
    settings: EncoderSettings

    def max_training_rows(self) -> int:
        return self.row_limit_for_device(3000)

    def max_validation_rows(self) -> int:
        return self.row_limit_for_device(1000)

    def _set_up_prompts(self, keys: list[str], training: Any, context: Context) -> None:
        super()._set_up_prompts(keys, training, context)
        with context.cache.cost.start_up():
            self._context_length = encoder_length(self.engine.model, "--encoder")
            self._tokenizer = load_tokenizer(self.engine.model)
        if self.settings.overflow == "cut":
            self.notes.append(f"a row's text is truncated after {self._context_length:,} tokens")

    def token_ids(self, rows: Rows) -> list[Ids]:
        """Tokenize each row's text, or raise a TooLongError that names the longest row."""
        sequences = [tuple(ids) for ids in self._tokenize(self.texts(rows))["input_ids"]]
        longest = int(np.argmax([len(ids) for ids in sequences]))
        self.check_length(len(sequences[longest]), f"Row {rows.index[longest]}")
        return sequences

    def size(self, rows: Rows) -> TokenCounts:
        starts = range(0, len(rows), _ROWS_TO_COUNT_AT_ONCE)
        blocks = (rows.iloc[start : start + _ROWS_TO_COUNT_AT_ONCE] for start in starts)
        lengths = [len(ids) for block in blocks for ids in self.token_ids(block)]
        total = sum(lengths)
        return TokenCounts(total, 0, total, max(lengths))  # The rows share no prefix.

    def example_text(self, row: Rows, redact: Callable[[list[int]], Rows]) -> str:
        return self.texts(redact(row.index.tolist()))[0]

    def check_explainable(self) -> None:
        if self.settings.pooling != "attention":
            raise InputError(
                "An explanation needs the weights that only attention pooling learns. Leave out"
                " encoder.pooling."
            )

    def stored_column_weights(self, row: Rows, context: Context) -> pd.DataFrame | None:
        is_stored = context.cache.slot(self.key, "weights.safetensors").exists()
        if is_stored and self.settings.pooling == "attention":
            return self.column_weights(row, context)
        return None

    def column_weights(self, row: Rows, context: Context) -> pd.DataFrame:
        """One row's pooling weights, summed over the tokens of each column's name and value."""
        token_weights = self.scorer(context).encode(self.token_ids(row)).weights[0].numpy()
        text, column_of_character = self._format.traced(row)
        indent = len(text) - len(text.lstrip())
        (spans,) = self._tokenize([text.strip()], return_offsets_mapping=True)["offset_mapping"]
        # A token belongs to the first column that any of its characters came from.
        column_of_token = [
            next(filter(None, column_of_character[indent + start : indent + stop]), OTHER_TEXT)
            for start, stop in spans
        ]
        sums = pd.Series(token_weights, dtype="float64").groupby(np.array(column_of_token)).sum()
        (cells,) = to_rows(row, self._format.columns, self._format.digits)
        values = {cell.column.key: cell.text for cell in cells}
        records = [(key, values.get(str(key), ""), weight) for key, weight in sums.items()]
        table = pd.DataFrame(records, columns=["column", "value", "weight"])
        return table.sort_values("weight", ascending=False)

    def _tokenize(self, texts: list[str], **options: Any) -> Any:
        if self.settings.overflow == "cut":
            options |= {"truncation": True, "max_length": self._context_length}
        # A value that contains "[SEP]" must stay text, and not become a special token.
        return self._tokenizer(texts, split_special_tokens=True, verbose=False, **options)

    def _overflow_hint(self) -> str:
        return "--set encoder.overflow=cut, "

    def _score(self, rows: Rows, context: Context, member: int) -> Iterator[Outputs]:
        for ids, encoded, tokens in self._encode(rows, context):
            yield Outputs(ids, encoded.log_odds[:, None].double().numpy(), tokens)

    def _embed(self, rows: Rows, context: Context) -> Iterator[Outputs]:
        for ids, encoded, tokens in self._encode(rows, context):
            yield Outputs(ids, encoded.embedding.numpy(), tokens)

    def _encode(self, rows: Rows, context: Context) -> Iterator[tuple[Any, Any, Any]]:
        """Yield the row ids, the encoder's outputs and the token counts of each batch."""
        sequences = self.token_ids(rows)
        lengths = np.array([len(ids) for ids in sequences])
        for positions, encoded in self.scorer(context).batches(sequences):
            yield rows.index.to_numpy()[positions], encoded, lengths[positions]

    def _build_network(self) -> Any:
        from harness.methods.text.pooling import PooledEncoder

        settings = self.settings
        layers = None if settings.tuned_layers == "all" else settings.tuned_layers
        body = load_encoder(self.engine.model, self.engine.where)
        if body.device.type == "cpu":  # The fused kernel's backward pass is slow on short rows.
            body.set_attn_implementation("eager")
        return PooledEncoder(body, settings.pooling, layers, settings.dropout)

    def _make_training_set(self, network: Any, context: Context) -> TrainingSet:
        import torch

        from harness.methods.text.pooling import FrozenEncoder
        from harness.methods.text.training import TrainingSet

        sequences = self.token_ids(self._training.rows)
        validation = None
        if context.validation:
            validation_sequences = self.token_ids(context.validation.rows)

            def score_validation() -> Any:
                return FrozenEncoder(network, self.engine.dtype).log_odds(validation_sequences)

            validation = score_validation, context.validation.labels

        def log_odds(groups: list[Positions]) -> Any:
            batches = ([sequences[position] for position in group] for group in groups)
            return torch.cat([network(batch).log_odds for batch in batches])

        # With dropout, parallel threads would draw its random numbers in an unpredictable order.
        can_run_in_parallel = self.engine.where == "cpu" and not self.settings.dropout
        streams = 2 if can_run_in_parallel and torch.get_num_threads() % 2 == 0 else 1
        return TrainingSet(
            network,
            log_odds,
            lengths=np.array([len(ids) for ids in sequences]),
            labels=self._training.labels,
            validation=validation,
            new_parameters=network.NEW_PARAMETERS,
            streams=streams,
        )

    def _convert_for_storage(self, weights: Weights) -> Weights:
        """Store the body's weight matrices in the dtype that scoring multiplies them in."""
        import torch

        dtype = getattr(torch, self.engine.dtype)
        return {
            name: weight.to(dtype) if name.startswith("body.") and weight.ndim > 1 else weight
            for name, weight in weights.items()
        }

    def _load_scorer(self, weights: Weights) -> Any:
        from harness.methods.text.pooling import FrozenEncoder

        network = self._build_network()
        network.load_state_dict(weights, strict=False)
        return FrozenEncoder(network, self.engine.dtype)
