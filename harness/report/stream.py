"""A stream's outcomes as metrics: over the whole stream, and over time."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from harness.evaluation.confusion import ON_PRECISION, ON_RATES, Confusion
from harness.evaluation.sample import LARGEST_DROP
from harness.methods.registry import StoredMethod
from harness.report.layout import Grid
from harness.studies.stream.experiment import Replayed

METRICS = ("precision", "recall", "f1", "reward")
_LINE = ["policy", "mode"]
_SPANS = 5


@dataclass(frozen=True)
class StreamResults:
    summary: pd.DataFrame  # a line for each policy and mode: means over seeds, and their errors
    spans: pd.DataFrame  # the same for each fifth of the periods
    periods: pd.DataFrame  # a line for each policy, mode, seed and period
    trailing: pd.DataFrame  # means over seeds, of the fifth of the periods that ends with each
    synthetic: pd.DataFrame
    failed: dict[str, str]
    basis: str
    drift_begins: int | None
    out: Path


def summarise_stream(replayed: Replayed) -> StreamResults:
    outcomes = replayed.outcomes

    def measured(*by: str) -> pd.DataFrame:
        sums = outcomes.groupby([*_LINE, "seed", *by], sort=False).sum(numeric_only=True)
        return _with_metrics(sums, replayed.alarm_weight)

    whole = measured()
    frozen = whole["reward"][whole.index.get_level_values("mode") == "frozen"].droplevel("mode")
    whole["gain"] = whole["reward"] - frozen.reindex(whole.droplevel("mode").index).to_numpy()
    summary = _over_seeds(whole[[*METRICS, "gain"]], _LINE)
    summary["synthetic_rows"] = whole.groupby(_LINE, sort=False)["synthetic_rows"].max().to_numpy()
    flags, passes = whole["caught"] + whole["false_alarm"], whole["missed"] + whole["passed"]
    idle = ((flags == 0) | (passes == 0)).groupby(_LINE, sort=False).sum()
    summary["note"] = [
        "; ".join(
            replayed.notes[policy] + [f"one action for every row in {seeds} seeds"] * bool(seeds)
        )
        for (policy, _), seeds in zip(idle.index, idle, strict=True)
    ]
    periods = measured("period").reset_index()
    window = max(1, periods["period"].max() // _SPANS)
    by_seed = periods.set_index([*_LINE, "seed", "period"]).groupby([*_LINE, "seed"], sort=False)
    recent = by_seed.transform(lambda own: own.rolling(window, min_periods=1).sum().round(9))
    trailing = _with_metrics(recent, replayed.alarm_weight)[list(METRICS)]
    span = outcomes["period"].groupby((outcomes["period"] - 1) * _SPANS // outcomes["period"].max())
    outcomes = outcomes.assign(first=span.transform("min"), last=span.transform("max"))
    spans = _over_seeds(measured("first", "last")[list(METRICS)], [*_LINE, "first", "last"])
    return StreamResults(
        summary,
        spans,
        periods,
        _over_seeds(trailing, [*_LINE, "period"]),
        replayed.synthetic,
        replayed.failed,
        f"{replayed.basis} Means of {outcomes['seed'].nunique()} seeds.",
        replayed.drift_begins,
        replayed.out,
    )


def arrange_stream(results: StreamResults) -> Iterator[Grid]:
    def figure(value: float, error: float = np.nan) -> str:
        spread = f" ± {error:.3f}" if error > 0 else ""
        return "-" if np.isnan(value) else f"{value:.3f}{spread}"

    spans = results.spans
    heads = [
        f"periods {a} to {b}" if a < b else f"period {a}"
        for a, b in spans[["first", "last"]].drop_duplicates().values
    ]
    for metric in METRICS:
        lines = spans.groupby(_LINE, sort=False)[metric]
        body = [[*map(str, line), *map(figure, values)] for line, values in lines]
        yield Grid(f"{metric} over time", [*_LINE, *heads], body, 2, [])
    totals = results.summary.to_dict("records")
    body = [
        [
            line["policy"],
            line["mode"],
            *(figure(line[m], line[f"{m}_error"]) for m in METRICS),
            "" if line["mode"] == "frozen" else figure(line["gain"], line["gain_error"]),
        ]
        for line in totals
    ]
    notes = [results.basis, "± is the standard error over seeds. Reward is for each row."]
    if spans[list(METRICS)].isna().any(axis=None):
        notes.append("A dash: no fraud or no flag there, or too few sampled legitimate rows.")
    notes += [
        f"{line['policy']}, {line['mode']}: {line['note']}"
        for line in totals
        if line["note"] and not StoredMethod(line["policy"].split()[0]).is_baseline
    ]
    notes += [f"{name} failed: {reason}" for name, reason in results.failed.items()]
    yield Grid("The whole stream", [*_LINE, *METRICS, "reward over frozen"], body, 2, notes)


def _with_metrics(sums: pd.DataFrame, alarm_weight: float) -> pd.DataFrame:
    counts = Confusion(*(sums[name].to_numpy() for name in Confusion._fields))
    precision, frauds = ON_PRECISION["precision"], counts.caught + counts.missed > 0
    one_more = counts._replace(false_alarm=counts.false_alarm + alarm_weight)
    supported = precision(counts) - precision(one_more) <= LARGEST_DROP
    flags = counts.caught + counts.false_alarm > 0
    return sums.assign(
        precision=np.where(supported & flags, precision(counts), np.nan),
        recall=np.where(frauds, ON_RATES["recall"](counts), np.nan),
        f1=np.where(supported & (frauds | flags), counts.f(1), np.nan),
        reward=sums["total_reward"] / sum(counts),
    )


def _over_seeds(values: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Missing where any seed lacks a figure, since the others would be a biased choice."""
    groups = values.groupby(by, sort=False)
    errors = groups.sem(skipna=False).add_suffix("_error")
    return groups.mean(skipna=False).join(errors).reset_index()
