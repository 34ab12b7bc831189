"""Running jobs in worker processes on this machine."""

from harness.process import HelperProcess, cores
from harness.running.executors.base import Executor, Needs, Worker
from harness.running.executors.remote import JobServer, RemoteWorker, thread_limits


class ProcessExecutor(Executor):
    def __init__(self, jobs: int) -> None:
        self._jobs = jobs

    def capacity(self, needs: Needs) -> int:
        return 1 if needs.gpus or needs.apple_gpu else self._jobs

    def start(self, needs: Needs, worker_count: int) -> Worker:
        threads = max(1, cores() // worker_count) if needs.multicore else 1
        process = HelperProcess("worker", thread_limits(threads))
        return RemoteWorker(process.host_async(JobServer), process.close)
