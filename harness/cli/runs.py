"""The commands that score: demo, zero-shot, few-shot, run and reproduce."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import harness
from harness.cli.options import (
    DATA,
    GRID,
    METHODS,
    MODEL,
    SHOTS,
    SPREAD,
    Metrics,
    TableFormat,
    TaskName,
    with_options,
)
from harness.cli.results import chosen_metrics, print_as, print_records

app = typer.Typer()

DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Count cells and tokens, and say what will not fit.")
]


@app.command(epilog="Example: harness demo")
def demo(out: Annotated[Path, typer.Option(help="The run's folder.")] = Path("runs/demo")) -> None:
    """Compare a small LLM with trees on simulated transactions. Needs no files."""
    from harness.progress import say

    options: dict[str, Any] = {
        "model": DEMO_MODEL,
        "shots": [0, 4, 16],
        "seeds": 2,
        "test_rows": 64,
        "out": out,
    }
    print_records(records := harness.run("simulated", metric="roc_auc", **options), "terminal")
    say(f"The report is {harness.write_report(out)}.")
    raise typer.Exit(1 if records.attrs["failed"] else 0)


@app.command(epilog="Example: harness reproduce rdqn --data creditcard.csv")
@with_options(Grid=METHODS | SHOTS | GRID, Data=DATA, Model=MODEL, Machines=SPREAD)
def reproduce(
    paper: Annotated[
        str, typer.Argument(metavar="PAPER", help="serialization, llm-rl, gcn-rl, bandits or rdqn.")
    ],
    part: Annotated[str | None, typer.Option(help="Another of the paper's data sets.")] = None,
    summary: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the tables and a plot or two there.")
    ] = None,
    format: TableFormat = "terminal",
    **options: Any,
) -> None:
    """Run a paper's experiment, and print its figures beside ours, with every departure."""
    from harness.progress import say
    from harness.report.page.document import page_path

    found = harness.reproduce(paper, part=part, summary=summary, **options)
    print_as(format, found.table, lambda _: found.grids)
    say(f"The report is {page_path(found.out)}.")
    raise typer.Exit(1 if found.failed else 0)


def run(
    task: TaskName,
    dry_run: DryRun = False,
    metric: Metrics = None,
    format: TableFormat = "terminal",
    **options: Any,
) -> None:
    """Run any methods on a task, or the grid in an experiment file."""
    from harness.progress import say

    records = harness.run(task, metric=chosen_metrics(metric, format), dry_run=dry_run, **options)
    print_records(records, format)
    if not dry_run:
        out = records.attrs["out"]
        say(f"Stored in {out}. For its report, run: harness report {shlex.quote(out)}")
        raise typer.Exit(1 if records.attrs["failed"] else 0)


def _zero_shot(task: str, **options: Any) -> None:
    options.setdefault("seeds", 1)
    run(task, method="llm", shots=0, **options)


_zero_shot.__wrapped__ = run  # type: ignore[attr-defined]  # its signature

app.command(
    "zero-shot",
    help="Score the LLM under each template, with no labelled examples.",
    epilog="Example: harness zero-shot simulated -t markdown -t json --test-rows 200",
)(with_options(Grid=GRID, Data=DATA, Model=MODEL, Machines=SPREAD)(_zero_shot))
app.command(
    "few-shot",
    help="Score the LLM under each template, and the trees on the same shots.",
    epilog="Example: harness few-shot paysim --data paysim.csv -k 0,4,16,64 --test-rows 256",
)(with_options(Grid=SHOTS | GRID, Data=DATA, Model=MODEL, Machines=SPREAD)(run))
app.command("run", epilog="Example: harness run simulated -m lightgbm -m xgboost -k 16,all")(
    with_options(Grid=METHODS | SHOTS | GRID, Data=DATA, Model=MODEL, Machines=SPREAD)(run)
)
