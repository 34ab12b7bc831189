"""What a run still has to do, and how large that is, found without loading any weights."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from harness.errors import CellError
from harness.experiment.bench import Bench
from harness.experiment.grid import Cell, expand
from harness.experiment.progress import say
from harness.experiment.request import Request
from harness.methods.learners.llm import PromptedLlm
from harness.store.folder import Store
from harness.store.records import NAMES, Entry

_ROWS_FOR_ESTIMATE = 16
_PREFIX_THAT_DOUBLES_COST = 2500  # rough, and used only for the time left


@dataclass
class Work:
    """Seeds that cannot differ share one of these, through equal keys."""

    cell: Cell
    entries: list[Entry]
    rows: int = 0  # left to score
    prompt_tokens: int = 0
    computed_tokens: int = 0  # with each shared prefix counted once
    longest_prompt: int = 0

    @property
    def key(self) -> str:
        return self.entries[0].key

    @property
    def label(self) -> str:
        names = " ".join(filter(None, [self.cell.method, self.cell.template, self.cell.variant]))
        return f"{names}, {self.cell.shots} shots, seed {self.cell.seed}"

    @property
    def effort(self) -> float:
        return max(
            200, self.computed_tokens * (1 + self.longest_prompt / _PREFIX_THAT_DOUBLES_COST)
        )

    def fail(self, reason: str) -> None:
        for entry in self.entries:
            entry.problem, entry.note = "failed", reason


class Plan:
    def __init__(self, request: Request) -> None:
        cells = expand(request)  # first, since it finds most mistakes without reading any data
        self.bench = Bench(request)
        self.store = Store(request.out or Path("runs") / self.bench.task.name)
        self.entries = [self.bench.entry(cell) for cell in cells]
        by_key: dict[str, Work] = {}
        for cell, entry in zip(cells, self.entries, strict=True):
            by_key.setdefault(entry.key, Work(cell, [])).entries.append(entry)
        self.work = list(by_key.values())

    def writing(self) -> AbstractContextManager[None]:
        waiting = f"Another run is writing to {self.store.folder}. Waiting for it to end."
        return self.store.writing(lambda: say(waiting))

    def measure(self, *, exact: bool = False) -> list[Work]:
        """The work that is left and can run: quick cells first, then engine by engine."""
        for work in self.work:
            if not work.entries[0].problem:
                try:
                    self._measure(work, exact)
                except CellError as error:
                    work.fail(str(error))
        left = [work for work in self.work if work.rows and not work.entries[0].problem]
        engines = list(dict.fromkeys([None, *(work.cell.engine for work in left)]))
        return sorted(left, key=lambda work: engines.index(work.cell.engine))

    def describe(self) -> pd.DataFrame:
        """A line for each cell. Call `measure` first."""
        records = []
        for work in self.work:
            for entry in work.entries:
                counts = ("rows", "prompt_tokens", "computed_tokens", "longest_prompt")
                status = {None: "to run" if work.rows else "stored", "failed": "cannot run"}
                records.append(
                    entry.model_dump(include={*NAMES, "seed"})
                    | {name: getattr(work, name) * (entry is work.entries[0]) for name in counts}
                    | {"status": status.get(entry.problem, entry.problem), "note": entry.note}
                )
        return pd.DataFrame(records)

    def _measure(self, work: Work, exact: bool) -> None:
        missing = self.bench.test_part(work.cell).rows()
        if fit := self.store.fit(work.key):
            missing = missing[~np.isin(missing, self.store.finished_rows(work.key, fit).index)]
        work.rows = len(missing)
        if not work.rows or not work.cell.engine:
            return
        job = self.bench.job(work.cell)
        assert isinstance(job.learner, PromptedLlm)
        job.learner.fit(*job.train, job.context)
        sample = missing if exact else missing[:: -(-len(missing) // _ROWS_FOR_ESTIMATE)]
        size = job.learner.size(job.test.loc[sample])
        if not exact and not job.learner.fits(size.longest):  # say what the longest row needs
            sample, size = missing, job.learner.size(job.test.loc[missing])
        calibration = job.context.validation.labels if job.context.validation and not fit else ()
        scale = (len(missing) + len(calibration)) / len(sample)
        work.prompt_tokens, work.longest_prompt = round(size.read * scale), size.longest
        work.computed_tokens = size.prefixes + round(size.own * scale)
        job.learner.check_length(size.longest)
