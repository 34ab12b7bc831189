"""Writing tables in each output format. A user's text is escaped, so it never acts as markup."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.csv
from rich import box
from rich.console import Console
from rich.table import Table

from harness.errors import printable
from harness.prompts.cells import one_line
from harness.prompts.filters import latex
from harness.report.layout import Grid

_FILE_WIDTH = 400
_LATEX_ESCAPES = str.maketrans(
    {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}"}
)
_FORMULA_START = r"\s*[=+\-@]|[\t\r]"
# Signed numbers, amounts, phone numbers and bare signs begin like a spreadsheet formula, but they
# cannot call a function or refer to a cell.
_HARMLESS = (
    r" *[+-][$€£¥]?[\d ().,/'-]*\d\)?"
    r"(?:[eE][+-]?\d+| ?(?:x|ext\.?) ?\d+| ?[%$€£¥]| ?[A-Za-z]{1,3})? *"
    r"|[ +-]+"
)


def use_utf8(out: TextIO) -> None:
    """Switch a file or pipe to UTF-8, because the locale's encoding may lack some characters."""
    if isinstance(out, io.TextIOWrapper) and not out.isatty():
        out.reconfigure(encoding="utf-8", errors=out.errors)


def write_terminal(grid: Grid, out: TextIO) -> None:
    width = None if out.isatty() else _FILE_WIDTH
    console = Console(file=out, width=width, markup=False, highlight=False, emoji=False)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in grid.header:
        table.add_column(one_line(name), overflow="fold")
    for row in grid.rows:
        table.add_row(*map(one_line, row))
    console.print(one_line(grid.title), style="bold")
    console.print(table)
    console.print(*map(one_line, grid.notes), "", sep="\n", soft_wrap=True)


def write_markdown(grid: Grid, out: TextIO) -> None:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*|<>&~$]|(?<!\w)_|_(?!\w)|\](?=[(\[])", r"\\\g<0>", one_line(text))

    rows = [grid.header, ["---"] * len(grid.header), *grid.rows]
    table = "\n".join(f"| {' | '.join(map(escape, row))} |" for row in rows)
    title = [f"**{escape(grid.title)}**"] if grid.title else []
    use_utf8(out)
    print(*title, table, *map(escape, grid.notes), sep="\n\n", end="\n\n", file=out)


def write_latex(grid: Grid, out: TextIO) -> None:
    def escape(text: str) -> str:
        return latex(one_line(text)).translate(_LATEX_ESCAPES)

    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in [grid.header, *grid.rows])
    caption = escape(" ".join([f"{grid.title}.", *grid.notes]))
    alignment = "l" * grid.label_columns + "r" * (len(grid.header) - grid.label_columns)
    use_utf8(out)
    print(
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\hline",
        header,
        r"\hline",
        *rows,
        r"\hline",
        r"\end{tabular}",
        r"\end{table}",
        sep="\n",
        file=out,
    )


GRID_WRITERS: dict[str, Callable[[Grid, TextIO], None]] = {
    "terminal": write_terminal,
    "markdown": write_markdown,
    "latex": write_latex,
}


def write_json(records: pd.DataFrame, out: TextIO) -> None:
    plain = records.astype(object).where(records.notna(), None).to_dict("records")
    print(json.dumps(plain, indent=1), file=out)


def write_csv(frames: Iterable[pd.DataFrame], out: TextIO) -> None:
    """Write the frames as one CSV table. Control characters are escaped only on a terminal."""
    use_utf8(out)
    escape = printable if out.isatty() else str
    for number, frame in enumerate(frames):
        if number == 0:
            header = pd.DataFrame([frame.columns], dtype="str")
            out.write(escape(_csv_lines(header)))
        out.write(escape(_csv_lines(frame)))


def _csv_lines(frame: pd.DataFrame) -> str:
    text_columns = {
        name: _escape_formulas(column.astype("str"))
        for name, column in frame.items()
        if column.dtype.kind not in "iuf"
    }
    frame = pd.DataFrame({name: text_columns.get(name, frame[name]) for name in frame})
    if any(column.str.contains("\r").any() for column in text_columns.values()):
        # Minimal quoting leaves a carriage return bare, where it would begin a new row.
        return frame.to_csv(
            index=False, header=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC
        )
    if any(column.str.contains('[",\n]').any() for column in text_columns.values()):
        return frame.to_csv(index=False, header=False, lineterminator="\n")
    # Arrow is ten times as fast as pandas, but it can only quote all text or none.
    unquoted = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    lines = io.BytesIO()
    pyarrow.csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), lines, unquoted)
    return lines.getvalue().decode()


def _escape_formulas(values: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = values.str.match(_FORMULA_START) & ~values.str.fullmatch(f"(?:{_HARMLESS})")
    return values.mask(is_formula, "'" + values)
