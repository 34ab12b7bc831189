"""Token sequences merged by their common beginnings and laid out as one flat sequence."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.engines.base import Ids, common_length


class Trie:
    """Nodes in depth-first order: node j is on node i's path when j <= i < ends[j]."""

    def __init__(self, sequences: Iterable[Ids]) -> None:
        self.tokens: list[int] = []
        self.depths: list[int] = []
        self.ends: list[int] = []
        self.last_node: dict[Ids, int] = {}
        path: list[int] = []
        previous: Ids = ()
        for sequence in [*sorted(set(sequences)), ()]:
            shared, start = common_length(previous, sequence), len(self.tokens)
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
    """Runs of nodes that see equally many keys."""

    keys: NDArray[np.int64]  # (tiles, keys): places in the sequence
    visible: NDArray[np.bool_]  # (tiles, nodes in a tile, keys)


class Layout:
    """A trie as one sequence for the model.

    A run of nodes in depth-first order sees only itself and the ancestors of its first node, so
    attention costs what the depth demands, not what the batch does. Runs are sorted by how much
    they see, so that shallow ones are not padded to the width of deep ones. A chain has no tiles.
    """

    def __init__(self, trie: Trie) -> None:
        self.tiles: list[Tiles] = []
        self.tokens, self.depths = np.array(trie.tokens), np.array(trie.depths)
        self.places = np.arange(len(trie))  # of each node in the sequence
        if trie.depths[-1] == len(trie) - 1:
            return
        size = max(16, 1 << (max(trie.depths) // 16).bit_length())
        spare = -len(trie) % size  # filled with lone nodes, which no other node sees
        tokens, depths = np.pad(self.tokens, (0, spare), "edge"), np.pad(self.depths, (0, spare))
        ends = np.append(trie.ends, np.arange(spare) + len(trie) + 1)
        widths = size + -(-depths[::size] // size) * size
        runs = np.arange(len(ends)).reshape(-1, size)
        order = runs[np.argsort(widths, kind="stable")].ravel()
        self.tokens, self.depths, self.places = tokens[order], depths[order], np.argsort(order)
        for width in np.unique(widths):
            queries = runs[widths == width]
            keys = np.full((len(queries), width), -1)
            for tile, own in enumerate(queries):
                seen = np.flatnonzero(ends[: own[-1] + 1] > own[0])
                keys[tile, : len(seen)] = seen
            asking, asked = queries[:, :, None], keys[:, None, :]
            visible = (asked >= 0) & (asked <= asking) & (asking < ends[asked])
            self.tiles.append(Tiles(self.places[keys], visible))
