"""Assembling a run folder's results into one HTML file."""

import base64
import json
import re
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import yaml

from harness.config.results import ReviewOptions
from harness.engines.options import recordable_options
from harness.errors import HarnessError
from harness.evaluation.confusion import Confusion
from harness.evaluation.measured import Measurement
from harness.evaluation.result_rows import ResultRow, read_result_rows
from harness.evaluation.results import measure_by_task, summarise
from harness.evaluation.verdicts import ranks_across_tasks
from harness.progress import logger
from harness.prompts.cells import significant
from harness.report.drawing import Palette, save_figure
from harness.report.layout import Grid, arrange, arrange_ranks
from harness.report.page.examples import examples, title_with_shots
from harness.report.page.findings import findings
from harness.report.page.plots import MAX_CURVES, Plot, Plots
from harness.report.page.redaction import declared_columns
from harness.report.page.source import ExampleSource
from harness.report.saving import holds_results, regret_plot, stream_plot
from harness.store.disk import free_path, put, reading
from harness.store.folder import Store

_MATRIX_ROWS = 10_000  # Confusion matrices are scaled to this many rows.
_STUDY_HEADINGS = {"bandit": "Segment bandits", "stream": "Stream"}  # By subfolder.
# Every version has written this. If it changes, earlier reports will no longer be replaced.
_OUR_HEAD = re.compile(rb'<link rel="icon" href="data:,">\s*<title>[^<]*: tabular-harness</title>')


def page_path(folder: Path) -> Path:
    """Return the report's path, which is report.html unless a user's file has that name."""
    return free_path(folder / "report.html", lambda path: bool(_OUR_HEAD.search(path.read_bytes())))


def write_page(folder: Path, data: Any, review: ReviewOptions, *, rows: bool = True) -> Path:
    """Write a run folder's report and plots, and return the report's path."""
    page = _Page(folder)
    studies = [name for name in _STUDY_HEADINGS if holds_results(folder / name)]
    content: dict[str, Any] = {"tasks": [], "ranks": [], "runs": [], "rows": rows}
    if (folder / "run.json").exists() or not studies:
        if rows:
            page.enable_examples(data)
        content |= page.result_sections(review)
        content |= _rerun_section(page.store)
    content["studies"] = [page.study_section(name) for name in studies]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True
    )
    text = environment.get_template("report.html").render(content, title=folder.resolve().name)
    path = page_path(folder)
    put(path, text.encode(errors="backslashreplace"))
    if path.name != "report.html":
        logger.warning(
            f"{folder / 'report.html'} was not written by tabular-harness, and is left as it is."
        )
    return path


