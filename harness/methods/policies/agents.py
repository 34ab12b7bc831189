"""DQN, A2C and PPO agents, which pass or flag one transaction at each step."""

from importlib import import_module
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from harness.data.history import Floats
from harness.data.split import sample_each_class
from harness.data.table import Labels, Matrix
from harness.methods.policies.policy import Feedback, PolicySettings, RowPolicy
from harness.methods.policies.transactions import Transactions, sampling_probabilities
from harness.methods.step import Context
from harness.store.state import State

_PAPER_STEPS = 100_000
_ENVIRONMENTS = 512
_ANNEALING_SHARE = 0.6  # The share of the training steps over which the rewards are annealed.
_CURVE_ROWS_PER_CLASS = 1024
_MAX_NEW_SHARE = 0.3  # The largest share of a class's sampling weight that one update's rows get.


class AgentSettings(PolicySettings):
    preset: Literal["tuned", "paper"] = Field(
        default="tuned",
        description="The hyperparameters are those tuned for fraud detection, or those of Hacini"
        " et al. 2025.",
    )
    fusion: Literal["concat", "late"] = Field(
        default="concat",
        description="Several views are concatenated directly, or each passes through a layer of 32"
        " units first.",
    )
    steps: int | None = Field(
        default=None,
        ge=1,
        description="Training takes this many environment steps. By default it takes 100 for each"
        " training row, between 50,000 and 500,000, or 100,000 with the paper preset.",
    )
    update_steps: int = Field(
        default=10_000,
        ge=1,
        description="Each online update in a stream takes this many environment steps.",
    )
    learning_rate: float | None = Field(
        default=None,
        gt=0,
        description="The optimizer starts at this learning rate. By default it is 0.07 /"
        " sqrt(features), at most 0.02, or Stable-Baselines3's default with the paper preset.",
    )
    gamma: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Later rewards are discounted by this factor. By default it is 0, or 0.99 with"
        " the paper preset.",
    )
    hidden: int | None = Field(
        default=None,
        ge=1,
        description="Each of the two hidden layers has this many units. By default it has 64.",
    )


