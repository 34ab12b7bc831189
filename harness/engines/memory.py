"""A device's memory: how much is free, giving it back, and noticing that it ran out."""

import gc
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from harness.errors import CellError

Result = TypeVar("Result")

# Only CUDA's allocator has an exception class for it. MPS, cuBLAS and the CPU's just say so.
_OUT_OF_MEMORY = re.compile(
    "out of memory|Invalid buffer size|_STATUS_ALLOC_FAILED|DefaultCPUAllocator"
)


def is_out_of_memory(error: BaseException) -> bool:
    import torch

    says_so = isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))
    return says_so or isinstance(error, torch.OutOfMemoryError)


@contextmanager
def needing_memory(purpose: str, way_out: str) -> Iterator[None]:
    """Turns an out-of-memory error into a message."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise CellError(f"The device has too little memory {purpose}. {way_out}") from None


def free_memory() -> None:
    """torch keeps the memory of dead tensors, which no other process can then use."""
    if (torch := sys.modules.get("torch")) is None:
        return
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        torch.mps.empty_cache()


def with_peak_memory(work: Callable[[], Result]) -> tuple[Result, int]:
    """The work's result, and the most bytes that it took on the current CUDA device, if any."""
    import torch

    if not torch.cuda.is_available():
        return work(), 0
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    result = work()
    return result, torch.cuda.max_memory_reserved() - before


def is_offloaded(module: Any) -> bool:
    """Whether accelerate left some weights in the CPU's memory or on disk, for lack of room."""
    return any(parameter.is_meta for parameter in module.parameters())


def devices_of(model: Any) -> list[Any]:
    """The devices that hold the model's weights, in the order of its layers."""
    return list(dict.fromkeys(p.device for p in model.parameters() if not p.is_meta))
