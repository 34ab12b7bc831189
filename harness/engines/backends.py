"""Choosing a backend, and keeping one engine loaded at a time."""

import json
import re
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeVar

from harness.config.choices import Backend, Dtype
from harness.engines.base import Engine
from harness.engines.devices import best_device, best_dtype
from harness.engines.memory import free_memory, is_out_of_memory, with_peak_memory
from harness.engines.models import (
    Model,
    context_length,
    load_config,
    load_weights,
    overflows_in_float16,
    resolve_model,
)
from harness.engines.options import shown, shown_url
from harness.errors import CellError, HarnessError, InputError, suggest

Result = TypeVar("Result")

# Engine options that describe a cluster's machines, which may differ from this one.
CLUSTER_DEVICE = "default_device"
CLUSTER_DTYPE = "default_dtype"
_OPTIONS = {  # each setting's valid values, as JSON; vLLM checks its own
    "transformers": {
        "batch_tokens": r"[1-9]\d*",
        "device": r'"(cpu|mps|cuda(:\d+)?)"',
        "trust_remote_code": "true|false",
    },
    "server": {"concurrency": r"[1-9]\d*", "retries": r"\d+", "timeout": r"(?=.*[1-9])[\d.]+"},
}
_NOT_FOR_VLLM = {name for known in _OPTIONS.values() for name in known} - {"trust_remote_code"}


@dataclass(frozen=True)
class EngineSpec:
    """An engine with nothing left to choose."""

    model: Model
    backend: str
    dtype: str
    where: str  # a device, or a server's address
    options: str  # JSON, so that a spec can be hashed; it may hold credentials

    def identity(self) -> list[str]:
        """All that can change a score. How patiently a server is asked cannot."""
        if self.backend == "server":
            return [self.model.fingerprint, self.backend, self.dtype, shown_url(self.where), ""]
        options = json.dumps(self.shown(), sort_keys=True)
        return [self.model.fingerprint, self.backend, self.dtype, self.where, options]

    def shown(self) -> dict[str, Any]:
        """What a table's line says of the engine, over and above its learner's settings."""
        if self.backend != "server":
            return shown(json.loads(self.options))
        url = shown_url(self.where)
        return {} if url == self.where else {"url": url}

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
    """The engine takes the options that are its backend's, since a run may have several."""
    options = dict(options)
    cluster_device = options.pop(CLUSTER_DEVICE, None)
    cluster_dtype = options.pop(CLUSTER_DTYPE, None)
    if backend == "auto" and url:
        backend = "server"
    if (backend == "server") != bool(url):
        raise InputError(
            "--backend server and --url go together, as in --url http://127.0.0.1:8000."
        )
    if backend == "vllm" and not find_spec("vllm"):
        raise InputError("vLLM is not installed. Install this project with its extra: '.[vllm]'.")
    model = replace(resolve_model(name), trusted=options.get("trust_remote_code") is True)
    if url:
        from harness.engines.server import base_url

        if dtype != "auto":
            raise InputError("A server's dtype is set when it starts. Leave out --dtype.")
        return EngineSpec(model, backend, dtype, base_url(url), _options_of(backend, options))
    asked_device = None if backend == "vllm" else options.get("device")
    device = asked_device or cluster_device or best_device()
    if backend == "auto":
        ours = options.keys() & _OPTIONS["transformers"].keys() & _NOT_FOR_VLLM
        backend = "vllm" if not ours and _vllm_can_run(model, device) else "transformers"
    encoded = _options_of(backend, options)
    chosen = _default_dtype(model, device, cluster_dtype) if dtype == "auto" else dtype
    return EngineSpec(model, backend, chosen, device, encoded)


def check_options_are_used(options: Iterable[str], specs: Iterable[EngineSpec]) -> None:
    """Each of a run's engine options must reach one of its engines."""
    taken = {name for spec in specs for name in json.loads(spec.options)}
    for name in options:
        if name not in {*taken, CLUSTER_DEVICE, CLUSTER_DTYPE}:
            raise InputError(
                f"No backend of this run has the setting '{name}'. Leave it out, or name the"
                " backend that it is for with --backend."
            )


