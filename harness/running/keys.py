"""A cell's key, which covers everything that can change its scores, and its record in the store."""

from typing import Any

from harness.data.leaks import row_order_leaks_label
from harness.running.dataset import Dataset
from harness.running.grid import Cell
from harness.running.job import make_pipeline
from harness.running.sampling import CellRows
from harness.store.records import CellRecord, digest_of, fold_key, key_of

_CALIBRATION_VERSION = 2


def cell_record(dataset: Dataset, cell: Cell) -> CellRecord:
    method = cell.method
    method.check(dataset.task)
    shared = shared_key_parts(dataset, cell)
    folds = len(dataset.folds)
    keys = [
        fold_key(key_of(shared, cell_key_parts(dataset, cell.in_fold(fold))), fold, folds)
        for fold in range(folds)
    ]
    test = CellRows(dataset, cell).test_sample()
    obstacle = _obstacle(dataset, cell)
    return CellRecord(
        task=dataset.task.name,
        method=method.name,
        template=method.template,
        model=method.model,
        variant=cell.variant,
        shots=cell.shots,
        seed=cell.seed,
        recipe=key_of(shared),
        key=keys[0],
        folds=keys if folds > 1 else [],
        test_rows=(len(test.legitimate), len(test.fraud)),
        stakes=dataset.record.stakes if method.learns_from_rewards else None,
        withheld=dataset.task.scores,
        problem="not applicable" if obstacle else None,
        note=obstacle,
    )


def shared_key_parts(dataset: Dataset, cell: Cell) -> dict[str, Any]:
    """The parts that are the same at every shot count and seed."""
    method = cell.method
    parts = {"data": dataset.record.key} | make_pipeline(dataset, method).identity(dataset.task)
    # The data's key covers only the features, so other inputs are added.
    if method.needs_amounts:
        parts["amounts"] = digest_of(dataset.amounts.to_numpy())
    if method.needs_history:
        parts["history"] = dataset.history_key
    if method.learns_features:
        parts["learned"] = dataset.private_key
    if method.score_columns:
        parts["column"] = digest_of(dataset.table.scores[method.score_columns].to_numpy())
    if method.learns_from_rewards:
        rates = [dataset.task.base_rate or fold.split.train.fraud_rate for fold in dataset.folds]
        if dataset.record.rates != rates:
            parts["base_rate"] = dataset.record.rates
    return parts


def cell_key_parts(dataset: Dataset, cell: Cell) -> dict[str, Any]:
    rows = CellRows(dataset, cell)
    parts: dict[str, Any] = {"rows": cell.train_rows}
    if cell.shots != "all":
        parts["rows"] = cell.shots if rows.shot_shortage() else rows.training().tolist()
    parts["seed"] = cell.seed if cell.method.uses_seed(cell.shots) else None
    if cell.method.is_calibrated_at(cell.shots):
        parts["calibration"] = _CALIBRATION_VERSION
    return parts


def _obstacle(dataset: Dataset, cell: Cell) -> str:
    """Why the cell cannot give a sound result on this table, if it cannot."""
    if cell.shots == 0 and cell.method.needs_labels:
        return "needs labelled rows"
    reads_file_order = cell.method.reads_row_order and not dataset.task.time
    if reads_file_order and row_order_leaks_label(dataset.table, dataset.split.train):
        return (
            "would read the order of the rows, which gives their labels away. Name the time"
            " column with --time, or shuffle the rows"
        )
    return CellRows(dataset, cell).shot_shortage()
