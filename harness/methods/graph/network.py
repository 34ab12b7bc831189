"""A graph convolutional network, trained and run on the neighbourhoods of a batch of rows."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from harness.data.table import Labels, Matrix, RowIds
from harness.methods.graph.layers import Hop, PlainLayer, Relations, SelfWeightLayer

_ROWS_AT_ONCE = 2048
_MAX_ACTIVATIONS = 1 << 27  # The limit on the size of one layer's output during inference.
_MAX_STEPS_PER_EPOCH = 16
_MIN_FRAUD_SHARE = 0.125  # Frauds are oversampled to at least this share of a batch.
_PATIENCE = 12
_OUTER_FAN_OUT = 2  # The number of neighbours in each relation beyond the first hop.


def neighbourhood(
    rows: RowIds, relations: Relations, layers: int, outer_fan_out: int | None
) -> list[Hop]:
    """Return the subgraph for each layer, starting with the input layer. `rows` must be distinct.

    Beyond the first hop, a node keeps only its best `outer_fan_out` neighbours in each relation.
    """
    hops: list[Hop] = []
    targets = rows
    for depth in range(layers):
        fan_out = outer_fan_out if depth else None
        neighbour_ids = [relation(targets)[:, :fan_out] for relation in relations]
        # The padding value goes first, so that it is -1 again after the shift below.
        all_ids = np.concatenate([[-1], targets, *(ids.ravel() for ids in neighbour_ids)])
        codes, unique_ids = pd.factorize(all_ids)
        nodes = unique_ids[1:]
        positions = (codes - 1).astype(np.int32)
        neighbours = []
        start = 1 + len(targets)
        for ids in neighbour_ids:
            neighbours.append(positions[start : start + ids.size].reshape(ids.shape))
            start += ids.size
        hops.append(Hop(nodes, neighbours, len(targets)))
        targets = nodes
    return hops[::-1]


@dataclass(frozen=True)
class Nodes:
    """Gives the network access to the neighbours and the features of any node."""

    relations: Relations
    features: Callable[[RowIds], Matrix]
    count: int
    width: int


class GraphNetwork(nn.Module):
    """A branch of graph layers, averaged with an MLP branch unless the network is `plain`.

    With few frauds, the graph layers overfit by memorising their neighbourhoods. The MLP reads only
    the node's features, so it cannot.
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
        layer_class = PlainLayer if plain else SelfWeightLayer
        input_widths = [width] + [hidden] * (layers - 1)
        self.layers = nn.ModuleList(layer_class(size, hidden, relations) for size in input_widths)
        self.norms = nn.ModuleList(nn.BatchNorm1d(hidden) for _ in input_widths)
        self.activation = nn.Sequential(nn.Dropout(dropout), nn.ReLU(inplace=True))
        self._branches = 1 if plain or not relations else 2
        self.alone: nn.Sequential | None = None  # The MLP branch. Saved models use this name.
        if self._branches == 2:
            modules: list[nn.Module] = []
            for size in input_widths:
                modules += [nn.Linear(size, hidden), nn.BatchNorm1d(hidden), self.activation]
            self.alone = nn.Sequential(*modules)
        self.head = nn.Linear(hidden * self._branches, 1)
        self._hidden = hidden
        self._outer_fan_out = None if plain else _OUTER_FAN_OUT

    def forward(self, rows: RowIds, nodes: Nodes) -> Tensor:
        """Return each row's last hidden state, with the branches concatenated."""
        hops = neighbourhood(rows, nodes.relations, len(self.layers), self._outer_fan_out)
        features = torch.from_numpy(nodes.features(hops[0].nodes))
        states = features
        for layer, norm, hop in zip(self.layers, self.norms, hops, strict=True):
            states = self.activation(norm(layer(states, hop, nodes.relations)))
        if self.alone is None:
            return states
        return torch.cat([states, self.alone(features[: len(rows)])], 1)

    def branch_log_odds(self, rows: RowIds, nodes: Nodes) -> Tensor:
        """Return log-odds with the shape (branches, rows). Their mean is the network's output."""
        terms = self(rows, nodes) * self.head.weight
        branch_sums = terms.unflatten(1, (self._branches, -1)).sum(2).T
        log_odds: Tensor = self._branches * branch_sums + self.head.bias
        return log_odds

    @torch.inference_mode()
    def predict(self, rows: RowIds, nodes: Nodes, projection: Tensor | None = None) -> Matrix:
        """Return the log-odds as one column, or else the last hidden states times `projection`."""
        self.eval()
        # Separate blocks recompute the neighbours that they share, so use one if all nodes fit.
        if nodes.count * max(nodes.width, self._hidden) <= _MAX_ACTIVATIONS:
            blocks = [rows]
        else:
            blocks = np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
        head: Any = self.head if projection is None else lambda states: states @ projection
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
    settings: TrainingSettings,
) -> dict[str, list[float | None]]:
    """Train with early stopping, restore the best weights, and return the learning curves.

    A uniformly sampled batch seldom holds a fraud, so frauds are oversampled. Class weights then
    balance the loss, which makes the score a log-likelihood ratio.
    """
    random = np.random.default_rng(settings.seed)
    rows, labels = training
    legitimate_rows = rows[labels == 0]
    fraud_rows = rows[labels == 1]
    fraud_share = max(_MIN_FRAUD_SHARE, labels.mean())
    fraud_count = min(len(fraud_rows), max(1, round(settings.batch_size * fraud_share)))
    legitimate_count = min(len(legitimate_rows), max(1, settings.batch_size - fraud_count))
    batch_labels = np.repeat([0, 1], [legitimate_count, fraud_count])
    steps = min(_MAX_STEPS_PER_EPOCH, max(2, math.ceil(len(rows) / settings.batch_size)))

    optimizer = torch.optim.AdamW(network.parameters(), settings.learning_rate, fused=True)
    curves: dict[str, list[float | None]] = {"step": [], "loss": [], "validation_loss": []}
    best_loss = math.inf
    best_epoch = 0
    best_weights = None
    for epoch in range(1, settings.epochs + 1):
        network.train()
        training_loss = 0.0
        for _ in range(steps):
            legitimate_batch = random.choice(legitimate_rows, legitimate_count, replace=False)
            fraud_batch = random.choice(fraud_rows, fraud_count, replace=False)
            batch = np.concatenate([legitimate_batch, fraud_batch])
            branches = network.branch_log_odds(batch, nodes)
            loss = torch.stack([_balanced_loss(scores, batch_labels) for scores in branches]).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            training_loss += loss.item() / steps

        validation_loss = None
        if validation:
            validation_rows, validation_labels = validation
            scores = torch.from_numpy(network.predict(validation_rows, nodes)[:, 0])
            validation_loss = float(_balanced_loss(scores, validation_labels))
            if validation_loss < best_loss:
                best_loss = validation_loss
                best_epoch = epoch
                best_weights = copy.deepcopy(network.state_dict())
        curves["step"].append(epoch * steps)
        curves["loss"].append(training_loss)
        curves["validation_loss"].append(validation_loss)
        settings.report(f"training, epoch {epoch} of {settings.epochs}")
        if validation and epoch - best_epoch >= _PATIENCE:
            break
    if best_weights:
        network.load_state_dict(best_weights)
    return curves


def _balanced_loss(scores: Tensor, labels: Any) -> Tensor:
    """Return the binary cross-entropy, with both classes weighted equally."""
    weights = torch.from_numpy(0.5 / np.bincount(labels)[labels]).float()
    return nn.functional.binary_cross_entropy_with_logits(
        scores, torch.from_numpy(labels).float(), weights, reduction="sum"
    )
