"""A task's training rows as an environment, for a user's own agent."""

from contextlib import closing, nullcontext
from typing import Any

from harness.errors import InputError
from harness.methods.features.scaling import FeatureScaler
from harness.methods.policies.policy import transactions
from harness.running.dataset import Dataset
from harness.running.experiment import Experiment
from harness.running.grid import only_cell


def make_environment(request: Experiment, view: str, seed: int, batch: int | None) -> Any:
    from harness.methods.policies.environment import BatchedFraudEnv, FraudEnv

    if batch is not None and batch < 1:
        raise InputError("A batch needs at least one row.")
    cell, bench = only_cell(request, f"dqn:{view}", seed), Dataset(request, "single")
    job = bench.job(cell)
    assert job.views
    # Only a slow view writes to the run's folder.
    with bench.writing() if cell.engine else nullcontext(), closing(bench.engines):
        training = job.views.fit(job.train, job.context)
    cost = job.learner.settings.review_cost
    rows = transactions(FeatureScaler.of(training.rows)(training.rows), training, cost, job.context)
    return FraudEnv(rows) if batch is None else BatchedFraudEnv(rows, batch)
