"""Arranging result records as tables for people to read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from harness.errors import InputError, suggest
from harness.evaluation.measured import NOTE_SEPARATOR
from harness.evaluation.result_rows import field_text
from harness.prompts.cells import significant
from harness.store.records import NAMES

FIELDS = (*NAMES, "metric")
_WEIGHT_BAR_WIDTH = 30


@dataclass(frozen=True)
class Grid:
    """A table of text, which can be written in any output format."""

    title: str
    header: list[str]
    rows: list[list[str]]
    label_columns: int  # The number of leading columns that name a row.
    notes: list[str]


def arrange(records: pd.DataFrame, rows: Sequence[str], columns: Sequence[str]) -> Iterator[Grid]:
    """Pivot result records, with the given fields as rows and columns.

    Of the other fields, each task and each metric gets a separate table. A field that varies is
    added to the rows, and one that is constant goes into the title.
    """
    for name in (*rows, *columns):
        if name not in FIELDS:
            raise InputError(f"A table has no field '{name}'. {suggest(name, FIELDS)}")
    if both := set(rows) & set(columns):
        raise InputError(f"'{min(both)}' can be in --rows or in --cols, not in both.")
    if not columns:
        columns = [name for name in ("shots", "metric", *NAMES) if name not in rows][:1]
    bases = records.attrs["basis"]
    against = records.attrs.get("against")
    records = records.assign(**{name: records[name].map(field_text) for name in FIELDS})
    table_fields = [name for name in ("task", "metric") if name not in (*rows, *columns)]
    other_fields = [name for name in NAMES if name not in (*rows, *columns, *table_fields)]
    for _, table in records.groupby(table_fields, sort=False) if table_fields else [((), records)]:
        row_fields = list(rows)
        title = [table[name].iloc[0] for name in table_fields]
        for name in other_fields:
            varies = table[name].nunique() > 1 and not _is_single_model(table, name)
            if varies or (name == "method" and not rows):
                row_fields.append(name)
            elif value := table[name].max():
                title.append(f"{name} {value}")
        if against:
            title.append(f"each method minus {against}")
        yield _results_grid(", ".join(title), table, row_fields, list(columns), bases)


def arrange_ranks(ranks: pd.DataFrame) -> Iterator[Grid]:
    """Yield a table of mean ranks for each metric."""
    note = (
        "Only results that could be compared on every task are ranked. In parentheses is the number"
        " of tasks on which a result is best, or not significantly worse than the best."
    )
    for metric, table in ranks.groupby("metric", sort=False):
        names = table[list(NAMES[1:])].map(field_text)
        row_fields = [name for name in NAMES[1:-1] if names[name].any()]
        text = table["mean_rank"].map("{:.1f}".format) + table["best_or_tied"].map(" ({})".format)
        wide = names.assign(text=text).pivot_table(
            "text", row_fields, "shots", aggfunc="first", fill_value="", sort=False
        )
        shots = sorted(wide.columns, key=shots_order)
        title = f"Mean rank on {table['tasks'].max()} tasks, {metric}"
        body = wide[shots].reset_index().to_numpy().tolist()
        yield Grid(title, [*row_fields, *map(format_shots, shots)], body, len(row_fields), [note])


def format_shots(shots: Any) -> str:
    return "all" if shots == "all" else f"{shots} shots"


def shots_order(shots: Any) -> float:
    """Return the sort key of a shot count, which puts "all" last."""
    return float(str(shots).replace("all", "inf"))


def arrange_plan(cells: pd.DataFrame) -> Grid:
    """Tabulate the cells of a dry run, summed over seeds."""
    cells = cells.assign(**{name: cells[name].map(field_text) for name in NAMES})
    fields = [name for name in NAMES[1:] if cells[name].any() and not _is_single_model(cells, name)]
    aggregations = {
        "seed": "size",
        "rows": "sum",
        "prompt_tokens": "sum",
        "computed_tokens": "sum",
        "longest_prompt": "max",
    }
    totals = cells.groupby([*fields, "status"], sort=False).agg(aggregations)
    body = totals.map("{:,}".format).reset_index()
    header = [name.replace("seed", "cells").replace("_", " ") for name in body.columns]
    blocked = cells[cells["status"] == "cannot run"].sort_values("longest_prompt", kind="stable")
    notes = []
    for cell in blocked.drop_duplicates(fields, keep="last").to_dict("records"):
        cell_name = " ".join(filter(None, (cell[name] for name in fields)))
        notes.append(f"{cell_name} shots: {cell['note']}")
    title = f"{cells['task'].iloc[0]}, {len(cells)} cells"
    return Grid(title, header, body.to_numpy().tolist(), len(fields) + 1, notes)


def arrange_weights(records: pd.DataFrame) -> Iterator[Grid]:
    """Yield a table of column weights for each explained row."""
    for row, table in records.groupby("row", sort=False):
        first = table.iloc[0]
        decision = "flagged" if first["decision"] else "passed"
        title = f"Row {row}: {decision}, with a probability of fraud of {first['probability']:.3g}"
        body = [
            [column, value, f"{weight:.3f}", "#" * round(_WEIGHT_BAR_WIDTH * weight)]
            for column, value, weight in zip(
                table["column"], table["value"], table["weight"], strict=True
            )
        ]
        notes = ["Weights show where the model looked, not which way a column moved the score."]
        if first["note"]:
            notes.append(first["note"])
        yield Grid(title, ["column", "value", "weight", ""], body, 2, notes)


def format_estimate(record: dict[Any, Any]) -> str:
    """Format a record as "value [low,high]". Its status stands in for what is missing."""
    if pd.isna(record["low"]):
        return str(record["status"])
    is_cost = record["metric"].endswith("_per_row")

    def number(value: float) -> str:
        if is_cost or 0 < abs(value) < 0.001:
            return significant(value, 3, whole=True)
        return f"{value:.3f}"

    value = record["status"] if pd.isna(record["value"]) else number(record["value"])
    return f"{value} [{number(record['low'])},{number(record['high'])}]"


def _is_single_model(table: pd.DataFrame, field: str) -> bool:
    """Whether the field is `model` and has only one value, apart from methods without a model."""
    return field == "model" and table[field][table[field] != ""].nunique() == 1


def _results_grid(
    title: str,
    table: pd.DataFrame,
    row_fields: list[str],
    column_fields: list[str],
    bases: dict[str, str],
) -> Grid:
    records = table.to_dict("records")
    against = table.attrs.get("against")
    marked_verdicts = ("ahead", "tied", "behind") if against else ("best", "tied")
    record_notes = [_without_basis(record["note"], bases[record["task"]]) for record in records]
    shared_note = record_notes[0] if len(set(record_notes)) == 1 else ""

    footnotes: dict[str, int] = {}
    texts: dict[tuple[str, ...], dict[tuple[str, ...], str]] = {}  # By row, then by column.
    for record, note in zip(records, record_notes, strict=True):
        text = format_estimate(record)
        if record["verdict"] in marked_verdicts:
            text += f" {record['verdict']}"
        # That a learner cannot run with zero shots needs no footnote.
        is_obvious = record["status"] == "not applicable" and record["shots"] == "0"
        if note != shared_note and not is_obvious:
            number = footnotes.setdefault(note, len(footnotes) + 1)
            text += f" ({number})"
        row = tuple(record[name] for name in row_fields)
        column = tuple(record[name] for name in column_fields)
        texts.setdefault(row, {})[column] = text

    columns = list(dict.fromkeys(column for row_texts in texts.values() for column in row_texts))
    if column_fields == ["shots"]:
        columns.sort(key=lambda column: shots_order(column[0]))
    header = [*row_fields, *(_column_heading(column_fields, column) for column in columns)]
    body = [
        [*row, *(row_texts.get(column, "") for column in columns)]
        for row, row_texts in texts.items()
    ]

    notes = [f"{task}: measured {bases[task]}." for task in table["task"].unique()]
    seeds = _format_seed_counts(table["seeds"])
    notes.append(f"Values are means over {seeds}, with 95% confidence intervals in brackets.")
    if table["verdict"].notna().any():
        notes += _verdict_legend(against)
    if shared_note:
        notes.append(shared_note)
    notes += [f"({number}) {note}" for note, number in footnotes.items()]
    return Grid(title, header, body, len(row_fields), notes)


def _verdict_legend(against: str | None) -> list[str]:
    if against:
        marks = [
            f"ahead, behind: significantly better or worse than {against}.",
            "tied: no significant difference, which does not show that the two are equally good.",
        ]
    else:
        marks = [
            "best: leads at that number of shots. Unmarked: significantly worse, or not testable.",
            "tied: not significantly worse than the best, which does not show that it is as good.",
        ]
    test = "Tests are paired by test row and seed, at the 5% level with a Bonferroni correction."
    return [*marks, test]


def _column_heading(fields: list[str], values: tuple[str, ...]) -> str:
    parts = [
        format_shots(value) if name == "shots" else value
        for name, value in zip(fields, values, strict=True)
    ]
    return " ".join(parts).strip() or "-"


def _format_seed_counts(seeds: pd.Series) -> str:
    counts = sorted(set(seeds) - {0}) or [0]
    if len(counts) > 1:
        return f"{counts[0]} to {counts[-1]} seeds"
    return "1 seed" if counts == [1] else f"{counts[0]} seeds"


def _without_basis(note: str, basis: str) -> str:
    """Remove from a result's note whatever the note on its task already says."""
    basis_parts = basis.split(NOTE_SEPARATOR)
    parts = note.split(NOTE_SEPARATOR)
    return NOTE_SEPARATOR.join(part for part in parts if part not in basis_parts)
