"""What a run still has to do, and how large that is, found without loading any weights."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness.data.table import RowIds, Rows
from harness.engines.backends import EngineSpec
from harness.errors import CellError, TooLongError
from harness.methods.chain import shown_to
from harness.methods.text.model import TextModel
from harness.methods.text.view import TextView
from harness.running.dataset import Dataset
from harness.running.executors.base import Cluster
from harness.running.experiment import Experiment
from harness.running.grid import Cell, expand, with_twins
from harness.running.job import Job
from harness.store.records import NAMES, CellRecord, Problem

_ROWS_FOR_ESTIMATE = 16
_PREFIX_THAT_DOUBLES_COST = 2500  # rough, and used only for the time left


@dataclass
class Work:
    """One fold of a cell. Seeds that cannot differ share it, through equal keys."""

    key: str
    cell: Cell
    entries: list[CellRecord]
    rows: int = 0  # left to score
    prompt_tokens: int = 0
    computed_tokens: int = 0  # with each shared prefix counted once
    longest_prompt: int = 0
    effort: float = 200

    @property
    def label(self) -> str:
        names = " ".join(filter(None, [self.cell.method, self.cell.template, self.cell.variant]))
        fold = f", fold {self.cell.fold + 1}" * bool(self.entries[0].folds)
        return f"{names}, {self.cell.shots} shots, seed {self.cell.seed}{fold}"

    @property
    def engines(self) -> list[EngineSpec]:
        """Those of the cell's learner and of all its views."""
        return [step.engine for step in self.cell.steps if step.engine]

    def fail(self, reason: str, problem: Problem = "failed") -> None:
        for entry in self.entries:
            entry.problem, entry.note = problem, reason


class Plan:
    def __init__(
        self, request: Experiment, only: list[Cell] | None = None, cluster: Cluster | None = None
    ) -> None:
        self.cluster = cluster
        if cluster:
            request = request.model_copy(update={"engine": cluster.engine_options(request.engine)})
        cells = only or expand(request)  # first, since it finds most mistakes without any data
        self.bench = Dataset(request)
        self.store = self.bench.store
        cells = only or with_twins(cells, self.bench.most_training_rows)
        self.entries = [self.bench.entry(cell) for cell in cells]
        by_key: dict[str, Work] = {}
        for cell, entry in zip(cells, self.entries, strict=True):
            for key, own in zip(entry.keys, self.bench.in_folds(cell), strict=True):
                by_key.setdefault(key, Work(key, own, [])).entries.append(entry)
        self.work = list(by_key.values())

    def measure(self, *, exact: bool = False) -> list[Work]:
        """The work that is left and can run: quick cells first, then engine by engine."""
        for work in self.work:
            if not work.entries[0].problem:
                try:
                    self._measure(work, exact)
                except CellError as error:
                    unasked = isinstance(error, TooLongError) and self._is_unasked(work.cell)
                    work.fail(str(error), "not applicable" if unasked else "failed")
        left = [work for work in self.work if work.rows and not work.entries[0].problem]
        engines = list(dict.fromkeys([None, *(work.cell.engine for work in left)]))
        return sorted(left, key=lambda work: engines.index(work.cell.engine))

    def describe(self) -> pd.DataFrame:
        """A line for each cell. Call `measure` first."""
        records, by_key = [], {work.key: work for work in self.work}
        for entry in self.entries:
            folds = [by_key[key] for key in entry.keys]
            own = [work for work in folds if work.entries[0] is entry]
            sums = ("rows", "prompt_tokens", "computed_tokens")
            status = {
                None: "to run" if any(w.rows for w in folds) else "stored",
                "failed": "cannot run",
            }
            records.append(
                entry.model_dump(include={*NAMES, "seed"})
                | {name: sum(getattr(work, name) for work in own) for name in sums}
                | {"longest_prompt": max((work.longest_prompt for work in own), default=0)}
                | {"status": status.get(entry.problem, entry.problem), "note": entry.note}
            )
        return pd.DataFrame(records)

    def _is_unasked(self, cell: Cell) -> bool:
        """A wide table need not fit at the larger of the default shot counts."""
        request = self.bench.request
        return "shots" not in request.model_fields_set and cell.shots in request.shots[1:]

    def missing_rows(self, work: Work) -> RowIds:
        rows = self.bench.test_rows(work.cell)
        if fit := self.store.fit(work.key):
            return rows[~np.isin(rows, self.store.finished_rows(work.key, fit).index)]
        return rows

    def _measure(self, work: Work, exact: bool) -> None:
        missing, fit = self.missing_rows(work), self.store.fit(work.key)
        work.rows = len(missing)
        if not work.rows or not work.cell.engine:
            return
        job = self.bench.job(work.cell)
        held = job.context.validation
        for reader, test, others in readers(job):
            reader.check_template(test)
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


@contextmanager
def planned(request: Experiment) -> Iterator[Plan]:
    """The cluster is joined first, since its GPUs decide where models run."""
    with closing(Cluster(request.ray, request.jobs)) if request.ray else nullcontext() as cluster:
        yield Plan(request, cluster=cluster)


def readers(job: Job) -> Iterator[tuple[TextModel, Rows, int]]:
    """Each prepared reader, its test rows, and how many training rows it must score as well."""
    if isinstance(job.learner, TextModel):
        job.learner.prepare(*job.train, job.context)
        yield job.learner, job.test, 0
    for view in job.views.views if job.views else ():
        if job.views and isinstance(view, TextView):
            taught, context = view.lesson(*shown_to(view, job.views.mask, job.train, job.context))
            view.reader.prepare(*taught, context)
            yield view.reader, job.views.mask.apply(job.test), len(job.train.rows)
