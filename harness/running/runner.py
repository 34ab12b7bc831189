"""Running a plan. Only this process writes the store."""

from collections import deque
from contextlib import closing
from statistics import fmean

from harness.engines.backends import EngineSpec
from harness.engines.base import Engine
from harness.errors import InputError
from harness.methods.step import installed_version
from harness.process import IsolatedProcess, cores
from harness.progress import ProgressBar, say
from harness.running.dataset import Dataset
from harness.running.executors.base import Processes
from harness.running.job import failure_reason, outcomes
from harness.running.plan import Plan, Work
from harness.running.recording import fail, record
from harness.running.scheduler import needs_of, spread
from harness.store.disk import StoreError
from harness.store.records import RunRecord

_SECONDS_WORTH_SPREADING = 15
_LIBRARIES = (
    "tabular-harness",
    "torch",
    "transformers",
    "vllm",
    "scikit-learn",
    "lightgbm",
    "xgboost",
    "stable-baselines3",
    "torch-geometric",
)


def run_plan(plan: Plan) -> None:
    """Call it while `plan.bench.writing()`."""
    bench, store, left = plan.bench, plan.store, plan.measure()
    say_size(plan, left)
    versions = {name: version for name in _LIBRARIES if (version := installed_version(name))}
    run = RunRecord(request=bench.request.as_experiment(), versions=versions)
    if outdated := bench.announce(plan.entries, run):
        say(
            f"{outdated} earlier cells in {store.folder} had other data, templates, models or"
            " rewards and leave its table. Their scores are kept for the command that made them."
        )
    with closing(bench.engines), ProgressBar(sum(work.effort for work in left)) as meter:
        watch(bench, meter)
        if plan.cluster:
            spread(plan, left, plan.cluster, meter)
        elif (jobs := bench.request.jobs or 1) > 1:
            spread(plan, left, Processes(jobs), meter)
        else:
            _run_here(plan, left, meter)


def _run_here(plan: Plan, left: list[Work], meter: ProgressBar) -> None:
    """Cells that use one core move to more processes, once that looks worth starting them."""
    narrow = deque(work for work in left if not needs_of(plan, work).wide)
    may_spread, taken = plan.bench.request.jobs is None and cores() > 1, []
    with closing(IsolatedProcess("tree")) as trees:
        while narrow:
            taken.append(_run_cell(plan, narrow.popleft(), trees, meter))
            if (
                may_spread
                and len(narrow) > 1
                and fmean(taken) * len(narrow) > _SECONDS_WORTH_SPREADING
            ):
                spread(plan, list(narrow), Processes(cores()), meter)
                break
        for work in (work for work in left if needs_of(plan, work).wide):
            if work.cell.engine and not work.cell.learner().apart:
                trees.close()  # its memory is free for the model
            _run_cell(plan, work, trees, meter)


def _run_cell(plan: Plan, work: Work, trees: IsolatedProcess, meter: ProgressBar) -> float:
    """Returns the seconds that it took, without start-up."""
    if work.entries[0].problem:  # another of its folds has failed
        return 0
    meter.begin(work.label)
    if work.engines:
        plan.bench.engines.keep_only(work.engines)
    try:
        job, store = plan.bench.job(work.cell, plan.missing_rows(work)), plan.store
        results = outcomes(job, store.scores(work.key), store.fit(work.key) is not None, trees)
        return record(plan, work, results, meter)
    except (InputError, StoreError):
        raise
    except Exception as error:  # whatever a library raises, the other cells go on
        fail(plan, work, failure_reason(error))
        return 0


def watch(bench: Dataset, meter: ProgressBar) -> None:
    """Have the bench's steps and engines say what they are doing."""
    announced = set()

    def started(spec: EngineSpec, engine: Engine) -> None:
        if spec not in announced:
            announced.add(spec)
            dtype = "" if spec.dtype == "auto" else f" in {spec.dtype}"
            say(f"{spec.model.location} runs{dtype} with {engine.description}.")
            meter.restart_clock()

    bench.engines.on_start, bench.report = started, meter.report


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
        amounts = [
            f"{len({work.entries[0].key for work in left})} to run",
            f"{sum(work.rows for work in left):,} rows to score",
        ]
    if tokens := sum(work.computed_tokens for work in left):
        amounts.append(f"about {tokens:,} tokens")
    if failed := sum(entry.problem == "failed" for entry in plan.entries):
        amounts.append(f"{failed} cannot run")
    say(f"{len(plan.entries)} cells: {', '.join(amounts)}.")
