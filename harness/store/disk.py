"""Files on disk: writing one whole or not at all, and telling ours from damaged ones or others'."""

import json
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

from safetensors import SafetensorError

from harness.errors import HarnessError, InputError, first_line

_RECORD_START = b'{"format":'


class StoreError(HarnessError):
    """The folder cannot be written, so no cell can go on."""


def replace(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    draft = path.with_name(f".{path.name}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):  # what stopped the write may stop this too
            draft.unlink()
        raise StoreError(
            f"Cannot write {path}: {error.strerror or first_line(error)}. Stored scores are safe."
            " Make room or allow writing there, or copy the folder elsewhere, and run again."
        ) from None


def put(path: Path, content: bytes) -> None:
    replace(path, lambda file: file.write(content))


def free_path(path: Path, is_ours: Callable[[Path], bool]) -> Path:
    """`path`, or if someone else's file has that name, NAME-2, NAME-3 and so on."""
    candidate, numbers = path, count(2)
    while os.path.lexists(candidate) and not (candidate.is_file() and is_ours(candidate)):
        candidate = path.with_stem(f"{path.stem}-{next(numbers)}")
    return candidate


def read_record(path: Path, keys: Collection[str], newest: int, way_out: str) -> dict[str, Any]:
    """A JSON file of ours, such as run.json. Every format of it up to `newest` has these keys."""
    with reading(path, way_out):
        check_record(path, keys, newest)
        content: dict[str, Any] = json.loads(path.read_bytes())
    return content


def check_record(path: Path, keys: Collection[str], newest: int) -> None:
    """Refuse a file that another program or a later version wrote. One that is cut short passes."""
    text = path.read_bytes()
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        ours = _RECORD_START.startswith(b"".join(text.split())[: len(_RECORD_START)])
    else:
        found = content.get("format") if isinstance(content, dict) else None
        if isinstance(found, int):
            check_format(path.parent, found, newest)
        ours = isinstance(found, int) and all(key in content for key in keys)
    if not ours:
        raise InputError(f"{path} was not written by tabular-harness. Choose another folder.")


def check_format(folder: Path, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(
            f"{folder} has format {found}, and this version reads up to {newest}."
            " Upgrade tabular-harness, or if another program wrote it, choose another folder."
        )


@contextmanager
def reading(path: Path, way_out: str = "Delete it and repeat the run.") -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise InputError(f"Cannot read {path}: permission denied. Allow reading it.") from None
    except (OSError, ValueError, LookupError, TypeError, SafetensorError, BadZipFile) as error:
        cause = first_line(error)
        raise InputError(f"{path} is damaged ({cause}). {way_out}") from None
