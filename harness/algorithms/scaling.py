"""Columns on one scale and without gaps, as networks and linear models need them."""

import numpy as np
from numpy.typing import NDArray

LIMIT = 10.0  # standard deviations
_ROWS_FOR_STATISTICS = 100_000


class Scaler:
    """Standard scores of signed logarithms, since amounts and balances span many powers of ten.

    A missing value becomes the mean. A column that had any gets a second one that marks them.
    """

    def __init__(self, matrix: NDArray[np.float32]) -> None:
        self._gappy = np.flatnonzero(np.isnan(matrix).any(0))
        sample = np.ma.masked_invalid(
            self._widened(matrix[:: len(matrix) // _ROWS_FOR_STATISTICS + 1])
        )
        self._mean = sample.mean(0, dtype=np.float64).filled(0).astype(np.float32)
        spread = sample.std(0, dtype=np.float64).filled(0)
        self._factor = np.where(spread > 1e-12, 1 / spread.clip(1e-12), 1).astype(np.float32)
        self.width = len(self._mean)

    def __call__(self, matrix: NDArray[np.float32]) -> NDArray[np.float32]:
        scaled = self._widened(matrix)
        scaled -= self._mean
        scaled *= self._factor
        return np.nan_to_num(scaled.clip(-LIMIT, LIMIT, out=scaled), copy=False)

    def _widened(self, matrix: NDArray[np.float32]) -> NDArray[np.float32]:
        widened = np.empty((len(matrix), matrix.shape[1] + len(self._gappy)), np.float32)
        np.copysign(np.log1p(np.abs(matrix)), matrix, out=widened[:, : matrix.shape[1]])
        widened[:, matrix.shape[1] :] = np.isnan(matrix[:, self._gappy])
        return widened
