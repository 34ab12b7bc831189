"""Helpers for the small torch networks: their thread count, and their weights as arrays."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

_MIN_WIDTH_FOR_THREADS = 256


@contextmanager
def threads_for_width(width: int) -> Iterator[None]:
    """Limit torch to one thread if the network is narrow.

    A narrow network gains nothing from more threads, and on a busy machine they block each other.
    """
    original_threads = torch.get_num_threads()
    torch.set_num_threads(1 if width < _MIN_WIDTH_FOR_THREADS else original_threads)
    try:
        yield
    finally:
        torch.set_num_threads(original_threads)


def weights_to_arrays(network: torch.nn.Module) -> dict[str, np.ndarray]:
    return {name: weight.numpy() for name, weight in network.state_dict().items()}


def load_weights(network: torch.nn.Module, arrays: dict[str, np.ndarray]) -> None:
    network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
