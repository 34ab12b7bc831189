"""One cell's work. A job travels by value and touches no file, so any process can run it."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from harness.data.table import Positions, Rows
from harness.engines.backends import Engines
from harness.errors import HarnessError, first_line
from harness.methods.calibration import InnerFold, calibrated, out_of_fold
from harness.methods.chain import Views
from harness.methods.step import Context, LabelledRows, Learner, all_scores, finite, unheard
from harness.process import IsolatedProcess
from harness.store.records import FitRecord


@dataclass(frozen=True)
class Job:
    learner: Learner
    views: Views | None
    context: Context
    train: LabelledRows
    test: Rows
    notes: list[str]
    # With few frauds: the fold of each training row, whose out-of-fold scores calibrate too.
    folding: Positions | None = None
    inner_folds: list[InnerFold] = field(default_factory=list)  # those rows, through the views
    seconds: float = 0  # that its views took
    tokens: int = 0  # that they read for each test row


def through_views(job: Job) -> Job:
    """The same job with matrices for rows, and unless its learner needs the history, nothing that
    ties it to this process."""
    if not job.views:
        return replace(job, folding=None, inner_folds=_inner_folds(job.train, job.folding))
    context, cost = job.context, job.context.cache.cost
    began = cost.seconds()
    if any(view.uses_labels for view in job.views.views):
        inner_folds = [
            _viewed(job.views, own, context) for own in _inner_folds(job.train, job.folding)
        ]
        train = job.views.fit(job.train, context)
    else:
        train = job.views.fit(job.train, context)
        inner_folds = _inner_folds(train, job.folding)
    held = context.validation
    held = held and LabelledRows(job.views.apply(held.rows, context), held.labels)
    tokens = cost.tokens
    test = job.views.apply(job.test, context)
    if job.learner.needs_history():
        context = replace(context, see=partial(job.views.apply, context=context))
    else:
        context = replace(
            context, unlabelled=test[:0], engines=Engines(), report=unheard, history=None
        )
    return Job(
        job.learner,
        None,
        context.with_validation(held),
        train,
        test,
        job.notes + [note for view in job.views.views for note in view.notes],
        inner_folds=inner_folds,
        seconds=cost.seconds() - began,
        tokens=round((cost.tokens - tokens) / len(test)),
    )


def _inner_folds(train: LabelledRows, folding: Positions | None) -> list[InnerFold]:
    if folding is None:
        return []
    held_out = (folding == fold for fold in np.unique(folding))
    return [(train.take(np.flatnonzero(~own)), train.take(np.flatnonzero(own))) for own in held_out]


def _viewed(unfitted: Views, fold: InnerFold, context: Context) -> InnerFold:
    """Columns that were chosen on the held-out labels would flatter the held-out scores."""
    views = deepcopy(unfitted)
    train, held = fold
    return views.fit(train, context), LabelledRows(views.apply(held.rows, context), held.labels)


def execute(job: Job, stored: pd.DataFrame, fitted: bool) -> Iterator[FitRecord | pd.DataFrame]:
    """What fitting found, unless `fitted` says that is known; then the scores not in `stored`."""
    learner, context = job.learner, job.context
    learner.start()
    now = context.cache.cost.seconds
    clock = now() - job.seconds
    learner.fit(*job.train, context)
    if not fitted:
        yield describe_fit(job)
    for member in range(learner.members):
        done = stored["row"][stored["member"] == member]
        missing = job.test[~job.test.index.isin(done)] if len(done) else job.test
        if missing.empty:
            continue
        for rows, scores, tokens in map(finite, learner.apply(missing, context, member)):
            seconds, clock = (now() - clock) / len(rows), now()
            yield pd.DataFrame(
                {
                    "row": rows,
                    "member": member,
                    "score": scores,
                    "tokens": tokens + job.tokens,
                    "seconds": seconds,
                }
            )


def outcomes(
    job: Job, stored: pd.DataFrame, fitted: bool, trees: IsolatedProcess
) -> Iterable[FitRecord | pd.DataFrame]:
    given = through_views(replace(job, folding=None) if fitted else job), stored, fitted
    return trees.call(execute_whole, *given) if job.learner.apart else execute(*given)


def execute_whole(job: Job, stored: pd.DataFrame, fitted: bool) -> list[FitRecord | pd.DataFrame]:
    return list(execute(job, stored, fitted))


def failure_reason(error: Exception) -> str:
    kind = "" if isinstance(error, HarnessError) else f"{type(error).__name__}: "
    return kind + first_line(error)


def fit_of(job: Job) -> FitRecord:
    """Uncalibrated. Call it once the job's learner is fitted."""
    learner = job.learner
    return FitRecord(
        decides=learner.decides,
        own_scale=learner.own_scale,
        members=learner.members,
        notes=job.notes + learner.notes,
        member_notes=learner.member_notes,
        curves=learner.curves,
    )


def describe_fit(job: Job) -> FitRecord:
    """Calibrated, if the cell has labels to spare for that."""
    fit, learner, context = fit_of(job), job.learner, job.context
    # Shots are half fraud, so a k-shot score is a likelihood ratio as it is.
    held = context.validation or (job.train if learner.own_scale else None)
    if held is None or learner.decides:
        return fit
    if not len(held.labels):
        note = "without labels, nothing turns its scores into decisions"
        return fit.model_copy(update={"slope": 0.0, "notes": [*fit.notes, note]})
    scored = [(all_scores(learner, held.rows, context), held.labels)]
    return calibrated(fit, scored + out_of_fold(learner, job.inner_folds, context))
