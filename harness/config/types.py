"""The types of options. Each accepts what a flag, a YAML file or a Python call would give."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator

from harness.config.choices import Role
from harness.errors import InputError

Item = TypeVar("Item")

_LARGEST_SEED = 2**31 - 1


def as_list(value: Any) -> list[Any]:
    """A single value stands for a list of one."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else [value]


def split_commas(value: Any) -> list[str]:
    return [part.strip() for item in as_list(value) for part in str(item).split(",")]


def _count(value: Any) -> Any:
    if value != "all" and not str(value).isdecimal():
        raise ValueError("give a whole number or 'all'")
    return value if value == "all" else int(value)


def _even(shots: int | str) -> int | str:
    if isinstance(shots, int) and shots % 2:
        raise ValueError("half of the shots come from each class, so give an even number")
    return shots


def _at_least_two(rows: int | str) -> int | str:
    if isinstance(rows, int) and rows < 2:
        raise ValueError("give at least 2 rows, one for each class")
    return rows


def _seed(seed: int) -> int:
    if not 0 <= seed <= _LARGEST_SEED:
        raise InputError(f"--seed must be a whole number from 0 to {_LARGEST_SEED:,} (got {seed}).")
    return seed


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
        b" ".decode(name, "ignore")
    except LookupError:
        raise ValueError("give an encoding that Python knows, such as cp1251") from None
    return name


def _path_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


def _path_or_frame(value: Any) -> Any:
    if isinstance(value, str | Path):
        return Path(value)
    from harness.config.frames import as_frame

    frame = as_frame(value)
    if frame is None:
        raise ValueError("give a file's path, a pandas or Polars DataFrame, or an Arrow table")
    return frame


def _pairs(value: Any) -> Any:
    """Flags give a mapping as NAME=VALUE strings, in which a name may repeat."""
    if not isinstance(value, list | tuple):
        return value
    values: dict[str, list[str]] = {}
    for item in value:
        name, equals, text = str(item).partition("=")
        if not equals:
            raise ValueError(f"give NAME=VALUE, and '{item}' has no '='")
        values.setdefault(name.strip(), []).append(text)
    return values


def parse_json(value: Any) -> Any:
    """Read text such as `2` or `true` as JSON, and leave other text as it is."""
    if isinstance(value, dict):
        return {key: parse_json(item) for key, item in value.items()}
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _roles(value: Any) -> Any:
    """A column's name may hold '=', and a role never does."""
    if isinstance(value, dict):
        return value
    roles = {}
    for item in as_list(value):
        column, equals, role = str(item).rpartition("=")
        if not equals:
            raise ValueError(f"give COLUMN=ROLE, and '{item}' has no '='")
        roles[column.strip()] = role.strip()
    return roles


def _engine_settings(value: Any) -> Any:
    if isinstance(value, list | tuple):
        value = {name: texts[-1] for name, texts in _pairs(value).items()}
    return parse_json(value)


def _filters(value: Any) -> Any:
    if isinstance(value, list | tuple):
        # A variant's own text may hold commas.
        return {
            name: texts if name == "variant" else split_commas(texts)
            for name, texts in _pairs(value).items()
        }
    if isinstance(value, dict):
        return {name: list(map(str, as_list(wanted))) for name, wanted in value.items()}
    return value


Name = Annotated[str, BeforeValidator(_path_as_text)]
Several = Annotated[list[Item], BeforeValidator(as_list)]
CommaList = Annotated[list[Item], BeforeValidator(split_commas)]
Count = Annotated[int | Literal["all"], BeforeValidator(_count)]
RowCount = Annotated[Count, AfterValidator(_at_least_two)]
Shots = CommaList[Annotated[Count, AfterValidator(_even)]]
Seed = Annotated[int, AfterValidator(_seed)]
TextEncoding = Annotated[str, AfterValidator(_known_encoding)]
SettingsGrid = Annotated[dict[str, Several[Any]], BeforeValidator(_pairs)]
EngineSettings = Annotated[dict[str, Any], BeforeValidator(_engine_settings)]
Roles = Annotated[dict[str, Role], BeforeValidator(_roles)]
Filters = Annotated[dict[str, list[str]], BeforeValidator(_filters)]

if TYPE_CHECKING:
    import pandas as pd

    TableSource = pd.DataFrame | Path
else:  # Importing pandas would slow `--help` down.
    TableSource = Annotated[Any, BeforeValidator(_path_or_frame)]
