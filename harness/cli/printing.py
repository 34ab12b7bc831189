"""Printing a command's results in the chosen format."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from harness.config.types import split_commas

if TYPE_CHECKING:
    import pandas as pd

    from harness.report.layout import Grid


def printed_metrics(metrics: list[str] | None, format: str) -> list[str]:
    """An empty list stands for all metrics."""
    default = [] if format in ("json", "csv") else ["roc_auc"]
    return split_commas(metrics or default)


def print_results(
    results: pd.DataFrame, format: str, rows: Sequence[str] = (), columns: Sequence[str] = ()
) -> None:
    from harness.report import layout

    if "metric" in results:
        print_as(format, results, lambda _: layout.arrange(results, rows, columns))
    else:
        print_as(format, results, lambda _: [layout.arrange_plan(results)])


def print_as(
    format: str, records: pd.DataFrame, arrange: Callable[[pd.DataFrame], Iterable[Grid]]
) -> None:
    """CSV and JSON hold the records as they are. The other formats hold `arrange`'s tables."""
    from harness.report import formats

    if format == "json":
        formats.write_json(records, sys.stdout)
    elif format == "csv":
        formats.write_csv([records], sys.stdout)
    else:
        for grid in arrange(records):
            formats.GRID_WRITERS[format](grid, sys.stdout)
