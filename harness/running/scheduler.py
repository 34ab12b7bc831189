"""The one scheduler: it hands cells to an executor's workers and stores what they return.

Only the scheduler's process writes scores to the run folder.
"""

import json
from collections import deque
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from harness.data.table import RowIds
from harness.engines.vllm import count_gpus
from harness.errors import CellError, HarnessError, InputError, first_line
from harness.methods.step import installed_version
from harness.process import cores
from harness.progress import ProgressBar, logger
from harness.running.executors.base import Executor, Needs, Worker
from harness.running.executors.inline import InlineExecutor
from harness.running.executors.processes import ProcessExecutor
from harness.running.job import Job, Outcome, as_harness_error, make_job
from harness.running.keys import cell_key_parts, shared_key_parts
from harness.running.plan import Plan, PlannedCell
from harness.running.queues import Assignment, Queue, make_queues
from harness.store.records import FitRecord

_ATTEMPTS = 3
_LARGE_TABLE = 2_000_000  # In values.
_SECONDS_WORTH_PROCESSES = 15


def run_cells(plan: Plan, remaining: list[PlannedCell], progress: ProgressBar) -> None:
    """Cells with the same needs run together, so that their workers can have the whole executor."""
    groups: dict[Needs, list[PlannedCell]] = {}
    for planned in remaining:
        groups.setdefault(needs_of(plan, planned), []).append(planned)
    jobs = plan.experiment.jobs
    with closing(InlineExecutor(progress)) as inline:
        executor = plan.cluster or (ProcessExecutor(jobs) if jobs and jobs > 1 else inline)
        for needs in groups:
            executor.capacity(needs)  # This refuses, before any work, what a cluster cannot run.
        for needs, cells in groups.items():
            queues = make_queues(plan, cells, split_large=executor is not inline)
            scheduler = Scheduler(plan, needs, progress, queues)
            if executor is inline and jobs is None and cores() > 1 and not needs.multicore:
                scheduler.run(inline, until_worth_processes=True)
                scheduler.run(ProcessExecutor(cores()))  # It starts none if no cell is left.
            else:
                scheduler.run(executor)


def needs_of(plan: Plan, planned: PlannedCell) -> Needs:
    engines = planned.cell.method.engines
    on_cuda = [spec for spec in engines if spec.where.startswith("cuda")]
    return Needs(
        multicore=bool(engines) or plan.dataset.table.features.size > _LARGE_TABLE,
        gpus=max((count_gpus(json.loads(spec.options)) for spec in on_cuda), default=0),
        apple_gpu=any(spec.where == "mps" for spec in engines),
    )


