"""A BERT-like model whose token states are pooled into an embedding, and that into a score."""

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

_CPU_TOKENS = 768
_GPU_TOKENS = 16384


class Encoded(NamedTuple):
    log_odds: Tensor
    embedding: Tensor
    weights: Tensor  # of each token in the embedding; padding has none


class PooledEncoder(nn.Module):
    NEW = frozenset({"relevance.weight", "head.weight", "head.bias"})

    def __init__(self, body: Any, pooling: str, tuned_layers: int | None, dropout: float) -> None:
        """With `tuned_layers`, only so many from the top learn; without, every weight does."""
        super().__init__()
        self.body, self.pooling = body, pooling
        if hasattr(body, "pooler"):
            body.pooler = None
        # At zero, attention pooling begins as the mean, and the score as even odds.
        self.relevance = nn.Linear(body.config.hidden_size, 1, bias=False)
        self.head = nn.Linear(body.config.hidden_size, 1)
        for name in self.NEW:
            nn.init.zeros_(self.get_parameter(name))
        for module in body.modules():
            if isinstance(module, nn.Dropout):
                module.p = dropout
        depth = body.config.num_hidden_layers
        stacks = [m for m in body.modules() if isinstance(m, nn.ModuleList) and len(m) == depth]
        if tuned_layers and stacks:
            body.requires_grad_(False)
            stacks[0][-tuned_layers:].requires_grad_(True)
        self.to(body.device)
        if body.device.type == "cpu":  # the fused kernel's backward pass is slow on short rows
            body.set_attn_implementation("eager")

    def forward(self, rows: Sequence[Ids]) -> Encoded:
        lengths = np.array([len(row) for row in rows])
        real = np.arange(lengths.max()) < lengths[:, None]
        padded = np.full(real.shape, self.body.config.pad_token_id or 0)
        padded[real] = np.concatenate(rows)
        ids, mask = (torch.from_numpy(part).to(self.body.device) for part in (padded, real))
        states = self.body(input_ids=ids, attention_mask=mask).last_hidden_state.float()
        with torch.autocast(states.device.type, enabled=False):
            if self.pooling == "attention":
                weights = self.relevance(states)[..., 0].masked_fill(~mask, -torch.inf).softmax(-1)
            elif self.pooling == "mean":
                weights = mask / mask.sum(-1, keepdim=True)
            else:
                weights = states.new_zeros(mask.shape).index_fill_(1, ids.new_zeros(1), 1)
            embedding = (weights[:, None] @ states)[:, 0]
            return Encoded(self.head(embedding)[:, 0], embedding, weights)


class FrozenEncoder:
    """A copy for scoring only: products in `dtype`, with weights laid out once on a CPU."""

    def __init__(self, encoder: PooledEncoder, dtype: str) -> None:
        table = encoder.body.get_input_embeddings().weight
        self.encoder = copy.deepcopy(encoder, {id(table): table}).eval()
        self.dtype, self.device = getattr(torch, dtype), encoder.body.device.type
        for module in self.encoder.body.modules():
            if type(module) is nn.Linear:
                module.to(self.dtype)
        on_cpu = self.device == "cpu"
        if on_cpu and onednn.supports(self.dtype):
            onednn.pack_weights(self.encoder.body)
        self.streams, self.tokens = (count_streams(), _CPU_TOKENS) if on_cpu else (1, _GPU_TOKENS)
        onednn.keep_freed_memory()

    @torch.inference_mode()
    def encode(self, rows: Sequence[Ids]) -> Encoded:
        with torch.autocast(self.device, self.dtype, enabled=self.dtype != torch.float32):
            return Encoded(*(part.cpu() for part in self.encoder(rows)))

    def batches(self, rows: Sequence[Ids]) -> Iterator[tuple[list[int], Encoded]]:
        """Longest first, so that little is padding and the streams finish together."""
        queue = sorted(range(len(rows)), key=lambda at: -len(rows[at]))
        while queue:
            planned = self._plan(queue, rows)
            batches = [[rows[at] for at in places] for places in planned]
            done = 0
            try:
                results = run_in_streams(self.encode, batches, self.streams)
                for places, encoded in zip(planned, results, strict=True):
                    yield places, encoded
                    done += len(places)
            except RuntimeError as error:
                if not is_out_of_memory(error) or self.tokens <= len(rows[queue[done]]):
                    raise
                self.tokens //= 2
            if queue := queue[done:]:  # out here, the traceback no longer holds the tensors
                free_memory()

    def _plan(self, queue: list[int], rows: Sequence[Ids]) -> list[list[int]]:
        planned = []
        start = 0
        while start < len(queue):
            planned.append(queue[start : start + max(1, self.tokens // len(rows[queue[start]]))])
            start += len(planned[-1])
        return planned

    def log_odds(self, rows: Sequence[Ids]) -> NDArray[np.float64]:
        scores = np.empty(len(rows))
        for places, encoded in self.batches(rows):
            scores[places] = encoded.log_odds.numpy()
        return scores
