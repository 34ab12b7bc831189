"""The commands that save a model and use it: fit and predict."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import harness
from harness.cli.options import TaskName, with_options
from harness.config.commands import FitOptions, LoadAndPredictOptions
from harness.errors import InputError

app = typer.Typer()

_PANEL = "Keep a model"


@app.command(
    epilog="Example: harness fit simulated -m lightgbm --out models/trees", rich_help_panel=_PANEL
)
@with_options(FitOptions)
def fit(task: TaskName, **options: Any) -> None:
    """Fit one method on all labelled rows, calibrate it, and save it in the folder --out."""
    from harness.progress import logger

    if "out" not in options:
        raise InputError("Name the folder to save the model in with --out, as in --out model.")
    harness.fit(task, **options)
    command = ["harness", "predict", options["out"], "FILE"]
    command += [word for path in options.get("plugin", []) for word in ("--plugin", path)]
    logger.info(f"Saved. Score new rows with: {shlex.join(map(str, command))}")


@app.command(
    epilog="Example: harness predict models/trees week.csv --keep id --budget 1%",
    rich_help_panel=_PANEL,
)
@with_options(LoadAndPredictOptions, without=("remember",))
def predict(
    model: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="A folder from 'harness fit'.", show_default=False),
    ],
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="The rows to score. They need no label.", show_default=False
        ),
    ],
    **options: Any,
) -> None:
    """Print each row's score, probability of fraud and decision (1 is flagged), as CSV."""
    from harness.report.formats import write_csv

    with harness.load_model(model, plugin=options.pop("plugin", None)) as loaded:
        write_csv(loaded.predict_in_parts(file, remember=False, **options), sys.stdout)
