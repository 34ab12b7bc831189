"""Random forest, XGBoost and LightGBM, with defaults that suit anything from four rows to millions.

With the libraries' defaults, LightGBM cannot split fewer than 40 rows, nor XGBoost fewer than 8.
"""

import re
from abc import abstractmethod
from collections.abc import Iterator
from importlib import import_module
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from harness.data.table import Labels, Matrix, Positions, Rows
from harness.data.task import Task
from harness.files import Strict
from harness.methods.features.learned import rises_with_fraud
from harness.methods.features.screening import uninformative_features
from harness.methods.step import Context, Learner, Scores, installed_version
from harness.process import cores
from harness.store.state import Blob, State

# With up to this many rows, several features often fit equally well, so splits subsample them.
_FEW_ROWS = 500
_MAX_ROUNDS = 1000
_PATIENCE = 30
_MIN_VALUES_FOR_THREADS = 500_000  # A matrix with fewer values gets one thread.
_MAX_CONSTRAINED_ROWS = 100_000  # With more, monotonic constraints only slow the fit down.
_MAX_FOREST_ROWS = 200_000  # The random forest downsamples the legitimate rows to this number.


class TreeSettings(Strict):
    defaults: Literal["scaled", "library"] = Field(
        default="scaled",
        description="'scaled' adapts the defaults below to the number of training rows, and"
        " ignores generated features that do not go with the label. 'library' uses the library's"
        " defaults on all features, without early stopping or downsampling.",
    )
    n_estimators: int | None = Field(
        default=None,
        ge=1,
        description="At most this many trees are grown. By default, a forest has 100, or 200 with"
        " up to 500 rows, and boosting has 100, or up to 1,000 with early stopping.",
    )
    max_depth: int | None = Field(
        default=None,
        ge=1,
        description="Each tree grows to at most this depth. By default, XGBoost stops at 6 and the"
        " others have no limit.",
    )


class ForestSettings(TreeSettings):
    min_samples_leaf: int | None = Field(
        default=None,
        ge=1,
        description="Each leaf holds at least this many rows. By default it is 1.",
    )
    max_features: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="Each split considers this share of the features. By default, it considers the"
        " square root of their number.",
    )


class BoostingSettings(TreeSettings):
    learning_rate: float | None = Field(
        default=None,
        gt=0,
        description="Each tree's contribution is shrunk by this factor. By default it is 0.1.",
    )
    min_child_weight: float | None = Field(
        default=None,
        ge=0,
        description="Each leaf needs at least this sum of Hessians. By default it is 0.001 in"
        " LightGBM, and in XGBoost it is 1, or 0 with up to 500 rows.",
    )
    colsample_bytree: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="Each tree samples this share of the features. By default it gets them all.",
    )
    reg_lambda: float | None = Field(
        default=None,
        ge=0,
        description="The leaf values get an L2 penalty of this strength. By default it is 1.",
    )


class LightGbmSettings(BoostingSettings):
    num_leaves: int | None = Field(
        default=None,
        ge=2,
        description="Each tree has at most this many leaves. By default it is 31.",
    )
    min_child_samples: int | None = Field(
        default=None,
        ge=1,
        description="Each leaf holds at least this many rows. By default it is 20, or 1 with up to"
        " 500 training rows.",
    )
    extra_trees: bool | None = Field(
        default=None,
        description="Each split tries only one random threshold for each feature, as in extremely"
        " randomised trees. By default, this is off.",
    )


