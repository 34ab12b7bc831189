"""An attention function that lets unmodified model code run a packed trie after a shared prefix."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from harness.engines import onednn
from harness.engines.kernels import AttentionResult, attend, merge
from harness.engines.trie import Layout

ATTENTION_NAME = "harness_packed"
_UNSUPPORTED = ("softcap", "s_aux", "position_bias", "alibi")


class UnsupportedModelError(Exception):
    """The model does something that the packed forward pass would compute incorrectly."""


@dataclass
class LayerPrefix:
    """One layer's KV cache for the prefix, with shape (1, key heads, tokens, head width)."""

    keys: Tensor
    values: Tensor

    @cached_property
    def packed(self) -> onednn.PackedPrefix | None:
        use_onednn = (
            self.keys.device.type == "cpu"
            and self.keys.dtype == torch.bfloat16
            and onednn.supports(torch.bfloat16)
        )
        return onednn.PackedPrefix(self.keys, self.values) if use_onednn else None

    def attend(self, query: Tensor, scale: float, row_logsumexp: Tensor) -> AttentionResult:
        fast = self.packed and self.packed.attend(query, scale, row_logsumexp)
        return fast or attend(query.to(self.keys.dtype), self.keys, self.values, scale)

    def extended(self, more: LayerPrefix) -> LayerPrefix:
        """Return a KV cache with the tokens of `more` appended."""
        return LayerPrefix(
            torch.cat([self.keys, more.keys], 2), torch.cat([self.values, more.values], 2)
        )


@dataclass
class PackedBatch:
    """The state that one forward pass shares with each of its attention calls."""

    layout: Layout
    dtype: torch.dtype
    layers: int
    output_nodes: list[int]  # the nodes whose last hidden state is read
    past: Iterator[LayerPrefix]  # the KV cache, layer by layer; empty at the start of a prompt
    store_kv: Callable[[LayerPrefix], None] | None  # receives each layer's extended KV cache
    layer: int = 0
    _tiles: dict[tuple[torch.device, int], list[tuple[Tensor, Tensor]]] = field(
        default_factory=dict
    )

    def tiles(self, like: Tensor, group: int) -> list[tuple[Tensor, Tensor]]:
        """Return key positions and an additive mask for each set of tiles, cached across layers."""
        if (like.device, group) not in self._tiles:
            self._tiles[like.device, group] = masks = []
            for tiles in self.layout.tiles:
                keys, visible = (torch.from_numpy(part).to(like.device) for part in tiles)
                bias = like.new_zeros(visible.shape).masked_fill_(~visible, -torch.inf)
                masks.append((keys.flatten(), bias.repeat_interleave(group, 1)[:, None]))
        return self._tiles[like.device, group]


current_batch: ContextVar[PackedBatch] = ContextVar("current_batch")


def _attend_within_row(
    batch: PackedBatch, query: Tensor, key: Tensor, value: Tensor, scale: float, group: int
) -> AttentionResult:
    """Attend from each node to itself and its ancestors. The result has `query`'s layout."""
    _, heads, count, width = query.shape
    if not batch.layout.tiles:
        by_member = query.view(heads, -1, group, width).permute(2, 0, 1, 3)
        keys = key.expand(group, -1, -1, -1)
        values = value.expand(group, -1, -1, -1)
        output, logsumexp = attend(by_member, keys, values, scale, causal=True)
        output = output.permute(1, 2, 0, 3)
        logsumexp = logsumexp.permute(1, 2, 0)
        return output.reshape(1, heads, count, -1), logsumexp.reshape(1, heads, count)
    output = query.new_empty(1, heads, count, value.shape[-1])
    logsumexp = query.new_empty(1, heads, count, dtype=torch.float32)
    start = 0
    by_node = key[0].transpose(0, 1).contiguous(), value[0].transpose(0, 1).contiguous()
    for key_positions, bias in batch.tiles(query, group):
        tiles, _, queries, _ = bias.shape
        keys, values = (
            states.index_select(0, key_positions).unflatten(0, (tiles, -1)).transpose(1, 2)
            for states in by_node
        )
        tile_queries, tile_outputs, tile_logsumexp = (
            tensor[0, :, start : start + tiles * queries]
            .unflatten(1, (tiles, queries))
            .transpose(0, 1)
            for tensor in (query, output, logsumexp)
        )
        tile_outputs[:], tile_logsumexp[:] = attend(tile_queries, keys, values, scale, bias=bias)
        start += tiles * queries
    return output, logsumexp


def packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Attend to the prefix and to each node's own row separately, and merge the two results."""
    batch = current_batch.get()
    if attention_mask is not None:
        raise UnsupportedModelError("it builds its own attention mask")
    if unsupported := [name for name in _UNSUPPORTED if options.get(name) is not None]:
        raise UnsupportedModelError(f"its attention uses {unsupported[0]}")
    _, heads, nodes, width = query.shape
    key_heads = key.shape[1]
    group = heads // key_heads
    scale = scaling or width**-0.5
    # The CPU kernel is no faster in half precision on so few keys.
    dtype = torch.float32 if query.device.type == "cpu" else batch.dtype
    with torch.autocast(query.device.type, enabled=False):
        # Query heads that share a key head become more queries, so keys are never copied.
        folded = query.new_empty(key_heads, nodes, group, width, dtype=dtype)
        folded.copy_(query[0].unflatten(0, (key_heads, group)).transpose(1, 2))
        folded = folded.view(1, key_heads, nodes * group, width)
        within_row = _attend_within_row(batch, folded, key.to(dtype), value.to(dtype), scale, group)
        past = next(batch.past, None)
        if batch.store_kv:
            new = LayerPrefix(key.to(batch.dtype).contiguous(), value.to(batch.dtype).contiguous())
            batch.store_kv(past.extended(new) if past else new)
        output = within_row[0]
        if past and batch.layer < batch.layers - 1:
            output = merge(within_row, past.attend(folded, scale, within_row[1]))
        elif past and batch.output_nodes:  # in the last layer, only these nodes are read
            positions = [
                node * group + member for node in batch.output_nodes for member in range(group)
            ]
            within_row = within_row[0][:, :, positions], within_row[1][:, :, positions]
            merged = merge(within_row, past.attend(folded[:, :, positions], scale, within_row[1]))
            output[:, :, positions] = merged.to(output.dtype)
        batch.layer += 1
        unfolded = output.new_empty(nodes, key_heads, group, output.shape[-1], dtype=batch.dtype)
        unfolded.copy_(output[0].unflatten(1, (nodes, group)).transpose(0, 1))
    return unfolded.view(1, nodes, heads, -1), None


class OutputNodesOnly(nn.Module):
    """Runs the last layer's feed-forward block only on the nodes whose output is read."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, states: Tensor) -> Tensor:
        output = torch.zeros_like(states)
        if output_nodes := current_batch.get().output_nodes:
            output[:, output_nodes] = self.block(states[:, output_nodes]).to(output.dtype)
        return output


AttentionInterface.register(ATTENTION_NAME, packed_attention)
