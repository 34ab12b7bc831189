"""The features of `raw` for text, categories of many values and entities."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from harness.data.history import Floats
from harness.data.table import Labels, Rows
from harness.methods.features import text_score
from harness.methods.features.cross_fitting import InnerSplit, inner_splits
from harness.methods.features.target_encoding import TargetEncoding, fit_target_encoding
from harness.methods.features.text_score import TextScorer, fit_text_scorer
from harness.methods.step import Context
from harness.store.cache import Arrays
from harness.store.records import digest_of
from harness.store.state import State

FEW_CATEGORIES = 16  # Up to this many are one-hot encoded, and need none of these features.
SUFFIXES = _RATE, _SCORE, _NUMBER = "_relative_fraud_rate", "_text_score", "_as_number"
# Target encoding is left out unless so many rows, or such a share, have a category that recurs.
_MIN_KNOWN_ROWS = 50
_MIN_KNOWN_SHARE = 0.05
_MIN_ROWS_TO_CACHE = 5000
_SHORT_CODE = r"\d{1,8}"


@dataclass
class LearnedFeatures:
    """Fit it once, and then call it on new rows."""

    encodings: dict[str, TargetEncoding] = field(default_factory=dict)
    scorers: dict[str, TextScorer] = field(default_factory=dict)
    ordered_codes: list[str] = field(default_factory=list)  # Categories that are all digits.
    _cache_keys: dict[str, list[Any]] = field(default_factory=dict)  # Of the cached scorers.

    def fit(
        self, rows: Rows, labels: Labels, context: Context, *, categories: bool, texts: bool
    ) -> Rows:
        """Return the features of the training rows. The flags say which kinds are wanted."""
        many_valued = [
            str(key)
            for key, values in rows.select_dtypes("category").items()
            if categories and len(values.cat.categories) > FEW_CATEGORIES
        ]
        self.ordered_codes = [key for key in many_valued if _is_ordered(rows[key])]
        features = self._code_numbers(rows)
        entities = [str(key) for key in context.private if categories and key not in rows]
        text_keys = [key for key in context.task.text_columns if texts and key in rows]
        if context.units is None or not len(rows) or not (many_valued or entities or text_keys):
            return pd.DataFrame(features, rows.index)

        by_time = context.task.split.kind == "time"
        splits = inner_splits(context.units[rows.index], by_time=by_time)
        for key in many_valued + entities:
            values = _column(key, rows, context)
            encoding, out_of_fold = fit_target_encoding(values, labels, splits)
            if (out_of_fold != 1).sum() > min(_MIN_KNOWN_ROWS, _MIN_KNOWN_SHARE * len(rows)):
                self.encodings[key] = encoding
                features[key + _RATE] = out_of_fold
        for key in text_keys:
            features |= self._fit_text(key, rows, labels, splits, context)
        return pd.DataFrame(features, rows.index)

    def __call__(self, rows: Rows, context: Context) -> Rows:
        features = self._code_numbers(rows)
        for key, encoding in self.encodings.items():
            features[key + _RATE] = encoding(_column(key, rows, context))
        for key in self.scorers:
            features[key + _SCORE] = self._score_text(key, _column(key, rows, context), context)
        return pd.DataFrame(features, rows.index)

    def save(self) -> State:
        scorers = {key: scorer.to_arrays() for key, scorer in self.scorers.items()}
        return {"encodings": self.encodings, "scorers": scorers, "codes": self.ordered_codes}

    @classmethod
    def load(cls, state: State) -> LearnedFeatures:
        return cls(
            {key: TargetEncoding(*arrays) for key, arrays in state["encodings"].items()},
            {key: TextScorer.from_arrays(arrays) for key, arrays in state["scorers"].items()},
            state["codes"],
        )

    def _fit_text(
        self, key: str, rows: Rows, labels: Labels, splits: list[InnerSplit], context: Context
    ) -> dict[str, Floats]:
        values = _column(key, rows, context)
        if values.isna().all():
            return {}

        def fit() -> Arrays:
            unlabelled = _column(key, context.unlabelled, context)
            scorer, out_of_fold = fit_text_scorer(values, labels, splits, unlabelled)
            return scorer.to_arrays() | {"out of fold": out_of_fold}

        self._cache_keys |= text_cache_keys([key], rows, labels, context)
        cache_key = self._cache_keys.get(key)
        arrays = context.cache.arrays(cache_key, fit) if cache_key else fit()
        out_of_fold = arrays["out of fold"]
        if not np.fmin.reduce(out_of_fold) < np.fmax.reduce(out_of_fold):
            return {}
        self.scorers[key] = TextScorer.from_arrays(arrays)
        return {key + _SCORE: out_of_fold}

    def _score_text(self, key: str, values: pd.Series, context: Context) -> Floats:
        scorer = self.scorers[key]
        if key not in self._cache_keys or len(values) < _MIN_ROWS_TO_CACHE:
            return scorer(values)
        name = digest_of(values.cat.codes.to_numpy())[:16]
        cached = context.cache.arrays(
            self._cache_keys[key], lambda: {"scores": scorer(values)}, name
        )
        return cached["scores"]

    def _code_numbers(self, rows: Rows) -> dict[str, Floats]:
        """Nearby postcodes, tariff codes and the like mean similar things."""
        features = {}
        for key in self.ordered_codes:
            codes = pd.Series(rows[key].cat.categories, dtype="str")
            numbers = codes.where(codes.str.fullmatch(_SHORT_CODE)).astype("float64")
            features[key + _NUMBER] = np.append(numbers, np.nan)[rows[key].cat.codes]
        return features


def text_cache_keys(
    keys: list[str], rows: Rows, labels: Labels, context: Context
) -> dict[str, list[Any]]:
    """A large text column's scores are cached, since every seed and learner needs the same ones."""
    if not keys or len(rows) < _MIN_ROWS_TO_CACHE or context.units is None:
        return {}
    digest = digest_of(rows.index.to_numpy(), labels, context.units[rows.index])
    return {key: ["text score", text_score.VERSION, key, digest] for key in keys}


def _is_ordered(values: pd.Series) -> bool:
    codes = values.cat.categories.astype("str")
    return bool(
        codes[:100].str.fullmatch(_SHORT_CODE).all() and codes.str.fullmatch(_SHORT_CODE).all()
    )


def _column(key: str, rows: Rows, context: Context) -> pd.Series:
    """A synthetic row, which a stream adds to the table's, has no private values."""
    if key not in context.private:
        return rows[key]
    values = context.private[key]
    return values.reindex(rows.index, fill_value=0 if values.dtype == np.uint64 else None)


def rises_with_fraud(name: str) -> bool:
    """Whether the feature of this name is itself an estimate of the risk."""
    return name.endswith((_RATE, _SCORE))
