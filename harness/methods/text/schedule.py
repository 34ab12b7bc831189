"""The settings of a fine-tune, and which rows each of its steps takes."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from harness.data.table import Labels, Positions
from harness.files import Strict

_GROUPS_SORTED_TOGETHER = 32


class Schedule(Strict):
    epochs: int | None = Field(default=None, ge=1)  # by default, enough for `fewest_steps`
    fewest_steps: int = Field(default=32, ge=1)
    batch_size: int = Field(default=16, ge=2, multiple_of=2)
    learning_rate: float = Field(default=1e-4, gt=0)
    weight_decay: float = Field(default=0.01, ge=0)
    loss: Literal["weighted", "focal"] = "weighted"
    focal_gamma: float = Field(default=2.0, ge=0)
    stop_on: Literal["average_precision", "f2"] = "average_precision"
    patience: int = Field(default=2, ge=1)
    resample: Literal["under", "over", "none"] = "under"
    ratio: float = Field(default=10.0, ge=1)  # the most rows of one class for each of the other

    def draw(self, labels: Labels, random: np.random.Generator) -> Positions:
        """One epoch's rows. Undersampling takes other rows of the larger class each time."""
        few, many = sorted((np.flatnonzero(labels == label) for label in (1, 0)), key=len)
        if self.resample == "under":
            many = random.permutation(many)[: round(self.ratio * len(few))]
        elif self.resample == "over":
            few = np.resize(random.permutation(few), max(len(few), round(len(many) / self.ratio)))
        return random.permutation(np.concatenate([few, many]))

    def steps(
        self, rows: Positions, lengths: NDArray[np.int64], random: np.random.Generator
    ) -> list[list[Positions]]:
        """Each step is two half-batches, each of like length.

        Length often goes with the label, so a whole batch of one length would be of one class.
        """
        half = self.batch_size // 2
        span = half * _GROUPS_SORTED_TOGETHER
        pools = np.split(rows, range(span, len(rows), span))
        ordered = np.concatenate([pool[np.argsort(lengths[pool], kind="stable")] for pool in pools])
        groups = np.split(ordered, range(half, len(ordered), half))
        shuffled = [groups[at] for at in random.permutation(len(groups))]
        return [shuffled[at : at + 2] for at in range(0, len(shuffled), 2)]

    def extent(self, labels: Labels, validated: bool) -> tuple[int, int]:
        """The number of epochs, and of steps in each."""
        steps = -(-len(self.draw(labels, np.random.default_rng(0))) // self.batch_size)
        return self.epochs or max(1 + validated, -(-self.fewest_steps // steps)), steps
