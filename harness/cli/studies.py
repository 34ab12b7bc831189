"""The commands for studies other than a grid of methods: bandit, stream and explain."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import typer

import harness
from harness.cli.options import TableFormat, TaskName, with_options
from harness.cli.printing import print_as
from harness.config.commands import ExplainOptions
from harness.config.studies import BanditOptions, StreamOptions

if TYPE_CHECKING:
    from harness.report.layout import Grid

app = typer.Typer()

_PANEL = "Other studies"


@app.command(epilog="Example: harness bandit simulated --arms tree", rich_help_panel=_PANEL)
@with_options(BanditOptions)
def bandit(task: TaskName, format: TableFormat = "terminal", **options: Any) -> None:
    """Find the segments of a table that are worth investigating, with multi-armed bandits.

    The options for methods, evaluation and language models apply if --arms names a method.
    """
    from harness.report.bandit import arrange_bandit

    _print(harness.bandit(task, **options), format, arrange_bandit)


@app.command(
    epilog="Example: harness stream simulated --drift sudden -m lightgbm -m ppo",
    rich_help_panel=_PANEL,
)
@with_options(StreamOptions)
def stream(task: TaskName, format: TableFormat = "terminal", **options: Any) -> None:
    """Replay the test period in time order, to compare frozen, retrained and online methods."""
    from harness.report.stream import arrange_stream

    results = harness.stream(task, **options)
    _print(results, format, arrange_stream)
    raise typer.Exit(1 if results.failed else 0)


@app.command(epilog="Example: harness explain simulated -k 64 --row 45000", rich_help_panel=_PANEL)
@with_options(ExplainOptions)
def explain(task: TaskName, format: TableFormat = "terminal", **options: Any) -> None:
    """Show how much attention the fine-tuned encoder gave each column of a row.

    It uses the encoder in the run folder, and fine-tunes one if that is not there.
    """
    from harness.report.layout import arrange_weights

    print_as(format, harness.explain(task, **options), arrange_weights)


def _print(results: Any, format: str, arrange: Callable[[Any], Iterable[Grid]]) -> None:
    """CSV and JSON hold only the summary. The other tables are files."""
    from harness.progress import logger

    print_as(format, results.summary, lambda _: arrange(results))
    logger.info(f"The plot and the full tables are in {results.out}.")
