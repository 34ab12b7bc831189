"""Gathering a run's results into one HTML file."""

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
from harness.evaluation.measured import Measured
from harness.evaluation.result_rows import ResultRow, read_result_rows
from harness.evaluation.results import by_task, summarise
from harness.evaluation.verdicts import ranks_across_tasks
from harness.progress import logger
from harness.prompts.cells import significant
from harness.report.drawing import Palette, save
from harness.report.layout import Grid, arrange, arrange_ranks
from harness.report.page.examples import examples, line_name
from harness.report.page.findings import findings
from harness.report.page.plots import MOST_LINES, Plots
from harness.report.page.redaction import declared_columns
from harness.report.page.source import ExampleSource
from harness.report.saving import holds_results, regret_plot, stream_plot
from harness.store.disk import free_path, put, reading
from harness.store.folder import Store

_PER = 10_000  # rows, in a confusion matrix
# The head of every version's page. Keep it, or earlier pages will no longer be replaced.
_OUR_HEAD = re.compile(rb'<link rel="icon" href="data:,">\s*<title>[^<]*: tabular-harness</title>')


def page_path(folder: Path) -> Path:
    """report.html, unless a user's own file has that name."""
    return free_path(folder / "report.html", lambda path: bool(_OUR_HEAD.search(path.read_bytes())))


def write_page(folder: Path, data: Any, operating: ReviewOptions, *, rows: bool = True) -> Path:
    page = _Page(folder)
    experiments = [name for name in ("bandit", "stream") if holds_results(folder / name)]
    content: dict[str, Any] = {"tasks": [], "ranks": [], "runs": [], "rows": rows}
    if (folder / "run.json").exists() or not experiments:
        if rows:
            page.read_rows(Path(data) if isinstance(data, str) else data)
        content |= page.results(operating) | _again(page.store)
    content["experiments"] = [page.experiment(name) for name in experiments]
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
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.store = Store(folder)
        self.palette = Palette()
        self._exhibits: ExampleSource | None = None  # without them, the page has no rows
        self._declared: set[str] = set()
        self._problems: dict[str, None] = {}

    def read_rows(self, data: pd.DataFrame | Path | None) -> None:
        exhibits = ExampleSource(self.store, data, self._problems)
        try:
            self._declared = declared_columns(self.store)
        except HarnessError as error:
            self._problems[str(error)] = None
        else:
            self._exhibits = exhibits

    def results(self, operating: ReviewOptions) -> dict[str, Any]:
        lines = read_result_rows([self.folder])
        _withhold_failures(lines)
        records = summarise(lines, operating=operating)
        by_name = list(by_task(lines, operating))
        several = len(by_name) > 1
        tasks = []
        for name, basis, measured in by_name:
            prefix = re.sub(r"\W+", "-", f"{name} ") if several else ""
            sections = self._task(records[records["task"] == name], measured, prefix)
            tasks.append({"name": name, "basis": basis.partition(";")[0]} | sections)
        areas = records[records["metric"] == "roc_auc"]
        ranks = list(arrange_ranks(ranks_across_tasks(areas))) if several else []
        return {"tasks": tasks, "ranks": ranks, "problems": list(self._problems)}

    def _task(self, records: pd.DataFrame, lines: list[Measured], prefix: str) -> dict[str, Any]:
        plots = Plots(records, lines, self.palette)
        shown = records.dropna(subset="low")["metric"]
        metrics = ["roc_auc", *(name for name in shown.unique() if name != "roc_auc")]
        sections = {
            "findings": findings(records, lines),
            "tables": {m: next(arrange(records[records["metric"] == m], (), ())) for m in metrics},
            "plots": [self._plot(prefix + name, *rest) for name, *rest in plots.all()],
            "crowded": len(plots.leading) == MOST_LINES and MOST_LINES,
            "confusions": [_confusion(measured) for measured in plots.leading],
            "per": _PER,
        }
        if self._exhibits:
            sections |= examples(lines, plots.leading, self._exhibits, self._declared)
        return sections

    def experiment(self, name: str) -> dict[str, Any]:
        folder = self.folder / name
        with reading(folder, f"Run `harness {name}` again."):
            known = folder / "about.json"
            about: Any = json.loads(known.read_bytes()) if known.exists() else {"basis": ""}
            summary = pd.read_csv(folder / "summary.csv").drop(columns="note", errors="ignore")
            if name == "bandit":
                plot = "regret", regret_plot(pd.read_csv(folder / "regret.csv"), self.palette)
            else:
                trailing = pd.read_csv(folder / "trailing.csv")
                plot = name, stream_plot(trailing, about.get("drift_begins"), self.palette)
        cells = summary.map(
            lambda x: (
                x if isinstance(x, str) else "" if pd.isna(x) else significant(x, 3, whole=True)
            )
        )
        return {
            "name": {"bandit": "Segment bandits", "stream": "Stream"}[name],
            "table": Grid("", list(summary.columns), cells.to_numpy().tolist(), 2, []),
            "plot": self._plot(plot[0], about["basis"], plot[1]),
        }

    def _plot(self, name: str, caption: str, figure: Any) -> dict[str, str]:
        """As an image, in which no text can act."""
        svg = save(figure, self.folder / "plots" / name)
        return {
            "caption": caption,
            "source": f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}",
        }


def _withhold_failures(lines: list[ResultRow]) -> None:
    """The error of a template or a library may quote a row."""
    for line in lines:
        for cell in line.cells.values():
            if cell.entry.problem == "failed":
                cell.entry.note = "it failed, and `harness table` prints the cause"


def _confusion(measured: Measured) -> dict[str, Any]:
    sample = measured.sample
    rates = sample.caught / sample.sizes[1], sample.false_alarms / sample.sizes[0]
    shares = Confusion.at(sample.rate, *rates)._asdict()
    counts = {name: significant(_PER * v.mean(), 3, whole=True) for name, v in shares.items()}
    return {"name": line_name(measured), "coarseness": _coarseness(measured)} | counts


def _coarseness(measured: Measured) -> str:
    """What one false alarm counts for in a line's matrix, if its legitimate rows are a sample."""
    test, rows = measured.line.test, measured.sample.sizes[0]
    return significant(_PER * (1 - test.rate) / rows, 2) if test.record.is_sampled(rows) else ""


def _without_credentials(experiment: dict[str, Any]) -> dict[str, Any]:
    """A folder of format 3 can hold some."""
    return experiment | (
        {"engine": recordable_options(experiment["engine"])} if "engine" in experiment else {}
    )


def _again(store: Store) -> dict[str, Any]:
    index, models = store.index(), dict[str, None]()
    for entry in (entry for entry in index.cells if entry.model):
        made_from = json.dumps(fit.made_from if (fit := store.fit(entry.key)) else {})
        models |= dict.fromkeys(re.findall(r'"([^"]+@[0-9a-f]{40})"', made_from))
    return {
        "runs": [
            {
                "file": yaml.safe_dump(
                    _without_credentials(run.request),
                    sort_keys=False,
                    allow_unicode=True,
                    default_flow_style=None,
                ),
                "versions": run.versions,
            }
            for run in index.runs
        ],
        "models": list(models),
        "keys": {name: task.key for name, task in index.tasks.items()},
    }
