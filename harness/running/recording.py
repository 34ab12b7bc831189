"""Putting a cell's results in the store, wherever it ran. Only the driver does."""

from collections.abc import Iterable

import pandas as pd

from harness.progress import ProgressBar, say
from harness.running.plan import Plan, Work
from harness.store.records import FitRecord


def record(
    plan: Plan, work: Work, results: Iterable[FitRecord | pd.DataFrame], meter: ProgressBar
) -> float:
    """Returns the seconds that they took, without start-up."""
    fit, seconds = plan.store.fit(work.key), 0.0
    with plan.store.scoring(work.key) as add:
        for result in results:
            if isinstance(result, FitRecord):
                recipe, own = plan.bench.made_from(work.cell)
                fit = result.model_copy(update={"made_from": recipe | own})
                plan.store.put_fit(work.key, fit)
            else:
                add(result)
                seconds += result["seconds"].sum()
                meter.advance(work.effort * len(result) / work.rows / (fit.members if fit else 1))
    return seconds


def fail(plan: Plan, work: Work, reason: str) -> None:
    say(f"Failed: {work.label}: {reason}")
    work.fail(reason)
    plan.store.update(work.entries)
