"""The report's opening sentences, which rest on paired tests of one task's ROC-AUCs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pandas as pd

from harness.evaluation.measured import Measurement
from harness.evaluation.result_rows import field_text
from harness.evaluation.verdicts import compare_with_reference, result_title
from harness.report.layout import shots_order

_MAX_NAMED = 2  # Beyond this many methods, a sentence gives their number instead of their names.
_METRIC = "roc_auc"
_FAMILY_OUTCOMES = {  # By the family that wins.
    "llm": "the best prompted LLM is significantly better than every tree model",
    "trees": "the best tree model is significantly better than every prompted LLM",
    None: "there is no clear winner between tree models and prompted LLMs: the leader is not"
    " significantly better than every model of the other kind",
}


def findings(records: pd.DataFrame, measurements: list[Measurement]) -> list[str]:
    """Return the sentences that summarise the results of one task."""
    auc_records = records[(records["status"] == "ok") & (records["metric"] == _METRIC)]
    leaks = measurements[0].result.test.record.leaks
    trees_and_llms = [
        measurement
        for measurement in measurements
        if _family(measurement) in ("trees", "llm") and measurement.estimate(_METRIC).status == "ok"
    ]
    llms = [measurement for measurement in trees_and_llms if _family(measurement) == "llm"]
    return [
        *(f"These results may be too optimistic. There is a {leak}." for leak in leaks),
        *_leader_sentences(auc_records),
        *_family_sentences(trees_and_llms),
        *_template_sentences(llms),
    ]


def _leader_sentences(auc_records: pd.DataFrame) -> Iterator[str]:
    """Yield a sentence for each shot count, from the same verdicts that the table shows."""
    for shots in sorted(auc_records["shots"].unique(), key=shots_order):
        records = auc_records[auc_records["shots"] == shots].to_dict("records")
        records.sort(key=lambda record: (record["verdict"] != "best", -record["value"]))
        leader, *others = records
        tied = [result_title(record) for record in others if record["verdict"] != "behind"]
        verb = "ranks first with" if others else "has"
        text = f"With {_labelled_rows([shots])}, {result_title(leader)} {verb} a ROC-AUC of"
        text += f" {leader['value']:.3f}"
        if leader["low"] <= 0.5:
            text += ", which is not significantly above chance"
        if len(tied) == len(others) > 1:
            text += "; no other method is significantly worse"
        elif len(tied) > _MAX_NAMED:
            text += f"; {len(tied)} of the {len(others)} other methods are not significantly worse"
        elif tied:
            text += f"; its lead over {_join_with_and(tied)} is not statistically significant"
        elif others:
            text += "; every other method is significantly worse"
        yield f"{text}."


def _family_sentences(measurements: list[Measurement]) -> Iterator[str]:
    for winner, shot_counts in _winners(measurements, _family).items():
        yield f"With {_labelled_rows(shot_counts)}, {_FAMILY_OUTCOMES[winner]}."


def _template_sentences(measurements: list[Measurement]) -> Iterator[str]:
    """Templates are compared only between results with the same model and settings."""
    by_setup: dict[str, list[Measurement]] = {}
    for measurement in measurements:
        names = measurement.result.names
        setup = f"{field_text(names['model'])} {field_text(names['variant'])}".strip()
        by_setup.setdefault(setup, []).append(measurement)
    for setup, group in by_setup.items():
        subject = f"The best template for {setup}" if len(by_setup) > 1 else "The best template"
        winners = _winners(group, _template)
        for winner, shot_counts in winners.items():
            if winner is None:
                outcome = "undecided: none is significantly better than all the others"
            else:
                outcome = f"{winner}: every other template is significantly worse"
            yield f"{subject} with {_labelled_rows(shot_counts)} is {outcome}."
        if winners:
            compared = [shots for shot_counts in winners.values() for shots in shot_counts]
            yield _prompt_length_sentence(group, max(compared, key=shots_order))


def _prompt_length_sentence(measurements: list[Measurement], shots: Any) -> str:
    lengths = []
    for measurement in _with_shots(measurements, shots):
        tokens = measurement.estimate("tokens_per_row").value
        lengths.append(f"{tokens:,.0f} tokens for {_template(measurement)}")
    return f"With {_labelled_rows([shots])}, the mean prompt length is {_join_with_and(lengths)}."


def _winners(
    measurements: list[Measurement], group_of: Callable[[Measurement], str]
) -> dict[str | None, list[Any]]:
    """Return the shot counts at which each group wins. Those without a winner are under None.

    A group wins if its best result is significantly better than every result of the other groups.
    """
    winners: dict[str | None, list[Any]] = {}
    shot_counts = {measurement.result.names["shots"] for measurement in measurements}
    for shots in sorted(shot_counts, key=shots_order):
        rivals = _with_shots(measurements, shots)
        if len(set(map(group_of, rivals))) < 2:
            continue
        leader = max(rivals, key=lambda rival: rival.estimate(_METRIC).value or 0)
        # The leader's group is tested too, because the correction must count every candidate.
        others = [rival for rival in rivals if rival is not leader]
        comparisons = compare_with_reference(others, leader, _METRIC)
        wins = all(
            comparison.verdict == "behind"
            for other, comparison in zip(others, comparisons, strict=True)
            if group_of(other) != group_of(leader)
        )
        winners.setdefault(group_of(leader) if wins else None, []).append(shots)
    return winners


def _with_shots(measurements: list[Measurement], shots: Any) -> list[Measurement]:
    return [each for each in measurements if each.result.names["shots"] == shots]


def _family(measurement: Measurement) -> str:
    return measurement.result.method.family


def _template(measurement: Measurement) -> str:
    return field_text(measurement.result.names["template"])


def _labelled_rows(shot_counts: Sequence[Any]) -> str:
    counts = [str(shots) for shots in shot_counts]
    return "no labelled rows" if counts == ["0"] else f"{_join_with_and(counts)} labelled rows"


def _join_with_and(items: list[str]) -> str:
    *rest, last = items
    return f"{', '.join(rest)} and {last}" if rest else last
