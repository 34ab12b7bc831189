"""One method on one split, set up as a run would set it up. The tests use these too."""

import argparse
from dataclasses import replace
from pathlib import Path

from harness.config.commands import SingleFitOptions
from harness.config.experiment import Experiment, parse_experiment
from harness.running.dataset import Dataset
from harness.running.grid import only_cell
from harness.running.job import make_job

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load_dataset(task="simulated", **options):
    """Read and split a task's table, with the options of a run."""
    return Dataset(parse_experiment(Experiment, task, options))


def single_job(task="simulated", *, method, **options):
    """Return the dataset, and the job of one method in its first fold."""
    experiment = parse_experiment(SingleFitOptions, task, options)
    dataset = Dataset(experiment)
    return dataset, make_job(dataset, only_cell(experiment, method))


def make_parser(description, rows, model=SMALL):
    """Return a parser with the arguments that `prompted_llm` needs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("samples", type=Path, help="the folder of TASK_all_frauds.csv files")
    parser.add_argument("--model", default=model)
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--rows", type=int, default=rows)
    return parser


def prompted_llm(arguments, task, template, shots, seed=0, **options):
    """Return the dataset, the job, and its LLM, which is ready to make prompts.

    The LLM is used without its pipeline, so the job's test rows are masked here.
    """
    options |= {"data": arguments.samples / f"{task}_all_frauds.csv", "split": "stratified"}
    options |= {"template": template, "shots": shots, "seed": seed, "test_rows": arguments.rows}
    options |= {"model": arguments.model, "dtype": arguments.dtype, "backend": "transformers"}
    dataset, job = single_job(task, method="llm", **options)
    prepared = next(job.prepare())
    job = replace(job, test=job.pipeline.mask.apply(job.test), context=prepared.context)
    return dataset, job, prepared.model
