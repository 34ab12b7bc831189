"""The report's opening sentences, computed from one task's ROC-AUCs."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from harness.experiment.request import TREES
from harness.report.layout import shots_order
from harness.report.verdicts import title_of

_MOST_NAMED = 2


def findings(records: pd.DataFrame, leaks: list[str]) -> list[str]:
    figures = records[records["status"] == "ok"]
    areas = figures[figures["metric"] == "roc_auc"]
    tokens = figures[figures["metric"] == "tokens_per_row"]
    return [
        *(f"Take these figures with care. There is a {leak}." for leak in leaks),
        *_winners(areas),
        *_trees_and_llm(areas),
        *_templates(areas[areas["method"] == "llm"], tokens[tokens["method"] == "llm"]),
    ]


def _columns(areas: pd.DataFrame) -> Iterator[tuple[Any, pd.DataFrame]]:
    for shots in sorted(areas["shots"].unique(), key=shots_order):
        yield (
            shots,
            areas[areas["shots"] == shots].sort_values("value", ascending=False, kind="stable"),
        )


def _winners(areas: pd.DataFrame) -> Iterator[str]:
    for shots, column in _columns(areas):
        best, others = column.iloc[0], column[1:]
        tied = [title_of(own) for own in others[others["verdict"] != "behind"].to_dict("records")]
        verb = "leads with" if len(others) else "has"
        text = f"With {_labels(shots)}, {title_of(best)} {verb} a ROC-AUC of {best['value']:.3f}"
        if best["low"] <= 0.5:
            text += ", which is not surely above chance"
        if len(tied) == len(others) > 1:
            text += f"; none of the {len(others)} others can be told from it"
        elif len(tied) > _MOST_NAMED:
            text += f"; {len(tied)} of the {len(others)} others cannot be told from it"
        elif tied:
            text += f"; {' and '.join(tied)} cannot be told from it"
        elif len(others):
            text += ", surely ahead of the rest"
        yield f"{text}."


def _trees_and_llm(areas: pd.DataFrame) -> Iterator[str]:
    leads = {}
    for shots, column in _columns(areas):
        trees, llm = (column[column["method"].isin(own)]["value"] for own in (TREES, ["llm"]))
        if len(trees) and len(llm):
            leads[shots] = trees.max() >= llm.max()
    if not leads:
        return
    counts = list(leads)
    behind = [shots for shots, tree in leads.items() if not tree]
    if not behind:
        yield f"The best tree is at or above the prompted LLM from {_labels(counts[0])} on."
    elif behind[-1] == counts[-1]:
        yield f"The trees have not overtaken the prompted LLM by {_labels(counts[-1])}."
    else:
        after = counts[counts.index(behind[-1]) + 1]
        again = ", having also led at fewer" * any(leads[k] for k in counts[: counts.index(after)])
        span = f"between {behind[-1]} and {_labels(after)}"
        yield f"The trees overtake the prompted LLM {span}{again}."


def _templates(areas: pd.DataFrame, tokens: pd.DataFrame) -> Iterator[str]:
    if areas["template"].nunique() < 2:
        return
    by_shots = areas.astype({"shots": str}).pivot_table("value", "shots", "template").dropna()
    if by_shots.empty:
        return
    means, most = by_shots.mean().sort_values(ascending=False), max(by_shots.index, key=shots_order)
    costs = tokens[tokens["shots"].astype(str) == most].groupby("template")["value"].mean()
    (best, *others) = means.index
    rest = "; ".join(f"{name} has {means[name]:.3f} and {costs[name]:,.0f}" for name in others)
    yield (
        f"The best template over all shot counts is {best}, with a mean ROC-AUC of"
        f" {means[best]:.3f} and prompts of {costs[best]:,.0f} tokens at {_labels(most)} ({rest})."
    )


def _labels(shots: Any) -> str:
    return "no labels" if str(shots) == "0" else f"{shots} labels"
