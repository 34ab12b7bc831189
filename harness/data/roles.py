"""Infer the role of each column that a task does not list: feature, entity or identifier."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from harness.data import names
from harness.data.columns import ColumnReader
from harness.data.derived import infer_derived
from harness.data.task import Column, Format, plain_words
from harness.data.words import EMAIL, FactorizedColumn

# An identifier is different in nearly every row. An entity, such as an account, recurs.
_Role = Literal["identifier", "entity"] | Format

_FEW_VALUES = 50
_MIN_TEXTS = 17  # Fewer distinct values are one-hot encoded, which leaves nothing to read in them.
_MANY_CODES = 1000
_MIN_ROWS_TO_INFER = 20
# A column is different in nearly every row below this share of repeats, or below the lower share
# if it has so many repeats that a model can learn from them.
_MAX_REPEAT_SHARE = 0.05
_MAX_REPEAT_SHARE_IF_MANY = 0.01
_MANY_REPEATS = 200
# Integers that never repeat are a counter if chance would give more repeats than this.
_EXPECTED_TIES = 12
_EXPECTED_TIES_IF_SORTED = 3
_ADDRESS = rf"{EMAIL}|(?:\w+://|www\.|/)\S*|[\pL\d-]+(?:\.[\pL\d-]+)*\.[a-z]{{2,}}(?:[/?]\S*)?"
_HAS_WORDS = r" |[^\x00-\x7f]"  # Many scripts put no spaces between words.


def infer_roles(reader: ColumnReader) -> tuple[dict[str, Column], list[str]]:
    """Return how to read each feature, and the identifier columns that are left out.

    What was inferred is added to `reader.task`: the amount, the entities, the columns of free text
    and the derived features.
    """
    task = reader.task
    roles: dict[str, Any] = {
        key: _infer_role(reader, key) for key in task.unlisted(reader.frame.columns)
    }
    amount = task.amount or _find_amount([key for key, role in roles.items() if role == "number"])

    columns = _listed_columns(reader)
    for key, role in roles.items():
        if key == amount:
            columns[key] = Column(format="money")
        elif role not in ("identifier", "entity"):
            columns[key] = Column(format=role)
    texts = [key for key, column in columns.items() if _is_free_text(reader, key, column)]
    entities = [key for key, role in roles.items() if role == "entity"]
    entities += [key for key in texts if key in roles and _holds_recurring_emails(reader, key)]
    changes = {
        "amount": amount,
        "accounts": task.accounts + entities,
        "role": task.role | dict.fromkeys(texts, "text"),
    }
    reader.task = task.model_copy(update=changes)
    if task.other_columns == "keep":
        columns |= infer_derived(reader, columns)

    worded = _with_prompt_wording(reader, columns)
    reader.task = reader.task.model_copy(update={"columns": task.columns | worded})
    for key, column in worded.items():
        columns[key] = columns[key].model_copy(update={"name": column.name})
    identifiers = [key for key, role in roles.items() if role == "identifier" and key != amount]
    return columns, identifiers


def _listed_columns(reader: ColumnReader) -> dict[str, Column]:
    task = reader.task
    columns = {}
    for key, column in task.columns.items():
        if task.leaves_out(key) or key in task.scores:
            continue
        if not column.derive and (not column.format or _overrules(reader, key, column)):
            column = column.model_copy(update={"format": reader.infer_format(key)})
        columns[key] = column
    return columns


def _overrules(reader: ColumnReader, key: str, column: Column) -> bool:
    """Whether a role contradicts a listed format. Money and integers are numbers already."""
    is_number = column.format in ("money", "integer")
    return key in reader.task.role and not (is_number and reader.task.role[key] == "number")


def _with_prompt_wording(reader: ColumnReader, columns: dict[str, Column]) -> dict[str, Column]:
    """Return the inferred columns that a prompt would not name or format rightly by default.

    The task lists them, which also makes them part of the cache keys of prompted methods.
    """
    task = reader.task
    worded = {}
    for key, column in columns.items():
        name = plain_words(key) if plain_words(key) != task.plain_name(key) else None
        has_own_format = column.derive or column.format in ("time-of-day", "duration")
        if key in task.columns:
            if has_own_format and column != task.columns[key]:
                worded[key] = column
        elif has_own_format:
            worded[key] = column.model_copy(update={"name": name})
        elif name:
            worded[key] = Column(name=name)
    return worded


def _infer_role(reader: ColumnReader, key: str) -> _Role:
    """Single out row numbers and identifiers, which can leak the label and never generalise."""
    task = reader.task
    column_format = reader.infer_format(key)
    if key in task.role:
        return "identifier" if task.role[key] == "identifier" else column_format
    if column_format == "number":
        return column_format if key == task.amount else _role_of_numbers(reader, key)
    return _role_of_text(reader, key) if column_format == "text" else column_format


def _role_of_numbers(reader: ColumnReader, key: str) -> _Role:
    values = reader.numbers(key).dropna()
    if len(values) < _MIN_ROWS_TO_INFER or not _all_integers(values.to_numpy()):
        return "number"
    if not names.names_an_amount(key) and _is_row_counter(key, values):
        return "identifier"
    if names.names_a_measurement(key):
        return "number"
    is_code = names.names_an_id(key) or names.names_a_code(key) or names.names_an_account(key)
    if is_code or (names.may_name_an_id(key) and not _crowds_near_zero(values)):
        return _role_of_text(reader, key)
    return "number"


def _role_of_text(reader: ColumnReader, key: str) -> _Role:
    column = reader.factorize(key)
    filled_count = (column.codes >= 0).sum()
    if filled_count < _MIN_ROWS_TO_INFER:
        return "text"
    sample = column.sample()
    has_id_name = names.may_name_an_id(key) and not names.names_a_measurement(key)
    if _mostly(sample.str.fullmatch(_ADDRESS)):
        return "text"
    if not has_id_name and _mostly(sample.str.contains(_HAS_WORDS)):
        return "text"
    if names.names_a_code(key) and sample.str.fullmatch(r"\d{1,8}").all():
        return "text"  # Postcodes and the like have an order, even where few of them recur.
    has_digits = sample.str.contains(r"\d").mean() > 0.9
    if _is_nearly_unique(column):
        has_one_length = sample.str.len().value_counts(normalize=True).iloc[0] > 0.9
        return "identifier" if has_id_name or has_digits or has_one_length else "text"
    distinct_count = len(column.uniques)
    has_codes = has_digits and distinct_count > min(_MANY_CODES, filled_count / 5)
    if (has_id_name or has_codes) and distinct_count > _FEW_VALUES and key not in reader.task.text:
        return "entity"
    return "text"


def _is_free_text(reader: ColumnReader, key: str, column: Column) -> bool:
    """Whether its values have parts that a model can learn from: words, domains or spellings."""
    if column.format != "text" or column.derive or key in reader.task.role:
        return False
    values = reader.factorize(key)
    distinct_count = len(values.uniques)
    is_varied = distinct_count > (values.codes >= 0).sum() / 2
    if distinct_count < _MIN_TEXTS or not (is_varied or distinct_count > _FEW_VALUES):
        return False
    sample = values.sample()
    if _mostly(sample.str.contains(_HAS_WORDS) | sample.str.fullmatch(_ADDRESS)):
        return True
    return bool(is_varied and _mostly(sample.str.contains(r"\pL{3}")))


def _holds_recurring_emails(reader: ColumnReader, key: str) -> bool:
    column = reader.factorize(key)
    if key in (*reader.task.text, *reader.task.role) or len(column.uniques) <= _FEW_VALUES:
        return False
    return _mostly(column.sample().str.fullmatch(EMAIL)) and not _is_nearly_unique(column)


def _mostly(matches: pd.Series) -> bool:
    return bool(matches.mean() > 0.5)


def _is_nearly_unique(column: FactorizedColumn) -> bool:
    filled_count = (column.codes >= 0).sum()
    repeats = filled_count - len(column.uniques)
    limit = _MAX_REPEAT_SHARE_IF_MANY if repeats >= _MANY_REPEATS else _MAX_REPEAT_SHARE
    return bool(repeats < limit * filled_count)


def _crowds_near_zero(values: pd.Series) -> bool:
    """Counts thin out towards their largest value, whereas numbered things fill their range."""
    return bool(values.min() <= 1 and values.median() < values.max() / 3)


def _find_amount(numeric_columns: list[str]) -> str | None:
    candidates = [key for key in numeric_columns if names.names_an_amount(key)]
    return candidates[0] if len(candidates) == 1 else None


def _all_integers(values: np.ndarray) -> bool:
    # The first values usually settle it, which saves a pass over a long column.
    return all((part == part.round()).all() for part in (values[:1000], values))


def _is_row_counter(key: str, values: pd.Series) -> bool:
    """A counter never repeats, whereas a measurement in so narrow a range would by chance."""
    if (values.diff() == 1).mean() > 0.9 and values.nunique() > len(values) / 10:
        return True
    if not (values[:1000].is_unique and values.is_unique):
        return False
    if names.names_an_index(key):
        return True
    expected_ties = len(values) ** 2 / (2 * (values.max() - values.min()))
    if values.is_monotonic_increasing or values.is_monotonic_decreasing:
        return bool(expected_ties > _EXPECTED_TIES_IF_SORTED)
    return bool(expected_ties > min(_EXPECTED_TIES, len(values) / 4))
