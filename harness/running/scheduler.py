"""Handing a plan's work to a pool's workers, and storing what comes back."""

import json
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from harness.data.table import RowIds
from harness.engines.backends import Engines
from harness.engines.vllm import count_gpus
from harness.errors import InputError, first_line
from harness.methods.step import installed_version, unheard
from harness.methods.text.fine_tuned import FineTunedModel
from harness.progress import ProgressBar, say
from harness.running.executors.base import Handle, Needs, Pool
from harness.running.executors.worker import Parcel, Reply
from harness.running.plan import Plan, Work, readers
from harness.running.recording import fail, record

ROWS_A_SHARD = 2048
_ATTEMPTS = 3
_LARGE_TABLE = 2_000_000  # cells


@dataclass(eq=False)
class _Task:
    work: Work
    rows: RowIds | None = None  # some of its test rows, if it is split
    fits: bool = True  # whether it reports the fit, as one shard does
    then: list["_Task"] = field(default_factory=list)  # shards that wait for its tuned weights
    attempts: int = 0


Batch = deque[_Task]  # tasks that share views or a tuned model, and so go to one worker


def needs_of(plan: Plan, work: Work) -> Needs:
    on_cuda = [spec for spec in work.engines if spec.where.startswith("cuda")]
    return Needs(
        wide=bool(work.engines) or plan.bench.table.features.size > _LARGE_TABLE,
        gpus=max((count_gpus(json.loads(spec.options)) for spec in on_cuda), default=0),
        apple_gpu=any(spec.where == "mps" for spec in work.engines),
    )


def spread(plan: Plan, left: list[Work], pool: Pool, meter: ProgressBar) -> None:
    """Work with the same needs at a time, so that its workers can have the whole pool."""
    kinds: dict[Needs, list[Work]] = {}
    for work in left:
        kinds.setdefault(needs_of(plan, work), []).append(work)
    capacities = {needs: pool.capacity(needs) for needs in kinds}
    for needs, own in kinds.items():
        _Round(plan, pool, needs, meter, _batches(plan, own)).run(capacities[needs])


def _batches(plan: Plan, left: list[Work]) -> list[Batch]:
    batches: dict[Any, Batch] = {}
    viewed = {work.cell.engine for work in left if work.cell.engine and work.cell.views()}
    for work in left:
        cell, key = work.cell, work.key
        if cell.engine and not cell.views() and work.rows > 2 * ROWS_A_SHARD:
            rows = plan.missing_rows(work)
            first, *others = (
                _Task(work, own, False)
                for own in np.array_split(rows, -(-len(rows) // ROWS_A_SHARD))
            )
            waiting = others if isinstance(cell.learner(), FineTunedModel) else []
            tasks = [replace(first, fits=True, then=waiting), *others[len(waiting) :]]
            batches |= {task: deque([task]) for task in tasks}
            continue
        if cell.engine in viewed:
            # An LLM's embeddings are the same for all shots and seeds.
            draws = any(
                "llm-embedding" in own.cell.method for own in left if own.cell.engine == cell.engine
            )
            key = str(
                (cell.engine, cell.template, cell.fold, None if draws else (cell.shots, cell.seed))
            )
        batches.setdefault(key, deque()).append(_Task(work))
    return list(batches.values())


@dataclass
class _Round:
    plan: Plan
    pool: Pool
    needs: Needs
    meter: ProgressBar
    waiting: list[Batch]
    busy: dict[Future[Any], tuple[Handle, Batch | None]] = field(default_factory=dict)
    idle: list[Handle] = field(default_factory=list)
    failed_starts: int = 0

    def run(self, capacity: int) -> None:
        self._count = min(capacity, sum(1 + len(batch[0].then) for batch in self.waiting))
        try:
            for _ in range(self._count):
                self._start()
            while self.waiting or any(batch for _, batch in self.busy.values()):
                done, _ = wait(self.busy, timeout=5, return_when=FIRST_COMPLETED)
                for future in done:
                    self._receive(future, *self.busy.pop(future))
                while self.idle and self.waiting:
                    worker = self.idle.pop()
                    alike = (b for b in self.waiting if b[0].work.cell.engine == worker.loaded)
                    self.waiting.remove(batch := next(alike, self.waiting[0]))
                    self._send(worker, batch)
                if not done and not any(batch for _, batch in self.busy.values()):
                    self.meter.report("waiting for a worker")
        finally:
            for worker in self.idle:
                worker.close(busy=False)
            for worker, _ in self.busy.values():
                worker.close(busy=True)

    def _start(self) -> None:
        """It gets work only once it answers, since a cluster may have no room for it."""
        worker = self.pool.start(self.needs, self._count)
        self.busy[worker.submit("version")] = worker, None

    def _send(self, worker: Handle, batch: Batch) -> None:
        while batch and batch[0].work.entries[0].problem:  # another of its folds or shards failed
            batch.popleft()
        if not batch:
            self.idle.append(worker)
            return
        task, store = batch[0], self.plan.store
        rows = self.plan.missing_rows(task.work) if task.rows is None else task.rows
        job, files = self.plan.bench.job(task.work.cell, rows), dict[str, bytes]()
        for reader, _, _ in readers(job):
            files |= job.context.cache.files(reader.stored_keys(), worker.held)
        worker.held |= files.keys()
        job = self.plan.bench.job(task.work.cell, rows) if task.work.cell.engine else job
        job = replace(job, context=replace(job.context, report=unheard, engines=Engines()))
        stored, fitted = store.scores(task.work.key), store.fit(task.work.key) is not None
        stored = stored[stored["row"].isin(rows)]
        parcel = Parcel(job, stored, fitted or not task.fits, files, task.work.engines)
        worker.loaded, task.attempts = task.work.cell.engine, task.attempts + 1
        self.meter.begin(task.work.label)
        try:
            future = worker.submit("run", parcel)
        except Exception as error:  # it died while it was idle
            (future := Future()).set_exception(error)
        self.busy[future] = worker, batch

    def _receive(self, future: Future[Any], worker: Handle, batch: Batch | None) -> None:
        if error := future.exception():
            self._replace(worker, batch, first_line(error))
        elif batch is None:
            self.idle.append(worker)
            if (theirs := future.result()) != (ours := installed_version("tabular-harness")):
                raise InputError(f"A worker has tabular-harness {theirs}. Install {ours} on all.")
        else:
            self.idle.append(worker)  # so that it is closed, should storing fail
            self._store(batch.popleft(), worker, future.result())
            self._send(self.idle.pop(), batch)

    def _store(self, task: _Task, worker: Handle, reply: Reply) -> None:
        worker.held.update(self.plan.bench.folds[task.work.cell.fold].cache.adopt(reply.files))
        record(self.plan, task.work, reply.results, self.meter)
        if reply.bad_input:
            raise InputError(reply.failure)
        if reply.failure:
            fail(self.plan, task.work, reply.failure)
        self.waiting += [deque([shard]) for shard in task.then]

    def _replace(self, worker: Handle, batch: Batch | None, cause: str) -> None:
        worker.kill()
        if batch is None:
            self.failed_starts += 1
            if self.failed_starts > _ATTEMPTS * self._count:
                raise InputError(f"Workers cannot start: {cause} Each needs tabular-harness.")
        elif batch[0].attempts < _ATTEMPTS:
            say(f"A worker was lost. To run again: {batch[0].work.label}.")
        else:
            reason = f"Its worker died {_ATTEMPTS} times, perhaps for lack of memory."
            fail(self.plan, batch.popleft().work, reason)
        self.waiting[:0] = [batch] if batch else []
        self._start()
