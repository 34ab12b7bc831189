"""Making a command's flags from the options' definitions."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from harness.config.option import OptionHelp, Options, describe_options, flag

TaskName = Annotated[
    str,
    typer.Argument(
        metavar="TASK",
        help="A data file (with --label), a task's name or YAML file, or an experiment's YAML file."
        " 'harness task list' shows the built-in tasks.",
        show_default=False,
    ),
]
TableFormat = Annotated[
    Literal["terminal", "markdown", "csv", "latex", "json"],
    typer.Option(
        metavar="FORMAT",
        help="How to print the results: terminal, markdown, csv, latex or json. Default: terminal.",
        rich_help_panel="Output",
        show_default=False,
    ),
]

Command = Callable[..., None]


def with_options(
    options: type[Options], without: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Add these options to a command, which receives those that were given as `**options`."""
    added = [_parameter(entry) for entry in describe_options(options) if entry.name not in without]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def call(**values: Any) -> None:
            command(**{name: value for name, value in values.items() if value not in (None, [])})

        *arguments, _ = inspect.signature(command).parameters.values()
        positional = [argument for argument in arguments if argument.default is argument.empty]
        optional = [
            argument.replace(kind=argument.KEYWORD_ONLY)
            for argument in arguments
            if argument.default is not argument.empty
        ]
        parameters = [*positional, *added, *optional]
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call

    return decorate


def _parameter(entry: OptionHelp) -> inspect.Parameter:
    """Flags pass most values on as text, since the options' own validation explains its errors."""
    value_type: Any = entry.value_type if entry.value_type in (bool, int, float, Path) else str
    help_text = entry.help.replace("`", "'")  # Without colours, backticks would leave no mark.
    if entry.is_list or entry.value_type is dict:
        value_type = list[value_type]
        if entry.takes_several:
            help_text += " Repeatable."
    declaration = typer.Option(
        *entry.flags or [flag(entry.name)],
        metavar=entry.metavar or ("CHOICE" if entry.choices else None),
        help=help_text,
        rich_help_panel=entry.subject,
        hidden=entry.hidden,
        show_default=False,
        autocompletion=_completion(entry),
    )
    return inspect.Parameter(
        entry.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[value_type | None, declaration],
    )


def _completion(entry: OptionHelp) -> Callable[[], list[str]] | None:
    if entry.name == "method":
        return _learner_names
    return (lambda: list(entry.choices)) if entry.choices else None


def _learner_names() -> list[str]:
    from harness.methods.registry import LEARNERS, installed_names

    return [*LEARNERS, *installed_names()]