class Trees(Learner):
    """The base class of the tree ensembles, which get their features without scaling."""

    family = "trees"
    isolated = True
    kept = ("model",)
    takes_constraints: ClassVar[bool] = True  # If so, it can be made monotonic in a feature.
    module: ClassVar[str]  # The library's import name.
    distribution: ClassVar[str]  # The package whose version is part of the identity.

    def identity(self, task: Task) -> Any:
        return [super().identity(task), installed_version(self.distribution)]

    def start(self) -> None:
        import_module(self.module)

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        validation = None
        defaults = {}
        matrix = rows.to_numpy()
        if self.settings.defaults == "scaled":
            validation = context.validation
            defaults = self.scaled_defaults(len(rows), stops_early=validation is not None)
            matrix = _with_constants(matrix, uninformative_features(rows, labels, context.task))
            is_risk = [int(rises_with_fraud(name)) for name in rows.columns.get_level_values(-1)]
            if self.takes_constraints and any(is_risk) and len(rows) <= _MAX_CONSTRAINED_ROWS:
                defaults["monotone_constraints"] = tuple(is_risk)
        parameters = {
            **defaults,
            **self.settings.model_dump(exclude={"defaults"}, exclude_none=True),
            "random_state": context.seed,
        }
        eval_sets = [(validation.rows.to_numpy(), validation.labels)] if validation else []
        self.model = self.train(matrix, labels, parameters, eval_sets)

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        scores = np.asarray(self.log_odds(rows.to_numpy()), np.float64)
        yield Scores(rows.index.to_numpy(), scores)

    @abstractmethod
    def scaled_defaults(self, row_count: int, *, stops_early: bool) -> dict[str, Any]:
        """Return the default hyperparameters for this number of training rows."""

    @abstractmethod
    def train(
        self, matrix: Matrix, labels: Labels, parameters: dict[str, Any], eval_sets: list[Any]
    ) -> Any:
        """Return a fitted model. `eval_sets` is empty, or holds the data for early stopping."""

    @abstractmethod
    def log_odds(self, matrix: Matrix) -> Any: ...


class RandomForest(Trees):
    """scikit-learn's random forest."""

    Settings = ForestSettings
    module = "sklearn.ensemble"
    distribution = "scikit-learn"
    takes_constraints = False  # scikit-learn refuses them together with missing values.

    def scaled_defaults(self, row_count: int, *, stops_early: bool) -> dict[str, Any]:
        return {"n_estimators": 200 if row_count <= _FEW_ROWS else 100}

    def train(
        self, matrix: Matrix, labels: Labels, parameters: dict[str, Any], eval_sets: list[Any]
    ) -> Any:
        from sklearn.ensemble import RandomForestClassifier

        legitimate = np.flatnonzero(labels == 0)
        # Calibration corrects for the change in the class prior that downsampling makes.
        if self.settings.defaults == "scaled" and len(legitimate) > _MAX_FOREST_ROWS:
            random = np.random.default_rng(parameters["random_state"])
            kept = labels == 1
            kept[random.choice(legitimate, _MAX_FOREST_ROWS, replace=False)] = True
            matrix = matrix[kept]
            labels = labels[kept]
            self.notes.append(f"trained on every fraud and {_MAX_FOREST_ROWS:,} legitimate rows")
        jobs = cores() if len(labels) > _FEW_ROWS else 1
        return RandomForestClassifier(n_jobs=jobs, **parameters).fit(matrix, labels)

    def log_odds(self, matrix: Matrix) -> Any:
        self.model.set_params(n_jobs=_thread_count(matrix) or cores())
        # Threads add up the trees in any order, so the sums are rounded to make them reproducible.
        votes = self.model.predict_proba(matrix)[:, 1].round(10)
        half_a_vote = 0.5 / self.model.n_estimators
        return np.log((votes + half_a_vote) / (1 - votes + half_a_vote))


