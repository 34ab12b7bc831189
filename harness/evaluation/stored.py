"""Reading a cell's stored scores, and deriving probabilities and decisions from them."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from harness.data.table import RowIds
from harness.methods.decisions import decide, probabilities
from harness.store.folder import Store
from harness.store.records import CellRecord, FitRecord, TaskRecord


@dataclass
class StoredCell:
    """One method at one shot count and one seed in a run folder, with all of its folds."""

    store: Store
    record: CellRecord
    task: TaskRecord
    member: int | None = None  # If set, only this member of a voting ensemble is read.

    @cached_property
    def fold_fits(self) -> list[FitRecord | None]:
        return [self.store.fit(key) for key in self.record.keys]

    @cached_property
    def fit(self) -> FitRecord:
        """The first fold's fit record, with the notes of all folds."""
        fits = [fit for fit in self.fold_fits if fit] or [FitRecord()]
        notes = [note for fit in fits for note in fit.notes]
        if self.member is not None:
            notes = [f"seed {self.record.seed}: {fits[0].member_notes[self.member]}"]
        return fits[0].model_copy(update={"notes": notes})

    @property
    def member_count(self) -> int:
        """The number of voting members that every fold has."""
        return min((len(fit.member_notes) for fit in self.fold_fits if fit), default=0)

    def has_scored(self, rows: RowIds) -> bool:
        return self.store.has(self.record, rows, self.member)

    def rows(self) -> pd.DataFrame:
        """Return each scored row's score, probability, decision, tokens and seconds."""
        folds = []
        for key, stored_fit, base_rate in zip(
            self.record.keys, self.fold_fits, self.task.scoring_rates, strict=True
        ):
            fit = stored_fit or FitRecord()
            fold = self.store.finished_rows(key, fit, self.member)
            scores = fold["score"].to_numpy()
            if self.record.folds and not fit.decides and not fit.own_scale:
                # Each fold's model has a different scale, so only calibrated scores can be pooled.
                fold["score"] = fit.slope * scores + fit.intercept
            folds.append(
                fold.assign(
                    probability=probabilities(scores, fit, base_rate),
                    decision=decide(scores, fit, base_rate, self.task.rewards),
                )
            )
        return pd.concat(folds) if len(folds) > 1 else folds[0]
