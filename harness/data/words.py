"""Factorize a column into its distinct values, so that each is cleaned and parsed only once."""

import unicodedata
from functools import partial
from string import ascii_letters, digits
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.api import types

MAX_SAMPLED_VALUES = 2000
EMAIL = r"[^\s@]+@[^\s@]+\.[^\s@]+"
# Each of these is a word by itself: a symbol, or a character of a script that has no spaces. This
# also cuts e-mail addresses and URLs into their parts.
_STANDS_ALONE = (
    r"([^\pL\pN\pM\s]|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}])"
)
# Full-width letters and digits, and the no-break space, look like the ordinary ones.
_PLAIN_FORMS = {ord(plain) + 0xFEE0: plain for plain in ascii_letters + digits} | {0xA0: " "}
_PLAIN_PUNCTUATION = {ord(plain) + 0xFEE0: plain for plain in ".,+-/:%"}
_MISSING = ["", "N/A", "n/a", "#N/A", "#NA", "NaN", "nan", "NULL", "null"]


class FactorizedColumn(NamedTuple):
    """A column as its distinct values, stripped of spaces, and each row's index into them.

    A missing value has the code -1.
    """

    codes: NDArray[np.intp]
    uniques: pd.Series

    @classmethod
    def of(
        cls, values: pd.Series, *, keep_na: bool = False, plain_forms: bool = True
    ) -> FactorizedColumn:
        codes, distinct = pd.factorize(values.astype("str") if values.dtype == object else values)
        original = pd.Series(distinct).astype("str")
        cleaned = original
        if types.is_float_dtype(values):  # Integers become floats when a value is missing.
            cleaned = cleaned.str.removesuffix(".0")
        cleaned = cleaned.str.strip()
        non_ascii = ~cleaned.str.isascii()
        if non_ascii.any():  # macOS writes an accent as a separate character.
            composed = cleaned[non_ascii].map(partial(unicodedata.normalize, "NFC"))
            if plain_forms:
                composed = _to_plain_forms(composed)
            cleaned = cleaned.mask(non_ascii, composed)
        cleaned = cleaned.where(~cleaned.isin(_MISSING if keep_na else [*_MISSING, "NA"]))
        if cleaned.equals(original):
            return cls(codes, cleaned)
        # Cleaning can make two values equal, so they are factorized again.
        new_codes, distinct = pd.factorize(cleaned)
        return cls(np.append(new_codes, -1)[codes], pd.Series(distinct, dtype="str"))

    def sample(self) -> pd.Series:
        """Return an evenly spaced sample of the distinct values."""
        return self.uniques[:: len(self.uniques) // MAX_SAMPLED_VALUES + 1]

    def to_rows(self, per_value: Any, missing: Any) -> Any:
        """Expand one result per distinct value into one per row, with `missing` for empty cells."""
        return np.append(np.asarray(per_value), missing)[self.codes]

    def to_categorical(self) -> Any:
        sorted_codes, names = pd.factorize(self.uniques, sort=True)
        return pd.Categorical.from_codes(self.to_rows(sorted_codes, -1), names)


def _to_plain_forms(values: pd.Series) -> pd.Series:
    """Full-width punctuation is changed only in numbers and dates. In a sentence it is normal."""
    has_odd_form = values.str.contains(f"[{''.join(map(chr, _PLAIN_FORMS))}]")
    values = values.mask(has_odd_form, values[has_odd_form].str.translate(_PLAIN_FORMS))
    is_number_or_date = values.str.fullmatch(
        f"[-0-9 .,+/:%{''.join(map(chr, _PLAIN_PUNCTUATION))}]+"
    )
    return values.mask(
        is_number_or_date, values[is_number_or_date].str.translate(_PLAIN_PUNCTUATION)
    )


def split_words(texts: pd.Series) -> tuple[NDArray[np.int32], NDArray[np.int32], pd.Series]:
    """Return each word's text and its id, in reading order, and the distinct lowercase words."""
    lowercase = pc.utf8_lower(pa.chunked_array(pa.array(texts, pa.large_string())).combine_chunks())
    spaced = pc.replace_substring_regex(lowercase, _STANDS_ALONE, r" \1 ")
    tokens = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(spaced))
    encoded = tokens.flatten().dictionary_encode()
    text_ids = pc.list_parent_indices(tokens).to_numpy().astype(np.int32)
    return text_ids, encoded.indices.to_numpy(), encoded.dictionary.to_pandas()


def categories(values: pd.Series) -> pd.Series:
    """Convert text to sorted categories, stripped of spaces. An empty cell is a missing value."""
    return pd.Series(
        FactorizedColumn.of(values, plain_forms=False).to_categorical(),
        values.index,
        name=values.name,
    )