class Agent(RowPolicy):
    """The base of the learners that wrap a Stable-Baselines3 algorithm."""

    Settings = AgentSettings
    settings: AgentSettings
    algorithm: ClassVar[str]
    tuned_hyperparameters: ClassVar[dict[str, Any]]
    paper_hyperparameters: ClassVar[dict[str, Any]] = {}

    def start(self) -> None:
        import_module("harness.methods.policies.sb3")
        import_module("torch._dynamo")  # The first optimizer would import it, which takes seconds.

    def train(self, transactions: Transactions, labels: Labels, context: Context) -> None:
        from harness.methods.policies.sb3 import TrainingCallback

        steps = self.settings.steps or self._default_steps(len(labels))
        self._memory = transactions
        self._labels = labels
        self._build_agent(transactions, context.seed, annealing_steps=int(steps * _ANNEALING_SHARE))
        validation = context.validation and self.to_transactions(context.validation, context)
        sample = _sample_for_curves(transactions, labels, context)
        callback = TrainingCallback(steps, sample, validation, context.report)
        self._learn(steps, callback)
        self.curves = callback.curves

    def update(self, feedback: Feedback, context: Context) -> None:
        """Continue training on all rows so far, sampling newer rows more often."""
        old = self._memory
        new = self.to_transactions(feedback.labelled, context)
        class_counts = np.bincount(feedback.labels, minlength=2)
        new_shares = _MAX_NEW_SHARE * class_counts / (class_counts + 5)
        old_weights = old.probabilities * (1 - new_shares)[self._labels]
        new_weights = new.probabilities * new_shares[feedback.labels]
        self._labels = np.concatenate([self._labels, feedback.labels])
        self._memory = Transactions.concatenate(
            [old, new], self._labels, context.base_rate, np.concatenate([old_weights, new_weights])
        )
        self.agent.set_env(self._make_environment(self._memory))
        random = np.random.default_rng([context.seed, len(self._labels)])
        self.agent.set_random_seed(int(random.integers(2**31)))
        self._learn(self.settings.update_steps)

    def decision_function(self, features: Matrix) -> Floats:
        from harness.methods.policies.sb3 import decision_function

        return decision_function(self.agent, features)

    def save(self, context: Context) -> State:
        from harness.methods.small_networks import weights_to_arrays

        return super().save(context) | {"weights": weights_to_arrays(self.agent.policy)}

    def load(self, state: State, context: Context) -> None:
        from harness.methods.small_networks import load_weights

        super().load(state, context)
        # Stable-Baselines3 needs an environment to build its networks, so it gets a placeholder.
        features = np.zeros((2, self.feature_count), np.float32)
        self._build_agent(Transactions(features, np.eye(2), np.full(2, 0.5)), context.seed)
        load_weights(self.agent.policy, state["weights"])

    def _default_steps(self, row_count: int) -> int:
        if self.settings.preset == "paper":
            return _PAPER_STEPS
        return int(np.clip(100 * row_count, 50_000, 500_000))

    def _learn(self, steps: int, callback: Any = None) -> None:
        from harness.methods.small_networks import threads_for_width

        with threads_for_width(self.feature_count):
            self.agent.learn(steps, callback, log_interval=None)

    def _build_agent(self, transactions: Transactions, seed: int, annealing_steps: int = 0) -> None:
        from harness.methods.policies.sb3 import make_agent
        from harness.methods.small_networks import threads_for_width

        environment = self._make_environment(transactions, annealing_steps)
        unmodified = self.settings.preset == "paper"
        # The initial weights depend on the number of threads.
        with threads_for_width(self.feature_count):
            self.agent = make_agent(
                self.algorithm, environment, seed, unmodified=unmodified, **self._hyperparameters()
            )

    def _make_environment(self, transactions: Transactions, annealing_steps: int = 0) -> Any:
        from harness.methods.policies.environment import BatchedFraudEnv, FraudEnv

        if self.settings.preset == "paper":
            return FraudEnv(transactions)
        return BatchedFraudEnv(transactions.rebalanced(), _ENVIRONMENTS, annealing_steps)

    def _hyperparameters(self) -> dict[str, Any]:
        """Return the keyword arguments for the Stable-Baselines3 algorithm."""
        import torch

        from harness.methods.policies.sb3 import LateFusion

        settings = self.settings
        network: dict[str, Any] = {"net_arch": [settings.hidden or 64] * 2}
        if settings.preset == "tuned":
            options = dict(self.tuned_hyperparameters)
            # An action never changes which transaction comes next, so later rewards are only noise.
            options["gamma"] = 0.0
            # Adam moves every weight equally far, so a wide input needs a lower learning rate.
            initial_rate = settings.learning_rate or min(0.02, 0.07 / self.feature_count**0.5)
            options["learning_rate"] = lambda remaining: initial_rate * max(remaining, 0)
            network |= {"activation_fn": torch.nn.ReLU, "optimizer_kwargs": {"fused": True}}
        else:
            options = dict(self.paper_hyperparameters)
            if settings.learning_rate:
                options["learning_rate"] = settings.learning_rate
        if settings.gamma is not None:
            options["gamma"] = settings.gamma
        if settings.fusion == "late":
            network["features_extractor_class"] = LateFusion
            network["features_extractor_kwargs"] = {"widths": self.scaler.widths}
        return options | {"policy_kwargs": network}


class Dqn(Agent):
    """A deep Q-network (DQN) that learns from rewards to pass or flag a row."""

    algorithm = "dqn"
    paper_hyperparameters: ClassVar = {"buffer_size": 100_000}
    tuned_hyperparameters: ClassVar = {
        "buffer_size": 4096,
        "batch_size": 256,
        "gradient_steps": 2,
        "train_freq": 1,
        "learning_starts": 0,
        "exploration_final_eps": 0.5,
    }


class A2c(Agent):
    """An advantage actor-critic (A2C) agent that learns to pass or flag a row."""

    algorithm = "a2c"
    tuned_hyperparameters: ClassVar = {"n_steps": 1, "ent_coef": 0.2, "use_rms_prop": False}


class Ppo(Agent):
    """A proximal policy optimisation (PPO) agent that learns to pass or flag a row."""

    algorithm = "ppo"
    paper_hyperparameters: ClassVar = {"n_steps": 2048}
    tuned_hyperparameters: ClassVar = {
        "n_steps": 2,
        "batch_size": 512,
        "n_epochs": 2,
        "ent_coef": 0.2,
        "normalize_advantage": False,
    }


def _sample_for_curves(
    transactions: Transactions, labels: Labels, context: Context
) -> Transactions:
    """Return evenly spaced rows of each class, on which the training reward is measured."""
    positions = sample_each_class(labels, _CURVE_ROWS_PER_CLASS)
    return Transactions(
        transactions.features[positions],
        transactions.payoffs[positions],
        sampling_probabilities(labels[positions], context.base_rate),
    )
