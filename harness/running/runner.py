"""Running a plan, and telling the user what it involves."""

from harness.progress import ProgressBar, logger
from harness.running.dataset import Dataset
from harness.running.folder import record_run
from harness.running.plan import Plan, PlannedCell
from harness.running.sampling import CellRows
from harness.running.scheduler import run_cells


def run_plan(plan: Plan) -> None:
    """Score what is missing. Call it while `writing(plan.dataset)`."""
    remaining = plan.measure()
    log_plan(plan, remaining)
    record_run(plan.dataset, plan.experiment, plan.records)
    with ProgressBar(sum(planned.effort for planned in remaining)) as progress:
        run_cells(plan, remaining, progress)


def log_dataset(dataset: Dataset) -> None:
    for sentence in dataset.describe():
        logger.info(sentence)
    for sentence in dataset.warnings():
        logger.warning(sentence)


def log_plan(plan: Plan, remaining: list[PlannedCell]) -> None:
    dataset = plan.dataset
    log_dataset(dataset)
    cells = [planned.cell for planned in remaining]
    if any(cell.method.reads_text for cell in cells) and dataset.mask.columns:
        columns = ", ".join(dataset.mask.columns)
        logger.info(f"Masked before any prompt is made: personal data in {columns}.")
    at_all = {cell.method.name: cell for cell in cells if cell.shots == "all"}
    for name, cell in at_all.items():
        if note := CellRows(dataset, cell).sampling_note():
            logger.info(f"At -k all, {name} is {note}. --train-rows changes that.")

    counts = ["nothing to run"]
    if remaining:
        counts = [
            f"{len({planned.records[0].key for planned in remaining})} to run",
            f"{sum(planned.rows for planned in remaining):,} rows to score",
        ]
    if tokens := sum(planned.computed_tokens for planned in remaining):
        counts.append(f"about {tokens:,} tokens")
    if failed := sum(record.problem == "failed" for record in plan.records):
        counts.append(f"{failed} cannot run")
    logger.info(f"{len(plan.records)} cells (method x shots x seed): {', '.join(counts)}.")
