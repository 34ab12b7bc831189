"""The second half of a pipeline: the learner, and the calibration of its scores.

It touches no engine or file of its own, so it can run in an isolated process.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.data.history import Floats
from harness.data.table import Labels, Rows
from harness.methods.decisions import logit
from harness.methods.method import StepSpec
from harness.methods.platt import calibrate, has_negative_correlation
from harness.methods.policies.policy import Feedback, Policy
from harness.methods.step import Context, LabelledRows, Learner, Scores, all_scores, check_scores
from harness.methods.storage import SavedStep, load_step, save_step
from harness.methods.text.encoder import Encoder
from harness.store.records import FitRecord


class InnerFold(NamedTuple):
    train: LabelledRows
    held_out: LabelledRows


@dataclass(frozen=True)
class LearnerData:
    """The features that a learner is trained and calibrated on, apart from the validation set."""

    train: LabelledRows
    inner_folds: list[InnerFold] = field(default_factory=list)
    calibration: LabelledRows | None = None  # It replaces the validation set for calibration.


class CalibratedLearner:
    def __init__(self, spec: StepSpec) -> None:
        self._spec = spec
        self.learner: Learner = spec.build()

    def start(self) -> None:
        self.learner.start()

    def fit(self, data: LearnerData, context: Context) -> FitRecord:
        """Fit the learner, and return its record without a calibration."""
        if data.inner_folds and not context.validation and self.learner.stops_early:
            self._spec = self._spec.with_settings(self._best_length(data, context))
            self.learner = self._spec.build()
        learner = self.learner
        learner.fit(*data.train, context)
        return FitRecord(
            decides=learner.decides,
            own_scale=learner.external_scale,
            members=learner.members,
            notes=learner.notes,
            member_notes=learner.member_notes,
            curves=learner.curves,
        )

    def calibrate(self, record: FitRecord, data: LearnerData, context: Context) -> FitRecord:
        """The one calibration rule: Platt scaling on all scores of rows that were held out.

        Those are the calibration or validation rows, and the out-of-fold rows. Without any, the
        scores are taken as log-odds at the class balance of the training rows.
        """
        if self.learner.decides and not data.calibration and not data.inner_folds:
            return record  # Its decisions need no probability, and no rows were set aside for one.
        held_out = data.calibration or context.validation
        if self.learner.external_scale and not held_out and not data.inner_folds:
            held_out = data.train  # These scores were not learned from the training rows.
        if held_out and not len(held_out.labels):
            note = "without labels, its scores cannot be calibrated, so it makes no decisions"
            return record.model_copy(update={"slope": 0.0, "notes": [*record.notes, note]})

        scored = [(self.score(held_out.rows, context), held_out.labels)] if held_out else []
        scored += self._out_of_fold_scores(data, context)
        if not scored:
            labels = data.train.labels
            balance = float(labels.mean()) if len(labels) else 0.5
            return record.model_copy(update={"intercept": 0.0 - logit(balance)})

        scores, labels = map(np.concatenate, zip(*scored, strict=True))
        slope, intercept = calibrate(scores, labels)
        notes = list(record.notes)
        if self.learner.external_scale and has_negative_correlation(scores, labels):
            notes.append("a higher score goes with less fraud, so it may need to be reversed")
        changes = {"slope": slope, "intercept": intercept, "calibrated": True, "notes": notes}
        return record.model_copy(update=changes)

    def score(self, features: Rows, context: Context) -> Floats:
        return all_scores(self.learner, features, context)

    def score_batches(self, features: Rows, context: Context, member: int) -> Iterator[Scores]:
        return map(check_scores, self.learner.apply(features, context, member))

    def column_weights(self, features: Rows, context: Context) -> pd.DataFrame:
        assert isinstance(self.learner, Encoder)
        return self.learner.column_weights(features, context)

    def explore(self, features: Rows, context: Context) -> Floats:
        assert isinstance(self.learner, Policy)
        return self.learner.explore(features, context)

    def update(self, feedback: Feedback, context: Context) -> None:
        assert isinstance(self.learner, Policy)
        self.learner.update(feedback, context)

    def save(self, training: LabelledRows, context: Context) -> SavedStep:
        return save_step(self._spec, self.learner, training, context)

    def load(self, saved: SavedStep, context: Context) -> None:
        self.learner = load_step(self._spec, saved, context)

    def _out_of_fold_scores(
        self, data: LearnerData, context: Context
    ) -> Iterator[tuple[Floats, Labels]]:
        """Score each fold with a copy of the learner that trains as long as it did."""
        context = context.with_validation(None)
        for train, held_out in data.inner_folds:
            copy = self._spec.with_settings(self.learner.early_stopping()).build()
            copy.fit(*train, context)
            yield all_scores(copy, held_out.rows, context), held_out.labels

    def _best_length(self, data: LearnerData, context: Context) -> dict[str, int]:
        """The mean of the folds' early stopping points, for training without a validation set."""
        lengths = []
        for train, held_out in data.inner_folds:
            copy = self._spec.build()
            copy.fit(*train, context.with_validation(held_out))
            lengths.append(copy.early_stopping())
        return {
            name: int(np.ceil(np.mean([length[name] for length in lengths]))) for name in lengths[0]
        }
