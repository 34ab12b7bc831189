"""Refusing an option that would have no effect, since whoever gave it expects one."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from harness.config.experiment import Experiment
from harness.config.option import flag
from harness.data.formats import detect_file_format
from harness.errors import InputError
from harness.methods.configure import may_use_all_labels, options_without_effect
from harness.methods.method import Method
from harness.running.tasks import resolve_task


def refuse(without_effect: Iterable[tuple[str, str]], given: Collection[str]) -> None:
    """`without_effect` pairs the name of an option with the reason that it has no effect."""
    for name, reason in without_effect:
        if name in given:
            raise InputError(f"{flag(name)} has no effect: {reason}. Leave it out.")


def refuse_for_command(experiment: Experiment, names: Iterable[str]) -> None:
    """Refuse these options, which the command has no use for."""
    refuse(((name, "this command does not use it") for name in names), _given(experiment))


def refuse_unused(experiment: Experiment, methods: list[str] | None = None) -> None:
    """Refuse options that its methods or its table do not use. `methods` replaces its own."""
    given = _given(experiment)
    refuse(options_without_effect(experiment.method if methods is None else methods), given)
    if not may_use_all_labels(experiment):
        refuse([("train_rows", "it limits the training rows of -k all")], given)
    refuse(_without_effect_on_table(experiment), given)


def refuse_unused_template(experiment: Experiment, methods: list[Method]) -> None:
    """Whether a table has text columns, which need no template, is known only once it is read."""
    reads_text = any(method.reads_text for method in methods)
    if reads_text and not any(method.template for method in methods):
        reason = (
            "text-embedding embeds this table's text columns, and serializes rows only with"
            " --set text-embedding.input=row"
        )
        refuse([("template", reason)], _given(experiment))


def _given(experiment: Experiment) -> set[str]:
    return {name for name in experiment.given if not _is_empty(getattr(experiment, name))}


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, list | dict) and not value)


def _without_effect_on_table(experiment: Experiment) -> Iterator[tuple[str, str]]:
    task = resolve_task(experiment)
    if not task.time:
        reason = "no time column is named with --time"
        yield "time_unit", reason
        yield "skip_bad_times", reason
    source = task.source.path if experiment.data is None else experiment.data
    if isinstance(source, Path) and source.exists() and detect_file_format(source) != "a workbook":
        yield "sheet", f"{source.name} is not a workbook"
