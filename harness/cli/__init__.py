"""The `harness` command. Each command parses, calls and prints; heavy imports wait until then."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from typing import Annotated, NoReturn

import typer

import harness
from harness.cli import catalogue, models, results, runs, studies
from harness.errors import HarnessError, InputError, first_line
from harness.process import call_on_one_stack_chunk, reduce_garbage_collection

app = typer.Typer(
    help="Compare ways of detecting fraud in a table, on the same rows.",
    epilog="Example: harness demo",
    no_args_is_help=True,
    rich_markup_mode="markdown",
    pretty_exceptions_enable=False,
)
app.add_typer(runs.app)
app.add_typer(models.app)
app.add_typer(results.app)
app.add_typer(studies.app)
app.add_typer(catalogue.app)
app.add_typer(catalogue.templates, name="template", rich_help_panel=catalogue.PANEL)
app.add_typer(catalogue.tasks, name="task", rich_help_panel=catalogue.PANEL)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"tabular-harness {harness.__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version and exit.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    reduce_garbage_collection()
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        with _checked_output():
            call_on_one_stack_chunk(partial(app, prog_name="harness"))
    except HarnessError as error:
        _stop(error)
    except OSError as error:
        place = f"Cannot use {error.filename}" if error.filename else "The system refused a request"
        cause = error.strerror or first_line(error)
        _stop(HarnessError(f"{place}: {cause}. Correct that, and run the command again."))


def _stop(error: HarnessError) -> NoReturn:
    print(f"Error: {error}", file=sys.stderr)
    sys.exit(2 if isinstance(error, InputError) else 1)


@contextmanager
def _checked_output() -> Iterator[None]:
    if sys.stdout is None:
        raise InputError("Standard output is closed. Redirect it to a file instead.")
    output = _Output(sys.stdout.buffer, sys.stdout.encoding, errors="backslashreplace")
    try:
        with redirect_stdout(output):
            yield
    finally:
        output.detach()  # Otherwise, collecting it would close the real stream.


class _Output(io.TextIOWrapper):
    """Standard output that raises a HarnessError. Typer and rich exit silently on a closed pipe."""

    def write(self, text: str) -> int:
        try:
            count = super().write(text)
            self.flush()
        except OSError as error:
            # Python would try again at exit to write what is left in the buffer.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            raise HarnessError(
                f"Cannot write to standard output: {error.strerror}. The output is incomplete;"
                " redirect it to a file on a disk with free space."
            ) from None
        return count
