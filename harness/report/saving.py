"""The files of a bandit or stream experiment: its tables as CSV, and its plot."""

import io
import json
from pathlib import Path
from typing import Any

import pandas as pd

from harness.errors import InputError
from harness.report.drawing import Palette, canvas, label, save
from harness.report.formats import write_csv
from harness.report.stream import METRICS, StreamResults
from harness.store.disk import put
from harness.store.folder import Store
from harness.studies.bandit.experiment import BanditResults

_LINE_STYLES = {"frozen": ":", "refit": "--", "online": "-"}
_SUMMARY_HEADERS = (b"policy,scale,regret,", b"policy,mode,precision,")


def save_bandit(results: BanditResults) -> None:
    _save_tables(results, {})
    save(regret_plot(results.regret, Palette()), results.out / "regret", results.basis)


def save_stream(results: StreamResults) -> None:
    _save_tables(results, {"drift_begins": results.drift_begins})
    figure = stream_plot(results.trailing, results.drift_begins, Palette())
    save(figure, results.out / "stream", results.basis)


def holds_results(folder: Path) -> bool:
    """Whether a bandit or stream experiment wrote this folder."""
    summary = folder / "summary.csv"
    return summary.is_file() and summary.read_bytes().startswith(_SUMMARY_HEADERS)


def regret_plot(regret: pd.DataFrame, palette: Palette) -> Any:
    axes = canvas().subplots()
    for (policy, scale), curve in regret.groupby(["policy", "scale"], sort=False):
        style = palette(str(policy), str(scale)) | {"marker": ""}
        rounds, mean, margin = curve["round"], curve["regret"], 2 * curve["regret_error"]
        axes.plot(rounds, mean, label=f"{policy}, scale {scale:.3g}", **style)
        axes.fill_between(
            rounds, mean - margin, mean + margin, color=style["color"], alpha=0.25, lw=0
        )
    axes.set(xlabel="round", ylabel="regret so far, ± two standard errors")
    return axes.figure


def stream_plot(trailing: pd.DataFrame, drift_begins: int | None, palette: Palette) -> Any:
    figure = canvas(11, 7)
    panels = figure.subplots(2, 2, sharex=True).ravel()
    for axes, metric in zip(panels, METRICS, strict=True):
        first = axes is panels[0]
        for (policy, mode), own in trailing.groupby(["policy", "mode"], sort=False):
            method, _, rest = str(policy).partition(" ")
            style = palette(method, rest) | {"linestyle": _LINE_STYLES[str(mode)], "ms": 3}
            axes.plot(own["period"], own[metric], label=label(f"{policy}, {mode}") * first, **style)
        if drift_begins:
            span = drift_begins - 0.5, trailing["period"].max() + 0.5
            axes.axvspan(*span, color="0.92", label="synthetic drift" * first)
        axes.set(ylabel="reward for each row" if metric == "reward" else metric)
        axes.xaxis.get_major_locator().set_params(integer=True)
    figure.supxlabel("period; each point covers up to a fifth of the stream", fontsize="medium")
    return figure


def _save_tables(results: BanditResults | StreamResults, about: dict[str, Any]) -> None:
    files = {}
    for name, table in vars(results).items():
        if isinstance(table, pd.DataFrame):
            write_csv([table], text := io.StringIO())
            files[results.out / f"{name}.csv"] = text.getvalue()
    files[results.out / "about.json"] = json.dumps(about | {"basis": results.basis})
    _check_target(results.out, list(files))
    for path, content in files.items():
        put(path, content.encode())


def _check_target(folder: Path, paths: list[Path]) -> None:
    if (folder.parent / "run.json").exists():
        Store(folder.parent).index()  # refuses another program's folder
    taken = [path for path in paths if path.exists()]
    if taken and not holds_results(folder):
        raise InputError(f"{taken[0]} was not written by tabular-harness. Choose another --out.")
