"""Write files atomically, and tell our own files from damaged ones and from other programs'."""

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
    """The output folder cannot be written to, so the whole run has to stop."""


def replace(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """Write a file atomically: `write` fills a temporary file, which is then renamed."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):  # Whatever stopped the write may stop the clean-up too.
            draft.unlink()
        raise StoreError(
            f"Cannot write {path}: {error.strerror or first_line(error)}. Stored scores are safe."
            " Free some disk space, allow writing there or copy the folder elsewhere, and run"
            " again."
        ) from None


def put(path: Path, content: bytes) -> None:
    """Write bytes to a file atomically."""
    replace(path, lambda file: file.write(content))


def free_path(path: Path, is_ours: Callable[[Path], bool]) -> Path:
    """Return `path`, or NAME-2, NAME-3 and so on if a file that is not ours has that name."""
    candidate = path
    numbers = count(2)
    while os.path.lexists(candidate) and not (candidate.is_file() and is_ours(candidate)):
        candidate = path.with_stem(f"{path.stem}-{next(numbers)}")
    return candidate


def read_record(
    path: Path, required_keys: Collection[str], newest_format: int, advice: str
) -> dict[str, Any]:
    """Read one of our JSON files, such as run.json. Every format version has `required_keys`."""
    with reading(path, advice):
        check_record(path, required_keys, newest_format)
        content: dict[str, Any] = json.loads(path.read_bytes())
    return content


def check_record(path: Path, required_keys: Collection[str], newest_format: int) -> None:
    """Reject a file that another program or a later version wrote.

    A truncated file of ours passes, so that the caller can report it as damaged.
    """
    text = path.read_bytes()
    try:
        content = json.loads(text)
    except ValueError, RecursionError:
        without_spaces = b"".join(text.split())
        is_ours = _RECORD_START.startswith(without_spaces[: len(_RECORD_START)])
    else:
        file_format = content.get("format") if isinstance(content, dict) else None
        if isinstance(file_format, int):
            check_format(path.parent, file_format, newest_format)
        is_ours = isinstance(file_format, int) and all(key in content for key in required_keys)
    if not is_ours:
        raise InputError(f"{path} was not written by tabular-harness. Choose another folder.")


def check_format(folder: Path, file_format: int, newest_format: int) -> None:
    """Reject a folder whose format is newer than this version can read."""
    if file_format > newest_format:
        raise InputError(
            f"{folder} has format {file_format}, and this version reads up to {newest_format}."
            " Upgrade tabular-harness, or if another program wrote it, choose another folder."
        )


@contextmanager
def reading(path: Path, advice: str = "Delete it and repeat the run.") -> Iterator[None]:
    """Report any failure to read or parse `path` as one message that names the file."""
    try:
        yield
    except PermissionError:
        raise InputError(f"Cannot read {path}: permission denied. Allow reading it.") from None
    except (OSError, ValueError, LookupError, TypeError, SafetensorError, BadZipFile) as error:
        cause = first_line(error)
        raise InputError(f"{path} is damaged ({cause}). {advice}") from None
