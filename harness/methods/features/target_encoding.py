"""Target encoding: each category's fraud rate in training, relative to the overall rate."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.history import Floats
from harness.data.table import Labels
from harness.methods.features.cross_fitting import InnerSplit

Hashes = NDArray[np.uint64]

# A category's rate is shrunk to the overall one as if by this many further rows.
_PRIOR_ROWS = (1, 1000)


class TargetEncoding(NamedTuple):
    """It holds hashes, so a saved model lists no account or name."""

    hashes: Hashes  # They are sorted.
    relative_rates: NDArray[np.float32]

    def __call__(self, values: pd.Series) -> Floats:
        hashes = _hashes(values)
        positions = self.hashes.searchsorted(hashes).clip(max=len(self.hashes) - 1)
        return np.where(self.hashes[positions] == hashes, self.relative_rates[positions], 1.0)


def fit_target_encoding(
    values: pd.Series, labels: Labels, splits: list[InnerSplit]
) -> tuple[TargetEncoding, Floats]:
    """Return the encoding for new rows, and the out-of-fold values of these ones."""
    codes, hashes = pd.factorize(_hashes(values), sort=True)

    def relative_rates(known: NDArray[np.bool_] | slice) -> Floats:
        counts = np.bincount(codes[known], minlength=len(hashes))
        frauds = np.bincount(codes[known], labels[known], len(hashes))
        # Rows without a value have nothing in common that the other features do not show.
        return np.where(hashes == 0, 1, _shrunk_relative_rates(counts, frauds))

    out_of_fold = np.empty(len(codes))
    for known, held_out in splits:
        out_of_fold[held_out] = relative_rates(known)[codes[held_out]]
    encoding = TargetEncoding(hashes, relative_rates(slice(None)).astype(np.float32))
    return encoding, out_of_fold.astype(np.float32).astype(np.float64)


def _hashes(values: pd.Series) -> Hashes:
    """Entities come as hashes already. A missing value is 0."""
    if not isinstance(values.dtype, pd.CategoricalDtype):
        return values.to_numpy(np.uint64)
    if len(values) < len(values.cat.categories):
        values = values.cat.remove_unused_categories()
    hashes = pd.util.hash_array(values.cat.categories.to_numpy(object), categorize=False)
    return np.asarray(np.append(hashes, np.uint64(0))[values.cat.codes])


def _shrunk_relative_rates(counts: NDArray[np.intp], frauds: NDArray[Any]) -> Floats:
    """Empirical Bayes: the less the categories really differ, the more their rates are shrunk."""
    if not 0 < frauds.sum() < counts.sum():
        return np.ones(len(counts))
    rate = frauds.sum() / counts.sum()
    # The method of moments gives the correlation of two labels within a category. Weighing by
    # 1 / count keeps a few large categories from deciding it.
    recurs = counts > 1
    sizes = counts[recurs]
    excess = (frauds[recurs] - sizes * rate) ** 2 / (sizes * rate * (1 - rate)) - 1
    correlation = excess.sum() / max(1, (sizes - 1).sum())
    prior_rows = np.clip(1 / max(correlation, 1e-9) - 1, *_PRIOR_ROWS)
    return np.asarray((frauds / rate + prior_rows) / (counts + prior_rows))
