"""Masking personal data in the report, beyond what prompts mask. No model input changes."""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from harness.data.table import Rows
from harness.data.task import load_task
from harness.errors import HarnessError
from harness.prompts.masking import Mask
from harness.prompts.personal import STREET, personal_columns
from harness.running.dataset import Dataset
from harness.running.tasks import is_data_file
from harness.store.folder import Store

_PLACEHOLDER = "[personal]"
_MIN_REPEAT_LENGTH = 3  # Shorter personal values are not searched for in a row's other text.


def declared_columns(store: Store) -> set[str]:
    """Return the columns that any run declared personal, or raise if that is no longer known."""
    index = store.index()
    records: list[dict[str, Any]] = [{"personal": store.personal()}]
    # A language model's cell records them, even if its task file has changed since.
    fits = (store.fit(path.parent.name) for path in store.folder.glob("cells/*/cell.json"))
    records += [fit.made_from for fit in fits if fit]
    for run in index.runs:
        records.append(run.request)
        name = run.request.get("task")
        if name and not is_data_file(name):
            records.append(_personal_in_task(name))
    return set(_personal_in(records))


def _personal_in_task(name: str) -> dict[str, Any]:
    try:
        return {"personal": load_task(name).personal}
    except HarnessError:
        raise HarnessError(
            f"The task {name} cannot be read, so its personal columns are not known. Restore its"
            " task file as it was in the run."
        ) from None


def _personal_in(record: Any) -> Iterator[str]:
    """Yield the columns that are listed under a key "personal", at any depth."""
    if isinstance(record, dict):
        columns = record.get("personal")
        if isinstance(columns, list):
            yield from map(str, columns)
        record = list(record.values())
    if isinstance(record, list):
        for item in record:
            yield from _personal_in(item)


class Redaction:
    """Masks one table's rows for the report, and records which columns it masked.

    `fully_masked` maps each column whose whole value is hidden to the kind of data that it holds.
    `partly_masked` has the columns in which only parts of the text are hidden.
    """

    def __init__(self, dataset: Dataset, declared: set[str]) -> None:
        self.task = dataset.task
        self.declared = declared | set(dataset.task.personal)
        self._features = dataset.table.features
        self._prompt_mask = dataset.mask
        self.fully_masked = personal_columns(self._features, dataset.task)
        self.fully_masked |= dict.fromkeys(dataset.mask.whole, "card numbers")
        self.fully_masked |= {
            str(key): "declared personal" for key in self._features if key in self.declared
        }
        self.partly_masked = dict.fromkeys(
            key for key in dataset.mask.parts if key not in self.fully_masked
        )
        report_only = [key for key in self.fully_masked if key not in dataset.mask.whole]
        self._mask = Mask(dict.fromkeys(report_only, _PLACEHOLDER), {})

    def rows(self, ids: list[int]) -> Rows:
        """Return these rows of the table, masked."""
        original = self._features.iloc[ids]
        rows = self._mask.apply(self._prompt_mask.apply(original)).copy()
        personal = original[list(self.fully_masked)].select_dtypes("category").to_numpy(object)
        for key in rows.select_dtypes("category").columns.difference(list(self.fully_masked)):
            before = rows[key].tolist()
            after = [
                _mask_free_text(text, values) for text, values in zip(before, personal, strict=True)
            ]
            if after != before:
                rows[key] = pd.Categorical(after)
                self.partly_masked[key] = None
        return rows


def _mask_free_text(text: Any, personal_values: Any) -> Any:
    """Mask street addresses, and repeats of the personal values of the same row."""
    if not isinstance(text, str) or " " not in text:
        return text
    for value in sorted(filter(pd.notna, personal_values), key=len, reverse=True):
        if len(value) >= _MIN_REPEAT_LENGTH:
            text = re.sub(rf"(?i)(?<![\w\[]){re.escape(value)}(?!\w)", _PLACEHOLDER, text)
    return STREET.sub(_PLACEHOLDER, text)
