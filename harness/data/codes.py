"""Codes that look like numbers, such as 02139 and +491701200142, and how files respell them."""

import numpy as np
import pandas as pd

from harness.data.words import FactorizedColumn

_DIGITS = r"\+?\d+"
# As a number, such a code would lose a zero, the plus of a phone number, or its last digits.
_CHANGED_AS_A_NUMBER = r"0\d+|\+\d{8,}|\d{16,}"
_LETTERED_CODE = r"[A-Z\d][A-Z\d._/-]{0,11}\+?|[<>]=? ?\d+"
_MIN_LETTERED_CELLS = 3  # Fewer are more likely typing errors.
_FEW_VALUES = 20
_MIN_ROWS_PER_CODE = 3


def holds_digit_codes(texts: pd.Series) -> bool:
    """Whether these values are all digits, and some would change if they were read as numbers."""
    if not len(texts) or not texts.str.fullmatch(_DIGITS).all():
        return False
    return bool(texts.str.fullmatch(_CHANGED_AS_A_NUMBER).any())


def holds_lettered_codes(column: FactorizedColumn, lettered: pd.Series) -> bool:
    """Whether a column that is mostly numbers is a list of codes, such as 4019 and V5861.

    `lettered` holds those of its distinct values that are not numbers.
    """
    cell_count = np.isin(column.codes, lettered.index).sum()
    distinct_count = len(column.uniques)
    if cell_count < _MIN_LETTERED_CELLS:
        return False
    if distinct_count * _MIN_ROWS_PER_CODE > (column.codes >= 0).sum():
        return False
    return distinct_count <= _FEW_VALUES or bool(lettered.str.fullmatch(_LETTERED_CODE).all())


def normalize_integers(texts: pd.Series) -> pd.Series:
    """Rewrite "007", "+7" and "7.0" as "7", which is how they come out of a numeric column."""
    return texts.str.replace(r"^\+?0*(\d+?)(?:\.0+)?$", r"\1", regex=True)


def digit_pattern(texts: pd.Series) -> str | None:
    """Describe how all these codes are padded: "00000" for five digits, or "+" for a plus."""
    if not holds_digit_codes(texts):
        return None
    if texts.str.startswith("+").all():
        return "+"
    lengths = texts.str.len()
    return "0" * int(lengths.iloc[0]) if lengths.nunique() == 1 else None


def restore_digits(texts: pd.Series, pattern: str) -> pd.Series:
    """Give codes that were saved as numbers their `digit_pattern` back."""
    digits = texts.str.replace(r"^(\d+)\.0+$", r"\1", regex=True)
    padded = "+" + digits if pattern == "+" else digits.str.zfill(len(pattern))
    return texts.mask(digits.str.fullmatch(r"\d+"), padded)
