"""Gathering a run's results into one HTML file."""

import base64
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
import yaml

from harness.experiment.exhibits import Exhibits
from harness.methods.reader import Reader
from harness.methods.registry import LEARNERS
from harness.metrics.confusion import Confusion
from harness.prompts.cells import significant
from harness.report.drawing import Palette, save
from harness.report.layout import Grid, arrange, arrange_ranks, shots_order, shots_words
from harness.report.lines import read_lines
from harness.report.measured import Measured, Operating
from harness.report.page.findings import findings
from harness.report.page.plots import MOST_LINES, Plots
from harness.report.results import by_task, summarise
from harness.report.saving import regret_plot, stream_plot
from harness.report.verdicts import ranks_across_tasks, title_of
from harness.store.disk import put, reading
from harness.store.folder import Store

_MISTAKES = 5  # of each kind
_HEAVIEST = 4  # columns
_PER = 10_000  # rows, in a confusion matrix


def write_page(folder: Path, data: Any, operating: Operating, *, rows: bool = True) -> Path:
    page, store = _Page(folder), Store(folder)
    experiments = [
        name for name in ("bandit", "stream") if (folder / name / "summary.csv").exists()
    ]
    content: dict[str, Any] = {"tasks": [], "ranks": [], "runs": []}
    if (folder / "run.json").exists() or not experiments:
        lines = read_lines([folder])
        records = summarise(lines, operating=operating)
        exhibits = Exhibits(store, Path(data) if isinstance(data, str) else data)
        tasks = list(by_task(lines, operating))
        for task, basis, own in tasks:
            prefix = re.sub(r"\W+", "-", f"{task} ") * (len(tasks) > 1)
            content["tasks"].append(
                {"name": task, "basis": basis.partition(";")[0]}
                | page.task(records[records["task"] == task], own, exhibits, prefix)
            )
        if len(tasks) > 1:
            areas = records[records["metric"] == "roc_auc"]
            content["ranks"] = list(arrange_ranks(ranks_across_tasks(areas)))
        content |= {"problems": list(exhibits.problems)} | _again(store)
    content["experiments"] = [page.experiment(name) for name in experiments]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True
    )
    text = environment.get_template("report.html").render(content, title=folder.resolve().name)
    put(path := folder / "report.html", text.encode())
    return path


class _Page:
    def __init__(self, folder: Path) -> None:
        self.folder, self.palette = folder, Palette()

    def task(
        self, records: pd.DataFrame, lines: list[Measured], exhibits: Exhibits, prefix: str
    ) -> dict[str, Any]:
        plots, shown = Plots(records, lines, self.palette), records.dropna(subset="low")["metric"]
        metrics = ["roc_auc", *(name for name in shown.unique() if name != "roc_auc")]
        return {
            "findings": findings(records, lines[0].line.test.record.leaks),
            "tables": {m: next(arrange(records[records["metric"] == m], (), ())) for m in metrics},
            "plots": [self._plot(prefix + name, *rest) for name, *rest in plots.all()],
            "crowded": len(plots.leading) == MOST_LINES and MOST_LINES,
            "confusions": [_confusion(own) for own in plots.leading],
            "per": _PER,
            "coarseness": _coarseness(lines[0]),
            "prompts": list(_prompts(lines, exhibits)),
            "mistakes": [_mistakes(own, exhibits) for own in _worth_a_look(plots.leading, lines)],
        }

    def experiment(self, name: str) -> dict[str, Any]:
        with reading(folder := self.folder / name):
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


def _name(own: Measured) -> str:
    return f"{title_of(own.line.names)}, {shots_words(own.line.names['shots'])}"


def _coarseness(own: Measured) -> str:
    """What one false alarm counts for in a matrix, if the legitimate rows are a sample."""
    test, rows = own.line.test, own.shared[0]
    return significant(_PER * (1 - test.rate) / rows, 2) if test.record.is_sampled(rows) else ""


def _confusion(own: Measured) -> dict[str, Any]:
    sample = own.sample
    rates = sample.caught / sample.sizes[1], sample.false_alarms / sample.sizes[0]
    shares = Confusion.at(sample.rate, *rates)._asdict()
    return {"name": _name(own)} | {
        k: significant(_PER * v.mean(), 3, whole=True) for k, v in shares.items()
    }


def _prompts(lines: list[Measured], exhibits: Exhibits) -> Iterator[dict[str, Any]]:
    """For each template, with the fewest shots that it has beyond none."""
    chosen: dict[tuple[str, str], Measured] = {}
    for own in sorted(lines, key=lambda own: shots_order(own.line.names["shots"]) or np.inf):
        method = own.line.names["method"]
        if own.finished and issubclass(LEARNERS.get(method, object), Reader):
            chosen.setdefault((method, own.line.names["template"]), own)
    for own in chosen.values():
        seed, cell = next(iter(own.finished.items()))
        if found := exhibits.prompt(cell.entry):
            yield {"name": f"{_name(own)}, seed {seed}, row {found[0]}", "text": found[1]}


def _worth_a_look(leading: list[Measured], lines: list[Measured]) -> list[Measured]:
    """The best line, and the encoder, which can say where it looked."""
    best = sorted(leading, key=lambda own: -(own.estimate("roc_auc").value or 0))[:1]
    encoders = [own for own in lines if own.finished and own.line.names["method"] == "encoder"]
    last = sorted(encoders, key=lambda own: shots_order(own.line.names["shots"]))[-1:]
    return best + [own for own in last if own is not best[0]]


def _mistakes(own: Measured, exhibits: Exhibits) -> Grid:
    seed, cell = next(iter(own.finished.items()))
    scores = cell.scores(own.shared).assign(fraud=np.repeat([False, True], own.shared))
    wrong = scores[scores["fraud"] != scores["decision"]].sort_values("score", kind="stable")
    worst = pd.concat([wrong[wrong["fraud"]][:_MISTAKES], wrong[~wrong["fraud"]][::-1][:_MISTAKES]])
    ids = worst.index.tolist()
    columns: dict[str, list[str]] = {
        "row": list(map(str, ids)),
        "mistake": ["missed fraud" if fraud else "false alarm" for fraud in worst["fraud"]],
        "score": [f"{score:.2f}" for score in worst["score"]],
    }
    if own.line.names["method"] == "encoder":
        weights = [exhibits.weights(cell.entry, row) for row in ids]
        if all(found is not None for found in weights):
            columns["heaviest columns"] = [
                ", ".join(f"{c} {w:.2f}" for c, _, w in found[:_HEAVIEST].to_numpy())
                for found in weights
                if found is not None
            ]
    values = pd.DataFrame(exhibits.rows(cell.entry, ids))
    body = pd.concat([pd.DataFrame(columns), values], axis=1)
    notes = ["It made no mistake on these rows."] * (not ids)
    return Grid(
        f"{_name(own)}, seed {seed}", list(body.columns), body.to_numpy().tolist(), 2, notes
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
                    run.request, sort_keys=False, allow_unicode=True, default_flow_style=None
                ),
                "versions": run.versions,
            }
            for run in index.runs
        ],
        "models": list(models),
        "keys": {name: task.key for name, task in index.tasks.items()},
    }
