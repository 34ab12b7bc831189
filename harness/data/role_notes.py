"""The notes that tell the user, at the start of a run, how each column is used."""

import pandas as pd

from harness.data.entities import history_feature_names
from harness.data.task import Column, Task

_MAX_COLUMNS_SHOWN = 40
_FEATURE_HEADINGS = {
    "numbers": "Numeric features",
    "categories": "Categorical features",
    "times": "Date and time features",
    "text": "Text features",
}


def describe_roles(task: Task, features: pd.DataFrame, identifiers: list[str]) -> list[str]:
    from_history = [key for key in history_feature_names(task) if key in features]
    generated = [key for key in task.columns if key in features and task.generated_from(key)]
    groups: dict[str, list[str]] = {}
    for key, values in features.drop(columns=from_history + generated).items():
        groups.setdefault(_FEATURE_HEADINGS[feature_kind(task, values)], []).append(str(key))
    if from_history:
        entity_use = "used through their fraud rate and their history"
    elif task.keeps_history:
        entity_use = "used through their fraud rate; add --time for features from their history"
    else:
        entity_use = "not used as features"
    groups |= {
        "Transaction amount column": [task.amount] if task.amount else [],
        "Time column (not used as a feature)": [task.time] if task.time else [],
        "Derived features": generated,
        f"Entity IDs ({entity_use})": task.entities,
        "Features from each entity's earlier rows": _shorten(from_history, task),
        "Other systems' scores (not used as features)": task.scores,
        "Left out as row numbers or unique identifiers": identifiers,
    }
    return [f"{heading}: {_list_columns(keys)}." for heading, keys in groups.items() if keys]


def feature_kind(task: Task, values: pd.Series) -> str:
    """Classify a feature for the user, as "numbers", "times", "categories" or "text"."""
    key = str(values.name)
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "text" if key in task.text_columns else "categories"
    is_clock = task.columns.get(key, Column()).format in ("time-of-day", "duration")
    return "numbers" if values.dtype.kind == "f" and not is_clock else "times"


def _shorten(from_history: list[str], task: Task) -> list[str]:
    """Every entity has the same features, so one entity's stand for all."""
    if len(task.entities) < 2 or not from_history:
        return from_history
    first = [name for name in from_history if name.startswith(f"{task.entities[0]}_")]
    return [*first, "and the same for the other entities"]


def _list_columns(keys: list[str]) -> str:
    text = ", ".join(keys[:_MAX_COLUMNS_SHOWN])
    if len(keys) > _MAX_COLUMNS_SHOWN:
        text += f" and {len(keys) - _MAX_COLUMNS_SHOWN} more"
    return text
