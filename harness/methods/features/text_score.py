"""One feature for a column of text: the score of a ridge regression on its n-grams."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.history import Floats
from harness.data.split import sample_each_class
from harness.data.table import Labels
from harness.methods.features.cross_fitting import InnerSplit
from harness.methods.features.ngrams import TextMatrix, Vectorizer, Vocabulary, count_terms
from harness.store.cache import Arrays

VERSION = 1  # It is part of the key of a cached scorer.
_PENALTY = 2.0
_MAX_ITERATIONS = 30
_TOLERANCE = 1e-3
# These bound the memory and the time. A larger table is sampled, and then scored in parts.
_MAX_ROWS_PER_CLASS = 100_000
_MAX_CHARACTERS = 50_000_000
_MIN_VOCABULARY_ROWS = 2000  # With fewer labelled rows, unlabelled ones fill up the vocabulary.


class TextScorer(NamedTuple):
    """It holds the hashes of terms, so a saved model has no text."""

    vectorizer: Vectorizer
    weights: NDArray[np.float32]

    def __call__(self, values: pd.Series) -> Floats:
        codes, texts = _distinct_texts(values)
        return _to_rows(_score_in_parts(self.vectorizer, texts, self.weights), codes)

    def to_arrays(self) -> Arrays:
        arrays: Arrays = {"weights": self.weights}
        for name, vocabulary in self.vectorizer._asdict().items():
            arrays |= {f"{name} hashes": vocabulary.hashes, f"{name} idf": vocabulary.idf}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> TextScorer:
        names = Vectorizer._fields
        vocabularies = (
            Vocabulary(arrays[f"{name} hashes"], arrays[f"{name} idf"]) for name in names
        )
        return cls(Vectorizer(*vocabularies), arrays["weights"])


def fit_text_scorer(
    values: pd.Series, labels: Labels, splits: list[InnerSplit], unlabelled: pd.Series
) -> tuple[TextScorer, Floats]:
    """Return the scorer for new rows, and the out-of-fold scores of these ones."""
    sample = _training_sample(values, labels)
    sampled = values.iloc[sample]
    if len(sample) < _MIN_VOCABULARY_ROWS:
        stride = len(unlabelled) // _MIN_VOCABULARY_ROWS + 1
        sampled = pd.concat([sampled, unlabelled.iloc[::stride]])
    codes, texts = _distinct_texts(sampled)
    codes = codes[: len(sample)]
    counts = count_terms(texts)
    vectorizer = Vectorizer.of(counts)
    matrix = vectorizer(counts)
    del counts

    def weights_from(known: NDArray[np.bool_] | slice) -> NDArray[np.float32]:
        return _ridge_weights(matrix, codes[known], labels[sample][known])

    fold_weights = np.column_stack([weights_from(split.known[sample]) for split in splits])
    if len(sample) == values.count():
        text_ids = np.full(len(values), -1)
        text_ids[sample] = codes
        fold_scores = matrix.times(fold_weights)
    else:
        text_ids, texts = _distinct_texts(values)
        fold_scores = _score_in_parts(vectorizer, texts, fold_weights)
    out_of_fold = np.full(len(values), np.nan)
    for scores, (known, held_out) in zip(fold_scores.T, splits, strict=True):
        if known.any():
            out_of_fold[held_out] = _to_rows(scores, text_ids[held_out])
    return TextScorer(vectorizer, weights_from(slice(None))), out_of_fold


def _training_sample(values: pd.Series, labels: Labels) -> NDArray[np.intp]:
    """Return the positions of the rows that have a text, or of as many as the limits allow."""
    present = np.flatnonzero(values.notna())
    some_texts = values.iloc[present[:: len(present) // 1000 + 1]].astype("str")
    affordable = _MAX_CHARACTERS // max(1, int(some_texts.str.len().mean()))
    if len(present) <= min(affordable, 2 * _MAX_ROWS_PER_CLASS):
        return present
    per_class = min(affordable // 2, _MAX_ROWS_PER_CLASS)
    return present[sample_each_class(labels[present], per_class)]


def _distinct_texts(values: pd.Series) -> tuple[NDArray[np.intp], pd.Series]:
    used = values.astype("category").cat.remove_unused_categories().cat
    return np.asarray(used.codes, np.intp), pd.Series(used.categories, dtype="str")


def _to_rows(scores: NDArray[Any], codes: NDArray[np.intp]) -> Floats:
    """Rounding hides the order of a sum, which depends on the other texts of the batch."""
    return np.asarray(np.append(scores, np.nan)[codes].round(5), np.float64)


def _score_in_parts(
    vectorizer: Vectorizer, texts: pd.Series, weights: NDArray[Any]
) -> NDArray[Any]:
    parts = texts.groupby((texts.str.len() + 100).cumsum() // _MAX_CHARACTERS)
    weights = weights.astype(np.float64)
    scores = [vectorizer(count_terms(part)).times(weights) for _, part in parts]
    return np.concatenate(scores) if scores else weights[:0]


def _ridge_weights(
    matrix: TextMatrix, codes: NDArray[np.intp], labels: Labels
) -> NDArray[np.float32]:
    """Fit the labels' deviations from their mean. Equal texts are one row with a larger weight."""
    from scipy.sparse.linalg import aslinearoperator, lsqr

    if len(np.unique(labels)) < 2:
        return np.zeros(matrix.features.shape[1], np.float32)
    texts, text_ids, counts = np.unique(codes, return_inverse=True, return_counts=True)
    scales = np.sqrt(counts, dtype=np.float32)
    terms = matrix.terms[texts]
    terms.data *= np.repeat(scales, np.diff(terms.indptr))
    targets = np.bincount(text_ids, labels - labels.mean()) / scales
    operator = aslinearoperator(terms) @ aslinearoperator(matrix.features)
    solution = lsqr(
        operator,
        targets.astype(np.float32),
        damp=_PENALTY**0.5,
        atol=_TOLERANCE,
        btol=_TOLERANCE,
        iter_lim=_MAX_ITERATIONS,
    )
    return np.asarray(solution[0], np.float32)
