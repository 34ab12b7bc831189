"""Result records, arranged in rows and columns for people to read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from harness.errors import InputError, suggest
from harness.evaluation.measured import SEPARATOR
from harness.evaluation.result_rows import shown
from harness.prompts.cells import significant
from harness.store.records import NAMES

FIELDS = (*NAMES, "metric")
_ALLOWING = "on the rows and seeds that both have, allowing for the number of comparisons."
_BEST = f"Tied: cannot be told from the best of its shot count, {_ALLOWING}"
_AGAINST = f"Ahead, tied and behind are judged {_ALLOWING}"


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int  # how many columns name a row
    notes: list[str]


def arrange(records: pd.DataFrame, rows: Sequence[str], columns: Sequence[str]) -> Iterator[Grid]:
    """Fields that are named nowhere still tell rows apart. Tasks and metrics get a grid each."""
    for name in (*rows, *columns):
        if name not in FIELDS:
            raise InputError(f"A table has no field '{name}'. {suggest(name, FIELDS)}")
    if both := set(rows) & set(columns):
        raise InputError(f"'{min(both)}' can be in --rows or in --cols, not in both.")
    if not columns:
        columns = [next((f for f in ("shots", "metric", *NAMES) if f not in rows), "")]
    bases = records.attrs["basis"]
    records = records.assign(**{name: records[name].map(shown) for name in FIELDS})
    apart = [name for name in ("task", "metric") if name not in (*rows, *columns)]
    for _, part in records.groupby(apart, sort=False) if apart else [((), records)]:
        free = [name for name in NAMES if name not in (*rows, *columns, *apart)]
        varying = [
            n for n in free if part[n].nunique() > 1 and not (n == "model" and _is_single(part[n]))
        ]
        down = [
            *rows,
            *(name for name in free if name in varying or (name == "method" and not rows)),
        ]
        fixed = [
            f"{name} {part[name].max()}" for name in free if name not in down and part[name].max()
        ]
        title = ", ".join([*(part[name].iloc[0] for name in apart), *fixed])
        title += f", less {against}" if (against := records.attrs.get("against")) else ""
        yield _grid(title, part, down, [name for name in columns if name], bases)


def arrange_ranks(ranks: pd.DataFrame) -> Iterator[Grid]:
    for metric, part in ranks.groupby("metric", sort=False):
        names = part[list(NAMES[1:])].map(shown)
        down = [name for name in NAMES[1:-1] if names[name].any()]
        text = part["mean_rank"].map("{:.1f}".format) + part["best_or_tied"].map(" ({})".format)
        wide = names.assign(text=text).pivot_table("text", down, "shots", "first", "", sort=False)
        shots = sorted(wide.columns, key=shots_order)
        note = (
            "Among the lines that have a figure on every task. In brackets: the tasks on which a"
            " line is best, or tied with the best."
        )
        title = f"Mean rank on {part['tasks'].max()} tasks, {metric}"
        body = wide[shots].reset_index().to_numpy().tolist()
        yield Grid(title, [*down, *map(shots_words, shots)], body, len(down), [note])


def shots_words(shots: Any) -> str:
    return "all" if shots == "all" else f"{shots} shots"


def shots_order(shots: Any) -> float:
    return float(str(shots).replace("all", "inf"))


def arrange_plan(cells: pd.DataFrame) -> Grid:
    """A dry run's cells, added up over seeds."""
    cells = cells.assign(**{name: cells[name].map(shown) for name in NAMES})
    names = [
        name
        for name in NAMES[1:]
        if cells[name].any() and (name != "model" or not _is_single(cells[name]))
    ]
    counts = {
        "seed": "size",
        "rows": "sum",
        "prompt_tokens": "sum",
        "computed_tokens": "sum",
        "longest_prompt": "max",
    }
    lines = (
        cells.groupby([*names, "status"], sort=False).agg(counts).map("{:,}".format).reset_index()
    )
    header = [name.replace("seed", "cells").replace("_", " ") for name in lines.columns]
    stopped = cells[cells["status"] == "cannot run"].sort_values("longest_prompt", kind="stable")
    notes = [
        f"{' '.join(filter(None, (cell[name] for name in names)))} shots: {cell['note']}"
        for cell in stopped.drop_duplicates(names, keep="last").to_dict("records")
    ]
    title = f"{cells['task'].iloc[0]}, {len(cells)} cells"
    return Grid(title, header, lines.to_numpy().tolist(), len(names) + 1, notes)


