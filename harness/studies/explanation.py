"""Why a row was flagged: the encoder's pooling weights, by column."""

from dataclasses import replace
from functools import lru_cache

import pandas as pd

from harness.errors import InputError
from harness.methods.decisions import decide, probabilities
from harness.methods.text.encoder import Encoder
from harness.progress import ProgressBar
from harness.running.dataset import Dataset
from harness.running.experiment import Experiment
from harness.running.grid import only_cell
from harness.running.job import Job, describe_fit
from harness.running.runner import watch
from harness.store.records import FitRecord


def column_weights(request: Experiment, seed: int, rows: list[int]) -> pd.DataFrame:
    cell = only_cell(request, "encoder", seed)
    encoder = cell.learner()
    if encoder.settings.pooling != "attention":
        raise InputError("Only attention pooling learns weights. Leave out encoder.pooling.")
    bench = Dataset(request)
    chosen, task, parts = bench.chosen(rows), bench.record, []
    with bench.writing(), ProgressBar(1) as meter:
        watch(bench, meter)
        meter.begin("encoder")

        @lru_cache(1)
        def fitted(fold: int) -> tuple[Job, FitRecord]:
            job = bench.job(replace(cell, fold=fold))
            job.learner.fit(*job.train, job.context)
            return job, describe_fit(job)

        for row, asked in chosen:
            job, fit = fitted(bench.testing(cell, row).fold)
            assert isinstance(job.learner, Encoder)
            rate = job.context.base_rate
            ((_, score, _),) = job.learner.apply(asked, job.context)
            notes = {
                "uncalibrated": not fit.calibrated,
                "the model was tuned on this row": row in job.train.rows.index,
            }
            weights = job.learner.column_weights(asked, job.context)
            weights.insert(0, "row", row)
            parts.append(
                weights.assign(
                    score=score[0],
                    probability=probabilities(score, fit, rate)[0],
                    decision=int(decide(score, fit, rate, task.rewards)[0]),
                    note="; ".join(note for note, holds in notes.items() if holds),
                )
            )
    return pd.concat(parts, ignore_index=True)
