"""The functions that read stored results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from harness.api.keywords import takes
from harness.config.experiment import parse_options
from harness.config.results import ExportOptions, FilterOptions, ReportOptions, TableOptions
from harness.errors import InputError
from harness.evaluation.catalogue import METRICS, check_metrics, review_options_without_effect
from harness.evaluation.result_rows import (
    ResultRow,
    filter_result_rows,
    read_result_rows,
    with_members,
)
from harness.evaluation.results import row_scores, summarise, training_curves
from harness.evaluation.verdicts import ranks_across_tasks
from harness.running.unused import refuse


@takes(TableOptions)
def load(*folders: str | Path, **options: Any) -> pd.DataFrame:
    """Return the results of everything that is stored in some run folders.

    Parameters
    ----------
    *folders : str or Path
        The run folders.

    Returns
    -------
    DataFrame
        The same columns as `harness.run` returns.

    Examples
    --------
    >>> harness.load("runs/simulated", metric="roc_auc", against="lightgbm")
    """
    table = parse_options(TableOptions, options)
    metrics = chosen_metrics(table.metric)
    refuse(review_options_without_effect(metrics), table.model_fields_set)
    return summarise(stored_results(folders, table), metrics, table.against, table)


def ranks(table: pd.DataFrame) -> pd.DataFrame:
    """Return each method's mean rank over several tasks.

    Parameters
    ----------
    table : DataFrame
        Results from `harness.load`.

    Examples
    --------
    >>> harness.ranks(harness.load("runs/paysim", "runs/sparkov", metric="roc_auc"))
    """
    return ranks_across_tasks(table)


@takes(ExportOptions)
def export(*folders: str | Path, **options: Any) -> pd.DataFrame:
    """Return every finished method's prediction for each of its test rows.

    Parameters
    ----------
    *folders : str or Path
        The run folders.

    Returns
    -------
    DataFrame
        The method's names, its `seed`, and the row's `label`, `weight`, `score`, `decision` and
        `probability`.

    Examples
    --------
    >>> harness.export("runs/simulated", where={"method": "lightgbm"})
    """
    results = stored_results(folders, parse_options(ExportOptions, options))
    return pd.concat(row_scores(results), ignore_index=True)


@takes(FilterOptions)
def curves(*folders: str | Path, **options: Any) -> pd.DataFrame:
    """Return the learning curves of the agents and graph networks in some run folders.

    Parameters
    ----------
    *folders : str or Path
        The run folders.

    Returns
    -------
    DataFrame
        Reward, loss and entropy at points during training.

    Examples
    --------
    >>> harness.curves("runs/simulated", where={"method": "dqn"})
    """
    where = parse_options(FilterOptions, options).where
    return training_curves(stored_results(folders, ExportOptions(where=where)))


@takes(ReportOptions)
def write_report(folder: str | Path, **options: Any) -> Path:
    """Write a run folder's HTML report, and its plots as PNG and SVG.

    Parameters
    ----------
    folder : str or Path
        The run folder.

    Returns
    -------
    Path
        The report, which works offline.

    Examples
    --------
    >>> harness.write_report("runs/simulated", rows=False)
    """
    from harness.report.page.document import write_page

    report = parse_options(ReportOptions, options)
    return write_page(Path(folder), report.data, report, rows=report.rows)


def stored_results(folders: Sequence[str | Path], options: ExportOptions) -> list[ResultRow]:
    if not folders:
        raise InputError("Name at least one run folder.")
    results = read_result_rows(map(Path, folders))
    return filter_result_rows(with_members(results) if options.members else results, options.where)


def chosen_metrics(names: list[str]) -> list[str]:
    metrics = list(dict.fromkeys(names or METRICS))
    check_metrics(metrics)
    return metrics
