"""Keeping the values of personal columns out of everything that is stored."""

from collections.abc import Collection

import numpy as np
import pandas as pd


def hashed(rows: pd.DataFrame, keys: Collection[str]) -> pd.DataFrame:
    """Each category of these columns as its hash. A method still sees which rows share one."""
    changed = {}
    for key in rows.select_dtypes("category").columns.intersection(list(keys)):
        hashes = pd.util.hash_array(rows[key].cat.categories.to_numpy(object), categorize=False)
        changed[key] = rows[key].cat.rename_categories(list(map(str, hashes)))
    return rows.assign(**changed) if changed else rows


def concealed(rows: pd.DataFrame, keys: Collection[str]) -> pd.DataFrame:
    """For a saved model. Numbers and dates are emptied, since a tree's cuts would repeat them."""
    if not keys:
        return rows
    numbers = rows.select_dtypes(exclude="category").columns.intersection(list(keys))
    return hashed(rows, keys).assign(**dict.fromkeys(numbers, np.nan))
