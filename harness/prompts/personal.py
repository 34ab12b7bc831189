"""Heuristics that detect personal columns from their names and values."""

import re
import unicodedata
from functools import cached_property

import pandas as pd

from harness.data.table import Rows
from harness.data.task import Task
from harness.prompts import personal_words as terms

_SAMPLE_SIZE = 1000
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
_EAST_ASIAN_NAME = re.compile(rf"[{terms.FAMILY_CHARACTERS}][\u4e00-\u9fff\uac00-\ud7a3]{{1,2}}")
_IDENTITY_NUMBER = re.compile(
    r"[A-Z]{2}\d\d(?: ?[A-Z\d]){11,30}"  # an IBAN
    r"|[A-Z]{2}(?: ?\d\d){3} ?[A-D]"  # a British national insurance number
    r"|[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]"  # an Italian tax code
    r"|[A-Z]{5}\d{4}[A-Z]"  # an Indian tax number
    r"|[A-Z]{1,2}\d{7,17}[A-Z]?|\d{7,17}-?[A-Z]"  # most passports and identity cards
    r"|\d{3}-\d\d-\d{4}|\d{3}\.\d{3}\.\d{3}-\d\d|\d{6,8}-\d{4,7}"
    r"|\d{0,6}[*Xx][*Xx -]{3,14}\d{4}"  # a number whose middle digits are hidden
)


def personal_columns(rows: Rows, task: Task) -> dict[str, str]:
    """Map each column that looks personal to the kind of data that it seems to hold."""
    columns = {
        str(key): _ColumnDetector(f"{task.plain_name(str(key))} {key}", values)
        for key, values in rows.items()
        if key != task.amount
    }
    kinds = {key: kind for key, column in columns.items() if (kind := column.kind())}
    if "addresses" in kinds.values():  # on its own, a postcode reveals only the district
        kinds |= {key: "addresses" for key, column in columns.items() if column.is_postcode()}
    # The days since a birth date give that date away.
    kinds |= {
        key: kinds[source]
        for key in columns
        for source in task.generated_from(key)
        if source in kinds
    }
    return {key: kinds[key] for key in columns if key in kinds}


def _split_words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", text)
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", spaced.casefold()))
    return re.findall(r"[^\W\d_]+", unicodedata.normalize("NFC", unaccented))


