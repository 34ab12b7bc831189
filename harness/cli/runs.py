"""The commands that compare methods: demo, run, zero-shot, few-shot and reproduce."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import harness
from harness.cli.options import TableFormat, TaskName, with_options
from harness.cli.printing import print_as, print_results, printed_metrics
from harness.config.commands import ReproduceOptions, RunOptions, ZeroShotOptions

app = typer.Typer()

DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PANEL = "Compare methods"


@app.command(epilog="Example: harness demo", rich_help_panel=_PANEL)
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The run folder.")] = Path("runs/demo"),
) -> None:
    """Compare a small LLM with tree ensembles on simulated transactions. It needs no data."""
    from harness.progress import logger

    results = harness.run(
        "simulated",
        model=DEMO_MODEL,
        shots=[0, 4, 16],
        seeds=2,
        test_rows=64,
        metric="roc_auc",
        out=out,
    )
    print_results(results, "terminal")
    logger.info(f"The report is {harness.write_report(out)}.")
    raise typer.Exit(1 if results.attrs["failed"] else 0)


@app.command(
    epilog="Example: harness run simulated -m lightgbm -m xgboost -k 16,all", rich_help_panel=_PANEL
)
@with_options(RunOptions)
def run(task: TaskName, format: TableFormat = "terminal", **options: Any) -> None:
    """Compare any methods on the same training and test rows.

    Each cell (one method at one shot count and one seed) is trained, scored on the test rows and
    stored in the run folder. The table gives means over seeds with 95% confidence intervals.
    """
    _run(task, format, options)


@app.command(
    "zero-shot",
    epilog="Example: harness zero-shot simulated -t markdown -t json --test-rows 200",
    rich_help_panel=_PANEL,
)
@with_options(ZeroShotOptions, without=("method", "shots", "train_rows", "encoder", "plugin"))
def zero_shot(task: TaskName, format: TableFormat = "terminal", **options: Any) -> None:
    """Score the LLM under each template, with no labelled examples in its prompt."""
    _run(task, format, {"method": "llm", "shots": 0, "seeds": ZeroShotOptions().seeds} | options)


@app.command(
    "few-shot",
    epilog="Example: harness few-shot paysim --data paysim.csv -k 0,4,16,64 --test-rows 256",
    rich_help_panel=_PANEL,
)
@with_options(RunOptions, without=("method",))
def few_shot(task: TaskName, format: TableFormat = "terminal", **options: Any) -> None:
    """Compare the LLM, prompted with k labelled rows, with tree ensembles trained on those rows."""
    _run(task, format, options)


@app.command(epilog="Example: harness reproduce rdqn --data creditcard.csv", rich_help_panel=_PANEL)
@with_options(ReproduceOptions)
def reproduce(
    paper: Annotated[
        str,
        typer.Argument(
            metavar="PAPER",
            help="One of serialization, llm-rl, gcn-rl, bandits and rdqn.",
            show_default=False,
        ),
    ],
    format: TableFormat = "terminal",
    **options: Any,
) -> None:
    """Run a paper's experiment, and print its published figures beside the new ones.

    The paper's own settings replace the defaults below.
    """
    from harness.progress import logger
    from harness.report.page.document import page_path

    reproduction = harness.reproduce(paper, **options)
    print_as(format, reproduction.table, lambda _: reproduction.grids)
    logger.info(f"The report is {page_path(reproduction.out)}.")
    raise typer.Exit(1 if reproduction.failed else 0)


def _run(task: str, format: str, options: dict[str, Any]) -> None:
    from harness.progress import logger

    options["metric"] = printed_metrics(options.get("metric"), format)
    results = harness.run(task, **options)
    print_results(results, format)
    if not options.get("dry_run"):
        out = results.attrs["out"]
        logger.info(f"Stored in {out}. For its report, run: harness report {shlex.quote(out)}")
        raise typer.Exit(1 if results.attrs["failed"] else 0)
