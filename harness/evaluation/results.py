"""The metrics and the per-row scores of a table's lines, as DataFrames."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from harness.config.results import ReviewOptions
from harness.errors import InputError
from harness.evaluation.catalogue import METRICS, check_metrics
from harness.evaluation.measured import Measured, basis_of, joined
from harness.evaluation.result_rows import ResultRow
from harness.evaluation.verdicts import beside, beside_best, reference
from harness.store.records import NAMES

SCORE_FIELDS = (*NAMES, "seed", "row", "label", "weight", "score", "decision", "probability")


def by_task(
    lines: list[ResultRow], operating: ReviewOptions
) -> Iterator[tuple[str, str, list[Measured]]]:
    """Each task, a description of the most test rows that a line of it has, and its lines."""
    for task in dict.fromkeys(line.names["task"] for line in lines):
        own = [
            Measured(line, line.sizes, operating) for line in lines if line.names["task"] == task
        ]
        largest = max(own, key=lambda one: (bool(one.finished), sum(one.sizes)))
        yield task, basis_of(largest.line), own


def summarise(
    lines: list[ResultRow],
    metrics: Sequence[str] = METRICS,
    against: str | None = None,
    operating: ReviewOptions | None = None,
) -> pd.DataFrame:
    """A record for each line and metric. With `against`, of its difference from that method.

    `attrs["basis"]` describes each task's test rows; each record's note begins with its own.
    """
    check_metrics(metrics)
    records, bases = {}, {}
    for task, basis, own in by_task(lines, operating or ReviewOptions()):
        bases[task], others = basis, reference(own, against) if against else {}
        for shots in dict.fromkeys(one.line.names["shots"] for one in own):
            other = others.get(shots)
            # Copies, so that only one column's scores are in memory at a time.
            column = [
                replace(one) for one in own if one.line.names["shots"] == shots and one is not other
            ]
            for metric in metrics:
                judged = beside(column, other, metric) if against else beside_best(column, metric)
                for one, ((value, low, high, status, note, *_), verdict) in zip(
                    column, judged, strict=True
                ):
                    records[id(one.line), metric] = (
                        one.line.names
                        | {"metric": metric, "value": value, "low": low, "high": high}
                        | {"seeds": len(one.finished), "status": status}
                        | {
                            "note": joined(basis_of(one.line) if one.finished else basis, note),
                            "verdict": verdict,
                        }
                    )
    if not records:
        raise InputError(f"There is no line to compare with '{against}'.")
    order = (
        (id(line), metric)
        for task in bases
        for line in lines
        if line.names["task"] == task
        for metric in metrics
    )
    frame = pd.DataFrame([records[key] for key in order if key in records])
    frame = frame.astype(dict.fromkeys(("value", "low", "high"), "float64") | {"verdict": "str"})
    frame.attrs |= {"basis": bases, "against": against}
    return frame


def row_scores(lines: list[ResultRow]) -> Iterator[pd.DataFrame]:
    """A frame for each finished cell, with all of its rows."""
    if not any(cell.finished for line in lines for cell in line.cells.values()):
        yield pd.DataFrame(columns=SCORE_FIELDS)
    for line in lines:
        for seed, cell in line.cells.items():
            if cell.finished:
                sizes = cell.entry.test_rows
                scores = cell.scores(sizes).assign(
                    label=np.repeat([0, 1], sizes),
                    weight=line.test.record.weights(sizes).repeat(sizes),
                )
                if cell.fit.decides:
                    scores["probability"] = np.nan
                scores = scores.astype({"decision": int}).sort_index().reset_index()
                yield scores.assign(**line.names, seed=seed)[list(SCORE_FIELDS)]


def training_curves(lines: list[ResultRow]) -> pd.DataFrame:
    """A record for each point that a cell noted while it trained."""
    frames = [
        pd.DataFrame(line.names | {"seed": seed} | cell.fit.curves)
        for line in lines
        for seed, cell in line.cells.items()
        if cell.fit.curves
    ]
    if not frames:
        raise InputError(
            "None of these cells has training curves. Agents and graph networks record them."
        )
    return pd.concat(frames, ignore_index=True)
