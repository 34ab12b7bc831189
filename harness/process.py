"""This process, and helpers for libraries that cannot share it or never give memory back."""

import atexit
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from harness.errors import CellError

Result = TypeVar("Result")

_YOUNG_COLLECTIONS = 500  # before a full one; importing torch and transformers takes fewer


class HelperProcess:
    """Starts on first use. loky never imports the caller's script, so that needs no main guard."""

    def __init__(self, name: str, environment: dict[str, str] | None = None) -> None:
        # loky would take a loaded model for a leak, and replace the process that holds it.
        self.name, self._environment = (
            name,
            {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"} | (environment or {}),
        )
        self._pool: Any = None
        self._latest: Future[Any] | None = None

    @property
    def is_idle(self) -> bool:
        """Whether the process has started and has no call left to answer."""
        return self._pool is not None and self._latest is not None and self._latest.done()

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        import loky

        if self._pool is None:
            self._pool = loky.ProcessPoolExecutor(
                1, initializer=_serve, initargs=(os.getpid(),), env=self._environment
            )
        future: Future[Result] = self._pool.submit(function, *arguments)
        self._latest = future
        return future

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        import loky

        try:
            result = self.submit(function, *arguments).result()
        except loky.BrokenProcessPool:
            self.close()
            raise CellError(f"The {self.name} process died, perhaps for lack of memory.") from None
        return result

    def host(self, make: Callable[..., Any], *arguments: Any) -> Any:
        """Makes an object there, in place of the last one. Returns a stand-in with its methods."""
        self.call(_keep, make, *arguments)
        return _StandIn(self)

    def begin_hosting(self, make: Callable[[], Any]) -> None:
        """As `host`, without waiting."""
        self.submit(_keep, make)

    def submit_to_hosted(self, method: str, *arguments: Any) -> Future[Any]:
        return self.submit(_call_kept, method, *arguments)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None


class IsolatedProcess(HelperProcess):
    """For the tree libraries. On macOS their OpenMP and torch's crash in one process.

    Elsewhere they run in this one, which saves starting another and copying the rows to it.
    """

    needed = sys.platform == "darwin"

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return super().call(function, *arguments) if self.needed else function(*arguments)

    def host(self, make: Callable[..., Any], *arguments: Any) -> Any:
        return super().host(make, *arguments) if self.needed else make(*arguments)


def collect_less() -> None:
    """For a process that is ours alone. A third of a short command went on searching the
    libraries' million objects for garbage: several times while they load, and again at the end."""
    gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_COLLECTIONS)
    atexit.register(gc.freeze)


def cores() -> int:
    """Those that this process may use."""
    import loky

    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(loky.cpu_count()), int(limit) or 1 if limit.isdecimal() else sys.maxsize)


class _StandIn:
    def __init__(self, helper: HelperProcess) -> None:
        self._helper = helper

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._helper.call, _call_kept, method)


_kept: list[Any] = []


def _keep(make: Callable[..., Any], *arguments: Any) -> None:
    _kept[:] = [make(*arguments)]


def _call_kept(method: str, *arguments: Any) -> Any:
    return getattr(_kept[0], method)(*arguments)


def _serve(parent: int) -> None:
    collect_less()
    # A process that a library starts here inherits the start method, and would not know loky's.
    multiprocessing.set_start_method("spawn", force=True)
    os.dup2(2, 1)  # standard output is for results
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C, and ends this one
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _exit_with(parent: int) -> None:
    import psutil

    first = os.getppid()  # an orphan gets a new parent, except on Windows
    while os.getppid() == first and psutil.pid_exists(parent):
        time.sleep(0.5)
    for child in psutil.Process().children(recursive=True):
        child.kill()
    os._exit(1)