class XGBoost(Trees):
    """Gradient-boosted trees from XGBoost."""

    Settings = BoostingSettings
    module = distribution = "xgboost"
    stops_early = True

    def scaled_defaults(self, row_count: int, *, stops_early: bool) -> dict[str, Any]:
        shared = {"learning_rate": 0.1, "n_estimators": _MAX_ROUNDS if stops_early else 100}
        if row_count > _FEW_ROWS:
            return shared
        # The exact method splits halfway between two values. Histograms split at one of them.
        return shared | {"min_child_weight": 0, "tree_method": "exact", "colsample_bylevel": 0.3}

    def train(
        self, matrix: Matrix, labels: Labels, parameters: dict[str, Any], eval_sets: list[Any]
    ) -> Any:
        from xgboost import XGBClassifier

        model = XGBClassifier(
            early_stopping_rounds=_PATIENCE if eval_sets else None,
            n_jobs=_thread_count(matrix),
            **parameters,
        )
        return model.fit(matrix, labels, eval_set=eval_sets or None, verbose=False)

    def log_odds(self, matrix: Matrix) -> Any:
        return self.model.predict(matrix, output_margin=True)

    def early_stopping(self) -> dict[str, int]:
        best = self.model.get_booster().attr("best_iteration")
        return {} if best is None else {"n_estimators": int(best) + 1}

    def save(self, context: Context) -> State:
        return {"model": Blob("json", bytes(self.model.get_booster().save_raw("json")))}

    def load(self, state: State, context: Context) -> None:
        from xgboost import XGBClassifier

        self.model = XGBClassifier()
        self.model.load_model(bytearray(state["model"].content))


class LightGbm(Trees):
    """Gradient-boosted trees from LightGBM."""

    Settings = LightGbmSettings
    module = distribution = "lightgbm"
    stops_early = True

    def scaled_defaults(self, row_count: int, *, stops_early: bool) -> dict[str, Any]:
        # Without an L2 penalty, a leaf of rare frauds gets a huge value that is never corrected.
        shared = {"n_estimators": _MAX_ROUNDS if stops_early else 100, "reg_lambda": 1.0}
        if row_count > _FEW_ROWS:
            return shared
        return shared | {"min_child_samples": 1, "min_data_in_bin": 1, "colsample_bynode": 0.3}

    def train(
        self, matrix: Matrix, labels: Labels, parameters: dict[str, Any], eval_sets: list[Any]
    ) -> Any:
        import lightgbm

        parameters = dict(parameters)
        rounds = parameters.pop("n_estimators", 100)
        fixed = {
            "objective": "binary",
            "verbose": -1,
            "deterministic": True,
            "force_row_wise": True,
            "num_threads": _thread_count(matrix),
        }
        data = lightgbm.Dataset(matrix, labels)
        return lightgbm.train(
            fixed | parameters,
            data,
            rounds,
            valid_sets=[data.create_valid(*validation) for validation in eval_sets],
            callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)] if eval_sets else [],
        )

    def log_odds(self, matrix: Matrix) -> Any:
        return self.model.predict(matrix, raw_score=True, num_threads=_thread_count(matrix))

    def early_stopping(self) -> dict[str, int]:
        best = self.model.best_iteration
        return {"n_estimators": best} if best else {}

    def save(self, context: Context) -> State:
        return {"model": Blob("txt", self.model.model_to_string().encode())}

    def load(self, state: State, context: Context) -> None:
        import lightgbm

        text = state["model"].content.decode()
        _check_booster_is_complete(text)
        self.model = lightgbm.Booster(model_str=text)


def _check_booster_is_complete(text: str) -> None:
    """Raise a ValueError if a saved LightGBM model is truncated or damaged.

    LightGBM jumps to each tree by the sizes in the header, and crashes if they are wrong.
    """
    header = re.search(r"(?m)^tree_sizes=([\d ]*)\n\n", text)
    sizes = header[1].split() if header else []
    offset = header.end() if header else 0
    for number, size in enumerate(sizes):
        if not text.startswith(f"Tree={number}\n", offset):
            raise ValueError(f"tree {number} is missing")
        offset += int(size)
    if not text.startswith("end of trees", offset) or "end of parameters" not in text:
        raise ValueError("its trees are incomplete")


def _with_constants(matrix: Matrix, columns: Positions) -> Matrix:
    """No tree splits on a constant, so new rows can keep all their features."""
    if len(columns):
        matrix = matrix.copy(order="K")
        matrix[:, columns] = 0
    return matrix


def _thread_count(matrix: Matrix) -> int:
    """Return 1 for a small matrix, or else 0, which the libraries take to mean all cores.

    On a small table threads gain nothing, and on a busy machine they wait for each other.
    """
    return 1 if matrix.size < _MIN_VALUES_FOR_THREADS else 0
