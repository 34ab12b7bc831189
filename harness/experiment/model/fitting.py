"""Fitting a method on all labelled rows but those that calibrate it."""

from contextlib import closing
from dataclasses import replace

import pandas as pd

from harness.data.entities import past_names
from harness.data.profile import profiles_of
from harness.data.task import Source
from harness.errors import CellError, HarnessError, InputError
from harness.experiment.bench import Bench
from harness.experiment.grid import Cell, only_cell
from harness.experiment.job import (
    Job,
    all_scores,
    calibrated,
    failure_reason,
    fit_of,
    through_views,
)
from harness.experiment.model.card import Card, StepCard
from harness.experiment.model.folder import Saved
from harness.experiment.model.past import Past
from harness.experiment.progress import Meter, say
from harness.experiment.request import Request
from harness.experiment.runner import watch
from harness.methods.links import LinkSettings
from harness.methods.step import Labelled
from harness.metrics.decisions import threshold
from harness.process import Apart
from harness.store.records import Fit
from harness.store.state import Files, pack


def fit_model(request: Request, seed: int) -> tuple[Saved, pd.Series]:
    """Also returns the scores of the rows that it was calibrated on."""
    if len(request.method) != 1:
        raise InputError("A model is one method. Name it with -m, as in -m lightgbm.")
    if "shots" not in request.model_fields_set:
        request = request.model_copy(update={"shots": ["all"]})
    cell, bench = only_cell(request, request.method[0], seed), Bench(request, "final")
    if bench.entry(cell).problem:
        raise InputError(f"{cell.method} learns from labels only. Give -k more than 0.")
    say("\n".join(bench.describe()))
    with closing(bench.engines), closing(Apart("tree")) as trees, Meter(1) as meter:
        watch(bench, meter)
        meter.begin(cell.method)
        try:
            job = bench.job(cell, test=bench.validation_part(cell).rows())
            labels = bench.table.labels[job.test.index]
            # At `all`, the same rows go through the views as validation rows.
            seen = through_views(replace(job, test=job.test[:1]) if job.context.validation else job)
            held = seen.context.validation or Labelled(seen.test, labels)
            fit, learnt, scores = (
                trees.call(_learn, seen, held) if job.learner.apart else _learn(seen, held)
            )
        except HarnessError:
            raise
        except Exception as error:  # whatever a library raises
            raise CellError(f"{cell.method} failed: {failure_reason(error)}") from error
    views = job.views.views if job.views else []
    parts = [learnt, *(pack(view.save(job.context)) for view in views)]
    past, reader = _past(bench, cell), bench.table.events.reader  # the past reads the time
    card = Card(
        method=cell.method,
        steps=[StepCard.of(step) for step in (job.learner, *views)],
        task=bench.table.spelled_out().model_copy(
            update={"source": Source(), "scores": [cell.column] if cell.column else []}
        ),
        habits=reader.habits,
        clocks=reader.clocks,
        profiles={} if cell.column else profiles_of(bench.table.features, bench.mask.columns),
        masked=bench.mask.whole if cell.engine else {},
        fit=fit,
        base_rate=job.context.base_rate,
        threshold=threshold(bench.task.rewards),
        seed=seed,
    )
    for note in dict.fromkeys(fit.notes):
        say(f"{cell.method}: {note}.")
    files: dict[str, Files] = {f"step-{at}": part for at, part in enumerate(parts)}
    return Saved(card, files | past), scores


def _learn(job: Job, held: Labelled) -> tuple[Fit, Files, pd.Series]:
    learner, context = job.learner, job.context
    learner.start()
    learner.fit(*job.train, context)
    scores = all_scores(learner, held.rows, context)
    fit = calibrated(fit_of(job), scores, held.labels)
    return fit, pack(learner.save(context)), pd.Series(scores, held.rows.index)


def _past(bench: Bench, cell: Cell) -> dict[str, Files]:
    table = bench.table
    if cell.column or not (cell.needs_history or past_names(table.task)):
        return {}
    has_graph = any(isinstance(step.settings, LinkSettings) for step in cell.unfitted())
    past = Past.of(table.events, table.features[list(table.columns) if has_graph else []])
    columns = past.columns if has_graph else None
    return {"past": pack({"events": past.events, "columns": columns, "whole": cell.needs_history})}
