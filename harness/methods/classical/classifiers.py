"""Standard scikit-learn classifiers, trained on imputed and scaled features."""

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

_MAX_EXACT_KERNEL_ROWS = 5000  # With more training rows, the SVM's kernel is approximated.
_NYSTROEM_COMPONENTS = 300


class PenaltySettings(Strict):
    c: float = Field(
        default=1.0,
        gt=0,
        description="This is scikit-learn's C: a smaller value means stronger regularisation.",
    )


class KnnSettings(Strict):
    k: int | None = Field(
        default=None,
        ge=1,
        description="This many neighbours vote. By default it is the square root of the number of"
        " training rows, kept between 3 and 25.",
    )


class DecisionTreeSettings(Strict):
    max_depth: int | None = Field(
        default=None,
        ge=1,
        description="The tree grows to at most this depth. By default, there is no limit.",
    )
    min_samples_leaf: int | None = Field(
        default=None,
        ge=1,
        description="Each leaf holds at least this many rows. By default it is one for every 200"
        " training rows, kept between 1 and 10.",
    )


class MlpSettings(Strict):
    hidden: int = Field(default=64, ge=1, description="The hidden layer has this many units.")


class Classifier(Learner):
    """The base class of the learners that are a FeatureScaler and a scikit-learn estimator."""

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

        self.scaler = FeatureScaler.of(rows)
        model = self.make_estimator(len(rows), context.seed)
        # One thread gives the same model in every process. The number of threads changes rounding
        # errors, which training magnifies, and worker processes have fewer threads.
        with (
            threadpool_limits(1),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            self.model = model.fit(self.scaler(rows), labels)

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        yield in_blocks(rows, lambda block: self.log_odds(self.scaler(block)))

    @abstractmethod
    def make_estimator(self, row_count: int, seed: int) -> Any:
        """Return an unfitted estimator that suits this number of training rows."""

    def log_odds(self, matrix: Matrix) -> Any:
        """Return the log-odds of fraud for each row of scaled features."""
        return self.model.decision_function(matrix)


class Logistic(Classifier):
    """Logistic regression with an L2 penalty."""

    Settings = PenaltySettings

    def make_estimator(self, row_count: int, seed: int) -> Any:
        from sklearn.linear_model import LogisticRegression

        # The tolerance is low because it applies to the mean loss, which rare frauds hardly change.
        return LogisticRegression(C=self.settings.c, max_iter=1000, tol=1e-6)


class NaiveBayes(Classifier):
    """Gaussian naive Bayes."""

    def make_estimator(self, row_count: int, seed: int) -> Any:
        from sklearn.naive_bayes import GaussianNB

        # The smoothing is strong because a feature may be constant within a class.
        return GaussianNB(var_smoothing=max(1e-3, 1 / row_count))

    def log_odds(self, matrix: Matrix) -> Any:
        log_odds = np.diff(self.model.predict_joint_log_proba(matrix))[:, 0]
        # These reach the thousands, which Platt scaling cannot calibrate, so they are compressed.
        return np.arcsinh(log_odds)


class Knn(Classifier):
    """A k-nearest neighbours classifier, with votes weighted by distance."""

    Settings = KnnSettings

    def max_training_rows(self) -> int:
        return 20_000

    def max_validation_rows(self) -> int:
        return 50_000

    def make_estimator(self, row_count: int, seed: int) -> Any:
        from sklearn.neighbors import KNeighborsClassifier

        k = self.settings.k or int(np.clip(row_count**0.5, 3, 25))
        return KNeighborsClassifier(min(row_count, k), weights="distance", algorithm="brute")

    def log_odds(self, matrix: Matrix) -> Any:
        return _smoothed_log_odds(self.model.predict_proba(matrix)[:, 1], self.model.n_neighbors)


class Svm(Classifier):
    """A support vector machine with an RBF kernel and balanced class weights."""

    Settings = PenaltySettings

    def max_training_rows(self) -> int:
        return 100_000

    def make_estimator(self, row_count: int, seed: int) -> Any:
        from sklearn.kernel_approximation import Nystroem
        from sklearn.pipeline import make_pipeline
        from sklearn.svm import SVC, LinearSVC

        options = {"C": self.settings.c, "class_weight": "balanced", "random_state": seed}
        if row_count <= _MAX_EXACT_KERNEL_ROWS:
            return SVC(**options)
        self.notes.append(f"kernel approximated with {_NYSTROEM_COMPONENTS} Nystroem components")
        kernel = Nystroem(n_components=_NYSTROEM_COMPONENTS, random_state=seed)
        return make_pipeline(kernel, LinearSVC(**options, tol=1e-3))


class DecisionTree(Classifier):
    """A single decision tree that splits by entropy."""

    Settings = DecisionTreeSettings

    def max_training_rows(self) -> int:
        return 500_000

    def make_estimator(self, row_count: int, seed: int) -> Any:
        from sklearn.tree import DecisionTreeClassifier

        default_leaf_size = int(np.clip(row_count // 200, 1, 10))
        return DecisionTreeClassifier(
            criterion="entropy",
            max_depth=self.settings.max_depth,
            min_samples_leaf=self.settings.min_samples_leaf or default_leaf_size,
            random_state=seed,
        )

    def log_odds(self, matrix: Matrix) -> Any:
        tree = self.model.tree_
        leaves = self.model.apply(matrix)
        return _smoothed_log_odds(tree.value[leaves, 0, 1], tree.n_node_samples[leaves])


class Mlp(Classifier):
    """A multilayer perceptron with one hidden layer."""

    Settings = MlpSettings

    def max_training_rows(self) -> int:
        return 100_000

    def make_estimator(self, row_count: int, seed: int) -> Any:
        from sklearn.neural_network import MLPClassifier

        return MLPClassifier(
            (self.settings.hidden,),
            alpha=1e-2,
            learning_rate_init=3e-3,
            max_iter=int(np.clip(1_500_000 // row_count, 15, 200)),
            random_state=seed,
        )

    def log_odds(self, matrix: Matrix) -> Any:
        # `predict_proba` rounds to 0 and 1, which would tie the rows that matter most.
        hidden_weights, output_weights = self.model.coefs_
        hidden_bias, output_bias = self.model.intercepts_
        activations = (matrix @ hidden_weights + hidden_bias).clip(0)
        return (activations @ output_weights + output_bias)[:, 0]


def _smoothed_log_odds(share: Any, votes: Any) -> Any:
    """Return the log-odds of a share of votes, with half a vote added for each class."""
    return np.log((share * votes + 0.5) / ((1 - share) * votes + 0.5))
