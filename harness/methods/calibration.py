"""What turns a fitted learner's scores into probabilities, and which rows that is learnt from."""

from dataclasses import replace

import numpy as np

from harness.data.history import Floats
from harness.data.table import Labels
from harness.methods.platt import calibrate, runs_backwards
from harness.methods.step import Context, LabelledRows, Learner, all_scores
from harness.store.records import FitRecord

InnerFold = tuple[
    LabelledRows, LabelledRows
]  # the rows that a model learns from, and those held out


def out_of_fold(
    learner: Learner, folds: list[InnerFold], context: Context
) -> list[tuple[Floats, Labels]]:
    """Each fold's held-out scores, from a model that is trained as `learner` was."""
    context = replace(context, validation=None)
    scored = []
    for train, held in folds:
        twin = learner.unfitted(learner.early_stopping())
        twin.fit(*train, context)
        scored.append((all_scores(twin, held.rows, context), held.labels))
    return scored


def stopped_by_folds(learner: Learner, folds: list[InnerFold], context: Context) -> Learner:
    """An unfitted learner that trains for the mean of the lengths that suit the folds."""
    if not folds or not learner.stops_early:
        return learner
    lengths = []
    for train, held in folds:
        twin = learner.unfitted({})
        twin.fit(*train, replace(context, validation=held))
        lengths.append(twin.early_stopping())
    means = {name: np.mean([own[name] for own in lengths]) for name in lengths[0]}
    return learner.unfitted({name: int(np.ceil(mean)) for name, mean in means.items()})


def calibrated(fit: FitRecord, scored: list[tuple[Floats, Labels]]) -> FitRecord:
    scores, labels = map(np.concatenate, zip(*scored, strict=True))
    slope, intercept = calibrate(scores, labels)
    notes = list(fit.notes)
    if fit.own_scale and runs_backwards(scores, labels):
        notes.append("a higher score goes with less fraud, so it may need to be reversed")
    changes = {"slope": slope, "intercept": intercept, "calibrated": True, "notes": notes}
    return fit.model_copy(update=changes)
