"""Read ARFF, the format of Weka and OpenML."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import pandas as pd
import pyarrow as pa

from harness.data.arrow_columns import to_series
from harness.data.cell_types import as_text, parse_texts
from harness.data.frames import ColumnRequest
from harness.data.text_files import TextFile

_NUMBER_OR_DATE = re.compile(
    r"""(?i)\s*@attribute\s+(?P<name>"[^"]*"|'[^']*'|\S+)\s+"""
    r"(?:numeric|real|integer|date(?:\s+(?P<pattern>\S.*?))?)\s*"
)
_JAVA_DATE_FIELDS = {"yyyy": "%Y", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S"}


def read_arff(file: TextFile, request: ColumnRequest) -> pd.DataFrame:
    import arff

    date_patterns: dict[str, str | None] = {}  # It has every attribute that is a number or a date.
    with file.open() as text:
        try:
            content = arff.load(_declared_as_strings(text, date_patterns))
        except arff.ArffException as error:
            raise ValueError(error) from None
    names = [name for name, _ in content["attributes"]]
    frame = pd.DataFrame(content["data"], columns=names, dtype="str")
    for name, date_pattern in date_patterns.items():
        if name not in request.text:
            frame[name] = _parse(as_text(frame[name]), date_pattern)
    return frame


def _declared_as_strings(
    lines: Iterable[str], date_patterns: dict[str, str | None]
) -> Iterator[str]:
    """The library refuses dates, and reads every number through a float, which loses digits."""
    for line in lines:
        line = line.removeprefix("\ufeff")
        if declaration := _NUMBER_OR_DATE.fullmatch(line):
            date_patterns[declaration["name"].strip("\"'")] = declaration["pattern"]
            line = f"@attribute {declaration['name']} string"
        yield line


def _parse(texts: pd.Series, date_pattern: str | None) -> pd.Series:
    if date_pattern:
        pattern = re.sub("[\"']", "", date_pattern)
        for field, directive in _JAVA_DATE_FIELDS.items():
            pattern = pattern.replace(field, directive)
        with suppress(ValueError):  # Any other field, such as a zone, is left to the date parser.
            return pd.to_datetime(texts, format=pattern)
    return to_series(parse_texts(pa.chunked_array(pa.array(texts))))
