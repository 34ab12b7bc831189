"""Find rows that are not independent: duplicate rows, and the rows of one account.

A grouping is an array with one number per row. Rows with the same number are in the same group.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.columns import ColumnReader
from harness.data.names import names_an_account, names_an_outlet

Groups = NDArray[np.int64]
_Labels = NDArray[np.int8]

# From this `label_agreement` upwards, the rows of a group count as sharing their label.
_MIN_ACCOUNT_AGREEMENT = 0.5
_MIN_DUPLICATE_AGREEMENT = 0.8
_MIN_OUTLET_AGREEMENT = 0.9  # Below this, a merchant only has its own rate of fraud.
# The agreement is measured only if this many frauds are in groups of several rows.
_MIN_GROUPED_FRAUDS = 4
_MIN_ACCOUNTS = 10
# A table has low cardinality if it has this many legitimate rows per distinct legitimate row.
_LOW_CARDINALITY_RATIO = 10
# Equal rows are duplicates if chance explains less than this share of their number.
_MAX_CHANCE_SHARE = 0.01
# Merging two groupings may put at most this share of all rows into one group.
_MAX_GROUP_SHARE = 0.2


def account_columns(reader: ColumnReader) -> list[str]:
    """List the task's account columns and others named like one, even if they are dropped."""
    task = reader.task
    matching = [
        key
        for key in reader.frame.columns
        if key not in (task.label, task.time, task.amount)
        and names_an_account(key)
        and len(reader.factorize(key).uniques) >= _MIN_ACCOUNTS
    ]
    return [key for key in dict.fromkeys([*task.accounts, *matching]) if key in reader.frame]


def group_by_account(codes: NDArray[np.intp]) -> Groups:
    """Group rows by account. A row without an account has the code -1, and is a group of one."""
    return np.where(codes < 0, np.arange(len(codes)), len(codes) + codes)


def label_agreement(groups: Groups, labels: _Labels) -> float:
    """Measure how far the rows of a group share their label.

    The result is 1 if all other rows in a fraud's group are fraud, and 0 if they are fraud only
    as often as any row is.
    """
    is_labelled = labels >= 0
    groups = groups[is_labelled]
    labels = labels[is_labelled]
    fraud_groups = groups[labels == 1]
    others = np.bincount(groups)[fraud_groups] - 1
    other_frauds = np.bincount(fraud_groups)[fraud_groups] - 1
    if (others > 0).sum() < _MIN_GROUPED_FRAUDS or labels.all():
        return 0.0
    share = np.mean(other_frauds[others > 0] / others[others > 0])
    return float((share - labels.mean()) / (1 - labels.mean()))


def merge_groups(first: Groups, second: Groups) -> Groups:
    """Merge two groupings into their connected components.

    Each merged group gets the lowest number that its rows have in `first`.
    """
    if np.bincount(second).max() == 1:
        return first
    from scipy.sparse import coo_array, csgraph

    offset = first.max() + 1
    size = offset + second.max() + 1
    edges = coo_array((np.ones(len(first), bool), (first, offset + second)), (size, size))
    components = csgraph.connected_components(edges, directed=False)[1][first]
    return pd.Series(first).groupby(components).transform("min").to_numpy(np.int64)


def merge_groups_unless_huge(first: Groups, second: Groups) -> Groups | None:
    """Merge two groupings, or return None if that chains much of the table into one group."""
    groups = merge_groups(first, second)
    largest = int(max(np.bincount(first).max(), np.bincount(second).max()))
    allowed = max(_MAX_GROUP_SHARE * len(groups), 2 * largest)
    return groups if np.bincount(groups).max() <= allowed else None


def merge_or_choose_groups(accounts: Groups, duplicates: Groups, labels: _Labels) -> Groups:
    """Merge the two groupings if possible, or else choose the one that agrees more on the label."""
    merged = merge_groups_unless_huge(accounts, duplicates)
    if merged is not None:
        return merged
    return max(accounts, duplicates, key=lambda groups: label_agreement(groups, labels))


def label_sharing_columns(
    accounts: dict[str, Groups], labels: _Labels, named: list[str]
) -> list[str]:
    """List the account columns whose rows share their label, highest agreement first.

    A later column is left out if it would chain most rows into one group, as a merchant id can.
    The user has `named` some columns as accounts, whatever they are called.
    """
    agreement = {key: label_agreement(groups, labels) for key, groups in accounts.items()}
    ranked = sorted(agreement, key=lambda key: -agreement[key])
    outlets = [key for key in accounts if names_an_outlet(key) and key not in named]
    thresholds = dict.fromkeys(outlets, _MIN_OUTLET_AGREEMENT)
    sharing = [
        key for key in ranked if agreement[key] >= thresholds.get(key, _MIN_ACCOUNT_AGREEMENT)
    ]
    if not sharing:
        return []
    chosen = sharing[:1]
    groups = accounts[sharing[0]]
    for key in sharing[1:]:
        merged = merge_groups_unless_huge(groups, accounts[key])
        if merged is not None:
            chosen.append(key)
            groups = merged
    return chosen


def group_duplicates(columns: pd.DataFrame, labels: _Labels) -> Groups:
    """Group duplicate rows, under the position of the first of them.

    In a table of a few categories, different transactions can be equal by chance. Those are not
    duplicates: new rows will have the same values, so a split must not hold the combination out.
    """
    positions = np.arange(len(columns))
    values = [_hashable_values(column) for _, column in columns.items()]
    hashes = np.zeros(len(columns), np.uint64)
    for column in values:
        hashes = pd.util.hash_array(hashes) ^ pd.util.hash_array(column)
    codes, distinct = pd.factorize(hashes)
    if len(distinct) == len(columns):
        return positions
    first = np.unique(codes, return_index=True)[1]
    sizes = np.bincount(codes)

    legitimate = codes[labels == 0]
    has_low_cardinality = len(legitimate) >= _LOW_CARDINALITY_RATIO * len(pd.unique(legitimate))
    if not has_low_cardinality and label_agreement(codes, labels) >= _MIN_DUPLICATE_AGREEMENT:
        return first[codes]
    # This is how often each distinct row would occur if the columns were independent.
    expected = np.full(len(first), float(len(columns)))
    for column in values:
        value_codes = pd.factorize(column, use_na_sentinel=False)[0]
        expected *= np.bincount(value_codes)[value_codes[first]] / len(columns)
    is_beyond_chance = expected < _MAX_CHANCE_SHARE * sizes
    return np.where(is_beyond_chance[codes], first[codes], positions)


def _hashable_values(values: pd.Series) -> NDArray[np.generic]:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.codes.to_numpy()
    if values.dtype.kind == "f":
        return values.fillna(np.inf).to_numpy() + 0.0  # Adding zero turns -0.0 into 0.0.
    return values.to_numpy()
