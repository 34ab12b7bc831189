"""A DQN that adjusts a trained network's feature-group weights and its decision threshold.

The "parameters" here are one vector: a weight for each group of hidden units, then the threshold.
"""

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
from harness.methods.small_networks import threads_for_width

GROUPS = 8
INITIAL_PARAMETERS = np.append(np.ones(GROUPS), 0.0)  # These leave the network's score unchanged.

_STEP_SIZES = np.append(np.full(GROUPS, 0.1), 0.25)
_MAX_CHANGES = np.append(np.ones(GROUPS), 8.0)  # How far each may move from its initial value.
# Action 0 changes nothing. Each other action raises or lowers one parameter by one step.
_ACTION_CHANGES = np.vstack([np.zeros(GROUPS + 1), np.diag(_STEP_SIZES), -np.diag(_STEP_SIZES)])
_EPISODE_LENGTH = 16
_ENVIRONMENTS = 32
_SAMPLE_ROWS = 1024
_ACTION_PENALTY = 0.002  # The cost of a change, as a share of the largest possible gain.


def decision_function(contributions: Matrix, parameters: Floats) -> Floats:
    """Return each row's score minus the threshold, for one parameter vector or for several.

    `contributions` has a column for each group's part of the score, and a last one for the rest.
    """
    group_weights = parameters[..., :-1]
    threshold = parameters[..., -1:]
    return np.asarray(group_weights @ contributions[:, :-1].T + contributions[:, -1] - threshold)


class ThresholdEnv(ArrayEnv):
    """An episode adjusts the parameters from a random start, on a Bayesian bootstrap of rows."""

    def __init__(self, transactions: Transactions, count: int = _ENVIRONMENTS) -> None:
        observation_space = spaces.Box(-1, 1, (2 * len(INITIAL_PARAMETERS) + 2,), np.float32)
        super().__init__(count, observation_space, spaces.Discrete(len(_ACTION_CHANGES)))
        self.contributions, self.gains = _importance_sample(transactions)

    def reset(self) -> Matrix:
        offsets = self._random.integers(-4, 5, (self.num_envs, len(INITIAL_PARAMETERS)))
        # Each environment perturbs a different random share of the parameters.
        offsets *= self._random.random(offsets.shape) < self._random.random((self.num_envs, 1))
        row_weights = self._random.exponential(size=(self.num_envs, len(self.gains)))
        return self.start_episode(INITIAL_PARAMETERS + offsets * _STEP_SIZES, row_weights)

    def start_episode(self, parameters: Floats, row_weights: Floats | float = 1.0) -> Matrix:
        self.parameters = parameters
        self._episode_gains = self.gains * row_weights
        self._step = 0
        return self._observe()

    def apply_actions(self, actions: Any) -> tuple[Matrix, Floats]:
        """Return the new observations, and the change in the objective minus the action penalty."""
        previous_objective = self._objective
        changed = self.parameters + _ACTION_CHANGES[actions]
        self.parameters = changed.clip(
            INITIAL_PARAMETERS - _MAX_CHANGES, INITIAL_PARAMETERS + _MAX_CHANGES
        )
        observations = self._observe()
        return observations, self._objective - previous_objective - _ACTION_PENALTY * (actions > 0)

    def step_wait(self) -> VecEnvStepReturn:
        observations, improvements = self.apply_actions(self._actions)
        self._step += 1
        is_done = self._step == _EPISODE_LENGTH
        infos: list[dict[str, Any]]
        if is_done:
            infos = [
                {"terminal_observation": observation, "TimeLimit.truncated": True}
                for observation in observations
            ]
            observations = self.reset()
        else:
            infos = [{} for _ in observations]
        rewards = np.tanh(50 * improvements, dtype=np.float32)
        return observations, rewards, np.full(self.num_envs, is_done), infos

    def _observe(self) -> Matrix:
        """Recompute the objective, which is the smoothed gain in reward, and return observations.

        An observation holds the parameters, the objective's gradient for one step of each, and the
        reward gained by correct flags and lost by wrong ones.
        """
        # A sigmoid replaces the hard decision, so that a few rows cannot dominate the result.
        soft_flags = expit(decision_function(self.contributions, self.parameters))
        realised_gains = soft_flags * self._episode_gains
        self._objective = realised_gains.sum(1)
        score_gradients = realised_gains * (1 - soft_flags)
        weight_gradients = score_gradients @ self.contributions[:, :-1]
        threshold_gradients = -score_gradients.sum(1)
        gradients = np.column_stack([weight_gradients, threshold_gradients]) * _STEP_SIZES
        gained = realised_gains.clip(0).sum(1)
        lost = realised_gains.clip(max=0).sum(1)
        columns = [
            (self.parameters - INITIAL_PARAMETERS) / _MAX_CHANGES,
            np.tanh(100 * gradients),
            np.tanh(np.column_stack([gained, lost])),
        ]
        return np.hstack(columns, dtype=np.float32)


def _importance_sample(transactions: Transactions) -> tuple[Matrix, Floats]:
    """Sample the rows on which a mistake is costly and likely, and reweight them.

    Returns their features, and the gain from flagging each as a share of the largest possible gain.
    """
    gains = transactions.weighted_gains
    gains /= gains.clip(0).sum() or np.abs(gains).sum() or 1
    if len(gains) <= _SAMPLE_ROWS:
        return transactions.features, gains
    # A row that should be passed matters only if a lower threshold could flag it.
    scores = decision_function(transactions.features, INITIAL_PARAMETERS)
    relevance = np.where(gains > 0, 1, expit(scores + 4) + 1e-3)
    importance = np.abs(gains) * relevance
    probabilities = np.minimum(1, _SAMPLE_ROWS * importance / importance.sum())
    is_sampled = np.random.default_rng(0).random(len(gains)) < probabilities
    return transactions.features[is_sampled], gains[is_sampled] / probabilities[is_sampled]


class ThresholdAgent:
    """A DQN that is trained in a `ThresholdEnv` as soon as it is created."""

    def __init__(self, transactions: Transactions, hidden: int, steps: int, seed: int) -> None:
        self.agent = make_agent(
            "dqn",
            ThresholdEnv(transactions),
            seed,
            unmodified=True,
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
        with threads_for_width(GROUPS):
            self.agent.learn(steps, log_interval=None)

    def tune(self, transactions: Transactions, parameters: Floats) -> Floats:
        """Run one greedy episode from these parameters, and return the best ones that it visits."""
        environment = ThresholdEnv(transactions, 1)
        observations = environment.start_episode(parameters[None])
        best_parameters = parameters
        best_improvement = 0.0
        total_improvement = 0.0
        for _ in range(_EPISODE_LENGTH):
            actions, _ = self.agent.predict(observations, deterministic=True)
            observations, improvements = environment.apply_actions(actions)
            total_improvement += float(improvements[0])
            if total_improvement > best_improvement:
                best_parameters = environment.parameters[0]
                best_improvement = total_improvement
        return best_parameters
