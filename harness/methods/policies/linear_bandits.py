"""Contextual bandits with a ridge regression for each action, updated a batch at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, solve_triangular

from harness.data.history import Floats


class Ridge:
    def __init__(self, width: int, penalty: float) -> None:
        self._penalty = penalty
        self._gram, self._moment = np.zeros((width, width)), np.zeros(width)
        self._solve()

    def add(self, rows: NDArray[Any], rewards: Floats, weights: Floats, keep: float = 1) -> None:
        """What was learnt before counts `keep` times as much from now on."""
        weighted = rows * np.sqrt(weights)[:, None]
        self._gram = keep * self._gram + weighted.T @ weighted
        self._moment = keep * self._moment + weighted.T @ (rewards * np.sqrt(weights))
        self._solve()

    def mean(self, rows: NDArray[Any]) -> Floats:
        return np.asarray(rows @ self.coefficients)

    def spread(self, rows: NDArray[Any]) -> Floats:
        whitened = solve_triangular(self._factor, rows.T, lower=True, check_finite=False)
        return np.asarray(np.sqrt(np.einsum("ij,ij->j", whitened, whitened)))

    def _solve(self) -> None:
        penalised = self._gram.copy()
        penalised.flat[:: len(penalised) + 1] += self._penalty
        self._factor = cholesky(penalised.T, lower=True, overwrite_a=True, check_finite=False)
        self.coefficients = cho_solve((self._factor, True), self._moment, check_finite=False)


class LinearBandit:
    """Greedy, but for a share `exploration` of rows on which it tosses a coin."""

    def __init__(self, width: int, penalty: float, exploration: float, seed: int) -> None:
        self.actions = [Ridge(width, penalty), Ridge(width, penalty)]
        self.exploration, self.random = exploration, np.random.default_rng([seed, 1])

    def preference(self, rows: NDArray[Any]) -> Floats:
        """The reward expected from flagging, less that from passing."""
        return self.actions[1].mean(rows) - self.actions[0].mean(rows)

    def explore(self, rows: NDArray[Any]) -> Floats:
        """The preference that it acts on while it learns."""
        turned = self.random.random(len(rows)) < self.exploration / 2
        return np.where(turned, -1, 1) * self.preference(rows)

    def learn(
        self,
        rows: NDArray[Any],
        flagged: NDArray[np.bool_],
        rewards: Floats,
        weights: Floats,
        keep: float = 1,
    ) -> None:
        for ridge, taken in zip(self.actions, (~flagged, flagged), strict=True):
            if taken.any():
                ridge.add(rows[taken], rewards[taken], weights[taken], keep)


class LinUcb(LinearBandit):
    def bounds(self, rows: NDArray[Any]) -> list[Floats]:
        return [ridge.mean(rows) + self.exploration * ridge.spread(rows) for ridge in self.actions]

    def explore(self, rows: NDArray[Any]) -> Floats:
        passing, flagging = self.bounds(rows)
        return flagging - passing


class LinThompson(LinearBandit):
    def explore(self, rows: NDArray[Any]) -> Floats:
        """Only a draw's product with the row is needed, and that is one normal number."""
        spread = np.hypot(*(ridge.spread(rows) for ridge in self.actions))
        return np.asarray(self.random.normal(self.preference(rows), self.exploration * spread))
