"""Task, template and experiment files: finding them, reading them and explaining their errors."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from harness.errors import InputError, suggest

_DEEPEST = 20
_MOST_VALUES = 100_000
_LARGEST_FILE = 2_000_000  # bytes


class Strict(BaseModel):
    """Settings that refuse unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )


Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class Library:
    """Named files: those in the working directory's `folder` first, then the built-in ones."""

    kind: str
    folder: str
    suffix: str

    @property
    def built_in(self) -> Path:
        package = Path(__file__).parent
        in_wheel = package / self.folder
        return in_wheel if in_wheel.is_dir() else package.parent / self.folder

    def all(self) -> dict[str, Path]:
        folders = (self.built_in, Path(self.folder))
        return {p.stem: p for folder in folders for p in sorted(folder.glob(f"*{self.suffix}"))}

    def find(self, name: str) -> Path:
        known = self.all()
        if name in known:
            return known[name]
        if Path(name).is_file():
            return Path(name)
        raise InputError(f"There is no {self.kind} or file '{name}'. {suggest(name, known)}")

    def create(self, name: str, text: str) -> Path:
        path = Path(name)
        if not path.suffix:
            if name in self.all():
                raise InputError(f"The {self.kind} '{name}' exists already. Choose another name.")
            path = (Path(self.folder) / path if len(path.parts) == 1 else path).with_suffix(
                self.suffix
            )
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
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError(
                f"{path} has over {_LARGEST_FILE:,} bytes, too many for a task or template."
            )
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


class _TextLoader(yaml.BaseLoader):
    """Scalars stay text until a field gives them a type, so `[no, yes]` are words, not booleans."""

    depth = nodes = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Aliases count as often as they are used, since a few lines can stand for billions."""
        mark, aliased = cast(Any, self).peek_event().start_mark, self.check_event(yaml.AliasEvent)
        self.depth, before = self.depth + 1, self.nodes
        if self.depth > _DEEPEST:
            raise yaml.MarkedYAMLError(None, None, f"it is nested over {_DEEPEST} deep", mark)
        node: Any = super().compose_node(parent, index)
        self.depth -= 1
        self.nodes += getattr(node, "size", _MOST_VALUES) if aliased else 1
        node.size = self.nodes - before
        if self.nodes > _MOST_VALUES:
            raise yaml.MarkedYAMLError(None, None, f"it has over {_MOST_VALUES:,} values", mark)
        return node

    def construct_scalar(self, node: Any) -> Any:
        unquoted_null = node.style is None and re.fullmatch(r"|~|null", node.value)
        return None if unquoted_null else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"'{key.value}' appears twice", key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(read_text(path), _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not YAML that can be read: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold lines of the form 'key: value'.")
    return content


def validate(model: type[Model], values: dict[str, Any], place: str) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing; the spelling is the cause.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    path = [str(part) for part in problem["loc"] if not re.search(r"\[|^constrained-", str(part))]
    if problem["type"] == "extra_forbidden":
        hint = suggest(path[-1], _keys_at(model, path[:-1]))
        raise InputError(f"{place}: unknown key '{'.'.join(path)}'. {hint}")
    message = problem["msg"].removeprefix("Value error, ")
    given = (
        f" (got {problem['input']!r})" if isinstance(problem["input"], str | int | float) else ""
    )
    raise InputError(f"{place}: {'.'.join(path)}{': ' if path else ''}{message}{given}.")


def _keys_at(model: type[BaseModel], path: list[str]) -> list[str]:
    for part in path:
        if field := model.model_fields.get(part):
            kinds = (field.annotation, *getattr(field.annotation, "__args__", ()))
            model = next(
                (k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), model
            )
    return list(model.model_fields)
