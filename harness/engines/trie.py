"""Token sequences merged by their common beginnings and laid out as one flat sequence."""

from collections.abc import Iterable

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

    @property
    def is_chain(self) -> bool:
        return self.depths[-1] == len(self) - 1

    def pad(self, multiple: int) -> None:
        """Add lone nodes, which no other node can see."""
        for node in range(len(self), len(self) + -len(self) % multiple):
            self.tokens.append(self.tokens[0])
            self.depths.append(0)
            self.ends.append(node + 1)

    def tiles(self, size: int) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """For each run of `size` nodes, the few nodes it can see, and which of them sees which.

        Shapes are (tiles, keys) and (tiles, size, keys). A run sees only itself and the
        ancestors of its first node, so the work grows with the depth, not with the batch.
        """
        ends = np.array(self.ends)
        queries = np.arange(len(self)).reshape(-1, size)
        width = size + max(self.depths[::size])
        width += -width % 16  # vector kernels want whole registers
        keys = np.repeat(queries[:, :1], width, axis=1)
        real = np.zeros(keys.shape, dtype=bool)
        for tile, own in enumerate(queries):
            seen = np.flatnonzero(ends[: own[-1] + 1] > own[0])
            keys[tile, : len(seen)], real[tile, : len(seen)] = seen, True
        asking, asked = queries[:, :, None], keys[:, None, :]
        return keys, real[:, None, :] & (asked <= asking) & (asking < ends[asked])
