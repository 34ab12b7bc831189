"""Finding and reading task, template and experiment files, and explaining errors in them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from harness.errors import InputError, suggest

_MAX_DEPTH = 20
_MAX_VALUES = 100_000
_MAX_FILE_BYTES = 2_000_000


def exists(path: Path) -> bool:
    """Unlike `Path.exists`, raise an error such as a denied permission, so that it is reported."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


class Strict(BaseModel):
    """An immutable pydantic model that refuses unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )


@dataclass(frozen=True)
class Library:
    """Named files of one kind. A file in the working directory's `folder` hides a built-in one."""

    kind: str
    folder: str
    suffix: str

    @property
    def built_in(self) -> Path:
        """The folder of built-in files: in the package if installed, beside it in a checkout."""
        package = Path(__file__).parent
        in_wheel = package / self.folder
        return in_wheel if in_wheel.is_dir() else package.parent / self.folder

    def all(self) -> dict[str, Path]:
        """Return the path of every file, by its name."""
        folders = (self.built_in, Path(self.folder))
        paths = (path for folder in folders for path in sorted(folder.glob(f"*{self.suffix}")))
        return {path.stem: path for path in paths}

    def find(self, name: str) -> Path:
        """Return the file with this name, or else the file at this path."""
        known = self.all()
        if name in known:
            return known[name]
        if Path(name).is_file():
            return Path(name)
        raise InputError(f"There is no {self.kind} or file '{name}'. {suggest(name, known)}")

    def create(self, name: str, text: str) -> Path:
        """Write a new file, and never overwrite one. A plain name goes into `folder`."""
        path = Path(name)
        if not path.suffix:
            if name in self.all():
                raise InputError(f"The {self.kind} '{name}' exists already. Choose another name.")
            if len(path.parts) == 1:
                path = self.folder / path
            path = path.with_suffix(self.suffix)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise InputError(
                f"Cannot write {path}: {error.strerror}. Choose another name."
            ) from None
        return path


TASKS = Library("task", "tasks", ".yaml")
TEMPLATES = Library("template", "templates", ".jinja")


def read_text(path: Path) -> str:
    """Read a small UTF-8 file, or raise an InputError that says why it cannot be read."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(
                f"{path} has over {_MAX_FILE_BYTES:,} bytes, too many for a task or template."
            )
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


class _TextLoader(yaml.BaseLoader):
    """Loads scalars as strings for pydantic to convert, so `[no, yes]` does not become booleans."""

    depth = 0
    node_count = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Limit the depth and size. Each use of an alias counts, as it can expand to billions."""
        mark = cast(Any, self).peek_event().start_mark
        is_alias = self.check_event(yaml.AliasEvent)
        count_before = self.node_count
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            raise yaml.MarkedYAMLError(None, None, f"it is nested over {_MAX_DEPTH} deep", mark)
        node: Any = super().compose_node(parent, index)
        self.depth -= 1
        # An alias inside its own anchor has no size yet, and would expand without end.
        self.node_count += getattr(node, "size", _MAX_VALUES) if is_alias else 1
        node.size = self.node_count - count_before
        if self.node_count > _MAX_VALUES:
            raise yaml.MarkedYAMLError(None, None, f"it has over {_MAX_VALUES:,} values", mark)
        return node

    def construct_scalar(self, node: Any) -> Any:
        unquoted_null = node.style is None and re.fullmatch(r"|~|null", node.value)
        return None if unquoted_null else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen_keys = set()
        for key, _ in node.value:
            if str(key.value) in seen_keys:
                raise yaml.MarkedYAMLError(
                    None, None, f"'{key.value}' appears twice", key.start_mark
                )
            seen_keys.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML mapping. Its scalars are strings or None."""
    try:
        content = yaml.load(read_text(path), _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold lines of the form 'key: value'.")
    return content


def validate[Model: BaseModel](model: type[Model], values: dict[str, Any], place: str) -> Model:
    """Build the model, or raise an InputError that starts with `place` and names one problem."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A misspelt key also makes the right key missing, so an unknown key is reported first.
        problem = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    # The location also names the members of union types, which mean nothing to a user.
    path = [str(part) for part in problem["loc"] if not re.search(r"\[|^constrained-", str(part))]
    key = ".".join(path)
    if problem["type"] == "extra_forbidden":
        hint = suggest(path[-1], _keys_at(model, path[:-1]))
        raise InputError(f"{place}: unknown key '{key}'. {hint}")
    message = problem["msg"].removeprefix("Value error, ")
    if path:
        message = f"{key}: {message}"
    if isinstance(problem["input"], str | int | float):
        message += f" (got {problem['input']!r})"
    raise InputError(f"{place}: {message}.")


def _keys_at(model: type[BaseModel], path: list[str]) -> list[str]:
    """The field names of the nested model that this path leads to."""
    for part in path:
        if field := model.model_fields.get(part):
            types = (field.annotation, *getattr(field.annotation, "__args__", ()))
            nested = (cls for cls in types if isinstance(cls, type) and issubclass(cls, BaseModel))
            model = next(nested, model)
    return list(model.model_fields)
