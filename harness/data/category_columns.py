"""Read a column as categories or as accounts, spelled alike whatever the type of the file."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from harness.data.cells import Cells
from harness.data.codes import digit_pattern, normalize_integers, restore_digits
from harness.data.words import MAX_SAMPLED_VALUES, FactorizedColumn

_MAX_EXACT_FLOAT = 2**53
_MAX_CHARACTERS_SHOWN = 40


def read_categories(cells: Cells, key: str) -> pd.Series:
    column = cells.factorize(key)
    if _takes_na_as_a_code(cells, key):
        column = FactorizedColumn.of(cells.frame[key], keep_na=True)
    texts = column.uniques
    if cells.is_for_a_model:
        column = column._replace(uniques=_spell_as_fitted(cells, key, texts))
    elif types.is_numeric_dtype(cells.frame[key]):
        cells.habits[key] = "numeric"
    elif pattern := digit_pattern(texts):
        cells.habits[f"{key}\ndigits"] = pattern
    _note_similar_spellings(cells, key, column.uniques)
    return pd.Series(column.to_categorical(), cells.frame.index, name=key)


def read_accounts(cells: Cells, key: str) -> NDArray[np.uint64]:
    """Read an account column as hashes, with 0 for a missing value.

    A name stands for the same account in every column. A number does so only in its column.
    """
    _note_lost_digits(cells, key)
    column = cells.factorize(key)
    names = column.uniques
    is_number = names.str.fullmatch(r"\+?\d+(\.0)?" if cells.version > 1 else r"\d+(\.0)?")
    numbers = names[is_number]
    plain_numbers = normalize_integers(numbers)
    habit = f"{key}\nzeros"
    if (
        not cells.is_for_a_model
        and not plain_numbers.equals(numbers)
        and not plain_numbers.is_unique
    ):
        cells.habits[habit] = "significant"  # 07 and 007 are different accounts.
    if not (cells.habits.get(habit) or cells.fitted_habit(habit)):
        numbers = plain_numbers
    names = names.mask(is_number, f"{key}\n" + numbers)
    hashes = pd.util.hash_array(names.to_numpy(object), categorize=False)
    return np.asarray(column.to_rows(hashes, np.uint64(0)))


def _takes_na_as_a_code(cells: Cells, key: str) -> bool:
    """Among codes such as EU and APAC, NA is North America or Namibia, and not a missing value."""
    habit = f"{key}\nNA"
    if cells.is_for_a_model:
        return bool(cells.fitted_habit(habit))
    if cells.factorize(key).sample().str.fullmatch("[A-Z]{2,5}").mean() > 0.5:
        cells.habits[habit] = "code"
    return habit in cells.habits


def _spell_as_fitted(cells: Cells, key: str, texts: pd.Series) -> pd.Series:
    if pattern := cells.fitted_habit(f"{key}\ndigits"):
        return restore_digits(texts, pattern)
    if cells.fitted_habit(key) != "numeric":
        return texts
    # The model's categories came from parsed numbers and booleans.
    texts = normalize_integers(texts).str.replace(r"^(-?\d+\.\d+?)0+$", r"\1", regex=True)
    return texts.mask(texts.str.lower().isin(["true", "false"]), texts.str.title())


def _note_similar_spellings(cells: Cells, key: str, texts: pd.Series) -> None:
    task = cells.task
    if len(texts) > MAX_SAMPLED_VALUES or key in (*task.personal, *task.text_columns):
        return
    texts = texts[texts.str.len() <= _MAX_CHARACTERS_SHOWN].drop_duplicates()
    similar = texts[texts.str.lower().str.rstrip(".").duplicated(keep=False)]
    if len(similar):
        examples = " and ".join(map(repr, sorted(similar, key=str.lower)[:2]))
        cells.note(
            f"Column '{key}' has similar spellings, such as {examples}, which are treated as"
            " different categories."
        )


def _note_lost_digits(cells: Cells, key: str) -> None:
    values = cells.frame[key]
    if types.is_float_dtype(values):
        is_rounded = values.abs() > _MAX_EXACT_FLOAT
    else:
        is_rounded = cells.factorize(key).sample().str.fullmatch(r"\d[.,]\d+[eE]\+\d\d")
    if is_rounded.any():
        cells.note(
            f"The accounts in '{key}' were saved as rounded numbers, so different ones may look"
            " alike. Export that column as text."
        )
