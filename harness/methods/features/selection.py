"""Some of `raw`'s columns, chosen on the training rows."""

import hashlib
import json
import time
import warnings
from abc import abstractmethod
from typing import Any

import numpy as np
from pydantic import Field

from harness.data.split import sample_each_class
from harness.data.table import Labels, Matrix, Positions, Rows
from harness.data.task import Task
from harness.errors import CellError
from harness.files import Strict
from harness.methods.features.raw import ColumnEncoder
from harness.methods.features.rough_sets import DecisionTable, discretise
from harness.methods.features.scaling import MatrixScaler
from harness.methods.step import Context, View, installed_version

_USUAL_COUNT = 10
_MOST_ROWS_OF_A_CLASS = 2000
_MOST_FOR_FORWARD = 40  # columns


class CountSettings(Strict):
    count: int | None = Field(default=None, ge=1)


class RoughSettings(Strict):
    bins: int = Field(default=4, ge=2, le=254)


class Selection(View):
    kept = ("encoding", "columns")

    def fit(self, rows: Rows, labels: Labels, context: Context) -> Rows:
        self.encoding = ColumnEncoder.of(context.unlabelled)
        matrix = self.encoding(rows)
        digest = hashlib.sha256(rows.index.to_numpy().tobytes() + labels.tobytes()).hexdigest()
        seed = context.seed if self.uses_seed(len(rows)) else None
        key = [self.cache_name, self.version, self.identity(context.task), digest, seed]
        slot = context.cache.slot(key, "selection.json")
        if stored := slot.parsed(json.loads):
            context.cache.cost.stored_seconds += stored["seconds"]
        else:
            began = time.perf_counter()
            columns = self.choose(matrix.to_numpy(), labels, context.seed).tolist()
            stored = {"columns": columns, "seconds": time.perf_counter() - began}
            slot.write(json.dumps(stored).encode())
        self.columns: list[int] = stored["columns"]
        return matrix.take(self.columns, axis=1)

    def apply(self, rows: Rows, context: Context) -> Rows:
        return self.encoding(rows).take(self.columns, axis=1)

    @abstractmethod
    def choose(self, matrix: Matrix, labels: Labels, seed: int) -> Positions: ...


class RoughSet(Selection):
    cache_name = "RoughSet"
    Settings = RoughSettings

    def choose(self, matrix: Matrix, labels: Labels, seed: int) -> Positions:
        return np.array(find_reducts(matrix, labels, self.settings.bins, 1, seed)[0], np.intp)


def find_reducts(
    matrix: Matrix, labels: Labels, bins: int, count: int, seed: int
) -> list[tuple[int, ...]]:
    reducts = DecisionTable(discretise(matrix, labels, bins), labels).reducts(count, seed)
    if not reducts[0]:
        raise CellError("Once cut into bins, the columns settle no row's class. Raise bins.")
    return reducts


class Ranked(Selection):
    """By one of scikit-learn's selectors, on scaled columns and a sample of each class."""

    Settings = CountSettings

    def uses_seed(self, shots: Any) -> bool:
        return False

    def identity(self, task: Task) -> Any:
        return [super().identity(task), installed_version("scikit-learn")]

    def choose(self, matrix: Matrix, labels: Labels, seed: int) -> Positions:
        width = matrix.shape[1]
        if (count := self.settings.count or min(_USUAL_COUNT, -(-width // 2))) >= width:
            return np.arange(width)
        sample = sample_each_class(labels, _MOST_ROWS_OF_A_CLASS)
        scaled = MatrixScaler.of(matrix[sample])(matrix[sample])[:, :width].astype(np.float64)
        with warnings.catch_warnings(action="ignore"):  # a constant column ranks last, unsaid
            return np.sort(self.best(scaled, labels[sample], count))

    @abstractmethod
    def best(self, matrix: Any, labels: Labels, count: int) -> Positions: ...


class ChiSquared(Ranked):
    cache_name = "ChiSquared"

    def best(self, matrix: Any, labels: Labels, count: int) -> Positions:
        from sklearn.feature_selection import chi2
        from sklearn.preprocessing import OneHotEncoder

        # The test counts rows, so it gets each column's bins and not its values.
        cuts = np.quantile(matrix, np.linspace(0, 1, 11)[1:-1], axis=0)
        bins = (matrix[None] > cuts[:, None]).sum(0) + (matrix > matrix.min(0))
        encoder = OneHotEncoder().fit(bins)
        owners = np.arange(matrix.shape[1]).repeat([len(own) for own in encoder.categories_])
        return _highest(np.bincount(owners, chi2(encoder.transform(bins), labels)[0]), count)


class Pearson(Ranked):
    cache_name = "Pearson"

    def best(self, matrix: Any, labels: Labels, count: int) -> Positions:
        return _most_correlated(matrix, labels, count)


class Forward(Ranked):
    cache_name = "Forward"

    def best(self, matrix: Any, labels: Labels, count: int) -> Positions:
        from sklearn.feature_selection import SequentialFeatureSelector

        if (folds := min(3, int(np.bincount(labels).min()))) < 2:
            raise CellError("Forward selection needs two rows of each class. Use 4 shots or more.")
        tried = _most_correlated(matrix, labels, max(_MOST_FOR_FORWARD, 2 * count))
        selector = SequentialFeatureSelector(
            _judge(), n_features_to_select=count, scoring="neg_log_loss", cv=folds
        )
        return np.asarray(tried[selector.fit(matrix[:, tried], labels).get_support()])


class Elimination(Ranked):
    cache_name = "Elimination"

    def best(self, matrix: Any, labels: Labels, count: int) -> Positions:
        from sklearn.feature_selection import RFE

        selector = RFE(_judge(), n_features_to_select=count, step=matrix.shape[1] // 50 + 1)
        return np.asarray(selector.fit(matrix, labels).get_support(indices=True))


def _judge() -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(solver="liblinear", random_state=0)


def _most_correlated(matrix: Any, labels: Labels, count: int) -> Positions:
    from sklearn.feature_selection import r_regression

    return _highest(np.abs(r_regression(matrix, labels)), count)


def _highest(worth: Any, count: int) -> Positions:
    return np.argsort(-np.nan_to_num(worth), kind="stable")[:count]
