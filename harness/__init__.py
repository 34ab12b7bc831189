"""Compare ways of detecting fraud in a table, on the same rows.

`run` compares methods, `fit` and `predict` keep and use one, and `register` adds your own. Messages
go to the logger "harness": `logging.getLogger("harness").setLevel("WARNING")` leaves only warnings.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from harness.errors import HarnessError, InputError

if TYPE_CHECKING:
    from harness.api.experiments import (
        bandit,
        environment,
        explain,
        reproduce,
        run,
        show_prompts,
        stream,
    )
    from harness.api.models import Model, fit, load_model, predict
    from harness.api.results import curves, export, load, ranks, write_report
    from harness.data.simulator import simulate
    from harness.estimators import EncoderClassifier, LlmClassifier
    from harness.methods.features.scaling import FeatureScaler
    from harness.methods.registry import register
    from harness.methods.step import Learner, Settings, View

    __version__: str

__all__ = [
    "EncoderClassifier",
    "FeatureScaler",
    "HarnessError",
    "InputError",
    "Learner",
    "LlmClassifier",
    "Model",
    "Settings",
    "View",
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
    "register",
    "reproduce",
    "run",
    "show_prompts",
    "simulate",
    "stream",
    "write_report",
]

# They are searched in this order, so that a light name does not import a heavy module.
_MODULES = (
    "data.simulator",
    "methods.step",
    "methods.features.scaling",
    "methods.registry",
    "api.results",
    "api.models",
    "api.experiments",
    "estimators",
)


def __getattr__(name: str) -> Any:
    """Import pandas and the rest on first use, so that `harness --help` is quick."""
    if name == "__version__":
        return import_module("importlib.metadata").version("tabular-harness")
    if name in __all__:
        for module in _MODULES:
            if name in (names := vars(import_module(f"harness.{module}"))):
                globals()[name] = names[name]
                return names[name]
    raise AttributeError(f"module 'harness' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
