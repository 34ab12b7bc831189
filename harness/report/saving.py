"""Saving a bandit or stream experiment's tables as CSV, and its plot."""

import io
import json
from pathlib import Path
from typing import Any

import pandas as pd

from harness.errors import InputError
from harness.report.drawing import Palette, legend_label, new_figure, save_figure
from harness.report.formats import write_csv
from harness.report.stream import METRICS, StreamResults
from harness.store.disk import put
from harness.store.folder import Store
from harness.studies.bandit.experiment import BanditResults

_LINE_STYLES = {"frozen": ":", "refit": "--", "online": "-"}
_SUMMARY_HEADERS = (b"policy,scale,regret,", b"policy,mode,precision,")


def save_bandit(results: BanditResults) -> None:
    _save_tables(results, {})
    save_figure(regret_plot(results.regret, Palette()), results.out / "regret", results.basis)


def save_stream(results: StreamResults) -> None:
    _save_tables(results, {"drift_begins": results.drift_begins})
    figure = stream_plot(results.trailing, results.drift_begins, Palette())
    save_figure(figure, results.out / "stream", results.basis)


def holds_results(folder: Path) -> bool:
    """Whether a bandit or stream experiment wrote this folder."""
    summary = folder / "summary.csv"
    return summary.is_file() and summary.read_bytes().startswith(_SUMMARY_HEADERS)


def regret_plot(regret: pd.DataFrame, palette: Palette) -> Any:
    axes = new_figure().subplots()
    for (policy, scale), curve in regret.groupby(["policy", "scale"], sort=False):
        style = palette(str(policy), str(scale)) | {"marker": ""}
        rounds = curve["round"]
        mean = curve["regret"]
        margin = 2 * curve["regret_error"]
        axes.plot(rounds, mean, label=f"{policy}, scale {scale:.3g}", **style)
        axes.fill_between(
            rounds, mean - margin, mean + margin, color=style["color"], alpha=0.25, lw=0
        )
    axes.set(xlabel="round", ylabel="cumulative regret, ± two standard errors")
    return axes.figure


def stream_plot(trailing: pd.DataFrame, drift_begins: int | None, palette: Palette) -> Any:
    figure = new_figure(11, 7)
    panels = figure.subplots(2, 2, sharex=True).ravel()
    for axes, metric in zip(panels, METRICS, strict=True):
        in_legend = axes is panels[0]  # The panels share one legend.
        for (policy, mode), curve in trailing.groupby(["policy", "mode"], sort=False):
            method, _, variant = str(policy).partition(" ")
            style = palette(method, variant) | {"linestyle": _LINE_STYLES[str(mode)], "ms": 3}
            label = legend_label(f"{policy}, {mode}") if in_legend else ""
            axes.plot(curve["period"], curve[metric], label=label, **style)
        if drift_begins:
            span = drift_begins - 0.5, trailing["period"].max() + 0.5
            axes.axvspan(*span, color="0.92", label="synthetic drift" if in_legend else "")
        axes.set(ylabel="mean reward per row" if metric == "reward" else metric)
        axes.xaxis.get_major_locator().set_params(integer=True)
    figure.supxlabel("period (trailing window of a fifth of the stream)", fontsize="medium")
    return figure


def _save_tables(results: BanditResults | StreamResults, about: dict[str, Any]) -> None:
    files = {}
    for name, table in vars(results).items():
        if isinstance(table, pd.DataFrame):
            text = io.StringIO()
            write_csv([table], text)
            files[results.out / f"{name}.csv"] = text.getvalue()
    files[results.out / "about.json"] = json.dumps(about | {"basis": results.basis})
    _check_target(results.out, list(files))
    for path, content in files.items():
        put(path, content.encode())


def _check_target(folder: Path, paths: list[Path]) -> None:
    if (folder.parent / "run.json").exists():
        Store(folder.parent).index()  # This raises if the folder is another program's.
    existing = [path for path in paths if path.exists()]
    if existing and not holds_results(folder):
        raise InputError(f"{existing[0]} was not written by tabular-harness. Choose another --out.")
