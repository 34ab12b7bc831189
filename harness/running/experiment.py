"""What a user asks for. The command line, experiment files and `harness.run` share these words."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import pandas as pd
from pydantic import AfterValidator, AliasChoices, BeforeValidator, ConfigDict, Field, InstanceOf

from harness.config.choices import SplitKind
from harness.data.task import Task, load_task, merged
from harness.engines.options import recordable
from harness.errors import InputError
from harness.files import TASKS, Strict, read_yaml, validate

TREES = ["random-forest", "xgboost", "lightgbm"]

_YAML = (".yaml", ".yml")
_PRIVATE = r"(url|token|key|trust_remote_code)$"
_HUB = "hf://datasets/"
_TASK_KEYS = {"label", "positive", "time", "time_unit", "skip_bad_times", "amount", "history"} | {
    "drop",
    "personal",
    "text",
    "base_rate",
    "decimal",
    "dates",
    "encoding",
    "sheet",
}
SHORT_FORMS = {
    "llm": {"model", "dtype", "columns", "backend", "url", "overflow", "select"},
    "llm-lora": {"model", "dtype", "columns"},
    "encoder": {"encoder", "dtype", "columns"},
}

Item = TypeVar("Item")


def _as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _split_commas(value: Any) -> Any:
    return [part.strip() for item in _as_list(value) for part in str(item).split(",")]


def _count(value: Any) -> Any:
    if value != "all" and not str(value).isdecimal():
        raise ValueError("give a whole number or 'all'")
    return value if value == "all" else int(value)


def _even(shots: int | str) -> int | str:
    if isinstance(shots, int) and shots % 2:
        raise ValueError("half of the shots come from each class, so give an even number")
    return shots


def _some_rows(rows: int | str) -> int | str:
    if isinstance(rows, int) and rows < 2:
        raise ValueError("give at least 2 rows, one for each class")
    return rows


def _parse_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _parse_json(item) for key, item in value.items()}
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _path_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


Name = Annotated[str, BeforeValidator(_path_as_text)]
Several = Annotated[list[Item], BeforeValidator(_as_list)]
Listed = Annotated[list[Item], BeforeValidator(_split_commas)]
Count = Annotated[int | Literal["all"], BeforeValidator(_count)]
RowCount = Annotated[Count, AfterValidator(_some_rows)]
EngineOptions = Annotated[dict[str, Any], BeforeValidator(_parse_json)]
Shots = Listed[Annotated[Count, AfterValidator(_even)]]


class Experiment(Strict):
    model_config = ConfigDict(protected_namespaces=())

    task: Name | None = None
    data: InstanceOf[pd.DataFrame] | Path | None = None
    label: str | None = None
    positive: str | None = None
    time: str | None = None
    amount: str | None = None
    entity: Several[str] | None = None
    drop: Several[str] | None = None
    personal: Several[str] | None = None
    base_rate: float | None = Field(default=None, gt=0, lt=1)
    split: SplitKind | None = None
    folds: int | None = Field(default=None, ge=1, le=20)
    time_unit: str | None = None
    skip_bad_times: bool | None = None
    history: bool | None = None
    text: Several[str] | None = None
    decimal: str | None = None
    dates: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    method: Several[str] = Field(
        default=["llm", *TREES], min_length=1, validation_alias=AliasChoices("method", "methods")
    )
    template: Several[Name] | None = Field(
        default=None, min_length=1, validation_alias=AliasChoices("template", "templates")
    )
    shots: Shots = Field(default=[4, 16, 64], min_length=1)
    seeds: int = Field(default=3, ge=1)
    test_rows: RowCount | None = None
    train_rows: RowCount | None = None
    set: dict[str, Several[Any]] = Field(default_factory=dict)

    # Short for set: {llm.model: ...} and so on.
    model: Several[Name] | None = None
    encoder: Several[Name] | None = None
    backend: str | None = None
    dtype: str | None = None
    url: str | None = None
    overflow: str | None = None
    select: str | None = None
    columns: int | None = None

    engine: EngineOptions = Field(default_factory=dict)
    out: Path | None = None
    jobs: int | None = Field(default=None, ge=1, le=1024)
    ray: str | None = None
    paper: dict[str, Any] | None = None  # for `harness reproduce`

    _inherited: frozenset[str] = frozenset()

    @property
    def given(self) -> frozenset[str]:
        """The options that the user chose for this run's methods."""
        return frozenset(self.model_fields_set) - self._inherited

    def choosing(self, options: Iterable[str]) -> "Experiment":
        """The same request, of which the user chose only these options."""
        request = self.model_copy()
        request._inherited = frozenset(self.model_fields_set) - frozenset(options)
        return request

    def settings_for(self, step: str) -> dict[str, list[Any]]:
        """The values to try for each of a step's parameters."""
        given = self.model_dump(include=SHORT_FORMS.get(step, set()), exclude_none=True)
        grid = {name.replace("encoder", "model"): _as_list(value) for name, value in given.items()}
        for name, values in self.set.items():
            owner, _, parameter = name.partition(".")
            if owner == step:
                grid[parameter] = grid.get(parameter, []) + values
        return grid

    def without_private(self) -> "Experiment":
        """Without where rows are sent, what opens a server, and leave to run a model's code."""
        settings = {key: value for key, value in self.set.items() if not re.search(_PRIVATE, key)}
        public = {"set": settings, "engine": recordable(self.engine), "url": None}
        return self.model_copy(update=public)

    def as_experiment(self) -> dict[str, Any]:
        """What an experiment file in any folder would hold. It lacks a DataFrame."""
        anywhere = self.without_private().model_copy(update=_paths_from(Path.cwd(), self))
        given = self.model_fields_set - {"paper", "out", "jobs", "ray"}
        values = anywhere.model_dump(mode="json", include=given, exclude_none=True)
        return {name: value for name, value in values.items() if value != {}}

    def names_a_file(self) -> bool:
        """Whether `task` is a table's path or address, and no task."""
        if self.task is None or self.task in TASKS.all():
            return False
        return self.task.startswith(_HUB) or Path(self.task).suffix not in ("", *_YAML)

    def resolve_task(self) -> tuple[Task, Path | pd.DataFrame | None]:
        changes = self.model_dump(include=_TASK_KEYS, exclude_none=True)
        given = {"kind": self.split, "folds": self.folds}
        changes["split"] = {key: value for key, value in given.items() if value}
        if self.entity:
            changes["accounts"] = self.entity
            changes["split"]["by"] = []
        changes["scores"] = list(
            dict.fromkeys(m[7:] for m in self.method if m.startswith("column:"))
        )
        task, on_hub = self.task, str(self.task).startswith(_HUB)
        if task and not self.names_a_file():
            return load_task(task, changes), self.data
        if (task is None) == (self.data is None):
            raise InputError("Name either a task, or one table with its --label.")
        if not self.label:
            raise InputError(f"Name the label column of {task or 'the table'} with --label.")
        own: dict[str, Any] = {
            "name": Path(task).name.partition(".")[0] if task else "table",
            "split": {"folds": "auto"} | ({"kind": "time"} if self.time else {}),
        }
        if task:
            own["source"] = {"hub": task.removeprefix(_HUB)} if on_hub else {"path": task}
        return validate(Task, merged(own, changes), "The options"), self.data


