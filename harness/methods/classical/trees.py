"""Random forest, XGBoost and LightGBM, with settings that scale from four rows to millions.

With their own defaults LightGBM cannot split fewer than 40 rows, nor XGBoost fewer than 8.
"""

import re
from abc import abstractmethod
from collections.abc import Iterator
from importlib import import_module
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from harness.data.table import Labels, Matrix, Rows
from harness.data.task import Task
from harness.files import Strict
from harness.methods.step import Context, Learner, Scores, installed_version
from harness.process import cores
from harness.store.state import Blob, State

_FEW_ROWS = 500  # up to here, several columns often fit equally well, so each cut samples some
_MOST_ROUNDS = 1000
_PATIENCE = 30
_CELLS_FOR_THREADS = 500_000
_MOST_FOREST_ROWS = 200_000


class TreeSettings(Strict):
    defaults: Literal["scaled", "library"] = "scaled"
    n_estimators: int | None = Field(default=None, ge=1)
    max_depth: int | None = Field(default=None, ge=1)


class ForestSettings(TreeSettings):
    min_samples_leaf: int | None = Field(default=None, ge=1)
    max_features: float | None = Field(default=None, gt=0, le=1)


class BoostingSettings(TreeSettings):
    learning_rate: float | None = Field(default=None, gt=0)
    min_child_weight: float | None = Field(default=None, ge=0)
    colsample_bytree: float | None = Field(default=None, gt=0, le=1)
    reg_lambda: float | None = Field(default=None, ge=0)


class LightGbmSettings(BoostingSettings):
    num_leaves: int | None = Field(default=None, ge=2)
    min_child_samples: int | None = Field(default=None, ge=1)
    extra_trees: bool | None = None


class Trees(Learner):
    family = "trees"
    isolated = True
    kept = ("model",)
    module: ClassVar[str]
    distribution: ClassVar[str]

    def identity(self, task: Task) -> Any:
        return [super().identity(task), installed_version(self.distribution)]

    def start(self) -> None:
        import_module(self.module)

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        scaled = self.settings.defaults == "scaled"
        held = context.validation if scaled else None
        parameters = {
            **(self.scaled(len(rows), stops_early=held is not None) if scaled else {}),
            **self.settings.model_dump(exclude={"defaults"}, exclude_none=True),
            "random_state": context.seed,
        }
        stopping = [(held.rows.to_numpy(), held.labels)] if held else []
        self.model = self.train(rows.to_numpy(), labels, parameters, stopping)

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        yield Scores(rows.index.to_numpy(), np.asarray(self.log_odds(rows.to_numpy()), np.float64))

    @abstractmethod
    def scaled(self, rows: int, *, stops_early: bool) -> dict[str, Any]: ...

    @abstractmethod
    def train(
        self, matrix: Matrix, labels: Labels, parameters: dict[str, Any], stopping: list[Any]
    ) -> Any: ...

    @abstractmethod
    def log_odds(self, matrix: Matrix) -> Any: ...


class RandomForest(Trees):
    Settings = ForestSettings
    module, distribution = "sklearn.ensemble", "scikit-learn"

    def scaled(self, rows: int, *, stops_early: bool) -> dict[str, Any]:
        return {"n_estimators": 200 if rows <= _FEW_ROWS else 100}

    def train(
        self, matrix: Matrix, labels: Labels, parameters: dict[str, Any], stopping: list[Any]
    ) -> Any:
        from sklearn.ensemble import RandomForestClassifier

        legitimate = np.flatnonzero(labels == 0)
        # Calibration undoes the sampling.
        if self.settings.defaults == "scaled" and len(legitimate) > _MOST_FOREST_ROWS:
            random = np.random.default_rng(parameters["random_state"])
            kept = labels == 1
            kept[random.choice(legitimate, _MOST_FOREST_ROWS, replace=False)] = True
            matrix, labels = matrix[kept], labels[kept]
            self.notes.append(f"trained on every fraud and {_MOST_FOREST_ROWS:,} legitimate rows")
        jobs = cores() if len(labels) > _FEW_ROWS else 1
        return RandomForestClassifier(n_jobs=jobs, **parameters).fit(matrix, labels)

    def log_odds(self, matrix: Matrix) -> Any:
        # Threads add up the trees in any order; rounding makes the sums repeat.
        votes = (
            self.model.set_params(n_jobs=1 if _threads(matrix) else cores())
            .predict_proba(matrix)[:, 1]
            .round(10)
        )
        half_a_vote = 0.5 / self.model.n_estimators
        return np.log((votes + half_a_vote) / (1 - votes + half_a_vote))


