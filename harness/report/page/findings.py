"""The report's opening sentences. Each rests on paired comparisons of one task's ROC-AUCs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pandas as pd

from harness.evaluation.measured import Measured
from harness.evaluation.result_rows import shown
from harness.evaluation.verdicts import beside, title_of
from harness.report.layout import shots_order

_MOST_NAMED = 2
_METRIC = "roc_auc"


def findings(records: pd.DataFrame, lines: list[Measured]) -> list[str]:
    areas = records[(records["status"] == "ok") & (records["metric"] == _METRIC)]
    leaks = lines[0].line.test.record.leaks
    compared = [one for one in lines if _family(one) in ("trees", "llm")]
    compared = [one for one in compared if one.estimate(_METRIC).status == "ok"]
    return [
        *(f"Take these figures with care. There is a {leak}." for leak in leaks),
        *_leaders(areas),
        *_trees_and_llm(compared),
        *_templates([one for one in compared if _family(one) == "llm"]),
    ]


def _leaders(areas: pd.DataFrame) -> Iterator[str]:
    """From the verdicts that the table shows."""
    for shots in sorted(areas["shots"].unique(), key=shots_order):
        column = areas[areas["shots"] == shots].to_dict("records")
        first, *others = sorted(column, key=lambda one: (one["verdict"] != "best", -one["value"]))
        close = [title_of(one) for one in others if one["verdict"] != "behind"]
        verb = "ranks first with" if others else "has"
        text = f"With {_labels([shots])}, {title_of(first)} {verb} a ROC-AUC of"
        text += f" {first['value']:.3f}"
        if first["low"] <= 0.5:
            text += ", which is not significantly above chance"
        if len(close) == len(others) > 1:
            text += "; no other method is significantly worse"
        elif len(close) > _MOST_NAMED:
            text += f"; its lead over {len(close)} of the {len(others)} others is not significant"
        elif close:
            text += f"; its lead over {_listed(close)} is not significant"
        elif others:
            text += "; every other method is significantly worse"
        yield f"{text}."


def _trees_and_llm(lines: list[Measured]) -> Iterator[str]:
    for winner, shots in _winners(lines, _family).items():
        yield {
            "llm": f"With {_labels(shots)}, the prompted LLM is significantly better than every"
            " tree model.",
            "trees": f"With {_labels(shots)}, the best tree model is significantly better than the"
            " prompted LLM.",
            None: f"With {_labels(shots)}, the difference between the tree models and the prompted"
            " LLM is not significant.",
        }[winner]


def _templates(lines: list[Measured]) -> Iterator[str]:
    """Templates are compared only under one model and the same settings."""
    setups: dict[str, list[Measured]] = {}
    for one in lines:
        setup = " ".join(shown(one.line.names[key]) for key in ("model", "variant")).strip()
        setups.setdefault(setup, []).append(one)
    for setup, group in setups.items():
        subject = f"The best template for {setup}" if len(setups) > 1 else "The best template"
        winners = _winners(group, _template)
        for winner, shots in winners.items():
            if winner is None:
                outcome = "undecided: none is significantly better than all the others"
            else:
                outcome = f"{winner}: every other is significantly worse"
            yield f"{subject} with {_labels(shots)} is {outcome}."
        if winners:
            most = max((count for shots in winners.values() for count in shots), key=shots_order)
            yield _prompt_lengths(_with_shots(group, most), most)


def _prompt_lengths(column: list[Measured], shots: Any) -> str:
    lengths = [
        f"{one.estimate('tokens_per_row').value:,.0f} tokens in {_template(one)}" for one in column
    ]
    return f"With {_labels([shots])}, the mean prompt has {_listed(lengths)}."


def _winners(lines: list[Measured], side: Callable[[Measured], str]) -> dict[str | None, list[Any]]:
    """The shot counts at which each side wins; under None, those with no significant winner.

    A side wins if its leading line is significantly better than every line of the other sides.
    """
    winners: dict[str | None, list[Any]] = {}
    for shots in sorted({one.line.names["shots"] for one in lines}, key=shots_order):
        column = _with_shots(lines, shots)
        if len(set(map(side, column))) < 2:
            continue
        leader = max(column, key=lambda one: one.estimate(_METRIC).value or 0)
        # Its own side is compared too, since the correction must count all that it was picked from.
        others = [one for one in column if one is not leader]
        judged = zip(others, beside(others, leader, _METRIC), strict=True)
        wins = all(verdict == "behind" for one, (_, verdict) in judged if side(one) != side(leader))
        winners.setdefault(side(leader) if wins else None, []).append(shots)
    return winners


def _with_shots(lines: list[Measured], shots: Any) -> list[Measured]:
    return [one for one in lines if one.line.names["shots"] == shots]


def _family(measured: Measured) -> str:
    return measured.line.method.family


def _template(measured: Measured) -> str:
    return shown(measured.line.names["template"])


def _labels(shots: Sequence[Any]) -> str:
    counts = [str(count) for count in shots]
    return "no labels" if counts == ["0"] else f"{_listed(counts)} labels"


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
