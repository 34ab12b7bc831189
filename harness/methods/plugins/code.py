"""What a user's method consists of, so that a change to it is noticed and workers can get it."""

import dis
import hashlib
import inspect
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

_PACKAGE = __name__.partition(".")[0]
_PACKAGE_FOLDER = Path(__file__).parents[2]
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


class CodeIdentity(NamedTuple):
    """Both are the same in any folder and under any module name."""

    fingerprint: str  # Of the code and parameters in memory. A saved model records it.
    key: str  # Of those and the text of the source files. A cell's key includes it.


class UserCode:
    """Everything that a step's class reaches: its code, constants and parameters.

    The user's own classes and functions are read as they are in memory, so those from a notebook
    count too. A library counts by its version.
    """

    def __init__(self, step_class: type) -> None:
        self.definitions: dict[str, Any] = {}  # The user's classes and functions, by their names.
        self.modules: set[str] = set()  # The user's modules that define them.
        self.libraries: set[str] = set()  # The packages that its estimators come from.
        self._files: set[Path] = set()
        self._seen: dict[int, tuple[int, Any]] = {}
        # The class for a registered estimator is ours, and only its attributes are the user's.
        description = self._describe([step_class, dict(sorted(vars(step_class).items()))])
        fingerprint = _digest(repr(description).encode())
        sources = sorted(_digest(path.read_bytes()) for path in self._files if path.is_file())
        self.identity = CodeIdentity(
            fingerprint, _digest("".join([fingerprint, *sources]).encode())
        )

    def send_by_value(self) -> None:
        """Have other processes get its code with each job, since they may not have its files."""
        import cloudpickle

        for name in self.modules:
            cloudpickle.register_pickle_by_value(sys.modules[name])

    def _describe(self, value: Any) -> Any:
        if value is None or isinstance(value, str | bytes | int | float | complex):
            return value
        if isinstance(value, list | tuple):
            return [self._describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(self._describe(item)) for item in value)
        if id(value) in self._seen:
            return "again", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value  # Holding it keeps its id from being reused.
        if isinstance(value, dict | MappingProxyType):
            return self._describe_namespace(value)
        if isinstance(value, np.ndarray | pd.DataFrame | pd.Series):
            import joblib

            return joblib.hash(value)
        if isinstance(value, ModuleType):
            return self._describe_module(value)
        if isinstance(value, type):
            return self._describe_class(value)
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if isinstance(value, CodeType):
            self._note_imports(value)
            return value.co_code, value.co_names, self._describe(value.co_consts)
        return self._describe_object(value)

    def _describe_namespace(self, namespace: Any) -> Any:
        return [
            (self._describe(name), self._describe(value))
            for name, value in namespace.items()
            if not _is_bookkeeping(name, value)
        ]

    def _describe_module(self, module: ModuleType) -> Any:
        if not self._note_if_users(module.__name__):
            return _library_version(module.__name__)
        return self._describe(vars(module))

    def _describe_class(self, cls: type) -> Any:
        if not self._note_if_users(cls.__module__):
            package = cls.__module__.partition(".")[0]
            if hasattr(cls, "fit") and package != _PACKAGE:
                self.libraries.add(package)
                self._note_file(sys.modules[cls.__module__])
            return cls.__qualname__, _library_version(cls.__module__)
        self.definitions[cls.__name__] = cls
        namespace = dict(sorted(vars(cls).items()))
        if issubclass(cls, BaseModel):  # The values of the settings are in a key already.
            namespace = {name: x for name, x in namespace.items() if inspect.isfunction(x)}
        return cls.__name__, self._describe(cls.__bases__), self._describe(namespace)

    def _describe_function(self, function: FunctionType) -> Any:
        module = function.__globals__.get("__name__", "")
        if not self._note_if_users(module):
            wrapped = getattr(function, "__wrapped__", None)  # A library's decorator may hide code.
            return function.__qualname__, _library_version(module), self._describe(wrapped)
        self.definitions.setdefault(function.__name__, function)
        used_globals = {
            name: function.__globals__[name]
            for name in _names_in(function.__code__)
            if name in function.__globals__
        }
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        defaults = function.__defaults__, function.__kwdefaults__
        return self._describe([function.__code__, defaults, closure, used_globals])

    def _describe_object(self, value: Any) -> Any:
        if isinstance(value, property):
            return self._describe(value.fget)
        if isinstance(value, cached_property):
            return self._describe(value.func)
        if inspect.getattr_static(value, "__wrapped__", None):
            return self._describe(value.__wrapped__)  # Such as a class method or a cached function.
        try:
            recipe = value.__reduce_ex__(4)  # What pickle would store of it.
        except Exception:  # Such as a lock or an open file, which cannot change a score.
            return self._describe(type(value))
        if isinstance(recipe, str):
            return recipe
        parts = [list(part) if isinstance(part, Iterator) else part for part in recipe]
        return self._describe(type(value)), self._describe(parts)

    def _note_if_users(self, name: str) -> bool:
        """Whether this module is the user's own, as opposed to an installed library."""
        module = sys.modules.get(name)
        if name == "__main__" or module is None:
            return True  # Its file also holds the experiment, so only the reached code counts.
        file = getattr(module, "__file__", None)
        if name.partition(".")[0] == _PACKAGE or not file or _is_installed(Path(file)):
            return False
        self.modules.add(name)
        self._note_file(module)
        return True

    def _note_file(self, module: ModuleType) -> None:
        if file := getattr(module, "__file__", None):
            self._files.add(Path(file))

    def _note_imports(self, code: CodeType) -> None:
        """A module that a function imports when it is called may not have been loaded yet."""
        for instruction in dis.get_instructions(code):
            package = str(instruction.argval).partition(".")[0]
            if instruction.opname == "IMPORT_NAME" and package not in ("", _PACKAGE, "__main__"):
                spec = find_spec(package)
                if spec and spec.origin and not _is_installed(Path(spec.origin)):
                    self._files.add(Path(spec.origin))


def place_in_user_code(error: BaseException) -> str:
    """Where in the user's own files an error arose, as " (FILE, line N)", or else nothing."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        is_ours = file.is_relative_to(_PACKAGE_FOLDER)
        if file.is_file() and not is_ours and not _is_installed(file):
            return f" ({file.name}, line {frame.lineno})"
    return ""


def _is_bookkeeping(name: Any, value: Any) -> bool:
    """Python keeps locations and caches under such names. Methods such as `__init__` count."""
    is_special = isinstance(name, str) and name.startswith(("__", "_abc_"))
    return is_special and not inspect.isfunction(value)


def _names_in(code: CodeType) -> list[str]:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for inner in nested for name in _names_in(inner))]


def _is_installed(file: Path) -> bool:
    return file.is_relative_to(_STANDARD_LIBRARY) or not _LIBRARY_FOLDERS.isdisjoint(file.parts)


def _library_version(module: str) -> tuple[str, str]:
    package = module.partition(".")[0]
    if package == _PACKAGE:  # Each of its steps has a version of its own.
        return package, ""
    return package, str(vars(sys.modules[package]).get("__version__", ""))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
