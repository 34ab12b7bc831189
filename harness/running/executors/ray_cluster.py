"""Running jobs on a Ray cluster."""

import os
import re
import socket
from importlib.util import find_spec
from typing import Any

from harness.engines.backends import CLUSTER_DEVICE, CLUSTER_DTYPE
from harness.errors import InputError, first_line
from harness.running.executors.base import Executor, Needs, Worker
from harness.running.executors.remote import JobServer, RemoteWorker, thread_limits

# For one model on a cluster's CPUs. More threads gain less than a second worker does.
_MAX_THREADS = 8
# Ray lists a node's GPU model among its resources. These are older than Ampere and lack bfloat16.
_OLD_GPU = re.compile(
    r"accelerator_type:.*\b(K80|M60|P4|P40|P100|V100S?|T4G?|GTX|TITAN|RTX-20\d\d|RTX-[4568]000$)\b"
)


class RayExecutor(Executor):
    """It joins a running cluster, and never starts one."""

    def __init__(self, address: str, jobs: int | None) -> None:
        advice = "Install this project with its extra: '.[ray]'."
        if not find_spec("ray"):
            raise InputError(f"Ray is not installed. {advice}")
        if address.startswith("ray://") and not find_spec("grpc"):
            raise InputError(f"A ray:// address needs Ray's client, ray[client]. {advice}")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        import ray

        self._ray: Any = ray
        self._jobs = jobs
        self._owns_connection = not ray.is_initialized()
        if not self._owns_connection:
            return
        try:
            if address != "auto":  # Ray itself would wait for minutes.
                host, _, port = address.removeprefix("ray://").rpartition(":")
                socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
            ray.init(address, logging_level="error", log_to_driver=False)
        except (OSError, ValueError, OverflowError, RuntimeError) as error:
            self.close()
            raise InputError(_why_not_joined(address, error)) from None

    def engine_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """Add the cluster's default device and dtype, which replace this machine's."""
        if re.fullmatch(r"cuda:[1-9]\d*", str(options.get("device"))):
            raise InputError("Ray chooses each worker's GPU. Use --engine device=cuda.")
        resources = [name for node in self._nodes() if node.get("GPU") for name in node]
        if not resources:
            return options | {CLUSTER_DEVICE: "cpu"}
        dtype = "float16" if any(map(_OLD_GPU.match, resources)) else "bfloat16"
        return options | {CLUSTER_DEVICE: "cuda", CLUSTER_DTYPE: dtype}

    def capacity(self, needs: Needs) -> int:
        resource = "GPU" if needs.gpus else "CPU"
        per_worker = needs.gpus or self._threads(needs)
        count = sum(int(node.get(resource, 0)) // per_worker for node in self._nodes())
        if not count:
            raise InputError(
                f"No machine of the Ray cluster has {per_worker} {resource}s for these cells."
            )
        if needs.apple_gpu:
            count = min(count, len(self._nodes()))
        return min(count, self._jobs or count)

    def start(self, needs: Needs, worker_count: int) -> Worker:
        ray = self._ray
        threads = self._threads(needs)
        actor_class = ray.remote(JobServer).options(
            num_cpus=threads,
            num_gpus=needs.gpus,
            runtime_env={"env_vars": thread_limits(threads)},
            scheduling_strategy="SPREAD",
        )
        actor = actor_class.remote()
        return RemoteWorker(
            lambda method, *arguments: getattr(actor, method).remote(*arguments).future(),
            lambda: ray.kill(actor),
        )

    def close(self) -> None:
        if self._owns_connection:
            self._ray.shutdown()

    def _threads(self, needs: Needs) -> int:
        if needs.gpus or not needs.multicore:
            return 1
        node_cores = [int(node["CPU"]) for node in self._nodes() if node.get("CPU", 0) >= 1]
        return min([_MAX_THREADS, *node_cores])

    def _nodes(self) -> list[dict[str, float]]:
        return [node["Resources"] for node in self._ray.nodes() if node["Alive"]]


def _why_not_joined(address: str, error: Exception) -> str:
    """Ray reports a version mismatch only as text, and may wrap that in a connection error."""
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
        " of its head node, or --ray auto on one of its machines."
    )
