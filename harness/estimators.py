"""The prompted LLM and the fine-tuned encoder as scikit-learn estimators."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from harness.api.models import fit
from harness.config.frames import as_frame
from harness.errors import InputError

_LABEL = "(label)"


class _Estimator(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A binary classifier whose second class in sorted order is fraud, as scorers expect."""

    method: ClassVar[str]

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Fit the method and calibrate its probabilities.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The training rows. They may hold text, categories and missing values. The model reads
            the column names, so a pandas or Polars DataFrame or an Arrow table is best. An
            array's columns are named x0, x1, ...
        y : array-like of shape (n_samples,)
            The labels, of exactly two classes. The second in sorted order is taken as fraud.

        Returns
        -------
        self
        """
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) != 2:
            raise InputError(f"y must have two classes, but it has {len(self.classes_)}.")
        parameters = {name: value for name, value in self.get_params().items() if value is not None}
        other_options = parameters.pop("options", {})
        options = other_options | parameters
        rows = _as_frame(X).assign(**{_LABEL: labels})
        self.model_ = fit(rows, label=_LABEL, method=self.method, **options)
        return self

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Return each row's calibrated log-odds of fraud, minus those of the decision threshold."""
        check_is_fitted(self)
        scores = self.model_.predict(_as_frame(X), remember=False)["score"].to_numpy()
        return self.model_.margins(scores)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return each row's calibrated class probabilities, in the order of `classes_`."""
        check_is_fitted(self)
        fraud = self.model_.predict(_as_frame(X), remember=False)["probability"].to_numpy()
        return np.column_stack([1 - fraud, fraud])

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's class. The threshold follows from the task's rewards, and is not 0.5.

        With the default rewards, a row is predicted as fraud above a probability of 1/11.
        """
        flagged = self.decision_function(X) > 0
        return np.asarray(self.classes_[flagged.astype(int)])


class LlmClassifier(_Estimator):
    """Few-shot classification with a prompted LLM: the method `llm` as a scikit-learn classifier.

    Each row is written as text after some labelled examples, and its score is the LLM's log-odds of
    answering that it is fraud. No weights are trained. Held-out rows calibrate the probabilities.

    Parameters
    ----------
    model : str, default=None
        The LLM, as a Hugging Face model id or a local folder. None means
        "HuggingFaceTB/SmolLM2-360M-Instruct".
    template : str, default=None
        The name or file of the Jinja template that turns a row into text. None means "list".
    shots : int or "all", default=16
        The number of labelled examples in the prompt, half of them fraud. With "all", the
        hyperparameter `llm.examples` sets how many of the training rows are shown.
    seed : int, default=0
        The random seed, which also draws the examples.
    options : dict, default=None
        Other keywords of `harness.fit`, such as `{"base_rate": 0.002, "dtype": "float32"}`.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The sorted class labels. The second is fraud.
    model_ : harness.Model
        The fitted model. `model_.save(folder)` writes it to disk.

    Examples
    --------
    >>> rows = harness.simulate(400, fraud_rate=0.1)
    >>> X, y = rows[["type", "amount"]], rows["isFraud"]
    >>> classifier = harness.LlmClassifier(template="markdown", shots=8).fit(X[:300], y[:300])
    >>> classifier.predict_proba(X[300:]).shape
    (100, 2)
    """

    method = "llm"

    def __init__(
        self,
        model: str | None = None,
        template: str | None = None,
        shots: int | str = 16,
        seed: int = 0,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.model = model
        self.template = template
        self.shots = shots
        self.seed = seed
        self.options = options


class EncoderClassifier(_Estimator):
    """A fine-tuned BERT-like model: the method `encoder` as a scikit-learn classifier.

    Each row is written as text, and the encoder is fine-tuned to classify that text. Held-out rows
    calibrate the probabilities.

    Parameters
    ----------
    encoder : str, default=None
        The pretrained encoder, as a Hugging Face model id or a local folder. None means
        "distilbert/distilbert-base-uncased".
    template : str, default=None
        The name or file of the Jinja template that turns a row into text. None means "narrative".
    shots : int or "all", default="all"
        The number of labelled rows to fine-tune on, half of them fraud. "all" uses the training
        set, up to a limit that the option `train_rows` changes.
    seed : int, default=0
        The random seed, which also draws the shots.
    options : dict, default=None
        Other keywords of `harness.fit`, such as `{"set": {"encoder.epochs": 1}}`.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The sorted class labels. The second is fraud.
    model_ : harness.Model
        The fitted model. `model_.save(folder)` writes it to disk.

    Examples
    --------
    >>> rows = harness.simulate(400, fraud_rate=0.1)
    >>> X, y = rows[["type", "amount"]], rows["isFraud"]
    >>> classifier = harness.EncoderClassifier(options={"set": {"encoder.epochs": 1}})
    >>> classifier.fit(X[:300], y[:300]).predict(X[300:]).shape
    (100,)
    """

    method = "encoder"

    def __init__(
        self,
        encoder: str | None = None,
        template: str | None = None,
        shots: int | str = "all",
        seed: int = 0,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.encoder = encoder
        self.template = template
        self.shots = shots
        self.seed = seed
        self.options = options


def _as_frame(rows: Any) -> pd.DataFrame:
    frame = as_frame(rows)
    return pd.DataFrame(rows).add_prefix("x") if frame is None else frame
