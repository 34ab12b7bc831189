"""Writing tables out. In every format, users' text stays text."""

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

_WIDTH_IN_A_FILE = 400
_LATEX_TEXT = str.maketrans(
    {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}"}
)
_FORMULA = r"\s*[=+\-@]|[\t\r]"
# A sign before a number, an amount or a phone number, or signs alone. None can call or refer.
_INERT = (
    r" *[+-][$€£¥]?[\d ().,/'-]*\d\)?"
    r"(?:[eE][+-]?\d+| ?(?:x|ext\.?) ?\d+| ?[%$€£¥]| ?[A-Za-z]{1,3})? *"
    r"|[ +-]+"
)


def use_utf8(out: TextIO) -> None:
    """For output that is kept or parsed: the locale's encoding may lack some of its characters."""
    if isinstance(out, io.TextIOWrapper) and not out.isatty():
        out.reconfigure(encoding="utf-8", errors=out.errors)


def write_terminal(grid: Grid, out: TextIO) -> None:
    width = None if out.isatty() else _WIDTH_IN_A_FILE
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
    def text(words: str) -> str:
        return re.sub(r"[\\`*|<>&~$]|(?<!\w)_|_(?!\w)|\](?=[(\[])", r"\\\g<0>", one_line(words))

    rows = [grid.header, ["---"] * len(grid.header), *grid.rows]
    table = "\n".join(f"| {' | '.join(map(text, row))} |" for row in rows)
    title = [f"**{text(grid.title)}**"] if grid.title else []
    use_utf8(out)
    print(*title, table, *map(text, grid.notes), sep="\n\n", end="\n\n", file=out)


def write_latex(grid: Grid, out: TextIO) -> None:
    def text(words: str) -> str:
        return latex(one_line(words)).translate(_LATEX_TEXT)

    header, *rows = (" & ".join(map(text, row)) + r" \\" for row in [grid.header, *grid.rows])
    use_utf8(out)
    print(
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{text(' '.join([grid.title + '.', *grid.notes]))}}}",
        rf"\begin{{tabular}}{{{'l' * grid.labels}{'r' * (len(grid.header) - grid.labels)}}}",
        *(r"\hline", header, r"\hline", *rows, r"\hline"),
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
    """A file or a pipe gets every character. A terminal gets control characters as escapes."""
    use_utf8(out)
    shown = printable if out.isatty() else str
    for number, frame in enumerate(frames):
        if number == 0:
            out.write(shown(_csv_lines(pd.DataFrame([frame.columns], dtype="str"))))
        out.write(shown(_csv_lines(frame)))


def _csv_lines(frame: pd.DataFrame) -> str:
    text = {
        name: _as_text(column.astype("str"))
        for name, column in frame.items()
        if column.dtype.kind not in "iuf"
    }
    frame = pd.DataFrame({name: text.get(name, frame[name]) for name in frame})
    if any(column.str.contains("\r").any() for column in text.values()):
        # Minimal quoting leaves a carriage return bare, where it would begin a new row.
        return frame.to_csv(
            index=False, header=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC
        )
    if any(column.str.contains('[",\n]').any() for column in text.values()):
        return frame.to_csv(index=False, header=False, lineterminator="\n")
    # Arrow is ten times as fast, but quotes all text or none.
    plain = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    lines = io.BytesIO()
    pyarrow.csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), lines, plain)
    return lines.getvalue().decode()


def _as_text(words: pd.Series) -> pd.Series:
    """An apostrophe keeps a spreadsheet from running text that looks like a formula."""
    formula = words.str.match(_FORMULA) & ~words.str.fullmatch(f"(?:{_INERT})")
    return words.mask(formula, "'" + words)
