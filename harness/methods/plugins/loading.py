"""The ways in which a command is given a user's methods: plugin files, and estimators as values."""

import hashlib
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.errors import InputError, failure_reason
from harness.methods.registry import register


def load_plugins(paths: Iterable[Path]) -> None:
    """Run each file, which registers its methods. Running one again picks up its edits."""
    for path in paths:
        try:
            source = path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read the plugin {path}: {error.strerror}.") from None
        _run_plugin(path, source)


def _run_plugin(path: Path, source: bytes) -> None:
    file = path.resolve()
    # Under its own name, a file such as xgboost.py would replace the library.
    name = f"harness_plugin_{hashlib.sha256(bytes(file)).hexdigest()[:12]}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # It may import the files beside it.
    try:
        exec(compile(source, file, "exec"), vars(module))
    except Exception as error:  # It may come from any library that the file calls.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        place = f"{path}, line {lines[-1]}" if lines else str(path)
        raise InputError(f"The plugin {place}: {failure_reason(error)}") from error


def register_values(methods: Any) -> list[str]:
    """Register the estimators and classes in the value of `method`, and return all the names."""
    items = methods if isinstance(methods, list | tuple) else [methods]
    names: list[str] = []
    registered: dict[str, Any] = {}
    for name, method in _named(items):
        if method is not None:
            learner = str(name).partition(":")[0]
            if registered.setdefault(learner, method) is not method:
                raise InputError(
                    f"Two methods are named '{learner}'. Give each its own name, as in"
                    " method={'shallow': ..., 'deep': ...}."
                )
            register(learner, method)
        names.append(name)
    return names


def _named(items: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    for item in items:
        if isinstance(item, Mapping):
            yield from item.items()
        elif hasattr(item, "fit"):
            yield getattr(item, "__name__", type(item).__name__), item
        else:
            yield item, None
