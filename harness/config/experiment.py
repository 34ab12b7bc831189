"""An experiment: a task with its options, from keywords, from a YAML file or from both."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from harness.config.data import DataOptions
from harness.config.methods import (
    EvaluationOptions,
    ExecutionOptions,
    LanguageModelOptions,
    MethodOptions,
)
from harness.config.option import Options
from harness.config.types import Name
from harness.files import TASKS, read_yaml, validate

YAML_SUFFIXES = (".yaml", ".yml")


class Experiment(
    MethodOptions, EvaluationOptions, DataOptions, LanguageModelOptions, ExecutionOptions
):
    """The keys of an experiment file. A command's options add to them."""

    task: Name | None = None  # On the command line and in Python, this is the first argument.
    paper: dict[str, Any] | None = None  # What `harness reproduce` compares the results with.

    not_from_files: ClassVar[tuple[str, ...]] = ()  # Keys that mean something else to a command.
    _inherited: frozenset[str] = frozenset()

    @property
    def given(self) -> frozenset[str]:
        """The options that the user chose for this run's methods."""
        return frozenset(self.model_fields_set) - self._inherited

    def with_given(self, names: Iterable[str]) -> Self:
        """The same experiment, in which only these options count as chosen by the user."""
        experiment = self.model_copy()
        experiment._inherited = frozenset(self.model_fields_set) - frozenset(names)
        return experiment

    def with_paths_from(self, folder: Path) -> Self:
        """Resolve relative paths against a folder. Names of built-in things stay as they are."""

        def resolve(name: str) -> str:
            path = folder / name
            # A folder can be a model, but never a template.
            exists = path.is_file() or (path / "config.json").is_file()
            return str(path) if exists else name

        def resolve_task(name: str) -> str:
            is_table_folder = name not in TASKS.all() and (folder / name).is_dir()
            return str(folder / name) if is_table_folder else resolve(name)

        resolved = {
            "task": self.task and resolve_task(self.task),
            "template": list(map(resolve, self.template)),
            "encoder": list(map(resolve, self.encoder or [])),
            "model": list(map(resolve, self.model or [])),
            "plugin": [folder / path.expanduser() for path in self.plugin],
            "data": isinstance(self.data, Path) and folder / self.data.expanduser(),
            "out": self.out and folder / self.out.expanduser(),
        }
        return self.model_copy(update={name: path for name, path in resolved.items() if path})


def parse_options[Group: Options](
    group: type[Group], values: Mapping[str, Any], place: str = "The options"
) -> Group:
    """Validate options. None stands for an option's default."""
    known = {
        name: value
        for name, value in values.items()
        if value is not None or name not in group.model_fields
    }
    return validate(group, known, place)


def parse_experiment[Command: Experiment](
    command: type[Command], task: Any, keywords: Mapping[str, Any]
) -> Command:
    """`task` is a task, a data file, a DataFrame, or an experiment file that keywords override."""
    if not isinstance(task, str | Path):
        return parse_options(command, {**keywords, "data": task})
    path = Path(task)
    is_yaml_file = str(task) not in TASKS.all() and path.suffix in YAML_SUFFIXES
    content = read_yaml(path) if is_yaml_file else {}
    if "task" not in content:
        return parse_options(command, {**keywords, "task": task})

    from_file = parse_options(Experiment, content, str(path)).with_paths_from(path.parent)
    from_keywords = parse_options(command, keywords)
    overridden = from_keywords.model_fields_set
    names = from_file.model_fields_set - overridden - set(command.not_from_files)
    values = {name: getattr(from_file, name) for name in names}
    for name in overridden & {"set", "engine"}:
        values[name] = getattr(from_file, name) | getattr(from_keywords, name)
    experiment = from_keywords.model_copy(update=values)
    if overridden & {"method", "shots"}:  # The file's options were meant for other cells.
        return experiment.with_given(overridden)
    return experiment
