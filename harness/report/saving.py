"""The files of a bandit or stream experiment: its tables as CSV, and its plot."""

import io
import textwrap
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from harness.experiment.bandit.experiment import BanditResults
from harness.prompts.cells import one_line
from harness.report.formats import write_csv
from harness.report.stream import METRICS, StreamResults
from harness.store.disk import replace

_LINE_STYLES = {"frozen": ":", "refit": "--", "online": "-"}


def _tables(results: Any) -> dict[str, pd.DataFrame]:
    return {name: part for name, part in vars(results).items() if isinstance(part, pd.DataFrame)}


def save_bandit(results: BanditResults) -> None:
    figure = _figure(8, 5)
    axes = figure.subplots()
    for (policy, scale), curve in results.regret.groupby(["policy", "scale"], sort=False):
        _with_band(
            axes,
            curve["round"],
            curve["regret"],
            curve["regret_error"],
            label=f"{policy}, scale {scale:.3g}",
        )
    axes.set(xlabel="round", ylabel="regret so far, with a band of two standard errors")
    _save(results, figure, results.out / "regret.png")


def save_stream(results: StreamResults) -> None:
    figure = _figure(11, 7)
    panels = figure.subplots(2, 2, sharex=True).ravel()
    policies = list(results.summary["policy"].unique())
    for axes, metric in zip(panels, METRICS, strict=True):
        for (policy, mode), own in results.trailing.groupby(["policy", "mode"], sort=False):
            label = one_line(f"{policy}, {mode}") if axes is panels[0] else None
            colour, style = f"C{policies.index(policy)}", _LINE_STYLES[str(mode)]
            axes.plot(
                own["period"], own[metric], style, color=colour, marker=".", ms=3, label=label
            )
        if results.drift_begins:
            span = results.drift_begins - 0.5, results.periods["period"].max() + 0.5
            axes.axvspan(
                *span, color="0.92", label="synthetic drift" if axes is panels[0] else None
            )
        axes.set(ylabel="reward for each row" if metric == "reward" else metric)
        axes.xaxis.get_major_locator().set_params(integer=True)
    figure.supxlabel("period; each point covers up to a fifth of the stream", fontsize="medium")
    _save(results, figure, results.out / "stream.png")


def _figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure  # not pyplot, which wants a screen and keeps figures

    return Figure((width, height), layout="constrained")


def _with_band(axes: Any, x: pd.Series, y: pd.Series, error: pd.Series, label: str) -> None:
    (line,) = axes.plot(x, y, label=label)
    axes.fill_between(x, y - 2 * error, y + 2 * error, color=line.get_color(), alpha=0.25, lw=0)


def _save(results: BanditResults | StreamResults, figure: Any, plot: Path) -> None:
    for name, table in _tables(results).items():
        write_csv([table], text := io.StringIO())
        replace(results.out / f"{name}.csv", partial(_put, text.getvalue().encode()))
    title = figure.suptitle(textwrap.fill(one_line(results.basis), 100), fontsize="medium")
    for words in [title, *figure.legend(loc="outside right center").get_texts()]:
        words.set_parse_math(False)  # a $ in a name stays a $
    replace(plot, partial(figure.savefig, format="png", dpi=110))


def _put(content: bytes, file: Any) -> None:
    file.write(content)
