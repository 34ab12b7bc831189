"""A file as a sheet, whole or in parts, by its suffix."""

import csv
import json
import lzma
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from harness.data.delimited import Delimited, as_text, encoding_of, from_arrow
from harness.data.raw_table import RawTable, column_names, header_among, without_blanks
from harness.data.task import Task
from harness.errors import InputError, first_line, suggest

_ROWS_A_PART = 100_000
_KINDS = {
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "a workbook"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "JSON Lines"),
    ".arff": "ARFF",
}


def read_file(path: Path, task: Task, wanted: Collection[str]) -> RawTable:
    """`wanted` holds names that the header should have."""
    (sheet,) = _sheets(path, task, wanted, whole=True)
    if sheet.frame.empty:
        raise InputError(f"{path} has no rows.")
    return sheet


def stream_file(path: Path, task: Task, wanted: Collection[str]) -> Iterator[RawTable]:
    """A workbook or an ARFF file comes as one part."""
    return _sheets(path, task, wanted, whole=False)


def frame_sheet(frame: pd.DataFrame, place: str, start: int = 0) -> RawTable:
    frame = frame.set_axis(column_names(frame.columns.tolist(), place), axis=1)
    return RawTable(frame.set_axis(pd.RangeIndex(start, start + len(frame))), place)


def kind_of_file(path: Path) -> str:
    suffixes = [suffix.lower() for suffix in path.suffixes[::-1]]
    return next((_KINDS[suffix] for suffix in suffixes[:2] if suffix in _KINDS), "CSV")


def _sheets(path: Path, task: Task, wanted: Collection[str], *, whole: bool) -> Iterator[RawTable]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    kind = kind_of_file(path)
    with _explained(path, kind):
        if kind == "CSV":
            yield from _delimited(Delimited(path, task, wanted), task, whole)
        elif kind == "a workbook":
            yield _workbook(path, task, wanted)
        elif kind == "ARFF":
            yield frame_sheet(_arff(path, task), path.name)
        else:
            start = 0
            for frame in _parquet(path, whole) if kind == "Parquet" else _json(path, task, whole):
                yield frame_sheet(frame, path.name, start)
                start += len(frame)


@contextmanager
def _explained(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"Cannot read {path}: {first_line(error)}. Name its encoding with --encoding, or save"
            " it as UTF-8."
        ) from None
    except (
        ValueError,
        OSError,
        EOFError,
        RecursionError,
        zipfile.BadZipFile,
        lzma.LZMAError,
    ) as error:
        raise InputError(f"Cannot read {path} as {kind}: {first_line(error)[:300]}.") from None


def _delimited(file: Delimited, task: Task, whole: bool) -> Iterator[RawTable]:
    try:
        yield from [file.read(task.text, task.label)] if whole else file.stream()
    except (ValueError, csv.Error) as error:
        raise ValueError(file.misshapen() or error) from None


def _parquet(path: Path, whole: bool) -> Iterator[pd.DataFrame]:
    if whole:
        return iter([from_arrow(pq.read_table(path))])

    batches = pq.ParquetFile(path).iter_batches(_ROWS_A_PART)
    return (from_arrow(pa.table(batch)) for batch in batches)


def _json(path: Path, task: Task, whole: bool) -> Iterator[pd.DataFrame]:
    """A line may leave out the values that it lacks."""
    with as_text(path, task.encoding or encoding_of(path)) as file:
        lines = (line for line in (line.strip("\ufeff \r\n") for line in file) if line)
        records, names = map(json.loads, lines), dict[str, None]()
        while part := list(islice(records, None if whole else _ROWS_A_PART)):
            if not all(isinstance(record, dict) for record in part):
                raise ValueError("each line must hold one object")
            names |= dict.fromkeys(chain(*part))
            # A gap would turn long account numbers into floats, which lose digits.
            yield pd.DataFrame(part, columns=list(names), dtype=object).convert_dtypes()
        if not names:
            raise ValueError("it has no rows")


def _workbook(path: Path, task: Task, wanted: Collection[str]) -> RawTable:
    """The named sheet, or else the only one that has a wanted column."""
    from python_calamine import CalamineError

    try:
        pages = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise ValueError(error) from None
    tops = {
        name: page[:100].fillna("").astype("str").to_numpy().tolist()
        for name, page in pages.items()
        if len(page)
    }
    headers = {name: header_among(top, wanted) for name, top in tops.items()}
    names = [n for n, at in headers.items() if {*map(str.strip, tops[n][at])} & {*wanted}]
    if task.sheet and task.sheet not in tops:
        raise InputError(f"{path.name} has no sheet '{task.sheet}'. {suggest(task.sheet, tops)}")
    if len(names := [task.sheet] if task.sheet else names or list(tops)[:1]) != 1:
        raise InputError(
            f"{path.name} has {len(names)} sheets that could be the table ({', '.join(names)})."
            " Name one with --sheet."
        )
    (name,), at = names, headers[names[0]]
    frame = pages[name][at + 1 :].set_axis(column_names(tops[name][at], path.name), axis=1)
    frame = without_blanks(frame.mask(frame == "")).infer_objects()
    lines = frame.index + 1
    return replace(frame_sheet(frame, path.name), line_of=lambda row: int(lines[row]))


def _arff(path: Path, task: Task) -> pd.DataFrame:
    import arff

    with as_text(path, task.encoding or encoding_of(path)) as file:
        try:
            content = arff.load(line.removeprefix("\ufeff") for line in file)
        except arff.ArffException as error:
            raise ValueError(error) from None
    return pd.DataFrame(content["data"], columns=[name for name, _ in content["attributes"]])
