"""What the columns that a task does not list are taken to be."""

import re
from typing import Any, Literal

import numpy as np
import pandas as pd

from harness.data.columns import ColumnReader
from harness.data.entities import past_names
from harness.data.task import Column, Format, Task, plain_words

Role = Literal["one-off", "entity"] | Format

_ID_NAME = re.compile(r"(?i)\b(id|uuid|guid|key|no|nr|num|number|account|iban)$")
_AMOUNT_NAME = re.compile(r"(?i)\b(amount|amt)\b")
_INDEX_NAME = re.compile(r"(?i)Unnamed: \d+|#|(row ?)?(index|idx)( level \d+)?|row")
_FEW_VALUES = 50
_MANY_CODES = 1000
_FEWEST_ROWS = 20
_MOST_NAMED = 40
_TIES_EXPECTED = 12  # by chance, among values that turn out to have none
_TIES_EXPECTED_IN_ORDER = 3


def settle(reader: ColumnReader) -> tuple[dict[str, Column], list[str]]:
    """How to read each feature, and the one-off identifiers. The reader's task gains the rest."""
    task = reader.task
    taken = {task.label, task.time, *task.accounts, *task.drop, *task.scores, *task.columns}
    others = [
        key for key in reader.frame.columns if key not in taken and task.other_columns == "keep"
    ]
    roles: dict[str, Any] = {key: _role_of(reader, key) for key in others}
    amount = task.amount or _amount_among([key for key in others if roles[key] == "number"])
    columns = {
        key: own
        if own.derive or own.format
        else own.model_copy(update={"format": reader.format_of(key)})
        for key, own in task.columns.items()
        if key not in (*task.drop, *task.scores)
    }
    for key in (key for key in others if roles[key] not in ("one-off", "entity") or key == amount):
        columns[key] = Column(format="money" if key == amount else roles[key])
    # Listing the names that take more than spaces puts them in the keys of the prompts' scores.
    named = {
        key: Column(name=plain_words(key))
        for key in others
        if key in columns and plain_words(key) != task.plain_name(key)
    }
    columns |= {
        key: columns[key].model_copy(update={"name": own.name}) for key, own in named.items()
    }
    entities = [key for key in others if roles[key] == "entity"]
    changes = {
        "amount": amount,
        "accounts": task.accounts + entities,
        "columns": task.columns | named,
    }
    reader.task = task.model_copy(update=changes)
    return columns, [key for key in others if roles[key] == "one-off" and key != amount]


def described(task: Task, features: pd.DataFrame, left_out: list[str]) -> list[str]:
    past = [key for key in past_names(task) if key in features]
    groups: dict[str, list[str]] = {}
    for key, values in features.drop(columns=past).items():
        groups.setdefault(kind_of(values).capitalize(), []).append(str(key))
    unused = (
        ""
        if past
        else ", which are no features"
        if task.time
        else ", whose past would be features with --time"
    )
    groups |= {
        "The amount": [task.amount] if task.amount else [],
        "The time, which is no feature": [task.time] if task.time else [],
        f"Entities{unused}": task.entities,
        "From their past": past,
        "Other systems' scores, which are no features": task.scores,
        "Left out as row numbers or identifiers": left_out,
    }
    return [
        f"{name}: {', '.join(keys[:_MOST_NAMED])}"
        + (f" and {len(keys) - _MOST_NAMED} more." if len(keys) > _MOST_NAMED else ".")
        for name, keys in groups.items()
        if keys
    ]


def _role_of(reader: ColumnReader, key: str) -> Role:
    """Row numbers and one-off identifiers can give labels away, and say nothing new."""
    form = reader.format_of(key)
    named = bool(_ID_NAME.search(plain_words(key))) and key != reader.task.amount
    if form == "number":
        values = reader.numbers(key).dropna()
        if len(values) < _FEWEST_ROWS or not _is_whole(values.to_numpy()):
            return form
        is_amount = key == reader.task.amount or _AMOUNT_NAME.search(plain_words(key))
        if not is_amount and _numbers_rows(key, values):
            return "one-off"
    if form == "time" or (form == "number" and not named):
        return form
    words = reader.words(key)
    count, distinct, sample = (words.codes >= 0).sum(), len(words.words), words.sample()
    if count < _FEWEST_ROWS:
        return form
    if sample.str.contains(" ").mean() > 0.5 and not named:  # names and free text are features
        return form
    if distinct > 0.95 * count:
        return "one-off"
    coded = distinct > min(_MANY_CODES, count / 5) and sample.str.contains(r"\d").mean() > 0.9
    recurs = (named or coded) and distinct > _FEW_VALUES and key not in reader.task.text
    return "entity" if recurs else "text"


def _amount_among(numbers: list[str]) -> str | None:
    named = [key for key in numbers if _AMOUNT_NAME.search(plain_words(key))]
    return named[0] if len(named) == 1 else None


def kind_of(values: pd.Series) -> str:
    """What a run calls a feature."""
    if not isinstance(values.dtype, pd.CategoricalDtype):
        return "numbers" if values.dtype.kind == "f" else "times"
    words = values.cat.categories
    return "text" if len(words) > max(_FEW_VALUES, values.count() / 2) else "categories"


def _is_whole(values: np.ndarray) -> bool:
    return all((part == part.round()).all() for part in (values[:1000], values))


def is_index_name(key: str) -> bool:
    return bool(_INDEX_NAME.fullmatch(plain_words(key)))


def _numbers_rows(key: str, values: pd.Series) -> bool:
    """A counter never repeats, where a measurement in so narrow a range would, by chance."""
    if (values.diff() == 1).mean() > 0.9 and values.nunique() > len(values) / 10:
        return True
    if not (values[:1000].is_unique and values.is_unique):
        return False
    if is_index_name(key):
        return True
    ties = len(values) ** 2 / (2 * (values.max() - values.min()))
    if values.is_monotonic_increasing or values.is_monotonic_decreasing:
        return bool(ties > _TIES_EXPECTED_IN_ORDER)
    return bool(ties > min(_TIES_EXPECTED, len(values) / 4))
