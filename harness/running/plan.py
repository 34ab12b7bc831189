"""What a run still has to do and how large that is, found without loading any weights."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness.config.experiment import Experiment
from harness.data.table import RowIds
from harness.errors import CellError, TooLongError
from harness.methods.configure import shares_features_between_folds
from harness.running.dataset import Dataset
from harness.running.executors.ray_cluster import RayExecutor
from harness.running.grid import Cell, expand, for_task, with_raw_baselines
from harness.running.job import Job, make_job
from harness.running.keys import cell_record
from harness.running.sampling import CellRows
from harness.running.unused import refuse_unused_template
from harness.store.records import NAMES, CellRecord, Problem

_ROWS_FOR_ESTIMATE = 16
_PREFIX_THAT_DOUBLES_COST = 2500  # A rough number of tokens, used only for the time left.


@dataclass
class PlannedCell:
    """One fold of a cell. Seeds that cannot differ have equal keys, and so share one of these."""

    key: str
    cell: Cell
    records: list[CellRecord]
    rows: int = 0  # The number that are left to score.
    prompt_tokens: int = 0
    computed_tokens: int = 0  # Each shared prefix is counted once.
    longest_prompt: int = 0
    effort: float = 200  # Its share of the progress bar, in tokens.

    @property
    def label(self) -> str:
        cell = self.cell
        names = " ".join(filter(None, [cell.method.name, cell.method.template, cell.variant]))
        label = f"{names}, {cell.shots} shots, seed {cell.seed}"
        return f"{label}, fold {cell.fold + 1}" if self.records[0].folds else label

    @property
    def has_problem(self) -> bool:
        """Whether the cell cannot run, or has failed in any fold."""
        return self.records[0].problem is not None

    def fail(self, reason: str, problem: Problem = "failed") -> None:
        for record in self.records:
            record.problem = problem
            record.note = reason


class Plan:
    """`cells` replaces the experiment's grid."""

    def __init__(
        self,
        experiment: Experiment,
        cells: list[Cell] | None = None,
        cluster: RayExecutor | None = None,
    ) -> None:
        if cluster:
            engine_settings = cluster.engine_options(experiment.engine)
            experiment = experiment.model_copy(update={"engine": engine_settings})
        self.experiment = experiment
        self.cluster = cluster
        grid = cells or expand(experiment)  # This finds most mistakes before any data is read.
        self.dataset = Dataset(experiment)
        self.store = self.dataset.store
        self.cells = cells or self._adapt_to_table(grid)
        self.records = [cell_record(self.dataset, cell) for cell in self.cells]
        self.planned: dict[str, PlannedCell] = {}
        self._counted_rows: dict[object, set[int]] = {}  # By the model that embeds them.
        for cell, record in zip(self.cells, self.records, strict=True):
            for fold, key in enumerate(record.keys):
                planned = self.planned.setdefault(key, PlannedCell(key, cell.in_fold(fold), []))
                planned.records.append(record)

    def measure(self, *, exact: bool = False) -> list[PlannedCell]:
        """Return the cells that are left and can run: quick ones first, then model by model."""
        for planned in self.planned.values():
            if not planned.has_problem:
                try:
                    self._measure(planned, exact)
                except CellError as error:
                    is_optional = isinstance(error, TooLongError) and self._is_optional(
                        planned.cell
                    )
                    planned.fail(str(error), "not applicable" if is_optional else "failed")
        by_engine: dict[object, list[PlannedCell]] = {None: []}
        for planned in self.planned.values():
            if planned.rows and not planned.has_problem:
                by_engine.setdefault(planned.cell.method.first_engine, []).append(planned)
        return [planned for group in by_engine.values() for planned in group]

    def describe(self) -> pd.DataFrame:
        """Return a record of the work in each cell. Call `measure` first."""
        descriptions = []
        for record in self.records:
            folds = [self.planned[key] for key in record.keys]
            # Work that several seeds share is counted for the first.
            counted = [planned for planned in folds if planned.records[0] is record]
            description = record.model_dump(include={*NAMES, "seed"})
            for name in ("rows", "prompt_tokens", "computed_tokens"):
                description[name] = sum(getattr(planned, name) for planned in counted)
            description["longest_prompt"] = max((p.longest_prompt for p in counted), default=0)
            status: str
            if record.problem:
                status = "cannot run" if record.problem == "failed" else record.problem
            else:
                status = "to run" if any(planned.rows for planned in folds) else "stored"
            descriptions.append(description | {"status": status, "note": record.note})
        return pd.DataFrame(descriptions)

    def missing_rows(self, planned: PlannedCell) -> RowIds:
        rows = CellRows(self.dataset, planned.cell).test()
        if fit := self.store.fit(planned.key):
            return rows[~np.isin(rows, self.store.finished_rows(planned.key, fit).index)]
        return rows

    def _adapt_to_table(self, grid: list[Cell]) -> list[Cell]:
        cells = for_task(grid, self.dataset.task)
        refuse_unused_template(self.experiment, [cell.method for cell in cells])
        return with_raw_baselines(cells, max(len(fold.split.train) for fold in self.dataset.folds))

    def _is_optional(self, cell: Cell) -> bool:
        """A wide table's prompts need not fit at the larger of the default shot counts."""
        return cell.has_default_shots and cell.shots in self.experiment.shots[1:]

    def _measure(self, planned: PlannedCell, exact: bool) -> None:
        missing = self.missing_rows(planned)
        planned.rows = len(missing)
        if not planned.rows or not planned.cell.method.reads_text:
            return
        job = make_job(self.dataset, planned.cell)
        test = job.pipeline.mask.apply(job.test)
        validation_rows = len(job.context.validation.labels) if job.context.validation else 0
        for model, _, is_view in job.prepare():
            model.check_template(test)
            rows_to_read = len(missing) + model.fine_tuning_passes
            if is_view:
                rows_to_read += len(job.data.train.labels) + validation_rows
            elif not self.store.fit(planned.key):
                rows_to_read += validation_rows

            # A row that is too long should not turn up only after a long fine-tuning.
            measures_all = exact or model.fine_tuning_passes
            stride = 1 if measures_all else -(-len(missing) // _ROWS_FOR_ESTIMATE)
            sample = missing[::stride]
            size = model.size(test.loc[sample])
            if stride > 1 and not model.fits(size.longest):  # The error names the longest row's.
                sample = missing
                size = model.size(test.loc[sample])

            scale = rows_to_read / len(sample)
            computed = size.prefixes + round(size.unshared * scale)
            if shares_features_between_folds(planned.cell.method):
                computed = round(computed * self._count_new_rows(job, missing) / rows_to_read)
            slowdown = 1 + size.longest / _PREFIX_THAT_DOUBLES_COST
            planned.prompt_tokens += round(size.total * scale)
            planned.computed_tokens += computed
            planned.longest_prompt = max(planned.longest_prompt, size.longest)
            planned.effort += computed * model.relative_token_cost * slowdown
            model.check_length(size.longest)

    def _count_new_rows(self, job: Job, test: RowIds) -> int:
        """The number of the job's rows that no earlier cell will have embedded."""
        method = job.pipeline.method
        counted = self._counted_rows.setdefault((method.first_engine, method.template), set())
        labelled = filter(None, [job.data.train, job.context.validation])
        new_rows = set(test).union(*(part.rows.index for part in labelled)) - counted
        counted |= new_rows
        return len(new_rows)


@contextmanager
def open_plan(experiment: Experiment) -> Iterator[Plan]:
    """Make a plan. A Ray cluster is joined first, since its GPUs decide where models run."""
    address = experiment.ray
    with closing(RayExecutor(address, experiment.jobs)) if address else nullcontext() as cluster:
        yield Plan(experiment, cluster=cluster)
