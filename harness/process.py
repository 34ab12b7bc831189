"""A helper process, for libraries that cannot share ours or never give their memory back."""

import os
import signal
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from harness.errors import CellError

Result = TypeVar("Result")


class Helper:
    """Starts on first use. loky never imports the caller's script, so that needs no main guard."""

    def __init__(self, name: str, environment: dict[str, str] | None = None) -> None:
        self.name, self._environment = name, environment
        self._pool: Any = None

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        import loky

        if self._pool is None:
            self._pool = loky.ProcessPoolExecutor(
                1, initializer=_serve, initargs=(os.getpid(),), env=self._environment
            )
        try:
            result: Result = self._pool.submit(function, *arguments).result()
        except loky.BrokenProcessPool:
            self.close()
            raise CellError(f"The {self.name} process died, perhaps for lack of memory.") from None
        return result

    def host(self, make: Callable[..., Any], *arguments: Any) -> Any:
        """Makes an object there, in place of the last one. Returns a stand-in with its methods."""
        self.call(_keep, make, *arguments)
        return _StandIn(self)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None


class _StandIn:
    def __init__(self, helper: Helper) -> None:
        self._helper = helper

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._helper.call, _call_kept, method)


_kept: list[Any] = []


def _keep(make: Callable[..., Any], *arguments: Any) -> None:
    _kept[:] = [make(*arguments)]


def _call_kept(method: str, *arguments: Any) -> Any:
    return getattr(_kept[0], method)(*arguments)


def _serve(parent: int) -> None:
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
