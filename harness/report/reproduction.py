"""A paper's published figures beside ours."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from harness.config.experiment import Experiment
from harness.evaluation.result_rows import read_result_rows, with_members
from harness.evaluation.results import summarise
from harness.evaluation.verdicts import named, title_of
from harness.progress import logger
from harness.prompts.cells import significant
from harness.report.drawing import is_our_plot, plot_path
from harness.report.formats import write_markdown
from harness.report.layout import Grid, arrange, figure, shots_words
from harness.running.plan import Plan
from harness.store.disk import free_path, put
from harness.studies.bandit.experiment import BanditResults
from harness.studies.papers import Paper

_DEPARTURES = "Departures from the paper"


@dataclass(frozen=True)
class Reproduction:
    table: pd.DataFrame  # our records, with the paper's figure under `published`
    departures: list[str]
    grids: list[Grid]
    out: Path
    failed: int = 0


def beside_table(paper: Paper, plan: Plan, table: pd.DataFrame) -> Reproduction:
    records, published = table.to_dict("records"), np.full(len(table), np.nan)
    for metric, lines in paper.part.published.items():
        for words, figures in lines.items():
            for record in (at for at in named(records, words) if records[at]["metric"] == metric):
                published[record] = figures.get(str(records[record]["shots"]), np.nan)
    table = table.assign(published=published)
    departures = paper.departures(plan.experiment, len(plan.dataset.table.labels))
    grids = [
        *_beside(paper, table),
        *arrange(table, (), ()),
        *_members(paper, plan),
        _listed(paper, departures),
    ]
    return Reproduction(table, departures, grids, plan.store.folder, table.attrs["failed"])


def beside_bandit(paper: Paper, experiment: Experiment, results: BanditResults) -> Reproduction:
    published = paper.part.published
    table = results.summary.melt(["policy", "scale"], list(published), "metric")
    table["published"] = [
        published[m][p]["all"] for m, p in zip(table["metric"], table["policy"], strict=True)
    ]
    body = [
        [
            own["metric"],
            own["policy"],
            *(significant(own[key], 4) for key in ("scale", "value", "published")),
        ]
        for own in table.to_dict("records")
    ]
    grid = Grid(
        paper.about.citation, ["", "policy", "scale", "ours", "paper"], body, 3, [results.basis]
    )
    departures = paper.departures(experiment, int(results.arms["rows"].sum()))
    return Reproduction(table, departures, [grid, _listed(paper, departures)], results.out.parent)


def save_summary(found: Reproduction, paper: Paper, folder: Path) -> None:
    """The tables and the paper's own plots, which hold no row, prompt or weight."""
    page = free_path(folder / "README.md", _is_summary)
    earlier = page.read_text("utf-8", "replace") if page.exists() else ""

    def is_ours(path: Path) -> bool:
        return is_our_plot(path) or f"![{path.stem}]({path.name})" in earlier

    text = io.StringIO()
    for grid in found.grids:
        write_markdown(grid, text)
    for name in paper.part.plots:
        plot = plot_path(found.out / "plots" / name, "png")
        if plot.exists():
            copy = free_path(folder / f"{name}.png", is_ours)
            put(copy, plot.read_bytes())
            text.write(f"![{copy.stem}]({copy.name})\n\n")
    put(page, text.getvalue().rstrip().encode() + b"\n")
    logger.info(f"The summary is {page}.")


def _is_summary(path: Path) -> bool:
    content = path.read_bytes()
    return content.startswith(b"**") and f"**{_DEPARTURES}**".encode() in content


def _beside(paper: Paper, table: pd.DataFrame) -> Iterator[Grid]:
    for metric, part in table.dropna(subset="published").groupby("metric", sort=False):
        shots = list(dict.fromkeys(table["shots"][table["shots"].isin(part["shots"])]))
        cells: dict[str, dict[object, tuple[str, str]]] = {}
        for own in part.to_dict("records"):
            cells.setdefault(title_of(own), {})[own["shots"]] = (
                figure(own),
                f"{own['published']:.4f}".removesuffix("0"),
            )
        body = [
            [line * (not at), whose, *(found.get(k, ("", ""))[at] for k in shots)]
            for line, found in cells.items()
            for at, whose in enumerate(("ours", "paper"))
        ]
        yield Grid(
            f"{paper.about.citation}: {metric}", ["line", "", *map(shots_words, shots)], body, 2, []
        )


def _members(paper: Paper, plan: Plan) -> Iterator[Grid]:
    """A paper may report a vote's figure, or the mean of its members' figures."""
    metric, body = paper.part.metrics[0], []
    for line in read_result_rows([plan.store.folder], plan.records):
        if len(lines := with_members([line])) > 1:
            vote, *members = summarise(lines, [metric])["value"]
            each = " ".join(f"{value:.3f}" for value in members)
            body.append([title_of(line.names), f"{vote:.3f}", f"{np.mean(members):.3f}", each])
    if body:
        yield Grid(
            f"Votes and their members: {metric}",
            ["line", "vote", "members' mean", "members"],
            body,
            1,
            [],
        )


def _listed(paper: Paper, departures: list[str]) -> Grid:
    others = [name for name in paper.about.parts if name != paper.part_name]
    notes = [f"The paper also has --part {name}." for name in others]
    return Grid(_DEPARTURES, ["what differs"], [[text] for text in departures], 1, notes)
