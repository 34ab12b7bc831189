"""What runs in a worker. It keeps its model and its views from one job to the next."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from harness.engines.backends import Engines, EngineSpec
from harness.errors import InputError
from harness.methods.step import installed_version
from harness.process import IsolatedProcess
from harness.running.job import Job, failure_reason, outcomes
from harness.store.records import FitRecord


@dataclass(frozen=True)
class Parcel:
    """All that a worker needs, so that it shares no disk with the driver."""

    job: Job
    stored: pd.DataFrame
    fitted: bool
    files: dict[str, bytes]  # of the run's cache, by their paths in it
    engines: list[EngineSpec]  # that the job uses


@dataclass
class Reply:
    results: list[FitRecord | pd.DataFrame] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)  # that the job added to the cache
    failure: str | None = None
    bad_input: bool = False


class Worker:
    def __init__(self) -> None:
        self._engines, self._trees = Engines(), IsolatedProcess("tree")
        self._folder = tempfile.TemporaryDirectory(prefix="harness-")

    def version(self) -> str:
        return installed_version("tabular-harness")

    def run(self, parcel: Parcel) -> Reply:
        folder, reply = Path(self._folder.name), Reply()
        self._engines.keep_only(parcel.engines)
        context = parcel.job.context
        context = replace(context, engines=self._engines, cache=context.cache.moved(folder))
        context.cache.adopt(parcel.files)
        before = set(folder.rglob("*.*"))
        try:
            job = replace(parcel.job, context=context)
            reply.results.extend(outcomes(job, parcel.stored, parcel.fitted, self._trees))
        except Exception as error:  # a library's own exception might not survive the way back
            reply.bad_input = isinstance(error, InputError)
            reply.failure = failure_reason(error)
        added = sorted(set(folder.rglob("*.*")) - before)
        reply.files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in added}
        return reply

    def close(self) -> None:
        self._engines.close()
        self._trees.close()
        self._folder.cleanup()
