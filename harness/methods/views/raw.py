"""The table's own columns as a float32 matrix. Missing values are NaN."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.table import Labels, Rows
from harness.methods.step import Context, View

FIRST_DAY = pd.Timestamp(2020, 1, 1)
_MOST_ONE_HOT = 16
_LARGEST = 1e30  # leaves room for sums in float32


class Raw(View):
    """A few categories become a column each; many become their rank by frequency in training.

    Columns are numbered, because the tree libraries refuse many characters in names.
    """

    def fit(self, rows: Rows, labels: Labels, context: Context) -> Rows:
        self._seen = {}
        for key in rows.select_dtypes("category"):
            counts = context.unlabelled[key].value_counts(sort=False)
            counts = counts.sort_values(ascending=False, kind="stable")
            self._seen[key] = pd.Index(counts.index[counts > 0].tolist())
        return self.apply(rows, context)

    def apply(self, rows: Rows, context: Context) -> Rows:
        columns = [column for key in rows for column in self._encode(rows[key])]
        return pd.DataFrame(np.array(columns, np.float32).T, rows.index, copy=False)

    def _encode(self, values: pd.Series) -> Iterator[NDArray[np.generic]]:
        if (seen := self._seen.get(str(values.name))) is None:
            yield as_numbers(values).clip(-_LARGEST, _LARGEST)
            return
        ranks = seen.get_indexer(values.cat.categories)
        ranks = np.append(np.where(ranks < 0, len(seen), ranks), np.nan)  # unseen is the rarest
        ranked = ranks.astype(np.float32)[values.cat.codes]
        if 2 < len(seen) <= _MOST_ONE_HOT:
            yield from (ranked == rank for rank in range(len(seen)))
        else:
            yield ranked


def as_numbers(values: pd.Series) -> NDArray[np.float64]:
    """A column of numbers or of times; a time counts in days."""
    if pd.api.types.is_datetime64_any_dtype(values):
        values = (values - FIRST_DAY) / pd.Timedelta(days=1)
    return values.to_numpy(np.float64)
