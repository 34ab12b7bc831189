"""The prompts of a cell, made as a run makes them."""

import argparse
from pathlib import Path

from harness.running.dataset import Dataset
from harness.running.experiment import make_request
from harness.running.grid import expand

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def make_parser(description, rows, model=SMALL):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("samples", type=Path, help="the folder of TASK_all_frauds.csv files")
    parser.add_argument("--model", default=model)
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--rows", type=int, default=rows)
    return parser


def fitted(arguments, task, template, shots, seed=0, **options):
    """The run's rows, and the LLM learner with its shots."""
    options |= {"data": arguments.samples / f"{task}_all_frauds.csv", "split": "stratified"}
    options |= {"method": "llm", "template": template, "shots": shots, "seeds": seed + 1}
    options |= {"model": arguments.model, "dtype": arguments.dtype, "backend": "transformers"}
    bench = Dataset(make_request(task, options | {"test_rows": arguments.rows}))
    job = bench.job(expand(bench.request)[seed])
    job.learner.fit(*job.train, job.context)
    return bench, job
