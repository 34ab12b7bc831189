"""The metrics of a replayed stream, both overall and over time."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from harness.evaluation.confusion import PRECISION_METRICS, RATE_METRICS, Confusion
from harness.evaluation.sample import MAX_DROP
from harness.methods.registry import StoredMethod
from harness.report.layout import Grid
from harness.studies.stream.experiment import Replayed

METRICS = ("precision", "recall", "f1", "reward")
_KEY_FIELDS = ["policy", "mode"]
_SPANS = 5  # The periods are reported in this many consecutive spans.


@dataclass(frozen=True)
class StreamResults:
    """The results of `harness stream`. Each DataFrame is saved as a CSV file of the same name."""

    summary: pd.DataFrame  # Means over seeds and their standard errors, by policy and mode.
    spans: pd.DataFrame  # The same, for each fifth of the periods.
    periods: pd.DataFrame  # A row for each policy, mode, seed and period.
    trailing: pd.DataFrame  # Means over seeds, in a trailing window of a fifth of the periods.
    synthetic: pd.DataFrame
    failed: dict[str, str]
    basis: str
    drift_begins: int | None
    out: Path


def summarise_stream(replayed: Replayed) -> StreamResults:
    outcomes = replayed.outcomes
    periods = _metrics_by(outcomes, ["period"], replayed.alarm_weight).reset_index()
    return StreamResults(
        summary=_overall_summary(replayed),
        spans=_span_summary(outcomes, replayed.alarm_weight),
        periods=periods,
        trailing=_trailing_summary(periods, replayed.alarm_weight),
        synthetic=replayed.synthetic,
        failed=replayed.failed,
        basis=f"{replayed.basis} Values are means over {outcomes['seed'].nunique()} seeds.",
        drift_begins=replayed.drift_begins,
        out=replayed.out,
    )


def arrange_stream(results: StreamResults) -> Iterator[Grid]:
    """Yield a table over time for each metric, and then one for the whole stream."""
    spans = results.spans
    span_headings = [
        f"periods {first} to {last}" if first < last else f"period {first}"
        for first, last in spans[["first", "last"]].drop_duplicates().values
    ]
    for metric in METRICS:
        groups = spans.groupby(_KEY_FIELDS, sort=False)[metric]
        body = [[*map(str, key), *map(_format_mean, values)] for key, values in groups]
        yield Grid(f"{metric} over time", [*_KEY_FIELDS, *span_headings], body, 2, [])

    body = []
    notes = [results.basis, "± is the standard error over seeds. Reward is the mean per row."]
    if spans[list(METRICS)].isna().any(axis=None):
        notes.append(
            "A dash means that there were no frauds, no flagged rows or too few sampled legitimate"
            " rows to compute the metric."
        )
    for record in results.summary.to_dict("records"):
        policy = record["policy"]
        mode = record["mode"]
        means = [_format_mean(record[metric], record[f"{metric}_error"]) for metric in METRICS]
        gain = "" if mode == "frozen" else _format_mean(record["gain"], record["gain_error"])
        body.append([policy, mode, *means, gain])
        if record["note"] and not StoredMethod(policy.split()[0]).is_baseline:
            notes.append(f"{policy}, {mode}: {record['note']}")
    notes += [f"{name} failed: {reason}" for name, reason in results.failed.items()]
    header = [*_KEY_FIELDS, *METRICS, "gain in reward over frozen"]
    yield Grid("The whole stream", header, body, 2, notes)


def _format_mean(mean: float, standard_error: float = np.nan) -> str:
    if np.isnan(mean):
        return "-"
    return f"{mean:.3f} ± {standard_error:.3f}" if standard_error > 0 else f"{mean:.3f}"


def _overall_summary(replayed: Replayed) -> pd.DataFrame:
    totals = _metrics_by(replayed.outcomes, [], replayed.alarm_weight)
    is_frozen = totals.index.get_level_values("mode") == "frozen"
    frozen_reward = totals["reward"][is_frozen].droplevel("mode")
    policy_and_seed = totals.droplevel("mode").index
    totals["gain"] = totals["reward"] - frozen_reward.reindex(policy_and_seed).to_numpy()
    summary = _mean_over_seeds(totals[[*METRICS, "gain"]], _KEY_FIELDS)
    synthetic_rows = totals.groupby(_KEY_FIELDS, sort=False)["synthetic_rows"].max()
    summary["synthetic_rows"] = synthetic_rows.to_numpy()

    flagged = totals["caught"] + totals["false_alarm"]
    passed = totals["missed"] + totals["passed"]
    one_action_seeds = ((flagged == 0) | (passed == 0)).groupby(_KEY_FIELDS, sort=False).sum()
    notes = []
    for (policy, _), seeds in zip(one_action_seeds.index, one_action_seeds, strict=True):
        policy_notes = list(replayed.notes[policy])
        if seeds:
            policy_notes.append(f"takes one action for every row in {seeds} seeds")
        notes.append("; ".join(policy_notes))
    summary["note"] = notes
    return summary


def _span_summary(outcomes: pd.DataFrame, alarm_weight: float) -> pd.DataFrame:
    period = outcomes["period"]
    spans = period.groupby((period - 1) * _SPANS // period.max())
    outcomes = outcomes.assign(first=spans.transform("min"), last=spans.transform("max"))
    metrics = _metrics_by(outcomes, ["first", "last"], alarm_weight)[list(METRICS)]
    return _mean_over_seeds(metrics, [*_KEY_FIELDS, "first", "last"])


def _trailing_summary(periods: pd.DataFrame, alarm_weight: float) -> pd.DataFrame:
    window = max(1, periods["period"].max() // _SPANS)
    run_fields = [*_KEY_FIELDS, "seed"]
    runs = periods.set_index([*run_fields, "period"]).groupby(run_fields, sort=False)
    sums = runs.transform(lambda values: values.rolling(window, min_periods=1).sum().round(9))
    metrics = _with_metrics(sums, alarm_weight)[list(METRICS)]
    return _mean_over_seeds(metrics, [*_KEY_FIELDS, "period"])


def _metrics_by(outcomes: pd.DataFrame, fields: list[str], alarm_weight: float) -> pd.DataFrame:
    """Sum the outcomes by policy, mode, seed and `fields`, and add their metrics."""
    sums = outcomes.groupby([*_KEY_FIELDS, "seed", *fields], sort=False).sum(numeric_only=True)
    return _with_metrics(sums, alarm_weight)


def _with_metrics(sums: pd.DataFrame, alarm_weight: float) -> pd.DataFrame:
    """Add the metrics, which are NaN where they are undefined or rest on too few sampled rows."""
    counts = Confusion(*(sums[name].to_numpy() for name in Confusion._fields))
    precision = PRECISION_METRICS["precision"]
    one_more_alarm = counts._replace(false_alarm=counts.false_alarm + alarm_weight)
    has_enough_rows = precision(counts) - precision(one_more_alarm) <= MAX_DROP
    has_frauds = counts.caught + counts.missed > 0
    has_flags = counts.caught + counts.false_alarm > 0
    return sums.assign(
        precision=np.where(has_enough_rows & has_flags, precision(counts), np.nan),
        recall=np.where(has_frauds, RATE_METRICS["recall"](counts), np.nan),
        f1=np.where(has_enough_rows & (has_frauds | has_flags), counts.f_beta(1), np.nan),
        reward=sums["total_reward"] / sum(counts),
    )


def _mean_over_seeds(values: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """A mean is missing if any seed's value is, because the other seeds are a biased sample."""
    groups = values.groupby(by, sort=False)
    errors = groups.sem(skipna=False).add_suffix("_error")
    return groups.mean(skipna=False).join(errors).reset_index()
