"""The metrics and the per-row scores of a table's lines, as DataFrames."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from harness.errors import InputError, suggest
from harness.metrics import confusion, ranking
from harness.metrics.intervals import Estimate, over_seeds
from harness.metrics.sample import Sample
from harness.report.lines import Line, Sizes, StoredCell, Test
from harness.store.records import NAMES

_RANKING = {
    f.__name__: f for f in (ranking.roc_auc, ranking.average_precision, ranking.recall_at_1pct_fpr)
}
_COSTS = {"tokens_per_row": "tokens", "seconds_per_row": "seconds"}
METRICS = (*_RANKING, *confusion.NAMES, *_COSTS)
SCORE_FIELDS = (*NAMES, "seed", "row", "label", "weight", "score", "decision")
SEPARATOR = "; "


def check_metrics(metrics: Sequence[str]) -> None:
    for metric in metrics:
        if metric not in METRICS:
            raise InputError(f"There is no metric '{metric}'. {suggest(metric, METRICS)}")


def summarise(lines: list[Line], metrics: Sequence[str] = METRICS) -> pd.DataFrame:
    """A record for each line and metric, on the test rows that a task's lines share.

    `attrs["basis"]` describes those rows for each task; each record's note begins with it too.
    """
    check_metrics(metrics)
    records, bases = [], {}
    for task in dict.fromkeys(line.names["task"] for line in lines):
        own = [line for line in lines if line.names["task"] == task]
        cells = [cell for line in own for cell in line.cells.values()]
        sizes = [cell.entry.test_rows for cell in [c for c in cells if c.finished] or cells]
        shared = min(size[0] for size in sizes), min(size[1] for size in sizes)
        bases[task] = _basis(own[0].test, shared, len(set(sizes)) > 1)
        for line in own:
            finished = [cell for cell in line.cells.values() if cell.finished]
            for metric, (value, low, high, status, note) in _estimates(
                line, finished, shared, metrics
            ):
                records.append(
                    line.names
                    | {"metric": metric, "value": value, "low": low, "high": high}
                    | {"seeds": len(finished), "status": status, "note": _join(bases[task], note)}
                )
    frame = pd.DataFrame(records).astype(dict.fromkeys(("value", "low", "high"), "float64"))
    frame.attrs["basis"] = bases
    return frame


def row_scores(lines: list[Line]) -> Iterator[pd.DataFrame]:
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
                scores = scores.astype({"decision": int}).sort_index().reset_index()
                yield scores.assign(**line.names, seed=seed)[list(SCORE_FIELDS)]


def training_curves(lines: list[Line]) -> pd.DataFrame:
    """A record for each point that a cell noted while it trained."""
    frames = [
        pd.DataFrame(line.names | {"seed": seed} | cell.fit.curves)
        for line in lines
        for seed, cell in line.cells.items()
        if cell.fit.curves
    ]
    if not frames:
        raise InputError("None of these cells has training curves. dqn, a2c and ppo record them.")
    return pd.concat(frames, ignore_index=True)


def _basis(test: Test, shared: Sizes, some_have_more: bool) -> str:
    rows = f"{sum(shared):,} test rows ({shared[1]:,} frauds)"
    if shared != test.record.test_rows:
        rows = f"{rows} of {sum(test.record.test_rows):,}"
    sharing = " that all lines share" if some_have_more else ""
    return (
        f"at a fraud rate of {100 * test.rate:.3g}%, on {rows}{sharing}, {test.record.split} split"
    )


def _estimates(
    line: Line, finished: list[StoredCell], shared: Sizes, metrics: Sequence[str]
) -> Iterator[tuple[str, Estimate]]:
    left_out = [cell.entry for cell in line.cells.values() if not cell.finished]
    reason = left_out and (left_out[0].note or "not finished, so run its command again")
    if not finished:
        absent = Estimate(None, None, None, left_out[0].problem or "unfinished", str(reason))
        yield from ((metric, absent) for metric in metrics)
        return
    frames = [cell.scores(shared) for cell in finished]
    columns = {name: np.stack([frame[name] for frame in frames]) for name in frames[0]}
    sample = _sample(line.test, shared, columns["score"], columns["decision"])
    notes = [note for cell in finished for note in cell.fit.notes]
    if left_out:
        notes.append(f"{len(left_out)} of {len(line.cells)} seeds left out: {reason}")
    if constant := int((np.ptp(columns["score"], axis=1) == 0).sum()):
        notes.append(f"constant score in {constant} of {len(finished)} seeds")
    elif finished[0].fit.decides:
        if idle := int((np.ptp(columns["decision"].astype(int), axis=1) == 0).sum()):
            notes.append(f"takes one action for every row in {idle} of {len(finished)} seeds")
    elif (
        line.names["model"]
        and ":" not in line.names["method"]  # a tree has few scores whatever it reads
        and (fewest := min(f["score"].nunique() for f in frames)) < sum(shared) / 2
    ):
        notes.append(f"only {fewest} distinct scores, from equal prompts or a half-precision head")
    if len(finished) == 1 and line.names["shots"] != 0:
        notes.append("one seed, so the interval covers test rows only")
    for metric in metrics:
        if metric in _RANKING:
            estimate = _RANKING[metric](sample)
        elif metric in _COSTS:
            means = columns[_COSTS[metric]].mean(1, dtype=np.float64)
            estimate = over_seeds(means, means, means, (0, np.inf))
        else:
            estimate = confusion.of_decisions(metric, sample, line.test.record.rewards)
            if not (finished[0].fit.calibrated or finished[0].fit.decides):
                estimate = estimate._replace(note=_join(estimate.note, "uncalibrated"))
        yield metric, estimate._replace(note=_join(*notes, estimate.note))


def _sample(test: Test, shared: Sizes, scores: np.ndarray, flagged: np.ndarray) -> Sample:
    sampled = test.record.is_sampled(shared[0])
    alarms, caught = (part.sum(1) for part in np.hsplit(flagged, [shared[0]]))
    return Sample(
        scores[:, : shared[0]], scores[:, shared[0] :], alarms, caught, test.rate, sampled
    )


def _join(*notes: str) -> str:
    return SEPARATOR.join(dict.fromkeys(filter(None, notes)))
