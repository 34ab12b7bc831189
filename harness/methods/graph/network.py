"""A graph convolutional network, trained and run on the neighbourhoods of a batch of rows."""

import copy
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch_geometric.nn import GCNConv, SAGEConv

from harness.data.table import Labels, Matrix, RowIds
from harness.methods.graph.edges import Neighbours

Relations = Sequence[Callable[[RowIds], Neighbours]]

_ROWS_AT_ONCE = 2048
_MOST_STATES = 1 << 27  # numbers in one layer
_STEPS_AN_EPOCH = 16
_FRAUD_SHARE = 0.125  # of a batch, at least
_PATIENCE = 12
_FURTHER = 2

warnings.filterwarnings("ignore", "Sparse (CSR|invariant)", UserWarning)


class Hop(NamedTuple):
    """What a layer reads. Its own nodes come first among `nodes`."""

    nodes: RowIds
    neighbours: list[Neighbours]  # for each relation, as places among `nodes`
    own: int


def neighbourhood(
    rows: RowIds, relations: Relations, layers: int, further: int | None
) -> list[Hop]:
    """The first layer's hop first. `rows` must be distinct.

    Beyond their own neighbours, a node passes on only its best `further` in each relation.
    """
    hops: list[Hop] = []
    for _ in range(layers):
        found = [relation(rows)[:, : further if hops else None] for relation in relations]
        places, nodes = pd.factorize(np.concatenate([[-1], rows, *(own.ravel() for own in found)]))
        ends = np.cumsum([1 + len(rows), *(own.size for own in found)])
        parts = zip(np.split((places - 1).astype(np.int32), ends)[1:], found, strict=False)
        hops.append(Hop(nodes[1:], [part.reshape(own.shape) for part, own in parts], len(rows)))
        rows = nodes[1:]
    return hops[::-1]


class SelfWeighted(nn.Module):
    """One linear map of the node, and one of the mean of its neighbours in each relation."""

    def __init__(self, width: int, hidden: int, relations: Relations) -> None:
        super().__init__()
        self.own = nn.Linear(width, hidden)
        self.convolutions = nn.ModuleList(
            SAGEConv(width, hidden, aggr="sum", root_weight=False, bias=False) for _ in relations
        )
        for weight in self.convolutions.parameters():
            nn.init.zeros_(weight)  # neighbours count only as far as they prove useful

    def forward(self, states: Tensor, hop: Hop, relations: Relations) -> Tensor:
        result: Tensor = self.own(states[: hop.own])
        for convolution, neighbours in zip(self.convolutions, hop.neighbours, strict=True):
            shares = 1 / (neighbours >= 0).sum(1, keepdims=True).clip(1)
            result += convolution((states, None), _adjacency(neighbours, shares, states))
        return result


class Plain(nn.Module):
    """Kipf and Welling's layer: the node is one more of its neighbours. Degrees count the past."""

    def __init__(self, width: int, hidden: int, relations: Relations) -> None:
        super().__init__()
        self.convolution = GCNConv(width, hidden, normalize=False)

    def forward(self, states: Tensor, hop: Hop, relations: Relations) -> Tensor:
        counts = ((relation(hop.nodes) >= 0).sum(1) for relation in relations)
        degrees = sum(counts, np.ones(len(hop.nodes)))
        neighbours = np.column_stack([np.arange(hop.own), *hop.neighbours])
        shares = (degrees[: hop.own, None] * degrees[neighbours]) ** -0.5
        result: Tensor = self.convolution(states, _adjacency(neighbours, shares, states))
        return result


def _adjacency(neighbours: Neighbours, shares: Any, states: Tensor) -> Tensor:
    present = neighbours >= 0
    return torch.sparse_csr_tensor(
        torch.from_numpy(np.append(0, present.sum(1).cumsum())),
        torch.from_numpy(neighbours[present].astype(np.int64)),
        torch.from_numpy(np.broadcast_to(shares, present.shape)[present].astype(np.float32)),
        (len(neighbours), len(states)),
        check_invariants=False,
    )


@dataclass(frozen=True)
class Nodes:
    relations: Relations
    features: Callable[[RowIds], Matrix]
    count: int
    width: int


