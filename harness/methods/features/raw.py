"""The default view: the table's feature columns, encoded as a float32 matrix."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from harness.data.history import History
from harness.data.table import Labels, Matrix, Rows
from harness.data.task import Task
from harness.errors import InputError
from harness.files import Strict
from harness.methods.features.learned import FEW_CATEGORIES, LearnedFeatures, text_cache_keys
from harness.methods.step import Context, View
from harness.store.state import State

FIRST_DAY = pd.Timestamp(2020, 1, 1)  # A time is encoded as the number of days since this date.
_MAX_ONE_HOT_COLUMNS = 256
_MAX_NAME = 80  # Characters
_MAX_MAGNITUDE = 1e30  # Clipping values to this leaves room for sums in float32.

_FOLLOWS_PRESET = "By default, this is on only with preset=paper."
_OFF_IN_PAPER = "By default, this is on except with preset=paper."


class RawSettings(Strict):
    preset: Literal["plain", "paper"] = Field(
        default="plain",
        description="'paper' turns on each preprocessing step below that is not set, as in Businge"
        " et al. 2025.",
    )
    impute: bool | None = Field(
        default=None,
        description="Missing values are imputed with the mean or the most frequent category."
        f" {_FOLLOWS_PRESET}",
    )
    min_max: bool | None = Field(
        default=None,
        description="Each feature is scaled so that its training values span 0 to 1."
        f" {_FOLLOWS_PRESET}",
    )
    one_hot: bool | None = Field(
        default=None,
        description="Every categorical column is one-hot encoded, up to its"
        f" {_MAX_ONE_HOT_COLUMNS} most frequent categories. {_FOLLOWS_PRESET}",
    )
    clock: bool | None = Field(
        default=None,
        description="The hour, the weekday and the seconds since the previous row are added as"
        f" features. {_FOLLOWS_PRESET}",
    )
    target_encoding: bool | None = Field(
        default=None,
        description="Entities and categories of many values add their out-of-fold fraud rate, and"
        f" codes of digits add their numeric value. {_OFF_IN_PAPER}",
    )
    text: bool | None = Field(
        default=None,
        description="Each column of free text adds the out-of-fold score of a linear model on its"
        f" words and character n-grams. {_OFF_IN_PAPER}",
    )

    def is_enabled(self, name: str) -> bool:
        """Whether a preprocessing step is on, by its own setting or else by the preset."""
        value: bool | None = getattr(self, name)
        is_in_paper = name not in ("target_encoding", "text")
        return is_in_paper == (self.preset == "paper") if value is None else value


@dataclass(frozen=True)
class ColumnEncoder:
    """Encodes a table's columns as float32 features. Fit one with `of`, then call it on rows.

    A column with 3 to 16 categories is one-hot encoded. Any other categorical column is encoded as
    each category's frequency rank in the training rows.
    """

    # The known categories of each categorical column, the most frequent first.
    categories: dict[str, list[str]] = field(metadata={"saved_as": "seen"})
    one_hot: bool = False  # If so, every categorical column is one-hot encoded.
    means: Matrix | None = None  # Each feature's mean, if missing values are imputed.
    ranges: Matrix | None = None  # Each feature's minimum and range, if it is min-max scaled.

    @classmethod
    def of(cls, training: Rows, settings: RawSettings | None = None) -> ColumnEncoder:
        """Fit an encoder on the training rows."""
        settings = settings or RawSettings()
        categories = {}
        for key in map(str, training.select_dtypes("category")):
            counts = training[key].value_counts(sort=False)
            counts = counts.sort_values(ascending=False, kind="stable")
            # Among many categories, one that occurs once counts as unseen, as all free text does.
            has_many = (counts > 0).sum() > FEW_CATEGORIES
            known = counts.index[counts >= (2 if has_many else 1)].tolist()
            # A text that was sent twice must not become the name of a feature.
            categories[key] = [name for name in known if not has_many or len(name) <= _MAX_NAME]
        encoder = cls(categories, settings.is_enabled("one_hot"))
        if settings.is_enabled("impute"):
            means = encoder(training).astype(np.float64).mean().fillna(0)
            encoder = replace(encoder, means=means.to_numpy(np.float32))
        if settings.is_enabled("min_max"):
            matrix = encoder(training)
            minimum = matrix.min().fillna(0)
            span = matrix.max() - matrix.min()
            ranges = np.array([minimum, span.where(span > 0, 1)], np.float32)
            encoder = replace(encoder, ranges=ranges)
        return encoder

    @cached_property
    def _category_indexes(self) -> dict[str, pd.Index]:
        return {key: pd.Index(values, dtype="str") for key, values in self.categories.items()}

    def __call__(self, rows: Rows) -> Rows:
        features = [feature for key in rows for feature in self._encode(rows[key])]
        names, columns = zip(*features, strict=True)
        matrix = np.array(columns, np.float32).T
        if self.means is not None:
            np.copyto(matrix, self.means, where=np.isnan(matrix))
        if self.ranges is not None:
            minimum, span = self.ranges
            matrix = ((matrix - minimum) / span).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        return pd.DataFrame(matrix, rows.index, list(names), copy=False)

    def _encode(self, values: pd.Series) -> Iterator[tuple[str, NDArray[np.generic]]]:
        """Yield the name and the values of each feature that one column becomes."""
        key = str(values.name)
        categories = self.categories.get(key)
        if categories is None:
            yield key, as_numbers(values).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE).astype(np.float32)
            return
        # A small batch, such as one period of a stream, need not look up every category.
        if len(values) < len(values.cat.categories):
            values = values.cat.remove_unused_categories()
        ranks = self._category_indexes[key].get_indexer(values.cat.categories)
        ranks = np.where(ranks < 0, len(categories), ranks)  # An unseen category ranks last.
        missing_rank = np.nan if self.means is None else 0  # Imputation takes the most frequent.
        # A missing value has the code -1, which selects the appended rank.
        row_ranks = np.append(ranks, missing_rank).astype(np.float32)[values.cat.codes]
        if 2 < len(categories) <= FEW_CATEGORIES or (self.one_hot and categories):
            for rank, category in enumerate(categories[:_MAX_ONE_HOT_COLUMNS]):
                yield f"{key}={category}", row_ranks == rank
        else:
            yield key, row_ranks


class Raw(View):
    """The table's feature columns, with categories, entities and text encoded as numbers."""

    Settings = RawSettings
    settings: RawSettings
    version = 3
    uses_labels = False  # What it learns from them is out of fold already.
    reads_private = True

    def needs_history(self) -> bool:
        return self.settings.is_enabled("clock")

    def identity(self, task: Task) -> Any:
        return self.settings.model_dump(exclude_defaults=True) or None

    def check(self, task: Task) -> None:
        if self.settings.is_enabled("clock") and not task.time:
            raise InputError(
                "The hour, the weekday and the time since the previous row need a time column."
                " Name it with --time, or use --set raw.clock=false."
            )

    def fit(self, rows: Rows, labels: Labels, context: Context) -> Rows:
        training = self._add_time_features(context.unlabelled, context)
        self.encoding = ColumnEncoder.of(training, self.settings)
        self.learned = LearnedFeatures()
        learned = self.learned.fit(
            rows,
            labels,
            context,
            categories=self.settings.is_enabled("target_encoding"),
            texts=self.settings.is_enabled("text"),
        )
        # They are all numbers, so this only imputes and scales them, if the settings ask for it.
        self.learned_encoding = (
            ColumnEncoder.of(learned, self.settings) if learned.shape[1] else None
        )
        return self._encode(rows, learned, context)

    def apply(self, rows: Rows, context: Context) -> Rows:
        return self._encode(rows, self.learned(rows, context), context)

    def stored_keys(self, rows: Rows, labels: Labels, context: Context) -> list[Any]:
        return list(text_cache_keys(context.task.text_columns, rows, labels, context).values())

    def private_inputs(self) -> list[str]:
        return [*self.learned.encodings, *self.learned.scorers]

    def save(self, context: Context) -> State:
        learned = {"learned": self.learned.save(), "learned_encoding": self.learned_encoding}
        return {"encoding": self.encoding} | (learned if self.learned_encoding else {})

    def load(self, state: State, context: Context) -> None:
        self.encoding = state["encoding"]
        self.learned_encoding = state.get("learned_encoding")
        has_learned = self.learned_encoding is not None
        self.learned = LearnedFeatures.load(state["learned"]) if has_learned else LearnedFeatures()

    def _encode(self, rows: Rows, learned: Rows, context: Context) -> Rows:
        matrix = self.encoding(self._add_time_features(rows, context))
        if self.learned_encoding is None:
            return matrix
        return pd.concat([matrix, self.learned_encoding(learned)], axis=1)

    def _add_time_features(self, rows: Rows, context: Context) -> Rows:
        if not self.settings.is_enabled("clock"):
            return rows
        assert context.history
        time_features = _time_features(context.history).iloc[rows.index]
        return rows.join(time_features.drop(columns=rows.columns, errors="ignore"))


def _time_features(history: History) -> Rows:
    """Return the `clock` features of every row of the table. They are computed only once."""
    if "clock" not in history.derived:
        seconds = pd.Series(history.times)
        history.derived["clock"] = pd.DataFrame(
            {
                "hour of day": seconds // 3600 % 24,
                "day of week": (seconds // 86400 + 3) % 7,  # 1970 began on a Thursday.
                "seconds since the previous row": seconds.sort_values(kind="stable").diff(),
            },
            seconds.index,
        )
    features: Rows = history.derived["clock"]
    return features


def as_numbers(values: pd.Series) -> NDArray[np.float64]:
    """Convert a numeric or datetime column to floats. A time becomes days since `FIRST_DAY`."""
    if pd.api.types.is_datetime64_any_dtype(values):
        values = (values - FIRST_DAY) / pd.Timedelta(days=1)
    return values.to_numpy(np.float64)
