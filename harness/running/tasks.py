"""The task that an experiment names, with the experiment's data options applied to it."""

from pathlib import Path
from typing import Any

from harness.config.data import DataOptions
from harness.config.experiment import YAML_SUFFIXES, Experiment
from harness.data.task import Task, load_task
from harness.errors import InputError
from harness.files import TASKS, validate
from harness.methods.configure import score_columns

_HUB = "hf://datasets/"


def is_data_file(name: str | None) -> bool:
    """Whether this is the path or address of a table, as opposed to a task."""
    if name is None or name in TASKS.all():
        return False
    path = Path(name)
    return name.startswith(_HUB) or path.is_dir() or path.suffix not in ("", *YAML_SUFFIXES)


def resolve_task(experiment: Experiment) -> Task:
    name = experiment.task
    changes = _task_changes(experiment)
    if name and not is_data_file(name):
        return load_task(name, changes)
    if (name is None) == (experiment.data is None):
        raise InputError("Name either a task, or one table with its --label.")
    if not experiment.label:
        raise InputError(f"Name the label column of {name or 'the table'} with --label.")

    default_split = {"folds": "auto"} | ({"kind": "time"} if experiment.time else {})
    values = changes | {"name": "table", "split": default_split | changes["split"]}
    if name:
        is_on_hub = name.startswith(_HUB)
        values["name"] = Path(name).absolute().name.partition(".")[0]
        values["source"] = {"hub": name.removeprefix(_HUB)} if is_on_hub else {"path": name}
    return validate(Task, values, "The options")


def _task_changes(experiment: Experiment) -> dict[str, Any]:
    shared = Task.model_fields.keys() & DataOptions.model_fields.keys()
    changes = experiment.model_dump(include=shared & experiment.model_fields_set)
    split: dict[str, Any] = {"kind": experiment.split, "folds": experiment.folds}
    changes["split"] = {key: value for key, value in split.items() if value}
    if experiment.entity:
        changes["accounts"] = experiment.entity
        changes["split"]["by"] = []
    changes["scores"] = score_columns(experiment.method)
    return changes
