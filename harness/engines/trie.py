"""Merges token sequences into a trie by their common prefixes, and flattens it for the model."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.engines.base import Ids, common_length


class Trie:
    """A trie with nodes in depth-first order: node j is on node i's path if j <= i < ends[j]."""

    def __init__(self, sequences: Iterable[Ids]) -> None:
        self.tokens: list[int] = []
        self.depths: list[int] = []
        self.ends: list[int] = []
        self.last_node: dict[Ids, int] = {}
        path: list[int] = []
        previous: Ids = ()
        for sequence in [*sorted(set(sequences)), ()]:
            shared = common_length(previous, sequence)
            start = len(self.tokens)
            for node in path[shared:]:
                self.ends[node] = start
            self.tokens += sequence[shared:]
            self.depths += range(shared, len(sequence))
            self.ends += [0] * (len(sequence) - shared)
            path[shared:] = range(start, len(self.tokens))
            if sequence:
                self.last_node[sequence] = path[-1]
            previous = sequence

    def __len__(self) -> int:
        return len(self.tokens)


class Tiles(NamedTuple):
    """Tiles, or runs of consecutive nodes, that all attend to the same number of keys."""

    keys: NDArray[np.int64]  # (tiles, keys): positions in the sequence
    visible: NDArray[np.bool_]  # (tiles, nodes in a tile, keys)


class Layout:
    """A trie flattened into one input sequence, with its attention split into tiles.

    A tile is a run of nodes in depth-first order. It attends only to itself and to the ancestors of
    its first node, so the cost of attention grows with the trie's depth, not with the batch size.
    Tiles are sorted by their number of keys, so that shallow ones are not padded to the width of
    deep ones. A trie without branches needs no tiles.
    """

    def __init__(self, trie: Trie) -> None:
        self.tiles: list[Tiles] = []
        self.tokens = np.array(trie.tokens)
        self.depths = np.array(trie.depths)
        self.positions = np.arange(len(trie))  # each node's position in the sequence
        if trie.depths[-1] == len(trie) - 1:
            return
        size = max(16, 1 << (max(trie.depths) // 16).bit_length())
        padding = -len(trie) % size  # isolated nodes, to which no other node attends
        tokens = np.pad(self.tokens, (0, padding), "edge")
        depths = np.pad(self.depths, (0, padding))
        ends = np.append(trie.ends, np.arange(padding) + len(trie) + 1)
        widths = size + -(-depths[::size] // size) * size
        runs = np.arange(len(ends)).reshape(-1, size)
        order = runs[np.argsort(widths, kind="stable")].ravel()
        self.tokens = tokens[order]
        self.depths = depths[order]
        self.positions = np.argsort(order)
        for width in np.unique(widths):
            queries = runs[widths == width]
            keys = np.full((len(queries), width), -1)
            for tile, nodes in enumerate(queries):
                visible_nodes = np.flatnonzero(ends[: nodes[-1] + 1] > nodes[0])
                keys[tile, : len(visible_nodes)] = visible_nodes
            query_nodes = queries[:, :, None]
            key_nodes = keys[:, None, :]
            visible = (
                (key_nodes >= 0) & (key_nodes <= query_nodes) & (query_nodes < ends[key_nodes])
            )
            self.tiles.append(Tiles(self.positions[keys], visible))
