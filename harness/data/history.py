"""The features, time and accounts of every row, without any labels."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
# Account hashes have the shape (rows, account columns). A missing account is 0.
Accounts = NDArray[np.uint64]


class History:
    """All rows of a table, for methods that look at a row's predecessors.

    A row's id is its position. Without times, that position is also its order in time.
    """

    def __init__(self, rows: pd.DataFrame, times: Floats | None, accounts: Accounts) -> None:
        self.rows = rows
        self.times = times
        self.accounts = accounts
        # Methods cache here what they build from the rows and can share, such as graphs.
        self.derived: dict[str, Any] = {}
        self._original = rows, times, accounts
        self._derived_from_original = self.derived

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave `derived` out: it is larger than the rows, and quicker to rebuild than to send."""
        return History, (self.rows, self.times, self.accounts)

    def amend(self, rows: pd.DataFrame, times: Floats, accounts: Accounts) -> None:
        """Insert synthetic rows. Each replaces the row with its id, or is appended if it is new."""
        assert self.times is not None
        ids = rows.index.to_numpy()
        sources = np.arange(max(len(self.rows), ids.max() + 1))
        sources[ids] = len(self.rows) + np.arange(len(ids))
        self.rows = pd.concat([self.rows, rows]).iloc[sources].reset_index(drop=True)
        self.times = np.concatenate([self.times, times])[sources]
        self.accounts = np.concatenate([self.accounts, accounts])[sources]
        self.derived = {}

    def restore(self) -> None:
        """Undo every call to `amend`."""
        self.rows, self.times, self.accounts = self._original
        self.derived = self._derived_from_original
