"""The metrics, per-row scores and training curves of result rows, as DataFrames."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from harness.config.results import ReviewOptions
from harness.errors import InputError
from harness.evaluation.catalogue import METRICS, check_metrics
from harness.evaluation.measured import Measurement, describe_basis, join_notes
from harness.evaluation.result_rows import ResultRow
from harness.evaluation.verdicts import (
    Comparison,
    compare_with_best,
    compare_with_reference,
    find_references,
)
from harness.store.records import NAMES

SCORE_FIELDS = (*NAMES, "seed", "row", "label", "weight", "score", "decision", "probability")


def measure_by_task(
    results: list[ResultRow], review: ReviewOptions
) -> Iterator[tuple[str, str, list[Measurement]]]:
    """Yield each task's name, the basis of its result with the most test rows, and its results."""
    for task in dict.fromkeys(result.names["task"] for result in results):
        task_results = [result for result in results if result.names["task"] == task]
        largest = max(task_results, key=lambda result: (bool(result.finished), sum(result.sizes)))
        measurements = [Measurement(result, result.sizes, review) for result in task_results]
        yield task, describe_basis(largest), measurements


def summarise(
    results: list[ResultRow],
    metrics: Sequence[str] = METRICS,
    against: str | None = None,
    review: ReviewOptions | None = None,
) -> pd.DataFrame:
    """Return a record for each result and metric, with its confidence interval and verdict.

    With `against`, the values are paired differences from that method. `attrs["basis"]` describes
    each task's test rows, and each record's note begins with a description of that result's.
    """
    check_metrics(metrics)
    records = {}
    bases = {}
    for task, basis, measurements in measure_by_task(results, review or ReviewOptions()):
        bases[task] = basis
        references = find_references(measurements, against) if against else {}
        for shots in dict.fromkeys(each.result.names["shots"] for each in measurements):
            reference = references.get(shots)
            # These are copies, so that only one shot count's scores stay in memory at a time.
            rivals = [
                replace(measurement)
                for measurement in measurements
                if measurement.result.names["shots"] == shots and measurement is not reference
            ]
            for metric in metrics:
                if against:
                    comparisons = compare_with_reference(rivals, reference, metric)
                else:
                    comparisons = compare_with_best(rivals, metric)
                for measurement, comparison in zip(rivals, comparisons, strict=True):
                    result = measurement.result
                    records[id(result), metric] = _record(result, metric, comparison, basis)
    if not records:
        raise InputError(f"There is no other result to compare with '{against}'.")
    order = (
        (id(result), metric)
        for task in bases
        for result in results
        if result.names["task"] == task
        for metric in metrics
    )
    frame = pd.DataFrame([records[key] for key in order if key in records])
    frame = frame.astype(dict.fromkeys(("value", "low", "high"), "float64") | {"verdict": "str"})
    frame.attrs |= {"basis": bases, "against": against}
    return frame


def _record(
    result: ResultRow, metric: str, comparison: Comparison, task_basis: str
) -> dict[str, Any]:
    estimate = comparison.estimate
    basis = describe_basis(result) if result.finished else task_basis
    return result.names | {
        "metric": metric,
        "value": estimate.value,
        "low": estimate.low,
        "high": estimate.high,
        "seeds": len(result.finished),
        "status": estimate.status,
        "note": join_notes(basis, estimate.note),
        "verdict": comparison.verdict,
    }


def row_scores(results: list[ResultRow]) -> Iterator[pd.DataFrame]:
    """Yield a DataFrame for each finished cell, with all the test rows that it scored."""
    if not any(result.finished for result in results):
        yield pd.DataFrame(columns=SCORE_FIELDS)
    for result in results:
        for seed, cell in result.cells.items():
            if seed not in result.finished:
                continue
            sizes = cell.record.test_rows
            scores = result.scores(cell, sizes).assign(
                label=np.repeat([0, 1], sizes),
                weight=result.test.record.weights(sizes).repeat(sizes),
            )
            if cell.fit.decides:
                scores["probability"] = np.nan
            scores = scores.astype({"decision": int}).sort_index().reset_index()
            yield scores.assign(**result.names, seed=seed)[list(SCORE_FIELDS)]


def training_curves(results: list[ResultRow]) -> pd.DataFrame:
    """Return a record for each point of each cell's training curves."""
    frames = [
        pd.DataFrame(result.names | {"seed": seed} | cell.fit.curves)
        for result in results
        for seed, cell in result.cells.items()
        if cell.fit.curves
    ]
    if not frames:
        raise InputError(
            "None of these results has training curves. Only agents and graph networks record them."
        )
    return pd.concat(frames, ignore_index=True)
