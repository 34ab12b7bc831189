"""The graph convolutional network as a learner, alone or with a DQN that tunes its threshold."""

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
from harness.methods.graph.links import DOWNSAMPLED_NOTE, Graph, GraphSettings, SimilaritySpace
from harness.methods.platt import calibrate
from harness.methods.policies.policy import Feedback, Policy, PolicySettings, make_transactions
from harness.methods.policies.transactions import Transactions
from harness.methods.step import Context, LabelledRows, Learner, Scores
from harness.store.state import State

if TYPE_CHECKING:
    from harness.methods.graph.network import Nodes

_PAPER_PRESET = {"layer": "plain", "edges": "similar", "space": "min-max", "dropout": 0}
_EARLY_STOPPING_ROWS_PER_CLASS = 1000
_RECENT_PERIODS = 5  # An online update uses the rows of this many of a stream's periods.


class GcnSettings(GraphSettings):
    preset: Literal["tuned", "paper"] = Field(
        default="tuned",
        description="The paper preset follows Businge et al. 2025: it changes the defaults to"
        " layer=plain, edges=similar, space=min-max and dropout=0.",
    )
    layer: Literal["self-weight", "plain"] = Field(
        default="self-weight",
        description="A layer has separate weights for a node and its neighbours, as in GraphSAGE,"
        " or is Kipf and Welling's plain graph convolution.",
    )
    layers: int = Field(
        default=3, ge=1, le=4, description="The network has this many layers, one for each hop."
    )
    hidden: int = Field(default=128, ge=8, description="Each layer has this many units.")
    dropout: float = Field(
        default=0.3, ge=0, lt=1, description="Dropout zeroes each unit with this probability."
    )
    epochs: int = Field(
        default=50,
        ge=1,
        description="Training takes at most this many epochs, each of at most 16 batches.",
    )
    batch_size: int = Field(default=128, ge=2, description="A training batch has this many rows.")
    learning_rate: float = Field(
        default=1e-3, gt=0, description="AdamW trains the graph network at this learning rate."
    )

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: dict[str, Any]) -> dict[str, Any]:
        return _PAPER_PRESET | values if values.get("preset") == "paper" else values


class GcnDqnSettings(GcnSettings, PolicySettings):
    steps: int = Field(
        default=20_000, ge=1, description="The DQN trains for this many environment steps."
    )
    agent_hidden: int = Field(
        default=256, ge=1, description="Each of the DQN's two hidden layers has this many units."
    )


class Gcn(Learner):
    """A graph convolutional network that links each row to related earlier rows."""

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
        import_module("torch._dynamo")  # The first optimizer would import it, which takes seconds.

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        from harness.methods.graph.network import TrainingSettings, train
        from harness.methods.small_networks import threads_for_width

        settings = self.settings
        self.scaler = FeatureScaler.of(rows)
        self.space = SimilaritySpace.of(context.unlabelled, settings)
        Graph.of(context, self.space, settings, count_build_time=True)
        nodes = self._nodes(context, rows)
        training = rows.index.to_numpy(), labels
        validation = None
        if context.validation:
            positions = sample_each_class(context.validation.labels, _EARLY_STOPPING_ROWS_PER_CLASS)
            validation_ids = context.validation.rows.index.to_numpy()
            validation = validation_ids[positions], context.validation.labels[positions]
        self.network = self._build_network(context)
        training_settings = TrainingSettings(
            epochs=settings.epochs,
            batch_size=settings.batch_size,
            learning_rate=settings.learning_rate,
            seed=context.seed,
            report=context.report,
        )
        with threads_for_width(settings.hidden):
            self.curves = train(self.network, nodes, training, validation, training_settings)
        if context.task.base_rate and nodes.relations:
            self.notes.append(DOWNSAMPLED_NOTE)

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        log_odds = self._predict(rows, context)[:, 0]
        yield Scores(rows.index.to_numpy(), log_odds.astype(np.float64))

    def save(self, context: Context) -> State:
        from harness.methods.small_networks import weights_to_arrays

        return super().save(context) | {"weights": weights_to_arrays(self.network)}

    def load(self, state: State, context: Context) -> None:
        from harness.methods.small_networks import load_weights

        super().load(state, context)
        self.network = self._build_network(context)
        load_weights(self.network, state["weights"])

    def _predict(self, rows: Rows, context: Context, projection: Any = None) -> Matrix:
        ids = rows.index.to_numpy()
        return np.asarray(self.network.predict(ids, self._nodes(context, rows), projection))

    def _build_network(self, context: Context) -> Any:
        import torch

        from harness.methods.graph.network import GraphNetwork

        torch.manual_seed(context.seed)
        settings = self.settings
        return GraphNetwork(
            width=sum(self.scaler.widths),
            hidden=settings.hidden,
            layers=settings.layers,
            relations=Graph.of(context, self.space, settings).relations,
            plain=settings.layer == "plain",
            dropout=settings.dropout,
        )

    def _nodes(self, context: Context, rows: Rows) -> Nodes:
        """Return the graph's nodes. Features beyond those in `rows` are computed on demand."""
        from harness.methods.graph.network import Nodes

        history = context.history
        transform = context.transform
        assert history and transform
        node_count = len(history.rows)
        width = sum(self.scaler.widths)
        # The pages of this array take no memory until a row is written to them.
        features = np.empty((node_count, width), np.float32)
        is_computed = np.zeros(node_count, bool)
        features[rows.index] = self.scaler(rows)
        is_computed[rows.index] = True

        def features_of(ids: RowIds) -> Matrix:
            new_ids = np.sort(ids[~is_computed[ids]])
            if len(new_ids):
                features[new_ids] = self.scaler(transform(history.rows.iloc[new_ids]))
                is_computed[new_ids] = True
            return features.take(ids, 0)

        relations = Graph.of(context, self.space, self.settings).relations
        return Nodes(relations, features_of, node_count, width)


