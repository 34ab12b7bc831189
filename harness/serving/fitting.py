"""Fitting one method on a table's labelled rows, to be saved and used on new ones."""

from dataclasses import replace

import numpy as np

from harness.config.commands import FitOptions
from harness.data.entities import history_feature_names
from harness.data.profile import build_profiles
from harness.data.split import Subset, inner_folds
from harness.data.table import Labels, Table
from harness.data.task import Source
from harness.errors import CellError, HarnessError, InputError
from harness.methods.decisions import threshold
from harness.methods.method import Method
from harness.methods.pipeline import TrainingData
from harness.methods.runtime import Runtime
from harness.methods.storage import SavedPipeline
from harness.progress import ProgressBar, logger
from harness.running.dataset import Dataset
from harness.running.grid import Cell, only_cell
from harness.running.job import Job, as_harness_error, make_job, method_input
from harness.running.keys import cell_record
from harness.running.sampling import CellRows
from harness.serving.event_log import EventLog
from harness.serving.folder import SavedModel
from harness.serving.manifest import ModelManifest
from harness.store.state import Files, StateCodec


def fit_model(options: FitOptions) -> SavedModel:
    cell = only_cell(options, options.method[0])
    method = cell.method
    dataset = Dataset(options, "final", for_prompts=method.reads_text)
    record = cell_record(dataset, cell)
    if record.problem:
        advice = "" if cell.shots else " Give -k more than 0."
        raise InputError(f"{method.name} {record.note}.{advice}")
    job = _final_job(dataset, cell)
    _log_rows(dataset, job)
    with ProgressBar(1) as progress, Runtime(progress) as runtime:
        progress.begin(method.name)
        try:
            fitted = job.with_runtime(runtime).fit()
            pipeline = fitted.save(job.data.train)
        except HarnessError:
            raise
        except Exception as error:  # It may come from any library.
            raise CellError(f"{method.name} failed: {as_harness_error(error)}") from error
    for note in dict.fromkeys(pipeline.record.notes):
        logger.info(f"{method.name}: {note}.")
    if pipeline.is_fitted_on_loading:
        logger.warning(
            f"The fitted {method.name} cannot be stored without pickle. The model holds the"
            " features of its training rows instead, and is fitted again whenever it is loaded."
        )
    past = _pack_past(dataset.table, method)  # This reads the time, so it precedes the manifest.
    manifest = _make_manifest(dataset, job, pipeline)
    manifest.private_inputs = fitted.private_inputs()
    return SavedModel(manifest, pipeline, past)


def _final_job(dataset: Dataset, cell: Cell) -> Job:
    """There are no test rows, so every row that the method does not learn from can calibrate it."""
    rows = CellRows(dataset, cell)
    method = cell.method
    job = make_job(dataset, cell, test=np.empty(0, np.int64))
    labelled = dataset.split.labelled_before_test()
    if rows.needs_inner_folds:
        all_rows = labelled.sample(cell.train_rows).rows()
        folds = inner_folds(dataset.table, all_rows)
        if folds is not None:
            unlabelled = method_input(dataset, method, labelled.rows()).rows
            context = replace(job.context, validation=None, unlabelled=unlabelled)
            data = TrainingData(method_input(dataset, method, all_rows), inner_folds=folds)
            return replace(job, data=data, context=context)

    held_out = rows.validation()
    if cell.shots != "all" and rows.has_few_validation_frauds:
        shots = job.data.train.rows.index
        classes = (labelled.legitimate, labelled.fraud)
        others = Subset(*(ids[~np.isin(ids, shots)] for ids in classes))
        held_out = others.sample(method.max_validation_rows).rows()
    calibration = job.context.validation or method_input(dataset, method, held_out)
    return replace(job, data=replace(job.data, inner_folds=None, calibration=calibration))


def _log_rows(dataset: Dataset, job: Job) -> None:
    def size(labels: Labels) -> str:
        return f"{len(labels):,} rows ({labels.sum():,} frauds)"

    task = dataset.task
    for note in dataset.table.notes:
        logger.info(note)
    held_out = job.data.calibration
    calibration = f"another {size(held_out.labels)}" if held_out else "their out-of-fold scores"
    logger.info(
        f"{task.name}: learning from {size(job.data.train.labels)}, and calibrating on"
        f" {calibration}."
    )
    if task.split.kind == "time" and not task.base_rate:
        percent = 100 * job.context.base_rate
        logger.info(f"Probabilities are at the latest period's fraud rate, {percent:.3g}%.")
    features = dataset.table.features
    emptied = [key for key in task.personal if key in features and features[key].dtype.kind == "f"]
    if emptied:
        logger.info(f"The model leaves out the personal numbers or dates in {', '.join(emptied)}.")
    for sentence in dataset.warnings():
        logger.warning(sentence)


def _make_manifest(dataset: Dataset, job: Job, pipeline: SavedPipeline) -> ModelManifest:
    table = dataset.table
    task = table.explicit_task()
    inputs = job.data.train.rows.columns
    input_columns = {
        "source": Source(),
        "columns": {key: column for key, column in task.columns.items() if key in inputs},
        "scores": [key for key in task.scores if key in inputs],
        "history": task.history and not job.pipeline.method.score_columns,
    }
    features = table.features.filter(items=inputs)
    return ModelManifest(
        method=pipeline.method_name,
        steps=[step.manifest for step in pipeline.steps],
        task=task.model_copy(update=input_columns),
        habits=table.events.reader.habits,
        clocks=table.events.reader.clocks,
        reading_version=table.events.reader.version,
        profiles=build_profiles(replace(table, features=features), dataset.mask.columns),
        masked=pipeline.masked,
        concealed=task.personal,
        identifiers=table.identifiers,
        fit=pipeline.record,
        base_rate=job.context.base_rate,
        threshold=threshold(task.rewards),
        seed=job.context.seed,
    )


def _pack_past(table: Table, method: Method) -> Files | None:
    has_account_features = history_feature_names(table.task) and not method.score_columns
    if not (method.needs_history or has_account_features):
        return None
    log = EventLog.of(
        table.events, table.features[list(table.columns) if method.uses_graph else []]
    )
    return StateCodec().pack(
        {"events": log.events, "columns": log.columns if method.uses_graph else None}
    )
