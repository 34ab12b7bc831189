"""Transactions as nodes, each with a bounded number of edges from earlier ones."""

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

Neighbours = NDArray[np.int32]  # (rows, most neighbours) row ids, the best first, then -1

MOST_CANDIDATES = 100_000  # of a row's window, the latest ones
_BLOCK = 512
_ROWS_A_TASK = 1024


class Remembered:
    """A row's neighbours are found when they are first asked for."""

    def __init__(self, find: Callable[[RowIds], Neighbours], rows: int) -> None:
        self._find, self._known, self.seconds = find, np.zeros(rows, bool), 0.0
        self._found = np.empty((rows, find(np.arange(0)).shape[1]), np.int32)

    def __call__(self, rows: RowIds) -> Neighbours:
        if len(new := rows[~self._known[rows]]):
            began = time.perf_counter()
            self._found[new], self._known[new] = self._find(new), True
            self.seconds += time.perf_counter() - began
        return self._found.take(rows, 0)


class SimilarRows:
    """The most similar earlier rows within a window of time. Among equals the later one wins."""

    def __init__(
        self, points: Matrix, times: Floats, count: int, window: float, least: float
    ) -> None:
        self._order, self._rank = in_time_order(times, len(points))
        self._times, self._window, self._least = times[self._order], window, least
        # A column at a time, in fours, so that the search runs along memory.
        self._units = np.zeros((-(-points.shape[1] // 4) * 4, len(points)), np.float32)
        lengths = np.sqrt(np.einsum("ij,ij->i", points, points)).clip(1e-30)
        for column, own in enumerate(points.T):
            self._units[column] = (own / lengths)[self._order]
        self._count = count

    def __call__(self, rows: RowIds) -> Neighbours:
        found, ranks = np.empty((len(rows), self._count), np.int32), self._rank[rows]

        def search(places: Positions) -> None:
            asked = ranks[places]
            starts = self._times.searchsorted(self._times[asked] - self._window)
            starts = np.maximum(starts, asked - MOST_CANDIDATES)
            best = _most_similar(self._units, asked, starts, self._count, self._least)
            found[places] = np.where(best < 0, -1, self._order[best])

        with ThreadPoolExecutor(cores()) as pool:
            list(pool.map(search, np.split(ranks.argsort(), range(0, len(rows), _ROWS_A_TASK))))
        return found


class SharedAccounts:
    """The latest earlier rows in which one of a row's accounts appears, in whichever column."""

    def __init__(self, accounts: Accounts, times: Floats | None, count: int) -> None:
        self._order, rank = in_time_order(times, len(accounts))
        codes = pd.factorize(accounts.ravel())[0].reshape(accounts.shape)
        self._keys = np.where(accounts == 0, -1, codes * len(rank) + rank[:, None])
        ordered = np.sort(self._keys[self._keys >= 0])
        once = np.diff(ordered, prepend=-1) > 0  # a row may pay its own account
        self._ordered, self._count = np.append(ordered[once], -1), count

    def __call__(self, rows: RowIds, column: int) -> Neighbours:
        keys = self._keys[rows, column]
        places = self._ordered[:-1].searchsorted(keys)[:, None] - 1 - np.arange(self._count)
        earlier = self._ordered[places.clip(-1)]
        first = keys - keys % len(self._order)
        same = (earlier >= first[:, None]) & (keys >= 0)[:, None]
        return np.where(same, self._order[earlier % len(self._order)], -1).astype(np.int32)


def in_time_order(times: Floats | None, count: int) -> tuple[RowIds, RowIds]:
    """The rows from first to last, and each row's place among them. File order breaks ties."""
    order = np.arange(count) if times is None else np.argsort(times, kind="stable")
    rank = np.empty(count, np.int64)
    rank[order] = np.arange(count)
    return order, rank


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _most_similar(units: Matrix, asked: RowIds, starts: RowIds, count: int, least: float) -> RowIds:
    best = np.full((len(asked), count), -1, np.int64)
    cosines, sums = np.empty(count, np.float32), np.empty(_BLOCK, np.float32)
    for at, row in enumerate(asked):
        cosines[:] = least
        for stop in range(row, starts[at], -_BLOCK):
            start = max(starts[at], stop - _BLOCK)
            size = stop - start
            sums[:] = 0
            for first in range(0, len(units), 4):
                p, q, r, s = units[first : first + 4, row]
                a, b = units[first, start:stop], units[first + 1, start:stop]
                c, d = units[first + 2, start:stop], units[first + 3, start:stop]
                for other in range(size):
                    sums[other] += (p * a[other] + q * b[other]) + (r * c[other] + s * d[other])
            floor, better = cosines[-1], 0
            for other in range(size):
                better += sums[other] > floor
            for other in range(size - 1 if better else -1, -1, -1):
                if sums[other] > cosines[-1]:
                    place = count - 1
                    while place and sums[other] > cosines[place - 1]:
                        cosines[place], best[at, place] = cosines[place - 1], best[at, place - 1]
                        place -= 1
                    cosines[place], best[at, place] = sums[other], start + other
    return best


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def aggregate(
    points: Matrix, columns: Positions, times: Floats, rows: RowIds, neighbours: Neighbours
) -> Matrix:
    """Of each row's neighbours: their number, greatest and least age, and least distance.

    Then their mean in each column, and the least gap in each to the row's own value.
    """
    width = len(columns)
    found = np.full((len(rows), 4 + 2 * width), np.nan, np.float32)
    for at, row in enumerate(rows):
        own, count = found[at], 0
        for other in neighbours[at]:
            if other < 0:
                break
            if not count:
                own[1], own[2:], own[4 : 4 + width] = -np.inf, np.inf, 0
            count, age, distance = count + 1, times[row] - times[other], np.float32(0)
            for place, column in enumerate(columns):
                gap = abs(points[other, column] - points[row, column])
                distance += gap
                own[4 + place] += points[other, column]
                own[4 + width + place] = min(own[4 + width + place], gap)
            own[1], own[2], own[3] = max(own[1], age), min(own[2], age), min(own[3], distance)
        own[0] = count
        own[4 : 4 + width] /= max(1, count)
        if np.isinf(own[1]):  # its time is unknown
            own[1:3] = np.nan
    return found
