"""Masks personal data in rows: whole columns, and numbers and addresses inside text."""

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
_EMAIL_LOCAL_PART = r"[\w.+'%-]"
_EMAIL = re.compile(rf"(?<!{_EMAIL_LOCAL_PART}){_EMAIL_LOCAL_PART}+@[\w-]+(?:\.[\w-]+)+")
_NUMBER = re.compile(rf"({_DATE})|\+?\(?\d(?:[\s()./\u2010-\u2015-]{{0,3}}(?!{_DATE})\d)*")
_DECIMAL = re.compile(r"[+(]*\d{1,11}\.\d{1,6}")

_OCTET = r"(?:25[0-5]|2[0-4]\d|[01]?\d?\d)"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}(?!\.?\d)"
_HEX = "[0-9A-Fa-f]"
_GROUP = rf"{_HEX}{{1,4}}"
_IPV6 = (
    r"(?=[A-Fa-f:]{0,39}\d)"  # require a digit, or `add::face` would match
    rf"(?:(?:{_GROUP}:){{6}}(?:{_IPV4}|{_GROUP}:{_GROUP})"
    rf"|(?:{_GROUP}(?::{_GROUP}){{0,6}})?::(?:(?:{_GROUP}:){{0,6}}(?:{_IPV4}|{_GROUP}))?)"
)
_IBAN_GROUP = r" ?(?=[A-Z]{0,3}\d)[A-Z\d]"
# Counting digits would misclassify these formats. Each key is the placeholder that replaces a
# match, except that matches of "kept" are left unchanged.
_KNOWN_FORMATS = {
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
_KNOWN_FORMAT = re.compile(
    "|".join(f"(?P<{name}>{regex})" for name, regex in _KNOWN_FORMATS.items())
)
# Arrow runs this cheap prefilter, so that Python's slower patterns see only a few values.
_COULD_BE_PERSONAL = (
    rf"@|(?:\p{{Nd}}\P{{Nd}}{{0,3}}){{7}}|\d\.\d+\.\d+\.\d|::|(?:{_HEX}+[:-]){{4}}|[A-Z]{{2}}\d\d"
)


def mask_text(text: str) -> str:
    """Replace e-mail addresses, card numbers and similar data with placeholders like `[card]`."""
    text = _EMAIL.sub("[email]", text)
    pieces = []
    position = 0
    for match in _KNOWN_FORMAT.finditer(text):
        if match.lastgroup != "account" or _is_iban(match[0]):
            replacement = match[0] if match.lastgroup == "kept" else f"[{match.lastgroup}]"
            pieces += [_mask_by_length(text[position : match.start()]), replacement]
            position = match.end()
    return "".join([*pieces, _mask_by_length(text[position:])])


def _is_iban(text: str) -> bool:
    code = text.replace(" ", "")
    digits = "".join(str(int(character, 36)) for character in code[4:] + code[:4])
    return len(code) >= 15 and int(digits) % 97 == 1


def _mask_by_length(text: str) -> str:
    return _NUMBER.sub(_mask_number, text)


def _mask_number(match: re.Match[str]) -> str:
    """Mask by digit count. Check digits are ignored: a mistyped card number is personal too."""
    number = match[0]
    digit_count = sum(character.isdecimal() for character in number)
    preceding = match.string[max(0, match.start() - 1) : match.start()]
    if match[1] or _DECIMAL.fullmatch(number):
        return number
    if number[0] == "+" and digit_count >= 8:
        return "[phone]"
    if digit_count >= 12:
        return "[card]"
    if preceding.isalpha() or preceding in ("$", "€", "£"):  # a code like C1231006815, or money
        return number
    return "[phone]" if digit_count >= 9 or re.fullmatch(r"\d{3}-\d{4}", number) else number


@dataclass(frozen=True)
class Mask:
    """The replacements that remove personal data from one table."""

    whole: dict[str, str]  # columns that are replaced entirely, with the placeholder of each
    parts: dict[str, Any]  # text columns that are masked in part, with their masked categories
    by_form: bool = False  # whether a known format, such as an IP address, changed any text

    @classmethod
    def of(cls, rows: Rows, personal: list[str]) -> Mask:
        """Find what to mask in `rows`. The columns in `personal` are masked entirely."""
        numeric_keys = rows.select_dtypes("float").columns
        text_keys = rows.select_dtypes("category").columns
        whole = {key: "[card]" for key in numeric_keys if _holds_card_numbers(rows[key])}
        whole |= {key: "[personal]" for key in personal if key in rows}
        parts = {}
        by_form = False
        for key in text_keys.difference(list(whole)):
            values = pd.Series(rows[key].cat.categories, dtype="str")
            suspect = pc.match_substring_regex(pa.array(values), _COULD_BE_PERSONAL)
            before = values[np.asarray(suspect, bool)]
            after = before.map(mask_text)
            by_form = by_form or any(
                masked != _mask_by_length(_EMAIL.sub("[email]", text))
                for text, masked in zip(before, after, strict=True)
            )
            if (before != after).any():
                values[before.index] = after
                parts[key] = categories(values).array
        return cls(whole, parts, by_form)

    @property
    def columns(self) -> list[str]:
        return sorted([*self.whole, *self.parts])

    @property
    def identity(self) -> list[Any]:
        """The mask's part of a cache key.

        It mentions the known formats only if they changed some text, so scores that were stored
        without them stay valid for all other tables.
        """
        return [*self.columns, {"forms": 1}] if self.by_form else self.columns

    def apply(self, rows: Rows) -> Rows:
        if not self.columns:
            return rows
        masked = rows.copy(deep=False)
        for key, placeholder in self.whole.items():
            masked[key] = pd.Categorical.from_codes(
                np.zeros(len(rows), np.int8), pd.Index([placeholder])
            )
        for key, masked_categories in self.parts.items():
            masked[key] = masked_categories.take(rows[key].cat.codes.to_numpy(), allow_fill=True)
        return masked


def _holds_card_numbers(values: pd.Series) -> bool:
    """Detect card numbers parsed as floats. Unlike timestamps, they pass the Luhn check."""
    sample = values.iloc[:: max(1, len(values) // 1000)].dropna().to_numpy()
    long = sample[(sample >= 1e11) & (sample < 1e19) & (sample % 1 == 0)]
    exact = long[long < 2**53].astype(np.int64)
    if len(long) <= len(sample) / 2 or not len(exact):
        return False
    digits = exact[:, None] // 10 ** np.arange(16) % 10
    digits[:, 1::2] = np.add(*np.divmod(2 * digits[:, 1::2], 10))
    return bool((digits.sum(1) % 10 == 0).mean() > 0.8)
