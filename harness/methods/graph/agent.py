"""A DQN that turns the dials of a trained network: its features' weights, and its threshold."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from scipy.special import expit
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from harness.data.history import Floats
from harness.data.table import Matrix
from harness.methods.policies.environment import ArrayEnv
from harness.methods.policies.sb3 import make_agent
from harness.methods.policies.transactions import Transactions
from harness.methods.small_networks import threads_for

GROUPS = 8
NEUTRAL = np.append(np.ones(GROUPS), 0.0)  # the groups' weights, then the threshold

_STEP = np.append(np.full(GROUPS, 0.1), 0.25)
_REACH = np.append(np.ones(GROUPS), 8.0)  # from neutral
_MOVES = np.vstack([np.zeros(GROUPS + 1), np.diag(_STEP), -np.diag(_STEP)])
_EPISODE = 16
_ENVIRONMENTS = 32
_ROWS = 1024
_FEE = 0.002  # for a move, as a share of what is at stake


def preference(parts: Matrix, dials: Floats) -> Floats:
    """`parts` holds what each group adds to a row's score, then the rest of that score."""
    return np.asarray(dials[..., :-1] @ parts[:, :-1].T + parts[:, -1] - dials[..., -1:])


class DialEnv(ArrayEnv):
    """An episode turns the dials from a random start, on its own resample of the rows."""

    def __init__(self, rows: Transactions, count: int = _ENVIRONMENTS) -> None:
        state = spaces.Box(-1, 1, (2 * len(NEUTRAL) + 2,), np.float32)
        super().__init__(count, state, spaces.Discrete(len(_MOVES)))
        self.parts, self.stakes = _costliest(rows)

    def reset(self) -> Matrix:
        turns = self._random.integers(-4, 5, (self.num_envs, len(NEUTRAL)))
        turns *= self._random.random(turns.shape) < self._random.random((self.num_envs, 1))
        resample = self._random.exponential(size=(self.num_envs, len(self.stakes)))
        return self.begin(NEUTRAL + turns * _STEP, resample)

    def begin(self, dials: Floats, resample: Floats | float = 1.0) -> Matrix:
        self.dials, self._stakes, self._turn = dials, self.stakes * resample, 0
        return self._observe()

    def turn(self, actions: Any) -> tuple[Matrix, Floats]:
        before = self.worth
        self.dials = (self.dials + _MOVES[actions]).clip(NEUTRAL - _REACH, NEUTRAL + _REACH)
        return self._observe(), self.worth - before - _FEE * (actions > 0)

    def step_wait(self) -> VecEnvStepReturn:
        states, gains = self.turn(self._actions)
        self._turn += 1
        if not (over := self._turn == _EPISODE):
            infos: list[dict[str, Any]] = [{} for _ in states]
        else:
            infos = [{"terminal_observation": s, "TimeLimit.truncated": True} for s in states]
            states = self.reset()
        return states, np.tanh(50 * gains, dtype=np.float32), np.full(self.num_envs, over), infos

    def _observe(self) -> Matrix:
        """The dials; what each adds in the rows near the threshold; the stakes won and wasted."""
        flagging = expit(preference(self.parts, self.dials))  # smooth, so few rows cannot sway it
        won = flagging * self._stakes
        self.worth = won.sum(1)
        near = won * (1 - flagging)
        pulls = np.column_stack([near @ self.parts[:, :-1], -near.sum(1)]) * _STEP
        outcomes = np.column_stack([won.clip(0).sum(1), won.clip(max=0).sum(1)])
        state = [(self.dials - NEUTRAL) / _REACH, np.tanh(100 * pulls), np.tanh(outcomes)]
        return np.hstack(state, dtype=np.float32)


def _costliest(rows: Transactions) -> tuple[Matrix, Floats]:
    """Some rows that stand for all, and what flagging each wins, as a share of all that it can."""
    stakes = rows.stakes
    stakes /= stakes.clip(0).sum() or np.abs(stakes).sum() or 1
    if len(stakes) <= _ROWS:
        return rows.features, stakes
    at_risk = np.where(stakes > 0, 1, expit(preference(rows.features, NEUTRAL) + 4) + 1e-3)
    chances = np.minimum(1, _ROWS * (worth := np.abs(stakes) * at_risk) / worth.sum())
    kept = np.random.default_rng(0).random(len(stakes)) < chances
    return rows.features[kept], stakes[kept] / chances[kept]


class ThresholdAgent:
    def __init__(self, rows: Transactions, hidden: int, steps: int, seed: int) -> None:
        self.agent = make_agent(
            "dqn",
            True,
            DialEnv(rows),
            seed,
            learning_rate=1e-3,
            batch_size=128,
            gamma=0.5,
            train_freq=1,
            buffer_size=20_000,
            learning_starts=min(1000, steps // 10),
            target_update_interval=1000,
            exploration_fraction=0.5,
            policy_kwargs={
                "net_arch": [hidden, hidden],
                "optimizer_class": torch.optim.AdamW,
                "optimizer_kwargs": {"fused": True},
            },
        )
        with threads_for(GROUPS):
            self.agent.learn(steps, log_interval=None)

    def steer(self, rows: Transactions, dials: Floats) -> Floats:
        """Where one greedy episode on these rows had gained most."""
        environment = DialEnv(rows, 1)
        state, gained, most = environment.begin(dials[None]), 0.0, 0.0
        for _ in range(_EPISODE):
            state, gain = environment.turn(self.agent.predict(state, deterministic=True)[0])
            if (gained := gained + float(gain[0])) > most:
                dials, most = environment.dials[0], gained
        return dials
