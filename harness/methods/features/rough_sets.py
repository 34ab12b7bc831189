"""Rough set theory, which finds the sets of features that are enough to separate the classes.

docs/rough-sets.md explains the terms. Rows are grouped by hash, and never compared in pairs.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.split import sample_each_class
from harness.data.table import Labels, Matrix
from harness.process import cores

Codes = NDArray[np.uint8]  # Bin numbers, with the shape (columns, rows).
Mask = NDArray[np.bool_]
Reduct = tuple[int, ...]  # Column positions, in ascending order.

_ATTEMPTS_PER_REDUCT = 20  # Each attempt drops the columns in another random order.
_MAX_ROWS_PER_CLASS = 50_000  # The bin edges are found on a sample of this size.


def discretise(matrix: Matrix, labels: Labels, bins: int) -> Codes:
    """Bin each column at the edges that most reduce the label's entropy, with balanced classes.

    Missing values get a separate bin.
    """
    from sklearn.tree import DecisionTreeClassifier

    sample = sample_each_class(labels, _MAX_ROWS_PER_CLASS)

    def bin_column(values: Matrix) -> Codes:
        edges = np.empty(0)
        not_missing = sample[~np.isnan(values[sample])]
        if len(not_missing):
            tree = DecisionTreeClassifier(
                criterion="entropy", max_leaf_nodes=bins, class_weight="balanced", random_state=0
            ).fit(values[not_missing, None], labels[not_missing])
            edges = np.sort(tree.tree_.threshold[tree.tree_.feature >= 0])
        return np.where(np.isnan(values), bins, edges.searchsorted(values)).astype(np.uint8)

    with ThreadPoolExecutor(cores()) as pool:
        return np.array(list(pool.map(bin_column, matrix.T)))


class DecisionTable:
    """Binned features and their labels, with the rough set operations on them.

    A row's hash is the sum of a random 64-bit number for each of its values. Dropping a column is
    therefore one subtraction, however many columns remain.
    """

    def __init__(self, codes: Codes, labels: Labels) -> None:
        self.codes = codes
        self.fraud = labels == 1
        self.columns = range(len(codes))
        random = np.random.default_rng(0)
        self._value_hashes = random.integers(2**64, size=(len(codes), 256), dtype="u8")
        self._full_hashes = self._hash_rows(self.columns)
        self._full_region_size = self._positive_region(self._full_hashes).sum()

    def classes(self, columns: Iterable[int]) -> NDArray[np.intp]:
        """Number the indiscernibility classes: rows that agree in these columns share a number."""
        return pd.factorize(self._hash_rows(columns))[0]

    def approximations(self, columns: Iterable[int], members: Mask) -> tuple[Mask, Mask]:
        """Return a set's lower and upper approximations: the rows surely and possibly in it."""
        return _approximations(self._hash_rows(columns), members)

    def positive_region(self, columns: Iterable[int]) -> Mask:
        """Return the rows whose label these columns determine."""
        return self._positive_region(self._hash_rows(columns))

    def dependency(self, columns: Iterable[int]) -> float:
        """Return the share of the rows that are in the positive region."""
        return float(self.positive_region(columns).mean())

    def core(self) -> Reduct:
        """Return the columns that are in every reduct."""
        return tuple(
            column
            for column in self.columns
            if not self._keeps_positive_region(self._drop_column(self._full_hashes, column))
        )

    def reducts(self, count: int, seed: int) -> list[Reduct]:
        """Find up to `count` distinct reducts, by dropping columns in random orders.

        A column that separates the classes poorly by itself tends to be dropped first.
        """
        random = np.random.default_rng(seed)
        relevance = np.log([self._class_separation(column) + 1e-3 for column in self.codes])
        reducts: dict[Reduct, None] = {}  # A dict serves as an ordered set.
        for attempt in range(_ATTEMPTS_PER_REDUCT * count):
            duplicates = attempt - len(reducts)
            noise_scale = 0.5 + duplicates / count  # Duplicates call for more random orders.
            order = np.argsort(relevance + noise_scale * random.gumbel(size=len(relevance)))
            reducts[self._find_reduct(order)] = None
            if len(reducts) == count:
                break
            if attempt == 0 and self.core() in reducts:  # The core is then the only reduct.
                break
        return list(reducts)

    def _find_reduct(self, order: Iterable[int]) -> Reduct:
        """Drop the columns in this order, except those that the positive region needs."""
        hashes = self._full_hashes
        kept = []
        for column in order:
            without_column = self._drop_column(hashes, column)
            if self._keeps_positive_region(without_column):
                hashes = without_column
            else:
                kept.append(int(column))
        return tuple(sorted(kept))

    def _class_separation(self, column: Codes) -> float:
        """Return the total variation distance between the two classes' histograms of a column."""
        legitimate, fraud = (
            np.bincount(codes, minlength=256) / max(1, len(codes))
            for codes in (column[~self.fraud], column[self.fraud])
        )
        return float(np.abs(legitimate - fraud).sum() / 2)

    def _keeps_positive_region(self, hashes: NDArray[np.uint64]) -> bool:
        # Dropping columns can only shrink the region, so it is enough to compare sizes.
        return bool(self._positive_region(hashes).sum() == self._full_region_size)

    def _positive_region(self, hashes: NDArray[np.uint64]) -> Mask:
        lower, upper = _approximations(hashes, self.fraud)
        return lower | ~upper

    def _hash_rows(self, columns: Iterable[int]) -> NDArray[np.uint64]:
        hashes = np.zeros(len(self.fraud), np.uint64)
        for column in columns:
            hashes += self._value_hashes[column][self.codes[column]]
        return hashes

    def _drop_column(self, hashes: NDArray[np.uint64], column: int) -> NDArray[np.uint64]:
        return np.asarray(hashes - self._value_hashes[column][self.codes[column]])


def _approximations(hashes: NDArray[np.uint64], members: Mask) -> tuple[Mask, Mask]:
    upper = pd.Index(hashes, copy=False).isin(hashes[members])
    lower = members.copy()
    lower[members] = ~pd.Index(hashes[members]).isin(hashes[upper & ~members])
    return lower, upper
