"""Taking personal columns, and personal numbers and addresses in text, out of rows."""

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

_OCTET = r"(?:25[0-5]|2[0-4]\d|[01]?\d?\d)"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}(?!\.?\d)"
_HEX = "[0-9A-Fa-f]"
_GROUP = rf"{_HEX}{{1,4}}"
_IPV6 = (
    r"(?=[A-Fa-f:]{0,39}\d)"  # or `add::face` would be one
    rf"(?:(?:{_GROUP}:){{6}}(?:{_IPV4}|{_GROUP}:{_GROUP})"
    rf"|(?:{_GROUP}(?::{_GROUP}){{0,6}})?::(?:(?:{_GROUP}:){{0,6}}(?:{_IPV4}|{_GROUP}))?)"
)
_IBAN_GROUP = r" ?(?=[A-Z]{0,3}\d)[A-Z\d]"
# Forms that a count of digits would misread, by the word that replaces them.
_FORMS = {
    "ip": rf"(?<!\w){_IPV6}(?!\w)|(?<!\d)(?<!\d\.)(?<!\+){_IPV4}",
    "mac": rf"(?<![\w:-]){_HEX}{{2}}(?:[:-]{_HEX}{{2}}){{5}}(?![:-]?\w)",
    "account": rf"\b[A-Z]{{2}}\d\d ?[A-Z\d]{{4}}(?:{_IBAN_GROUP}{{4}}){{1,6}}"
    rf"(?:{_IBAN_GROUP}{{1,3}})?\b",
    "id": r"(?<![\d+-])\d{3}-\d\d-\d{4}(?!-?\d)"  # a US social security number
    rf"|\b{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}\b",  # a UUID
    "phone": r"(?<![\w+.])(?<!\d[ /-])00[1-9](?:[ ./-]?\d){9,12}(?![ ./-]?\d)",
    "kept": r"(?<![\d:])(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d{1,9})?)?(?![:./-]?\d)"  # time
    r"|(?i:\bv|\b(?:version|chrome|firefox|safari|edge?)[ /])\d{1,3}(?:\.\d{1,5}){2,3}(?!\.?\d)"
    r"|(?<![\d.])[1-9]\d{0,2}(?:\.\d{3}){2,3},\d\d(?!\d)",  # an amount with a decimal comma
}
_KNOWN_FORM = re.compile("|".join(f"(?P<{word}>{form})" for word, form in _FORMS.items()))
# For Arrow, which is quick on a million values.
_COULD_BE_PERSONAL = (
    rf"@|(?:\p{{Nd}}\P{{Nd}}{{0,3}}){{7}}|\d\.\d+\.\d+\.\d|::|(?:{_HEX}+[:-]){{4}}|[A-Z]{{2}}\d\d"
)


def mask_text(text: str) -> str:
    text = _EMAIL.sub("[email]", text)
    pieces, done = [], 0
    for found in _KNOWN_FORM.finditer(text):
        if found.lastgroup != "account" or _is_iban(found[0]):
            word = found[0] if found.lastgroup == "kept" else f"[{found.lastgroup}]"
            pieces += [_mask_by_length(text[done : found.start()]), word]
            done = found.end()
    return "".join([*pieces, _mask_by_length(text[done:])])


def _is_iban(text: str) -> bool:
    code = text.replace(" ", "")
    digits = "".join(str(int(character, 36)) for character in code[4:] + code[:4])
    return len(code) >= 15 and int(digits) % 97 == 1


def _mask_by_length(text: str) -> str:
    return _NUMBER.sub(_mask_number, text)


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
    by_form: bool = False  # whether a known form, such as an IP address, changed any text

    @classmethod
    def of(cls, rows: Rows, personal: list[str]) -> "Mask":
        numbers, texts = (rows.select_dtypes(kind).columns for kind in ("float", "category"))
        whole = {key: "[card]" for key in numbers if _holds_cards(rows[key])}
        whole |= {key: "[personal]" for key in personal if key in rows}
        parts = {}
        by_form = False
        for key in texts.difference(list(whole)):
            words = pd.Series(rows[key].cat.categories, dtype="str")
            suspect = pc.match_substring_regex(pa.array(words), _COULD_BE_PERSONAL)
            before = words[np.asarray(suspect, bool)]
            after = before.map(mask_text)
            by_form = by_form or any(
                masked != _mask_by_length(_EMAIL.sub("[email]", text))
                for text, masked in zip(before, after, strict=True)
            )
            if (before != after).any():
                words[before.index] = after
                parts[key] = categories(words).array
        return cls(whole, parts, by_form)

    @property
    def columns(self) -> list[str]:
        return sorted([*self.whole, *self.parts])

    @property
    def identity(self) -> list[Any]:
        """For a cell's key. Scores from before the known forms stay valid where none applies."""
        return [*self.columns, {"forms": 1}] if self.by_form else self.columns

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
