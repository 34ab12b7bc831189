"""Taking card numbers, e-mail addresses, phone numbers and personal columns out of rows."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from harness.data.table import Rows
from harness.data.words import categories

_YEAR = r"(?:19|20)\d\d"
_DATE = rf"(?<!\d)(?:{_YEAR}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]{_YEAR})(?![-.]?\d)"
_LOCAL = r"[\w.+'%-]"
_EMAIL = re.compile(rf"(?<!{_LOCAL}){_LOCAL}+@[\w-]+(?:\.[\w-]+)+")
_NUMBER = re.compile(rf"({_DATE})|\+?\(?\d(?:[\s()./\u2010-\u2015-]{{0,3}}(?!{_DATE})\d)*")
_DECIMAL = re.compile(r"[+(]*\d{1,11}\.\d{1,6}")
_COULD_BE_PERSONAL = r"@|(?:\p{Nd}\P{Nd}{0,3}){7}"  # for Arrow, which is quick on a million values


def mask_text(text: str) -> str:
    return _NUMBER.sub(_mask_number, _EMAIL.sub("[email]", text))


def _mask_number(found: re.Match[str]) -> str:
    """A mistyped card number is personal too, so no check digit is asked for."""
    run, digits = found[0], sum(character.isdecimal() for character in found[0])
    before = found.string[max(0, found.start() - 1) : found.start()]
    if found[1] or _DECIMAL.fullmatch(run):
        return run
    if run[0] == "+" and digits >= 8:
        return "[phone]"
    if digits >= 12:
        return "[card]"
    if before.isalpha() or before in ("$", "€", "£"):  # a code such as C1231006815, or a sum
        return run
    return "[phone]" if digits >= 9 or re.fullmatch(r"\d{3}-\d{4}", run) else run


@dataclass(frozen=True)
class Mask:
    whole: dict[str, str]  # columns that read as one word
    parts: dict[str, Any]  # for a text column in which something has to go: each category, masked

    @classmethod
    def of(cls, rows: Rows, personal: list[str]) -> "Mask":
        numbers, texts = (rows.select_dtypes(kind).columns for kind in ("float", "category"))
        whole = {key: "[card]" for key in numbers if _holds_cards(rows[key])}
        whole |= {key: "[personal]" for key in personal if key in rows}
        parts = {}
        for key in texts.difference(list(whole)):
            words = pd.Series(rows[key].cat.categories, dtype="str")
            suspect = pc.match_substring_regex(pa.array(words), _COULD_BE_PERSONAL)
            before = words[np.asarray(suspect, bool)]
            if (before != (after := before.map(mask_text))).any():
                words[before.index] = after
                parts[key] = categories(words).array
        return cls(whole, parts)

    @property
    def columns(self) -> list[str]:
        return sorted([*self.whole, *self.parts])

    def apply(self, rows: Rows) -> Rows:
        if not self.columns:
            return rows
        masked = rows.copy(deep=False)
        for key, word in self.whole.items():
            masked[key] = pd.Categorical.from_codes(np.zeros(len(rows), np.int8), pd.Index([word]))
        for key, words in self.parts.items():
            masked[key] = words.take(rows[key].cat.codes.to_numpy(), allow_fill=True)
        return masked


def _holds_cards(values: pd.Series) -> bool:
    """Card numbers read as numbers. Unlike times in milliseconds, they pass Luhn's check."""
    sample = values.iloc[:: max(1, len(values) // 1000)].dropna().to_numpy()
    long = sample[(sample >= 1e11) & (sample < 1e19) & (sample % 1 == 0)]
    exact = long[long < 2**53].astype(np.int64)
    if len(long) <= len(sample) / 2 or not len(exact):
        return False
    digits = exact[:, None] // 10 ** np.arange(16) % 10
    digits[:, 1::2] = np.add(*np.divmod(2 * digits[:, 1::2], 10))
    return bool((digits.sum(1) % 10 == 0).mean() > 0.8)
