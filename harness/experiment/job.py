"""One cell's work. A job travels by value and touches no file, so any process can run it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness.data.table import Rows
from harness.errors import CellError
from harness.methods.step import Context, Labelled, Learner, Scores
from harness.metrics.decisions import calibrate
from harness.store.records import Fit

_SLOW_ROWS_AT_ONCE = 4096  # bounds the memory that prompts take


@dataclass(frozen=True)
class Job:
    learner: Learner
    context: Context
    train: Labelled
    test: Rows


def execute(job: Job, stored: pd.DataFrame, fitted: bool) -> Iterator[Fit | pd.DataFrame]:
    """What fitting found, unless `fitted` says that is known; then the scores not in `stored`."""
    learner, context = job.learner, job.context
    learner.load(context)
    clock = time.perf_counter()
    learner.fit(*job.train, context)
    if not fitted:
        yield _describe_fit(learner, context)
    step = _SLOW_ROWS_AT_ONCE if learner.slow else len(job.test)
    for member in range(learner.members):
        done = stored["row"][stored["member"] == member]
        for start in range(0, len(job.test), step):
            block = job.test.iloc[start : start + step]
            if (missing := block[~block.index.isin(done)]).empty:
                continue
            for rows, scores, tokens in map(_finite, learner.apply(missing, context, member)):
                seconds = (time.perf_counter() - clock) / len(rows)
                clock = time.perf_counter()
                yield pd.DataFrame(
                    {
                        "row": rows,
                        "member": member,
                        "score": scores,
                        "tokens": tokens,
                        "seconds": seconds,
                    }
                )


def execute_whole(job: Job, stored: pd.DataFrame, fitted: bool) -> list[Fit | pd.DataFrame]:
    return list(execute(job, stored, fitted))


def _describe_fit(learner: Learner, context: Context) -> Fit:
    fit = Fit(members=learner.members, notes=learner.notes)
    # Shots are half fraud, so a k-shot score is a likelihood ratio as it is.
    if context.validation is None:
        return fit
    rows, labels = context.validation
    scores = np.zeros(len(rows))
    for member in range(learner.members):
        for batch in map(_finite, learner.apply(rows, context, member)):
            scores[rows.index.get_indexer(pd.Index(batch.rows))] += batch.scores / learner.members
    slope, intercept = calibrate(scores, labels)
    return fit.model_copy(update={"slope": slope, "intercept": intercept, "calibrated": True})


def _finite(batch: Scores) -> Scores:
    if not (good := np.isfinite(batch.scores)).all():
        raise CellError(
            f"Row {batch.rows[~good][0]} got a score that is not a number. If the model runs in"
            " float16, use --dtype bfloat16 or float32."
        )
    return batch
