"""Saving a user's fitted objects with skops, and loading them without running unnamed code.

A file may hold scikit-learn's model classes. If the user has registered a method, it may also hold
that method's own classes and functions, and classes from the libraries of its estimators.
"""

import io
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any
from zipfile import ZipFile

from harness.methods.plugins.code import UserCode
from harness.store.state import StateCodec

# The module that a file gives for the user's definitions, wherever they were when it was written.
_USER_MODULE = "harness_user_code"
_SCIKIT_LEARN_MODELS = re.compile(
    r"sklearn\.(_loss|calibration|compose|ensemble|gaussian_process|linear_model|metrics"
    r"|model_selection|neighbors|neural_network|preprocessing|svm|tree|utils\._bunch)(\.\w+)*"
)
_CONTAINERS = {"collections.OrderedDict", "collections.defaultdict", "numpy.dtype"}


def with_trust_in(codec: StateCodec, code: UserCode | None) -> StateCodec:
    return replace(codec, dump_estimator=partial(_dump, code), load_estimator=partial(_load, code))


def _dump(code: UserCode | None, value: Any) -> bytes:
    import skops.io

    content = bytes(skops.io.dumps(value))
    if not code or not code.definitions:
        return content
    names = {(definition.__module__, name) for name, definition in code.definitions.items()}

    def relocate(node: dict[str, Any]) -> dict[str, Any]:
        is_users = (str(node.get("__module__")), str(node.get("__class__"))) in names
        return node | {"__module__": _USER_MODULE} if is_users else node

    relocated = io.BytesIO()
    with ZipFile(io.BytesIO(content)) as source, ZipFile(relocated, "w") as target:
        for name in source.namelist():
            member = source.read(name)
            if name == "schema.json":
                member = json.dumps(json.loads(member, object_hook=relocate)).encode()
            target.writestr(name, member)
    return relocated.getvalue()


def _load(code: UserCode | None, content: bytes) -> Any:
    import skops.io

    types = skops.io.get_untrusted_types(data=content)
    for name in types:
        if not _is_trusted(name, code):
            raise ValueError(f"it holds {name}, which is no part of the registered method")
    with _user_module(code):
        return skops.io.loads(content, trusted=types)


def _is_trusted(qualified_name: str, code: UserCode | None) -> bool:
    module, _, name = qualified_name.rpartition(".")
    if module == _USER_MODULE:
        return bool(code and name in code.definitions)
    if qualified_name in _CONTAINERS:
        return True
    if not _is_trusted_module(module, code):
        return False
    # A module also offers what it has imported, which may be anything.
    value = getattr(import_module(module), name, None)
    return isinstance(value, type) and _is_trusted_module(value.__module__, code)


def _is_trusted_module(module: str, code: UserCode | None) -> bool:
    parts = module.split(".")
    if any(part.startswith(("test", "conftest", "__")) for part in parts):
        return False  # Importing one of these may run a program.
    if parts[0] == "sklearn":
        return bool(_SCIKIT_LEARN_MODELS.fullmatch(module))
    return bool(code and parts[0] in code.libraries)


@contextmanager
def _user_module(code: UserCode | None) -> Iterator[None]:
    module = sys.modules[_USER_MODULE] = ModuleType(_USER_MODULE)
    vars(module).update(code.definitions if code else {})
    try:
        yield
    finally:
        sys.modules.pop(_USER_MODULE, None)
