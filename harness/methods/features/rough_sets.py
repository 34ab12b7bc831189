"""Rough sets: which columns are enough to tell the classes apart. All by grouping rows."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.split import sample_each_class
from harness.data.table import Labels, Matrix
from harness.process import cores

Codes = NDArray[np.uint8]  # (columns, rows)
Mask = NDArray[np.bool_]
Reduct = tuple[int, ...]

_TRIES = 20  # permutations for each reduct that is asked for
_MOST_ROWS_FOR_CUTS = 50_000  # of each class


def discretise(matrix: Matrix, labels: Labels, bins: int) -> Codes:
    """Each column cut where that most lowers the entropy of the classes, weighed equally.

    Missing values get a bin of their own.
    """
    from sklearn.tree import DecisionTreeClassifier

    sample = sample_each_class(labels, _MOST_ROWS_FOR_CUTS)

    def coded(values: Matrix) -> Codes:
        cuts = np.empty(0)
        if len(known := sample[~np.isnan(values[sample])]):
            tree = DecisionTreeClassifier(
                criterion="entropy", max_leaf_nodes=bins, class_weight="balanced", random_state=0
            ).fit(values[known, None], labels[known])
            cuts = np.sort(tree.tree_.threshold[tree.tree_.feature >= 0])
        return np.where(np.isnan(values), bins, cuts.searchsorted(values)).astype(np.uint8)

    with ThreadPoolExecutor(cores()) as pool:
        return np.array(list(pool.map(coded, matrix.T)))


class DecisionTable:
    """A row's key is the sum of a random 64-bit number for each of its values.

    So taking a column away is one subtraction, however many are left.
    """

    def __init__(self, codes: Codes, labels: Labels) -> None:
        self.codes, self.fraud, self.columns = codes, labels == 1, range(len(codes))
        self._numbers = np.random.default_rng(0).integers(2**64, size=(len(codes), 256), dtype="u8")
        self._whole = self._keys(self.columns)
        self._certain = self._positive(self._whole).sum()

    def classes(self, columns: Iterable[int]) -> NDArray[np.intp]:
        """Rows that these columns cannot tell apart share a number."""
        return pd.factorize(self._keys(columns))[0]

    def approximations(self, columns: Iterable[int], members: Mask) -> tuple[Mask, Mask]:
        """The rows that surely belong to a set, and those that may."""
        return _approximations(self._keys(columns), members)

    def positive_region(self, columns: Iterable[int]) -> Mask:
        """The rows whose class these columns settle."""
        return self._positive(self._keys(columns))

    def dependency(self, columns: Iterable[int]) -> float:
        return float(self.positive_region(columns).mean())

    def core(self) -> Reduct:
        """The columns that every reduct holds."""
        return tuple(
            at for at in self.columns if not self._suffices(self._without(self._whole, at))
        )

    def reducts(self, count: int, seed: int) -> list[Reduct]:
        """Up to `count` distinct ones. Columns that say little alone tend to be dropped first."""
        random, found = np.random.default_rng(seed), dict[Reduct, None]()
        worth = np.log([self._separation(column) + 1e-3 for column in self.codes])
        for tried in range(1, _TRIES * count + 1):
            spread = 0.5 + (tried - len(found) - 1) / count  # repeats call for bolder permutations
            found[self._reduct(np.argsort(worth + spread * random.gumbel(size=len(worth))))] = None
            if len(found) == count or (tried == 1 and self.core() in found):  # it is the only one
                break
        return list(found)

    def _reduct(self, order: Iterable[int]) -> Reduct:
        keys, kept = self._whole, []
        for column in order:
            if self._suffices(fewer := self._without(keys, column)):
                keys = fewer
            else:
                kept.append(int(column))
        return tuple(sorted(kept))

    def _separation(self, column: Codes) -> float:
        """The share of one class that would have to change bins to look like the other."""
        legitimate, fraud = (
            np.bincount(own, minlength=256) / max(1, len(own))
            for own in (column[~self.fraud], column[self.fraud])
        )
        return float(np.abs(legitimate - fraud).sum() / 2)

    def _suffices(self, keys: NDArray[np.uint64]) -> bool:
        # Fewer columns can only shrink the region, so its size is enough to compare.
        return bool(self._positive(keys).sum() == self._certain)

    def _positive(self, keys: NDArray[np.uint64]) -> Mask:
        lower, upper = _approximations(keys, self.fraud)
        return lower | ~upper

    def _keys(self, columns: Iterable[int]) -> NDArray[np.uint64]:
        keys = np.zeros(len(self.fraud), np.uint64)
        for column in columns:
            keys += self._numbers[column][self.codes[column]]
        return keys

    def _without(self, keys: NDArray[np.uint64], column: int) -> NDArray[np.uint64]:
        return np.asarray(keys - self._numbers[column][self.codes[column]])


def _approximations(keys: NDArray[np.uint64], members: Mask) -> tuple[Mask, Mask]:
    upper = pd.Index(keys, copy=False).isin(keys[members])
    lower = members.copy()
    lower[members] = ~pd.Index(keys[members]).isin(keys[upper & ~members])
    return lower, upper
