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
from harness.methods.policies.transactions import Transactions

Curves = dict[str, list[float | None]]

_CHECKS = 20
_ROWS_AT_ONCE = 8192
_TOWER = 32
_BARRIER = 0.02
_MISH_SHIFT = 1.25  # the most that `Transactions.for_learning` takes for a mistake


class BatchedDqn(DQN):
    """The stock one explores with a whole batch or with none of it, and draws row by row."""

    def _sample_action(
        self, learning_starts: int, action_noise: Any = None, n_envs: int = 1
    ) -> tuple[Any, Any]:
        actions = np.random.randint(2, size=n_envs)
        if self.num_timesteps >= learning_starts:
            greedy = np.random.random(n_envs) >= self.exploration_rate
            actions[greedy] = preference(self, np.asarray(self._last_obs)[greedy]) > 0
        return actions, actions


class _Mish(nn.Module):
    """Mish cannot go below -0.31. Lowering it equals raising every target into its range."""

    def forward(self, values: Tensor) -> Tensor:
        return nn.functional.mish(values + _MISH_SHIFT) - _MISH_SHIFT


class MishPolicy(DQNPolicy):
    def make_q_net(self) -> QNetwork:
        network = super().make_q_net()
        network.q_net.append(_Mish())
        return network


class OpenMindedPolicy(ActorCriticPolicy):
    """Its bonus for exploring is the entropy, and a little of the actions' mean log-probability.

    Entropy's pull fades once a policy is sure, and so does the pull of any reward that it no longer
    meets. The second does not fade, so the policy can still learn that it was wrong.
    """

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        values, log_probs = self._heads(obs)
        flagging = log_probs[:, 1].exp()
        actions = (flagging > (0.5 if deterministic else torch.rand_like(flagging))).long()
        return actions, values, log_probs.gather(1, actions[:, None])[:, 0]

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        values, log_probs = self._heads(obs)
        bonus = (log_probs * (_BARRIER / 2 - log_probs.exp())).sum(1)
        return values, log_probs.gather(1, actions[:, None])[:, 0], bonus

    def _heads(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        for_action, for_value = self.mlp_extractor(self.features_extractor(observations))
        return self.value_net(for_value), self.action_net(for_action).log_softmax(1)


STOCK: dict[str, Any] = {
    "dqn": partial(DQN, "MlpPolicy"),
    "a2c": partial(A2C, "MlpPolicy"),
    "ppo": partial(PPO, "MlpPolicy"),
}
TUNED: dict[str, Any] = {
    "dqn": partial(BatchedDqn, "MlpPolicy"),
    "mish-dqn": partial(BatchedDqn, MishPolicy),
    "a2c": partial(A2C, OpenMindedPolicy),
    "ppo": partial(PPO, OpenMindedPolicy),
}


class LateFusion(BaseFeaturesExtractor):
    """A layer for each view first, so that 768 columns do not drown out 12."""

    def __init__(self, space: spaces.Box, widths: list[int]) -> None:
        super().__init__(space, _TOWER * len(widths))
        self.widths = widths
        self.towers = nn.ModuleList(nn.Linear(width, _TOWER) for width in widths)

    def forward(self, observations: Tensor) -> Tensor:
        parts = zip(self.towers, observations.split(self.widths, 1), strict=True)
        return torch.cat([tower(part) for tower, part in parts], 1).relu()


def make_agent(name: str, stock: bool, env: Any, seed: int, **options: Any) -> Any:
    # Networks this small run faster on a CPU than their batches travel to a GPU.
    agent = (STOCK if stock else TUNED)[name](env, seed=seed, device="cpu", **options)
    agent.set_logger(Logger(None, []))
    return agent


@torch.inference_mode()
def preference(agent: Any, features: Matrix) -> Floats:
    """How much the agent prefers flagging: a difference of Q-values, or of the policy's logits."""
    policy, parts = agent.policy, []
    for block in torch.from_numpy(features).split(_ROWS_AT_ONCE):
        if isinstance(agent, DQN):
            values = policy.q_net(block)
        else:
            latent = policy.mlp_extractor.forward_actor(policy.pi_features_extractor(block))
            values = policy.action_net(latent)
        parts.append(values[:, 1] - values[:, 0])
    return torch.cat(parts).double().numpy()


class TrainingCallback(BaseCallback):
    """Records the curves, and leaves the agent as it was when it did best on validation rows."""

    def __init__(
        self,
        steps: int,
        training: Transactions,
        validation: Transactions | None,
        report: Callable[[str], None],
    ) -> None:
        super().__init__()
        self.steps, self.training, self.validation = steps, training, validation
        self.report, self.curves = report, Curves()
        self._best: tuple[float, Any] = (-math.inf, None)
        self._checks, self._began = 0, time.perf_counter()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if (due := _CHECKS * self.model.num_timesteps // self.steps) > self._checks:
            self._checks = due
            self._check()

    def _on_training_end(self) -> None:
        self._check()
        if self.validation:
            self.model.policy.load_state_dict(self._best[1])

    def _check(self) -> None:
        agent, logged, paused = self.model, self.model.logger.name_to_value, time.perf_counter()
        point: dict[str, Any] = {
            "step": agent.num_timesteps,
            "reward": self._reward(self.training),
            "validation_reward": self.validation and self._reward(self.validation),
            "loss": logged.get("train/loss", logged.get("train/policy_loss")),
            "entropy": self._entropy(),
            "seconds": paused - self._began,
        }
        for name, value in point.items():
            self.curves.setdefault(name, []).append(None if value is None else float(value))
        if self.validation and (reward := point["validation_reward"]) >= self._best[0]:
            self._best = reward, copy.deepcopy(agent.policy.state_dict())
        self.report(f"training, step {agent.num_timesteps:,} of {self.steps:,}")
        self._began += time.perf_counter() - paused

    def _reward(self, rows: Transactions) -> float:
        return rows.mean_reward(preference(self.model, rows.features) > 0)

    def _entropy(self) -> float:
        if isinstance(self.model, DQN):
            chances = np.array([self.model.exploration_rate / 2])
        else:
            chances = expit(preference(self.model, self.training.features))
        return float(np.mean(entr(chances) + entr(1 - chances)))
