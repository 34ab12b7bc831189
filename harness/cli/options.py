"""Options that several commands share. Their names are those of `harness.run`."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from harness.errors import InputError

Group = dict[str, tuple[Any, tuple[str, ...], str, str]]  # type, flags, placeholder, help

FILE: Group = {
    "decimal": (str, (), "point|comma", "The mark before decimals, if the file leaves a doubt."),
    "dates": (str, (), "ORDER", "day-first, month-first or year-first, if there is a doubt."),
    "encoding": (str, (), "NAME", "Default: UTF-8, UTF-16 or Windows-1252, as the file shows."),
    "sheet": (str, (), "NAME", "Of a workbook. Default: the one with the label."),
}
DATA: Group = {
    "data": (Path, (), "PATH", "A local copy of the task's table, or the folder of its files."),
    "label": (str, (), "COLUMN", "The column that says which rows are fraud."),
    "positive": (str, (), "VALUE", "The label's value for fraud, if that is not plain."),
    "time": (str, (), "COLUMN", "The column that orders the rows."),
    "amount": (str, (), "COLUMN", "The column of money moved."),
    "entity": (list[str], (), "COLUMN", "An account column; the first makes the groups. Repeats."),
    "drop": (list[str], (), "COLUMN", "A column not to use. Repeats."),
    "personal": (
        list[str],
        (),
        "COLUMN",
        "A column to hide in prompts, reports and models. Repeats.",
    ),
    "base_rate": (float, (), "RATE", "The true fraud rate, if the file is a sample by class."),
    "split": (str, (), "KIND", "stratified, time or group. Default: the task's."),
    "folds": (int, (), "N", "Score every row out of fold. Default: 5 for a file with few frauds."),
    "history": (bool, ("--history/--no-history",), "", "Features from each account's past."),
    "time_unit": (str, (), "UNIT", "Of a time that is a number: seconds, hours or days."),
    "skip_bad_times": (bool, (), "", "Set aside rows whose time is missing or impossible."),
    "text": (list[str], (), "COLUMN", "A column to take as text, whatever it holds. Repeats."),
    **FILE,
    "train_rows": (str, (), "N|all", "For -k all. Default: all, or a sample for slow steps."),
}
MODEL: Group = {
    "model": (list[str], (), "ID|DIR", "Default: HuggingFaceTB/SmolLM2-360M-Instruct. Repeats."),
    "encoder": (list[str], (), "ID|DIR", "Default: distilbert/distilbert-base-uncased. Repeats."),
    "backend": (str, (), "NAME", "transformers, vllm or server. Default: the best at hand."),
    "url": (str, (), "URL", "The address of a running vLLM server."),
    "dtype": (str, (), "TYPE", "float32, bfloat16 or float16. Default: bfloat16 where native."),
    "engine": (list[str], (), "KEY=VALUE", "For the backend: tensor_parallel_size=2. Repeats."),
    "overflow": (str, (), "refuse|windows", "What to do with more shots than the context holds."),
    "select": (str, (), "random|nearest", "Where a row's shots come from."),
    "columns": (int, (), "N", "Put only the N most informative columns in prompts."),
    "set": (list[str], (), "METHOD.PARAM=VALUE", "A setting: llm.style=chat. Repeats, as a grid."),
}
GRID: Group = {
    "template": (
        list[str],
        ("-t",),
        "NAME|FILE",
        "Default for llm: list, text, markdown. Repeats.",
    ),
    "seeds": (int, (), "N", "Use seeds 0 to N-1. Default: 3."),
    "test_rows": (str, (), "N|all", "Default: 1000 with a language model, else all."),
    "out": (Path, (), "DIR", "The run's folder. Default: runs/TASK."),
}
ENCODER: Group = {
    **{name: MODEL[name] for name in ("encoder", "dtype", "engine", "columns", "set")},
    "template": (str, ("-t",), "NAME|FILE", "Default: narrative."),
    "out": GRID["out"],
}
OPERATING: Group = {
    "budget": (str, (), "N|P%", "How many test rows can be reviewed, or what share of them."),
    "review_cost": (float, (), "MONEY", "Of one review. Default: what the rewards imply."),
}
SPREAD: Group = {
    "jobs": (int, (), "N", "Processes. Default: one for each core, where that pays."),
    "ray": (str, (), "ADDRESS", "A running Ray cluster: HOST:PORT, or auto."),
}
SHOTS: Group = {
    "shots": (list[str], ("-k",), "K,K", "Numbers of labelled rows, or all. Default: 4,16,64."),
}
METHODS: Group = {
    "method": (list[str], ("-m",), "NAME", "llm, encoder, lightgbm:raw+llm-logits, ... Repeats."),
}

TaskName = Annotated[
    str, typer.Argument(metavar="TASK", help="A task's name or file, or a data file with --label.")
]
Rows = Annotated[list[int] | None, typer.Option("--row", help="A 0-based data row. Repeats.")]
TableFormat = Annotated[
    Literal["terminal", "markdown", "csv", "latex", "json"], typer.Option("--format")
]
Metrics = Annotated[
    list[str] | None,
    typer.Option(
        "--metric", metavar="NAME", help="Default: roc_auc; in JSON and CSV, all. Repeats."
    ),
]


def with_options(**panels: Group) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add these options to a command, which receives those that were given as `**options`."""
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                kind | None,
                typer.Option(
                    *flags,
                    *[f"--{name.replace('_', '-')}"] * ("/" not in "".join(flags)),
                    metavar=shown or None,
                    help=text,
                    rich_help_panel=panel,
                ),
            ],
        )
        for panel, group in panels.items()
        for name, (kind, flags, shown, text) in group.items()
    ]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def call(**given: Any) -> None:
            given = {name: value for name, value in given.items() if value not in (None, [], ())}
            if "set" in given:
                given["set"] = pairs(given["set"], "--set")
            if "engine" in given:
                given["engine"] = {k: v[-1] for k, v in pairs(given["engine"], "--engine").items()}
            command(**given)

        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        call.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        call.__annotations__ = {
            parameter.name: parameter.annotation for parameter in [*own, *added]
        }
        return call

    return decorate


def pairs(items: list[str] | None, option: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for item in items or ():
        name, equals, value = item.partition("=")
        if not equals:
            raise InputError(f"{option} takes NAME=VALUE, and '{item}' has no '='.")
        found.setdefault(name.strip(), []).append(value)
    return found


def listed(items: list[str] | None) -> list[str]:
    """The values of an option that repeats or takes commas."""
    return [part.strip() for item in items or () for part in item.split(",")]
