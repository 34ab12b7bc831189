"""The Gymnasium environment, which shows one transaction at each step, and its vectorised form."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from harness.data.table import Matrix
from harness.methods.features.scaling import LIMIT
from harness.methods.policies.transactions import Transactions

EPISODE_LENGTH = 1000


def _spaces(transactions: Transactions) -> tuple[Any, Any]:
    """Return the observation space and the action space."""
    shape = transactions.features.shape[1:]
    return spaces.Box(-LIMIT, LIMIT, shape, np.float32), spaces.Discrete(2)


class FraudEnv(gymnasium.Env[Matrix, Any]):
    """Action 0 passes a transaction and 1 flags it. The next one does not depend on the action."""

    def __init__(self, transactions: Transactions) -> None:
        self.transactions = transactions
        self.observation_space, self.action_space = _spaces(transactions)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Matrix, dict[str, Any]]:
        super().reset(seed=seed)
        self._episode = self.transactions.sample(self.np_random, EPISODE_LENGTH + 1)
        self._step = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Matrix, float, bool, bool, dict[str, Any]]:
        reward = float(self.transactions.reward(self._episode[self._step], int(action)))
        self._step += 1
        truncated = self._step == EPISODE_LENGTH
        return self._observe(), reward, False, truncated, {}

    def _observe(self) -> Matrix:
        return np.array(self.transactions.features[self._episode[self._step]])


class ArrayEnv(VecEnv):
    """The base of vectorised environments that step all their copies with array operations."""

    def __init__(self, count: int, observation_space: Any, action_space: Any) -> None:
        self.num_envs = count
        super().__init__(count, observation_space, action_space)
        self._random = np.random.default_rng()

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        self._random = np.random.default_rng(seed)
        return [seed] * self.num_envs

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def close(self) -> None:
        """There is nothing to release, since it holds only arrays."""

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        value = None if attr_name == "render_mode" else getattr(self, attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        setattr(self, attr_name, value)

    def env_method(
        self, method_name: str, *arguments: Any, indices: VecEnvIndices = None, **options: Any
    ) -> list[Any]:
        return [method(*arguments, **options) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: Any, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


class BatchedFraudEnv(ArrayEnv):
    """A vectorised environment of many endless streams of transactions.

    Over the first `annealing_steps` transactions, rewards are annealed from ±1 to their full size.
    A policy that gets the full rewards from the start learns to pass everything if fraud is rare,
    and then no longer explores.
    """

    def __init__(self, transactions: Transactions, count: int, annealing_steps: int = 0) -> None:
        self.transactions = transactions
        self._annealing_steps = annealing_steps
        self._steps = 0
        super().__init__(count, *_spaces(transactions))

    def reset(self) -> Matrix:
        self._positions = self.transactions.sample(self._random, self.num_envs)
        return self.transactions.features[self._positions]

    def step_wait(self) -> VecEnvStepReturn:
        rewards = self.transactions.reward(self._positions, self._actions)
        self._steps += self.num_envs
        if self._steps < self._annealing_steps:
            progress = self._steps / self._annealing_steps
            rewards = np.sign(rewards) * np.abs(rewards) ** progress
        observations = self.reset()
        dones = np.zeros(self.num_envs, bool)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        return observations, rewards.astype(np.float32), dones, infos
