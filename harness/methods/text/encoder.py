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
from harness.methods.text.model import Size, TextModelSettings
from harness.methods.text.schedule import Schedule
from harness.prompts.cells import to_rows
from harness.store.cache import Outputs

if TYPE_CHECKING:
    from harness.methods.text.training import TrainingSet, Weights

OTHER_TEXT = "(other text)"


class EncoderSettings(TextModelSettings, Schedule):
    model: str = DEFAULT_ENCODER
    pooling: Literal["attention", "cls", "mean"] = "attention"
    tuned_layers: PositiveInt | Literal["all"] = 3
    dropout: float = Field(default=0.0, ge=0, lt=1)
    overflow: Literal["refuse", "cut"] = "refuse"


class Encoder(FineTunedModel):
    cache_name = "Encoder"
    Settings = EncoderSettings
    token_effort = 0.2
    family = "encoder"
    shortcuts: ClassVar = {"encoder": "model", "dtype": "dtype", "columns": "columns"}
    templates = ("narrative",)
    settings: EncoderSettings

    def max_training_rows(self) -> int:
        return self.rows_to_afford(3000)

    def max_validation_rows(self) -> int:
        return self.rows_to_afford(1000)

    def _open(self, keys: list[str], training: Any, context: Context) -> None:
        super()._open(keys, training, context)
        with context.cache.cost.start_up():
            self._limit = encoder_length(self.engine.model)
            self._tokenizer = load_tokenizer(self.engine.model)
        if self.settings.overflow == "cut":
            self.notes.append(f"a row's text is cut after {self._limit:,} tokens")

    def texts(self, rows: Rows) -> list[str]:
        """The template's intro is the same for every row, so it would tell the model nothing."""
        return [before.strip() for before, _ in self._wording.examples(rows)]

    def token_ids(self, rows: Rows) -> list[Ids]:
        ids = [tuple(row) for row in self._tokenize(self.texts(rows))["input_ids"]]
        longest = int(np.argmax([len(row) for row in ids]))
        self.check_length(len(ids[longest]), f"Row {rows.index[longest]}")
        return ids

    def size(self, rows: Rows) -> Size:
        blocks = (rows.iloc[start : start + 1024] for start in range(0, len(rows), 1024))
        lengths = [len(ids) for block in blocks for ids in self.token_ids(block)]
        return Size(sum(lengths), 0, sum(lengths), max(lengths))

    def example_text(self, row: Rows, redact: Callable[[list[int]], Rows]) -> str:
        return self.texts(redact(row.index.tolist()))[0]

    def check_explainable(self) -> None:
        if self.settings.pooling != "attention":
            raise InputError("Only attention pooling learns weights. Leave out encoder.pooling.")

    def stored_column_weights(self, row: Rows, context: Context) -> pd.DataFrame | None:
        is_stored = context.cache.slot(self.key, "weights.safetensors").exists()
        if is_stored and self.settings.pooling == "attention":
            return self.column_weights(row, context)
        return None

    def column_weights(self, row: Rows, context: Context) -> pd.DataFrame:
        """One row's pooling weights, summed over the tokens of each column's name and value."""
        weights = self.scorer(context).encode(self.token_ids(row)).weights[0].numpy()
        text, owners = self._wording.traced(row)
        indent = len(text) - len(text.lstrip())
        (spans,) = self._tokenize([text.strip()], return_offsets_mapping=True)["offset_mapping"]
        columns = [
            next(filter(None, owners[indent + start : indent + stop]), OTHER_TEXT)
            for start, stop in spans
        ]
        sums = pd.Series(weights, dtype="float64").groupby(np.array(columns)).sum()
        (cells,) = to_rows(row, self._wording.columns, self._wording.digits)
        values = {cell.column.key: cell.text for cell in cells}
        records = [(key, values.get(str(key), ""), weight) for key, weight in sums.items()]
        table = pd.DataFrame(records, columns=["column", "value", "weight"])
        return table.sort_values("weight", ascending=False)

    def _tokenize(self, texts: list[str], **options: Any) -> Any:
        if self.settings.overflow == "cut":
            options |= {"truncation": True, "max_length": self._limit}
        # A cell that says [SEP] stays text.
        return self._tokenizer(texts, split_special_tokens=True, verbose=False, **options)

    def _other_way(self) -> str:
        return "--set encoder.overflow=cut, "

    def _score(self, rows: Rows, context: Context, member: int) -> Iterator[Outputs]:
        for ids, encoded, tokens in self._encode(rows, context):
            yield Outputs(ids, encoded.log_odds[:, None].double().numpy(), tokens)

    def _embed(self, rows: Rows, context: Context) -> Iterator[Outputs]:
        for ids, encoded, tokens in self._encode(rows, context):
            yield Outputs(ids, encoded.embedding.numpy(), tokens)

    def _encode(self, rows: Rows, context: Context) -> Iterator[tuple[Any, Any, Any]]:
        sequences = self.token_ids(rows)
        lengths = np.array([len(row) for row in sequences])
        for places, encoded in self.scorer(context).batches(sequences):
            yield rows.index.to_numpy()[places], encoded, lengths[places]

    def _network(self) -> Any:
        from harness.methods.text.pooling import PooledEncoder

        settings = self.settings
        layers = None if settings.tuned_layers == "all" else settings.tuned_layers
        body = load_encoder(self.engine.model, self.engine.where)
        return PooledEncoder(body, settings.pooling, layers, settings.dropout)

    def _lesson(self, network: Any, context: Context) -> "TrainingSet":
        import torch

        from harness.methods.text.pooling import FrozenEncoder
        from harness.methods.text.training import TrainingSet

        sequences, validation = self.token_ids(self._training.rows), None
        if context.validation:
            held = self.token_ids(context.validation.rows)
            validation = (
                lambda: FrozenEncoder(network, self.engine.dtype).log_odds(held),
                context.validation.labels,
            )

        def log_odds(groups: list[Positions]) -> Any:
            return torch.cat([network([sequences[at] for at in g]).log_odds for g in groups])

        # Threads would draw dropout's random numbers in any order.
        side_by_side = self.engine.where == "cpu" and not self.settings.dropout
        streams = 2 if side_by_side and torch.get_num_threads() % 2 == 0 else 1
        lengths = np.array([len(row) for row in sequences])
        labels = self._training.labels
        return TrainingSet(network, log_odds, lengths, labels, validation, network.NEW, streams)

    def _to_store(self, weights: "Weights") -> "Weights":
        """The body's products run in the cell's dtype, so more digits would never be read."""
        import torch

        dtype = getattr(torch, self.engine.dtype)
        return {
            name: weight.to(dtype) if name.startswith("body.") and weight.ndim > 1 else weight
            for name, weight in weights.items()
        }

    def _load_scorer(self, weights: "Weights") -> Any:
        from harness.methods.text.pooling import FrozenEncoder

        network = self._network()
        network.load_state_dict(weights, strict=False)
        return FrozenEncoder(network, self.engine.dtype)
