"""A task's training rows as a Gymnasium environment, for a user's own agent."""

from contextlib import nullcontext
from typing import Any

from harness.config.commands import EnvironmentOptions
from harness.methods.configure import reward_settings
from harness.methods.policies.policy import make_environment
from harness.methods.runtime import Runtime
from harness.running.dataset import Dataset
from harness.running.folder import writing
from harness.running.grid import only_cell
from harness.running.job import make_job
from harness.running.unused import refuse_unused


def task_environment(options: EnvironmentOptions) -> Any:
    """It is the environment that the method `dqn` would be trained in, with its true rewards."""
    method = f"dqn:{options.view}"
    refuse_unused(options, [method])
    settings = options.set | reward_settings([method], options.review_cost)
    cell = only_cell(options.model_copy(update={"set": settings}), method)
    dataset = Dataset(options, "single")
    # Only the view of a language model writes to the run folder.
    with writing(dataset) if cell.method.reads_text else nullcontext(), Runtime() as runtime:
        job = make_job(dataset, cell).with_runtime(runtime)
        features = job.pipeline.fit_views(job.data, job.context)
    return make_environment(features, options.review_cost, options.batch, job.context)
