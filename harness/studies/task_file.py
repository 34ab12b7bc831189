"""A task file that says all that was found out about a table."""

import json
import os
from pathlib import Path
from typing import Any

from harness.data.roles import kind_of
from harness.errors import printable
from harness.files import TASKS
from harness.running.dataset import Dataset
from harness.running.experiment import make_request

_COMMENTS = {
    "label": "",
    "positive": "the label's value for fraud",
    "time": "orders the rows; not a feature",
    "time_unit": "if the time is a number: seconds, hours or days",
    "skip_bad_times": "set aside rows whose time is missing or impossible",
    "amount": "the money moved",
    "accounts": "not features; the first makes the groups of a group split",
    "history": "with a time, each account's earlier count, gap and mean amount are features",
    "drop": "",
    "personal": "columns that no prompt shows",
    "text": "columns that are read as they are written, leading zeros too",
    "decimal": "point or comma",
    "dates": "day-first, month-first or year-first",
    "encoding": "",
    "sheet": "",
    "question": "what a prompt asks",
    "label_words": "what the model answers, legitimate first",
    "base_rate": "the true fraud rate, if the file is a sample by class",
    "rewards": "",
    "split": "kind: stratified, time or group",
    "other_columns": "only the columns below are features",
}


def write_task(name: str, options: dict[str, Any]) -> Path:
    """Into ./tasks, under the table's name, or under `name` if --data gives the table."""
    request = make_request(name, options)
    if isinstance(request.data, Path):
        request = request.model_copy(update={"task": str(request.data), "data": None})
    bench = Dataset(request)
    task, table = bench.table.spelled_out(), bench.table
    target = name if "data" in options else task.name
    folder = Path(target).parent if Path(target).suffix or "/" in target else Path(TASKS.folder)
    values, source = (
        task.model_dump(mode="json"),
        task.source.model_dump(mode="json", exclude_defaults=True),
    )
    if task.source.path:
        source["path"] = os.path.relpath(task.source.path, folder)
    lines = [f"# {' '.join(line.split())}" for line in bench.describe()]
    lines += ["", _line("source", source, "from this file's folder")]
    lines += [_line(key, values[key], comment) for key, comment in _COMMENTS.items()]
    lines += ["", "# A prompt calls a column by its name. Add a meaning where that is not enough."]
    lines += ["# The formats are number, money, integer, text and time.", "columns:"]
    for key, column in task.columns.items():
        own = column.model_dump(exclude_none=True) | {"name": task.plain_name(key)}
        lines.append("  " + _line(_flow(key), own, kind_of(table.features[key])))
    return TASKS.create(target, printable("\n".join(lines)) + "\n")


def _line(key: str, value: Any, comment: str) -> str:
    line = f"# {key}:" if value is None else f"{key}: {_flow(value)}"
    return f"{line}  # {comment}" if comment else line


def _flow(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)  # JSON is YAML, and quotes whatever needs it
