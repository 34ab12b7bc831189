"""The attention function that lets stock model code run a packed trie after a shared prefix."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from harness.engines import onednn
from harness.engines.kernels import Attended, attend, merge
from harness.engines.trie import Layout

NAME = "harness_packed"
_UNSUPPORTED = ("softcap", "s_aux", "position_bias", "alibi")


class UnsupportedModelError(Exception):
    """The model does something that packing would get wrong."""


@dataclass
class LayerPrefix:
    """One layer's keys and values for the prefix, as (1, key heads, tokens, width)."""

    keys: Tensor
    values: Tensor

    @cached_property
    def packed(self) -> onednn.PackedPrefix | None:
        worthwhile = (
            self.keys.device.type == "cpu"
            and self.keys.dtype == torch.bfloat16
            and onednn.supports(torch.bfloat16)
        )
        return onednn.PackedPrefix(self.keys, self.values) if worthwhile else None

    def attend(self, query: Tensor, scale: float, own_total: Tensor) -> Attended:
        fast = self.packed and self.packed.attend(query, scale, own_total)
        return fast or attend(query.to(self.keys.dtype), self.keys, self.values, scale)

    def extended(self, more: "LayerPrefix") -> "LayerPrefix":
        return LayerPrefix(
            torch.cat([self.keys, more.keys], 2), torch.cat([self.values, more.values], 2)
        )


@dataclass
class Pack:
    """What one forward pass tells each of its attention calls."""

    layout: Layout
    dtype: torch.dtype
    layers: int
    wanted: list[int]  # the nodes whose last hidden state is read
    past: Iterator[LayerPrefix]  # layer by layer; empty at the start of a prompt
    keep: Callable[[LayerPrefix], None] | None  # takes each layer's past with these nodes added
    layer: int = 0
    _tiles: dict[tuple[torch.device, int], list[tuple[Tensor, Tensor]]] = field(
        default_factory=dict
    )

    def tiles(self, like: Tensor, group: int) -> list[tuple[Tensor, Tensor]]:
        """Each set of tiles as its keys' places and an additive mask, made once for all layers."""
        if (like.device, group) not in self._tiles:
            self._tiles[like.device, group] = made = []
            for tiles in self.layout.tiles:
                keys, visible = (torch.from_numpy(part).to(like.device) for part in tiles)
                bias = like.new_zeros(visible.shape).masked_fill_(~visible, -torch.inf)
                made.append((keys.flatten(), bias.repeat_interleave(group, 1)[:, None]))
        return self._tiles[like.device, group]


current: ContextVar[Pack] = ContextVar("pack")


def _own_path(
    pack: Pack, query: Tensor, key: Tensor, value: Tensor, scale: float, group: int
) -> Attended:
    """Each node's attention to itself and its ancestors, with `query`'s layout."""
    _, heads, count, width = query.shape
    if not pack.layout.tiles:
        by_member = query.view(heads, -1, group, width).permute(2, 0, 1, 3)
        keys, values = key.expand(group, -1, -1, -1), value.expand(group, -1, -1, -1)
        output, total = attend(by_member, keys, values, scale, causal=True)
        output, total = output.permute(1, 2, 0, 3), total.permute(1, 2, 0)
        return output.reshape(1, heads, count, -1), total.reshape(1, heads, count)
    output = query.new_empty(1, heads, count, value.shape[-1])
    total, start = query.new_empty(1, heads, count, dtype=torch.float32), 0
    by_node = key[0].transpose(0, 1).contiguous(), value[0].transpose(0, 1).contiguous()
    for seen, bias in pack.tiles(query, group):
        tiles, _, queries, _ = bias.shape
        keys, values = (
            states.index_select(0, seen).unflatten(0, (tiles, -1)).transpose(1, 2)
            for states in by_node
        )
        asking, outputs, totals = (
            whole[0, :, start : start + tiles * queries]
            .unflatten(1, (tiles, queries))
            .transpose(0, 1)
            for whole in (query, output, total)
        )
        outputs[:], totals[:] = attend(asking, keys, values, scale, bias=bias)
        start += tiles * queries
    return output, total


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
    pack = current.get()
    if attention_mask is not None:
        raise UnsupportedModelError("it builds its own attention mask")
    if used := [name for name in _UNSUPPORTED if options.get(name) is not None]:
        raise UnsupportedModelError(f"its attention uses {used[0]}")
    _, heads, nodes, width = query.shape
    key_heads = key.shape[1]
    group, scale = heads // key_heads, scaling or width**-0.5
    # The CPU kernel is no faster in half precision on so few keys.
    dtype = torch.float32 if query.device.type == "cpu" else pack.dtype
    with torch.autocast(query.device.type, enabled=False):
        # Query heads that share a key head become more queries, so keys are never copied.
        folded = query.new_empty(key_heads, nodes, group, width, dtype=dtype)
        folded.copy_(query[0].unflatten(0, (key_heads, group)).transpose(1, 2))
        folded = folded.view(1, key_heads, nodes * group, width)
        own = _own_path(pack, folded, key.to(dtype), value.to(dtype), scale, group)
        past = next(pack.past, None)
        if pack.keep:
            new = LayerPrefix(key.to(pack.dtype).contiguous(), value.to(pack.dtype).contiguous())
            pack.keep(past.extended(new) if past else new)
        output = own[0]
        if past and pack.layer < pack.layers - 1:
            output = merge(own, past.attend(folded, scale, own[1]))
        elif past and pack.wanted:  # nothing reads the last layer's other nodes
            kept = [node * group + member for node in pack.wanted for member in range(group)]
            own = own[0][:, :, kept], own[1][:, :, kept]
            merged = merge(own, past.attend(folded[:, :, kept], scale, own[1]))
            output[:, :, kept] = merged.to(output.dtype)
        pack.layer += 1
        unfolded = output.new_empty(nodes, key_heads, group, output.shape[-1], dtype=pack.dtype)
        unfolded.copy_(output[0].unflatten(1, (nodes, group)).transpose(0, 1))
    return unfolded.view(1, nodes, heads, -1), None


class WantedNodesOnly(nn.Module):
    """Runs the last layer's feed-forward block only where its result is read."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, states: Tensor) -> Tensor:
        output = torch.zeros_like(states)
        if wanted := current.get().wanted:
            output[:, wanted] = self.block(states[:, wanted]).to(output.dtype)
        return output


AttentionInterface.register(NAME, packed_attention)