class GraphNetwork(nn.Module):
    """Unless it is `plain`, a second stack of layers reads the node alone, and the two average.

    With few frauds the graph's layers learn their neighbourhoods by heart. The second stack cannot.
    """

    def __init__(
        self,
        width: int,
        hidden: int,
        layers: int,
        relations: Relations,
        *,
        plain: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        kind, widths = Plain if plain else SelfWeighted, [width, *[hidden] * (layers - 1)]
        self.layers = nn.ModuleList(kind(own, hidden, relations) for own in widths)
        self.norms = nn.ModuleList(nn.BatchNorm1d(hidden) for _ in widths)
        stacks = 1 if plain or not relations else 2
        self.activation = nn.Sequential(nn.Dropout(dropout), nn.ReLU(inplace=True))
        steps = (
            (nn.Linear(own, hidden), nn.BatchNorm1d(hidden), self.activation) for own in widths
        )
        self.alone = nn.Sequential(*chain(*steps)) if stacks > 1 else None
        self.head = nn.Linear(hidden * stacks, 1)
        self._hidden, self._further = hidden, None if plain else _FURTHER

    def forward(self, rows: RowIds, nodes: Nodes) -> Tensor:
        """The last layer's state of each row."""
        hops = neighbourhood(rows, nodes.relations, len(self.layers), self._further)
        states = given = torch.from_numpy(nodes.features(hops[0].nodes))
        for layer, norm, hop in zip(self.layers, self.norms, hops, strict=True):
            states = self.activation(norm(layer(states, hop, nodes.relations)))
        return torch.cat([states, self.alone(given[: len(rows)])], 1) if self.alone else states

    def each_stack(self, rows: RowIds, nodes: Nodes) -> Tensor:
        """Log-odds as (stacks, rows), whose mean is the network's."""
        stacks, terms = 2 if self.alone else 1, self(rows, nodes) * self.head.weight
        odds: Tensor = stacks * terms.unflatten(1, (stacks, -1)).sum(2).T + self.head.bias
        return odds

    @torch.inference_mode()
    def read(self, rows: RowIds, nodes: Nodes, weights: Tensor | None = None) -> Matrix:
        """The last layer's states, times `weights`. By default that gives the log-odds."""
        self.eval()
        # Blocks would compute the neighbours that they share again, so use one if all nodes fit.
        fits = nodes.count * max(nodes.width, self._hidden) <= _MOST_STATES
        blocks = [rows] if fits else np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
        head: Any = self.head if weights is None else lambda states: states @ weights
        return torch.cat([head(self(block, nodes)) for block in blocks]).numpy()


@dataclass(frozen=True)
class TrainingSettings:
    epochs: int
    batch_size: int
    learning_rate: float
    seed: int
    report: Callable[[str], None]


def train(
    network: GraphNetwork,
    nodes: Nodes,
    training: tuple[RowIds, Labels],
    validation: tuple[RowIds, Labels] | None,
    course: TrainingSettings,
) -> dict[str, list[float | None]]:
    """Leaves the network as it was when it did best on validation rows. Returns its curves.

    A batch of uniform rows seldom holds a fraud, so frauds are drawn more often. Class weights then
    make both classes count the same, and the score a likelihood ratio.
    """
    random, (rows, labels) = np.random.default_rng(course.seed), training
    legitimate, fraud = rows[labels == 0], rows[labels == 1]
    frauds = min(len(fraud), max(1, round(course.batch_size * max(_FRAUD_SHARE, labels.mean()))))
    sizes = min(len(legitimate), max(1, course.batch_size - frauds)), frauds
    steps = min(_STEPS_AN_EPOCH, max(2, math.ceil(len(rows) / course.batch_size)))
    optimizer = torch.optim.AdamW(network.parameters(), course.learning_rate, fused=True)
    curves: dict[str, list[float | None]] = {"step": [], "loss": [], "validation_loss": []}
    best: tuple[float, int, Any] = (math.inf, 0, None)
    for epoch in range(1, course.epochs + 1):
        network.train()
        total = 0.0
        for _ in range(steps):
            drawn = zip((legitimate, fraud), sizes, strict=True)
            batch = np.concatenate([random.choice(own, size, replace=False) for own, size in drawn])
            odds, answers = network.each_stack(batch, nodes), np.repeat([0, 1], sizes)
            loss = torch.stack([_loss(own, answers) for own in odds]).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() / steps
        held = None
        if validation:
            scores = torch.from_numpy(network.read(validation[0], nodes)[:, 0])
            if (held := float(_loss(scores, validation[1]))) < best[0]:
                best = held, epoch, copy.deepcopy(network.state_dict())
        for name, value in zip(curves, (epoch * steps, total, held), strict=True):
            curves[name].append(value)
        course.report(f"training, epoch {epoch} of {course.epochs}")
        if validation and epoch - best[1] >= _PATIENCE:
            break
    if best[2]:
        network.load_state_dict(best[2])
    return curves


def _loss(scores: Tensor, labels: Any) -> Tensor:
    weights = torch.from_numpy(0.5 / np.bincount(labels)[labels]).float()
    return nn.functional.binary_cross_entropy_with_logits(
        scores, torch.from_numpy(labels).float(), weights, reduction="sum"
    )
