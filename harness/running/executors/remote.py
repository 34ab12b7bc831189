"""A worker in another process, which may share no disk with this one."""

import pickle
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from harness.methods.runtime import Runtime
from harness.methods.step import installed_version
from harness.running.executors.base import Worker
from harness.running.job import Job, Outcome, as_harness_error

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
_SECONDS_TO_CLOSE = 5


def thread_limits(threads: int) -> dict[str, str]:
    """The environment variables that limit a process to this many threads."""
    return dict.fromkeys(_THREAD_LIMITS, str(threads))


class Reply(NamedTuple):
    outcomes: list[Outcome]
    files: dict[str, bytes]  # What the job added to the cache, by path.


class RemoteWorker(Worker):
    """The scheduler's side. `call` submits a method of the process's `JobServer` by its name."""

    def __init__(self, call: Callable[..., Future[Any]], kill: Callable[[], None]) -> None:
        self._call = call
        self._kill = kill
        self._cached_files: set[str] = set()  # The files of the run's cache that it has.

    def version(self) -> Future[str | None]:
        return self._call("version")

    def submit(self, job: Job) -> Future[Any]:
        import cloudpickle

        self._cache = job.context.cache
        files = job.pipeline.cached_files(job.data, job.context, without=self._cached_files)
        self._cached_files |= files.keys()
        # The server unpickles it, so that a library which it lacks fails one cell, with a reason.
        pickled = cloudpickle.dumps(job)
        try:
            return self._call("run", pickled, files)
        except Exception as error:  # The process died while it was idle.
            lost: Future[Any] = Future()
            lost.set_exception(error)
            return lost

    def outcomes(self, result: Any) -> Iterable[Outcome]:
        if not isinstance(result, Reply):  # The job could not be sent.
            return super().outcomes(result)
        self._cached_files.update(self._cache.adopt(result.files))
        return result.outcomes

    def close(self) -> None:
        with suppress(Exception):  # It may be gone, and is killed in any case.
            self._call("close").result(_SECONDS_TO_CLOSE)
        self.kill()

    def kill(self) -> None:
        self._kill()


class JobServer:
    """The other process's side. It keeps its language model and its cache between jobs."""

    def __init__(self) -> None:
        self._runtime = Runtime()
        self._folder = tempfile.TemporaryDirectory(prefix="harness-")

    def version(self) -> str:
        return installed_version("tabular-harness")

    def run(self, pickled_job: bytes, files: dict[str, bytes]) -> Reply:
        try:
            job: Job = pickle.loads(pickled_job)
        except Exception as error:
            return Reply([as_harness_error(error)], {})
        folder = Path(self._folder.name)
        cache = job.context.cache.moved(folder)
        cache.adopt(files)
        job = replace(job, context=replace(job.context, runtime=self._runtime, cache=cache))
        before = set(folder.rglob("*.*"))
        outcomes = list(job.run())
        added = sorted(set(folder.rglob("*.*")) - before)
        return Reply(
            outcomes, {path.relative_to(folder).as_posix(): path.read_bytes() for path in added}
        )

    def close(self) -> None:
        self._runtime.close()
        self._folder.cleanup()
