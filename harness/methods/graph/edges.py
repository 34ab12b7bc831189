"""Neighbour search. Each transaction is a node, with a limited number of earlier neighbours."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.history import Accounts, Floats
from harness.data.table import Matrix, Positions, RowIds
from harness.process import cores

# Row ids with the shape (rows, max neighbours). The best neighbour is first, and -1 is padding.
Neighbours = NDArray[np.int32]

MAX_CANDIDATES = 100_000  # Only this many of the latest rows in a time window are searched.
_BLOCK_SIZE = 512
_ROWS_PER_TASK = 1024


class CachedRelation:
    """Finds a row's neighbours the first time that they are needed, and caches them."""

    def __init__(self, find: Callable[[RowIds], Neighbours], row_count: int) -> None:
        self._find = find
        self._is_cached = np.zeros(row_count, bool)
        max_neighbours = find(np.arange(0)).shape[1]
        self._neighbours = np.empty((row_count, max_neighbours), np.int32)
        self.seconds = 0.0

    def __call__(self, rows: RowIds) -> Neighbours:
        uncached = rows[~self._is_cached[rows]]
        if len(uncached):
            start_time = time.perf_counter()
            self._neighbours[uncached] = self._find(uncached)
            self._is_cached[uncached] = True
            self.seconds += time.perf_counter() - start_time
        return self._neighbours.take(rows, 0)


class SimilarRows:
    """Finds the earlier rows in a time window with the highest cosine similarity.

    Ties go to the later row.
    """

    def __init__(
        self, points: Matrix, times: Floats, count: int, window: float, min_similarity: float
    ) -> None:
        self._order, self._ranks = time_order(times, len(points))
        self._times = times[self._order]
        self._count = count
        self._window = window
        self._min_similarity = min_similarity
        # The vectors are transposed, so that the search reads contiguous memory, and padded to a
        # multiple of four features, since its loop is unrolled by four.
        padded_width = (points.shape[1] + 3) // 4 * 4
        self._unit_vectors = np.zeros((padded_width, len(points)), np.float32)
        norms = np.sqrt(np.einsum("ij,ij->i", points, points)).clip(1e-30)
        for feature, values in enumerate(points.T):
            self._unit_vectors[feature] = (values / norms)[self._order]

    def __call__(self, rows: RowIds) -> Neighbours:
        neighbours = np.empty((len(rows), self._count), np.int32)
        ranks = self._ranks[rows]

        def search(positions: Positions) -> None:
            queries = ranks[positions]
            starts = self._times.searchsorted(self._times[queries] - self._window)
            starts = np.maximum(starts, queries - MAX_CANDIDATES)
            best = _most_similar(
                self._unit_vectors, queries, starts, self._count, self._min_similarity
            )
            neighbours[positions] = np.where(best < 0, -1, self._order[best])

        tasks = np.split(ranks.argsort(), range(0, len(rows), _ROWS_PER_TASK))
        with ThreadPoolExecutor(cores()) as pool:
            list(pool.map(search, tasks))
        return neighbours


class SharedAccounts:
    """Finds the latest earlier rows in which a row's account appears, in any account column."""

    def __init__(self, accounts: Accounts, times: Floats | None, count: int) -> None:
        self._order, ranks = time_order(times, len(accounts))
        self._count = count
        # A key sorts by account and then by time. It is -1 where the account is missing.
        codes = pd.factorize(accounts.ravel())[0].reshape(accounts.shape)
        self._keys = np.where(accounts == 0, -1, codes * len(ranks) + ranks[:, None])
        sorted_keys = np.sort(self._keys[self._keys >= 0])
        # A key repeats if a row has the same account in two columns.
        is_first = np.diff(sorted_keys, prepend=-1) > 0
        self._sorted_keys = np.append(sorted_keys[is_first], -1)  # Position -1 means no row.

    def __call__(self, rows: RowIds, column: int) -> Neighbours:
        row_count = len(self._order)
        keys = self._keys[rows, column]
        positions = self._sorted_keys[:-1].searchsorted(keys)
        earlier_positions = positions[:, None] - 1 - np.arange(self._count)
        earlier_keys = self._sorted_keys[earlier_positions.clip(-1)]
        account_starts = keys - keys % row_count
        is_same_account = (earlier_keys >= account_starts[:, None]) & (keys >= 0)[:, None]
        return np.where(is_same_account, self._order[earlier_keys % row_count], -1).astype(np.int32)


