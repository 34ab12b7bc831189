"""What the scheduler needs from a place where jobs run."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any, NamedTuple

from harness.engines.backends import EngineSpec
from harness.running.job import Job, Outcome


class Needs(NamedTuple):
    multicore: bool  # Whether a job can use several cores.
    gpus: int
    apple_gpu: bool = False  # A machine has only one.


class Worker(ABC):
    """It runs one job at a time. A future that fails means that the worker is lost."""

    engine: EngineSpec | None = None  # The language model of its last job.

    @abstractmethod
    def version(self) -> Future[str | None]:
        """Its version of this package, once it has started. None means this very installation."""

    @abstractmethod
    def submit(self, job: Job) -> Future[Any]: ...

    def outcomes(self, result: Any) -> Iterable[Outcome]:
        """Read the result of a future from `submit`."""
        outcomes: Iterable[Outcome] = result
        return outcomes

    def close(self) -> None:
        """End an idle worker."""
        self.kill()

    @abstractmethod
    def kill(self) -> None: ...


class Executor(ABC):
    @abstractmethod
    def capacity(self, needs: Needs) -> int:
        """How many workers with these needs can run at once."""

    @abstractmethod
    def start(self, needs: Needs, worker_count: int) -> Worker:
        """Start one of `worker_count` workers that share the executor."""
