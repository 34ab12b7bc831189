"""DQN, A2C and PPO agents that pass or flag one transaction a step."""

from importlib import import_module
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from harness.data.history import Floats
from harness.data.split import sample_each_class
from harness.data.table import Labels, Matrix
from harness.methods.policies.policy import Feedback, PolicySettings, RowPolicy
from harness.methods.policies.transactions import Transactions, at_rate
from harness.methods.step import Context, LabelledRows
from harness.store.state import State

_PAPER_STEPS = 100_000
_ENVIRONMENTS = 512
_EASE_IN = 0.6  # of the steps
_ROWS_FOR_CURVES = 1024  # of each class
_NEWS = 0.3  # the most that one update's rows weigh within their class


class AgentSettings(PolicySettings):
    preset: Literal["tuned", "paper"] = "tuned"
    fusion: Literal["concat", "late"] = "concat"
    steps: int | None = Field(default=None, ge=1)
    update_steps: int = Field(default=10_000, ge=1)
    learning_rate: float | None = Field(default=None, gt=0)
    gamma: float | None = Field(default=None, ge=0, le=1)
    hidden: int | None = Field(default=None, ge=1)


class Agent(RowPolicy):
    Settings = AgentSettings
    settings: AgentSettings
    algorithm: ClassVar[str]
    tuned: ClassVar[dict[str, Any]]
    paper: ClassVar[dict[str, Any]] = {}

    def start(self) -> None:
        import_module("harness.methods.policies.sb3")
        import_module("torch._dynamo")  # an optimizer's first use would, and that takes seconds

    def train(self, rows: Transactions, labels: Labels, context: Context) -> None:
        from harness.methods.policies.sb3 import TrainingCallback

        paper = self.settings.preset == "paper"
        usual = _PAPER_STEPS if paper else int(np.clip(100 * len(labels), 50_000, 500_000))
        steps = self.settings.steps or usual
        self._memory, self._labels = rows, labels
        self._make(rows, context.seed, ease_in=int(steps * _EASE_IN))
        held = context.validation and self.transactions(context.validation, context)
        coach = TrainingCallback(steps, _sample(rows, labels, context), held, context.report)
        self._learn(steps, coach)
        self.curves = coach.curves

    def update(self, feedback: Feedback, context: Context) -> None:
        """Train on, on all rows so far. The newer a row, the more often it comes up."""
        old, new = self._memory, self.transactions(LabelledRows(*feedback[:2]), context)
        counts = np.bincount(feedback.labels, minlength=2)
        share = _NEWS * counts / (counts + 5)
        weights = [old.chances * (1 - share)[self._labels], new.chances * share[feedback.labels]]
        self._labels = np.concatenate([self._labels, feedback.labels])
        self._memory = Transactions.joined(
            [old, new], self._labels, context.base_rate, np.concatenate(weights)
        )
        self.agent.set_env(self._environment(self._memory))
        self.agent.set_random_seed(
            int(np.random.default_rng([context.seed, len(self._labels)]).integers(2**31))
        )
        self._learn(self.settings.update_steps)

    def _learn(self, steps: int, coach: Any = None) -> None:
        from harness.methods.small_networks import threads_for

        with threads_for(sum(self.scaler.widths)):
            self.agent.learn(steps, coach, log_interval=None)

    def save(self, context: Context) -> State:
        from harness.methods.small_networks import arrays_of

        return super().save(context) | {"weights": arrays_of(self.agent.policy)}

    def load(self, state: State, context: Context) -> None:
        from harness.methods.small_networks import load_arrays

        super().load(state, context)
        blank = np.zeros((2, sum(self.scaler.widths)), np.float32)
        self._make(Transactions(blank, np.eye(2), np.full(2, 0.5)), context.seed)
        load_arrays(self.agent.policy, state["weights"])

    def _make(self, rows: Transactions, seed: int, ease_in: int = 0) -> None:
        from harness.methods.policies.sb3 import make_agent
        from harness.methods.small_networks import threads_for

        stock, environment = self.settings.preset == "paper", self._environment(rows, ease_in)
        with threads_for(sum(self.scaler.widths)):  # first weights differ with the threads
            self.agent = make_agent(self.algorithm, stock, environment, seed, **self._options())

    def preference(self, features: Matrix) -> Floats:
        from harness.methods.policies.sb3 import preference

        return preference(self.agent, features)

    def _environment(self, rows: Transactions, ease_in: int = 0) -> Any:
        from harness.methods.policies.environment import BatchedFraudEnv, FraudEnv

        if self.settings.preset == "paper":
            return FraudEnv(rows)
        return BatchedFraudEnv(rows.for_learning(), _ENVIRONMENTS, ease_in)

    def _options(self) -> dict[str, Any]:
        import torch

        from harness.methods.policies.sb3 import LateFusion

        settings, options = self.settings, dict(self.paper)
        network: dict[str, Any] = {"net_arch": [settings.hidden or 64] * 2}
        if settings.preset == "tuned":
            # Adam moves every weight equally far, so a wide input needs smaller steps.
            peak = settings.learning_rate or min(0.02, 0.07 / sum(self.scaler.widths) ** 0.5)
            # An action never changes which transaction comes next, so later rewards are only noise.
            options = self.tuned | {"gamma": 0.0, "learning_rate": lambda left: peak * max(left, 0)}
            network |= {"activation_fn": torch.nn.ReLU, "optimizer_kwargs": {"fused": True}}
        elif settings.learning_rate:
            options["learning_rate"] = settings.learning_rate
        if settings.gamma is not None:
            options["gamma"] = settings.gamma
        if settings.fusion == "late":
            network["features_extractor_class"] = LateFusion
            network["features_extractor_kwargs"] = {"widths": self.scaler.widths}
        return options | {"policy_kwargs": network}


class Dqn(Agent):
    algorithm = "dqn"
    paper: ClassVar = {"buffer_size": 100_000}
    tuned: ClassVar = {
        "buffer_size": 4096,
        "batch_size": 256,
        "gradient_steps": 2,
        "train_freq": 1,
        "learning_starts": 0,
        "exploration_final_eps": 0.5,
    }


class A2c(Agent):
    algorithm = "a2c"
    tuned: ClassVar = {"n_steps": 1, "ent_coef": 0.2, "use_rms_prop": False}


class Ppo(Agent):
    algorithm = "ppo"
    paper: ClassVar = {"n_steps": 2048}
    tuned: ClassVar = {
        "n_steps": 2,
        "batch_size": 512,
        "n_epochs": 2,
        "ent_coef": 0.2,
        "normalize_advantage": False,
    }


def _sample(rows: Transactions, labels: Labels, context: Context) -> Transactions:
    """Some rows of each class, evenly spaced."""
    kept = sample_each_class(labels, _ROWS_FOR_CURVES)
    chances = at_rate(labels[kept], context.base_rate)
    return Transactions(rows.features[kept], rows.payoffs[kept], chances)
