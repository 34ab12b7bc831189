"""Stable-Baselines3's DQN, A2C and PPO, set up for choosing between pass and flag."""

import copy
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from scipy.special import entr, expit
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import Tensor, nn

from harness.data.history import Floats
from harness.data.table import Matrix
from harness.methods.policies.rewards import FLAG, PASS
from harness.methods.policies.transactions import Transactions

Curves = dict[str, list[float | None]]

_EVALUATIONS = 20  # The number of points on a learning curve.
_ROWS_AT_ONCE = 8192
_TOWER_WIDTH = 32
_BARRIER_WEIGHT = 0.02
_MISH_SHIFT = 1.25  # The largest penalty that `Transactions.rebalanced` gives for a mistake.


class BatchedDqn(DQN):
    """A DQN that makes the epsilon-greedy choice for each environment separately, with arrays.

    Stable-Baselines3's explores in all environments at once or in none, and samples in a loop.
    """

    def _sample_action(
        self, learning_starts: int, action_noise: Any = None, n_envs: int = 1
    ) -> tuple[Any, Any]:
        actions = np.random.randint(2, size=n_envs)
        if self.num_timesteps >= learning_starts:
            greedy = np.random.random(n_envs) >= self.exploration_rate
            observations = np.asarray(self._last_obs)[greedy]
            actions[greedy] = decision_function(self, observations) > 0
        return actions, actions


class _Mish(nn.Module):
    """A Mish activation that is shifted down, since Mish itself cannot go below -0.31.

    This is equivalent to shifting every target up into Mish's range.
    """

    def forward(self, values: Tensor) -> Tensor:
        return nn.functional.mish(values + _MISH_SHIFT) - _MISH_SHIFT


class MishPolicy(DQNPolicy):
    """A DQN policy whose Q-network ends in a Mish activation."""

    def make_q_net(self) -> QNetwork:
        network = super().make_q_net()
        network.q_net.append(_Mish())
        return network


