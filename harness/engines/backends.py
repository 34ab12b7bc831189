"""Chooses a backend for a model, and keeps one engine loaded at a time."""

import json
import re
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any, ClassVar
from weakref import WeakSet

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
from harness.engines.options import public_options, public_url
from harness.errors import CellError, HarnessError, InputError, suggest

# These engine options describe a cluster's machines, which may differ from this one.
CLUSTER_DEVICE = "default_device"
CLUSTER_DTYPE = "default_dtype"
_OPTION_PATTERNS = {  # each setting's valid values, as JSON; vLLM validates its own
    "transformers": {
        "batch_tokens": r"[1-9]\d*",
        "device": r'"(cpu|mps|cuda(:\d+)?)"',
        "trust_remote_code": "true|false",
    },
    "server": {"concurrency": r"[1-9]\d*", "retries": r"\d+", "timeout": r"(?=.*[1-9])[\d.]+"},
}
_NOT_FOR_VLLM = {name for patterns in _OPTION_PATTERNS.values() for name in patterns} - {
    "trust_remote_code"
}


@dataclass(frozen=True)
class EngineSpec:
    """A fully resolved description of an engine: no field is still `auto`."""

    model: Model
    backend: str
    dtype: str
    where: str  # a device, or a server's address
    options: str  # JSON, so that a spec can be hashed; it may hold credentials

    def identity(self) -> list[str]:
        """Return the engine's part of a cache key: everything that can change a score.

        A server's timeout, retries and concurrency cannot, so they are left out.
        """
        if self.backend == "server":
            return [self.model.fingerprint, self.backend, self.dtype, public_url(self.where), ""]
        options = json.dumps(self.shown(), sort_keys=True)
        return [self.model.fingerprint, self.backend, self.dtype, self.where, options]

    def shown(self) -> dict[str, Any]:
        """Return the engine options that a result row lists after the learner's settings."""
        if self.backend != "server":
            return public_options(json.loads(self.options))
        url = public_url(self.where)
        return {} if url == self.where else {"url": url}

    def context_length(self) -> int | None:
        """Return the most tokens that a prompt may have, or None if that is unknown."""
        limit = context_length(self.model)
        if self.backend == "transformers":
            return limit
        requested = json.loads(self.options).get("max_model_len")
        limit = requested if isinstance(requested, int) and requested > 0 else limit
        return limit and limit - 1  # vLLM reserves one position for the token that it generates


def choose_engine(
    name: str, backend: Backend, dtype: Dtype, url: str | None, options: dict[str, Any]
) -> EngineSpec:
    """Resolve the backend, device and dtype for a model.

    The spec keeps only the options that belong to its backend, because one run may use several
    backends.
    """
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
        return EngineSpec(model, backend, dtype, base_url(url), _backend_options(backend, options))
    requested_device = None if backend == "vllm" else options.get("device")
    device = requested_device or cluster_device or best_device()
    if backend == "auto":
        transformers_only = options.keys() & _OPTION_PATTERNS["transformers"].keys() & _NOT_FOR_VLLM
        backend = (
            "vllm" if not transformers_only and _vllm_can_run(model, device) else "transformers"
        )
    options_json = _backend_options(backend, options)
    resolved_dtype = _default_dtype(model, device, cluster_dtype) if dtype == "auto" else dtype
    return EngineSpec(model, backend, resolved_dtype, device, options_json)


def check_options_are_used(options: Iterable[str], specs: Iterable[EngineSpec]) -> None:
    """Raise an error for an engine option that none of the run's engines accepts."""
    used = {name for spec in specs for name in json.loads(spec.options)}
    for name in options:
        if name not in {*used, CLUSTER_DEVICE, CLUSTER_DTYPE}:
            raise InputError(
                f"No backend of this run has the setting '{name}'. Leave it out, or name the"
                " backend that it is for with --backend."
            )


def _backend_options(backend: str, options: dict[str, Any]) -> str:
    """Validate the options that belong to this backend, and return them as JSON."""
    if backend == "vllm":
        vllm_options = {name: value for name, value in options.items() if name not in _NOT_FOR_VLLM}
        return json.dumps(vllm_options, sort_keys=True)
    patterns = _OPTION_PATTERNS[backend]
    for name, value in options.items():
        if name in patterns and not re.fullmatch(patterns[name], json.dumps(value)):
            raise InputError(f"{value!r} is not a valid value for the engine setting '{name}'.")
        if name not in {*patterns, *_NOT_FOR_VLLM} and not find_spec("vllm"):
            hint = suggest(name, patterns)
            raise InputError(f"The {backend} backend has no setting '{name}'. {hint}")
    return json.dumps({name: options[name] for name in patterns if name in options}, sort_keys=True)


def _default_dtype(model: Model, device: str, cluster_dtype: str | None) -> str:
    dtype = cluster_dtype if cluster_dtype and device.startswith("cuda") else best_dtype(device)
    return "float32" if dtype == "float16" and overflows_in_float16(model) else dtype


def _vllm_can_run(model: Model, device: str) -> bool:
    if device != "cuda" or not find_spec("vllm"):
        return False
    from harness.engines.vllm import supports

    return supports(load_config(model).architectures or [])


class Engines:
    """Holds at most one loaded engine. Requesting a different one frees the current one first."""

    _instances: ClassVar[WeakSet[Engines]] = WeakSet()

    def __init__(self) -> None:
        self._instances.add(self)
        self.on_start: Callable[[EngineSpec, Engine], None] | None = None
        self._loaded: tuple[EngineSpec, Engine] | None = None
        self._failures: dict[EngineSpec, str] = {}
        self._spare_bytes: dict[EngineSpec, int] = {}  # GPU memory to leave for another model
        self._cannot_spare: set[EngineSpec] = set()

    def get(self, spec: EngineSpec) -> Engine:
        """Return the engine for `spec`, and start it if it is not loaded."""
        if self._loaded and self._loaded[0] == spec and self._loaded[1].alive:
            return self._loaded[1]
        self.close()
        if spec not in self._failures:  # a failed load would fail again, slowly, for every cell
            try:
                self._make_room_for(spec)
                self._loaded = spec, self._start_leaving_room(spec)
                if self.on_start:
                    self.on_start(*self._loaded)
                return self._loaded[1]
            except HarnessError as error:
                self._failures[spec] = str(error)
        raise CellError(self._failures[spec])

    def beside[Result](self, work: Callable[[], Result]) -> Result:
        """Run `work`, which uses another model, without unloading the engine if possible.

        If memory runs out, the engine is closed and `work` runs again. The engine's next start
        leaves enough memory free for such work, so that it has to restart only once.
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

    def _make_room_for(self, spec: EngineSpec) -> None:
        """vLLM takes nearly all of a device's memory, so loaded models take turns with it."""
        for other in list(self._instances):
            backends = {spec.backend, other._loaded[0].backend} if other._loaded else set()
            if "vllm" in backends and "server" not in backends:
                other.close()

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