class _ColumnDetector:
    """Classifies one column from the words in its name and a sample of its values."""

    def __init__(self, name: str, values: pd.Series) -> None:
        self._name_words = _split_words(name)
        present = values.dropna()
        self._values = present.iloc[:: len(present) // _SAMPLE_SIZE + 1]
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
        return self._name_means(terms.POSTCODE) and not self._name_has(terms.THING)

    def _is_birth_date(self) -> bool:
        if self._name_means(terms.BIRTH):
            return True
        if self._values.dtype.kind != "M":
            return False
        early, late = map(pd.Timestamp, self._values.quantile([0.05, 0.95]))
        has_time_of_day = (self._values != self._values.dt.normalize()).mean() > 0.5
        # Few other dates in a table of transactions go back so far or span so many years.
        min_years = 10 if early.year < 1985 else 30
        return not has_time_of_day and bool(late - early > min_years * _YEAR)

    def _is_identity_number(self) -> bool:
        if not self._holds_codes():
            return False
        numbered_person = self._name_has(terms.PERSON) and self._name_means(terms.NUMBER)
        if numbered_person or self._name_means(terms.IDENTITY):
            return True
        if self._name_has(terms.THING):
            return False
        if self._is_text:
            return self._match_rate(_IDENTITY_NUMBER) > 0.5
        return not self._name_has(terms.ATTRIBUTE) and self._holds_long_numbers()

    def _holds_codes(self) -> bool:
        """Whether most values have four or more digits. Numbers must be whole and seldom round."""
        values = self._values
        if values.dtype.kind == "M" or (self._texts.str.count(r"\d") >= 4).mean() <= 0.5:
            return False
        return self._is_text or bool((values % 1 == 0).all() and (values % 100 == 0).mean() < 0.5)

    def _holds_long_numbers(self) -> bool:
        """Whether the values have nine or more digits, similar lengths, and are not times."""
        values = self._values
        low, median, high = values.quantile([0.25, 0.5, 0.95])
        is_time = any(
            (values / unit).between(*_UNIX_SECONDS).all() for unit in (1, 1e3, 1e6, 1e9)
        ) or bool(self._texts.str.fullmatch(r"20\d\d[01]\d[0-3]\d(?:\d\d){1,3}").all())
        return bool(median >= 1e8 and high < 20 * low and not is_time)

    def _is_address(self) -> bool:
        if self._name_means(terms.HOUSE):
            return True
        if self._values.dtype.kind == "f":
            is_degrees = (self._values.abs() <= 180).all() and (self._values % 1 != 0).any()
            is_home = self._name_means(terms.COORDINATE) and not self._name_has(terms.THING)
            return bool(is_degrees and is_home)
        if not self._is_text:
            return False
        if self._name_means(terms.ADDRESS):
            return True
        is_short = self._texts.str.len().median() < 100
        streets = self._texts.map(lambda text: bool(STREET.search(text)))
        numbers = self._texts.str.extract(f"^{_NUMBERED_PLACE.pattern}")[0]
        numbered = numbers.notna().mean() > 0.5 and numbers.nunique() > 20
        return bool(
            is_short and (streets.mean() > 0.3 or numbered) and not self._describes_a_thing()
        )

    def _is_name(self) -> bool:
        if not self._is_text:
            return False
        if self._name_means(terms.PERSON_NAME):
            return True
        if self._describes_a_thing() or self._name_has(terms.REGION):
            return False
        if self._name_has_only(terms.PART_OF_A_NAME) and self._match_rate(_NAME) > 0.5:
            return True
        is_named = self._name_means(terms.ANY_NAME)
        is_of_person = self._name_means(terms.PERSON)
        if is_named and (is_of_person or self._name_has_only(terms.ANY_NAME)):
            return True
        several_words = self._texts.str.contains(" ").mean() > 0.5 and self._match_rate(_NAME) > 0.5
        could_be_named = is_named or self._name_has_only(terms.PERSON)
        return bool(several_words and could_be_named) or self._holds_common_names()

    def _holds_common_names(self) -> bool:
        if self._match_rate(_EAST_ASIAN_NAME) > 0.5 and self._texts.nunique() > 10:
            return True
        common = terms.GIVEN_NAMES | terms.FAMILY_NAMES | terms.TITLES
        names = [set(_split_words(text)) for text in self._texts if _NAME.fullmatch(text)]
        companies = sum(bool(words & terms.COMPANY) for words in names)
        matches = [frozenset(words) for words in names if words & common]
        enough = len(matches) > 0.2 * len(self._texts) and len(set(matches)) >= 3
        return enough and companies < 0.2 * len(names)

    @cached_property
    def _texts(self) -> pd.Series:
        return self._values.astype("str").str.removesuffix(".0")

    def _match_rate(self, pattern: re.Pattern[str]) -> float:
        return float(self._texts.map(lambda text: bool(pattern.fullmatch(text))).mean())

    def _name_means(self, vocabulary: frozenset[str]) -> bool:
        """Whether the column holds such a value: `address` does, `address_match` does not.

        Nor does a name that ends in a region, such as `address_state`.
        """
        is_region = not terms.REGION.isdisjoint(self._name_words[-1:])
        return self._name_has(vocabulary) and not self._name_has(terms.ATTRIBUTE) and not is_region

    def _describes_a_thing(self) -> bool:
        """Whether the name is about a thing: `store_name` is, `store_owner_name` is not."""
        ordered = reversed(self._name_words)
        last = next(
            (word for word in ordered if _in_vocabulary(word, terms.THING | terms.PERSON)), ""
        )
        return _in_vocabulary(last, terms.THING)

    def _name_has(self, vocabulary: frozenset[str]) -> bool:
        stems = tuple(term[1:] for term in vocabulary if term[0] == "*")
        return any(
            _in_vocabulary(word, vocabulary) or "".join(self._name_words[index:]).startswith(stems)
            for index, word in enumerate(self._name_words)
        )

    def _name_has_only(self, vocabulary: frozenset[str]) -> bool:
        return bool(self._name_words) and all(
            _in_vocabulary(word, vocabulary) for word in self._name_words
        )


def _in_vocabulary(word: str, vocabulary: frozenset[str]) -> bool:
    return word in vocabulary or any(term[1:] in word for term in vocabulary if term[0] == "*")
