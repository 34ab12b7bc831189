"""The only sections of the page that show rows: sample prompts and the worst mistakes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from harness.evaluation.measured import Measured
from harness.evaluation.verdicts import title_of
from harness.prompts.cells import describe_columns, to_rows
from harness.report.layout import Grid, shots_order, shots_words
from harness.report.page.redaction import Redaction
from harness.report.page.source import ExampleSource
from harness.store.records import CellRecord

_MISTAKES = 5  # of each kind
_HEAVIEST = 4  # columns


def line_name(measured: Measured) -> str:
    return f"{title_of(measured.line.names)}, {shots_words(measured.line.names['shots'])}"


def examples(
    lines: list[Measured], leading: list[Measured], exhibits: ExampleSource, declared: set[str]
) -> dict[str, Any]:
    """Of one task. Every value in them has passed through one `Redaction`."""
    if not leading:
        return {}
    dataset = exhibits.dataset(_first_entry(leading[0]))
    redaction = Redaction(dataset, declared) if dataset else None
    mistakes = [_mistakes(line, exhibits, redaction) for line in _worth_a_look(leading, lines)]
    if not redaction:
        return {"mistakes": mistakes}
    prompts = list(_prompts(lines, exhibits, redaction))
    return {"mistakes": mistakes, "prompts": prompts, "redaction": redaction}


def _first_entry(measured: Measured) -> CellRecord:
    return next(iter(measured.finished.values())).entry


def _prompts(
    lines: list[Measured], exhibits: ExampleSource, redaction: Redaction
) -> Iterator[dict[str, Any]]:
    """For each template, with the fewest shots that it has beyond none."""
    chosen: dict[tuple[str, str], Measured] = {}
    for measured in sorted(lines, key=lambda one: _shots(one) or np.inf):
        method = measured.line.method
        if measured.finished and method.learner_reads_text:
            chosen.setdefault((method.name, measured.line.names["template"]), measured)
    for measured in chosen.values():
        entry = _first_entry(measured)
        if found := exhibits.prompt(entry, redaction.rows):
            row, text = found
            yield {"name": f"{line_name(measured)}, seed {entry.seed}, row {row}", "text": text}


def _shots(measured: Measured) -> float:
    return shots_order(measured.line.names["shots"])


def _worth_a_look(leading: list[Measured], lines: list[Measured]) -> list[Measured]:
    """The line with the highest ROC-AUC, and the encoder, which can say where it looked."""
    first = max(leading, key=lambda one: one.estimate("roc_auc").value or 0)
    encoders = [one for one in lines if one.finished and one.line.method.family == "encoder"]
    return [first, *(one for one in sorted(encoders, key=_shots)[-1:] if one is not first)]


def _mistakes(measured: Measured, exhibits: ExampleSource, redaction: Redaction | None) -> Grid:
    seed, cell = next(iter(measured.finished.items()))
    scores = cell.scores(measured.sizes).assign(fraud=np.repeat([False, True], measured.sizes))
    wrong = scores[scores["fraud"] != scores["decision"]].sort_values("score", kind="stable")
    worst = pd.concat([wrong[wrong["fraud"]][:_MISTAKES], wrong[~wrong["fraud"]][::-1][:_MISTAKES]])
    ids = worst.index.tolist()
    title = f"{line_name(measured)}, seed {seed}"
    if not ids:
        return Grid(title, [], [], 2, ["It made no mistake on these rows."])
    columns: dict[str, list[str]] = {
        "row": list(map(str, ids)),
        "mistake": ["missed fraud" if fraud else "false alarm" for fraud in worst["fraud"]],
        "score": [f"{score:.2f}" for score in worst["score"]],
    }
    if redaction is None:
        return _grid(title, pd.DataFrame(columns))
    if measured.line.method.score_column in redaction.declared:
        del columns["score"]  # it is that column's value
    if measured.line.method.family == "encoder":
        weights = [exhibits.weights(cell.entry, row) for row in ids]
        if all(found is not None for found in weights):
            columns["heaviest columns"] = [
                ", ".join(f"{key} {weight:.2f}" for key, weight in found[:_HEAVIEST].to_numpy())
                for found in weights
                if found is not None
            ]
    rows = redaction.rows(ids)
    described = describe_columns(redaction.task, list(rows.columns), rows)
    values = [{c.column.key: c.text for c in row} for row in to_rows(rows, described, None)]
    return _grid(title, pd.concat([pd.DataFrame(columns), pd.DataFrame(values)], axis=1))


def _grid(title: str, body: pd.DataFrame) -> Grid:
    return Grid(title, list(body.columns), body.to_numpy().tolist(), 2, [])