class LogBarrierPolicy(ActorCriticPolicy):
    """An actor-critic policy whose entropy bonus includes a small log-barrier term.

    Once a policy is nearly deterministic, the gradient of its entropy vanishes, and so does that of
    any reward that it no longer receives. The gradient of the log barrier (the actions' mean
    log-probability) does not, so the policy can still learn that it was wrong.
    """

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        values, log_probs = self._values_and_log_probs(obs)
        flag_probabilities = log_probs[:, FLAG].exp()
        threshold = 0.5 if deterministic else torch.rand_like(flag_probabilities)
        actions = (flag_probabilities > threshold).long()
        return actions, values, log_probs.gather(1, actions[:, None])[:, 0]

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        values, log_probs = self._values_and_log_probs(obs)
        bonus = (log_probs * (_BARRIER_WEIGHT / 2 - log_probs.exp())).sum(1)
        return values, log_probs.gather(1, actions[:, None])[:, 0], bonus

    def _values_and_log_probs(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        actor_latent, critic_latent = self.mlp_extractor(self.features_extractor(observations))
        return self.value_net(critic_latent), self.action_net(actor_latent).log_softmax(1)


UNMODIFIED_ALGORITHMS: dict[str, Any] = {
    "dqn": partial(DQN, "MlpPolicy"),
    "a2c": partial(A2C, "MlpPolicy"),
    "ppo": partial(PPO, "MlpPolicy"),
}
TUNED_ALGORITHMS: dict[str, Any] = {
    "dqn": partial(BatchedDqn, "MlpPolicy"),
    "mish-dqn": partial(BatchedDqn, MishPolicy),
    "a2c": partial(A2C, LogBarrierPolicy),
    "ppo": partial(PPO, LogBarrierPolicy),
}


class LateFusion(BaseFeaturesExtractor):
    """Gives each view its own first layer, so that a wide view cannot dominate a narrow one."""

    def __init__(self, space: spaces.Box, widths: list[int]) -> None:
        super().__init__(space, _TOWER_WIDTH * len(widths))
        self.widths = widths
        self.towers = nn.ModuleList(nn.Linear(width, _TOWER_WIDTH) for width in widths)

    def forward(self, observations: Tensor) -> Tensor:
        views = observations.split(self.widths, 1)
        outputs = [tower(view) for tower, view in zip(self.towers, views, strict=True)]
        return torch.cat(outputs, 1).relu()


def make_agent(name: str, env: Any, seed: int, *, unmodified: bool, **options: Any) -> Any:
    """Build an agent from Stable-Baselines3's unmodified classes, or from the variants above."""
    algorithms = UNMODIFIED_ALGORITHMS if unmodified else TUNED_ALGORITHMS
    # For networks this small, copying a batch to a GPU takes longer than running it on the CPU.
    agent = algorithms[name](env, seed=seed, device="cpu", **options)
    agent.set_logger(Logger(None, []))
    return agent


@torch.inference_mode()
def decision_function(agent: Any, features: Matrix) -> Floats:
    """Return the Q-value of flagging minus that of passing, or the same difference of logits."""
    policy = agent.policy
    scores = []
    for block in torch.from_numpy(features).split(_ROWS_AT_ONCE):
        if isinstance(agent, DQN):
            outputs = policy.q_net(block)
        else:
            latent = policy.mlp_extractor.forward_actor(policy.pi_features_extractor(block))
            outputs = policy.action_net(latent)
        scores.append(outputs[:, FLAG] - outputs[:, PASS])
    return torch.cat(scores).double().numpy()


class TrainingCallback(BaseCallback):
    """Records learning curves, and restores the checkpoint with the best validation reward."""

    def __init__(
        self,
        steps: int,
        training: Transactions,
        validation: Transactions | None,
        report: Callable[[str], None],
    ) -> None:
        super().__init__()
        self.steps = steps
        self.training = training
        self.validation = validation
        self.report = report
        self.curves = Curves()
        self._best_reward = -math.inf
        self._best_weights: Any = None
        self._evaluations_done = 0
        self._start_time = time.perf_counter()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        evaluations_due = _EVALUATIONS * self.model.num_timesteps // self.steps
        if evaluations_due > self._evaluations_done:
            self._evaluations_done = evaluations_due
            self._evaluate()

    def _on_training_end(self) -> None:
        self._evaluate()
        if self.validation:
            self.model.policy.load_state_dict(self._best_weights)

    def _evaluate(self) -> None:
        agent = self.model
        logged = agent.logger.name_to_value
        pause_time = time.perf_counter()
        point: dict[str, Any] = {
            "step": agent.num_timesteps,
            "reward": self._mean_reward(self.training),
            "validation_reward": self.validation and self._mean_reward(self.validation),
            "loss": logged.get("train/loss", logged.get("train/policy_loss")),
            "entropy": self._entropy(),
            "seconds": pause_time - self._start_time,
        }
        for name, value in point.items():
            self.curves.setdefault(name, []).append(None if value is None else float(value))
        if self.validation and point["validation_reward"] >= self._best_reward:
            self._best_reward = point["validation_reward"]
            self._best_weights = copy.deepcopy(agent.policy.state_dict())
        self.report(f"training, step {agent.num_timesteps:,} of {self.steps:,}")
        # The time spent on evaluation does not count as training time.
        self._start_time += time.perf_counter() - pause_time

    def _mean_reward(self, transactions: Transactions) -> float:
        flagged = decision_function(self.model, transactions.features) > 0
        return transactions.mean_reward(flagged)

    def _entropy(self) -> float:
        """Return the mean entropy of the action distribution. A DQN's depends only on epsilon."""
        if isinstance(self.model, DQN):
            probabilities = np.array([self.model.exploration_rate / 2])
        else:
            probabilities = expit(decision_function(self.model, self.training.features))
        return float(np.mean(entr(probabilities) + entr(1 - probabilities)))
