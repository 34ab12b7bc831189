"""Read one sheet of an Excel or OpenDocument workbook."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from harness.data.frames import ColumnRequest
from harness.data.raw_table import RawTable, drop_blanks, find_header, name_columns
from harness.data.task import Task
from harness.errors import InputError, suggest


def read_workbook(path: Path, task: Task, expected_columns: Collection[str]) -> RawTable:
    """Read the task's sheet, or else the one with an expected column, or else the first."""
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise ValueError(error) from None
    top_rows = {
        name: cells[:100].fillna("").astype("str").to_numpy().tolist()
        for name, cells in sheets.items()
        if len(cells)
    }
    header_indices = {name: find_header(rows, expected_columns) for name, rows in top_rows.items()}
    headers = {name: top_rows[name][index] for name, index in header_indices.items()}
    if task.sheet:
        if task.sheet not in headers:
            hint = suggest(task.sheet, headers)
            raise InputError(f"{path.name} has no sheet '{task.sheet}'. {hint}")
        candidates = [task.sheet]
    else:
        matching = [
            name
            for name, header in headers.items()
            if any(cell.strip() in expected_columns for cell in header)
        ]
        candidates = matching or list(headers)[:1]
    if len(candidates) != 1:
        raise InputError(
            f"{path.name} has {len(candidates)} sheets that could be the table"
            f" ({', '.join(candidates)}). Name one with --sheet."
        )
    (name,) = candidates
    names, notes = name_columns(headers[name], path.name)
    rows = sheets[name][header_indices[name] + 1 :].set_axis(names, axis=1)
    rows = drop_blanks(rows)
    lines = rows.index + 1
    request = ColumnRequest.of(task)
    columns = {key: request.parse_objects(key, rows[key]) for key in rows.columns}
    frame = pd.DataFrame(columns).reset_index(drop=True)
    return RawTable(frame, path.name, line_number=lambda row: int(lines[row]), notes=notes)
