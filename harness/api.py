"""The Python API. It takes the command line's words and returns DataFrames."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from harness.data.history import Floats
from harness.data.simulator import simulate as simulate
from harness.errors import InputError
from harness.evaluation.catalogue import METRICS, check_metrics
from harness.evaluation.measured import Operating
from harness.evaluation.result_rows import (
    ResultRow,
    filter_result_rows,
    read_result_rows,
    with_members,
)
from harness.evaluation.results import row_scores, summarise, training_curves
from harness.evaluation.verdicts import ranks_across_tasks
from harness.files import Strict, validate
from harness.methods.decisions import margins
from harness.report.reproduction import Reproduction, beside_bandit, beside_table, save_summary
from harness.report.saving import save_bandit, save_stream
from harness.report.stream import StreamResults, summarise_stream
from harness.running.experiment import make_request
from harness.running.plan import Plan, planned
from harness.running.runner import run_plan, say_size
from harness.running.unused import ONE_CELL, refuse, refuse_unused
from harness.serving.fitting import fit_model
from harness.serving.folder import SavedModel, check_target
from harness.serving.prediction import Asked, Predictor
from harness.studies.bandit.experiment import BanditResults, BanditSettings, run_bandit
from harness.studies.environment import make_environment
from harness.studies.explanation import column_weights
from harness.studies.papers import Paper
from harness.studies.preview import preview
from harness.studies.stream.experiment import run_stream
from harness.studies.stream.scenario import Scenario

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
    request = make_request(task, options)
    refuse_unused(request, request.method, shots_default_to_all=False)
    with planned(request) as plan:
        if dry_run:
            say_size(plan, plan.measure(exact=True))
            return plan.describe()
        return _run(plan, metrics)


def _run(plan: Plan, metrics: Sequence[str]) -> pd.DataFrame:
    with plan.bench.writing():
        run_plan(plan)
        table = summarise(read_result_rows([plan.store.folder], plan.entries), metrics)
    table.attrs["out"] = str(plan.store.folder)
    table.attrs["failed"] = sum(entry.problem == "failed" for entry in plan.entries)
    return table


class Model:
    """A fitted method, with its task, preprocessing, calibration and threshold.

    If it has features from the accounts' past, it remembers the rows that it has scored.
    """

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved
        self._predictor = Predictor(saved)

    def save(self, folder: str | Path) -> None:
        self._saved.write(Path(folder))

    def predict(self, data: TaskLike, **options: Any) -> pd.DataFrame:
        """`row`, `score`, `probability` and `decision` for each row of a file or a DataFrame.

        The result has a DataFrame's own index.
        """
        return pd.concat(self.predict_in_parts(data, **options))

    def predict_in_parts(self, data: TaskLike, **options: Any) -> Iterator[pd.DataFrame]:
        return self._predictor.predictions(validate(Asked, options | {"data": data}, "The options"))

    def margins(self, scores: Floats) -> Floats:
        """Above zero where the rewards pay for flagging."""
        card = self._saved.card
        return margins(scores, card.fit, card.base_rate, card.task.rewards)


def fit(task: TaskLike, *, out: str | Path | None = None, seed: int = 0, **options: Any) -> Model:
    """One `method`, fitted on the labelled rows and calibrated. `out` saves it."""
    if out:
        check_target(Path(out))
    request = make_request(task, options)
    refuse_unused(request, request.method, never=ONE_CELL)
    model = Model(fit_model(request, seed)[0])
    if out:
        model.save(out)
    return model


def load_model(folder: str | Path) -> Model:
    return Model(SavedModel.read(Path(folder)))


def predict(model: Model | str | Path, data: TaskLike, **options: Any) -> pd.DataFrame:
    if isinstance(model, Model):
        return model.predict(data, **options)
    return load_model(model).predict(data, **{"remember": False} | options)


def load(
    *folders: str | Path,
    metric: str | Sequence[str] | None = None,
    where: dict[str, Any] | None = None,
    members: bool = False,
    against: str | None = None,
    **operating: Any,
) -> pd.DataFrame:
    """The table of everything in these run folders, each line on all of its test rows.

    With `against`, each line's paired difference from that method. `budget` and `review_cost` set
    the terms of the operating metrics.
    """
    terms = validate(Operating, operating, "The options")
    check_metrics(metrics := _metrics(metric))
    refuse(terms.unused(metrics), [name for name, value in terms if value is not None])
    return summarise(stored_lines(folders, where, members), metrics, against, terms)


def ranks(table: pd.DataFrame) -> pd.DataFrame:
    """Each line's mean rank over the tasks of a table from `load`."""
    return ranks_across_tasks(table)


