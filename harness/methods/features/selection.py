"""Feature selection: views that keep some of `raw`'s features, chosen on the training rows."""

import math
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
from harness.methods.features.raw import Raw
from harness.methods.features.rough_sets import DecisionTable, discretise
from harness.methods.features.scaling import MatrixScaler
from harness.methods.step import Context, View, installed_version
from harness.store.cache import Arrays
from harness.store.records import digest_of
from harness.store.state import State

_DEFAULT_COUNT = 10
_MAX_ROWS_PER_CLASS = 2000
_FORWARD_CANDIDATES = 40  # Forward selection tries this many features, or twice its count if more.


class CountSettings(Strict):
    count: int | None = Field(
        default=None,
        ge=1,
        description=f"This many features are kept. By default it is {_DEFAULT_COUNT}, or half of"
        " the features if that is fewer.",
    )


class RoughSettings(Strict):
    bins: int = Field(
        default=4,
        ge=2,
        le=254,
        description="To find reducts, each feature is discretised into at most this many bins.",
    )


class Selection(View):
    """The base class of feature selectors. The choice of features is cached."""

    version = 2
    reads_private = True

    def fit(self, rows: Rows, labels: Labels, context: Context) -> Rows:
        self.raw = Raw()
        matrix = self.raw.fit(rows, labels, context)
        digest = digest_of(rows.index.to_numpy(), labels)
        seed = context.seed if self.uses_seed(len(rows)) else None
        key = [self.cache_name, self.version, self.identity(context.task), digest, seed]
        key += [Raw.version, list(matrix.columns)]

        def choose() -> Arrays:
            return {"columns": self.choose(matrix.to_numpy(), labels, context.seed).copy()}

        self.columns: list[int] = context.cache.arrays(key, choose)["columns"].tolist()
        return matrix.take(self.columns, axis=1)

    def apply(self, rows: Rows, context: Context) -> Rows:
        return self.raw.apply(rows, context).take(self.columns, axis=1)

    def private_inputs(self) -> list[str]:
        return self.raw.private_inputs()

    def save(self, context: Context) -> State:
        return self.raw.save(context) | {"columns": self.columns}

    def load(self, state: State, context: Context) -> None:
        self.raw = Raw()
        self.raw.load(state, context)
        self.columns = state["columns"]

    @abstractmethod
    def choose(self, matrix: Matrix, labels: Labels, seed: int) -> Positions:
        """Return the positions of the features to keep."""


class RoughSet(Selection):
    """Feature selection that keeps one rough-set reduct of the raw features."""

    cache_name = "RoughSet"
    Settings = RoughSettings

    def choose(self, matrix: Matrix, labels: Labels, seed: int) -> Positions:
        reducts = find_reducts(matrix, labels, self.settings.bins, count=1, seed=seed)
        return np.array(reducts[0], np.intp)


def find_reducts(
    matrix: Matrix, labels: Labels, bins: int, count: int, seed: int
) -> list[tuple[int, ...]]:
    """Discretise the features, and return up to `count` reducts as column positions."""
    reducts = DecisionTable(discretise(matrix, labels, bins), labels).reducts(count, seed)
    if not reducts[0]:
        raise CellError(
            "After discretisation, the features do not determine the label of any row. Raise the"
            " bins setting."
        )
    return reducts


class CountSelection(Selection):
    """Keeps the `count` best features, judged after scaling and on a sample of each class."""

    Settings = CountSettings

    def uses_seed(self, shots: Any) -> bool:
        return False

    def identity(self, task: Task) -> Any:
        return [super().identity(task), installed_version("scikit-learn")]

    def choose(self, matrix: Matrix, labels: Labels, seed: int) -> Positions:
        width = matrix.shape[1]
        count = self.settings.count or min(_DEFAULT_COUNT, math.ceil(width / 2))
        if count >= width:
            return np.arange(width)
        sample = sample_each_class(labels, _MAX_ROWS_PER_CLASS)
        scaler = MatrixScaler.of(matrix[sample])
        # The slice leaves out the scaler's missing-value indicators.
        scaled = scaler(matrix[sample])[:, :width].astype(np.float64)
        with warnings.catch_warnings(action="ignore"):  # A constant feature simply ranks last.
            return np.sort(self.best_features(scaled, labels[sample], count))

    @abstractmethod
    def best_features(self, matrix: Any, labels: Labels, count: int) -> Positions:
        """Return the positions of the `count` best features, in any order."""


class ChiSquared(CountSelection):
    """Feature selection by a chi-squared test on each raw feature's deciles."""

    cache_name = "ChiSquared"

    def best_features(self, matrix: Any, labels: Labels, count: int) -> Positions:
        from sklearn.feature_selection import chi2
        from sklearn.preprocessing import OneHotEncoder

        # The test needs counts, so each feature is binned at its deciles. Its minimum gets a
        # separate bin.
        deciles = np.quantile(matrix, np.linspace(0, 1, 11)[1:-1], axis=0)
        bins = (matrix[None] > deciles[:, None]).sum(0) + (matrix > matrix.min(0))
        encoder = OneHotEncoder().fit(bins)
        bin_statistics, _ = chi2(encoder.transform(bins), labels)
        bins_per_feature = [len(categories) for categories in encoder.categories_]
        feature_of_bin = np.arange(matrix.shape[1]).repeat(bins_per_feature)
        return _top_positions(np.bincount(feature_of_bin, weights=bin_statistics), count)


class Pearson(CountSelection):
    """Feature selection by each raw feature's correlation with the label."""

    cache_name = "Pearson"

    def best_features(self, matrix: Any, labels: Labels, count: int) -> Positions:
        return _most_correlated(matrix, labels, count)


class Forward(CountSelection):
    """Forward selection of raw features with a logistic regression."""

    cache_name = "Forward"

    def best_features(self, matrix: Any, labels: Labels, count: int) -> Positions:
        from sklearn.feature_selection import SequentialFeatureSelector

        smaller_class_size = int(np.bincount(labels).min())
        folds = min(3, smaller_class_size)
        if folds < 2:
            raise CellError("Forward selection needs two rows of each class. Use 4 shots or more.")
        candidates = _most_correlated(matrix, labels, max(_FORWARD_CANDIDATES, 2 * count))
        selector = SequentialFeatureSelector(
            _make_logistic_regression(),
            n_features_to_select=count,
            scoring="neg_log_loss",
            cv=folds,
        )
        selector.fit(matrix[:, candidates], labels)
        return np.asarray(candidates[selector.get_support()])


class Elimination(CountSelection):
    """Recursive feature elimination with a logistic regression."""

    cache_name = "Elimination"

    def best_features(self, matrix: Any, labels: Labels, count: int) -> Positions:
        from sklearn.feature_selection import RFE

        step = matrix.shape[1] // 50 + 1  # This keeps the number of fits to about 50 at most.
        selector = RFE(_make_logistic_regression(), n_features_to_select=count, step=step)
        return np.asarray(selector.fit(matrix, labels).get_support(indices=True))


def _make_logistic_regression() -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(solver="liblinear", random_state=0)


def _most_correlated(matrix: Any, labels: Labels, count: int) -> Positions:
    from sklearn.feature_selection import r_regression

    return _top_positions(np.abs(r_regression(matrix, labels)), count)


def _top_positions(scores: Any, count: int) -> Positions:
    return np.argsort(-np.nan_to_num(scores), kind="stable")[:count]
