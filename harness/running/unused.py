"""Refusing an option that would have no effect, since its user expects one."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from harness.data.formats import kind_of_file
from harness.data.task import Task
from harness.errors import InputError
from harness.methods.registry import STEPS
from harness.methods.text.model import TextModel
from harness.running.experiment import SHORT_FORMS, Experiment
from harness.running.grid import steps_of

Unused = Iterator[tuple[str, str]]  # an option's name, and why it has no effect

ONE_PROCESS = ("jobs", "ray")
ONE_CELL = (*ONE_PROCESS, "seeds", "test_rows")


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def refuse(unused: Iterable[tuple[str, str]], given: Collection[str]) -> None:
    for name, reason in unused:
        if name in given:
            raise InputError(f"{flag(name)} has no effect: {reason}. Leave it out.")


def refuse_unused(
    request: Experiment,
    methods: list[str],
    never: Iterable[str] = (),
    *,
    shots_default_to_all: bool = True,
) -> None:
    """`methods` are those that the command runs, and `never` the options that it does not have."""
    values = request.model_dump(include=set(request.given) - {"data"}, exclude_none=True)
    given = {name for name, value in values.items() if value not in ({}, [])}
    refuse(((name, "this command does not use it") for name in never), given)
    refuse(_by_methods(methods), given)
    may_select = "select" in request.settings_for("llm")  # which can make k shots a cell at `all`
    at_all = "all" in request.shots or (
        shots_default_to_all and "shots" not in request.model_fields_set
    )
    if not at_all and not may_select:
        refuse([("train_rows", "it bounds the rows of -k all")], given)
    task, data = request.resolve_task()
    refuse(_by_table(task, task.source.path if data is None else data), given)


def _by_methods(methods: list[str]) -> Unused:
    steps = {step for method in methods for step in steps_of(method)}
    readers = [name for name, kind in STEPS.items() if issubclass(kind, TextModel)]
    users = dict.fromkeys(("template", "engine"), readers)
    for name in sorted(set().union(*SHORT_FORMS.values())):
        users[name] = [step for step, names in SHORT_FORMS.items() if name in names]
    for name, own in users.items():
        if steps.isdisjoint(own):
            yield name, f"no method that takes it is named ({', '.join(own)})"


def _by_table(task: Task, data: object) -> Unused:
    if not task.time:
        for name in ("time_unit", "skip_bad_times", *(["history"] if task.history else [])):
            yield name, "no time column is named with --time"
    if isinstance(data, Path) and data.is_file() and kind_of_file(data) != "a workbook":
        yield "sheet", f"{data.name} is no workbook"