@dataclass
class Scheduler:
    plan: Plan
    needs: Needs
    progress: ProgressBar
    waiting: list[Queue]
    # A worker without a queue is still starting.
    busy: dict[Future[Any], tuple[Worker, Queue | None]] = field(default_factory=dict)
    idle: list[Worker] = field(default_factory=list)
    _failed_starts: int = 0
    _seconds: list[float] = field(default_factory=list)  # Of each finished job, without start-up.

    def run(self, executor: Executor, *, until_worth_processes: bool = False) -> None:
        """Run the waiting cells, or as many as it takes to see that processes would be quicker."""
        self._executor = executor
        most_useful = sum(1 + len(queue[0].followers) for queue in self.waiting)
        self._worker_count = min(executor.capacity(self.needs), most_useful)
        try:
            for _ in range(self._worker_count):
                self._start_worker()
            while self.waiting or self._is_working():
                done, _ = wait(self.busy, timeout=5, return_when=FIRST_COMPLETED)
                for future in done:
                    self._receive(future, *self.busy.pop(future))
                if until_worth_processes and self._is_worth_processes():
                    return
                while self.idle and self.waiting:
                    worker = self.idle.pop()
                    self._send(worker, self._take_queue_for(worker))
                if not done and not self._is_working():
                    self.progress.report("waiting for a worker")
        finally:
            while self.idle:
                self.idle.pop().close()
            while self.busy:
                _, (worker, _) = self.busy.popitem()
                worker.kill()

    def _is_working(self) -> bool:
        return any(queue for _, queue in self.busy.values())

    def _is_worth_processes(self) -> bool:
        if not self._seconds or len(self.waiting) < 2 or self._is_working():
            return False
        return fmean(self._seconds) * len(self.waiting) > _SECONDS_WORTH_PROCESSES

    def _start_worker(self) -> None:
        """It gets work only once it answers, since a cluster may have no room for it."""
        worker = self._executor.start(self.needs, self._worker_count)
        self.busy[worker.version()] = worker, None

    def _take_queue_for(self, worker: Worker) -> Queue:
        """Prefer a queue whose language model the worker has loaded."""
        engines = [queue[0].planned.cell.method.first_engine for queue in self.waiting]
        return self.waiting.pop(engines.index(worker.engine) if worker.engine in engines else 0)

    def _send(self, worker: Worker, queue: Queue) -> None:
        while queue and queue[0].planned.has_problem:  # Another fold or shard of it has failed.
            queue.popleft()
        if not queue:
            self.idle.append(worker)
            return
        assignment = queue[0]
        assignment.attempts += 1
        worker.engine = assignment.planned.cell.method.first_engine
        self.progress.begin(assignment.planned.label)
        try:
            future = worker.submit(self._make_job(assignment))
        except Exception as error:
            future = Future()
            future.set_result([as_harness_error(error)])
        self.busy[future] = worker, queue

    def _make_job(self, assignment: Assignment) -> Job:
        planned = assignment.planned
        store = self.plan.store
        rows: RowIds = (
            self.plan.missing_rows(planned) if assignment.shard is None else assignment.shard
        )
        stored = store.scores(planned.key)
        return replace(
            make_job(self.plan.dataset, planned.cell, rows),
            stored=stored[np.isin(stored["row"], rows)],
            reports_fit=assignment.reports_fit and store.fit(planned.key) is None,
        )

    def _receive(self, future: Future[Any], worker: Worker, queue: Queue | None) -> None:
        if error := future.exception():
            self._replace(worker, queue, first_line(error))
            return
        self.idle.append(worker)  # If anything below fails, the worker is still closed.
        if queue is None:
            _check_version(future.result())
            return
        assignment = queue.popleft()
        self._store(assignment.planned, worker.outcomes(future.result()))
        self.waiting += [deque([shard]) for shard in assignment.followers]
        self._send(self.idle.pop(), queue)

    def _store(self, planned: PlannedCell, outcomes: Iterable[Outcome]) -> None:
        store = self.plan.store
        fit = store.fit(planned.key)
        seconds = 0.0
        with store.scoring(planned.key) as add_scores:
            for outcome in outcomes:
                if isinstance(outcome, FitRecord):
                    fit = self._store_fit(planned, outcome)
                elif isinstance(outcome, pd.DataFrame):
                    add_scores(outcome)
                    seconds += outcome["seconds"].sum()
                    total = planned.rows * (fit.members if fit else 1)
                    self.progress.advance(planned.effort * len(outcome) / total)
                else:
                    self._fail(planned, outcome)
        self._seconds.append(seconds)

    def _store_fit(self, planned: PlannedCell, fit: FitRecord) -> FitRecord:
        dataset = self.plan.dataset
        made_from = shared_key_parts(dataset, planned.cell) | cell_key_parts(dataset, planned.cell)
        fit = fit.model_copy(update={"made_from": made_from})
        self.plan.store.put_fit(planned.key, fit)
        return fit

    def _fail(self, planned: PlannedCell, error: HarnessError) -> None:
        if not isinstance(error, CellError):
            raise error
        logger.error(f"Failed: {planned.label}: {error}")
        planned.fail(str(error))
        self.plan.store.update(planned.records)

    def _replace(self, worker: Worker, queue: Queue | None, cause: str) -> None:
        worker.kill()
        if queue is None:
            self._failed_starts += 1
            if self._failed_starts > _ATTEMPTS * self._worker_count:
                raise InputError(f"Workers cannot start: {cause} Each needs tabular-harness.")
        elif queue[0].attempts < _ATTEMPTS:
            logger.warning(f"A worker was lost. This will run again: {queue[0].planned.label}.")
        else:
            reason = f"Its worker died {_ATTEMPTS} times, perhaps for lack of memory."
            self._fail(queue.popleft().planned, CellError(reason))
        if queue:
            self.waiting.insert(0, queue)
        self._start_worker()


def _check_version(theirs: str | None) -> None:
    if theirs is not None and theirs != (ours := installed_version("tabular-harness")):
        raise InputError(f"A worker has tabular-harness {theirs}. Install {ours} on all machines.")
