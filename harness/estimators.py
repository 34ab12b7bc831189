"""Methods as scikit-learn estimators."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from harness.api.models import fit
from harness.errors import InputError

_LABEL = "(label)"


class _Estimator(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The later of the two classes is fraud, as scikit-learn's scorers expect."""

    method: ClassVar[str]

    def fit(self, X: Any, y: ArrayLike) -> Self:
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) != 2:
            raise InputError(f"y must have two classes, and has {len(self.classes_)}.")
        given = {name: value for name, value in self.get_params().items() if value is not None}
        options = given.pop("options", {}) | given
        rows = _frame(X).assign(**{_LABEL: labels})
        self.model_ = fit(rows, label=_LABEL, method=self.method, **options)
        return self

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """The calibrated log-odds, less those above which the rewards pay for flagging."""
        check_is_fitted(self)
        return self.model_.margins(
            self.model_.predict(_frame(X), remember=False)["score"].to_numpy()
        )

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        fraud = self.model_.predict(_frame(X), remember=False)["probability"].to_numpy()
        return np.column_stack([1 - fraud, fraud])

    def predict(self, X: Any) -> NDArray[Any]:
        flagged = self.decision_function(X) > 0
        return np.asarray(self.classes_[flagged.astype(int)])


class LlmClassifier(_Estimator):
    """The prompted LLM. `options` takes any other words of `harness.fit`."""

    method = "llm"

    def __init__(
        self,
        model: str | None = None,
        template: str | None = None,
        shots: int | str = 16,
        seed: int = 0,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.model, self.template, self.shots = model, template, shots
        self.seed, self.options = seed, options


class EncoderClassifier(_Estimator):
    """The fine-tuned encoder. `options` takes any other words of `harness.fit`."""

    method = "encoder"

    def __init__(
        self,
        encoder: str | None = None,
        template: str | None = None,
        shots: int | str = "all",
        seed: int = 0,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.encoder, self.template, self.shots = encoder, template, shots
        self.seed, self.options = seed, options


def _frame(rows: Any) -> pd.DataFrame:
    return rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows).add_prefix("x")
