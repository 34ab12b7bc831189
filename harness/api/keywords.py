"""A function's keywords: reading them, and showing them in `help`, in notebooks and in editors."""

import inspect
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, cast, overload

import pandas as pd

from harness.config.experiment import Experiment, parse_experiment
from harness.config.frames import ArrowTable, LazyFrame
from harness.config.option import OptionHelp, Options, describe_options
from harness.methods.plugins.loading import load_plugins, register_values
from harness.running.unused import refuse_for_command

TaskLike = str | Path | pd.DataFrame | ArrowTable | LazyFrame

_WIDTH = 88
# For types without a simple name, by what a flag's help shows in their place.
_TYPE_NAMES = {
    "N|all": 'int or "all"',
    "K|all": 'int or "all"',
    "K,K|all": 'int or "all"',
    "N|P%": "int, float or str",
    "TABLE": "str, Path or DataFrame",
}


def read_keywords[Command: Experiment](
    command: type[Command], task: TaskLike, keywords: dict[str, Any]
) -> Command:
    """Validate a command's keywords, and register the user's methods that they name."""
    options = parse_experiment(command, task, with_method_names(keywords))
    refuse_for_command(options, command.unused)
    load_plugins(options.plugin)
    return options


def with_method_names(keywords: dict[str, Any]) -> dict[str, Any]:
    """Register the estimators and classes given as `method`, and put their names in their place."""
    keys = [key for key in ("method", "methods") if keywords.get(key) is not None]
    return keywords | {key: register_values(keywords[key]) for key in keys}


class Function[**Keywords, Result](Protocol):
    """Editors complete keywords from the first two forms.

    The third accepts the shorthands that validation allows, such as one name for a list of them.
    """

    @overload
    def __call__(self, first: Any, /, *_: Keywords.args, **options: Keywords.kwargs) -> Result: ...

    @overload
    def __call__(
        self, first: Any, second: Any, /, *_: Keywords.args, **options: Keywords.kwargs
    ) -> Result: ...

    @overload
    def __call__(self, *arguments: Any, **options: Any) -> Result: ...


def takes[**Keywords, Result](
    options: Callable[Keywords, Options],
) -> Callable[[Callable[..., Result]], Function[Keywords, Result]]:
    """List these options in a function's signature, and in its docstring's Parameters."""
    entries = [
        entry for entry in describe_options(cast(type[Options], options)) if not entry.hidden
    ]

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        *positional, _ = signature.parameters.values()
        keywords = [
            inspect.Parameter(
                entry.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None if entry.default in ([], {}) else entry.default,
            )
            for entry in entries
        ]
        function.__signature__ = signature.replace(parameters=[*positional, *keywords])
        before, heading, after = (inspect.getdoc(function) or "").partition("\n\nReturns\n")
        function.__doc__ = "\n".join([before, *map(_document, entries)]) + heading + after
        return function

    return decorate


def _document(entry: OptionHelp) -> str:
    text = re.sub(r"--([a-z-]+)", lambda flag: flag[1].replace("-", "_"), entry.help)
    lines = textwrap.wrap(text, _WIDTH - 4, break_on_hyphens=False, break_long_words=False)
    lines.append(f"Example: {entry.name}={entry.example!r}")
    return f"{entry.name} : {_type_name(entry)}\n" + textwrap.indent("\n".join(lines), "    ")


def _type_name(entry: OptionHelp) -> str:
    name = _TYPE_NAMES.get(entry.metavar) or entry.value_type.__name__
    if entry.value_type is Path:
        name = "str or Path"
    return f"{name}, or a list of them" if entry.is_list and entry.takes_several else name
