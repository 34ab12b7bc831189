"""Rows that are not independent of each other: copies of one row, and the rows of one account.

A grouping is an array with a number for each row. Rows with equal numbers belong together.
"""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.columns import ColumnReader
from harness.data.task import plain_words

Groups = NDArray[np.int64]
_Labels = NDArray[np.int8]

_ACCOUNTS_AGREE = 0.5  # the label agreement from which an account's rows share their label
_COPIES_AGREE = 0.8
_FEWEST_FRAUDS = 4  # in groups of several rows, to judge the agreement on
_FEWEST_ACCOUNTS = 10
_COARSE_TABLE = 10  # legitimate rows for each distinct one
_UNLIKELY = 0.01  # the share of a group of equal rows that chance would explain
_LARGEST_SHARE = 0.2  # of the rows, in a group that two groupings link
# The whole name, since `claims_by_customer` is a count.
_ACCOUNT_NAME = re.compile(
    r"(?i)(bank |credit |debit |from |origin |payer |sender |source )?"
    r"(account|acct|card|(card ?|policy ?)?holder|client|cust(omer)?|member|patient|user)"
    r" ?(id|key|name|no|nr|num|number|e ?mail)?|(full )?name|e ?mail( address)?"
)


def account_columns(reader: ColumnReader) -> list[str]:
    """The task's accounts, and other columns that are named like one, even if they are dropped."""
    task = reader.task
    named = [
        key
        for key in reader.frame.columns
        if key not in (task.label, task.time, task.amount)
        and _ACCOUNT_NAME.fullmatch(plain_words(key))
        and len(reader.words(key).words) >= _FEWEST_ACCOUNTS
    ]
    return [key for key in dict.fromkeys([*task.accounts, *named]) if key in reader.frame]


def by_account(codes: NDArray[np.intp]) -> Groups:
    """`codes` is -1 for a row without an account, which is then a group of its own."""
    return np.where(codes < 0, np.arange(len(codes)), len(codes) + codes)


def label_agreement(groups: Groups, labels: _Labels) -> float:
    """1 if all other rows of a fraud's group are fraud, and 0 if no more are than by chance."""
    known = labels >= 0
    groups, labels = groups[known], labels[known]
    own_groups = groups[labels == 1]
    others = np.bincount(groups)[own_groups] - 1
    other_frauds = np.bincount(own_groups)[own_groups] - 1
    if (others > 0).sum() < _FEWEST_FRAUDS or labels.all():
        return 0.0
    share = np.mean(other_frauds[others > 0] / others[others > 0])
    return float((share - labels.mean()) / (1 - labels.mean()))


def linked(first: Groups, second: Groups) -> Groups:
    """Rows that either grouping joins, directly or through others, under `first`'s least number."""
    if np.bincount(second).max() == 1:
        return first
    from scipy.sparse import coo_array, csgraph

    offset = first.max() + 1
    size = offset + second.max() + 1
    edges = coo_array((np.ones(len(first), bool), (first, offset + second)), (size, size))
    components = csgraph.connected_components(edges, directed=False)[1][first]
    return pd.Series(first).groupby(components).transform("min").to_numpy(np.int64)


def linked_unless_huge(first: Groups, second: Groups) -> Groups | None:
    """None if chains of links would make one group of much of the table."""
    groups = linked(first, second)
    largest = max(np.bincount(first).max(), np.bincount(second).max())
    allowed = max(_LARGEST_SHARE * len(groups), 2 * largest)
    return groups if np.bincount(groups).max() <= allowed else None


def joint_groups(accounts: Groups, copied: Groups, labels: _Labels) -> Groups:
    """Both groupings if they can be had together, or else the one that tells more of the label."""
    if (both := linked_unless_huge(accounts, copied)) is not None:
        return both
    return max(accounts, copied, key=lambda groups: label_agreement(groups, labels))


def label_sharing(accounts: dict[str, Groups], labels: _Labels) -> list[str]:
    """The account columns whose rows share their label, the one that does most first.

    A further column is left out if it would link most rows into one group, as a shop can.
    """
    agreement = {key: label_agreement(groups, labels) for key, groups in accounts.items()}
    ranked = sorted(agreement, key=lambda key: -agreement[key])
    sharing = [key for key in ranked if agreement[key] >= _ACCOUNTS_AGREE]
    if not sharing:
        return []
    chosen, groups = sharing[:1], accounts[sharing[0]]
    for key in sharing[1:]:
        if (wider := linked_unless_huge(groups, accounts[key])) is not None:
            chosen.append(key)
            groups = wider
    return chosen


def copies(columns: pd.DataFrame, labels: _Labels) -> Groups:
    """For each row, the position of the first one that it is a copy of, or else its own.

    In a table of a few categories, different transactions are equal by chance. They are no copies:
    new rows will have the same values, so a split must not hold a combination back.
    """
    positions = np.arange(len(columns))
    values = [_comparable(column) for _, column in columns.items()]
    hashes = np.zeros(len(columns), np.uint64)
    for column in values:
        hashes = pd.util.hash_array(hashes) ^ pd.util.hash_array(column)
    codes, distinct = pd.factorize(hashes)
    if len(distinct) == len(columns):
        return positions
    first = np.unique(codes, return_index=True)[1]
    sizes = np.bincount(codes)

    legitimate = codes[labels == 0]
    is_coarse = len(legitimate) >= _COARSE_TABLE * len(pd.unique(legitimate))
    if not is_coarse and label_agreement(codes, labels) >= _COPIES_AGREE:
        return first[codes]
    expected = np.full(len(first), float(len(columns)))  # if the columns were independent
    for column in values:
        kinds = pd.factorize(column, use_na_sentinel=False)[0]
        expected *= np.bincount(kinds)[kinds[first]] / len(columns)
    return np.where((expected < _UNLIKELY * sizes)[codes], first[codes], positions)


def _comparable(values: pd.Series) -> NDArray[np.generic]:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.codes.to_numpy()
    if values.dtype.kind == "f":
        return values.fillna(np.inf).to_numpy() + 0.0  # which turns -0.0 into 0.0
    return values.to_numpy()
