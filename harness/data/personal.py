"""Keep the values of personal columns out of everything that is stored."""

from collections.abc import Collection

import numpy as np
import pandas as pd


def hashed(rows: pd.DataFrame, keys: Collection[str]) -> pd.DataFrame:
    """Replace these columns' categories by hashes, which still show which rows share a value."""
    changed = {}
    for key in rows.select_dtypes("category").columns.intersection(list(keys)):
        hashes = pd.util.hash_array(rows[key].cat.categories.to_numpy(object), categorize=False)
        changed[key] = rows[key].cat.rename_categories(list(map(str, hashes)))
    return rows.assign(**changed) if changed else rows


def concealed(rows: pd.DataFrame, keys: Collection[str]) -> pd.DataFrame:
    """Hide these columns from a model that will be saved.

    Categories are hashed. Numbers and dates become missing values, since a tree's split
    thresholds would reveal them.
    """
    if not keys:
        return rows
    numbers = rows.select_dtypes(exclude="category").columns.intersection(list(keys))
    return hashed(rows, keys).assign(**dict.fromkeys(numbers, np.nan))