def arrange_weights(records: pd.DataFrame) -> Iterator[Grid]:
    """A grid for each explained row."""
    for row, part in records.groupby("row", sort=False):
        first = part.iloc[0]
        verdict = "flagged" if first["decision"] else "passed"
        title = f"Row {row}: {verdict}, with a probability of fraud of {first['probability']:.3g}"
        body = [
            [column, value, f"{weight:.3f}", "#" * round(30 * weight)]
            for column, value, weight in zip(
                part["column"], part["value"], part["weight"], strict=True
            )
        ]
        note = "Weights show where the model looked, not which way a column moved the score."
        yield Grid(
            title,
            ["column", "value", "weight", ""],
            body,
            2,
            [note, *filter(None, [first["note"]])],
        )


def _is_single(models: pd.Series) -> bool:
    """One model beside methods that have none goes in the title, not in a column."""
    return models[models != ""].nunique() == 1


def _grid(
    title: str, part: pd.DataFrame, down: list[str], across: list[str], bases: dict[str, str]
) -> Grid:
    footnotes: dict[str, int] = {}
    cells: dict[tuple[str, ...], dict[tuple[str, ...], str]] = {}
    records, against = part.to_dict("records"), part.attrs.get("against")
    own_notes = [_beyond(record["note"], bases[record["task"]]) for record in records]
    common = own_notes[0] if len(set(own_notes)) == 1 else ""
    for record, note in zip(records, own_notes, strict=True):
        text = figure(record)
        if record["verdict"] in ("best", "tied", "ahead") or (
            against and record["verdict"] == "behind"
        ):
            text += f" {record['verdict']}"
        if note != common and (record["status"], record["shots"]) != ("not applicable", "0"):
            text += f" ({footnotes.setdefault(note, len(footnotes) + 1)})"
        row, column = (tuple(record[name] for name in names) for names in (down, across))
        cells.setdefault(row, {})[column] = text
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    if across == ["shots"]:
        columns.sort(key=lambda column: shots_order(column[0]))
    heads = [
        " ".join(
            shots_words(v) if name == "shots" else v for name, v in zip(across, c, strict=True)
        )
        for c in columns
    ]
    counts = sorted(set(part["seeds"]) - {0}) or [0]
    seeds = f"{counts[0]}{f' to {counts[-1]}' * (len(counts) > 1)} seed{'s' * (counts[-1] != 1)}"
    notes = [f"{task}: {bases[task]}." for task in part["task"].unique()]
    notes.append(f"Means of {seeds}, with 95% intervals.")
    if part["verdict"].notna().any():
        notes.append(_AGAINST if against else _BEST)
    notes += [common] * bool(common) + [f"({number}) {note}" for note, number in footnotes.items()]
    body = [[*row, *(found.get(column, "") for column in columns)] for row, found in cells.items()]
    return Grid(title, [*down, *(head.strip() or "-" for head in heads)], body, len(down), notes)


def _beyond(note: str, basis: str) -> str:
    """What a line's note says that its task's does not."""
    said = basis.split(SEPARATOR)
    return SEPARATOR.join(part for part in note.split(SEPARATOR) if part not in said)


def figure(record: dict[Any, Any]) -> str:
    if pd.isna(record["low"]):
        return str(record["status"])
    cost = record["metric"].endswith("_per_row")

    def number(value: float) -> str:
        return (
            significant(value, 3, whole=True) if cost or 0 < abs(value) < 0.001 else f"{value:.3f}"
        )

    value = record["status"] if pd.isna(record["value"]) else number(record["value"])
    return f"{value} [{number(record['low'])},{number(record['high'])}]"
