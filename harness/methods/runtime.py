"""The resources that pipelines share within one process."""

from collections.abc import Callable, Collection
from typing import Any, Self

from harness.engines.backends import Engines, EngineSpec
from harness.engines.base import Engine
from harness.process import IsolatedProcess
from harness.progress import ProgressBar, logger


class Runtime:
    """The loaded language model, the process for isolated learners, and the progress bar.

    None of them can move, so a runtime arrives in another process as a new and empty one.
    """

    def __init__(self, progress: ProgressBar | None = None) -> None:
        self.engines = Engines()
        self.isolated_process = IsolatedProcess("tree")
        self.report: Callable[[str], None] = progress.report if progress else _ignore
        if progress:
            self.engines.on_start = _engine_announcer(progress)

    def __reduce__(self) -> tuple[Any, ...]:
        return Runtime, ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def free_memory_for(self, engines: Collection[EngineSpec], *, isolated: bool) -> None:
        """Before a method that runs language models, release what it does not use."""
        if engines:
            self.engines.keep_only(engines)
            if not isolated:
                self.isolated_process.close()

    def close(self) -> None:
        self.engines.close()
        self.engines = Engines()  # It forgets which models failed to load.
        self.isolated_process.close()


def _ignore(activity: str) -> None:
    """Without a progress bar, there is nobody to tell."""


def _engine_announcer(progress: ProgressBar) -> Callable[[EngineSpec, Engine], None]:
    announced = set()

    def announce(spec: EngineSpec, engine: Engine) -> None:
        if spec not in announced:
            announced.add(spec)
            dtype = "" if spec.dtype == "auto" else f" in {spec.dtype}"
            logger.info(f"{spec.model.location} runs{dtype} with {engine.description}.")
            progress.restart_clock()

    return announce
