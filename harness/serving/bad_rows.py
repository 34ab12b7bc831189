"""New rows that have a cell which cannot be read. Each loses its own score, and is reported."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from harness.data.columns import ColumnReader
from harness.data.doubts import raise_doubts

_MAX_SHOWN = 20


@dataclass
class BadRows:
    positions: list[int] = field(default_factory=list)
    _messages: list[str] = field(default_factory=list)
    _row_count: int = 0

    def blank(self, predictions: pd.DataFrame, reader: ColumnReader) -> pd.DataFrame:
        """Return one part's predictions with missing values in its bad rows."""
        self._row_count += len(predictions)
        malformed = {
            message: np.array([row]) for row, message in reader.raw_table.malformed.items()
        }
        rows_by_message = {**malformed, **reader.bad_rows}
        if not rows_by_message:
            return predictions
        is_bad = reader.frame.index.isin(np.concatenate(list(rows_by_message.values())))
        self.positions += reader.frame.index[is_bad].tolist()
        self._messages += rows_by_message
        if len(self.positions) == self._row_count:  # There is nothing to save.
            raise_doubts(self._messages, reader.raw_table.name)
        predictions = predictions.astype({"decision": "Int64"})
        predictions[is_bad] = np.nan
        return predictions

    def notes(self) -> Iterator[str]:
        if not self.positions:
            return
        yield from self._messages[:_MAX_SHOWN]
        rows = ", ".join(map(str, self.positions[:_MAX_SHOWN]))
        if len(self.positions) > _MAX_SHOWN:
            rows += ", ..."
        if len(self.positions) == 1:
            yield f"Row {rows} has a bad cell, so its score, probability and decision are empty."
        else:
            yield (
                f"{len(self.positions):,} of {self._row_count:,} rows have a bad cell, so their"
                f" score, probability and decision are empty: rows {rows}."
            )
