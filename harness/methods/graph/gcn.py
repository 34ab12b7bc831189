"""The graph network, alone and under a DQN."""

from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, model_validator

from harness.data.history import Floats
from harness.data.split import sample_each_class
from harness.data.table import Labels, Matrix, RowIds, Rows
from harness.data.task import Task
from harness.methods.features.scaling import FeatureScaler
from harness.methods.graph.links import SAMPLED, Graph, LinkSettings, SimilaritySpace
from harness.methods.platt import calibrate
from harness.methods.policies.policy import Feedback, Policy, PolicySettings, transactions
from harness.methods.policies.transactions import Transactions
from harness.methods.step import Context, LabelledRows, Learner, Scores
from harness.store.state import State

if TYPE_CHECKING:
    from harness.methods.graph.network import Nodes

_PAPER = {"layer": "plain", "edges": "similar", "space": "min-max", "dropout": 0}
_MOST_FOR_STOPPING = 1000  # validation rows of each class
_REMEMBERED = 5  # periods of a stream


class GcnSettings(LinkSettings):
    preset: Literal["tuned", "paper"] = "tuned"
    layer: Literal["self-weight", "plain"] = "self-weight"
    layers: int = Field(default=3, ge=1, le=4)
    hidden: int = Field(default=128, ge=8)
    dropout: float = Field(default=0.3, ge=0, lt=1)
    epochs: int = Field(default=50, ge=1)
    batch_size: int = Field(default=128, ge=2)
    learning_rate: float = Field(default=1e-3, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        return _PAPER | given if given.get("preset") == "paper" else given


class GcnDqnSettings(GcnSettings, PolicySettings):
    steps: int = Field(default=20_000, ge=1)
    agent_hidden: int = Field(default=256, ge=1)


class Gcn(Learner):
    Settings = GcnSettings
    settings: GcnSettings
    cross_fits = False
    uses_graph = True
    kept: ClassVar[tuple[str, ...]] = ("scaler", "space")
    saved_as: ClassVar = {"scaler": "observe"}

    def needs_history(self) -> bool:
        return True

    def reads_row_order(self) -> bool:
        return self.settings.edges != "none"

    def max_validation_rows(self) -> int:
        return 50_000

    def check(self, task: Task) -> None:
        self.settings.check(task)

    def start(self) -> None:
        import_module("harness.methods.graph.network")
        import_module("torch._dynamo")  # an optimizer's first use would, and that takes seconds

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        from harness.methods.graph.network import TrainingSettings, train
        from harness.methods.small_networks import threads_for

        settings, held = self.settings, context.validation
        self.scaler, self.space = (
            FeatureScaler.of(rows),
            SimilaritySpace.of(context.unlabelled, settings),
        )
        Graph.of(context, self.space, settings, charge=True)
        nodes, stopping = self._nodes(context, rows), None
        if held:
            kept = sample_each_class(held.labels, _MOST_FOR_STOPPING)
            stopping = held.rows.index.to_numpy()[kept], held.labels[kept]
        self.network = self._untrained(context)
        course = TrainingSettings(
            settings.epochs,
            settings.batch_size,
            settings.learning_rate,
            context.seed,
            context.report,
        )
        with threads_for(settings.hidden):
            self.curves = train(
                self.network, nodes, (rows.index.to_numpy(), labels), stopping, course
            )
        self.notes += [SAMPLED] * bool(context.task.base_rate and nodes.relations)

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        yield Scores(rows.index.to_numpy(), self._read(rows, context)[:, 0].astype(np.float64))

    def save(self, context: Context) -> State:
        from harness.methods.small_networks import arrays_of

        return super().save(context) | {"weights": arrays_of(self.network)}

    def load(self, state: State, context: Context) -> None:
        from harness.methods.small_networks import load_arrays

        super().load(state, context)
        self.network = self._untrained(context)
        load_arrays(self.network, state["weights"])

    def _read(self, rows: Rows, context: Context, weights: Any = None) -> Matrix:
        ids = rows.index.to_numpy()
        return np.asarray(self.network.read(ids, self._nodes(context, rows), weights))

    def _untrained(self, context: Context) -> Any:
        import torch

        from harness.methods.graph.network import GraphNetwork

        torch.manual_seed(context.seed)
        settings, relations = self.settings, Graph.of(context, self.space, self.settings).relations
        width, plain = sum(self.scaler.widths), settings.layer == "plain"
        return GraphNetwork(
            width,
            settings.hidden,
            settings.layers,
            relations,
            plain=plain,
            dropout=settings.dropout,
        )

    def _nodes(self, context: Context, given: Rows) -> "Nodes":
        """Other rows go through the views when they first turn up as neighbours."""
        from harness.methods.graph.network import Nodes

        history, see = context.history, context.transform
        assert history and see
        # Pages of this that no row is written to take no memory.
        table = np.empty((len(history.rows), sum(self.scaler.widths)), np.float32)
        known = np.zeros(len(table), bool)
        table[given.index], known[given.index] = self.scaler(given), True

        def features(ids: RowIds) -> Matrix:
            if len(new := np.sort(ids[~known[ids]])):
                table[new], known[new] = self.scaler(see(history.rows.iloc[new])), True
            return table.take(ids, 0)

        return Nodes(Graph.of(context, self.space, self.settings).relations, features, *table.shape)


class GcnDqn(Policy, Gcn):
    Settings = GcnDqnSettings
    version = 2
    settings: GcnDqnSettings
    kept = (*Gcn.kept, "grouping", "centre", "offset", "dials")

    def start(self) -> None:
        super().start()
        import_module("harness.methods.graph.agent")

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        from harness.methods.graph.agent import GROUPS, NEUTRAL, ThresholdAgent

        super().fit(rows, labels, context)
        held, settings = context.validation or LabelledRows(rows, labels), self.settings
        head = self.network.head.weight.detach().numpy()[0]
        # Units go into groups by their weight in the score: from against fraud to for it.
        groups = head.argsort().argsort() * GROUPS // len(head)
        self.grouping = (head[:, None] * (groups[:, None] == np.arange(GROUPS))).astype(np.float32)
        self.centre, self.offset = np.zeros(GROUPS, np.float32), 0.0
        tuning = self._transactions(held, context)
        parts, scores = tuning.features[:, :-1], tuning.features.sum(1, dtype=np.float64)
        slope, intercept = 1.0, float(self.network.head.bias.item())
        if context.validation:
            slope, intercept = calibrate(scores, held.labels)
        # With the dials at neutral it is the calibrated network, flagging where that pays.
        stakes = np.abs(np.bincount(held.labels, tuning.stakes))
        self.grouping *= slope
        self.centre = (
            slope * (parts[held.labels == 0].mean(0) + parts[held.labels == 1].mean(0)) / 2
        )
        self.offset = float(intercept + self.centre.sum() + np.log(stakes[1] / stakes[0]))
        self._recent = [(held.labels, tuning := self._transactions(held, context))]
        context.report("training the agent")
        self._steersman = ThresholdAgent(
            tuning, settings.agent_hidden, settings.steps, context.seed
        )
        self.dials = self._steersman.steer(tuning, NEUTRAL)

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        yield Scores(rows.index.to_numpy(), self.explore(rows, context))

    def explore(self, rows: Rows, context: Context) -> Floats:
        from harness.methods.graph.agent import preference

        return preference(self._parts(rows, context), self.dials)

    def update(self, feedback: Feedback, context: Context) -> None:
        """The network stays as it is. The agent turns the dials for the latest periods' rows."""
        new = feedback.labels, self._transactions(LabelledRows(*feedback[:2]), context)
        self._recent = [*self._recent, new][-_REMEMBERED:]
        labels = np.concatenate([own for own, _ in self._recent])
        if len(np.unique(labels)) == 2:
            rows = Transactions.joined(
                [rows for _, rows in self._recent], labels, context.base_rate
            )
            self.dials = self._steersman.steer(rows, self.dials)

    def _transactions(self, part: LabelledRows, context: Context) -> Transactions:
        parts = self._parts(part.rows, context)
        return transactions(parts, part, self.settings.review_cost, context)

    def _parts(self, rows: Rows, context: Context) -> Matrix:
        import torch

        parts = self._read(rows, context, torch.from_numpy(self.grouping)) - self.centre
        return np.column_stack([parts, np.full(len(rows), self.offset, np.float32)])
