"""Imputation and scaling of features, as neural networks and linear models need them."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from harness.data.table import Matrix, Positions, Rows

LIMIT = 10.0  # Scaled values are clipped at this many standard deviations from the mean.
_ROWS_FOR_STATISTICS = 100_000


@dataclass(frozen=True)
class MatrixScaler:
    """Applies signed log1p, standardisation and mean imputation to the columns of a matrix.

    The logarithm is there because amounts and balances span many orders of magnitude. Each column
    that had missing values in training also gets a missing-value indicator, after all the columns.
    """

    columns_with_missing: Positions = field(metadata={"saved_as": "gappy"})
    mean: NDArray[np.float32]
    factor: NDArray[np.float32]  # It is 1 / standard deviation, or 1 for a constant column.

    @classmethod
    def of(cls, matrix: Matrix) -> MatrixScaler:
        """Fit a scaler on the training matrix."""
        columns_with_missing = np.flatnonzero(np.isnan(matrix).any(0))
        stride = len(matrix) // _ROWS_FOR_STATISTICS + 1
        sample = np.ma.masked_invalid(_log_with_indicators(matrix[::stride], columns_with_missing))
        mean = sample.mean(0, dtype=np.float64).filled(0)
        std = sample.std(0, dtype=np.float64).filled(0)
        factor = np.where(std > 1e-12, 1 / std.clip(1e-12), 1)
        return cls(columns_with_missing, mean.astype(np.float32), factor.astype(np.float32))

    def __call__(self, matrix: Matrix) -> Matrix:
        scaled = _log_with_indicators(matrix, self.columns_with_missing)
        scaled -= self.mean
        scaled *= self.factor
        scaled.clip(-LIMIT, LIMIT, out=scaled)
        return np.nan_to_num(scaled, copy=False)  # The mean is now zero, so this imputes it.


@dataclass(frozen=True)
class FeatureScaler:
    """Imputes and scales a learner's features, as the built-in linear models and networks do.

    Fit one with `FeatureScaler.of(rows)`, and call it on rows to transform them. It then:

    1. replaces each value x with sign(x) * log(1 + |x|), since amounts and balances span many
       orders of magnitude;
    2. adds a missing-value indicator for each feature that had missing values in the fitted rows;
    3. standardises every column, and clips it at 10 standard deviations;
    4. imputes each missing value with the mean, which is 0.

    A learner can keep a fitted scaler as an attribute, and `harness fit` saves it with the model.

    Attributes
    ----------
    scalers : list of MatrixScaler
        One scaler for each view, in the order of the views.

    Examples
    --------
    >>> class Centroid(harness.Learner):
    ...     def fit(self, rows, labels, context):
    ...         self.scaler = harness.FeatureScaler.of(rows)
    ...         self.centre = self.scaler(rows)[labels == 1].mean(axis=0)
    ...
    ...     def score(self, rows):
    ...         return -((self.scaler(rows) - self.centre) ** 2).sum(axis=1)
    """

    scalers: list[MatrixScaler]

    @classmethod
    def of(cls, rows: Rows) -> FeatureScaler:
        """Fit a scaler on the training rows.

        Parameters
        ----------
        rows : DataFrame
            The features as a learner's `fit` gets them: float32 columns, each labelled with its
            view's number and its name. With over 100,000 rows, the means and standard deviations
            come from an evenly spaced sample.

        Returns
        -------
        FeatureScaler
            The fitted scaler.
        """
        return cls([MatrixScaler.of(matrix) for matrix in _split_by_view(rows)])

    @property
    def widths(self) -> list[int]:
        """The number of output columns for each view, including its missing-value indicators."""
        return [len(scaler.mean) for scaler in self.scalers]

    def __call__(self, rows: Rows) -> Matrix:
        """Transform rows that have the same columns as the rows that it was fitted on.

        Parameters
        ----------
        rows : DataFrame
            The features as a learner's `fit` or `score` gets them.

        Returns
        -------
        ndarray of float32, of shape (len(rows), sum(widths))
            The scaled features, without missing values. Each view's columns are followed by its
            indicators.
        """
        pairs = zip(self.scalers, _split_by_view(rows), strict=True)
        return np.hstack([scaler(matrix) for scaler, matrix in pairs])


def _split_by_view(rows: Rows) -> list[Matrix]:
    return [rows[view].to_numpy() for view in rows.columns.unique(0)]


def _log_with_indicators(matrix: Matrix, columns_with_missing: Positions) -> Matrix:
    """Return the signed log1p of the matrix, followed by the missing-value indicators."""
    width = matrix.shape[1]
    result = np.empty((len(matrix), width + len(columns_with_missing)), np.float32)
    np.copysign(np.log1p(np.abs(matrix)), matrix, out=result[:, :width])
    result[:, width:] = np.isnan(matrix[:, columns_with_missing])
    return result
