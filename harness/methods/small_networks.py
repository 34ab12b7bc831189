"""What the small networks share: how many threads they train on, and their weights as arrays."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

_WIDE = 256


@contextmanager
def threads_for(width: int) -> Iterator[None]:
    """A narrow network gains nothing from threads, which on a busy machine wait for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if width < _WIDE else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def arrays_of(network: torch.nn.Module) -> dict[str, np.ndarray]:
    return {name: weight.numpy() for name, weight in network.state_dict().items()}


def load_arrays(network: torch.nn.Module, arrays: dict[str, np.ndarray]) -> None:
    network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
