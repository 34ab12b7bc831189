"""Numbers as people write them: 1,234.50, 1.234,50, $ 12, (7.00), 15%."""

import numpy as np
import pandas as pd

from harness.config.choices import DecimalMark

_CURRENCY = (
    r"(?:US|[ACR])?\p{Sc}|\b(?:USD|EUR|GBP|CHF|JPY|CNY|INR|BRL|CAD|AUD|SEK|NOK|DKK|PLN|kr)\b"
)
_SPACE = "[ \xa0\u202f\u2009]"
_WITH_POINT = r"(?:(?:\d+|[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_WITH_COMMA = r"(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?(?:[eE][-+]?\d+)?"
_SIGNS = "[-\u2212\u2013]"


class NumberParser:
    """Distinct words, which may be numbers."""

    def __init__(self, words: pd.Series) -> None:
        self.words = words
        bare = words.str.replace(_CURRENCY, "", regex=True).str.strip()
        bare = bare.str.replace(f"(?:{_SPACE}|['\u2019])(\\d{{3}})", r"\1", regex=True)
        self._negative = bare.str.contains(rf"^{_SIGNS}|{_SIGNS}$|^\(.*\)$")
        self._percent = bare.str.endswith("%")
        around = rf"^(?:\(([^()]*)\)|(?:\+|{_SIGNS})(.*)|(.*){_SIGNS})$"
        bare = bare.str.replace(around, r"\1\2\3", regex=True)
        self._digits = bare.str.removesuffix("%").str.strip()
        self._fits = {
            "point": self._digits.str.fullmatch(_WITH_POINT),
            "comma": self._digits.str.fullmatch(_WITH_COMMA),
        }
        self.numeric = self._fits["point"] | self._fits["comma"]
        marked = self._digits.str.contains("[.,]")
        self.ambiguous = self._fits["point"] & self._fits["comma"] & marked

    def evidence(self) -> tuple[DecimalMark | None, int]:
        """The mark that most words need, and how many they are."""
        points, commas = (int((self.numeric & ~self._fits[m]).sum()) for m in ("comma", "point"))
        if points == commas:
            return None, 0
        return ("point", points) if points > commas else ("comma", commas)

    def currencies(self) -> pd.Series:
        """The first word in each currency."""
        marked = self.words[self.words.str.contains(_CURRENCY)]
        signs = marked.str.replace(f"^.*?({_CURRENCY}).*$", r"\1", regex=True)
        return marked[~signs.duplicated()]

    def values(self, mark: DecimalMark) -> pd.Series:
        """NaN where a word is no number with that mark."""
        plain = self._digits.where(self._fits[mark])
        plain = plain.str.replace("," if mark == "point" else ".", "").str.replace(",", ".")
        plain = plain.where(~self._percent | plain.str.contains("[eE]"), plain + "e-2")
        return plain.astype("float64[pyarrow]").astype("float64") * np.where(self._negative, -1, 1)
