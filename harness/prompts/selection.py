"""Chooses what goes into a prompt: feature selection, windows of shots and nearest neighbours."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.table import Labels, Positions, Rows


def informative_columns(rows: Rows, labels: Labels, count: int) -> list[str]:
    """Return the `count` columns most associated with the label, in the table's order.

    Earlier columns win ties, and are also chosen if there are no labels.
    """
    z_scores = [_association_z_score(rows[key], labels) if len(labels) else 0.0 for key in rows]
    best = np.argsort(-np.array(z_scores), kind="stable")[:count]
    return list(rows.columns[np.sort(best)])


def _association_z_score(values: pd.Series, labels: Labels) -> float:
    """Test for independence, as a z-score that is comparable for numbers and categories."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        groups = pd.Series(labels).groupby(values.cat.codes.to_numpy())
        r_squared = (
            (groups.size() * (groups.mean() - labels.mean()) ** 2).sum()
            / labels.var()
            / len(labels)
        )
        degrees_of_freedom = groups.ngroups - 1
        if groups.ngroups == len(labels):  # one category per row would fit any labels
            return -np.inf
    else:
        ranks = values.rank(na_option="top").to_numpy()
        degrees_of_freedom = int(ranks.std() > 0)
        r_squared = np.corrcoef(ranks, labels)[0, 1] ** 2 if degrees_of_freedom else 0
    if not degrees_of_freedom:
        return -np.inf
    chi_squared = (len(labels) - 1) * r_squared
    # The Wilson-Hilferty transformation makes a chi-squared statistic approximately normal.
    variance = 2 / (9 * degrees_of_freedom)
    return float((np.cbrt(chi_squared / degrees_of_freedom) - 1 + variance) / np.sqrt(variance))


def balanced_windows(labels: Labels, count: int) -> list[Positions]:
    """Split the shots into `count` windows, round-robin within each class and in order."""
    window_of_shot = pd.Series(labels).groupby(labels).cumcount().to_numpy() % count
    return [np.flatnonzero(window_of_shot == window) for window in range(count)]


class Neighbours:
    """Nearest-neighbour search over numeric and categorical columns.

    The distance is a sum over columns. A numeric column adds the difference between the two
    quantile ranks, and a categorical column adds 1 if the categories differ.
    """

    def __init__(self, rows: Rows, labels: Labels) -> None:
        self._classes = [np.flatnonzero(labels == label) for label in (0, 1)]
        self._sorted_values = {
            key: np.sort(rows[key].dropna()) for key in rows.select_dtypes(exclude="category")
        }
        self._categories = {key: rows[key].cat.categories for key in rows.select_dtypes("category")}
        self._points = self._encode(rows)

    def nearest(self, row: Rows, count: int) -> Positions:
        """Return the positions of the `count` nearest rows, the nearest last.

        Half come from each class, because frauds are too rare to be among the nearest otherwise.
        """
        distance = self.distances(row)
        positions = np.concatenate(
            [_nearest_members(distance, members, count // 2) for members in self._classes]
        )
        return positions[np.lexsort((positions, -distance[positions]))]

    def distances(self, row: Rows) -> NDArray[np.float32]:
        """Return the distance from one row to each indexed row."""
        distance = np.zeros(self._points.shape[1], np.float32)
        for column, row_value in zip(self._points, self._encode(row), strict=True):
            distance += np.minimum(1, np.abs(column - row_value))
        return distance

    def _encode(self, rows: Rows) -> NDArray[np.float32]:
        columns = []
        for key in rows:
            ordered = self._sorted_values.get(str(key))
            if ordered is None:
                present_codes = self._categories[key].get_indexer(
                    pd.Index(rows[key].dropna(), dtype="str")
                )
                codes = np.full(len(rows), -2)  # -2 is a missing value, -1 an unseen category
                codes[rows[key].notna()] = present_codes
                columns.append(codes)
                continue
            values = rows[key].to_numpy()
            doubled_rank = ordered.searchsorted(values) + ordered.searchsorted(values, "right")
            columns.append(np.where(rows[key].isna(), -1, doubled_rank / max(1, 2 * len(ordered))))
        return np.array(columns, np.float32)


def _nearest_members(distance: NDArray[np.float32], members: Positions, count: int) -> Positions:
    distances = distance[members]
    candidates = np.flatnonzero(distances <= np.partition(distances, count - 1)[count - 1])
    return members[candidates[np.argsort(distances[candidates], kind="stable")[:count]]]
