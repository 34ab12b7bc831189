"""Fitting a method on a table's labelled rows, and calibrating it on rows that it has not seen."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd

from harness.data.entities import past_names
from harness.data.profile import profiles_of
from harness.data.split import FEW_VALIDATION_FRAUDS, Subset, inner_folds
from harness.data.task import Source
from harness.errors import CellError, HarnessError, InputError
from harness.methods.calibration import calibrated, out_of_fold, stopped_by_folds
from harness.methods.decisions import threshold
from harness.methods.graph.links import LinkSettings
from harness.methods.step import LabelledRows, all_scores
from harness.process import IsolatedProcess
from harness.progress import ProgressBar, say
from harness.running.dataset import Dataset
from harness.running.experiment import Experiment
from harness.running.grid import Cell, only_cell
from harness.running.job import Job, failure_reason, fit_of, through_views
from harness.running.runner import watch
from harness.serving.event_log import EventLog
from harness.serving.folder import SavedModel
from harness.serving.manifest import RECORDS, ModelManifest, StepManifest
from harness.store.records import FitRecord
from harness.store.state import Files, pack


def fit_model(request: Experiment, seed: int) -> tuple[SavedModel, pd.Series]:
    """Also returns the model's scores of the validation rows."""
    if len(request.method) != 1:
        raise InputError("A model is one method. Name it with -m, as in -m lightgbm.")
    if "shots" not in request.model_fields_set:
        request = request.model_copy(update={"shots": ["all"]})
    cell = only_cell(request, request.method[0], seed)
    bench = Dataset(request, "final", for_prompts=cell.engine is not None)
    if (entry := bench.entry(cell)).problem:
        advice = "" if cell.shots else " Give -k more than 0."
        raise InputError(f"{cell.method} {entry.note}.{advice}")
    with closing(bench.engines), closing(IsolatedProcess("tree")) as trees, ProgressBar(1) as meter:
        watch(bench, meter)
        job = _final_job(bench, cell)
        say("\n".join(_describe(bench, job)))
        meter.begin(cell.method)
        try:
            labels = bench.table.labels[job.test.index]
            # At `all`, the same rows go through the views as validation rows.
            seen = through_views(replace(job, test=job.test[:1]) if job.context.validation else job)
            held = seen.context.validation or LabelledRows(seen.test, labels)
            fit, learnt, scores = (
                trees.call(_learn, seen, held) if job.learner.apart else _learn(seen, held)
            )
        except HarnessError:
            raise
        except Exception as error:  # whatever a library raises
            raise CellError(f"{cell.method} failed: {failure_reason(error)}") from error
    views = job.views.views if job.views else []
    parts = [learnt, *(pack(view.save(job.context), RECORDS) for view in views)]
    past = _past(bench, cell)  # before the habits are noted, since it reads the time
    table = bench.table
    reader = table.events.reader
    card = ModelManifest(
        method=cell.method,
        steps=[StepManifest.of(step) for step in (job.learner, *views)],
        task=table.spelled_out().model_copy(
            update={"source": Source(), "scores": [cell.column] if cell.column else []}
        ),
        habits=reader.habits,
        clocks=reader.clocks,
        profiles={} if cell.column else profiles_of(table, bench.mask.columns),
        masked=bench.mask.whole if cell.engine else {},
        concealed=table.task.personal,
        identifiers=table.identifiers,
        fit=fit,
        base_rate=job.context.base_rate,
        threshold=threshold(bench.task.rewards),
        seed=seed,
    )
    for note in dict.fromkeys(fit.notes):
        say(f"{cell.method}: {note}.")
    files: dict[str, Files] = {f"step-{at}": part for at, part in enumerate(parts)}
    return SavedModel(card, files | past), scores


def _final_job(bench: Dataset, cell: Cell) -> Job:
    """Its test rows calibrate it, unless it has a `folding`."""
    split = bench.split
    validation = bench.validation_part(cell)
    job = replace(bench.job(cell, test=validation.rows()), folding=None)
    if len(split.validation.fraud) >= FEW_VALIDATION_FRAUDS:
        return job
    labelled = split.labelled_before_test()
    if cell.shots != "all":
        # No row but the shots has been learnt from, so any other can calibrate.
        shots = job.train.rows.index
        others = Subset(
            *(own[~np.isin(own, shots)] for own in (labelled.legitimate, labelled.fraud))
        )
        return bench.job(cell, test=others.sample(cell.validation_rows).rows())
    rows = labelled.sample(cell.train_rows).rows()
    if not bench.may_cross_fit(cell) or (folding := inner_folds(bench.table, rows)) is None:
        return job
    context = replace(
        job.context, validation=None, unlabelled=bench.rows_for(cell, labelled.rows())
    )
    return replace(
        job, train=bench.labelled(cell, rows), folding=folding, context=context, notes=[]
    )


def _describe(bench: Dataset, job: Job) -> list[str]:
    def size(labels: np.ndarray) -> str:
        return f"{len(labels):,} rows ({labels.sum():,} frauds)"

    calibrating = "their out-of-fold scores"
    if job.folding is None:
        calibrating = f"another {size(bench.table.labels[job.test.index])}"
    lines = [
        *bench.table.notes,
        f"{bench.task.name}: learning from {size(job.train.labels)}, and calibrating on"
        f" {calibrating}.",
    ]
    if bench.task.split.kind == "time" and not bench.task.base_rate:
        percent = 100 * job.context.base_rate
        lines.append(f"Probabilities are at the latest period's fraud rate, {percent:.3g}%.")
    features = bench.table.features
    if emptied := [
        k for k in bench.task.personal if k in features and features[k].dtype.kind == "f"
    ]:
        lines.append(f"The model leaves out the personal numbers or dates in {', '.join(emptied)}.")
    return lines + bench.cautions()


def _learn(job: Job, held: LabelledRows) -> tuple[FitRecord, Files, pd.Series]:
    context = job.context
    job.learner.start()
    learner = stopped_by_folds(job.learner, job.inner_folds, context)
    learner.fit(*job.train, context)
    scores = all_scores(learner, held.rows, context)
    scored = out_of_fold(learner, job.inner_folds, context) or [(scores, held.labels)]
    fit = calibrated(fit_of(replace(job, learner=learner)), scored)
    return fit, pack(learner.save(context), RECORDS), pd.Series(scores, held.rows.index)


def _past(bench: Dataset, cell: Cell) -> dict[str, Files]:
    table = bench.table
    if cell.column or not (cell.needs_history or past_names(table.task)):
        return {}
    has_graph = any(isinstance(step.settings, LinkSettings) for step in cell.unfitted())
    past = EventLog.of(table.events, table.features[list(table.columns) if has_graph else []])
    columns = past.columns if has_graph else None
    return {"past": pack({"events": past.events, "columns": columns, "whole": cell.needs_history})}
