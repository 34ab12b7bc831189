"""The Gymnasium environment, one transaction a step, and its batched form."""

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

EPISODE = 1000  # transactions


def _spaces(rows: Transactions) -> tuple[Any, Any]:
    return spaces.Box(-LIMIT, LIMIT, rows.features.shape[1:], np.float32), spaces.Discrete(2)


class FraudEnv(gymnasium.Env[Matrix, Any]):
    """Action 0 passes a transaction and 1 flags it. The next one does not depend on the action."""

    def __init__(self, rows: Transactions) -> None:
        self.rows = rows
        self.observation_space, self.action_space = _spaces(rows)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Matrix, dict[str, Any]]:
        super().reset(seed=seed)
        self._episode, self._step = self.rows.draw(self.np_random, EPISODE + 1), 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Matrix, float, bool, bool, dict[str, Any]]:
        reward = float(self.rows.reward(self._episode[self._step], int(action)))
        self._step += 1
        return self._observe(), reward, False, self._step == EPISODE, {}

    def _observe(self) -> Matrix:
        return np.array(self.rows.features[self._episode[self._step]])


class ArrayEnv(VecEnv):
    """Many environments that are stepped as arrays."""

    def __init__(self, count: int, states: Any, actions: Any) -> None:
        self.num_envs = count
        super().__init__(count, states, actions)
        self._random = np.random.default_rng()

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        self._random = np.random.default_rng(seed)
        return [seed] * self.num_envs

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def close(self) -> None:
        """It holds only arrays."""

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
    """Many endless streams of transactions, stepped as arrays.

    Over the first `ease_in` transactions, rewards grow or shrink from ±1 to their full size. A
    policy that meets rare fraud at its true worth from the start learns to pass everything, and
    then no longer explores.
    """

    def __init__(self, rows: Transactions, count: int, ease_in: int = 0) -> None:
        self.rows, self._ease_in, self._steps = rows, ease_in, 0
        super().__init__(count, *_spaces(rows))

    def reset(self) -> Matrix:
        self._current = self.rows.draw(self._random, self.num_envs)
        return self.rows.features[self._current]

    def step_wait(self) -> VecEnvStepReturn:
        rewards = self.rows.reward(self._current, self._actions)
        self._steps += self.num_envs
        if self._steps < self._ease_in:
            rewards = np.sign(rewards) * np.abs(rewards) ** (self._steps / self._ease_in)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        return self.reset(), rewards.astype(np.float32), np.zeros(self.num_envs, bool), infos
