"""What a run still has to do, and how large that is, found without loading any weights."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness.data.table import Rows
from harness.errors import CellError
from harness.experiment.bench import Bench
from harness.experiment.grid import Cell, expand, with_twins
from harness.experiment.job import Job
from harness.experiment.request import Request
from harness.methods.chain import shown_to
from harness.methods.reader import Reader
from harness.methods.views.text import TextView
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
    effort: float = 200

    @property
    def key(self) -> str:
        return self.entries[0].key

    @property
    def label(self) -> str:
        names = " ".join(filter(None, [self.cell.method, self.cell.template, self.cell.variant]))
        return f"{names}, {self.cell.shots} shots, seed {self.cell.seed}"

    def fail(self, reason: str) -> None:
        for entry in self.entries:
            entry.problem, entry.note = "failed", reason


class Plan:
    def __init__(self, request: Request, only: list[Cell] | None = None) -> None:
        cells = only or expand(request)  # first, since it finds most mistakes without any data
        self.bench = Bench(request)
        self.store = self.bench.store
        cells = only or with_twins(cells, len(self.bench.split.train))
        self.entries = [self.bench.entry(cell) for cell in cells]
        by_key: dict[str, Work] = {}
        for cell, entry in zip(cells, self.entries, strict=True):
            by_key.setdefault(entry.key, Work(cell, [])).entries.append(entry)
        self.work = list(by_key.values())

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
        held = job.context.validation
        for reader, test, others in _readers(job):
            others += len(held.labels) if held and (job.views or not fit) else 0
            # A row that is too long should not turn up only after a long fine-tune.
            every = 1 if exact or reader.tuning_passes else -(-len(missing) // _ROWS_FOR_ESTIMATE)
            sample = missing[::every]
            size = reader.size(test.loc[sample])
            if every > 1 and not reader.fits(size.longest):  # say what the longest row needs
                sample, size = missing, reader.size(test.loc[missing])
            scale = (len(missing) + others + reader.tuning_passes) / len(sample)
            computed = size.prefixes + round(size.own * scale)
            work.prompt_tokens += round(size.read * scale)
            work.computed_tokens += computed
            work.longest_prompt = max(work.longest_prompt, size.longest)
            work.effort += (
                computed * reader.token_effort * (1 + size.longest / _PREFIX_THAT_DOUBLES_COST)
            )
            reader.check_length(size.longest)


def _readers(job: Job) -> Iterator[tuple[Reader, Rows, int]]:
    """Each prepared reader, its test rows, and how many training rows it must score as well."""
    if isinstance(job.learner, Reader):
        job.learner.prepare(*job.train, job.context)
        yield job.learner, job.test, 0
    for view in job.views.views if job.views else ():
        if job.views and isinstance(view, TextView):
            taught, context = view.lesson(*shown_to(view, job.views.mask, job.train, job.context))
            view.reader.prepare(*taught, context)
            yield view.reader, job.views.mask.apply(job.test), len(job.train.rows)
