"""Helper processes, for libraries that cannot share a process or that never free their memory."""

import atexit
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import count
from typing import Any, cast

from harness.errors import CellError

# Between two full garbage collections. Importing torch and transformers takes fewer than this.
_YOUNG_COLLECTIONS = 500
_LARGE_FRAME = 2**15  # In words. Its chunk is rounded up to 512 KB, half of which stays free.
_object_ids = count()


class HelperProcess:
    """A process that starts on first use. The caller's script needs no `__main__` guard."""

    def __init__(self, name: str, environment: dict[str, str] | None = None) -> None:
        self.name = name
        # loky would take a loaded model for a memory leak, and replace the process that holds it.
        self._environment = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"} | (environment or {})
        self._pool: Any = None
        self._latest: Future[Any] | None = None
        self._released: list[int] = []  # Hosted objects whose proxies have been collected.

    @property
    def is_idle(self) -> bool:
        """Whether the process has started and has no call left to answer."""
        return self._pool is not None and self._latest is not None and self._latest.done()

    def submit[Result](self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        import loky

        if self._pool is None:
            self._pool = loky.ProcessPoolExecutor(
                1, initializer=_start_helper, initargs=(os.getpid(),), env=self._environment
            )
        future: Future[Result] = self._pool.submit(function, *arguments)
        self._latest = future
        return future

    def call[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        import loky

        try:
            result = self.submit(function, *arguments).result()
        except loky.BrokenProcessPool:
            self.close()
            raise CellError(f"The {self.name} process died, perhaps for lack of memory.") from None
        return result

    def host[Result](self, make: Callable[..., Result], *arguments: Any) -> Result:
        """Create an object in the process, and return a proxy that has its methods."""
        object_id = next(_object_ids)
        released = self._released
        self._released = []
        self.call(_create_hosted, object_id, released, make, *arguments)
        return cast(Result, _Proxy(self, object_id))

    def host_async(self, make: Callable[[], Any]) -> Callable[..., Future[Any]]:
        """Like `host`, without waiting. Returns a function that submits a method by its name."""
        object_id = next(_object_ids)
        self.submit(_create_hosted, object_id, [], make)
        return partial(self.submit, _call_hosted, object_id)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None


class IsolatedProcess(HelperProcess):
    """Keeps the tree libraries away from torch. On macOS, their OpenMP runtimes crash together.

    On other systems objects stay in this process, which saves starting another and copying rows.
    """

    needed = sys.platform == "darwin"

    def host[Result](self, make: Callable[..., Result], *arguments: Any) -> Result:
        return super().host(make, *arguments) if self.needed else make(*arguments)


def reduce_garbage_collection() -> None:
    """Call it only in a process that belongs to this package.

    Otherwise a third of a short command is spent searching the libraries' million objects for
    garbage: several times while they load, and again at exit.
    """
    gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_COLLECTIONS)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    gc.freeze()
    # Triton, which comes with torch for CUDA, would list its uncollected objects as leaks.
    if "triton" in sys.modules:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def call_on_one_stack_chunk[Result](function: Callable[[], Result]) -> Result:
    """Call a function below a frame so large that CPython allocates room for all deeper ones.

    CPython keeps frames in chunks of 16 KB, and maps and unmaps one whenever a call crosses their
    end. If a library's inner loop happens to lie there, that adds a fifth to a short command.
    """

    def call() -> Result:
        return function()

    call.__code__ = call.__code__.replace(co_stacksize=_LARGE_FRAME)
    return call()


def cores() -> int:
    """Number of CPU cores available to this process."""
    import loky

    available = int(loky.cpu_count())
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(available, max(1, int(limit))) if limit.isdecimal() else available


class _Proxy:
    def __init__(self, helper: HelperProcess, object_id: int) -> None:
        self._helper = helper
        self._object_id = object_id

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._helper.call, _call_hosted, self._object_id, method)

    def __del__(self) -> None:
        self._helper._released.append(self._object_id)


_hosted: dict[int, Any] = {}


def _create_hosted(
    object_id: int, released: list[int], make: Callable[..., Any], *arguments: Any
) -> None:
    for released_id in released:
        _hosted.pop(released_id, None)
    _hosted[object_id] = make(*arguments)


def _call_hosted(object_id: int, method: str, *arguments: Any) -> Any:
    result = getattr(_hosted[object_id], method)(*arguments)
    return list(result) if isinstance(result, Iterator) else result


def _start_helper(parent: int) -> None:
    reduce_garbage_collection()
    # A process that a library starts here inherits the start method, and would not know loky's.
    multiprocessing.set_start_method("spawn", force=True)
    os.dup2(2, 1)  # Standard output is reserved for results.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C and ends this process.
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()


def _exit_with_parent(parent: int) -> None:
    import psutil

    original_parent = os.getppid()  # An orphan gets a new parent, except on Windows.
    while os.getppid() == original_parent and psutil.pid_exists(parent):
        time.sleep(0.5)
    for child in psutil.Process().children(recursive=True):
        child.kill()
    os._exit(1)
