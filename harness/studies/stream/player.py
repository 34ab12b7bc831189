"""A pipeline at work in a stream. It is given rows, and later only the labels that are due."""

import pandas as pd

from harness.config.choices import StreamMode
from harness.data.history import Floats
from harness.data.table import Rows
from harness.methods.pipeline import Pipeline
from harness.methods.policies.policy import Feedback
from harness.methods.policies.rewards import RewardScheme
from harness.methods.step import LabelledRows


class Player:
    """The online mode changes the pipeline that it is given, so that mode has to be played last."""

    def __init__(self, pipeline: Pipeline, mode: StreamMode, rewards: RewardScheme) -> None:
        self.pipeline = pipeline
        self.mode = mode
        self._rewards = rewards
        self._new_rows: list[LabelledRows] = []
        self._new_amounts: list[pd.Series] = []

    def priorities(self, features: Rows, amounts: pd.Series) -> Floats:
        """Above zero for a row that it wants reviewed. The highest are reviewed first."""
        if self.mode == "online":
            return self.pipeline.explore(features)
        scores = self.pipeline.score_features(features)
        if self.pipeline.method.decides:
            return scores
        return self._rewards.gain(self.pipeline.probabilities(scores), amounts.to_numpy())

    def receive(self, feedback: Feedback, amounts: pd.Series) -> None:
        if self.mode == "online":
            self.pipeline.update(feedback, amounts)
        else:
            self._new_rows.append(LabelledRows(feedback.rows, feedback.labels))
            self._new_amounts.append(amounts)

    def refit(self) -> None:
        if self._new_rows:
            new_rows = LabelledRows.concatenate(self._new_rows)
            self.pipeline = self.pipeline.refitted(new_rows, pd.concat(self._new_amounts))
            self._new_rows = []
            self._new_amounts = []
