"""Running jobs in this process, where scores reach the store batch by batch."""

from concurrent.futures import Future
from typing import Any

from harness.methods.runtime import Runtime
from harness.progress import ProgressBar
from harness.running.executors.base import Executor, Needs, Worker
from harness.running.job import Job


class InlineExecutor(Executor):
    def __init__(self, progress: ProgressBar) -> None:
        self._runtime = Runtime(progress)

    def capacity(self, needs: Needs) -> int:
        return 1

    def start(self, needs: Needs, worker_count: int) -> Worker:
        return _InlineWorker(self._runtime)

    def close(self) -> None:
        self._runtime.close()


class _InlineWorker(Worker):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def version(self) -> Future[str | None]:
        return _finished(None)

    def submit(self, job: Job) -> Future[Any]:
        """The result is a generator, so the job runs as the scheduler reads it."""
        return _finished(job.with_runtime(self._runtime).run())

    def kill(self) -> None:
        """The runtime belongs to the executor."""


def _finished(result: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future
