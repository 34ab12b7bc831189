"""What a command records in its run folder, apart from the scores."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.config.experiment import Experiment
from harness.engines.options import recordable_options
from harness.methods.step import installed_version
from harness.progress import logger
from harness.running.dataset import Dataset
from harness.store.records import CellRecord, RunRecord, digest_of

_FILES_WITH_VALUES = ("report.html", "bandit/arms.csv", "stream/synthetic.csv")
_PRIVATE_SETTING = r"(url|token|key|trust_remote_code)$"
_NOT_RECORDED = {"paper", "out", "jobs", "ray"}
_LIBRARIES = (
    "tabular-harness",
    "torch",
    "transformers",
    "vllm",
    "scikit-learn",
    "lightgbm",
    "xgboost",
    "stable-baselines3",
)


@contextmanager
def writing(dataset: Dataset) -> Iterator[None]:
    """Lock the run folder, after waiting for any other run that writes to it."""
    waiting = f"Another run is writing to {dataset.store.folder}. Waiting for it to end."
    with dataset.store.writing(lambda: logger.info(waiting)):
        record_personal_columns(dataset)
        yield


def record_personal_columns(dataset: Dataset) -> None:
    """Later commands in this folder then hide these columns too."""
    new = dataset.store.add_personal(dataset.task.personal)
    for path in (dataset.store.folder / name for name in _FILES_WITH_VALUES):
        if new and path.exists():
            logger.warning(
                f"{path} may show {', '.join(new)}. Run the command that wrote it again."
            )


def record_run(dataset: Dataset, experiment: Experiment, cells: list[CellRecord]) -> None:
    """List the run and its cells in the folder's index."""
    store = dataset.store
    rows = dataset.test.in_order()
    details = {}
    if dataset.table.events.amounts is not None:
        details["amount"] = dataset.amounts.to_numpy(np.float64)[rows]
    groups = dataset.table.dependent_groups(rows)
    if groups.max() < len(rows) - 1:
        details["group"] = groups
    if details:
        dataset.record.details = digest_of(*details.values())[:32]
    store.put_details(dataset.record, pd.DataFrame(details))

    versions = {name: version for name in _LIBRARIES if (version := installed_version(name))}
    run = RunRecord(request=_as_experiment_file(experiment), versions=versions)
    if outdated := store.add_run(dataset.task.name, dataset.record, dataset.test, cells, run):
        logger.info(
            f"{outdated} earlier cells in {store.folder} had other data, templates, models, code or"
            " rewards and leave its table. Their scores are kept for the command that made them."
        )


def without_private(experiment: Experiment) -> Experiment:
    """Remove server addresses, credentials, and permission to run a model's own code."""
    settings = {
        name: values
        for name, values in experiment.set.items()
        if not re.search(_PRIVATE_SETTING, name)
    }
    public = {"set": settings, "engine": recordable_options(experiment.engine), "url": None}
    return experiment.model_copy(update=public)


def _as_experiment_file(experiment: Experiment) -> dict[str, Any]:
    """The content of an experiment file that repeats the run from any folder."""
    names = experiment.model_fields_set & Experiment.model_fields.keys() - _NOT_RECORDED
    if isinstance(experiment.data, pd.DataFrame):
        names.remove("data")
    portable = without_private(experiment).with_paths_from(Path.cwd())
    values = portable.model_dump(mode="json", include=names, exclude_none=True, fallback=repr)
    return {name: value for name, value in values.items() if value not in ({}, [])}