def write_report(
    folder: str | Path, *, data: TaskLike | None = None, rows: bool = True, **operating: Any
) -> Path:
    """Write the folder's report.html and its plots.

    `data` is the table, if it has moved. With `rows=False` the page shows no row and no prompt.
    """
    from harness.report.page.document import write_page

    terms = validate(Operating, operating, "The options")
    return write_page(Path(folder), data, terms, rows=rows)


def reproduce(
    paper: str, *, part: str | None = None, summary: str | Path | None = None, **options: Any
) -> Reproduction:
    """Run a paper's experiment, and set its published figures beside ours."""
    chosen = Paper.load(paper, part)
    request = chosen.request(options)
    refuse_unused(request.choosing(options), [] if chosen.part.bandit else request.method)
    if chosen.part.bandit is not None:
        save_bandit(results := run_bandit(request, chosen.part.bandit))
        found = beside_bandit(chosen, request, results)
    else:
        with planned(request) as plan:
            found = beside_table(chosen, plan, _run(plan, chosen.part.metrics))
    write_report(found.out)
    if summary:
        save_summary(found, chosen, Path(summary))
    return found


def export(
    *folders: str | Path, where: dict[str, Any] | None = None, members: bool = False
) -> pd.DataFrame:
    """The score, decision and probability of every finished cell for each of its test rows."""
    return pd.concat(row_scores(stored_lines(folders, where, members)), ignore_index=True)


def curves(*folders: str | Path, where: dict[str, Any] | None = None) -> pd.DataFrame:
    """The agents' reward, loss and entropy while they trained."""
    return training_curves(stored_lines(folders, where))


def bandit(task: TaskLike, **options: Any) -> BanditResults:
    """Play bandits whose arms are segments of the rows. Its tables and plot are saved as well."""
    settings = _take(BanditSettings, options)
    request = make_request(task, options)
    refuse(settings.unused(), settings.model_fields_set)
    if settings.arms in ("category", "tree"):
        refuse_unused(request, [], never=(*ONE_CELL, "method", "shots", "train_rows", "set"))
    else:
        refuse_unused(request, [settings.arms], never=("method", "seeds"))
    results = run_bandit(request, settings)
    save_bandit(results)
    return results


def stream(task: TaskLike, **options: Any) -> StreamResults:
    """Replay the test period in time order. Its tables and plot are saved as well."""
    scenario = _take(Scenario, options)
    request = make_request(task, options)
    refuse(scenario.unused(), scenario.model_fields_set)
    results = summarise_stream(run_stream(request, scenario))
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
    refuse_unused(request, [f"dqn:{view}"], never=ONE_CELL)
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
    refuse_unused(request, ["llm"], never=(*ONE_CELL, "method"))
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
    request = make_request(task, options | {"shots": shots})
    refuse_unused(request, ["encoder"], never=(*ONE_CELL, "method"))
    return column_weights(request, seed, list(rows))


def stored_lines(
    folders: Sequence[str | Path], where: dict[str, Any] | None, members: bool = False
) -> list[ResultRow]:
    if not folders:
        raise InputError("Name at least one run folder.")
    wanted = {
        name: [str(value) for value in (values if isinstance(values, list | tuple) else [values])]
        for name, values in (where or {}).items()
    }
    lines = read_result_rows(map(Path, folders))
    return filter_result_rows(with_members(lines) if members else lines, wanted)


def _take(kind: type[Settings], options: dict[str, Any]) -> Settings:
    """Moves an experiment's own options out of `options`."""
    own = {name: options.pop(name) for name in kind.model_fields if name in options}
    return validate(kind, own, "The options")


def _metrics(metric: str | Sequence[str] | None) -> Sequence[str]:
    return list(dict.fromkeys([metric] if isinstance(metric, str) else metric or METRICS))
