"""One cell's work. A job travels by value and touches no file, so any process can run it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from harness.data.table import Rows
from harness.engines.backends import Engines
from harness.errors import CellError
from harness.methods.chain import Views
from harness.methods.step import Context, Labelled, Learner, Scores, unheard
from harness.metrics.decisions import Floats, calibrate
from harness.store.records import Fit


@dataclass(frozen=True)
class Job:
    learner: Learner
    views: Views | None
    context: Context
    train: Labelled
    test: Rows
    notes: list[str]
    seconds: float = 0  # that its views took
    tokens: int = 0  # that they read for each test row


def through_views(job: Job) -> Job:
    """The same job with matrices for rows, and nothing that ties it to this process."""
    if not job.views:
        return job
    context, cost = job.context, job.context.cache.cost
    began = cost.seconds()
    train = job.views.fit(job.train, context)
    held = context.validation
    held = held and Labelled(job.views.apply(held.rows, context), held.labels)
    tokens = cost.tokens
    test = job.views.apply(job.test, context)
    return Job(
        job.learner,
        None,
        replace(context, validation=held, unlabelled=test[:0], engines=Engines(), report=unheard),
        train,
        test,
        job.notes + [note for view in job.views.views for note in view.notes],
        cost.seconds() - began,
        round((cost.tokens - tokens) / len(test)),
    )


def execute(job: Job, stored: pd.DataFrame, fitted: bool) -> Iterator[Fit | pd.DataFrame]:
    """What fitting found, unless `fitted` says that is known; then the scores not in `stored`."""
    learner, context = job.learner, job.context
    learner.load(context)
    now = context.cache.cost.seconds
    clock = now() - job.seconds
    learner.fit(*job.train, context)
    if not fitted:
        yield describe_fit(job)
    for member in range(learner.members):
        missing = job.test[~job.test.index.isin(stored["row"][stored["member"] == member])]
        if missing.empty:
            continue
        for rows, scores, tokens in map(_finite, learner.apply(missing, context, member)):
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


def execute_whole(job: Job, stored: pd.DataFrame, fitted: bool) -> list[Fit | pd.DataFrame]:
    return list(execute(job, stored, fitted))


def describe_fit(job: Job) -> Fit:
    """Call it once the job's learner is fitted."""
    learner, context = job.learner, job.context
    fit = Fit(members=learner.members, notes=job.notes + learner.notes, curves=learner.curves)
    if learner.decides:
        return fit.model_copy(update={"decides": True})
    # Shots are half fraud, so a k-shot score is a likelihood ratio as it is.
    if context.validation is None:
        return fit
    rows, labels = context.validation
    slope, intercept = calibrate(all_scores(learner, rows, context), labels)
    return fit.model_copy(update={"slope": slope, "intercept": intercept, "calibrated": True})


def all_scores(learner: Learner, rows: Rows, context: Context) -> Floats:
    """In the rows' order."""
    scores = np.zeros(len(rows))
    for member in range(learner.members):
        for batch in map(_finite, learner.apply(rows, context, member)):
            scores[rows.index.get_indexer(pd.Index(batch.rows))] += batch.scores / learner.members
    return scores


def _finite(batch: Scores) -> Scores:
    if not (good := np.isfinite(batch.scores)).all():
        raise CellError(
            f"Row {batch.rows[~good][0]} got a score that is not a number. If the model runs in"
            " float16, use --dtype bfloat16 or float32."
        )
    return batch
