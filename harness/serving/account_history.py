"""What a loaded model knows of earlier rows: its table's, and those that it has scored since."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from harness.data.history import Floats
from harness.data.table import RowIds
from harness.serving.event_log import EventLog

_STRAYS = 0.01  # of the times, at either end: late arrivals and mistyped dates
_DAY = 86_400  # seconds
_SHORT_GAP = 0.05  # of the history's length
_PAUSES_IN_A_GAP = 2


@dataclass(frozen=True)
class Gap:
    """A stretch of time without any row."""

    start: float
    end: float


@dataclass(frozen=True)
class AccountHistory:
    past: EventLog
    fitted_rows: int  # the first ones, which came with the model
    # For each later row, hashes of what else tells it from a row of equal time, amount and
    # accounts. Only the columns that every later row has are kept.
    details: pd.DataFrame | None = None

    def extended(self, new: EventLog, details: pd.DataFrame) -> tuple["AccountHistory", RowIds]:
        """With these rows, and the id of each. A row that it holds already is not counted twice."""
        known = details[:0] if self.details is None else self.details
        shared = known.columns.intersection(details.columns)
        known, details = known[shared], details[shared]

        ids = self.past.rows(slice(self.fitted_rows)).find(new)
        if len(known) and (unseen := ids < 0).any():
            later = self.past.rows(slice(self.fitted_rows, None)).described_by(known)
            found = later.find(new.described_by(details).rows(unseen))
            ids[unseen] = np.where(found < 0, -1, self.fitted_rows + found)
        if not (unseen := ids < 0).any():
            return self, ids
        ids[unseen] = len(self.past.events) + np.arange(unseen.sum())
        past = EventLog.joined([self.past, new if unseen.all() else new.rows(unseen)])
        details = pd.concat([known, details[unseen]], ignore_index=True)
        return replace(self, past=past, details=details), ids

    def times(self, rows: slice) -> Floats:
        times = self.past.events["time"].to_numpy()[rows]
        return np.asarray(times[~np.isnan(times)])


def gap_before(new: Floats, known: Floats) -> Gap | None:
    """The gap between the known times and the new ones, if rows must be missing from it."""
    if not len(new):
        return None
    start = float(np.quantile(new, _STRAYS, method="lower"))
    if not len(earlier := known[known <= start]):
        return None
    # Some of the first new rows may lie in the gap. It is the longest pause between them.
    crossing = np.sort(np.append(new[(new > earlier.max()) & (new <= start)], earlier.max()))
    if len(crossing) < 2:
        return None
    longest = np.diff(crossing).argmax()
    gap = Gap(*crossing[longest : longest + 2].tolist())
    first = np.quantile(earlier, _STRAYS)
    if gap.end - gap.start <= min(_DAY, _SHORT_GAP * (gap.start - first)):
        return None
    longest_pause = np.diff(np.unique(earlier[earlier >= first])).max(initial=0)
    return gap if gap.end - gap.start > _PAUSES_IN_A_GAP * longest_pause else None
