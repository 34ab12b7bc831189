"""Verdicts from paired tests between the results of one task and shot count, and mean ranks."""

import math
from typing import Any, NamedTuple

import pandas as pd

from harness.errors import InputError, suggest
from harness.evaluation.catalogue import LOWER_IS_BETTER
from harness.evaluation.intervals import Estimate, not_applicable
from harness.evaluation.measured import Measurement, describe_sizes, join_notes
from harness.evaluation.paired import Difference
from harness.evaluation.result_rows import field_text
from harness.store.records import NAMES

_VERDICT_BY_SIGN = {1: "ahead", 0: "tied", -1: "behind"}


class Comparison(NamedTuple):
    estimate: Estimate
    verdict: str | None  # "best", "tied", "behind" or "ahead", or None if no test was possible.


def compare_with_best(measurements: list[Measurement], metric: str) -> list[Comparison]:
    """Find the best result, and call another "behind" only if it is significantly worse.

    The Bonferroni correction counts every pair, because any result could have come first. Results
    with more test rows or seeds are compared among themselves first, so that a small result cannot
    hide a difference between them.
    """
    estimates = [measurement.estimate(metric) for measurement in measurements]
    direction = _direction(metric)
    # For each result that can be tested, by index: its numbers of test rows and of seeds.
    sample_sizes = {
        index: (sum(measurement.sizes), len(measurement.result.finished))
        for index, measurement in enumerate(measurements)
        if _can_be_tested(estimates[index])
    }
    verdicts: dict[int, str] = {}
    best = None
    for tier in sorted(set(sample_sizes.values()), reverse=True):
        included = [index for index, size in sample_sizes.items() if size >= tier]
        to_test = [index for index, size in sample_sizes.items() if size == tier]
        challenger = max(to_test, key=lambda index: direction * (estimates[index].value or 0))
        lead = None if best is None else measurements[challenger].minus(measurements[best], metric)
        if best is None or (lead and direction * lead.value > 0):
            best = challenger
            to_test = included
        pairs = math.comb(len(included), 2)
        for index in to_test:
            if index == best or verdicts.get(index) == "behind":
                continue
            measurement = measurements[index]
            if gap := measurement.minus(measurements[best], metric):
                verdicts[index] = _verdict(measurement, measurements[best], metric, gap, pairs)
                verdicts[best] = "best"
            elif verdicts.get(index) == "best":
                del verdicts[index]
    return [Comparison(estimate, verdicts.get(index)) for index, estimate in enumerate(estimates)]


def _verdict(
    measurement: Measurement, best: Measurement, metric: str, gap: Difference, comparisons: int
) -> str:
    has_same_rows = measurement.sizes == best.sizes
    if has_same_rows and measurement.estimate(metric).value == best.estimate(metric).value:
        return "best"
    return "behind" if _direction(metric) * gap.sign(comparisons) < 0 else "tied"


def compare_with_reference(
    measurements: list[Measurement], reference: Measurement | None, metric: str
) -> list[Comparison]:
    """Return each result's paired difference from `reference`.

    The intervals are uncorrected. The verdicts are corrected for the number of results.
    """
    if reference is None or not _can_be_tested(reference.estimate(metric)):
        estimate = not_applicable("the reference method has no value that can be tested against")
        return [Comparison(estimate, None) for _ in measurements]
    estimates = [measurement.estimate(metric) for measurement in measurements]
    row_counts = [
        sum(measurement.sizes)
        for measurement, estimate in zip(measurements, estimates, strict=True)
        if estimate.status == "ok"
    ]
    comparisons = []
    for measurement, estimate in zip(measurements, estimates, strict=True):
        shared = min(measurement.sizes, reference.sizes, key=sum)
        note = estimate.note
        if estimate.status != "ok":
            comparisons.append(Comparison(estimate._replace(value=None, low=None, high=None), None))
        elif gap := measurement.minus(reference, metric):
            tests = sum(rows >= sum(shared) for rows in row_counts)
            verdict = _VERDICT_BY_SIGN[_direction(metric) * gap.sign(tests)]
            if shared != measurement.sizes:
                note = join_notes(note, f"compared on the {describe_sizes(shared)} that both have")
            comparisons.append(Comparison(Estimate(gap.value, *gap.interval(), note=note), verdict))
        else:
            note = join_notes(note, "the two results share too few rows or seeds for a paired test")
            comparisons.append(Comparison(not_applicable(note), None))
    return comparisons


def result_title(names: Any) -> str:
    """Return a result's method, template and settings, in the form that `--against` accepts."""
    parts = (field_text(names[key]) for key in ("method", "template", "variant"))
    return " ".join(filter(None, parts))


def match_title(candidates: list[Any], title: str) -> list[int]:
    """Return the indices of the results that a title names.

    A title is a method, optionally followed by a template, a model and settings. Among the results
    that have all of those, the ones with the fewest other settings match.
    """
    other_settings = {}
    for index, names in enumerate(candidates):
        method = field_text(names["method"])
        settings = field_text(names["variant"]).split()
        if title == method or title.startswith(f"{method} "):
            qualifiers = set(title.removeprefix(method).split())
            if qualifiers <= {field_text(names["template"]), field_text(names["model"]), *settings}:
                other_settings[index] = len(set(settings) - qualifiers)
    fewest = min(other_settings.values(), default=0)
    return [index for index, count in other_settings.items() if count == fewest]


def find_references(measurements: list[Measurement], title: str) -> dict[Any, Measurement]:
    """Return the result that `--against` names, for each shot count."""
    names = [measurement.result.names for measurement in measurements]
    matches = match_title(names, title)
    if not matches:
        titles = dict.fromkeys(map(result_title, names))
        raise InputError(
            f"{names[0]['task']} has no result '{title}' to compare with. {suggest(title, titles)}"
        )
    by_shots = {names[index]["shots"]: measurements[index] for index in matches}
    if len(by_shots) < len(matches):
        raise InputError(
            f"'{title}' matches several results. Add a template, model or setting, as in"
            f" --against '{result_title(names[matches[0]])}'."
        )
    return by_shots


def ranks_across_tasks(records: pd.DataFrame) -> pd.DataFrame:
    """Return each result's mean rank, among the results that have a verdict on every task."""
    fields = [*NAMES[1:], "metric"]
    ranked = records[(records["status"] == "ok") & records["verdict"].notna()]
    task_counts = ranked.groupby(fields, dropna=False, sort=False)["task"].transform("size")
    ranked = ranked[task_counts == records["task"].nunique()]
    loss = -ranked["value"] * ranked["metric"].map(_direction).astype(float)  # Lower is better.
    contests = [ranked[name] for name in ("task", "shots", "metric")]
    ranked = ranked.assign(
        rank=loss.groupby(contests, sort=False).rank(),
        best_or_tied=ranked["verdict"] != "behind",
    )
    summary = ranked.groupby(fields, dropna=False, sort=False).agg(
        mean_rank=("rank", "mean"), best_or_tied=("best_or_tied", "sum"), tasks=("task", "size")
    )
    return summary.reset_index()


def _can_be_tested(estimate: Estimate) -> bool:
    return estimate.status == "ok" and estimate.sources is not None


def _direction(metric: str) -> int:
    return -1 if metric in LOWER_IS_BETTER else 1
