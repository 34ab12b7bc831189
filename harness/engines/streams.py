"""Runs several batches in parallel on a CPU. Each stream of batches has its own share of cores.

A layer consists of many short operations. Cores that split each operation wait for each other and
move its result between their caches. Cores that each take a whole batch do neither.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch


def count_streams() -> int:
    """Return the largest number of streams, up to 4, that divides torch's thread count."""
    return next(count for count in (4, 3, 2, 1) if torch.get_num_threads() % count == 0)


def run_in_streams[Job, Result](
    work: Callable[[Job], Result], jobs: Sequence[Job], streams: int
) -> Iterator[Result]:
    """Run the jobs in `streams` threads, and yield the results in the order of the jobs."""
    if streams == 1:
        yield from map(work, jobs)
        return
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(
        streams, initializer=_set_thread_count, initargs=(threads // streams,)
    )
    try:
        yield from pool.map(work, jobs)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # the workers also changed the default for new threads


def _set_thread_count(count: int) -> None:
    torch.get_num_threads()  # the first call in a thread applies the default, so make it now
    torch.set_num_threads(max(1, count))
