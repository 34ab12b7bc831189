"""The only sections of the report that show rows: example prompts and the worst mistakes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from harness.evaluation.measured import Measurement
from harness.evaluation.result_rows import ResultRow
from harness.evaluation.verdicts import result_title
from harness.prompts.cells import describe_columns, to_rows
from harness.report.layout import Grid, format_shots, shots_order
from harness.report.page.redaction import Redaction
from harness.report.page.source import ExampleSource

_MISTAKES_PER_CLASS = 5
_TOP_COLUMNS = 4  # For each of the encoder's mistakes, this many column weights are shown.


def title_with_shots(result: ResultRow) -> str:
    return f"{result_title(result.names)}, {format_shots(result.names['shots'])}"


def examples(
    results: list[ResultRow], leading: list[Measurement], source: ExampleSource, declared: set[str]
) -> dict[str, Any]:
    """Return one task's example sections. Every value in them has been through a `Redaction`."""
    if not leading:
        return {}
    dataset = source.dataset(leading[0].result.first_finished.record)
    redaction = Redaction(dataset, declared) if dataset else None
    mistakes = [_mistakes(result, source, redaction) for result in _to_inspect(leading, results)]
    if not redaction:
        return {"mistakes": mistakes}
    prompts = list(_prompts(results, source, redaction))
    return {"mistakes": mistakes, "prompts": prompts, "redaction": redaction}


def _prompts(
    results: list[ResultRow], source: ExampleSource, redaction: Redaction
) -> Iterator[dict[str, Any]]:
    """Yield a prompt for each method and template, at its smallest shot count above zero if any."""
    chosen: dict[tuple[str, str], ResultRow] = {}
    for result in sorted(results, key=lambda result: _shots(result) or np.inf):
        if result.finished and result.method.learner_reads_text:
            chosen.setdefault((result.method.name, result.names["template"]), result)
    for result in chosen.values():
        record = result.first_finished.record
        if example := source.prompt(record, redaction.rows):
            row, text = example
            name = f"{title_with_shots(result)}, seed {record.seed}, row {row}"
            yield {"name": name, "text": text}


def _shots(result: ResultRow) -> float:
    return shots_order(result.names["shots"])


def _to_inspect(leading: list[Measurement], results: list[ResultRow]) -> list[ResultRow]:
    """Return the result with the highest ROC-AUC, and the encoder, which has column weights."""
    best = max(leading, key=lambda measurement: measurement.estimate("roc_auc").value or 0).result
    encoders = [each for each in results if each.finished and each.method.family == "encoder"]
    encoders.sort(key=_shots)
    if encoders and encoders[-1] is not best:
        return [best, encoders[-1]]
    return [best]


def _mistakes(result: ResultRow, source: ExampleSource, redaction: Redaction | None) -> Grid:
    """Tabulate the first seed's lowest-scoring missed frauds and highest-scoring false alarms."""
    cell = result.first_finished
    scores = result.scores(cell, result.sizes).assign(fraud=np.repeat([False, True], result.sizes))
    wrong = scores[scores["fraud"] != scores["decision"]].sort_values("score", kind="stable")
    missed = wrong[wrong["fraud"]][:_MISTAKES_PER_CLASS]
    false_alarms = wrong[~wrong["fraud"]][::-1][:_MISTAKES_PER_CLASS]
    worst = pd.concat([missed, false_alarms])
    ids = worst.index.tolist()
    title = f"{title_with_shots(result)}, seed {cell.record.seed}"
    if not ids:
        return Grid(title, [], [], 2, ["It made no mistake on the test rows."])
    columns: dict[str, list[str]] = {
        "row": list(map(str, ids)),
        "mistake": ["missed fraud" if fraud else "false alarm" for fraud in worst["fraud"]],
        "score": [f"{score:.2f}" for score in worst["score"]],
    }
    if redaction is None:
        return _to_grid(title, pd.DataFrame(columns))
    if result.method.score_column in redaction.declared:
        del columns["score"]  # The score is the value of a personal column.
    if result.method.family == "encoder":
        weights = [source.weights(cell.record, row) for row in ids]
        texts = [_format_weights(table) for table in weights if table is not None]
        if len(texts) == len(ids):
            columns["top column weights"] = texts
    rows = redaction.rows(ids)
    column_info = describe_columns(redaction.task, list(rows.columns), rows)
    values = [
        {value.column.key: value.text for value in row} for row in to_rows(rows, column_info, None)
    ]
    return _to_grid(title, pd.concat([pd.DataFrame(columns), pd.DataFrame(values)], axis=1))


def _format_weights(weights: pd.DataFrame) -> str:
    top = weights[:_TOP_COLUMNS].to_numpy()
    return ", ".join(f"{column} {weight:.2f}" for column, weight in top)


def _to_grid(title: str, body: pd.DataFrame) -> Grid:
    return Grid(title, list(body.columns), body.to_numpy().tolist(), 2, [])
