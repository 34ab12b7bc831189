"""Writing a task file that states everything that was inferred about a table."""

import json
import os
import textwrap
from pathlib import Path
from typing import Any

from harness.config.data import ColumnOptions, FileOptions
from harness.config.experiment import Experiment, parse_experiment
from harness.config.option import describe_options
from harness.data.role_notes import feature_kind
from harness.errors import printable
from harness.files import TASKS
from harness.running.dataset import Dataset

# The keys that are options too get the options' help as their comments.
_OTHER_KEYS = {
    "accounts": "The account id columns. A group split uses the first one.",
    "windows": "The numbers of hours over which an account's earlier rows are counted and summed.",
    "question": "The question that a prompt asks.",
    "label_words": "The words that the LLM answers with, for a legitimate row and for a fraud.",
    "rewards": "The reward for each outcome. They set the decision threshold.",
    "split": "The kind (stratified, time or group), the shares of the rows, and the folds.",
    "other_columns": "With drop, only the columns below are features.",
}


def write_task(name: str, options: dict[str, Any]) -> Path:
    """Write it into ./tasks under the table's name, or as `name` if --data gives the table."""
    experiment = parse_experiment(Experiment, name, options)
    if isinstance(experiment.data, Path):
        experiment = experiment.model_copy(update={"task": str(experiment.data), "data": None})
    dataset = Dataset(experiment)
    task = dataset.table.explicit_task()
    target = name if "data" in options else task.name
    is_path = Path(target).suffix or "/" in target
    folder = Path(target).parent if is_path else Path(TASKS.folder)
    source = task.source.model_dump(mode="json", exclude_defaults=True)
    if task.source.path:
        source["path"] = os.path.relpath(task.source.path, folder)

    lines = [f"# {' '.join(line.split())}" for line in dataset.describe() + dataset.warnings()]
    lines += _entry("source", source, "The table. A path starts from this file's folder.")
    values = task.model_dump(mode="json")
    if "time_unit" not in task.model_fields_set:
        values["time_unit"] = (
            None  # Stating the default would turn off the detection of Unix times.
        )
    options_help = describe_options(ColumnOptions) + describe_options(FileOptions)
    comments = {option.name: option.description for option in options_help} | _OTHER_KEYS
    for key, comment in comments.items():
        lines += _entry(key, values[key], comment)
    lines += [
        "",
        "# A prompt calls a column by its name. Add a meaning where that is not enough.",
        "# The formats are number, money, integer, text, time, time-of-day and duration.",
        "columns:",
    ]
    for key, column in task.columns.items():
        description = column.model_dump(exclude_none=True) | {"name": task.plain_name(key)}
        kind = feature_kind(task, dataset.table.features[key])
        lines.append(f"  {_as_yaml(key)}: {_as_yaml(description)}  # {kind}")
    return TASKS.create(target, printable("\n".join(lines)) + "\n")


def _entry(key: str, value: Any, comment: str) -> list[str]:
    comment_lines = [f"# {line}" for line in textwrap.wrap(comment, 98)]
    return ["", *comment_lines, f"# {key}:" if value is None else f"{key}: {_as_yaml(value)}"]


def _as_yaml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)  # JSON is YAML, and quotes whatever needs it.
