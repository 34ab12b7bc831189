"""Columns on one scale and without gaps, as networks and linear models need them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.data.table import Matrix, Positions, Rows

LIMIT = 10.0  # standard deviations
_ROWS_FOR_STATISTICS = 100_000


@dataclass(frozen=True)
class MatrixScaler:
    """Standard scores of signed logarithms, since amounts and balances span many powers of ten.

    A missing value becomes the mean. A column that had any gets a second one that marks them.
    """

    gappy: Positions
    mean: NDArray[np.float32]
    factor: NDArray[np.float32]

    @classmethod
    def of(cls, matrix: Matrix) -> "MatrixScaler":
        gappy = np.flatnonzero(np.isnan(matrix).any(0))
        sample = np.ma.masked_invalid(
            _widened(matrix[:: len(matrix) // _ROWS_FOR_STATISTICS + 1], gappy)
        )
        mean = sample.mean(0, dtype=np.float64).filled(0)
        spread = sample.std(0, dtype=np.float64).filled(0)
        factor = np.where(spread > 1e-12, 1 / spread.clip(1e-12), 1)
        return cls(gappy, mean.astype(np.float32), factor.astype(np.float32))

    def __call__(self, matrix: Matrix) -> Matrix:
        scaled = _widened(matrix, self.gappy)
        scaled -= self.mean
        scaled *= self.factor
        return np.nan_to_num(scaled.clip(-LIMIT, LIMIT, out=scaled), copy=False)


@dataclass(frozen=True)
class FeatureScaler:
    """A method's matrix as a network sees it: scaled, view by view."""

    scalers: list[MatrixScaler]

    @classmethod
    def of(cls, rows: Rows) -> "FeatureScaler":
        return cls(list(map(MatrixScaler.of, _by_view(rows))))

    @property
    def widths(self) -> list[int]:
        return [len(scaler.mean) for scaler in self.scalers]

    def __call__(self, rows: Rows) -> Matrix:
        return np.hstack(
            [scale(own) for scale, own in zip(self.scalers, _by_view(rows), strict=True)]
        )


def _by_view(rows: Rows) -> list[Matrix]:
    return [rows[view].to_numpy() for view in rows.columns.unique(0)]


def _widened(matrix: Matrix, gappy: Positions) -> Matrix:
    widened = np.empty((len(matrix), matrix.shape[1] + len(gappy)), np.float32)
    np.copysign(np.log1p(np.abs(matrix)), matrix, out=widened[:, : matrix.shape[1]])
    widened[:, matrix.shape[1] :] = np.isnan(matrix[:, gappy])
    return widened
