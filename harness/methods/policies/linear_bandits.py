"""Contextual bandits with a ridge regression for each action, updated a batch at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, solve_triangular

from harness.data.history import Floats
from harness.methods.policies.rewards import FLAG, PASS


class Ridge:
    """An incremental, weighted ridge regression."""

    def __init__(self, width: int, penalty: float) -> None:
        self._penalty = penalty
        self._gram = np.zeros((width, width))  # This is X'WX.
        self._moment = np.zeros(width)  # This is X'Wy.
        self._solve()

    def partial_fit(
        self, features: NDArray[Any], rewards: Floats, weights: Floats, decay: float = 1
    ) -> None:
        """Add a batch, after multiplying the weights of all earlier rows by `decay`."""
        root_weights = np.sqrt(weights)
        weighted = features * root_weights[:, None]
        self._gram = decay * self._gram + weighted.T @ weighted
        self._moment = decay * self._moment + weighted.T @ (rewards * root_weights)
        self._solve()

    def predict(self, features: NDArray[Any]) -> Floats:
        return np.asarray(features @ self.coefficients)

    def predict_std(self, features: NDArray[Any]) -> Floats:
        """Return the posterior standard deviation of each prediction, for a noise variance of 1."""
        whitened = solve_triangular(self._cholesky, features.T, lower=True, check_finite=False)
        return np.asarray(np.sqrt(np.einsum("ij,ij->j", whitened, whitened)))

    def _solve(self) -> None:
        penalised = self._gram.copy()
        penalised.flat[:: len(penalised) + 1] += self._penalty  # The slice is the diagonal.
        self._cholesky = cholesky(penalised.T, lower=True, overwrite_a=True, check_finite=False)
        self.coefficients = cho_solve((self._cholesky, True), self._moment, check_finite=False)


class LinearBandit:
    """An epsilon-greedy bandit, which acts at random with the probability `exploration`."""

    def __init__(self, width: int, penalty: float, exploration: float, seed: int) -> None:
        self.reward_models = [Ridge(width, penalty), Ridge(width, penalty)]  # One for each action.
        self.exploration = exploration
        self.random = np.random.default_rng([seed, 1])

    def decision_function(self, features: NDArray[Any]) -> Floats:
        """Return the expected reward of flagging minus that of passing."""
        models = self.reward_models
        return models[FLAG].predict(features) - models[PASS].predict(features)

    def explore(self, features: NDArray[Any]) -> Floats:
        """Return the scores to act on while learning, including exploration."""
        # A random action differs from the greedy one half of the time.
        is_reversed = self.random.random(len(features)) < self.exploration / 2
        return np.where(is_reversed, -1, 1) * self.decision_function(features)

    def learn(
        self,
        features: NDArray[Any],
        flagged: NDArray[np.bool_],
        rewards: Floats,
        weights: Floats,
        decay: float = 1,
    ) -> None:
        """Update each action's model on the rows where that action was taken."""
        for model, taken in zip(self.reward_models, (~flagged, flagged), strict=True):
            if taken.any():
                model.partial_fit(features[taken], rewards[taken], weights[taken], decay)


class LinUcb(LinearBandit):
    """A bandit that takes the action with the higher upper confidence bound."""

    def upper_bounds(self, features: NDArray[Any]) -> list[Floats]:
        return [
            model.predict(features) + self.exploration * model.predict_std(features)
            for model in self.reward_models
        ]

    def explore(self, features: NDArray[Any]) -> Floats:
        bounds = self.upper_bounds(features)
        return bounds[FLAG] - bounds[PASS]


class LinThompson(LinearBandit):
    """A bandit that acts on a draw from the posterior of its coefficients."""

    def explore(self, features: NDArray[Any]) -> Floats:
        # Only the score under the drawn coefficients is needed, and that is a univariate normal.
        mean = self.decision_function(features)
        std = np.hypot(*(model.predict_std(features) for model in self.reward_models))
        return np.asarray(self.random.normal(mean, self.exploration * std))