class GcnDqn(Policy, Gcn):
    """A graph network whose feature weights and threshold are tuned by a DQN."""

    Settings = GcnDqnSettings
    version = 2
    settings: GcnDqnSettings
    kept = (*Gcn.kept, "group_projection", "group_centres", "offset", "parameters")
    saved_as: ClassVar = Gcn.saved_as | {
        "group_projection": "grouping",
        "group_centres": "centre",
        "parameters": "dials",
    }

    def start(self) -> None:
        super().start()
        import_module("harness.methods.graph.agent")

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        from harness.methods.graph.agent import INITIAL_PARAMETERS, ThresholdAgent

        super().fit(rows, labels, context)
        tuning = context.validation or LabelledRows(rows, labels)
        self._group_units()
        self._calibrate_groups(tuning, context)
        transactions = self._to_transactions(tuning, context)
        self._recent = [(tuning.labels, transactions)]
        context.report("training the agent")
        self._agent = ThresholdAgent(
            transactions, self.settings.agent_hidden, self.settings.steps, context.seed
        )
        self.parameters = self._agent.tune(transactions, INITIAL_PARAMETERS)

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        yield Scores(rows.index.to_numpy(), self.explore(rows, context))

    def explore(self, rows: Rows, context: Context) -> Floats:
        from harness.methods.graph.agent import decision_function

        return decision_function(self._contributions(rows, context), self.parameters)

    def update(self, feedback: Feedback, context: Context) -> None:
        """Tune the group weights and the threshold on recent rows. The network stays frozen."""
        latest = feedback.labels, self._to_transactions(feedback.labelled, context)
        self._recent = [*self._recent, latest][-_RECENT_PERIODS:]
        labels = np.concatenate([period_labels for period_labels, _ in self._recent])
        if len(np.unique(labels)) == 2:
            periods = [transactions for _, transactions in self._recent]
            combined = Transactions.concatenate(periods, labels, context.base_rate)
            self.parameters = self._agent.tune(combined, self.parameters)

    def _group_units(self) -> None:
        """Group the last layer's units by their output weight, from most negative to positive."""
        from harness.methods.graph.agent import GROUPS

        output_weights = self.network.head.weight.detach().numpy()[0]
        ranks = output_weights.argsort().argsort()
        groups = ranks * GROUPS // len(output_weights)
        membership = groups[:, None] == np.arange(GROUPS)
        self.group_projection = (output_weights[:, None] * membership).astype(np.float32)
        self.group_centres = np.zeros(GROUPS, np.float32)
        self.offset = 0.0

    def _calibrate_groups(self, tuning: LabelledRows, context: Context) -> None:
        """Rescale the contributions so that the initial parameters give the calibrated network.

        It then flags a row wherever flagging has the higher expected reward.
        """
        labels = tuning.labels
        transactions = self._to_transactions(tuning, context)
        if context.validation:
            scores = transactions.features.sum(1, dtype=np.float64)
            slope, intercept = calibrate(scores, labels)
        else:
            slope = 1.0
            intercept = float(self.network.head.bias.item())
        contributions = transactions.features[:, :-1]
        legitimate_means = contributions[labels == 0].mean(0)
        fraud_means = contributions[labels == 1].mean(0)
        class_costs = np.abs(np.bincount(labels, transactions.weighted_gains))
        log_cost_ratio = np.log(class_costs[1] / class_costs[0])
        self.group_projection *= slope
        self.group_centres = slope * (legitimate_means + fraud_means) / 2
        self.offset = float(intercept + self.group_centres.sum() + log_cost_ratio)

    def _to_transactions(self, labelled: LabelledRows, context: Context) -> Transactions:
        contributions = self._contributions(labelled.rows, context)
        return make_transactions(contributions, labelled, self.settings.review_cost, context)

    def _contributions(self, rows: Rows, context: Context) -> Matrix:
        """Return each group's part of each row's score, and a last column with the offset."""
        import torch

        projection = torch.from_numpy(self.group_projection)
        by_group = self._predict(rows, context, projection) - self.group_centres
        return np.column_stack([by_group, np.full(len(rows), self.offset, np.float32)])
