"""What the page masks beyond what prompts do. It changes no prompt that a model gets."""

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

_WORD = "[personal]"
_SHORTEST_REPEAT = 3  # characters of a personal value that is looked for in the row's other text


def declared_columns(store: Store) -> set[str]:
    """Those that any run of the folder called personal. Fails if that can no longer be known."""
    index = store.index()
    records: list[dict[str, Any]] = [{"personal": store.personal()}]
    # A language model's cell keeps them, even if its task file has changed since.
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
            f"The task {name} cannot be read, so its personal columns are not known. Put it back"
            " as it was in the run."
        ) from None


def _personal_in(record: Any) -> Iterator[str]:
    if isinstance(record, dict):
        if isinstance(columns := record.get("personal"), list):
            yield from map(str, columns)
        record = list(record.values())
    if isinstance(record, list):
        for item in record:
            yield from _personal_in(item)


class Redaction:
    """Masks one table's rows for the page, and remembers in which columns."""

    def __init__(self, dataset: Dataset, declared: set[str]) -> None:
        self.task = dataset.task
        self.declared = declared | set(dataset.task.personal)
        self._features = dataset.table.features
        self._prompt_mask = dataset.mask
        self.whole = personal_columns(self._features, dataset.task)
        self.whole |= dict.fromkeys(dataset.mask.whole, "card numbers")
        self.whole |= {
            str(key): "declared personal" for key in self._features if key in self.declared
        }
        self.partly = dict.fromkeys(key for key in dataset.mask.parts if key not in self.whole)
        further = [key for key in self.whole if key not in dataset.mask.whole]
        self._mask = Mask(dict.fromkeys(further, _WORD), {})

    def rows(self, ids: list[int]) -> Rows:
        original = self._features.iloc[ids]
        rows = self._mask.apply(self._prompt_mask.apply(original)).copy()
        personal = original[list(self.whole)].select_dtypes("category").to_numpy(object)
        for key in rows.select_dtypes("category").columns.difference(list(self.whole)):
            before = rows[key].tolist()
            after = [_without(*pair) for pair in zip(before, personal, strict=True)]
            if after != before:
                rows[key] = pd.Categorical(after)
                self.partly[key] = None
        return rows


def _without(text: Any, personal: Any) -> Any:
    """Free text may hold a street, or repeat a personal value of its row."""
    if not isinstance(text, str) or " " not in text:
        return text
    for value in sorted(filter(pd.notna, personal), key=len, reverse=True):
        if len(value) >= _SHORTEST_REPEAT:
            text = re.sub(rf"(?i)(?<![\w\[]){re.escape(value)}(?!\w)", _WORD, text)
    return STREET.sub(_WORD, text)
