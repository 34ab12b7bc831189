"""One method as one object: mask, views, learner and calibration. Every command goes through it."""

from collections.abc import Callable, Container, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from harness.data.history import Floats, History
from harness.data.table import Positions, RowIds, Rows
from harness.data.task import Task
from harness.methods.calibrated import CalibratedLearner, InnerFold, LearnerData
from harness.methods.decisions import decide, probabilities
from harness.methods.method import Method
from harness.methods.policies.policy import Feedback
from harness.methods.preprocessor import Preprocessor
from harness.methods.step import Context, LabelledRows, Scores
from harness.methods.storage import SavedPipeline, load_step, save_step
from harness.methods.text.model import TextModel
from harness.methods.text.view import TextView
from harness.prompts.masking import Mask
from harness.store.cache import MemoryCache
from harness.store.records import FitRecord

_VALIDATE_EVERY = 5  # In a refit, one new row in five of each class joins the validation set.


@dataclass(frozen=True)
class TrainingData:
    """The labelled rows of a fit, apart from the validation set, which is in the context."""

    train: LabelledRows
    inner_folds: Positions | None = None  # Each training row's fold, for out-of-fold calibration.
    calibration: LabelledRows | None = None  # Held-out rows, if not the validation set.
    notes: tuple[str, ...] = ()


class PreparedModel(NamedTuple):
    """A language model of a pipeline that can make its prompts, and has loaded no weights."""

    model: TextModel
    context: Context
    is_view: bool  # If so, it also reads the training and validation rows.


