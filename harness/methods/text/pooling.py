"""The encoder's network: a BERT-like model, a pooling layer and a linear classification head."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from harness.engines import onednn
from harness.engines.base import Ids
from harness.engines.memory import free_memory, is_out_of_memory
from harness.engines.streams import count_streams, run_in_streams

# The number of tokens in a batch for scoring, including padding.
_CPU_TOKENS = 768
_GPU_TOKENS = 16384


class Encoded(NamedTuple):
    """The encoder's outputs for a batch of rows."""

    log_odds: Tensor
    embedding: Tensor
    weights: Tensor  # Each token's pooling weight, which is zero for padding.


class PooledEncoder(nn.Module):
    """Pools the hidden states of a row's tokens into an embedding, and maps that to log-odds."""

    # These parameters are not pretrained.
    NEW_PARAMETERS = frozenset({"relevance.weight", "head.weight", "head.bias"})

    def __init__(self, body: Any, pooling: str, tuned_layers: int | None, dropout: float) -> None:
        """Only the top `tuned_layers` layers of the body are trained. With None, all of it is."""
        super().__init__()
        self.body = body
        self.pooling = pooling
        if hasattr(body, "pooler"):
            body.pooler = None
        # With zero weights, attention pooling starts as mean pooling, and the log-odds as zero.
        self.relevance = nn.Linear(body.config.hidden_size, 1, bias=False)
        self.head = nn.Linear(body.config.hidden_size, 1)
        for name in self.NEW_PARAMETERS:
            nn.init.zeros_(self.get_parameter(name))
        for module in body.modules():
            if isinstance(module, nn.Dropout):
                module.p = dropout
        depth = body.config.num_hidden_layers
        layer_stacks = [
            module
            for module in body.modules()
            if isinstance(module, nn.ModuleList) and len(module) == depth
        ]
        if tuned_layers and layer_stacks:
            body.requires_grad_(False)
            layer_stacks[0][-tuned_layers:].requires_grad_(True)
        self.to(body.device)

    def forward(self, rows: Sequence[Ids]) -> Encoded:
        lengths = np.array([len(row) for row in rows])
        is_token = np.arange(lengths.max()) < lengths[:, None]
        padded = np.full(is_token.shape, self.body.config.pad_token_id or 0)
        padded[is_token] = np.concatenate(rows)
        ids = torch.from_numpy(padded).to(self.body.device)
        mask = torch.from_numpy(is_token).to(self.body.device)
        states = self.body(input_ids=ids, attention_mask=mask).last_hidden_state.float()
        with torch.autocast(states.device.type, enabled=False):
            if self.pooling == "attention":
                weights = self.relevance(states)[..., 0].masked_fill(~mask, -torch.inf).softmax(-1)
            elif self.pooling == "mean":
                weights = mask / mask.sum(-1, keepdim=True)
            else:  # All the weight goes to the first token, [CLS].
                weights = states.new_zeros(mask.shape).index_fill_(1, ids.new_zeros(1), 1)
            embedding = (weights[:, None] @ states)[:, 0]
            return Encoded(self.head(embedding)[:, 0], embedding, weights)


class FrozenEncoder:
    """A copy of an encoder for inference, whose linear layers compute in `dtype`.

    On a CPU, their weights are packed once into oneDNN's layout.
    """

    def __init__(self, encoder: PooledEncoder, dtype: str) -> None:
        # The copy shares the token embeddings, which are large and stay unchanged.
        embeddings = encoder.body.get_input_embeddings().weight
        self.encoder = copy.deepcopy(encoder, {id(embeddings): embeddings}).eval()
        self.dtype = getattr(torch, dtype)
        self.device = encoder.body.device.type
        for module in self.encoder.body.modules():
            if type(module) is nn.Linear:
                module.to(self.dtype)
        on_cpu = self.device == "cpu"
        if on_cpu and onednn.supports(self.dtype):
            onednn.pack_weights(self.encoder.body)
        self.streams = count_streams() if on_cpu else 1
        self.batch_tokens = _CPU_TOKENS if on_cpu else _GPU_TOKENS
        onednn.keep_freed_memory()

    @torch.inference_mode()
    def encode(self, rows: Sequence[Ids]) -> Encoded:
        with torch.autocast(self.device, self.dtype, enabled=self.dtype != torch.float32):
            return Encoded(*(part.cpu() for part in self.encoder(rows)))

    def batches(self, rows: Sequence[Ids]) -> Iterator[tuple[list[int], Encoded]]:
        """Yield each batch's positions in `rows` and its outputs.

        The longest rows come first, so that there is little padding and the streams finish
        together. If the device runs out of memory, the remaining rows get batches of half the size.
        """
        queue = sorted(range(len(rows)), key=lambda position: -len(rows[position]))
        while queue:
            planned = self._plan_batches(queue, rows)
            batches = [[rows[position] for position in positions] for positions in planned]
            done = 0
            try:
                results = run_in_streams(self.encode, batches, self.streams)
                for positions, encoded in zip(planned, results, strict=True):
                    yield positions, encoded
                    done += len(positions)
            except RuntimeError as error:
                if not is_out_of_memory(error) or self.batch_tokens <= len(rows[queue[done]]):
                    raise
                self.batch_tokens //= 2
            queue = queue[done:]
            if queue:  # Outside the `except` block, the traceback no longer holds the tensors.
                free_memory()

    def _plan_batches(self, queue: list[int], rows: Sequence[Ids]) -> list[list[int]]:
        planned = []
        start = 0
        while start < len(queue):
            padded_length = len(rows[queue[start]])
            batch_size = max(1, self.batch_tokens // padded_length)
            planned.append(queue[start : start + batch_size])
            start += batch_size
        return planned

    def log_odds(self, rows: Sequence[Ids]) -> NDArray[np.float64]:
        scores = np.empty(len(rows))
        for positions, encoded in self.batches(rows):
            scores[positions] = encoded.log_odds.numpy()
        return scores
