"""The earlier rows that a loaded model knows: those of its table, and those it has scored since."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from harness.data.history import Floats
from harness.data.table import RowIds
from harness.serving.event_log import EventLog

# This share of the earliest times is ignored, since it may be late arrivals or mistyped dates.
_OUTLIER_SHARE = 0.01
_SECONDS_IN_A_DAY = 86_400
_TOLERATED_GAP_SHARE = 0.05  # A pause up to this share of the history, and up to a day, is no gap.
_MIN_GAP_TO_PAUSE_RATIO = 2  # A gap is over this many times as long as the longest earlier pause.


@dataclass(frozen=True)
class Gap:
    """A period without any row. Its start and end are in seconds."""

    start: float
    end: float


@dataclass(frozen=True)
class AccountHistory:
    """The rows from which a model computes account features. Adding rows gives a new history."""

    log: EventLog
    fitted_rows: int  # The number of rows, at the start of the log, that were saved with the model.
    # For each later row, hashes of its identifiers and features. They tell it from another row with
    # the same time, amount and accounts. Only the columns that all later rows have are kept.
    fingerprints: pd.DataFrame | None = None

    def extended(self, new: EventLog, fingerprints: pd.DataFrame) -> tuple[AccountHistory, RowIds]:
        """Return a history that includes these rows, and their ids. No row is added twice."""
        known = fingerprints[:0] if self.fingerprints is None else self.fingerprints
        shared_columns = known.columns.intersection(fingerprints.columns)
        known = known[shared_columns]
        fingerprints = fingerprints[shared_columns]

        ids = self.log.rows(slice(self.fitted_rows)).find(new)
        is_unseen = ids < 0
        if len(known) and is_unseen.any():
            scored = self.log.rows(slice(self.fitted_rows, None)).with_fingerprints(known)
            positions = scored.find(new.with_fingerprints(fingerprints).rows(is_unseen))
            ids[is_unseen] = np.where(positions < 0, -1, self.fitted_rows + positions)
            is_unseen = ids < 0
        if not is_unseen.any():
            return self, ids

        ids[is_unseen] = len(self.log.events) + np.arange(is_unseen.sum())
        log = EventLog.concatenate([self.log, new if is_unseen.all() else new.rows(is_unseen)])
        fingerprints = pd.concat([known, fingerprints[is_unseen]], ignore_index=True)
        return replace(self, log=log, fingerprints=fingerprints), ids

    def without(self, ids: RowIds) -> AccountHistory:
        """Return a history without these rows, none of which was saved with the model."""
        if not len(ids) or self.fingerprints is None:
            return self
        is_kept = ~np.isin(np.arange(len(self.log.events)), ids)
        log = EventLog.concatenate([self.log.rows(is_kept)])  # This numbers the rows again.
        fingerprints = self.fingerprints[is_kept[self.fitted_rows :]].reset_index(drop=True)
        return replace(self, log=log, fingerprints=fingerprints)

    def times(self, rows: slice) -> Floats:
        """Return the times of these rows in seconds, without the missing values."""
        times = self.log.events["time"].to_numpy()[rows]
        return np.asarray(times[~np.isnan(times)])


def gap_before(new_times: Floats, known_times: Floats) -> Gap | None:
    """Return the gap between the known and the new times, if it is so long that rows are absent."""
    if not len(new_times):
        return None
    new_start = float(np.quantile(new_times, _OUTLIER_SHARE, method="lower"))
    earlier = known_times[known_times <= new_start]
    if not len(earlier):
        return None

    # A few new rows may lie between the two periods, so the gap is the longest pause among them.
    known_end = earlier.max()
    between = new_times[(new_times > known_end) & (new_times <= new_start)]
    if not len(between):
        return None
    boundaries = np.sort(np.append(between, known_end))
    longest = np.diff(boundaries).argmax()
    gap = Gap(*boundaries[longest : longest + 2].tolist())

    length = gap.end - gap.start
    known_start = np.quantile(earlier, _OUTLIER_SHARE)
    if length <= min(_SECONDS_IN_A_DAY, _TOLERATED_GAP_SHARE * (gap.start - known_start)):
        return None
    longest_pause = np.diff(np.unique(earlier[earlier >= known_start])).max(initial=0)
    return gap if length > _MIN_GAP_TO_PAUSE_RATIO * longest_pause else None
