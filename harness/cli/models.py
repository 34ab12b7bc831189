"""The commands that keep a model and use it: fit and predict."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import harness
from harness.cli.options import DATA, FILE, MODEL, Group, TaskName, with_options

app = typer.Typer()

_METHOD: Group = {
    "method": (list[str], ("-m",), "NAME", "The one method to keep, such as lightgbm."),
    "shots": (str, ("-k",), "K|all", "Labelled rows to learn from. Default: all."),
    "template": (str, ("-t",), "NAME|FILE", "Default: list for llm, narrative for encoder."),
    "seed": (int, (), "N", "Default: 0."),
}
_OUTPUT: Group = {
    "keep": (list[str], (), "COLUMN", "A column to copy to the output, such as an id. Repeats."),
    "budget": (str, (), "N|P%", "Review this many rows, or this share. Default: by the rewards."),
    "earlier": (list[Path], (), "FILE", "Rows since the fit, for the accounts' past. Repeats."),
    "allow_gap": (bool, (), "", "Score a file that starts well after the account history ends."),
}
_SERVING: Group = {
    "base_model": (str, (), "ID|DIR", "Where its language model is now, if that has moved."),
    **{name: MODEL[name] for name in ("backend", "url", "dtype", "engine")},
}


@app.command(epilog="Example: harness fit simulated -m lightgbm --out models/trees")
@with_options(Method=_METHOD, Data={k: v for k, v in DATA.items() if k != "folds"}, Model=MODEL)
def fit(
    task: TaskName,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model's folder.")],
    **options: Any,
) -> None:
    """Fit one method on the labelled rows, calibrate it, and save it."""
    harness.fit(task, out=out, **options)
    print(f"Saved. Score new rows with: harness predict {out} FILE", file=sys.stderr)


@app.command(epilog="Example: harness predict models/trees week.csv --keep id --budget 1%")
@with_options(Output=_OUTPUT, File=FILE, Model=_SERVING)
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A folder from harness fit.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Rows to score; no label needed.")],
    **options: Any,
) -> None:
    """Print each row's score, probability of fraud and decision, as CSV."""
    from harness.report.formats import write_csv

    parts = harness.load_model(model).predict_in_parts(file, remember=False, **options)
    write_csv(parts, sys.stdout)
