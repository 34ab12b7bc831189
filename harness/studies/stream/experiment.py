"""Setting up a stream's policies, and gathering what they did."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from harness.data.split import Subset
from harness.data.table import Rows
from harness.errors import CellError, InputError
from harness.methods.policies.policy import Policy
from harness.methods.registry import LEARNERS, parse_method
from harness.methods.text.model import TextModel
from harness.process import IsolatedProcess
from harness.progress import ProgressBar, say
from harness.running.dataset import Dataset
from harness.running.experiment import Experiment
from harness.running.grid import Cell, expand
from harness.running.job import failure_reason, through_views
from harness.running.runner import watch
from harness.running.unused import ONE_PROCESS, refuse_unused
from harness.store.disk import StoreError
from harness.studies.stream.player import Player
from harness.studies.stream.replay import replay
from harness.studies.stream.scenario import Batch, Mode, Scenario, Stream

_LINE = ["policy", "mode", "seed"]
_DEFAULTS = {"method": ["lightgbm", "linucb", "dqn"], "shots": ["all"]}


@dataclass(frozen=True)
class Replayed:
    outcomes: pd.DataFrame  # weighted counts and reward for each policy, mode, seed and period
    synthetic: pd.DataFrame  # every made-up row, with what the policy did
    notes: dict[str, list[str]]  # by policy
    failed: dict[str, str]
    basis: str
    drift_begins: int | None  # a period, from 1
    alarm_weight: float  # what one legitimate row stands for, if those are a sample; or 0
    out: Path


def run_stream(request: Experiment, scenario: Scenario) -> Replayed:
    cells = expand(request := _completed(request, scenario))
    bench = Dataset(request, "single")
    say("\n".join(bench.describe()))
    test = min((bench.test_part(cell) for cell in cells), key=len)
    streams = [Stream(bench, test, scenario, seed) for seed in range(request.seeds)]
    period_rows = float(bench.record.weights((1, 1)).sum()) / streams[0].periods
    if scenario.budget and scenario.budget.reviews(period_rows) < streams[0].weights.max():
        say(f"A budget of {scenario.budget} is less than one test row stands for in a period.")
    cells = [cell for cell in cells if not bench.entry(cell).problem]
    if not (plays := sum(len(_modes(cell, scenario)) for cell in cells)):
        raise InputError(
            "No method can run that way. Only agents and bandits learn online, and only llm takes"
            " 0 shots."
        )
    played, notes, failed = {}, dict[str, list[str]](), {}
    with (
        bench.writing(),
        closing(bench.engines),
        closing(IsolatedProcess("tree")) as trees,
        ProgressBar(plays) as meter,
    ):
        watch(bench, meter)
        for cell in (cell for cell in cells if _modes(cell, scenario)):
            name = _name(cell, request)
            meter.begin(f"{name}, seed {cell.seed}")
            try:
                player, see = _seat(streams[cell.seed], cell, trees)
                for mode in _modes(cell, scenario):
                    notes.setdefault(name, []).extend(player.begin(mode))
                    try:
                        played[name, mode, cell.seed] = replay(
                            streams[cell.seed], player, see, mode
                        )
                    finally:
                        if cell.needs_history:
                            bench.folds[0].history.restore()
                    meter.advance(1)
            except (InputError, StoreError):
                raise
            except Exception as error:  # whatever a library raises, the other policies go on
                failed[name] = failure_reason(error)
                say(f"Failed: {name}: {failed[name]}")
    if not (whole := {line: parts for line, parts in played.items() if line[0] not in failed}):
        raise CellError(f"No policy could run: {next(iter(failed.values()))}")
    outcomes, synthetic = (
        pd.concat(parts, keys=list(whole), names=_LINE).reset_index(_LINE).reset_index(drop=True)
        for parts in zip(*whole.values(), strict=True)
    )
    stream, sampled = streams[0], bench.record.is_sampled(len(test.legitimate))
    return Replayed(
        outcomes,
        synthetic,
        {name: list(dict.fromkeys(own)) for name, own in notes.items()},
        failed,
        _basis(bench, test, stream),
        None if scenario.drift == "none" else stream.drift_begins + 1,
        float(stream.weights[0]) * sampled,
        bench.store.folder / "stream",
    )


def _seat(
    stream: Stream, cell: Cell, trees: IsolatedProcess
) -> tuple[Any, Callable[[Batch], Rows]]:
    """A fitted player, and what turns rows into what it reads. Views stay as they were fitted."""
    job = stream.bench.job(cell)
    given = through_views(replace(job, test=job.test[:1])), cell.steps[0].new, stream.tariff
    player = trees.host(Player, *given) if job.learner.apart else Player(*given)

    def see(batch: Batch) -> Rows:
        if cell.needs_history:
            stream.enter(batch)
        if job.views:
            return job.views.apply(batch.rows, job.context)
        if cell.column:
            return stream.bench.rows_for(cell, batch.rows.index.to_numpy())
        return stream.bench.mask.apply(batch.rows)

    return player, see


def _modes(cell: Cell, scenario: Scenario) -> list[Mode]:
    learner = cell.learner()
    possible: dict[Mode, bool] = {
        "frozen": True,
        "refit": not isinstance(learner, TextModel)
        and cell.method != "pass-everything"
        and not cell.column,
        "online": isinstance(learner, Policy),
    }
    always = cell.method == "pass-everything"
    return [mode for mode, can in possible.items() if can and (always or mode in scenario.mode)]


def _completed(request: Experiment, scenario: Scenario) -> Experiment:
    task, _ = request.resolve_task()
    if not task.time:
        raise InputError("A stream replays rows in time order. Name the time column with --time.")
    if request.split not in (None, "time"):
        raise InputError("A stream's policies learn from the past only. Leave out --split.")
    unset = {
        name: value for name, value in _DEFAULTS.items() if name not in request.model_fields_set
    }
    request = request.model_copy(update=unset | {"split": "time"})
    refuse_unused(request, request.method, never=ONE_PROCESS)
    learners = [parse_method(method)[0] for method in request.method]
    if "column" in learners and (scenario.drift != "none" or scenario.inject):
        raise InputError("Made-up rows have no stored score. Leave out column:, or the drift.")
    paid = [
        name for name in learners if scenario.review_cost and issubclass(LEARNERS[name], Policy)
    ]
    if not scenario.review_cost and any(name.endswith(".review_cost") for name in request.set):
        raise InputError("A stream pays every policy alike. Use --review-cost in place of --set.")
    costs = {f"{name}.review_cost": [scenario.review_cost] for name in paid}
    return request.model_copy(update={"set": request.set | costs})


def _name(cell: Cell, request: Experiment) -> str:
    settings = [word for word in cell.variant.split() if not word.startswith("review_cost=")]
    several_models = len(request.model or ()) > 1 or len(request.encoder or ()) > 1
    parts = [cell.method, cell.template, several_models and cell.model, *settings]
    return " ".join(map(str, filter(None, [*parts, cell.shots != "all" and f"{cell.shots} shots"])))


def _basis(bench: Dataset, test: Subset, stream: Stream) -> str:
    scenario, totals = stream.scenario, stream.weights * (len(test.legitimate), len(test.fraud))
    parts = [
        f"{bench.task.name}: {len(test):,} test rows ({len(test.fraud):,} frauds) at a fraud rate"
        f" of {100 * totals[1] / totals.sum():.3g}%, in {stream.periods} periods",
        scenario.drift != "none"
        and f"SYNTHETIC frauds from period {stream.drift_begins + 1} ({scenario.drift} drift)",
        scenario.inject and f"{scenario.inject:,} more SYNTHETIC frauds in each period",
        scenario.delay and f"labels come {scenario.delay} periods late",
        scenario.labels == "flagged" and "labels for flagged rows only",
        scenario.budget and f"at most {scenario.budget} reviewed in a period",
        scenario.review_cost and f"reward in money, at {scenario.review_cost:g} a review",
    ]
    return "; ".join(map(str, filter(None, parts))) + "."