def time_order(times: Floats | None, count: int) -> tuple[RowIds, RowIds]:
    """Return the row ids sorted by time, and each row's rank. The file's order breaks ties."""
    order = np.arange(count) if times is None else np.argsort(times, kind="stable")
    ranks = np.empty(count, np.int64)
    ranks[order] = np.arange(count)
    return order, ranks


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _most_similar(
    unit_vectors: Matrix, queries: RowIds, starts: RowIds, count: int, min_similarity: float
) -> RowIds:
    """Search backwards from each query to its start. All rows are identified by their time rank."""
    best = np.full((len(queries), count), -1, np.int64)
    best_cosines = np.empty(count, np.float32)
    cosines = np.empty(_BLOCK_SIZE, np.float32)
    for index, query in enumerate(queries):
        best_cosines[:] = min_similarity
        for stop in range(query, starts[index], -_BLOCK_SIZE):
            start = max(starts[index], stop - _BLOCK_SIZE)
            size = stop - start
            cosines[:] = 0
            for feature in range(0, len(unit_vectors), 4):
                q0, q1, q2, q3 = unit_vectors[feature : feature + 4, query]
                x0 = unit_vectors[feature, start:stop]
                x1 = unit_vectors[feature + 1, start:stop]
                x2 = unit_vectors[feature + 2, start:stop]
                x3 = unit_vectors[feature + 3, start:stop]
                for i in range(size):
                    cosines[i] += (q0 * x0[i] + q1 * x1[i]) + (q2 * x2[i] + q3 * x3[i])

            # This count is vectorised, and lets most blocks skip the insertion sort below.
            cutoff = best_cosines[-1]
            better_count = 0
            for i in range(size):
                better_count += cosines[i] > cutoff
            if not better_count:
                continue
            for i in range(size - 1, -1, -1):
                if cosines[i] > best_cosines[-1]:
                    slot = count - 1
                    while slot and cosines[i] > best_cosines[slot - 1]:
                        best_cosines[slot] = best_cosines[slot - 1]
                        best[index, slot] = best[index, slot - 1]
                        slot -= 1
                    best_cosines[slot] = cosines[i]
                    best[index, slot] = start + i
    return best


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def aggregate(
    points: Matrix, columns: Positions, times: Floats, rows: RowIds, neighbours: Neighbours
) -> Matrix:
    """Compute features that summarise each row's neighbours.

    The first four are their number, their maximum and minimum age, and their minimum L1 distance.
    Then come their mean in each column, and their minimum absolute difference from the row in each.
    """
    width = len(columns)
    means_start = 4
    differences_start = means_start + width
    result = np.full((len(rows), differences_start + width), np.nan, np.float32)
    for index, row in enumerate(rows):
        features = result[index]
        count = 0
        for neighbour in neighbours[index]:
            if neighbour < 0:
                break
            if not count:  # A row without neighbours keeps its NaNs.
                features[1] = -np.inf
                features[2:] = np.inf
                features[means_start:differences_start] = 0
            count += 1
            age = times[row] - times[neighbour]
            distance = np.float32(0)
            for offset, column in enumerate(columns):
                difference = abs(points[neighbour, column] - points[row, column])
                distance += difference
                features[means_start + offset] += points[neighbour, column]
                slot = differences_start + offset
                features[slot] = min(features[slot], difference)
            features[1] = max(features[1], age)
            features[2] = min(features[2], age)
            features[3] = min(features[3], distance)
        features[0] = count
        features[means_start:differences_start] /= max(1, count)
        if np.isinf(features[1]):  # The row's time is missing.
            features[1:3] = np.nan
    return result
