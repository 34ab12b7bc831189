"""Chooses the device and dtype for this machine. torch is imported lazily."""

import logging
import os
import re
import subprocess
from functools import cache

from harness.errors import InputError

_AMPERE = 8  # the first compute capability with bfloat16
_TORCH_BUILDS = "https://pytorch.org/get-started/locally/"


@cache
def best_device() -> str:
    import torch

    if problem := _cuda_problem():
        logging.getLogger(__name__).warning("%s Until then, models run on the CPU.", problem)
    elif torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def best_dtype(device: str) -> str:
    """Choose half precision only if the hardware supports it: emulation is slower than float32."""
    import torch

    if device.startswith("cuda"):
        majors = [torch.cuda.get_device_capability(gpu)[0] for gpu in _gpus(device)]
        return "float16" if any(major < _AMPERE for major in majors) else "bfloat16"
    return "bfloat16" if device == "cpu" and torch.cpu._is_avx512_bf16_supported() else "float32"


def check_device(device: str) -> None:
    """Raise an error if the device is unavailable.

    Call this on the machine that loads the model, where transformers would otherwise fall back to
    the CPU silently.
    """
    import torch

    if device.startswith("cuda"):
        if problem := _cuda_problem():
            raise InputError(f"{problem} Or use --engine device=cpu.")
        present = bool(_gpus(device))
    else:
        present = device == "cpu" or torch.backends.mps.is_available()
    if not present:
        raise InputError(f"torch finds no device '{device}'. Name another with --engine device=.")


def _gpus(device: str) -> list[int]:
    """Return the GPU indices that `cuda` or `cuda:N` stands for on this machine."""
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [gpu for gpu in range(count) if device in ("cuda", f"cuda:{gpu}")]


def _cuda_problem() -> str | None:
    """Say why torch cannot use this machine's NVIDIA GPU and how to fix that, or return None."""
    import torch

    if torch.cuda.is_available():
        return _missing_kernels()
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    gpu = _nvidia_gpu()
    if not gpu:
        return None
    if torch.version.cuda is None:
        return (
            f"This machine has a GPU ({gpu}), but torch {torch.__version__} is built without CUDA."
            f" Install a CUDA build from {_TORCH_BUILDS}."
        )
    return (
        f"This machine has a GPU ({gpu}), but torch's CUDA {torch.version.cuda} does not start on"
        " it. Update the driver (CUDA 13 needs 580 or later), or install a torch for an older CUDA"
        f" from {_TORCH_BUILDS}."
    )


def _missing_kernels() -> str | None:
    """Detect a GPU that is too old: CUDA 13 starts on a V100 or P100 but has no kernels for it."""
    import torch

    architectures = [
        int(number) for number in re.findall(r"sm_(\d+)", str(torch.cuda.get_arch_list()))
    ]
    major, minor = torch.cuda.get_device_capability(0)
    if not architectures or 10 * major + minor >= min(architectures):
        return None
    return (
        f"This machine has a GPU ({torch.cuda.get_device_name(0)}), but torch's CUDA"
        f" {torch.version.cuda} has no kernels for one so old. Install a torch for an older CUDA"
        f" from {_TORCH_BUILDS}."
    )


def _nvidia_gpu() -> str | None:
    """Return the first GPU's name and driver version, as nvidia-smi reports them."""
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=10)
    except OSError, subprocess.SubprocessError:
        return None
    name, _, driver = result.stdout.partition("\n")[0].rpartition(", ")
    return f"{name}, driver {driver}" if name else None