class Pipeline:
    """Until it is fitted, a pipeline is small and can be sent to another process."""

    record: FitRecord  # After `fit` or `load`: the calibration and the notes.
    context: Context
    preprocessor: Preprocessor
    model: CalibratedLearner  # It may be a proxy for one in an isolated process.
    data: LearnerData  # After `fit`: the features that the learner was given.

    def __init__(self, method: Method, mask: Mask | None = None) -> None:
        """A method that reads text needs the table's `mask`."""
        assert mask or not method.reads_text
        self.method = method
        self.mask = mask if mask and method.reads_text else Mask({}, {})
        self._validation: LabelledRows | None = None  # The features of the validation set.

    def identity(self, task: Task) -> dict[str, Any]:
        """Everything that can change its scores, apart from the rows and the seed, as JSON."""
        masked = {"masked": self.mask.identity} if self.mask.identity else {}
        return self.method.identity(task) | masked

    def fit(self, data: TrainingData, context: Context, *, calibrate: bool = True) -> Self:
        """Fit the views, then the learner, then the calibration."""
        if not calibrate:
            data = replace(data, inner_folds=None)
        self.fit_views(data, context)
        view_notes = [note for view in self.preprocessor.views for note in view.notes]
        self._fit_learner([*data.notes, *view_notes], calibrate=calibrate)
        return self

    def fit_views(self, data: TrainingData, context: Context) -> LabelledRows:
        """Fit the views only, and return the features of the training rows."""
        self.context = context = self._with_cache_scope(context)
        self.preprocessor = self._new_preprocessor()
        train = self.preprocessor.fit_transform(data.train, context)
        if any(view.uses_labels for view in self.preprocessor.views):
            # Features that were selected on the held-out labels would flatter the held-out scores.
            folds = [self._fit_fold(fold) for fold in _split(data.train, data.inner_folds)]
        else:
            folds = _split(train, data.inner_folds)

        transform = partial(self.preprocessor.transform_labelled, context=context)
        self._validation = context.validation and transform(context.validation)
        if data.calibration is context.validation:
            calibration = self._validation
        else:
            calibration = data.calibration and transform(data.calibration)
        self.data = LearnerData(train, folds, calibration)
        return train

    def private_inputs(self) -> list[str]:
        """After `fit`: the columns of the context's `private` that new rows have to supply."""
        used = {key for view in self.preprocessor.views for key in view.private_inputs()}
        return [key for key in self.context.private.columns if key in used]

    def transform(self, rows: Rows) -> Rows:
        """Return the features that the learner gets for these rows."""
        return self.preprocessor.transform(rows, self.context)

    def score(self, rows: Rows) -> Floats:
        """Return each row's score. A higher one means more like fraud."""
        return self.score_features(self.transform(rows))

    def score_features(self, features: Rows) -> Floats:
        return self.model.score(features, self._learner_context())

    def score_batches(
        self, rows: Rows, done: Callable[[int], RowIds]
    ) -> Iterator[tuple[int, Scores]]:
        """Yield each member's scores as they are ready. `done` gives the rows that a member has."""
        cost = self.context.cache.cost
        tokens_before = cost.tokens
        features = self.transform(rows)
        view_tokens = round((cost.tokens - tokens_before) / len(rows))
        for member in range(self.record.members):
            scored = done(member)
            missing = features[~features.index.isin(scored)] if len(scored) else features
            if not missing.empty:
                for batch in self.model.score_batches(missing, self._learner_context(), member):
                    yield member, batch._replace(tokens=batch.tokens + view_tokens)

    def predict(self, rows: Rows) -> pd.DataFrame:
        """Return each row's `score`, `probability` of fraud and `decision`."""
        scores = self.score(rows) if len(rows) else np.empty(0)
        decisions = decide(scores, self.record, self.context.base_rate, self.context.task.rewards)
        columns = {"score": scores, "probability": self.probabilities(scores)}
        return pd.DataFrame(columns | {"decision": decisions.astype(int)}, rows.index)

    def probabilities(self, scores: Floats) -> Floats:
        return probabilities(scores, self.record, self.context.base_rate)

    def explain(self, row: Rows) -> pd.DataFrame:
        """Return the weight that the learner gave each column of one row."""
        return self.model.column_weights(self.transform(row), self._learner_context())

    def explore(self, features: Rows) -> Floats:
        """Return the scores that a policy acts on while it learns online."""
        return self.model.explore(features, self._learner_context())

    def update(self, feedback: Feedback, amounts: pd.Series) -> None:
        """Let a policy learn online from new labels. The feedback's rows are features."""
        self.context = _with_amounts(self.context, amounts)
        self.model.update(feedback, self._learner_context())

    def refitted(self, features: LabelledRows, amounts: pd.Series) -> Self:
        """Return a pipeline with the same views, and a learner trained on these rows as well."""
        refitted = copy(self)
        refitted.context = _with_amounts(self.context, amounts)
        validates = np.zeros(len(features.labels), bool)
        if self._validation:  # With only old rows in it, early stopping would favour the past.
            rank_in_class = pd.Series(features.labels).groupby(features.labels).cumcount()
            validates = rank_in_class.to_numpy() % _VALIDATE_EVERY == _VALIDATE_EVERY - 1
            new_validation = features.take(np.flatnonzero(validates))
            refitted._validation = LabelledRows.concatenate([self._validation, new_validation])
        new_train = features.take(np.flatnonzero(~validates))
        train = LabelledRows.concatenate([self.data.train, new_train])
        refitted.data = replace(self.data, train=train)
        refitted._fit_learner([], calibrate=True)
        return refitted

    def prepare(self, data: TrainingData, context: Context) -> Iterator[PreparedModel]:
        """Yield its language models, ready to make the prompts that a fit would use."""
        if not self.method.reads_text:
            return
        preprocessor = self._new_preprocessor()
        train, context = preprocessor.masked(data.train, self._with_cache_scope(context))
        for step in (self.method.learner.build(), *preprocessor.views):
            if isinstance(step, TextModel):
                step.prepare(*train, context)
                yield PreparedModel(step, context, is_view=False)
            elif isinstance(step, TextView):
                model_train, model_context = step.model_training_rows(train, context)
                step.model.prepare(*model_train, model_context)
                yield PreparedModel(step.model, model_context, is_view=True)

    def cached_files(
        self, data: TrainingData, context: Context, without: Container[str]
    ) -> dict[str, bytes]:
        """Return the stored weights and features that a fit in another process could reuse."""
        views = self._new_preprocessor().views
        keys = [key for view in views for key in view.stored_keys(*data.train, context)]
        files = self._with_cache_scope(context).cache.files(keys, without)
        for prepared in self.prepare(data, context):
            files |= prepared.context.cache.files(prepared.model.stored_keys(), without)
        return files

    def save(self, rows: LabelledRows) -> SavedPipeline:
        """Return it as files that hold no code. Some of its training `rows` check a user's view."""
        steps = [self.model.save(self.data.train, self._learner_context(fitting=True))]
        for spec, view in zip(self.method.views, self.preprocessor.views, strict=True):
            steps.append(save_step(spec, view, rows, self.context))
        return SavedPipeline(self.method.name, steps, self.record, self.mask.whole)

    @classmethod
    def load(cls, saved: SavedPipeline, context: Context, overrides: dict[str, Any]) -> Self:
        """`overrides` says where and how its language models run now."""
        method = saved.method(overrides)
        pipeline = cls(method, Mask(saved.masked, {}))
        pipeline.record = saved.record
        pipeline.context = context
        views = []
        for number, spec in enumerate(method.views, 1):
            with saved.reading(number):
                views.append(load_step(spec, saved.steps[number], context))
        pipeline.preprocessor = Preprocessor(views, pipeline.mask)
        with saved.reading(0):
            pipeline.model = pipeline._new_model()
            pipeline.model.load(saved.steps[0], pipeline._learner_context())
        return pipeline

    def for_table(self, rows: Rows, history: History | None, private: Rows) -> Self:
        """Return this pipeline for a new table, whose text and earlier rows are different."""
        adapted = copy(self)
        adapted.context = replace(self.context, history=history, private=private)
        if self.method.reads_text:
            masked_text = Mask.of(rows, list(self.mask.whole)).parts
            adapted.mask = Mask(self.mask.whole, masked_text)
            adapted.preprocessor = replace(self.preprocessor, mask=adapted.mask)
        return adapted

    def _new_preprocessor(self) -> Preprocessor:
        return Preprocessor([spec.build() for spec in self.method.views], self.mask)

    def _new_model(self) -> CalibratedLearner:
        if self.method.is_isolated:
            process = self.context.runtime.isolated_process
            return process.host(CalibratedLearner, self.method.learner)
        return CalibratedLearner(self.method.learner)

    def _fit_fold(self, fold: InnerFold) -> InnerFold:
        preprocessor = self._new_preprocessor()
        train = preprocessor.fit_transform(fold.train, self.context)
        return InnerFold(train, preprocessor.transform_labelled(fold.held_out, self.context))

    def _fit_learner(self, notes: list[str], *, calibrate: bool) -> None:
        with self.context.cache.cost.start_up():
            self.model = self._new_model()
            self.model.start()
        context = self._learner_context(fitting=True)
        record = self.model.fit(self.data, context)
        self.record = record.model_copy(update={"notes": notes + record.notes})
        if calibrate:
            self.record = self.model.calibrate(self.record, self.data, context)

    def _learner_context(self, *, fitting: bool = False) -> Context:
        context = self.context
        validation = self._validation
        if self.method.is_isolated:  # It is copied to another process, so it has to be small.
            return replace(
                context,
                validation=validation if fitting else None,
                unlabelled=pd.DataFrame(),
                cache=MemoryCache(),
                history=None,
                units=None,
                private=pd.DataFrame(),
            )
        unlabelled = context.unlabelled
        if not self.method.views and self.mask.columns:
            unlabelled = self.mask.apply(unlabelled) if fitting else pd.DataFrame()
        return replace(
            context,
            validation=validation,
            unlabelled=unlabelled,
            transform=self.transform,
            private=pd.DataFrame(),
        )

    def _with_cache_scope(self, context: Context) -> Context:
        """Stored features and weights also depend on how their rows were masked."""
        if not self.mask.by_form:
            return context
        return replace(context, cache=context.cache.within(self.mask.identity[-1]))


def _split(train: LabelledRows, folds: Positions | None) -> list[InnerFold]:
    if folds is None:
        return []
    return [
        InnerFold(
            train.take(np.flatnonzero(folds != fold)), train.take(np.flatnonzero(folds == fold))
        )
        for fold in np.unique(folds)
    ]


def _with_amounts(context: Context, amounts: pd.Series) -> Context:
    if context.known_amounts is None:
        return context
    return replace(context, known_amounts=amounts.combine_first(context.known_amounts))
