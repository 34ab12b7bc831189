"""Graph layers, as products of a sparse adjacency matrix with the nodes' states."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from harness.data.table import RowIds
from harness.methods.graph.edges import Neighbours

# A relation is one edge type: a function that returns the neighbours of rows.
Relations = Sequence[Callable[[RowIds], Neighbours]]

warnings.filterwarnings("ignore", "Sparse (CSR|invariant)", UserWarning)


class Hop(NamedTuple):
    """The subgraph that one layer reads. Its target nodes come first in `nodes`."""

    nodes: RowIds
    neighbours: list[Neighbours]  # For each relation, these are positions in `nodes`.
    target_count: int


class NeighbourSum(nn.Module):
    """A linear map of the weighted sum of each node's neighbours."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.lin_l = nn.Linear(width, hidden, bias=False)  # Saved models use this name.
        self.lin_l.reset_parameters()  # Stored results depend on each seed's sequence of draws.
        # Starting from zero, neighbours get weight only if training shows them to be useful.
        nn.init.zeros_(self.lin_l.weight)

    def forward(self, states: Tensor, adjacency: Tensor) -> Tensor:
        result: Tensor = self.lin_l(torch.sparse.mm(adjacency, states))
        return result


class GraphConvolution(nn.Module):
    """The weighted sum of a linear map of each node's neighbours, plus a bias."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.lin = nn.Linear(width, hidden, bias=False)  # Saved models use this name.
        nn.init.xavier_uniform_(self.lin.weight)
        self.bias = nn.Parameter(torch.zeros(hidden))

    def forward(self, states: Tensor, adjacency: Tensor) -> Tensor:
        result: Tensor = torch.sparse.mm(adjacency, self.lin(states)) + self.bias
        return result


class SelfWeightLayer(nn.Module):
    """A GraphSAGE layer: a linear map of the node, plus one of each relation's neighbour mean."""

    def __init__(self, width: int, hidden: int, relations: Relations) -> None:
        super().__init__()
        self.own = nn.Linear(width, hidden)  # The root weight. Saved models use this name.
        self.convolutions = nn.ModuleList(NeighbourSum(width, hidden) for _ in relations)

    def forward(self, states: Tensor, hop: Hop, relations: Relations) -> Tensor:
        result: Tensor = self.own(states[: hop.target_count])
        for convolution, neighbours in zip(self.convolutions, hop.neighbours, strict=True):
            edge_weights = 1 / (neighbours >= 0).sum(1, keepdims=True).clip(1)
            result += convolution(states, _adjacency(neighbours, edge_weights, states))
        return result


class PlainLayer(nn.Module):
    """Kipf and Welling's layer, with self-loops. A node's degree counts only earlier neighbours."""

    def __init__(self, width: int, hidden: int, relations: Relations) -> None:
        super().__init__()
        self.convolution = GraphConvolution(width, hidden)

    def forward(self, states: Tensor, hop: Hop, relations: Relations) -> Tensor:
        counts = ((relation(hop.nodes) >= 0).sum(1) for relation in relations)
        degrees = sum(counts, np.ones(len(hop.nodes)))
        self_loops = np.arange(hop.target_count)
        neighbours = np.column_stack([self_loops, *hop.neighbours])
        edge_weights = (degrees[: hop.target_count, None] * degrees[neighbours]) ** -0.5
        result: Tensor = self.convolution(states, _adjacency(neighbours, edge_weights, states))
        return result


def _adjacency(neighbours: Neighbours, edge_weights: Any, states: Tensor) -> Tensor:
    """Return a sparse adjacency matrix with the shape (target nodes, all nodes)."""
    is_edge = neighbours >= 0
    row_starts = np.append(0, is_edge.sum(1).cumsum())
    columns = neighbours[is_edge].astype(np.int64)
    values = np.broadcast_to(edge_weights, is_edge.shape)[is_edge].astype(np.float32)
    return torch.sparse_csr_tensor(
        torch.from_numpy(row_starts),
        torch.from_numpy(columns),
        torch.from_numpy(values),
        (len(neighbours), len(states)),
        check_invariants=False,
    )
