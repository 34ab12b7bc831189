"""Compare ways of detecting fraud in a table, on the same rows."""

from typing import TYPE_CHECKING, Any

from harness.errors import HarnessError, InputError

if TYPE_CHECKING:
    from harness.api import (
        bandit,
        curves,
        environment,
        explain,
        export,
        load,
        run,
        show_prompts,
        simulate,
        stream,
    )

__all__ = [
    "HarnessError",
    "InputError",
    "bandit",
    "curves",
    "environment",
    "explain",
    "export",
    "load",
    "run",
    "show_prompts",
    "simulate",
    "stream",
]


def __getattr__(name: str) -> Any:
    """Import pandas and the rest on first use, so that `harness --help` is quick."""
    if name not in __all__:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    from harness import api

    return getattr(api, name)
