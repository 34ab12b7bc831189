"""What a fitted step holds, as files that run no code when they are read."""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

State = dict[str, Any]
Files = Mapping[str, bytes]

# Beyond what skops trusts by itself.
_TRUSTED = [
    "sklearn.tree._tree.Tree",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
]


@dataclass(frozen=True)
class Blob:
    """A file in a library's own format."""

    suffix: str
    content: bytes


def pack(state: State, records: Mapping[str, type] = {}) -> dict[str, bytes]:
    """`state.json`, and the files that it names."""
    files, arrays = dict[str, bytes](), dict[str, np.ndarray]()

    def filed(suffix: str, content: bytes) -> str:
        files[name := f"{len(files)}.{suffix}"] = content
        return name

    def packed(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := str(len(arrays))] = value.copy(order="C")
            return {"array": name}
        if isinstance(value, pd.DataFrame):
            return {"frame": filed("parquet", value.to_parquet())}
        if isinstance(value, Blob):
            return {"file": filed(value.suffix, value.content)}
        if hasattr(value, "get_params"):
            import skops.io

            return {"estimator": filed("skops", skops.io.dumps(value))}
        if is_dataclass(value):
            own = {field.name: packed(getattr(value, field.name)) for field in fields(value)}
            return {"record": [{kind: name for name, kind in records.items()}[type(value)], own]}
        if isinstance(value, dict):
            return {"mapping": {key: packed(item) for key, item in value.items()}}
        return list(map(packed, value)) if isinstance(value, list | tuple) else value

    index = json.dumps(packed(state), indent=1).encode()
    return files | {"state.json": index, "arrays.safetensors": safetensors.numpy.save(arrays)}


def unpack(files: Files, records: Mapping[str, type] = {}) -> State:
    """`records` are the dataclasses that it may hold."""
    arrays = safetensors.numpy.load(files["arrays.safetensors"])

    def unpacked(value: Any) -> Any:
        match value:
            case {"array": name}:
                return arrays[name]
            case {"frame": name}:
                return pd.read_parquet(io.BytesIO(files[name]))
            case {"file": name}:
                return Blob(name.partition(".")[2], files[name])
            case {"estimator": name}:
                import skops.io

                return skops.io.loads(files[name], trusted=_TRUSTED)
            case {"record": [kind, own]}:
                return records[kind](**{key: unpacked(item) for key, item in own.items()})
            case {"mapping": own}:
                return {key: unpacked(item) for key, item in own.items()}
            case list():
                return list(map(unpacked, value))
        return value

    state: State = unpacked(json.loads(files["state.json"]))
    return state
