"""Choosing what goes into a prompt: the most informative columns, windows and nearest rows."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.table import Labels, Positions, Rows


def informative_columns(rows: Rows, labels: Labels, count: int) -> list[str]:
    """In the table's order. Without labels, or among equals, earlier columns win."""
    evidence = [_evidence(rows[key], labels) if len(labels) else 0.0 for key in rows]
    best = np.argsort(-np.array(evidence), kind="stable")[:count]
    return list(rows.columns[np.sort(best)])


def _evidence(values: pd.Series, labels: Labels) -> float:
    """A test of independence as a normal score, so that numbers and categories compare fairly."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        groups = pd.Series(labels).groupby(values.cat.codes.to_numpy())
        explained = (
            (groups.size() * (groups.mean() - labels.mean()) ** 2).sum()
            / labels.var()
            / len(labels)
        )
        freedom = groups.ngroups - 1
        if groups.ngroups == len(labels):  # a category for each row explains any labels
            return -np.inf
    else:
        ranks = values.rank(na_option="top").to_numpy()
        freedom = int(ranks.std() > 0)
        explained = np.corrcoef(ranks, labels)[0, 1] ** 2 if freedom else 0
    if not freedom:
        return -np.inf
    chi_squared, spread = (len(labels) - 1) * explained, 2 / (9 * freedom)
    return float((np.cbrt(chi_squared / freedom) - 1 + spread) / np.sqrt(spread))  # Wilson-Hilferty


def balanced_windows(labels: Labels, count: int) -> list[Positions]:
    """Deal each class out in turn. A window keeps the shots' order."""
    turn = pd.Series(labels).groupby(labels).cumcount().to_numpy() % count
    return [np.flatnonzero(turn == window) for window in range(count)]


class Neighbours:
    """Distance adds, for each column, the gap between quantiles, or 1 for another category."""

    def __init__(self, rows: Rows, labels: Labels) -> None:
        self._classes = [np.flatnonzero(labels == label) for label in (0, 1)]
        self._ordered = {
            key: np.sort(rows[key].dropna()) for key in rows.select_dtypes(exclude="category")
        }
        self._words = {key: rows[key].cat.categories for key in rows.select_dtypes("category")}
        self._points = self._place(rows)

    def nearest(self, row: Rows, count: int) -> Positions:
        """Half from each class, since frauds are too rare to turn up unasked. The nearest last."""
        distance = self.distances(row)
        places = np.concatenate(
            [_smallest(distance, members, count // 2) for members in self._classes]
        )
        return places[np.lexsort((places, -distance[places]))]

    def distances(self, row: Rows) -> NDArray[np.float32]:
        distance = np.zeros(self._points.shape[1], np.float32)
        for column, own in zip(self._points, self._place(row), strict=True):
            distance += np.minimum(1, np.abs(column - own))
        return distance

    def _place(self, rows: Rows) -> NDArray[np.float32]:
        columns = []
        for key in rows:
            if (ordered := self._ordered.get(str(key))) is None:
                known = self._words[key].get_indexer(pd.Index(rows[key].dropna(), dtype="str"))
                codes = np.full(len(rows), -2)  # missing; a word that it has not met is -1
                codes[rows[key].notna()] = known
                columns.append(codes)
                continue
            values = rows[key].to_numpy()
            middle = ordered.searchsorted(values) + ordered.searchsorted(values, "right")
            columns.append(np.where(rows[key].isna(), -1, middle / max(1, 2 * len(ordered))))
        return np.array(columns, np.float32)


def _smallest(distance: NDArray[np.float32], members: Positions, count: int) -> Positions:
    own = distance[members]
    close = np.flatnonzero(own <= np.partition(own, count - 1)[count - 1])
    return members[close[np.argsort(own[close], kind="stable")[:count]]]
