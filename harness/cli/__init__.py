"""The `harness` command. Each command parses, calls and prints; heavy imports wait until then."""

import os
import sys

import typer

from harness.cli import experiments, libraries, models, results, runs
from harness.errors import HarnessError, InputError
from harness.process import collect_less

app = typer.Typer(
    help="Compare ways of detecting fraud in a table, on the same rows.",
    epilog="Example: harness demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(runs.app)
app.add_typer(models.app)
app.add_typer(experiments.app)
app.add_typer(results.app)
app.add_typer(libraries.templates, name="template")
app.add_typer(libraries.tasks, name="task")


def main() -> None:
    collect_less()
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        app(prog_name="harness")
    except HarnessError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