class _Page:
    """Builds the variables of the template report.html."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.store = Store(folder)
        self.palette = Palette()
        self._source: ExampleSource | None = None  # Without it, the page shows no rows.
        self._declared: set[str] = set()
        self._problems: dict[str, None] = {}

    def enable_examples(self, data: pd.DataFrame | Path | None) -> None:
        """Let the page show rows and prompts, provided that the personal columns are known."""
        source = ExampleSource(self.store, data, self._problems)
        try:
            self._declared = declared_columns(self.store)
        except HarnessError as error:
            self._problems[str(error)] = None
        else:
            self._source = source

    def result_sections(self, review: ReviewOptions) -> dict[str, Any]:
        results = read_result_rows([self.folder])
        _hide_error_messages(results)
        records = summarise(results, review=review)
        measured_tasks = list(measure_by_task(results, review))
        has_several_tasks = len(measured_tasks) > 1
        tasks = []
        for name, basis, measurements in measured_tasks:
            plot_prefix = re.sub(r"\W+", "-", f"{name} ") if has_several_tasks else ""
            sections = self._task(records[records["task"] == name], measurements, plot_prefix)
            tasks.append({"name": name, "basis": basis.partition(";")[0]} | sections)
        ranks = []
        if has_several_tasks:
            ranks = list(arrange_ranks(ranks_across_tasks(records[records["metric"] == "roc_auc"])))
        return {"tasks": tasks, "ranks": ranks, "problems": list(self._problems)}

    def _task(
        self, records: pd.DataFrame, measurements: list[Measurement], plot_prefix: str
    ) -> dict[str, Any]:
        plots = Plots(records, measurements, self.palette)
        available_metrics = records.dropna(subset="low")["metric"].unique()
        tables = {
            metric: next(arrange(records[records["metric"] == metric], (), ()))
            for metric in dict.fromkeys(["roc_auc", *available_metrics])
        }
        sections = {
            "findings": findings(records, measurements),
            "tables": tables,
            "plots": [self._embed(plot, plot_prefix) for plot in plots.all()],
            "curve_limit": MAX_CURVES if len(plots.leading) == MAX_CURVES else None,
            "matrices": [_confusion_matrix(measurement) for measurement in plots.leading],
            "matrix_rows": _MATRIX_ROWS,
        }
        if self._source:
            results = [measurement.result for measurement in measurements]
            sections |= examples(results, plots.leading, self._source, self._declared)
        return sections

    def study_section(self, name: str) -> dict[str, Any]:
        """Return the summary table and the plot of a bandit or stream experiment."""
        folder = self.folder / name
        with reading(folder, f"Run `harness {name}` again."):
            about: Any = {"basis": ""}
            if (folder / "about.json").exists():
                about = json.loads((folder / "about.json").read_bytes())
            summary = pd.read_csv(folder / "summary.csv").drop(columns="note", errors="ignore")
            if name == "bandit":
                figure = regret_plot(pd.read_csv(folder / "regret.csv"), self.palette)
            else:
                trailing = pd.read_csv(folder / "trailing.csv")
                figure = stream_plot(trailing, about.get("drift_begins"), self.palette)
        body = summary.map(_format_value).to_numpy().tolist()
        plot_name = "regret" if name == "bandit" else name
        return {
            "name": _STUDY_HEADINGS[name],
            "table": Grid("", list(summary.columns), body, 2, []),
            "plot": self._embed(Plot(plot_name, about["basis"], figure)),
        }

    def _embed(self, plot: Plot, prefix: str = "") -> dict[str, str]:
        """Save a plot, and return it as an image URL, in which a user's text cannot run as code."""
        svg = save_figure(plot.figure, self.folder / "plots" / f"{prefix}{plot.name}")
        return {
            "caption": plot.caption,
            "source": f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}",
        }


def _format_value(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if pd.isna(value) else significant(value, 3, whole=True)


def _hide_error_messages(results: list[ResultRow]) -> None:
    """An error from a template or a library may quote a row, so it stays off the page."""
    for result in results:
        for cell in result.cells.values():
            if cell.record.problem == "failed":
                cell.record.note = "it failed, and `harness table` prints the cause"


def _confusion_matrix(measurement: Measurement) -> dict[str, Any]:
    sample = measurement.sample
    shares = Confusion.from_rates(sample.fraud_rate, sample.recall, sample.fpr)
    matrix = {
        outcome: significant(_MATRIX_ROWS * share.mean(), 3, whole=True)
        for outcome, share in shares._asdict().items()
    }
    matrix["name"] = title_with_shots(measurement.result)
    if sample.legitimate_sampled:
        alarm_weight = _MATRIX_ROWS * (1 - sample.fraud_rate) / sample.sizes[0]
        matrix["alarm_weight"] = significant(alarm_weight, 2)
    return matrix


def _experiment_file(request: dict[str, Any]) -> str:
    if "engine" in request:  # In a folder of format 3, engine options can hold credentials.
        request = request | {"engine": recordable_options(request["engine"])}
    return yaml.safe_dump(request, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _rerun_section(store: Store) -> dict[str, Any]:
    """Return what a rerun needs: experiment files, library versions, model commits and keys."""
    index = store.index()
    model_commits = []
    for record in index.cells:
        if record.model and (fit := store.fit(record.key)):
            model_commits += re.findall(r'"([^"]+@[0-9a-f]{40})"', json.dumps(fit.made_from))
    runs = [{"file": _experiment_file(run.request), "versions": run.versions} for run in index.runs]
    return {
        "runs": runs,
        "models": list(dict.fromkeys(model_commits)),
        "keys": {name: task.key for name, task in index.tasks.items()},
    }
