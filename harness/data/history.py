"""What is known of every row without its label: its columns, its time and its accounts."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Accounts = NDArray[np.uint64]  # (rows, account columns), as hashes; 0 where a row has none


class History:
    """A row's id is its position. Without times, the rows are in order as they stand."""

    def __init__(self, rows: pd.DataFrame, times: Floats | None, accounts: Accounts) -> None:
        self.rows, self.times, self.accounts = self._original = rows, times, accounts
        self.derived: dict[str, Any] = {}  # what cells made of it and may share, such as graphs
        self._derived_from_original = self.derived

    def __reduce__(self) -> tuple[Any, ...]:
        """What was derived is larger than the rows, and quicker made again than sent."""
        return History, (self.rows, self.times, self.accounts)

    def amend(self, rows: pd.DataFrame, times: Floats, accounts: Accounts) -> None:
        """Made-up rows: in place of those with their ids, or after the last."""
        assert self.times is not None
        ids = rows.index.to_numpy()
        sources = np.arange(max(len(self.rows), ids.max() + 1))
        sources[ids] = len(self.rows) + np.arange(len(ids))
        self.rows = pd.concat([self.rows, rows]).iloc[sources].reset_index(drop=True)
        self.times = np.concatenate([self.times, times])[sources]
        self.accounts = np.concatenate([self.accounts, accounts])[sources]
        self.derived = {}

    def restore(self) -> None:
        self.rows, self.times, self.accounts = self._original
        self.derived = self._derived_from_original