class XGBoost(Trees):
    Settings = BoostingSettings
    module = distribution = "xgboost"
    stops_early = True

    def scaled(self, rows: int, *, stops_early: bool) -> dict[str, Any]:
        shared = {"learning_rate": 0.1, "n_estimators": _MOST_ROUNDS if stops_early else 100}
        if rows > _FEW_ROWS:
            return shared
        # The exact method cuts half way between two rows, where histograms cut at one of them.
        return shared | {"min_child_weight": 0, "tree_method": "exact", "colsample_bylevel": 0.3}

    def train(
        self, matrix: Matrix, labels: Labels, parameters: dict[str, Any], stopping: list[Any]
    ) -> Any:
        from xgboost import XGBClassifier

        model = XGBClassifier(
            early_stopping_rounds=_PATIENCE if stopping else None,
            n_jobs=_threads(matrix),
            **parameters,
        )
        return model.fit(matrix, labels, eval_set=stopping or None, verbose=False)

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
    Settings = LightGbmSettings
    module = distribution = "lightgbm"
    stops_early = True

    def scaled(self, rows: int, *, stops_early: bool) -> dict[str, Any]:
        # Without an L2 term, a leaf of rare frauds takes a huge step and the model never recovers.
        shared = {"n_estimators": _MOST_ROUNDS if stops_early else 100, "reg_lambda": 1.0}
        if rows > _FEW_ROWS:
            return shared
        return shared | {"min_child_samples": 1, "min_data_in_bin": 1, "colsample_bynode": 0.3}

    def train(
        self, matrix: Matrix, labels: Labels, parameters: dict[str, Any], stopping: list[Any]
    ) -> Any:
        import lightgbm

        parameters = dict(parameters)
        rounds = parameters.pop("n_estimators", 100)
        fixed = {
            "objective": "binary",
            "verbose": -1,
            "deterministic": True,
            "force_row_wise": True,
            "num_threads": _threads(matrix),
        }
        data = lightgbm.Dataset(matrix, labels)
        return lightgbm.train(
            fixed | parameters,
            data,
            rounds,
            valid_sets=[data.create_valid(*held) for held in stopping],
            callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)] if stopping else [],
        )

    def log_odds(self, matrix: Matrix) -> Any:
        return self.model.predict(matrix, raw_score=True, num_threads=_threads(matrix))

    def early_stopping(self) -> dict[str, int]:
        return {"n_estimators": best} if (best := self.model.best_iteration) else {}

    def save(self, context: Context) -> State:
        return {"model": Blob("txt", self.model.model_to_string().encode())}

    def load(self, state: State, context: Context) -> None:
        import lightgbm

        self.model = lightgbm.Booster(model_str=_whole_booster(state["model"].content.decode()))


def _whole_booster(text: str) -> str:
    """LightGBM jumps to each tree by the sizes in its header, and crashes if they are wrong."""
    sizes = re.search(r"(?m)^tree_sizes=([\d ]*)\n\n", text)
    at = sizes.end() if sizes else 0
    for number, size in enumerate(sizes[1].split() if sizes else []):
        if not text.startswith(f"Tree={number}\n", at):
            raise ValueError(f"tree {number} is missing")
        at += int(size)
    if not text.startswith("end of trees", at) or "end of parameters" not in text:
        raise ValueError("its trees are not whole")
    return text


def _threads(matrix: Matrix) -> int:
    """On a small table threads gain nothing, and on a busy machine they wait for each other."""
    return 1 if matrix.size < _CELLS_FOR_THREADS else 0
