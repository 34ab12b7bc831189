"""A column of text as its distinct words, so that each is cleaned and parsed once."""

import unicodedata
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

WORDS_TO_JUDGE = 2000
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "#NA", "NaN", "nan", "NULL", "null"]


class Words(NamedTuple):
    """Without stray spaces. A missing cell has the code -1."""

    codes: NDArray[np.intp]
    words: pd.Series

    @classmethod
    def of(cls, values: pd.Series) -> "Words":
        codes, found = pd.factorize(values.astype("str") if values.dtype == object else values)
        words = stored = pd.Series(found).astype("str")
        if types.is_float_dtype(values):  # whole numbers become floats when one is missing
            words = words.str.removesuffix(".0")
        words = words.str.strip()
        if (accented := ~words.str.isascii()).any():  # macOS writes an accent as a second character
            words = words.mask(accented, words[accented].map(partial(unicodedata.normalize, "NFC")))
        if (words := words.where(~words.isin(_MISSING))).equals(stored):
            return cls(codes, words)
        recoded, found = pd.factorize(words)
        return cls(np.append(recoded, -1)[codes], pd.Series(found, dtype="str"))

    def sample(self) -> pd.Series:
        return self.words[:: len(self.words) // WORDS_TO_JUDGE + 1]

    def spread(self, by_word: Any, missing: Any) -> Any:
        return np.append(np.asarray(by_word), missing)[self.codes]

    def categorical(self) -> Any:
        recoded, names = pd.factorize(self.words, sort=True)
        return pd.Categorical.from_codes(self.spread(recoded, -1), names)


def categories(values: pd.Series) -> pd.Series:
    """Text without stray spaces, as sorted categories. An empty cell is missing."""
    return pd.Series(Words.of(values).categorical(), values.index, name=values.name)


def bare_numbers(words: pd.Series) -> pd.Series:
    """007 and 7.0 as 7, which is what a reader that takes them for numbers makes of both."""
    return words.str.replace(r"^0*(\d+?)(?:\.0+)?$", r"\1", regex=True)
