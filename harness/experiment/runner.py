"""Running a plan. Only this process writes the store."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import groupby

from harness.errors import CellError, InputError, first_line
from harness.experiment.job import execute, execute_whole
from harness.experiment.plan import Plan, Work
from harness.experiment.progress import Meter, say
from harness.process import Helper
from harness.store.folder import StoreError
from harness.store.records import Fit


def run_plan(plan: Plan) -> None:
    """Call it while `plan.writing()`."""
    bench, store, left = plan.bench, plan.store, plan.measure()
    say_size(plan, left)
    if outdated := store.announce(bench.task.name, bench.record, bench.split.test, plan.entries):
        say(
            f"{outdated} earlier cells in {store.folder} had other data, templates or models and"
            " leave its table. Their scores are kept for the command that made them."
        )
    with closing(bench.engines), Meter(sum(work.effort for work in left)) as meter:
        for _, group in groupby(left, key=lambda work: work.cell.engine):
            _run_group(plan, list(group), meter)


def _run_group(plan: Plan, group: list[Work], meter: Meter) -> None:
    """Cells that share an engine, or that need none."""
    # torch and the tree libraries each bring an OpenMP; on macOS the two crash together.
    with closing(Helper("tree")) as trees:
        for work in group:
            with _failure_recorded(plan, work):
                if work is group[0] and (spec := work.cell.engine):
                    dtype = "" if spec.dtype == "auto" else f" in {spec.dtype}"
                    how = plan.bench.engines.get(spec).description
                    say(f"{work.cell.model} runs{dtype} with {how}.")
                    meter.restart_clock()
                meter.begin(work.label)
                _run_cell(plan, work, trees, meter)


@contextmanager
def _failure_recorded(plan: Plan, work: Work) -> Iterator[None]:
    try:
        yield
    except (InputError, StoreError):
        raise
    except Exception as error:  # whatever a library raises, the other cells go on
        kind = "" if isinstance(error, CellError) else f"{type(error).__name__}: "
        reason = kind + first_line(error)
        say(f"Failed: {work.label}: {reason}")
        work.fail(reason)
        plan.store.update(work.entries)


def say_size(plan: Plan, left: list[Work]) -> None:
    say("\n".join(plan.bench.describe()))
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
    job = plan.bench.job(work.cell), store.scores(work.key), fit is not None
    results = execute(*job) if work.cell.engine else trees.call(execute_whole, *job)
    with store.scoring(work.key) as add:
        for result in results:
            if isinstance(result, Fit):
                recipe, own = plan.bench.made_from(work.cell)
                fit = result.model_copy(update={"made_from": recipe | own})
                store.put_fit(work.key, fit)
            else:
                add(result)
                meter.advance(work.effort * len(result) / work.rows / (fit.members if fit else 1))
