"""A fitted step's state, as files that run no code when they are read."""

import io
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

State = dict[str, Any]
Files = Mapping[str, bytes]

# The types in the built-in methods that skops does not trust by default.
_TRUSTED = [
    "sklearn.tree._tree.Tree",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
]


@dataclass(frozen=True)
class Blob:
    """A file in a library's own format."""

    suffix: str
    content: bytes


def _dump_estimator(estimator: Any) -> bytes:
    import skops.io

    return bytes(skops.io.dumps(estimator))


def _load_estimator(content: bytes) -> Any:
    import skops.io

    return skops.io.loads(content, trusted=_TRUSTED)


@dataclass(frozen=True)
class StateCodec:
    """Turns a state into `state.json` and the files that it names, and back."""

    # The dataclasses that a state may hold, by their stored names. A field whose stored name
    # differs gives that as `saved_as` in its metadata.
    records: Mapping[str, type] = field(default_factory=dict)
    dump_estimator: Callable[[Any], bytes] = _dump_estimator
    load_estimator: Callable[[bytes], Any] = _load_estimator

    def pack(self, state: State) -> dict[str, bytes]:
        files: dict[str, bytes] = {}
        arrays: dict[str, np.ndarray] = {}
        record_names = {record: name for name, record in self.records.items()}

        def add_file(suffix: str, content: bytes) -> str:
            name = f"{len(files)}.{suffix}"
            files[name] = content
            return name

        def encode(value: Any) -> Any:
            if value is None or isinstance(value, str | int | float):
                return value
            if isinstance(value, list | tuple):
                return list(map(encode, value))
            if isinstance(value, dict) and all(isinstance(key, str) for key in value):
                return {"mapping": {key: encode(item) for key, item in value.items()}}
            if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
                name = str(len(arrays))
                arrays[name] = value.copy(order="C")
                return {"array": name}
            if isinstance(value, pd.DataFrame):
                return {"frame": add_file("parquet", value.to_parquet())}
            if isinstance(value, Blob):
                return {"file": add_file(value.suffix, value.content)}
            if type(value) in record_names:
                names = _attributes_by_stored_name(type(value))
                content = {stored: encode(getattr(value, name)) for stored, name in names.items()}
                return {"record": [record_names[type(value)], content]}
            return {"estimator": add_file("skops", self.dump_estimator(value))}

        index = json.dumps(encode(state), indent=1).encode()
        return files | {"state.json": index, "arrays.safetensors": safetensors.numpy.save(arrays)}

    def unpack(self, files: Files) -> State:
        arrays = safetensors.numpy.load(files["arrays.safetensors"])

        def decode(value: Any) -> Any:
            match value:
                case {"array": name}:
                    return arrays[name]
                case {"frame": name}:
                    return pd.read_parquet(io.BytesIO(files[name]))
                case {"file": name}:
                    return Blob(name.partition(".")[2], files[name])
                case {"estimator": name}:
                    return self.load_estimator(files[name])
                case {"record": [name, content]}:
                    record = self.records[name]
                    names = _attributes_by_stored_name(record)
                    return record(**{names[stored]: decode(content[stored]) for stored in content})
                case {"mapping": content}:
                    return {key: decode(item) for key, item in content.items()}
                case list():
                    return list(map(decode, value))
            return value

        state: State = decode(json.loads(files["state.json"]))
        return state


def _attributes_by_stored_name(record: type) -> dict[str, str]:
    return {entry.metadata.get("saved_as", entry.name): entry.name for entry in fields(record)}
