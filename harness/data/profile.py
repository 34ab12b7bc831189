"""What a table's features were like, so that a later file written another way is noticed."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy import special

from harness.data.table import Rows, Table
from harness.data.words import Words

_MOST_VALUES = 2000
_ROWS_FOR_RANGE = 100_000
_TAILS = (0.01, 0.99)
_FEWEST_ROWS = 30
_TREND = 0.2  # the rank correlation with time of a column that moves with it
_CHANCE = 1e-4
_EXCESS = 0.2  # of the rows, beyond the table's own share


class Profile(BaseModel):
    """Of one feature. The shares are of all rows."""

    missing: float = 0
    unusual: float = 0
    values: list[str] | None = None  # the usual categories
    bounds: tuple[float, float] | None = None  # of the usual numbers
    trend: int = 0  # 1 if it rose with time in the table, and -1 if it fell

    @classmethod
    def of(cls, values: pd.Series, times: pd.Series | None, *, private: bool) -> "Profile":
        profile = cls()
        if isinstance(values.dtype, pd.CategoricalDtype) and not private:
            counts = values.value_counts()[:_MOST_VALUES]
            spelt_twice = counts.index.astype("str").str.casefold().duplicated(keep=False)
            profile.values = counts.index[(counts > 1) | spelt_twice].tolist()
        elif values.dtype.kind == "f" and not private and len(known := values.dropna()):
            sample = known[:: len(known) // _ROWS_FOR_RANGE + 1]
            low, high = sample.quantile(list(_TAILS))
            profile.bounds = low, high
            if times is not None and low < high and len(sample) >= _FEWEST_ROWS:
                with np.errstate(invalid="ignore"):  # if all times are equal
                    correlation = sample.rank().corr(times[sample.index].rank())
                profile.trend = int(correlation > _TREND) - int(correlation < -_TREND)
        profile.missing = float(values.isna().mean())
        profile.unusual = float(profile.is_unusual(values).mean())
        return profile

    def is_unusual(self, values: pd.Series) -> np.ndarray:
        if self.values is not None:
            return np.asarray(values.notna() & ~values.isin(self.values))
        if self.bounds is not None:
            below = (values < self.bounds[0]) & (self.trend >= 0)
            above = (values > self.bounds[1]) & (self.trend <= 0)
            return np.asarray(below | above)
        return np.zeros(len(values), bool)

    def respelled(self, values: pd.Series) -> pd.Series:
        """A value that differs from just one usual category, by case alone, is that category."""
        if not self.values:
            return values
        usual, words = pd.Series(self.values, dtype="str"), pd.Series(values.cat.categories)
        if words.isin(usual).all():
            return values
        folded = usual.str.casefold()
        spelling = usual.set_axis(folded)[~folded.duplicated(keep=False).to_numpy()]
        words = words.str.casefold().map(spelling).fillna(words).astype("str")
        return pd.Series(
            Words(np.asarray(values.cat.codes, np.intp), words).categorical(), values.index
        )


def profiles_of(table: Table, private: Collection[str]) -> dict[str, Profile]:
    times = None if table.events.times is None else pd.Series(table.events.times)
    return {
        str(key): Profile.of(values, times, private=key in private)
        for key, values in table.features.items()
    }


def respelled(rows: Rows, profiles: dict[str, Profile]) -> Rows:
    found = {key: profiles[str(key)].respelled(own) for key, own in rows.items()}
    return pd.DataFrame(found, rows.index, copy=False)


@dataclass
class DriftCheck:
    """Of a file, which comes in parts, with the profiles."""

    profiles: dict[str, Profile]
    growing: Collection[str]  # features that rise with time, whatever the table showed
    _rows: int = 0
    _missing: Counter[str] = field(default_factory=Counter)
    _unusual: Counter[str] = field(default_factory=Counter)
    _examples: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.profiles = {
            key: own.model_copy(update={"trend": 1}) if key in self.growing else own
            for key, own in self.profiles.items()
        }

    def add(self, rows: Rows) -> None:
        self._rows += len(rows)
        for key, profile in self.profiles.items():
            self._missing[key] += int(rows[key].isna().sum())
            if len(places := np.flatnonzero(profile.is_unusual(rows[key]))):
                self._unusual[key] += len(places)
                self._examples.setdefault(key, str(rows[key].iloc[places[0]])[:60])

    def notes(self) -> Iterator[str]:
        for key, profile in self.profiles.items():
            odd = "a new or rare value"
            if profile.bounds:
                odd = f"a number outside {profile.bounds[0]:g} to {profile.bounds[1]:g}"
            for what, count, usual in (
                ("no value", self._missing[key], profile.missing),
                (
                    f"{odd}, such as {self._examples.get(key)!r}",
                    self._unusual[key],
                    profile.unusual,
                ),
            ):
                if self._is_too_many(count, usual):
                    yield (
                        f"In '{key}', {count / self._rows:.0%} of the rows have {what}. When the"
                        f" model was fitted, {usual:.0%} did. Check the file, or fit it again."
                    )

    def _is_too_many(self, count: int, usual: float) -> bool:
        if self._rows < _FEWEST_ROWS or count <= self._rows * (usual + _EXCESS):
            return False
        return bool(special.bdtrc(count - 1, self._rows, usual) < _CHANCE)
