"""The two experiments that are no table of cells: bandit and stream."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import typer

import harness
from harness.cli.options import DATA, GRID, MODEL, Group, TableFormat, TaskName, with_options
from harness.cli.results import print_as

if TYPE_CHECKING:
    from harness.report.layout import Grid

app = typer.Typer()

_ARMS: Group = {
    "arms": (str, (), "KIND", "category (with amount quantiles), tree, or a method such as llm."),
    "category": (str, (), "COLUMN", "Default: the task's, or its first column of categories."),
    "quantiles": (int, (), "N", "Default: 4 of the amount, or 10 of a score."),
    "leaves": (int, (), "N", "Of the tree. Default: 12."),
    "policy": (list[str], (), "NAME", "ucb1, thompson, discounted-ucb or sliding-ucb. Repeats."),
    "scale": (
        list[str],
        (),
        "B",
        "How far to explore. Default: the largest reward, and 1. Repeats.",
    ),
    "rounds": (int, (), "N", "Default: 100000."),
    "runs": (int, (), "N", "Default: 100."),
    "periods": (int, (), "N", "Replay the rows in time order, in N periods."),
    "memory": (int, (), "ROUNDS", "Of the discounted and sliding policies. Default: one period."),
}
_SCENARIO: Group = {
    "method": (list[str], ("-m",), "NAME", "Default: lightgbm, linucb and dqn. Repeats."),
    "mode": (list[str], (), "MODE", "frozen, refit or online. Default: all three. Repeats."),
    "periods": (int, (), "N", "Default: 20."),
    "drift": (str, (), "KIND", "sudden, gradual or adversary. Default: none."),
    "drift_at": (float, (), "SHARE", "How far into the stream it begins. Default: 0.25."),
    "inject": (int, (), "N", "Add N synthetic frauds to each period."),
    "delay": (int, (), "PERIODS", "How late labels come. Default: 0, as their period ends."),
    "labels": (str, (), "all|flagged", "Which rows ever get a label. Default: all."),
    "budget": (int, (), "N", "The most reviews in a period."),
    "refit_every": (int, (), "PERIODS", "Default: 5."),
    "review_cost": (
        float,
        (),
        "MONEY",
        "Pay in money: this for a review, and a passed fraud's amount.",
    ),
}
_SHOTS: Group = {
    "shots": (list[str], ("-k",), "K|all", "Labelled rows to begin with. Default: all.")
}


@app.command(epilog="Example: harness bandit simulated --arms tree")
@with_options(
    Bandit=_ARMS,
    Scores=_SHOTS | {name: option for name, option in GRID.items() if name != "seeds"},
    Data=DATA,
    Model=MODEL,
)
def bandit(task: TaskName, format: TableFormat = "terminal", **options: Any) -> None:
    """Find the segments worth investigating, with UCB1 and Thompson sampling."""
    from harness.report.bandit import arrange_bandit

    _print(harness.bandit(task, **options), format, arrange_bandit)


@app.command(epilog="Example: harness stream simulated --drift sudden -m lightgbm -m ppo")
@with_options(Stream=_SCENARIO, Grid=_SHOTS | GRID, Data=DATA, Model=MODEL)
def stream(task: TaskName, format: TableFormat = "terminal", **options: Any) -> None:
    """Replay the test period in time order, with frozen, refitted and online policies."""
    from harness.report.stream import arrange_stream

    _print(results := harness.stream(task, **options), format, arrange_stream)
    raise typer.Exit(1 if results.failed else 0)


def _print(results: Any, format: str, arrange: Callable[[Any], Iterable["Grid"]]) -> None:
    """CSV and JSON hold the summary; the other tables are files."""
    from harness.progress import say

    print_as(format, results.summary, lambda _: arrange(results))
    say(f"The plot and the full tables are in {results.out}.")