def make_request(task: str | Path | pd.DataFrame, options: dict[str, Any]) -> Experiment:
    """`task` may be an experiment file, whose values `options` override."""
    if isinstance(task, pd.DataFrame):
        return validate(Experiment, options | {"data": task}, "The options")
    path = Path(task)
    could_be_experiment = str(task) not in TASKS.all() and path.suffix in _YAML
    if not could_be_experiment or "task" not in (values := read_yaml(path)):
        return validate(Experiment, options | {"task": task}, "The options")
    stored = validate(Experiment, values, str(path))
    given = validate(Experiment, options, "The options")
    changes = {name: getattr(given, name) for name in given.model_fields_set}
    changes |= {"set": stored.set | given.set, "engine": stored.engine | given.engine}
    request = stored.model_copy(update=_paths_from(path.parent, stored) | changes)
    if given.model_fields_set & {"method", "shots"}:  # the file's options were for other cells
        return request.choosing(given.model_fields_set)
    return request


def _paths_from(folder: Path, request: Experiment) -> dict[str, Any]:
    """Paths in an experiment file start from its folder."""

    def beside(name: str) -> str:
        path = folder / name  # a folder is a model, never a task or a template
        return str(path) if path.is_file() or (path / "config.json").is_file() else name

    return {
        "task": request.task and beside(request.task),
        "template": request.template and [beside(name) for name in request.template],
        "encoder": request.encoder and [beside(name) for name in request.encoder],
        "model": request.model and [beside(name) for name in request.model],
        "data": folder / request.data.expanduser() if isinstance(request.data, Path) else None,
        "out": request.out and folder / request.out.expanduser(),
    }
