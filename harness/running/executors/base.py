"""Where workers come from: this machine's cores, or a Ray cluster's."""

import os
import re
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, NamedTuple

from harness.engines.backends import CLUSTER_DEVICE, CLUSTER_DTYPE
from harness.errors import InputError, first_line
from harness.process import HelperProcess, cores
from harness.running.executors.worker import Worker

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
_MOST_THREADS = 8  # for one model on a cluster's CPUs; more gain less than a second worker does
_SECONDS_TO_CLOSE = 5
# Ray lists a node's GPU model among its resources. These are older than Ampere, without bfloat16.
_OLD_GPU = re.compile(
    r"accelerator_type:.*\b(K80|M60|P4|P40|P100|V100S?|T4G?|GTX|TITAN|RTX-20\d\d|RTX-[4568]000$)\b"
)


class Needs(NamedTuple):
    wide: bool  # whether it can use several cores
    gpus: int
    apple_gpu: bool = False  # a machine has only one


@dataclass(eq=False)
class Handle:
    """A worker, from the driver's side."""

    submit: Callable[..., Future[Any]]  # a method's name, and its arguments
    kill: Callable[[], None]
    loaded: Any = None  # the engine of its last job
    held: set[str] = field(default_factory=set)  # the files of the run's cache that it has

    def close(self, *, busy: bool) -> None:
        if not busy:
            with suppress(Exception):  # it may be gone, and is killed in any case
                self.submit("close").result(_SECONDS_TO_CLOSE)
        self.kill()


class Pool(ABC):
    @abstractmethod
    def capacity(self, needs: Needs) -> int: ...

    @abstractmethod
    def start(self, needs: Needs, among: int) -> Handle:
        """One of so many that share the pool."""


class Processes(Pool):
    def __init__(self, jobs: int) -> None:
        self._jobs = jobs

    def capacity(self, needs: Needs) -> int:
        return 1 if needs.gpus or needs.apple_gpu else self._jobs

    def start(self, needs: Needs, among: int) -> Handle:
        threads = max(1, cores() // among) if needs.wide else 1
        helper = HelperProcess("worker", dict.fromkeys(_THREAD_LIMITS, str(threads)))
        helper.begin_hosting(Worker)
        return Handle(helper.submit_to_hosted, helper.close)


class Cluster(Pool):
    """It joins a running cluster, and never starts one."""

    def __init__(self, address: str, jobs: int | None) -> None:
        extra = "Install this project with its extra: '.[ray]'."
        if not find_spec("ray"):
            raise InputError(f"Ray is not installed. {extra}")
        if address.startswith("ray://") and not find_spec("grpc"):
            raise InputError(f"A ray:// address needs Ray's client, ray[client]. {extra}")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        import ray

        self._ray: Any = ray
        self._jobs, self._joined = jobs, not ray.is_initialized()
        host, _, port = address.removeprefix("ray://").rpartition(":")
        try:
            if self._joined and address != "auto":  # Ray itself would wait for minutes
                socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
            if self._joined:
                ray.init(address, logging_level="error", log_to_driver=False)
        except (OSError, ValueError, OverflowError, RuntimeError) as error:
            self.close()
            raise InputError(_why_not_joined(address, error)) from None

    def engine_options(self, asked: dict[str, Any]) -> dict[str, Any]:
        """`asked`, with the cluster's device and dtype in place of this machine's."""
        if re.fullmatch(r"cuda:[1-9]\d*", str(asked.get("device"))):
            raise InputError("Ray chooses each worker's GPU. Use --engine device=cuda.")
        resources = [name for node in self._nodes() if node.get("GPU") for name in node]
        if not resources:
            return asked | {CLUSTER_DEVICE: "cpu"}
        dtype = "float16" if any(map(_OLD_GPU.match, resources)) else "bfloat16"
        return asked | {CLUSTER_DEVICE: "cuda", CLUSTER_DTYPE: dtype}

    def capacity(self, needs: Needs) -> int:
        kind, each = ("GPU", needs.gpus) if needs.gpus else ("CPU", self._threads(needs))
        if not (count := sum(int(node.get(kind, 0)) // each for node in self._nodes())):
            raise InputError(f"No machine of the Ray cluster has {each} {kind}s for these cells.")
        if needs.apple_gpu:
            count = min(count, len(self._nodes()))
        return min(count, self._jobs or count)

    def start(self, needs: Needs, among: int) -> Handle:
        ray, threads = self._ray, self._threads(needs)
        environment = {"env_vars": dict.fromkeys(_THREAD_LIMITS, str(threads))}
        options = {"num_cpus": threads, "num_gpus": needs.gpus, "runtime_env": environment}
        actor = ray.remote(Worker).options(**options, scheduling_strategy="SPREAD").remote()
        return Handle(
            lambda method, *given: getattr(actor, method).remote(*given).future(),
            lambda: ray.kill(actor),
        )

    def close(self) -> None:
        if self._joined:
            self._ray.shutdown()

    def _threads(self, needs: Needs) -> int:
        if needs.gpus or not needs.wide:
            return 1
        return min([_MOST_THREADS, *(int(n["CPU"]) for n in self._nodes() if n.get("CPU", 0) >= 1)])

    def _nodes(self) -> list[dict[str, float]]:
        return [node["Resources"] for node in self._ray.nodes() if node["Alive"]]


def _why_not_joined(address: str, error: Exception) -> str:
    """Ray tells of other versions only in text, and may wrap that in a connection error."""
    report = f"{error} {error.__cause__}"
    versions = re.findall(r"Ray: (\S+)\s+Python: (\S+)", report)
    if "Version mismatch" in report and len(versions) >= 2:
        theirs, ours = (f"Ray {ray} on Python {python}" for ray, python in versions[:2])
        return (
            f"The cluster at {address} runs {theirs}, and this machine {ours}. Install the same"
            " versions on all."
        )
    return (
        f"No Ray cluster answers at {address} ({first_line(error)}). Give --ray HOST:PORT"
        " of a head that `ray start` began, or --ray auto on one of its machines."
    )
