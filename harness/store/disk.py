"""Writing a file so that it is either whole or not there, and naming one that is damaged."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from zipfile import BadZipFile

from safetensors import SafetensorError

from harness.errors import HarnessError, InputError, first_line


class StoreError(HarnessError):
    """The folder cannot be written, so no cell can go on."""


def replace(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    draft = path.with_name(f"{path.name}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise StoreError(
            f"Cannot write {path}: {error}. Stored scores are safe; run again."
        ) from None


def put(path: Path, content: bytes) -> None:
    replace(path, lambda file: file.write(content))


def check_format(folder: Path, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(
            f"{folder} has format {found}, and this version reads up to {newest}."
            " Upgrade tabular-harness."
        )


@contextmanager
def reading(path: Path, way_out: str = "Delete it and repeat the run.") -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, SafetensorError, BadZipFile) as error:
        cause = first_line(error)
        raise InputError(f"{path} is damaged ({cause}). {way_out}") from None
