"""Try every column before a table is used, so that one message lists all that needs correcting."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data import numeric_dates
from harness.data.columns import ColumnReader
from harness.data.derived import read_feature
from harness.data.entities import is_history_name
from harness.data.history import Floats
from harness.data.labels import read_labels, read_score
from harness.data.task import Derived
from harness.errors import InputError

Check = Callable[[], object]

_MAX_DOUBTS_SHOWN = 30
_TOTAL = (
    r"(?i)((grand|sub) ?)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt)\b.*"
    "|(?:итого|合计|总计|合計).*"
)


def check_table(reader: ColumnReader) -> None:
    """The reader keeps what it has parsed, so this costs no time later."""
    doubts = find_doubts(_checks(reader))
    if doubts and (word := _totals_word(reader)):
        table = reader.raw_table
        above = ColumnReader(replace(table, frame=table.frame[:-1]), reader.task)
        other_doubts = find_doubts(_checks(above))
        if other_doubts != doubts:
            key, text = word
            location = table.locate(key, table.frame.index[-1])
            doubts = [f"{location}: {text[:60]!r} marks a totals line. Remove that line."]
            doubts += other_doubts
    raise_doubts(doubts, reader.raw_table.name)


def find_doubts(checks: Iterable[Check]) -> list[str]:
    doubts: dict[str, None] = {}
    for check in checks:
        try:
            check()
        except InputError as error:
            doubts[str(error)] = None
    return list(doubts)


def raise_doubts(doubts: list[str], table_name: str) -> None:
    if len(doubts) == 1:
        raise InputError(doubts[0])
    if doubts:
        lines = [f"- {doubt}" for doubt in doubts[:_MAX_DOUBTS_SHOWN]]
        if len(doubts) > len(lines):
            lines.append(f"- and {len(doubts) - len(lines):,} more.")
        raise InputError("\n".join([f"{table_name} has {len(doubts):,} problems:", *lines]))


def _checks(reader: ColumnReader) -> Iterator[Check]:
    task = reader.task

    def check(key: str, advice: str, read: Check | None = None) -> Check:
        return partial(_check_columns, reader, [key], advice, read)

    yield check(task.label, "Name it with --label.", partial(read_labels, reader))
    advice = "Check --time, --amount and --entity, or the task's columns."
    if task.time and task.time not in task.drop:
        yield check(task.time, advice, partial(_check_times, reader, task.time))
    if task.amount and task.amount not in task.drop:
        yield check(task.amount, advice, partial(reader.numbers, task.amount))
    for key in task.entities:
        yield check(key, advice)
    for key in task.scores:
        yield check(key, "Check -m column:NAME.", partial(read_score, reader, key))
    for option, keys in {"text": task.text, "role": task.role, "personal": task.personal}.items():
        yield from (check(key, f"Check --{option}.") for key in keys if key not in task.columns)
    for key in task.drop:
        if key not in task.columns and not _could_be_generated(key, reader.frame.columns):
            yield check(key, "Check --drop.")

    for key, column in task.columns.items():
        if not task.leaves_out(key) and key not in task.scores:
            read = partial(read_feature, reader, key, column)
            advice = f"Leave it out with --drop {key}."
            yield partial(_check_columns, reader, column.inputs(key), advice, read)
    for key in task.unlisted(reader.frame.columns):
        yield partial(_check_values, reader, key)


def _could_be_generated(key: str, columns: pd.Index) -> bool:
    """Whether it is a feature that these columns give, or would give with other options."""
    sources = [name for name in columns if name in key]
    rules = [
        Derived(kind=kind, of=[name]) for kind in ("hour", "weekday", "domain") for name in sources
    ]
    rules += [Derived(kind="days", of=list(pair)) for pair in permutations(sources, 2)]
    return key in (rule.default_name for rule in rules) or is_history_name(key, sources)


def _check_columns(reader: ColumnReader, keys: list[str], advice: str, read: Check | None) -> None:
    reader.raw_table.require(keys, advice)
    if read:
        read()


def _check_values(reader: ColumnReader, key: str) -> None:
    if reader.infer_format(key) != "text":  # Any cell is valid text.
        reader.values(key)


def _check_times(reader: ColumnReader, key: str) -> None:
    task = reader.task
    seconds = reader.seconds(key)
    has_unit = "time_unit" in task.model_fields_set or task.other_columns == "drop"
    if reader.clock(key) == "number" and not has_unit and seconds.notna().any():
        _check_time_unit(reader, key, seconds.dropna())
    if task.split.kind == "time" and not task.skip_bad_times and task.label in reader.frame:
        require_times(reader, seconds.to_numpy(), read_labels(reader))


def _check_time_unit(reader: ColumnReader, key: str, times: pd.Series) -> None:
    """Ask for the unit of numbers that are unlikely to be the seconds that are assumed."""
    cell = f"{reader.raw_table.locate(key, times.index[0])}: {times.iloc[0]:.15g}"
    if times.between(*numeric_dates.SPREADSHEET_DAYS).all():
        raise InputError(
            f"{cell} could be seconds, or a spreadsheet date, which counts days. Use --time-unit"
            " days or --time-unit seconds."
        )
    if times.median() > numeric_dates.UNIX_SECONDS[1]:
        raise InputError(
            f"{cell} is too large for seconds, and is no recent Unix time in any unit. Name its"
            " unit, as in --time-unit milliseconds."
        )


def require_times(reader: ColumnReader, seconds: Floats, labels: NDArray[np.int8]) -> None:
    missing = np.flatnonzero(np.isnan(seconds) & (labels >= 0))
    if missing.size:
        location = reader.raw_table.locate(str(reader.task.time), missing[0])
        raise InputError(
            f"{location}: the time is missing or impossible ({missing.size:,} such rows). Correct"
            " it, or leave those rows out with --skip-bad-times."
        )


def _totals_word(reader: ColumnReader) -> tuple[str, str] | None:
    """Return the column and the text of a cell such as "Total" in the last row."""
    texts = reader.frame[-1:].astype("str").iloc[0].str.strip()
    words = texts[texts.str.fullmatch(_TOTAL)]
    return (str(words.index[0]), words.iloc[0]) if len(words) and len(reader.frame) > 1 else None
