"""Finding the columns that look personal, by their names and by their values."""

import re
import unicodedata
from functools import cached_property

import pandas as pd

from harness.data.table import Rows
from harness.data.task import Task
from harness.prompts import personal_words as known

_ROWS_TO_JUDGE = 1000
_YEAR = pd.Timedelta(days=365)
_UNIX_SECONDS = (1e9, 2.2e9)  # 2001 to 2039
_YES_OR_NO = {"0", "1", "y", "n", "yes", "no", "t", "f", "true", "false", "unknown"}

_PLACE = r"[^\W\d][\w.'-]*"
STREET = re.compile(
    rf"\b\d{{1,5}}[A-Za-z]?,? (?:(?:[A-Z][\w.'-]*|\d+(?:st|nd|rd|th)) ){{1,3}}"
    r"(?i:street|st|avenue|ave|road|rd|lane|ln|drive|dr|boulevard|blvd|court|ct|place|way|close"
    r"|terrace|square|highway|hwy|ridge|crescent|parkway)\b"
    r"|\b(?i:[\w-]{0,30}(?:stra(?:ß|ss)e|str\.|weg|platz|allee|gasse|straat|laan|gatan|vägen|vej))"
    r" \d{1,4}\b"
    rf"|\b\d{{1,4}},? (?i:rue|avenue|boulevard|chemin|impasse|allée)(?: {_PLACE}){{1,4}}"
    rf"|\b(?:Calle|Avenida|Av\.|Rua|Via|Viale|Piazza|Plaza|[Uu]l\.|ул\.)(?: {_PLACE}){{1,4}},? \d+"
    r"|(?i:\bp\.? ?o\.? box \d+)|[路街道]\d+[号號]|\d丁目"
)
_NUMBERED_PLACE = re.compile(r"(\d{1,5})(?: [A-Z][a-z]+){2}")
_NAME_WORD = r"[^\W\d_]+(?:['.-][^\W\d_]+)*\.?"
_NAME = re.compile(rf"{_NAME_WORD}(?:,? {_NAME_WORD}){{0,4}}")
_EAST_ASIAN_NAME = re.compile(rf"[{known.FAMILY_CHARACTERS}][\u4e00-\u9fff\uac00-\ud7a3]{{1,2}}")
_IDENTITY_NUMBER = re.compile(
    r"[A-Z]{2}\d\d(?: ?[A-Z\d]){11,30}"  # an IBAN
    r"|[A-Z]{2}(?: ?\d\d){3} ?[A-D]"  # a British national insurance number
    r"|[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]"  # an Italian tax code
    r"|[A-Z]{5}\d{4}[A-Z]"  # an Indian tax number
    r"|[A-Z]{1,2}\d{7,17}[A-Z]?|\d{7,17}-?[A-Z]"  # most passports and identity cards
    r"|\d{3}-\d\d-\d{4}|\d{3}\.\d{3}\.\d{3}-\d\d|\d{6,8}-\d{4,7}"
    r"|\d{0,6}[*Xx][*Xx -]{3,14}\d{4}"  # a number with its middle blanked
)


def personal_columns(rows: Rows, task: Task) -> dict[str, str]:
    """Each column that looks personal, with what it seems to hold."""
    columns = {
        str(key): _Column(f"{task.plain_name(str(key))} {key}", values)
        for key, values in rows.items()
        if key != task.amount
    }
    found = {key: kind for key, column in columns.items() if (kind := column.kind())}
    if "addresses" in found.values():  # alone, a postcode tells only the district
        found |= {key: "addresses" for key, column in columns.items() if column.is_postcode()}
    return {key: found[key] for key in columns if key in found}


