"""Comparing a paper's published figures with those of our reproduction."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from harness.config.experiment import Experiment
from harness.evaluation.result_rows import read_result_rows, with_members
from harness.evaluation.results import summarise
from harness.evaluation.verdicts import match_title, result_title
from harness.progress import logger
from harness.prompts.cells import significant
from harness.report.drawing import is_our_plot, plot_path
from harness.report.formats import write_markdown
from harness.report.layout import Grid, arrange, format_estimate, format_shots
from harness.running.plan import Plan
from harness.store.disk import free_path, put
from harness.studies.bandit.experiment import BanditResults
from harness.studies.papers import Paper

_DEPARTURES = "Departures from the paper"  # Earlier summaries are recognised by this title.


@dataclass(frozen=True)
class Reproduction:
    """The outcome of `harness reproduce`."""

    table: pd.DataFrame  # Our results, with the paper's figure in the column `published`.
    departures: list[str]  # The ways in which this run differs from the paper's.
    grids: list[Grid]
    out: Path
    failed: int = 0


def compare_run_with_paper(paper: Paper, plan: Plan, table: pd.DataFrame) -> Reproduction:
    """Compare the results of a run with the paper's."""
    records = table.to_dict("records")
    published = np.full(len(table), np.nan)
    for metric, by_title in paper.part.published.items():
        for title, by_shots in by_title.items():
            for index in match_title(records, title):
                if records[index]["metric"] == metric:
                    published[index] = by_shots.get(str(records[index]["shots"]), np.nan)
    table = table.assign(published=published)
    departures = paper.departures(plan.experiment, len(plan.dataset.table.labels))
    grids = [
        *_comparison_grids(paper, table),
        *arrange(table, (), ()),
        *_ensemble_grids(paper, plan),
        _departures_grid(paper, departures),
    ]
    return Reproduction(table, departures, grids, plan.store.folder, table.attrs["failed"])


def compare_bandit_with_paper(
    paper: Paper, experiment: Experiment, results: BanditResults
) -> Reproduction:
    """Compare the results of a bandit experiment with the paper's."""
    published = paper.part.published
    table = results.summary.melt(["policy", "scale"], list(published), "metric")
    table["published"] = [
        published[metric][policy]["all"]
        for metric, policy in zip(table["metric"], table["policy"], strict=True)
    ]
    body = [
        [
            record["metric"],
            record["policy"],
            *(significant(record[key], 4) for key in ("scale", "value", "published")),
        ]
        for record in table.to_dict("records")
    ]
    header = ["", "policy", "scale", "ours", "paper"]
    departures = paper.departures(experiment, int(results.arms["rows"].sum()))
    grids = [
        Grid(paper.about.citation, header, body, 3, [results.basis]),
        _departures_grid(paper, departures),
    ]
    return Reproduction(table, departures, grids, results.out.parent)


def save_summary(reproduction: Reproduction, paper: Paper, folder: Path) -> None:
    """Save the tables as Markdown, with the paper's plots. They hold no row, prompt or weight."""
    page = free_path(folder / "README.md", _is_summary)
    previous_text = page.read_text("utf-8", "replace") if page.exists() else ""

    def is_ours(path: Path) -> bool:
        return is_our_plot(path) or f"![{path.stem}]({path.name})" in previous_text

    text = io.StringIO()
    for grid in reproduction.grids:
        write_markdown(grid, text)
    for name in paper.part.plots:
        plot = plot_path(reproduction.out / "plots" / name, "png")
        if plot.exists():
            copy = free_path(folder / f"{name}.png", is_ours)
            put(copy, plot.read_bytes())
            text.write(f"![{copy.stem}]({copy.name})\n\n")
    put(page, text.getvalue().rstrip().encode() + b"\n")
    logger.info(f"The summary is saved as {page}.")


def _is_summary(path: Path) -> bool:
    content = path.read_bytes()
    return content.startswith(b"**") and f"**{_DEPARTURES}**".encode() in content


def _comparison_grids(paper: Paper, table: pd.DataFrame) -> Iterator[Grid]:
    """Yield a table for each metric, in which the paper's figures stand below ours."""
    for metric, records in table.dropna(subset="published").groupby("metric", sort=False):
        shot_counts = list(dict.fromkeys(table["shots"][table["shots"].isin(records["shots"])]))
        ours: dict[tuple[str, object], str] = {}
        published: dict[tuple[str, object], str] = {}
        for record in records.to_dict("records"):
            key = result_title(record), record["shots"]
            ours[key] = format_estimate(record)
            published[key] = f"{record['published']:.4f}".removesuffix("0")
        body = []
        for title in dict.fromkeys(title for title, _ in ours):
            keys = [(title, shots) for shots in shot_counts]
            body.append([title, "ours", *(ours.get(key, "") for key in keys)])
            body.append(["", "paper", *(published.get(key, "") for key in keys)])
        header = ["method", "", *map(format_shots, shot_counts)]
        yield Grid(f"{paper.about.citation}: {metric}", header, body, 2, [])


def _ensemble_grids(paper: Paper, plan: Plan) -> Iterator[Grid]:
    """A paper may report either a voting ensemble's metric or the mean of its members' metrics."""
    metric = paper.part.metrics[0]
    body = []
    for result in read_result_rows([plan.store.folder], plan.records):
        ensemble_and_members = with_members([result])
        if len(ensemble_and_members) > 1:
            vote, *members = summarise(ensemble_and_members, [metric])["value"]
            listed = " ".join(f"{value:.3f}" for value in members)
            title = result_title(result.names)
            body.append([title, f"{vote:.3f}", f"{np.mean(members):.3f}", listed])
    if body:
        header = ["method", "vote", "mean of members", "members"]
        yield Grid(f"Voting ensembles and their members: {metric}", header, body, 1, [])


def _departures_grid(paper: Paper, departures: list[str]) -> Grid:
    other_parts = [name for name in paper.about.parts if name != paper.part_name]
    notes = [f"The paper also has --part {name}." for name in other_parts]
    return Grid(_DEPARTURES, ["what differs"], [[text] for text in departures], 1, notes)
