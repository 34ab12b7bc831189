"""Compare ways of detecting fraud in a table, on the same rows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from harness.errors import HarnessError, InputError

if TYPE_CHECKING:
    from harness.api import (
        Model,
        bandit,
        curves,
        environment,
        explain,
        export,
        fit,
        load,
        load_model,
        predict,
        ranks,
        reproduce,
        run,
        show_prompts,
        simulate,
        stream,
        write_report,
    )
    from harness.estimators import EncoderClassifier, LlmClassifier

__all__ = [
    "EncoderClassifier",
    "HarnessError",
    "InputError",
    "LlmClassifier",
    "Model",
    "bandit",
    "curves",
    "environment",
    "explain",
    "export",
    "fit",
    "load",
    "load_model",
    "predict",
    "ranks",
    "reproduce",
    "run",
    "show_prompts",
    "simulate",
    "stream",
    "write_report",
]


def __getattr__(name: str) -> Any:
    """Import pandas and the rest on first use, so that `harness --help` is quick."""
    if name not in __all__:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    module = "estimators" if name.endswith("Classifier") else "api"
    return getattr(import_module(f"harness.{module}"), name)
