"""A learner at work in a stream. It is handed rows, and later only the labels that are due."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from harness.data.history import Floats
from harness.data.table import Rows
from harness.methods.decisions import logit, probabilities
from harness.methods.policies.policy import Feedback, Policy
from harness.methods.policies.rewards import RewardScheme
from harness.methods.step import LabelledRows, Learner, all_scores
from harness.running.job import Job, describe_fit
from harness.studies.stream.scenario import Mode


class Player:
    """Fitted once. Only the online mode changes that fit, so it has to be played last."""

    def __init__(self, job: Job, new_learner: Callable[[], Learner], tariff: RewardScheme) -> None:
        self._new_learner, self._tariff = new_learner, tariff
        job.learner.start()
        job.learner.fit(*job.train, job.context)
        self._first = job, describe_fit(job)

    def begin(self, mode: Mode) -> list[str]:
        """Returns the notes of its fit."""
        self._mode, (self._job, self._fit) = mode, self._first
        self._news: list[LabelledRows] = []
        return self._fit.notes

    def priorities(self, rows: Rows, amounts: pd.Series) -> Floats:
        """Above zero for a row that it wants reviewed; the highest go first."""
        learner, context = self._job.learner, self._job.context
        if self._mode == "online" and isinstance(learner, Policy):
            return learner.explore(rows, context)
        scores = all_scores(learner, rows, context)
        if learner.decides:
            return scores
        return self._tariff.gain(
            probabilities(scores, self._fit, context.base_rate), amounts.to_numpy()
        )

    def receive(self, feedback: Feedback, amounts: pd.Series) -> None:
        job = self._job
        if (known := job.context.known_amounts) is not None:
            context = replace(job.context, known_amounts=amounts.combine_first(known))
            self._job = job = replace(job, context=context)
        if self._mode == "online" and isinstance(job.learner, Policy):
            job.learner.update(feedback, job.context)
        else:
            self._news.append(LabelledRows(*feedback[:2]))

    def refit(self) -> None:
        """From scratch. One new row in five validates, or early stopping would favour the past."""
        if not self._news:
            return
        job, news = self._job, _joined(self._news)
        self._news, held = [], np.zeros(len(news.labels), bool)
        if validation := job.context.validation:
            held = pd.Series(news.labels).groupby(news.labels).cumcount().to_numpy() % 5 == 4
            validation = _joined([validation, news.take(np.flatnonzero(held))])
        train = _joined([job.train, news.take(np.flatnonzero(~held))])
        context = replace(job.context, validation=validation)
        learner = self._new_learner()
        self._job = job = replace(job, learner=learner, train=train, context=context)
        job.learner.fit(*train, context)
        self._fit = describe_fit(job)
        if not validation:  # shots were half fraud, and these rows are not
            self._fit.intercept = -logit(float(train.labels.mean()))


def _joined(parts: list[LabelledRows]) -> LabelledRows:
    rows, labels = zip(*parts, strict=True)
    return LabelledRows(pd.concat(rows), np.concatenate(labels))
