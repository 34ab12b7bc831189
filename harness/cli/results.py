"""The commands that read a run folder: table, report and export."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import harness
from harness.cli.options import TableFormat, with_options
from harness.cli.printing import print_as, print_results, printed_metrics
from harness.config.experiment import parse_options
from harness.config.results import ExportOptions, ReportOptions, TableOptions
from harness.config.types import split_commas
from harness.errors import InputError, printable

app = typer.Typer()

_PANEL = "Read results"
_FIELDS = "task, method, template, model, variant, shots and metric"

Folders = Annotated[
    list[Path],
    typer.Argument(metavar="DIR...", help="One or more run folders.", show_default=False),
]


def _output_option(*flags: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(
        *flags, help=help, metavar=metavar, rich_help_panel="Output", show_default=False
    )


@app.command(
    epilog="Example: harness table runs/demo --metric recall --format markdown",
    rich_help_panel=_PANEL,
)
@with_options(TableOptions)
def table(
    folders: Folders,
    format: TableFormat = "terminal",
    rows: Annotated[
        list[str] | None,
        _output_option(
            metavar="FIELD,FIELD",
            help=f"The fields that make the table's rows, out of {_FIELDS}. Default: the method and"
            " whatever else differs.",
        ),
    ] = None,
    cols: Annotated[
        list[str] | None,
        _output_option(
            metavar="FIELD,FIELD", help="The fields that make the table's columns. Default: shots."
        ),
    ] = None,
    ranks: Annotated[
        bool, _output_option("--ranks", help="Print only each method's mean rank over the tasks.")
    ] = False,
    **options: Any,
) -> None:
    """Print the results in run folders, with a row for each method and a column for each k."""
    from harness.evaluation.catalogue import METRICS_BY_REVIEW_OPTION
    from harness.report.layout import arrange_ranks

    against = options.get("against")
    if ranks and against:
        raise InputError("Ranks are computed from the figures themselves. Leave out --against.")
    row_fields = split_commas(rows or [])
    column_fields = split_commas(cols or [])
    if "metric" not in options and "metric" not in row_fields + column_fields:
        options["metric"] = printed_metrics(None, format)
        if options["metric"]:  # Also show the metrics that the review options are for.
            options["metric"] += [
                x for name in options for x in METRICS_BY_REVIEW_OPTION.get(name, ())
            ]
    results = harness.load(*folders, **options)
    if not ranks:
        print_results(results, format, row_fields, column_fields)
    has_several_tasks = results["task"].nunique() > 1
    if ranks or (has_several_tasks and not against and format not in ("csv", "json")):
        print_as(format, harness.ranks(results), arrange_ranks)


@app.command(epilog="Example: harness report runs/demo", rich_help_panel=_PANEL)
@with_options(ReportOptions)
def report(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A run folder.", show_default=False)
    ],
    **options: Any,
) -> None:
    """Write DIR/report.html, which works offline, and its plots as PNG and SVG."""
    print(printable(str(harness.write_report(folder, **options))))


@app.command(epilog="Example: harness export runs/demo > scores.csv", rich_help_panel=_PANEL)
@with_options(ExportOptions)
def export(
    folders: Folders,
    curves: Annotated[
        bool, _output_option("--curves", help="Print the agents' learning curves instead.")
    ] = False,
    **options: Any,
) -> None:
    """Print each method's score, decision and probability for every test row, as CSV."""
    from harness.api.results import stored_results
    from harness.evaluation.results import row_scores, training_curves
    from harness.report.formats import write_csv

    results = stored_results(folders, parse_options(ExportOptions, options))
    write_csv([training_curves(results)] if curves else row_scores(results), sys.stdout)