def _words_of(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", text)
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", spaced.casefold()))
    return re.findall(r"[^\W\d_]+", unicodedata.normalize("NFC", bare))


class _Column:
    def __init__(self, name: str, values: pd.Series) -> None:
        self._words = _words_of(name)
        present = values.dropna()
        self._values = present.iloc[:: len(present) // _ROWS_TO_JUDGE + 1]
        self._is_text = isinstance(values.dtype, pd.CategoricalDtype)

    def kind(self) -> str | None:
        if set(self._texts.str.lower()) <= _YES_OR_NO:
            return None
        if self._is_birth_date():
            return "birth dates"
        if self._is_identity_number():
            return "identity numbers"
        if self._is_address():
            return "addresses"
        return "names" if self._is_name() else None

    def is_postcode(self) -> bool:
        return self._is_called(known.POSTCODE) and not self._has(known.THING)

    def _is_birth_date(self) -> bool:
        if self._is_called(known.BIRTH):
            return True
        if self._values.dtype.kind != "M":
            return False
        early, late = map(pd.Timestamp, self._values.quantile([0.05, 0.95]))
        has_clock = (self._values != self._values.dt.normalize()).mean() > 0.5
        # Few other dates in a table of transactions go back so far, or spread so wide.
        return not has_clock and bool(late - early > (10 if early.year < 1985 else 30) * _YEAR)

    def _is_identity_number(self) -> bool:
        if not self._holds_codes():
            return False
        numbered_person = self._has(known.PERSON) and self._is_called(known.NUMBER)
        if numbered_person or self._is_called(known.IDENTITY):
            return True
        if self._has(known.THING):
            return False
        if self._is_text:
            return self._share(_IDENTITY_NUMBER) > 0.5
        return not self._has(known.ATTRIBUTE) and self._holds_long_numbers()

    def _holds_codes(self) -> bool:
        """Values of four digits or more. Numbers must be whole, and not mostly round sums."""
        values = self._values
        if values.dtype.kind == "M" or (self._texts.str.count(r"\d") >= 4).mean() <= 0.5:
            return False
        return self._is_text or bool((values % 1 == 0).all() and (values % 100 == 0).mean() < 0.5)

    def _holds_long_numbers(self) -> bool:
        """Of nine digits or more, of about one length, and not times."""
        values = self._values
        low, middle, high = values.quantile([0.25, 0.5, 0.95])
        is_time = any(
            (values / unit).between(*_UNIX_SECONDS).all() for unit in (1, 1e3, 1e6, 1e9)
        ) or bool(self._texts.str.fullmatch(r"20\d\d[01]\d[0-3]\d(?:\d\d){1,3}").all())
        return bool(middle >= 1e8 and high < 20 * low and not is_time)

    def _is_address(self) -> bool:
        if self._is_called(known.HOUSE):
            return True
        if self._values.dtype.kind == "f":
            is_degrees = (self._values.abs() <= 180).all() and (self._values % 1 != 0).any()
            is_home = self._is_called(known.COORDINATE) and not self._has(known.THING)
            return bool(is_degrees and is_home)
        if not self._is_text:
            return False
        if self._is_called(known.ADDRESS):
            return True
        is_short = self._texts.str.len().median() < 100
        streets = self._texts.map(lambda text: bool(STREET.search(text)))
        numbers = self._texts.str.extract(f"^{_NUMBERED_PLACE.pattern}")[0]
        numbered = numbers.notna().mean() > 0.5 and numbers.nunique() > 20
        return bool(is_short and (streets.mean() > 0.3 or numbered) and not self._is_of_a_thing())

    def _is_name(self) -> bool:
        if not self._is_text:
            return False
        if self._is_called(known.PERSON_NAME):
            return True
        if self._is_of_a_thing() or self._has(known.REGION):
            return False
        if self._has_only(known.PART_OF_A_NAME) and self._share(_NAME) > 0.5:
            return True
        is_named = self._is_called(known.ANY_NAME)
        is_of_person = self._is_called(known.PERSON)
        if is_named and (is_of_person or self._has_only(known.ANY_NAME)):
            return True
        several_words = self._texts.str.contains(" ").mean() > 0.5 and self._share(_NAME) > 0.5
        could_be_named = is_named or self._has_only(known.PERSON)
        return bool(several_words and could_be_named) or self._holds_common_names()

    def _holds_common_names(self) -> bool:
        if self._share(_EAST_ASIAN_NAME) > 0.5 and self._texts.nunique() > 10:
            return True
        common = known.GIVEN_NAMES | known.FAMILY_NAMES | known.TITLES
        names = [set(_words_of(text)) for text in self._texts if _NAME.fullmatch(text)]
        firms = sum(bool(words & known.COMPANY) for words in names)
        matches = [frozenset(words) for words in names if words & common]
        enough = len(matches) > 0.2 * len(self._texts) and len(set(matches)) >= 3
        return enough and firms < 0.2 * len(names)

    @cached_property
    def _texts(self) -> pd.Series:
        return self._values.astype("str").str.removesuffix(".0")

    def _share(self, pattern: re.Pattern[str]) -> float:
        return float(self._texts.map(lambda text: bool(pattern.fullmatch(text))).mean())

    def _is_called(self, vocabulary: frozenset[str]) -> bool:
        """`address` is, but `address_match` and `address_state` are not."""
        is_region = not known.REGION.isdisjoint(self._words[-1:])
        return self._has(vocabulary) and not self._has(known.ATTRIBUTE) and not is_region

    def _is_of_a_thing(self) -> bool:
        """`store_name` is, but `store_owner_name` is not."""
        ordered = reversed(self._words)
        last = next((word for word in ordered if _is_in(word, known.THING | known.PERSON)), "")
        return _is_in(last, known.THING)

    def _has(self, vocabulary: frozenset[str]) -> bool:
        stems = tuple(term[1:] for term in vocabulary if term[0] == "*")
        return any(
            _is_in(word, vocabulary) or "".join(self._words[at:]).startswith(stems)
            for at, word in enumerate(self._words)
        )

    def _has_only(self, vocabulary: frozenset[str]) -> bool:
        return bool(self._words) and all(_is_in(word, vocabulary) for word in self._words)


def _is_in(word: str, vocabulary: frozenset[str]) -> bool:
    return word in vocabulary or any(term[1:] in word for term in vocabulary if term[0] == "*")
