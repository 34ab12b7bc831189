"""Measures and frees device memory, and recognises out-of-memory errors."""

import gc
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from harness.errors import CellError

# Only CUDA's allocator has an exception class for running out of memory. MPS, cuBLAS and the CPU
# allocator raise a RuntimeError, which has to be recognised by its message.
_OUT_OF_MEMORY = re.compile(
    "out of memory|Invalid buffer size|_STATUS_ALLOC_FAILED|DefaultCPUAllocator"
)


def is_out_of_memory(error: BaseException) -> bool:
    import torch

    message_matches = isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))
    return message_matches or isinstance(error, torch.OutOfMemoryError)


@contextmanager
def explain_out_of_memory(purpose: str, remedy: str) -> Iterator[None]:
    """Turn an out-of-memory error into a `CellError` that names the purpose and a remedy."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise CellError(f"The device has too little memory {purpose}. {remedy}") from None


def free_memory() -> None:
    """Release torch's cached device memory, so that other processes can use it."""
    torch = sys.modules.get("torch")
    if torch is None:
        return
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        torch.mps.empty_cache()


def with_peak_memory[Result](work: Callable[[], Result]) -> tuple[Result, int]:
    """Return the result of `work` and its peak bytes on the current CUDA device, or 0 bytes."""
    import torch

    if not torch.cuda.is_available():
        return work(), 0
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    result = work()
    return result, torch.cuda.max_memory_reserved() - before


def is_offloaded(module: Any) -> bool:
    """Return whether accelerate offloaded some weights to CPU memory or to disk."""
    return any(parameter.is_meta for parameter in module.parameters())


def devices_of(model: Any) -> list[Any]:
    """Return the devices that hold the model's weights, in the order of its layers."""
    return list(
        dict.fromkeys(parameter.device for parameter in model.parameters() if not parameter.is_meta)
    )
