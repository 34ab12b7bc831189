"""Infer the role of each column that a task does not list: feature, entity or identifier."""

import re
from typing import Any, Literal

import numpy as np
import pandas as pd

from harness.data.columns import ColumnReader
from harness.data.entities import history_feature_names
from harness.data.task import Column, Format, Task, plain_words

# An identifier is different in nearly every row. An entity, such as an account, recurs.
Role = Literal["identifier", "entity"] | Format

_ID_NAME = re.compile(r"(?i)\b(id|uuid|guid|key|no|nr|num|number|account|iban)$")
_AMOUNT_NAME = re.compile(r"(?i)\b(amount|amt)\b")
_INDEX_NAME = re.compile(r"(?i)Unnamed: \d+|#|(row ?)?(index|idx)( level \d+)?|row")
_FEW_VALUES = 50
_MANY_CODES = 1000
_MIN_ROWS_TO_INFER = 20
_MAX_COLUMNS_SHOWN = 40
# Integers that never repeat are a counter if chance would give more repeats than this.
_EXPECTED_TIES = 12
_EXPECTED_TIES_IF_SORTED = 3
_FEATURE_HEADINGS = {
    "numbers": "Numeric features",
    "categories": "Categorical features",
    "times": "Date and time features",
    "text": "Text features",
}


def infer_roles(reader: ColumnReader) -> tuple[dict[str, Column], list[str]]:
    """Return how to read each feature, and the identifier columns that are left out.

    The amount column and the entities that were inferred are added to `reader.task`.
    """
    task = reader.task
    listed = {task.label, task.time, *task.accounts, *task.drop, *task.scores, *task.columns}
    roles: dict[str, Any] = {}
    if task.other_columns == "keep":
        roles = {key: _infer_role(reader, key) for key in reader.frame.columns if key not in listed}
    amount = task.amount or _find_amount([key for key, role in roles.items() if role == "number"])

    columns = {}
    for key, column in task.columns.items():
        if key in task.drop or key in task.scores:
            continue
        if not column.derive and not column.format:
            column = column.model_copy(update={"format": reader.infer_format(key)})
        columns[key] = column
    for key, role in roles.items():
        if key == amount:
            columns[key] = Column(format="money")
        elif role not in ("identifier", "entity"):
            columns[key] = Column(format=role)

    # A name that differs from the task's default wording is listed in the task, so that it
    # becomes part of the cache keys of prompted methods.
    renamed = {
        key: Column(name=plain_words(key))
        for key in roles
        if key in columns and plain_words(key) != task.plain_name(key)
    }
    for key, column in renamed.items():
        columns[key] = columns[key].model_copy(update={"name": column.name})

    entities = [key for key, role in roles.items() if role == "entity"]
    changes = {
        "amount": amount,
        "accounts": task.accounts + entities,
        "columns": task.columns | renamed,
    }
    reader.task = task.model_copy(update=changes)
    identifiers = [key for key, role in roles.items() if role == "identifier" and key != amount]
    return columns, identifiers


def describe_roles(task: Task, features: pd.DataFrame, identifiers: list[str]) -> list[str]:
    """Write the notes that tell the user, at the start of a run, how each column is used."""
    from_history = [key for key in history_feature_names(task) if key in features]
    groups: dict[str, list[str]] = {}
    for key, values in features.drop(columns=from_history).items():
        groups.setdefault(_FEATURE_HEADINGS[feature_kind(values)], []).append(str(key))
    if from_history:
        entity_use = "used through their history"
    elif task.time:
        entity_use = "not used as features"
    else:
        entity_use = "not used as features; add --time for features from their history"
    groups |= {
        "Transaction amount column": [task.amount] if task.amount else [],
        "Time column (not used as a feature)": [task.time] if task.time else [],
        f"Entity IDs ({entity_use})": task.entities,
        "Features from each entity's earlier rows": from_history,
        "Other systems' scores (not used as features)": task.scores,
        "Left out as row numbers or unique identifiers": identifiers,
    }
    return [f"{heading}: {_list_columns(keys)}." for heading, keys in groups.items() if keys]


def _list_columns(keys: list[str]) -> str:
    text = ", ".join(keys[:_MAX_COLUMNS_SHOWN])
    if len(keys) > _MAX_COLUMNS_SHOWN:
        text += f" and {len(keys) - _MAX_COLUMNS_SHOWN} more"
    return text


def _infer_role(reader: ColumnReader, key: str) -> Role:
    """Single out row numbers and identifiers, which can leak the label and never generalise."""
    column_format = reader.infer_format(key)
    has_id_name = bool(_ID_NAME.search(plain_words(key))) and key != reader.task.amount
    if column_format == "number":
        values = reader.numbers(key).dropna()
        if len(values) < _MIN_ROWS_TO_INFER or not _all_integers(values.to_numpy()):
            return column_format
        is_amount = key == reader.task.amount or _AMOUNT_NAME.search(plain_words(key))
        if not is_amount and _is_row_counter(key, values):
            return "identifier"
    if column_format == "time" or (column_format == "number" and not has_id_name):
        return column_format

    column = reader.factorize(key)
    filled_count = (column.codes >= 0).sum()
    distinct_count = len(column.uniques)
    if filled_count < _MIN_ROWS_TO_INFER:
        return column_format
    sample = column.sample()
    if sample.str.contains(" ").mean() > 0.5 and not has_id_name:
        return column_format  # Names and free text are features.
    if distinct_count > 0.95 * filled_count:
        return "identifier"
    has_many_values = distinct_count > min(_MANY_CODES, filled_count / 5)
    has_codes = has_many_values and sample.str.contains(r"\d").mean() > 0.9
    if (has_id_name or has_codes) and distinct_count > _FEW_VALUES and key not in reader.task.text:
        return "entity"
    return "text"


def _find_amount(numeric_columns: list[str]) -> str | None:
    candidates = [key for key in numeric_columns if _AMOUNT_NAME.search(plain_words(key))]
    return candidates[0] if len(candidates) == 1 else None


def feature_kind(values: pd.Series) -> str:
    """Classify a feature for the user, as "numbers", "times", "categories" or "text"."""
    if not isinstance(values.dtype, pd.CategoricalDtype):
        return "numbers" if values.dtype.kind == "f" else "times"
    distinct_count = len(values.cat.categories)
    return "text" if distinct_count > max(_FEW_VALUES, values.count() / 2) else "categories"


def _all_integers(values: np.ndarray) -> bool:
    # The first values usually settle it, which saves a pass over a long column.
    return all((part == part.round()).all() for part in (values[:1000], values))


def is_index_name(key: str) -> bool:
    """Check whether a column is named like a saved DataFrame index or a row number."""
    return bool(_INDEX_NAME.fullmatch(plain_words(key)))


def _is_row_counter(key: str, values: pd.Series) -> bool:
    """A counter never repeats, whereas a measurement in so narrow a range would by chance."""
    if (values.diff() == 1).mean() > 0.9 and values.nunique() > len(values) / 10:
        return True
    if not (values[:1000].is_unique and values.is_unique):
        return False
    if is_index_name(key):
        return True
    expected_ties = len(values) ** 2 / (2 * (values.max() - values.min()))
    if values.is_monotonic_increasing or values.is_monotonic_decreasing:
        return bool(expected_ties > _EXPECTED_TIES_IF_SORTED)
    return bool(expected_ties > min(_EXPECTED_TIES, len(values) / 4))
