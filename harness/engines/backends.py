"""Choosing a backend, and keeping one engine loaded at a time."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, Literal

from harness.engines.base import Engine
from harness.engines.models import Model, context_length, load_config, load_weights, resolve_model
from harness.errors import CellError, HarnessError, InputError, suggest

Backend = Literal["auto", "transformers", "vllm", "server"]
Dtype = Literal["auto", "float32", "bfloat16", "float16"]

ELSEWHERE = "default_device"  # an engine option: that of the machines that will run it
_OPTIONS = {  # each setting's valid values, as JSON; vLLM checks its own
    "transformers": {
        "batch_tokens": r"[1-9]\d*",
        "device": r'"(cpu|mps|cuda(:\d+)?)"',
        "trust_remote_code": "true|false",
    },
    "server": {"concurrency": r"[1-9]\d*", "retries": r"\d+", "timeout": r"(?=.*[1-9])[\d.]+"},
}


@dataclass(frozen=True)
class EngineSpec:
    """An engine with nothing left to choose."""

    model: Model
    backend: str
    dtype: str
    where: str  # a device, or a server's address
    options: str  # JSON, so that a spec can be hashed

    def identity(self) -> list[str]:
        """All that can change a score. How patiently a server is asked cannot."""
        options = "" if self.backend == "server" else self.options
        return [self.model.fingerprint, self.backend, self.dtype, self.where, options]

    def context_length(self) -> int | None:
        limit = context_length(self.model)
        if self.backend == "transformers":
            return limit
        asked = json.loads(self.options).get("max_model_len")
        limit = asked if isinstance(asked, int) and asked > 0 else limit
        return limit and limit - 1  # vLLM keeps a place for the token that it generates


def choose_engine(
    name: str, backend: Backend, dtype: Dtype, url: str | None, options: dict[str, Any]
) -> EngineSpec:
    options = dict(options)
    elsewhere = options.pop(ELSEWHERE, None)
    if backend == "auto" and url:
        backend = "server"
    if (backend == "server") != bool(url):
        raise InputError(
            "--backend server and --url go together, as in --url http://127.0.0.1:8000."
        )
    if backend == "vllm" and not find_spec("vllm"):
        raise InputError("vLLM is not installed. Install this project with its extra: '.[vllm]'.")
    model = replace(resolve_model(name), trusted=options.get("trust_remote_code") is True)
    if backend == "auto":
        ours = options.keys() & (_OPTIONS["transformers"].keys() - {"trust_remote_code"})
        backend = "vllm" if not ours and _vllm_can_run(model) else "transformers"
    _check_options(backend, options)
    encoded = json.dumps(options, sort_keys=True)
    if url:
        from harness.engines.server import base_url

        if dtype != "auto":
            raise InputError("A server's dtype is set when it starts. Leave out --dtype.")
        return EngineSpec(model, backend, dtype, base_url(url), encoded)
    device = options.get("device") or elsewhere or best_device()
    return EngineSpec(
        model, backend, best_dtype(device) if dtype == "auto" else dtype, device, encoded
    )


def _check_options(backend: str, options: dict[str, Any]) -> None:
    if (known := _OPTIONS.get(backend)) is None:
        return
    for key, value in options.items():
        if key not in known:
            raise InputError(f"The {backend} backend has no setting '{key}'. {suggest(key, known)}")
        if not re.fullmatch(known[key], json.dumps(value)):
            raise InputError(f"{value!r} is not a possible value of the engine setting '{key}'.")


@cache
def best_device() -> str:
    import torch

    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def best_dtype(device: str) -> str:
    """bfloat16 where the hardware multiplies in it; emulated, it is slower than float32."""
    import torch

    if device.startswith("cuda"):
        # A driver without a GPU takes those of its cluster to be recent.
        native = not torch.cuda.is_available() or torch.cuda.is_bf16_supported(
            including_emulation=False
        )
    else:
        native = device == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


def _vllm_can_run(model: Model) -> bool:
    if best_device() != "cuda" or not find_spec("vllm"):
        return False
    from harness.engines.vllm import supports

    return supports(load_config(model).architectures or [])


class Engines:
    """Asking for another engine first frees the one that is loaded."""

    def __init__(self) -> None:
        self.on_start: Callable[[EngineSpec, Engine], None] | None = None
        self._loaded: tuple[EngineSpec, Engine] | None = None
        self._failures: dict[EngineSpec, str] = {}

    def get(self, spec: EngineSpec) -> Engine:
        if self._loaded and self._loaded[0] == spec:
            return self._loaded[1]
        self.close()
        if spec not in self._failures:  # a load that failed would fail for every cell, slowly
            try:
                self._loaded = spec, _start(spec)
                if self.on_start:
                    self.on_start(*self._loaded)
                return self._loaded[1]
            except HarnessError as error:
                self._failures[spec] = str(error)
        raise CellError(self._failures[spec])

    def close(self) -> None:
        if self._loaded:
            self._loaded[1].close()
            self._loaded = None


def _start(spec: EngineSpec) -> Engine:
    options = json.loads(spec.options)
    if spec.backend == "server":
        from harness.engines.server import ServerEngine

        return ServerEngine(spec.where, spec.model.location, **options)
    if spec.backend == "vllm":
        from harness.engines.vllm import VllmEngine

        return VllmEngine(spec.model, spec.dtype, options)
    from harness.engines.local import LocalEngine

    load = partial(load_weights, spec.model, spec.dtype, spec.where)
    return LocalEngine(load, batch_tokens=options.get("batch_tokens"))
