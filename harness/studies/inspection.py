"""A close look at single rows: the prompts that they get, and the columns that weighed in them."""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import pandas as pd

from harness.config.commands import ExplainOptions, PromptOptions
from harness.data.table import Rows
from harness.errors import InputError
from harness.methods.pipeline import Pipeline, PreparedModel
from harness.methods.runtime import Runtime
from harness.progress import ProgressBar
from harness.running.dataset import Dataset
from harness.running.folder import writing
from harness.running.grid import only_cell
from harness.running.job import make_job
from harness.running.unused import refuse_unused


def exact_prompts(options: PromptOptions) -> list[dict[str, Any]]:
    """Return a record for each row's prompt, or for each of its windows."""
    refuse_unused(options, ["llm"])
    cell = only_cell(options, "llm")
    dataset = Dataset(options)

    @cache
    def prepared(fold: int) -> PreparedModel:
        return next(make_job(dataset, cell.in_fold(fold)).prepare())

    records = []
    for row_id, row in list(_chosen_rows(dataset, options.rows)):
        model = prepared(dataset.fold_testing(row_id)).model
        records += model.describe_prompts(dataset.mask.apply(row))
    return records


def column_weights(options: ExplainOptions) -> pd.DataFrame:
    """Return the encoder's attention pooling weights, summed by column."""
    refuse_unused(options, ["encoder"])
    cell = only_cell(options, "encoder")
    cell.method.check_explainable()
    dataset = Dataset(options)
    chosen = list(_chosen_rows(dataset, options.rows))
    parts = []
    with writing(dataset), ProgressBar(1) as progress, Runtime(progress) as runtime:
        progress.begin(cell.method.name)

        @lru_cache(1)
        def fitted(fold: int) -> Pipeline:
            return make_job(dataset, cell.in_fold(fold)).with_runtime(runtime).fit()

        for row_id, row in chosen:
            pipeline = fitted(dataset.fold_testing(row_id))
            prediction = {str(name): x.iloc[0] for name, x in pipeline.predict(row).items()}
            notes = []
            if not pipeline.record.calibrated:
                notes.append("uncalibrated")
            if row_id in pipeline.data.train.rows.index:
                notes.append("the model was tuned on this row")
            weights = pipeline.explain(row)
            weights.insert(0, "row", row_id)
            parts.append(weights.assign(**prediction, note="; ".join(notes)))
    return pd.concat(parts, ignore_index=True)


def _chosen_rows(dataset: Dataset, row_ids: list[int]) -> Iterator[tuple[int, Rows]]:
    """Yield the rows that the user asks about, or else the first fraud of the test set."""
    features = dataset.table.features
    for row_id in row_ids or [int(dataset.test.fraud[0])]:
        if not 0 <= row_id < len(features):
            raise InputError(f"There is no row {row_id}. Rows go from 0 to {len(features) - 1}.")
        yield row_id, features.iloc[[row_id]]
