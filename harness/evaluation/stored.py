"""A cell's stored scores with their decisions, whether it is one split or several folds."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from harness.data.table import RowIds
from harness.methods.decisions import decide, probabilities
from harness.store.folder import Store
from harness.store.records import CellRecord, FitRecord, TaskRecord


@dataclass
class Stored:
    store: Store
    entry: CellRecord
    task: TaskRecord
    member: int | None = None

    @cached_property
    def fits(self) -> list[FitRecord | None]:
        return [self.store.fit(key) for key in self.entry.keys]

    @cached_property
    def fit(self) -> FitRecord:
        """The first fold's, with the notes of all."""
        fits = [fit for fit in self.fits if fit] or [FitRecord()]
        notes = [note for fit in fits for note in fit.notes]
        if self.member is not None:
            notes = [f"seed {self.entry.seed}: {fits[0].member_notes[self.member]}"]
        return fits[0].model_copy(update={"notes": notes})

    @property
    def voters(self) -> int:
        """Members that every fold has."""
        return min((len(fit.member_notes) for fit in self.fits if fit), default=0)

    def has(self, rows: RowIds) -> bool:
        return self.store.has(self.entry, rows, self.member)

    def rows(self) -> pd.DataFrame:
        """Score, probability, decision, tokens and seconds, by row."""
        parts = []
        for key, fit, rate in zip(self.entry.keys, self.fits, self.task.scoring_rates, strict=True):
            own = self.store.finished_rows(key, fit := fit or FitRecord(), self.member)
            scores = own["score"].to_numpy()
            if self.entry.folds and not fit.decides and not fit.own_scale:
                own["score"] = fit.slope * scores + fit.intercept  # each model has its own scale
            decisions = decide(scores, fit, rate, self.task.rewards)
            parts.append(
                own.assign(probability=probabilities(scores, fit, rate), decision=decisions)
            )
        return pd.concat(parts) if len(parts) > 1 else parts[0]
