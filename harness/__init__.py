"""Compare ways of detecting fraud in a table, on the same rows."""

from typing import TYPE_CHECKING, Any

from harness.errors import HarnessError, InputError

if TYPE_CHECKING:
    from harness.api import explain, export, load, run, show_prompts, simulate

__all__ = [
    "HarnessError",
    "InputError",
    "explain",
    "export",
    "load",
    "run",
    "show_prompts",
    "simulate",
]


def __getattr__(name: str) -> Any:
    """Import pandas and the rest on first use, so that `harness --help` is quick."""
    if name not in __all__:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    from harness import api

    return getattr(api, name)
