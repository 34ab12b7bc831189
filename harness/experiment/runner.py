"""Running a plan. Only this process writes the store."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from harness.engines.backends import EngineSpec
from harness.engines.base import Engine
from harness.errors import CellError, InputError, first_line
from harness.experiment.bench import Bench
from harness.experiment.job import execute, execute_whole, through_views
from harness.experiment.plan import Plan, Work
from harness.experiment.progress import Meter, say
from harness.process import Helper
from harness.store.disk import StoreError
from harness.store.records import Fit


def run_plan(plan: Plan) -> None:
    """Call it while `plan.bench.writing()`."""
    bench, store, left = plan.bench, plan.store, plan.measure()
    say_size(plan, left)
    if outdated := store.announce(bench.task.name, bench.record, bench.split.test, plan.entries):
        say(
            f"{outdated} earlier cells in {store.folder} had other data, templates, models or"
            " rewards and leave its table. Their scores are kept for the command that made them."
        )
    with (
        closing(bench.engines),
        closing(Helper("tree")) as trees,
        Meter(sum(work.effort for work in left)) as meter,
    ):
        watch(bench, meter)
        for work in left:
            if work.cell.engine and not work.cell.learner().apart:
                trees.close()  # its memory is free for the model
            with _failure_recorded(plan, work):
                meter.begin(work.label)
                _run_cell(plan, work, trees, meter)


def watch(bench: Bench, meter: Meter) -> None:
    """Have the bench's steps and engines say what they are doing."""
    announced = set()

    def started(spec: EngineSpec, engine: Engine) -> None:
        if spec not in announced:
            announced.add(spec)
            dtype = "" if spec.dtype == "auto" else f" in {spec.dtype}"
            say(f"{spec.model.location} runs{dtype} with {engine.description}.")
            meter.restart_clock()

    bench.engines.on_start, bench.report = started, meter.report


@contextmanager
def _failure_recorded(plan: Plan, work: Work) -> Iterator[None]:
    try:
        yield
    except (InputError, StoreError):
        raise
    except Exception as error:  # whatever a library raises, the other cells go on
        reason = failure_reason(error)
        say(f"Failed: {work.label}: {reason}")
        work.fail(reason)
        plan.store.update(work.entries)


def failure_reason(error: Exception) -> str:
    kind = "" if isinstance(error, CellError) else f"{type(error).__name__}: "
    return kind + first_line(error)


def say_size(plan: Plan, left: list[Work]) -> None:
    say("\n".join(plan.bench.describe()))
    if any(work.cell.engine for work in left) and (masked := plan.bench.mask.columns):
        say(f"Masked before any prompt is made: personal data in {', '.join(masked)}.")
    for method, sampling in {
        w.cell.method: plan.bench.sampling(w.cell) for w in left if w.cell.shots == "all"
    }.items():
        if sampling:
            say(f"At all, {method} is {sampling}. --train-rows changes that.")
    amounts = ["nothing to run"]
    if left:
        amounts = [f"{len(left)} to run", f"{sum(work.rows for work in left):,} rows to score"]
    if tokens := sum(work.computed_tokens for work in left):
        amounts.append(f"about {tokens:,} tokens")
    if failed := sum(entry.problem == "failed" for entry in plan.entries):
        amounts.append(f"{failed} cannot run")
    say(f"{len(plan.entries)} cells: {', '.join(amounts)}.")


def _run_cell(plan: Plan, work: Work, trees: Helper, meter: Meter) -> None:
    store = plan.store
    fit = store.fit(work.key)
    job = plan.bench.job(work.cell)
    if fit:
        job = replace(
            job, test=job.test.drop(store.finished_rows(work.key, fit).index, errors="ignore")
        )
    given = through_views(job), store.scores(work.key), fit is not None
    # torch and the tree libraries each bring an OpenMP; on macOS the two crash together.
    results = trees.call(execute_whole, *given) if job.learner.apart else execute(*given)
    with store.scoring(work.key) as add:
        for result in results:
            if isinstance(result, Fit):
                recipe, own = plan.bench.made_from(work.cell)
                fit = result.model_copy(update={"made_from": recipe | own})
                store.put_fit(work.key, fit)
            else:
                add(result)
                meter.advance(work.effort * len(result) / work.rows / (fit.members if fit else 1))
