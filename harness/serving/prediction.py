"""Scoring a file of any length with a saved model, one part at a time."""

import weakref
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from threading import RLock
from typing import Any

import pandas as pd

from harness.config.commands import PredictOptions
from harness.config.data import FileOptions
from harness.config.methods import BackendOptions
from harness.data.columns import ColumnReader
from harness.data.entities import growing_feature_names
from harness.data.history import History
from harness.data.profile import DriftCheck
from harness.data.table import Rows, read_scores
from harness.engines.backends import check_options_are_used
from harness.methods.pipeline import Pipeline
from harness.methods.runtime import Runtime
from harness.methods.step import Context
from harness.methods.storage import IF_DAMAGED
from harness.progress import ProgressBar, logger
from harness.running.unused import refuse
from harness.serving.account_history import AccountHistory
from harness.serving.bad_rows import BadRows
from harness.serving.budget import flag_within_budget
from harness.serving.event_log import EventLog
from harness.serving.folder import SavedModel
from harness.serving.joining import HistoryJoiner, JoinedHistory
from harness.serving.reading import NewRows
from harness.store.cache import MemoryCache
from harness.store.disk import reading
from harness.store.state import StateCodec

FIELDS = ("row", "score", "probability", "decision")


class Predictor:
    """Between calls it keeps its pipeline loaded, and remembers the rows that it has scored."""

    def __init__(self, saved: SavedModel, history: AccountHistory | None = None) -> None:
        self.saved = saved
        self._history = history
        self._pipeline: Pipeline | None = None
        self._overrides: dict[str, Any] = {}  # Those with which the pipeline was loaded.
        self._runtime = Runtime()
        self._lock = RLock()  # An engine serves one caller at a time.
        weakref.finalize(self, self._runtime.close)

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.saved, self._history)

    def predictions(
        self, data: pd.DataFrame | Path, options: PredictOptions
    ) -> Iterator[pd.DataFrame]:
        """Yield a prediction for every row, in order."""
        self._refuse_unused(options)
        parts = self._predict_parts(data, options)
        return parts if options.budget is None else flag_within_budget(parts, options.budget)

    def close(self) -> None:
        """Free the pipeline and its engine. The next call loads them again."""
        with self._lock:
            self._pipeline = None
            self._runtime.close()

    def _refuse_unused(self, options: PredictOptions) -> None:
        reasons: dict[str, str] = {}
        if not self.saved.pipeline.reads_text:
            names = ("base_model", *BackendOptions.model_fields)
            reasons |= dict.fromkeys(names, "this model has no language model")
        if self.saved.past is None:
            reasons |= dict.fromkeys(("earlier", "allow_gap"), "this model uses no earlier rows")
        refuse(reasons.items(), [name for name in reasons if getattr(options, name)])

    def _predict_parts(
        self, data: pd.DataFrame | Path, options: PredictOptions
    ) -> Iterator[pd.DataFrame]:
        manifest = self.saved.manifest
        file_options = options.model_dump(include=set(FileOptions.model_fields))
        new_rows = NewRows(self.saved, manifest.task.model_copy(update=file_options))
        joined = None
        if self.saved.past is not None:
            joiner = HistoryJoiner(new_rows, options.allow_gap, options.remember)
            joined = joiner.join(self._history or self._saved_history(), [*options.earlier, data])

        drift = DriftCheck(manifest.profiles, growing_feature_names(manifest.task))
        bad_rows = BadRows()
        readers = new_rows.readers(data, options.keep)
        first = next(readers)  # A file that lacks a column is refused before a model loads.
        with ProgressBar(1) as progress:
            progress.begin(manifest.method)
            for reader in chain([first], readers):
                if len(reader.frame):
                    progress.report(f"{reader.frame.index[0]:,} rows scored")
                    features = _features(reader, new_rows, joined)
                    drift.add(features)
                else:
                    features = reader.frame[[]]
                history = joined.history if joined else None
                private = new_rows.private(reader).set_axis(features.index)
                predictions = self._predict(features, private, reader, history, options)
                predictions = bad_rows.blank(predictions, reader)
                new_rows.notes |= reader.notes
                yield _with_row_columns(predictions, reader, data, options.keep)
        for note in new_rows.notes:
            logger.info(note)
        for note in chain(bad_rows.notes(), drift.notes()):
            logger.warning(note)
        if joined and joined.updated_history:  # Only now, so that a failed call leaves no trace.
            self._history = joined.history_without(bad_rows.positions)

    def _predict(
        self,
        features: Rows,
        private: Rows,
        reader: ColumnReader,
        history: History | None,
        options: PredictOptions,
    ) -> pd.DataFrame:
        with self._lock:
            try:
                pipeline = self._loaded_pipeline(options, history)
                rows = pipeline.method.select(features, read_scores(reader))
                return pipeline.for_table(rows, history, private).predict(rows)
            except BaseException:
                self.close()  # An engine that failed or was interrupted must not serve again.
                raise

    def _loaded_pipeline(self, options: PredictOptions, history: History | None) -> Pipeline:
        overrides = options.model_dump(include=set(BackendOptions.model_fields), exclude_none=True)
        if options.base_model:
            overrides["model"] = options.base_model
        if self._pipeline is None or overrides != self._overrides:
            self.close()
            manifest = self.saved.manifest
            context = Context(
                task=manifest.task,
                seed=manifest.seed,
                base_rate=manifest.base_rate,
                validation=None,
                unlabelled=pd.DataFrame(),
                cache=MemoryCache(),
                runtime=self._runtime,
                history=history,
            )
            pipeline = Pipeline.load(self.saved.pipeline, context, overrides)
            check_options_are_used(options.engine, pipeline.method.engines)
            no_rows = pd.DataFrame()
            self._pipeline = pipeline.for_table(no_rows, None, no_rows)
            self._overrides = overrides
        return self._pipeline

    def _saved_history(self) -> AccountHistory:
        with reading(self.saved.pipeline.place / "past", IF_DAMAGED):
            state = StateCodec().unpack(self.saved.past or {})
        events = state["events"]
        columns = events[[]] if state["columns"] is None else state["columns"]
        return AccountHistory(EventLog(events, columns), len(events))


def _features(reader: ColumnReader, new_rows: NewRows, joined: JoinedHistory | None) -> Rows:
    """The features of one part of the data, with those from its accounts' earlier rows."""
    if joined is None:
        return new_rows.features(reader)
    positions = reader.frame.index
    ids = joined.ids[positions]
    if joined.history and len(joined.history.rows.columns):
        return joined.history.rows.iloc[ids]
    return new_rows.features(reader).set_axis(ids).join(joined.features.iloc[positions])


def _with_row_columns(
    predictions: pd.DataFrame, reader: ColumnReader, data: pd.DataFrame | Path, keep: list[str]
) -> pd.DataFrame:
    predictions = predictions.set_axis(reader.frame.index)
    predictions.insert(0, "row", reader.frame.index.to_numpy())
    if keep:
        kept = reader.frame[list(dict.fromkeys(keep))]
        predictions = predictions.join(kept.rename(columns={x: f"{x} (kept)" for x in FIELDS}))
    return predictions.set_axis(data.index) if isinstance(data, pd.DataFrame) else predictions
