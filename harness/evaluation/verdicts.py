"""Who is ahead among the lines of one task and one shot count, and across tasks."""

import math
from typing import Any

import pandas as pd

from harness.errors import InputError, suggest
from harness.evaluation.catalogue import LOWER_IS_BETTER
from harness.evaluation.intervals import Estimate
from harness.evaluation.measured import Measured, joined, rows_words
from harness.evaluation.paired import Difference
from harness.evaluation.result_rows import shown
from harness.store.records import NAMES

Judged = tuple[Estimate, str | None]  # with "best", "tied", "behind" or "ahead"


def beside_best(column: list[Measured], metric: str) -> list[Judged]:
    """A line is behind only if that is sure, allowing for every pair: any line could have led.

    Lines with more test rows or seeds are first judged among themselves, so that a small line
    cannot hide a difference between them.
    """
    estimates, direction = [own.estimate(metric) for own in column], _direction(metric)
    ranked = [at for at, own in enumerate(estimates) if own.status == "ok" and own.sources]
    verdicts: dict[int, str] = {}
    best = None
    extents = {at: (sum(column[at].sizes), len(column[at].finished)) for at in ranked}
    for extent in sorted(set(extents.values()), reverse=True):
        entered = [at for at in ranked if extents[at] >= extent]
        new = [at for at in ranked if extents[at] == extent]
        challenger = max(new, key=lambda at: direction * (estimates[at].value or 0))
        lead = None if best is None else column[challenger].less(column[best], metric)
        if best is None or (lead and direction * lead.value > 0):
            best, new = challenger, entered
        pairs = math.comb(len(entered), 2)
        for at in new:
            if at == best or verdicts.get(at) == "behind":
                continue
            if gap := column[at].less(column[best], metric):
                verdicts[at] = _verdict(column[at], column[best], metric, gap, pairs)
                verdicts[best] = "best"
            elif verdicts.get(at) == "best":
                del verdicts[at]
    return [(own, verdicts.get(at)) for at, own in enumerate(estimates)]


def _verdict(own: Measured, best: Measured, metric: str, gap: Difference, comparisons: int) -> str:
    if own.sizes == best.sizes and own.estimate(metric).value == best.estimate(metric).value:
        return "best"
    return "behind" if _direction(metric) * gap.sign(comparisons) < 0 else "tied"


def beside(column: list[Measured], other: Measured | None, metric: str) -> list[Judged]:
    """Each line less `other`. An interval is 95% by itself; a verdict allows for all of them."""
    if other is None or (base := other.estimate(metric)).status != "ok" or not base.sources:
        absent = Estimate(None, None, None, "not applicable", "no figure to compare with")
        return [(absent, None) for _ in column]
    estimates = [own.estimate(metric) for own in column]
    sizes = [
        sum(own.sizes) for own, found in zip(column, estimates, strict=True) if found.status == "ok"
    ]
    judged: list[Judged] = []
    for own, estimate in zip(column, estimates, strict=True):
        shared = min(own.sizes, other.sizes, key=sum)
        if estimate.status != "ok":
            judged.append((estimate._replace(value=None, low=None, high=None), None))
        elif gap := own.less(other, metric):
            comparisons = sum(size >= sum(shared) for size in sizes)
            verdict = ("tied", "ahead", "behind")[_direction(metric) * gap.sign(comparisons)]
            note = estimate.note
            if shared != own.sizes:
                note = joined(note, f"compared on the {rows_words(shared)} that both have")
            judged.append((Estimate(gap.value, *gap.interval(), note=note), verdict))
        else:
            note = joined(estimate.note, "the rows and seeds that both have support no figure")
            judged.append((Estimate(None, None, None, "not applicable", note), None))
    return judged


def title_of(names: Any) -> str:
    """What `named` takes, and what a plot calls a line."""
    return " ".join(filter(None, (shown(names[key]) for key in ("method", "template", "variant"))))


def named(candidates: list[Any], words: str) -> list[int]:
    """The lines with that method and any further words, and of those, the fewest other settings."""
    found = {}
    for at, names in enumerate(candidates):
        method, variant = shown(names["method"]), shown(names["variant"]).split()
        if words == method or words.startswith(f"{method} "):
            rest = set(words.removeprefix(method).split())
            if rest <= {shown(names["template"]), shown(names["model"]), *variant}:
                found[at] = len(set(variant) - rest)
    return [at for at, others in found.items() if others == min(found.values())]


def reference(lines: list[Measured], words: str) -> dict[Any, Measured]:
    """By shots."""
    chosen = [lines[at] for at in named([own.line.names for own in lines], words)]
    titles = dict.fromkeys(title_of(own.line.names) for own in chosen or lines)
    if not chosen:
        task = lines[0].line.names["task"]
        raise InputError(f"{task} has no line '{words}' to compare with. {suggest(words, titles)}")
    if len(by_shots := {own.line.names["shots"]: own for own in chosen}) < len(chosen):
        raise InputError(
            f"'{words}' is several lines. Add a template, model or setting, as in"
            f" --against '{next(iter(titles))}'."
        )
    return by_shots


def ranks_across_tasks(records: pd.DataFrame) -> pd.DataFrame:
    """Each line's mean rank, among the lines that have a figure on every task."""
    line, tasks = [*NAMES[1:], "metric"], records["task"].nunique()
    ranked = records[(records["status"] == "ok") & records["verdict"].notna()]
    by_line = ranked.groupby(line, dropna=False, sort=False)
    ranked = ranked[by_line["task"].transform("size") == tasks]
    worse = -ranked["value"] * ranked["metric"].map(_direction).astype(float)
    ranked = ranked.assign(
        rank=worse.groupby(
            [ranked[name] for name in ("task", "shots", "metric")], sort=False
        ).rank(),
        leading=ranked["verdict"] != "behind",
    )
    sums = {
        "mean_rank": ("rank", "mean"),
        "best_or_tied": ("leading", "sum"),
        "tasks": ("task", "size"),
    }
    return ranked.groupby(line, dropna=False, sort=False).agg(**sums).reset_index()


def _direction(metric: str) -> int:
    return -1 if metric in LOWER_IS_BETTER else 1
