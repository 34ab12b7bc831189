"""Any scikit-learn classifier as a learner."""

import inspect
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import ConfigDict, model_validator

from harness.config.types import parse_json
from harness.data.table import Labels, Rows
from harness.data.task import Task
from harness.errors import InputError, failure_reason, suggest
from harness.files import Strict
from harness.methods.step import Context, Learner

# It is added to both probabilities, so that the 0 or 1 of a forest has finite log-odds.
_SMOOTHING = 1e-4
_PYTHON_WORDS = {"None": None, "True": True, "False": False}


class EstimatorSettings(Strict):
    """The arguments for the classifier's `set_params`."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _parse_text(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {name: _parse_value(value) for name, value in values.items()}


class EstimatorLearner(Learner):
    """A scikit-learn classifier that was registered by the user."""

    Settings = EstimatorSettings
    estimator: ClassVar[Any] = None  # The subclass for each registered name has an unfitted one.
    isolated = True
    kept = ("model", "medians")

    @classmethod
    def describe_settings(cls) -> dict[str, str]:
        parameters = _parameters(cls.estimator).items()
        return {
            name: f"Default: {value!r}." for name, value in parameters if "\n" not in repr(value)
        }

    def check(self, task: Task) -> None:
        parameters = _parameters(self.estimator)
        for name in self.settings.model_extra:
            if name not in parameters:
                raise InputError(
                    f"{type(self.estimator).__name__} has no parameter '{name}'."
                    f" {suggest(name, parameters)}"
                )

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        from sklearn.base import clone

        self.model = clone(self.estimator, safe=False)
        seeds = {
            name: context.seed
            for name, value in _parameters(self.model).items()
            if name.rpartition("__")[2] == "random_state" and value is None
        }
        if changes := seeds | self.settings.model_extra:
            self.model.set_params(**changes)
        self.medians = None
        if self.takes_views and not _accepts_missing_values(self.model):
            self.medians = rows.median().fillna(0).to_numpy(np.float32)
        self.model.fit(self._input(rows), labels.astype(np.int64))

    def score(self, rows: Rows) -> Any:
        features = self._input(rows)
        if hasattr(self.model, "predict_proba"):
            probabilities = np.asarray(self.model.predict_proba(features), np.float64)
        elif hasattr(self.model, "decision_function"):
            return np.ravel(self.model.decision_function(features))
        else:
            flagged = np.asarray(self.model.predict(features), np.float64)
            probabilities = np.column_stack([1 - flagged, flagged])
        legitimate, fraud = np.log(probabilities + _SMOOTHING).T
        return fraud - legitimate

    def _input(self, rows: Rows) -> Any:
        """Return a copy, since a classifier may write to it."""
        if not isinstance(rows.columns, pd.MultiIndex):  # These are the table's own columns.
            return rows.copy()
        matrix = np.array(rows.to_numpy(), order="C")
        if self.medians is not None:
            np.copyto(matrix, self.medians, where=np.isnan(matrix))
        return matrix


def learner_class_for(name: str, estimator: Any, dataframe: bool | None) -> type[Learner]:
    """Make a learner class around a copy of the classifier, or of one with default parameters."""
    from sklearn.base import clone
    from sklearn.compose import ColumnTransformer

    if isinstance(estimator, Learner):
        raise InputError(f"Register '{name}' with the learner's class, and not with an instance.")
    try:
        estimator = estimator() if inspect.isclass(estimator) else clone(estimator, safe=False)
    except Exception as error:  # It may come from any library.
        raise InputError(f"'{name}' cannot be created: {failure_reason(error)}") from error
    can_score = any(
        hasattr(estimator, x) for x in ("predict_proba", "decision_function", "predict")
    )
    is_other_kind = _tag(estimator, "estimator_type") not in (None, "classifier")
    if not hasattr(estimator, "fit") or not can_score or is_other_kind:
        raise InputError(
            f"'{name}' is a {type(estimator).__name__}, which is not a classifier. Give a"
            " scikit-learn classifier, or a subclass of harness.Learner or harness.View."
        )
    if dataframe is None:
        dataframe = any(isinstance(part, ColumnTransformer) for part in _parts(estimator))
    attributes = {
        "__doc__": f"Your own {type(estimator).__name__}.",
        "__module__": __name__,
        "estimator": estimator,
        "takes_views": not dataframe,
    }
    return type("RegisteredEstimator", (EstimatorLearner,), attributes)


def _parse_value(value: Any) -> Any:
    if isinstance(value, str) and value in _PYTHON_WORDS:
        return _PYTHON_WORDS[value]
    return parse_json(value)


def _parameters(estimator: Any) -> dict[str, Any]:
    return estimator.get_params() if hasattr(estimator, "get_params") else {}


def _parts(estimator: Any) -> Iterator[Any]:
    """The estimator, and those nested in it."""
    yield estimator
    yield from (value for value in _parameters(estimator).values() if hasattr(value, "fit"))


def _tag(estimator: Any, name: str) -> Any:
    from sklearn.utils import get_tags

    try:
        return getattr(get_tags(estimator), name)
    except AttributeError:  # It does not inherit from scikit-learn's base classes.
        return None


def _accepts_missing_values(estimator: Any) -> bool:
    from sklearn.pipeline import Pipeline

    if not isinstance(estimator, Pipeline):
        return bool(getattr(_tag(estimator, "input_tags"), "allow_nan", False))
    for _, step in estimator.steps:
        if step not in (None, "passthrough") and not _accepts_missing_values(step):
            return False
        if type(step).__module__.startswith("sklearn.impute"):
            break  # No later step meets a missing value.
    return True
