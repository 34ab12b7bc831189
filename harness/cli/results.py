"""The commands that read a run's folder: table, report, export and explain."""

import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import harness
from harness.cli.options import (
    DATA,
    ENCODER,
    OPERATING,
    Metrics,
    Rows,
    TableFormat,
    TaskName,
    listed,
    pairs,
    with_options,
)
from harness.errors import InputError, printable

if TYPE_CHECKING:
    import pandas as pd

    from harness.report.layout import Grid

app = typer.Typer()

Folders = Annotated[list[Path], typer.Argument(metavar="DIR...", help="Run folders.")]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="FIELD=VALUE", help="Keep only such lines: method=llm. Repeats."),
]
Members = Annotated[bool, typer.Option("--members", help="Also each member of a vote, as of rdqn.")]
Fields = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FIELD,FIELD", help="Of task, method, template, model, variant, shots, metric."
    ),
]


@app.command(epilog="Example: harness table runs/demo --metric recall --format markdown")
@with_options(Operating=OPERATING)
def table(
    folders: Folders,
    metric: Metrics = None,
    format: TableFormat = "terminal",
    rows: Fields = None,
    cols: Fields = None,
    where: Where = None,
    members: Members = False,
    against: Annotated[
        str | None, typer.Option(metavar="METHOD", help="Differences from it: 'llm markdown'.")
    ] = None,
    ranks: Annotated[bool, typer.Option("--ranks", help="Only the ranks across tasks.")] = False,
    **options: Any,
) -> None:
    """Print the results in run folders: methods down, shot counts across."""
    from harness.evaluation.catalogue import OPERATING_METRICS
    from harness.report.layout import arrange_ranks

    if ranks and against:
        raise InputError("Ranks are of the figures themselves. Leave out --against.")
    down, across = listed(rows), listed(cols)
    metrics = listed(metric) if "metric" in down + across else chosen_metrics(metric, format)
    if metrics and not metric:  # beside the usual one, show what these options are for
        metrics += [own for name in options for own in OPERATING_METRICS[name]]
    records = harness.load(
        *folders,
        metric=metrics,
        where=_conditions(where),
        members=members,
        against=against,
        **options,
    )
    if not ranks:
        print_records(records, format, down, across)
    several = records["task"].nunique() > 1 and not against and format not in ("csv", "json")
    if ranks or several:
        print_as(format, harness.ranks(records), arrange_ranks)


@app.command(epilog="Example: harness report runs/demo")
@with_options(Operating=OPERATING, Data={"data": DATA["data"]})
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")],
    no_rows: Annotated[
        bool, typer.Option("--no-rows", help="Show no row and no prompt. Needs no table.")
    ] = False,
    **options: Any,
) -> None:
    """Write DIR/report.html, which works offline, and its plots as PNG and SVG."""
    print(printable(str(harness.write_report(folder, rows=not no_rows, **options))))


@app.command(epilog="Example: harness export runs/demo > scores.csv")
def export(
    folders: Folders,
    where: Where = None,
    members: Members = False,
    curves: Annotated[
        bool, typer.Option("--curves", help="The agents' training curves instead.")
    ] = False,
) -> None:
    """Print the score, decision and probability for each test row, as CSV."""
    from harness.api import stored_lines
    from harness.evaluation.results import row_scores, training_curves
    from harness.report.formats import write_csv

    lines = stored_lines(folders, _conditions(where), members)
    write_csv([training_curves(lines)] if curves else row_scores(lines), sys.stdout)


@app.command(epilog="Example: harness explain simulated -k 64 --row 45000")
@with_options(Data=DATA, Model=ENCODER)
def explain(
    task: TaskName,
    row: Rows = None,
    shots: Annotated[str, typer.Option("-k", "--shots", metavar="K|all")] = "all",
    seed: Annotated[int, typer.Option(min=0)] = 0,
    format: TableFormat = "terminal",
    **options: Any,
) -> None:
    """Show which columns the encoder weighed in a row: why it was flagged."""
    from harness.report.layout import arrange_weights

    records = harness.explain(task, rows=row or (), shots=shots, seed=seed, **options)
    print_as(format, records, arrange_weights)


def chosen_metrics(metric: list[str] | None, format: str) -> list[str]:
    """Empty for all of them."""
    return listed(metric) or ([] if format in ("json", "csv") else ["roc_auc"])


def print_records(
    records: "pd.DataFrame", format: str, rows: Sequence[str] = (), columns: Sequence[str] = ()
) -> None:
    from harness.report import layout

    if "metric" in records:
        print_as(format, records, lambda _: layout.arrange(records, rows, columns))
    else:
        print_as(format, records, lambda _: [layout.arrange_plan(records)])


def print_as(
    format: str, records: "pd.DataFrame", arrange: Callable[["pd.DataFrame"], Iterable["Grid"]]
) -> None:
    from harness.report import formats

    if format == "json":
        formats.write_json(records, sys.stdout)
    elif format == "csv":
        formats.write_csv([records], sys.stdout)
    else:
        for grid in arrange(records):
            formats.GRID_WRITERS[format](grid, sys.stdout)


def _conditions(where: list[str] | None) -> dict[str, list[str]]:
    return {
        name: values if name == "variant" else listed(values)
        for name, values in pairs(where, "--where").items()
    }