def _options_of(backend: str, options: dict[str, Any]) -> str:
    """The backend's own options, checked, as JSON."""
    if backend == "vllm":
        own = {name: value for name, value in options.items() if name not in _NOT_FOR_VLLM}
        return json.dumps(own, sort_keys=True)
    known = _OPTIONS[backend]
    for name, value in options.items():
        if name in known and not re.fullmatch(known[name], json.dumps(value)):
            raise InputError(f"{value!r} is not a possible value of the engine setting '{name}'.")
        if name not in {*known, *_NOT_FOR_VLLM} and not find_spec("vllm"):
            hint = suggest(name, known)
            raise InputError(f"The {backend} backend has no setting '{name}'. {hint}")
    return json.dumps({name: options[name] for name in known if name in options}, sort_keys=True)


def _default_dtype(model: Model, device: str, cluster_dtype: str | None) -> str:
    dtype = cluster_dtype if cluster_dtype and device.startswith("cuda") else best_dtype(device)
    return "float32" if dtype == "float16" and overflows_in_float16(model) else dtype


def _vllm_can_run(model: Model, device: str) -> bool:
    if device != "cuda" or not find_spec("vllm"):
        return False
    from harness.engines.vllm import supports

    return supports(load_config(model).architectures or [])


class Engines:
    """Asking for another engine first frees the one that is loaded."""

    def __init__(self) -> None:
        self.on_start: Callable[[EngineSpec, Engine], None] | None = None
        self._loaded: tuple[EngineSpec, Engine] | None = None
        self._failures: dict[EngineSpec, str] = {}
        self._spare_bytes: dict[EngineSpec, int] = {}  # for a model that did not fit beside it
        self._cannot_spare: set[EngineSpec] = set()

    def get(self, spec: EngineSpec) -> Engine:
        if self._loaded and self._loaded[0] == spec and self._loaded[1].alive:
            return self._loaded[1]
        self.close()
        if spec not in self._failures:  # a load that failed would fail for every cell, slowly
            try:
                self._loaded = spec, self._start_leaving_room(spec)
                if self.on_start:
                    self.on_start(*self._loaded)
                return self._loaded[1]
            except HarnessError as error:
                self._failures[spec] = str(error)
        raise CellError(self._failures[spec])

    def beside(self, work: Callable[[], Result]) -> Result:
        """Run another model beside the loaded engine, or in its place if memory runs out.

        The engine then comes back with room left for such work, so that it restarts only once.
        """
        if not self._loaded:
            return work()
        spec = self._loaded[0]
        try:
            return work()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        self.close()
        free_memory()
        result, peak = with_peak_memory(work)
        self._spare_bytes[spec] = max(peak, self._spare_bytes.get(spec, 0))
        return result

    def keep_only(self, specs: Container[EngineSpec]) -> None:
        """Free the loaded engine unless it is one of these."""
        if self._loaded and self._loaded[0] not in specs:
            self.close()

    def close(self) -> None:
        if self._loaded:
            self._loaded[1].close()
            self._loaded = None

    def _start_leaving_room(self, spec: EngineSpec) -> Engine:
        if self._spare_bytes.get(spec) and spec not in self._cannot_spare:
            with suppress(CellError):  # the two models must then take turns
                return _start(spec, self._spare_bytes[spec])
            self._cannot_spare.add(spec)
        return _start(spec, 0)


def _start(spec: EngineSpec, spare_bytes: int) -> Engine:
    options = json.loads(spec.options)
    if spec.backend == "server":
        from harness.engines.server import ServerEngine

        return ServerEngine(spec.where, spec.model.location, **options)
    if spec.backend == "vllm":
        from harness.engines.vllm import VllmEngine

        free_memory()
        return VllmEngine(spec.model, spec.dtype, options, spare_bytes)
    from harness.engines.local import LocalEngine

    load = partial(load_weights, spec.model, spec.dtype, spec.where)
    return LocalEngine(load, batch_tokens=options.get("batch_tokens"))
