"""Read the label, and other systems' flags, which are written in the same ways."""

import shlex

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from harness.data.columns import ColumnReader
from harness.errors import InputError

_LABEL_PAIRS = [
    ("0", "1"),
    ("false", "true"),
    ("no", "yes"),
    ("n", "y"),
    ("legit", "fraud"),
    ("legitimate", "fraud"),
]
_REST = "rest"
_MAX_VALUES_SHOWN = 8


def read_labels(reader: ColumnReader) -> NDArray[np.int8]:
    """Read the label as 1 for fraud, 0 for legitimate and -1 for a row that has neither."""
    task = reader.task
    column = reader.factorize(task.label)
    values = _normalize(column.uniques)
    classes = set(values)
    shown = column.uniques.sort_values()[:_MAX_VALUES_SHOWN]
    examples = ", ".join(repr(value[:60]) for value in shown) or "no values"
    subject = f"The label '{task.label}' of {reader.raw_table.name}"
    if len(classes) < 2 or (len(classes) > 2 and not task.negative):
        advice = "Name another column with --label."
        if len(classes) > 2:
            advice = (
                "Name the two classes with --positive VALUE --negative VALUE, which leaves the"
                " other rows out, or use --negative rest. If this is not the label, check --label."
            )
        raise InputError(
            f"{subject} must have two values, and has {len(classes)} ({examples}). {advice}"
        )

    negatives = set(_normalize(pd.Series(task.negative, dtype="str")))
    if unknown := sorted(negatives - classes - {_REST}):
        raise InputError(
            f"{subject} has no value {unknown[0]!r}. It has {examples}. Check --negative."
        )
    if task.positive is None:
        positive = _default_positive(classes, negatives)
    else:
        positive = _normalize(pd.Series([task.positive]))[0]
    if positive not in classes:
        raise InputError(
            f"{subject} has the values {examples}. Name the one that means fraud with --positive."
        )
    if positive in negatives:
        raise InputError(f"{shlex.quote(positive)} is given to both --positive and --negative.")
    if not negatives or _REST in negatives - classes:
        negatives = classes
    per_value = np.select([values == positive, values.isin(negatives)], [1, 0], -1)
    return np.asarray(column.to_rows(per_value, -1), np.int8)


def read_score(reader: ColumnReader, key: str) -> pd.Series:
    """Read another system's output: numbers, or flags written like labels, such as yes/no."""
    if not types.is_numeric_dtype(reader.frame[key]):
        column = reader.factorize(key)
        flags = _normalize(column.uniques)
        for pair in _LABEL_PAIRS:
            if flags.isin(pair).all():
                return pd.Series(column.to_rows(flags == pair[1], np.nan), reader.frame.index)
    return reader.numbers(key)


def _default_positive(classes: set[str], negatives: set[str]) -> str:
    """The value that means fraud, if only one can."""
    candidates = classes - negatives
    if not negatives:
        candidates = {fraud for other, fraud in _LABEL_PAIRS if {other, fraud} == classes}
    elif len(candidates) > 1:
        candidates &= {fraud for _, fraud in _LABEL_PAIRS}
    return candidates.pop() if len(candidates) == 1 else ""


def _normalize(texts: pd.Series) -> pd.Series:
    return texts.str.strip().str.lower().str.replace(r"[.,]0+$", "", regex=True)
