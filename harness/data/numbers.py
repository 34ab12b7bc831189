"""Parse numbers as people write them: 1,234.50, 1.234,50, $ 12, (7.00), 5.00 CR, 15%."""

from typing import ClassVar

import numpy as np
import pandas as pd

from harness.config.choices import DecimalMark

_CURRENCY = (
    r"(?:US|[ACR])?\p{Sc}|\b(?:USD|EUR|GBP|CHF|JPY|CNY|INR|BRL|CAD|AUD|SEK|NOK|DKK|PLN|kr)\b"
)
_SPACE = "[ \xa0\u202f\u2009]"
_WITH_POINT = r"(?:(?:\d+|[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_WITH_COMMA = r"(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?(?:[eE][-+]?\d+)?"
_MINUS = "[-\u2212\u2013]"
_CREDIT_OR_DEBIT = r"^(.*\d) ([CD][Rr])\.?$|^(.*[.,]\d\d)([CD]R)$"
_INFINITE = "1e999"


class NumberParser:
    """Parses a column's distinct values as numbers, with a decimal point or a decimal comma."""

    WORDS: ClassVar[dict[str, str]] = {"true": "1", "false": "0"} | {
        sign + word: _INFINITE for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")
    }

    def __init__(self, texts: pd.Series) -> None:
        self.texts = texts
        lowercase = texts.str.lower()
        words = lowercase[lowercase.isin(self.WORDS)]
        texts = texts.mask(texts.index.isin(words.index), words.map(self.WORDS).astype("str"))
        cleaned = texts.str.replace(_CURRENCY, "", regex=True).str.strip()
        # Statements mark an amount as a credit or a debit instead of giving it a sign.
        marked = cleaned.where(cleaned.str.fullmatch(_CREDIT_OR_DEBIT), "")
        self.sides = marked.str.replace(_CREDIT_OR_DEBIT, r"\2\4", regex=True).str.upper()
        if (self.sides != "").any():
            cleaned = cleaned.str.replace(_CREDIT_OR_DEBIT, r"\1\3", regex=True)
        # Spaces and apostrophes may separate thousands.
        cleaned = cleaned.str.replace(f"(?:{_SPACE}|['\u2019])(\\d{{3}})", r"\1", regex=True)
        self._is_negative = cleaned.str.contains(rf"^{_MINUS}|{_MINUS}$|^\(.*\)$")
        self._is_percent = cleaned.str.endswith("%")
        signed = rf"^(?:\(([^()]*)\)|(?:\+|{_MINUS})(.*)|(.*){_MINUS})$"
        cleaned = cleaned.str.replace(signed, r"\1\2\3", regex=True)
        self._digits = cleaned.str.removesuffix("%").str.strip()
        self._valid_with = {
            "point": self._digits.str.fullmatch(_WITH_POINT),
            "comma": self._digits.str.fullmatch(_WITH_COMMA),
        }
        self.numeric = self._valid_with["point"] | self._valid_with["comma"]
        has_mark = self._digits.str.contains("[.,]")
        self.ambiguous = self._valid_with["point"] & self._valid_with["comma"] & has_mark

    def likely_decimal_mark(self) -> tuple[DecimalMark | None, int]:
        """Return the decimal mark that more values require, and the number of those values."""
        points = int((self.numeric & ~self._valid_with["comma"]).sum())
        commas = int((self.numeric & ~self._valid_with["point"]).sum())
        if points == commas:
            return None, 0
        return ("point", points) if points > commas else ("comma", commas)

    def in_other_currencies(self) -> pd.Series:
        """Return the values that are not in the most common currency."""
        amounts = self.texts[self.texts.str.contains(_CURRENCY)]
        symbols = amounts.str.replace(f"^.*?({_CURRENCY}).*$", r"\1", regex=True)
        return amounts[symbols != symbols.value_counts().idxmax()] if len(amounts) else amounts

    def parse(self, mark: DecimalMark, negative_side: str = "CR") -> pd.Series:
        """Return the numbers, with NaN for a value that is not valid with this decimal mark."""
        digits = self._digits.where(self._valid_with[mark])
        thousands_separator = "," if mark == "point" else "."
        digits = digits.str.replace(thousands_separator, "").str.replace(",", ".")
        digits = digits.where(~self._is_percent | digits.str.contains("[eE]"), digits + "e-2")
        signs = np.where(self._is_negative | (self.sides == negative_side), -1, 1)
        return digits.astype("float64[pyarrow]").astype("float64") * signs
