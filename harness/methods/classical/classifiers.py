"""scikit-learn's plain classifiers, on scaled columns."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from harness.data.table import Labels, Matrix, Rows
from harness.data.task import Task
from harness.files import Strict
from harness.methods.features.scaling import FeatureScaler
from harness.methods.step import Context, Learner, Scores, in_blocks, installed_version

_MOST_EXACT_KERNEL_ROWS = 5000
_LANDMARKS = 300


class PenaltySettings(Strict):
    c: float = Field(default=1.0, gt=0)


class KnnSettings(Strict):
    k: int | None = Field(default=None, ge=1)


class DecisionTreeSettings(Strict):
    max_depth: int | None = Field(default=None, ge=1)
    min_samples_leaf: int | None = Field(default=None, ge=1)


class MlpSettings(Strict):
    hidden: int = Field(default=64, ge=1)


class Classifier(Learner):
    isolated = True
    kept = ("scaler", "model")
    saved_as: ClassVar = {"scaler": "observe"}

    def identity(self, task: Task) -> Any:
        return [super().identity(task), installed_version("scikit-learn")]

    def start(self) -> None:
        import_module("sklearn.linear_model")

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        from sklearn.exceptions import ConvergenceWarning
        from threadpoolctl import threadpool_limits

        self.scaler, model = FeatureScaler.of(rows), self.untrained(len(rows), context.seed)
        # Threads move the last digits, training magnifies that, and workers have fewer threads.
        with (
            threadpool_limits(1),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            self.model = model.fit(self.scaler(rows), labels)

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        yield in_blocks(rows, lambda block: self.log_odds(self.scaler(block)))

    @abstractmethod
    def untrained(self, rows: int, seed: int) -> Any: ...

    def log_odds(self, matrix: Matrix) -> Any:
        return self.model.decision_function(matrix)


class Logistic(Classifier):
    Settings = PenaltySettings

    def untrained(self, rows: int, seed: int) -> Any:
        from sklearn.linear_model import LogisticRegression

        # The tolerance is for the mean loss, which rare frauds hardly move.
        return LogisticRegression(C=self.settings.c, max_iter=1000, tol=1e-6)


class NaiveBayes(Classifier):
    def untrained(self, rows: int, seed: int) -> Any:
        from sklearn.naive_bayes import GaussianNB

        return GaussianNB(var_smoothing=max(1e-3, 1 / rows))  # a class may have a constant column

    def log_odds(self, matrix: Matrix) -> Any:
        # Its own run into the thousands, where no calibration could follow.
        return np.arcsinh(np.diff(self.model.predict_joint_log_proba(matrix))[:, 0])


class Knn(Classifier):
    Settings = KnnSettings

    def max_training_rows(self) -> int:
        return 20_000

    def max_validation_rows(self) -> int:
        return 50_000

    def untrained(self, rows: int, seed: int) -> Any:
        from sklearn.neighbors import KNeighborsClassifier

        count = min(rows, self.settings.k or int(np.clip(rows**0.5, 3, 25)))
        return KNeighborsClassifier(count, weights="distance", algorithm="brute")

    def log_odds(self, matrix: Matrix) -> Any:
        return _smoothed(self.model.predict_proba(matrix)[:, 1], self.model.n_neighbors)


class Svm(Classifier):
    Settings = PenaltySettings

    def max_training_rows(self) -> int:
        return 100_000

    def untrained(self, rows: int, seed: int) -> Any:
        from sklearn.kernel_approximation import Nystroem
        from sklearn.pipeline import make_pipeline
        from sklearn.svm import SVC, LinearSVC

        options = {"C": self.settings.c, "class_weight": "balanced", "random_state": seed}
        if rows <= _MOST_EXACT_KERNEL_ROWS:
            return SVC(**options)
        self.notes.append(f"kernel approximated at {_LANDMARKS} rows")
        kernel = Nystroem(n_components=_LANDMARKS, random_state=seed)
        return make_pipeline(kernel, LinearSVC(**options, tol=1e-3))


class DecisionTree(Classifier):
    Settings = DecisionTreeSettings

    def max_training_rows(self) -> int:
        return 500_000

    def untrained(self, rows: int, seed: int) -> Any:
        from sklearn.tree import DecisionTreeClassifier

        return DecisionTreeClassifier(
            criterion="entropy",
            max_depth=self.settings.max_depth,
            min_samples_leaf=self.settings.min_samples_leaf or int(np.clip(rows // 200, 1, 10)),
            random_state=seed,
        )

    def log_odds(self, matrix: Matrix) -> Any:
        tree, leaves = self.model.tree_, self.model.apply(matrix)
        return _smoothed(tree.value[leaves, 0, 1], tree.n_node_samples[leaves])


class Mlp(Classifier):
    Settings = MlpSettings

    def max_training_rows(self) -> int:
        return 100_000

    def untrained(self, rows: int, seed: int) -> Any:
        from sklearn.neural_network import MLPClassifier

        return MLPClassifier(
            (self.settings.hidden,),
            alpha=1e-2,
            learning_rate_init=3e-3,
            max_iter=int(np.clip(1_500_000 // rows, 15, 200)),
            random_state=seed,
        )

    def log_odds(self, matrix: Matrix) -> Any:
        # Its probabilities round to 0 and 1, which would tie the rows that matter most.
        (first, second), (first_bias, second_bias) = self.model.coefs_, self.model.intercepts_
        return ((matrix @ first + first_bias).clip(0) @ second + second_bias)[:, 0]


def _smoothed(share: Any, votes: Any) -> Any:
    """Log-odds, with half a vote more for each class."""
    return np.log((share * votes + 0.5) / ((1 - share) * votes + 0.5))
