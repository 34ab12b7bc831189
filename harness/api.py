"""The Python API. It takes the command line's words and returns DataFrames."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from harness.data.simulator import simulate as simulate
from harness.errors import InputError
from harness.experiment.bandit.experiment import BanditResults, BanditSettings, run_bandit
from harness.experiment.environments import make_environment
from harness.experiment.explanation import column_weights
from harness.experiment.plan import Plan
from harness.experiment.preview import preview
from harness.experiment.request import make_request
from harness.experiment.runner import run_plan, say_size
from harness.experiment.stream.experiment import run_stream
from harness.experiment.stream.scenario import Scenario
from harness.files import Strict, validate
from harness.report.lines import Line, filter_lines, read_lines
from harness.report.results import METRICS, check_metrics, row_scores, summarise, training_curves
from harness.report.saving import save_bandit, save_stream
from harness.report.stream import StreamResults, summarise_stream

TaskLike = str | Path | pd.DataFrame
Settings = TypeVar("Settings", bound=Strict)


def run(
    task: TaskLike,
    *,
    metric: str | Sequence[str] | None = None,
    dry_run: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Score what is missing and return this run's table: a record for each line and metric.

    `task` is a task's name or file, an experiment file, or a data file or DataFrame with `label`.
    `attrs["out"]` is the run's folder, and `attrs["failed"]` counts the cells that failed.
    With `dry_run`, nothing is scored or written, and there is a record of the work in each cell.
    """
    check_metrics(metrics := _metrics(metric))
    plan = Plan(make_request(task, options))
    if dry_run:
        say_size(plan, plan.measure(exact=True))
        return plan.describe()
    with plan.bench.writing():
        run_plan(plan)
        table = summarise(read_lines([plan.store.folder], plan.entries), metrics)
    table.attrs["out"] = str(plan.store.folder)
    table.attrs["failed"] = sum(entry.problem == "failed" for entry in plan.entries)
    return table


def load(
    *folders: str | Path,
    metric: str | Sequence[str] | None = None,
    where: dict[str, Any] | None = None,
) -> pd.DataFrame:
    """The table of everything in these run folders, on the test rows that its lines share."""
    return summarise(stored_lines(folders, where), _metrics(metric))


def export(*folders: str | Path, where: dict[str, Any] | None = None) -> pd.DataFrame:
    """The score and decision of every finished cell for each of its test rows."""
    return pd.concat(row_scores(stored_lines(folders, where)), ignore_index=True)


def curves(*folders: str | Path, where: dict[str, Any] | None = None) -> pd.DataFrame:
    """The agents' reward, loss and entropy while they trained."""
    return training_curves(stored_lines(folders, where))


def bandit(task: TaskLike, **options: Any) -> BanditResults:
    """Play bandits whose arms are segments of the rows. Its tables and plot are saved as well."""
    settings = _take(BanditSettings, options)
    results = run_bandit(make_request(task, options), settings)
    save_bandit(results)
    return results


def stream(task: TaskLike, **options: Any) -> StreamResults:
    """Replay the test period in time order. Its tables and plot are saved as well."""
    scenario = _take(Scenario, options)
    results = summarise_stream(run_stream(make_request(task, options), scenario))
    save_stream(results)
    return results


def environment(
    task: TaskLike,
    *,
    view: str = "raw",
    review_cost: float | None = None,
    batch: int | None = None,
    shots: int | str = "all",
    seed: int = 0,
    **options: Any,
) -> Any:
    """The training rows as a Gymnasium environment; with `batch`, a Stable-Baselines3 VecEnv."""
    settings = options.get("set", {}) | {"dqn.review_cost": review_cost}
    request = make_request(task, options | {"shots": shots, "set": settings})
    return make_environment(request, view, seed, batch)


def show_prompts(
    template: str | Path,
    task: TaskLike,
    *,
    shots: int | str = 4,
    seed: int = 0,
    rows: Sequence[int] = (),
    **options: Any,
) -> list[dict[str, Any]]:
    """The text and token ids that a run would give the model for these rows."""
    request = make_request(task, options | {"template": template, "shots": shots})
    return preview(request, seed, list(rows))


def explain(
    task: TaskLike,
    *,
    rows: Sequence[int] = (),
    shots: int | str = "all",
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Where the encoder looked: a record for each row and column, the heaviest column first.

    It uses the tuned model in the run's folder, and tunes one if that is not there.
    """
    return column_weights(make_request(task, options | {"shots": shots}), seed, list(rows))


def stored_lines(folders: Sequence[str | Path], where: dict[str, Any] | None) -> list[Line]:
    if not folders:
        raise InputError("Name at least one run folder.")
    wanted = {
        name: [str(value) for value in (values if isinstance(values, list | tuple) else [values])]
        for name, values in (where or {}).items()
    }
    return filter_lines(read_lines(map(Path, folders)), wanted)


def _take(kind: type[Settings], options: dict[str, Any]) -> Settings:
    """Moves an experiment's own options out of `options`."""
    own = {name: options.pop(name) for name in kind.model_fields if name in options}
    return validate(kind, own, "The options")


def _metrics(metric: str | Sequence[str] | None) -> Sequence[str]:
    return list(dict.fromkeys([metric] if isinstance(metric, str) else metric or METRICS))
