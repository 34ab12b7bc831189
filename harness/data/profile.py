"""Summarise the features that a model was fitted on, to detect data drift in later files."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy import special

from harness.data.codes import normalize_integers
from harness.data.table import Rows, Table
from harness.data.words import FactorizedColumn

_MAX_CATEGORIES = 2000
_ROWS_FOR_QUANTILES = 100_000
_RANGE_QUANTILES = (0.01, 0.99)
_MIN_ROWS = 30
# A feature has a trend if its rank correlation with time is stronger than this.
_MIN_TREND_CORRELATION = 0.2
# Drift is reported if a share exceeds the fitted one by this much, with a p-value below this.
_MIN_EXCESS_SHARE = 0.2
_MAX_P_VALUE = 1e-4


class Profile(BaseModel):
    """The typical values of one feature. `missing` and `unusual` are shares of all rows."""

    missing: float = 0
    unusual: float = 0
    values: list[str] | None = None  # These are the common categories.
    bounds: tuple[float, float] | None = None  # Typical numbers lie between these.
    trend: int = 0  # It is 1 if the feature rose over time, and -1 if it fell.

    @classmethod
    def of(cls, values: pd.Series, times: pd.Series | None, *, private: bool) -> Profile:
        """Profile a feature. No value of a `private` feature is recorded."""
        profile = cls()
        if isinstance(values.dtype, pd.CategoricalDtype) and not private:
            counts = values.value_counts()[:_MAX_CATEGORIES]
            has_case_variant = _fold(pd.Series(counts.index, dtype="str")).duplicated(keep=False)
            profile.values = counts.index[(counts.to_numpy() > 1) | has_case_variant].tolist()
        elif values.dtype.kind == "f" and not private and values.notna().any():
            present = values.dropna()
            sample = present[:: len(present) // _ROWS_FOR_QUANTILES + 1]
            low, high = sample.quantile(list(_RANGE_QUANTILES))
            profile.bounds = low, high
            if times is not None and low < high and len(sample) >= _MIN_ROWS:
                with np.errstate(invalid="ignore"):  # All times may be equal.
                    correlation = sample.rank().corr(times[sample.index].rank())
                if abs(correlation) > _MIN_TREND_CORRELATION:
                    profile.trend = 1 if correlation > 0 else -1
        profile.missing = float(values.isna().mean())
        profile.unusual = float(profile.is_unusual(values).mean())
        return profile

    def is_unusual(self, values: pd.Series) -> np.ndarray:
        """Flag rare categories, and numbers out of bounds unless they continue the trend."""
        if self.values is not None:
            return np.asarray(values.notna() & ~values.isin(self.values))
        if self.bounds is not None:
            below = (values < self.bounds[0]) & (self.trend >= 0)
            above = (values > self.bounds[1]) & (self.trend <= 0)
            return np.asarray(below | above)
        return np.zeros(len(values), bool)

    def match_case(self, values: pd.Series) -> pd.Series:
        """Map a value to the only common category that it equals apart from case and zeros."""
        if not self.values:
            return values
        common = pd.Series(self.values, dtype="str")
        names = pd.Series(values.cat.categories)
        if names.isin(common).all():
            return values
        folded = _fold(common)
        spellings = common.set_axis(folded)[~folded.duplicated(keep=False).to_numpy()]
        names = _fold(names).map(spellings).fillna(names).astype("str")
        column = FactorizedColumn(np.asarray(values.cat.codes, np.intp), names)
        return pd.Series(column.to_categorical(), values.index)


def _fold(texts: pd.Series) -> pd.Series:
    return normalize_integers(texts.str.casefold())


def build_profiles(table: Table, private: Collection[str]) -> dict[str, Profile]:
    """Profile every feature of a table, without recording values of the `private` ones."""
    times = None if table.events.times is None else pd.Series(table.events.times)
    return {
        str(key): Profile.of(values, times, private=key in private)
        for key, values in table.features.items()
    }


def match_category_case(rows: Rows, profiles: dict[str, Profile]) -> Rows:
    """Give the categories of new rows the upper and lower case that the model was fitted with."""
    columns = {key: profiles[str(key)].match_case(values) for key, values in rows.items()}
    return pd.DataFrame(columns, rows.index, copy=False)


@dataclass
class DriftCheck:
    """Compares a new file, one chunk at a time, with the profiles of a model's features."""

    profiles: dict[str, Profile]
    growing: Collection[str]  # These features rise over time, whatever their profiles say.
    _row_count: int = 0
    _missing: Counter[str] = field(default_factory=Counter)
    _unusual: Counter[str] = field(default_factory=Counter)
    _examples: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.profiles = {
            key: profile.model_copy(update={"trend": 1}) if key in self.growing else profile
            for key, profile in self.profiles.items()
        }

    def add(self, rows: Rows) -> None:
        self._row_count += len(rows)
        for key, profile in self.profiles.items():
            self._missing[key] += int(rows[key].isna().sum())
            positions = np.flatnonzero(profile.is_unusual(rows[key]))
            if len(positions):
                self._unusual[key] += len(positions)
                self._examples.setdefault(key, str(rows[key].iloc[positions[0]])[:60])

    def notes(self) -> Iterator[str]:
        """Yield a warning for each feature with far more missing or unusual values than before."""
        for key, profile in self.profiles.items():
            unusual = "a new or rare value"
            if profile.bounds:
                unusual = f"a number outside {profile.bounds[0]:g} to {profile.bounds[1]:g}"
            unusual += f", such as {self._examples.get(key)!r}"
            for problem, count, fitted_share in (
                ("no value", self._missing[key], profile.missing),
                (unusual, self._unusual[key], profile.unusual),
            ):
                if self._is_too_many(count, fitted_share):
                    yield (
                        f"In '{key}', {count / self._row_count:.0%} of the rows have {problem}."
                        f" When the model was fitted, {fitted_share:.0%} did. Check the file, or"
                        " fit the model again."
                    )

    def _is_too_many(self, count: int, fitted_share: float) -> bool:
        """Run a one-sided binomial test, and ignore a small excess however significant it is."""
        total = self._row_count
        if total < _MIN_ROWS or count <= total * (fitted_share + _MIN_EXCESS_SHARE):
            return False
        return bool(special.bdtrc(count - 1, total, fitted_share) < _MAX_P_VALUE)
