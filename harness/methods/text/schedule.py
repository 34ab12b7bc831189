"""The hyperparameters of fine-tuning, and the rows that each training step gets."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from harness.data.table import Labels, Positions
from harness.files import Strict

_GROUPS_SORTED_TOGETHER = 32

BATCH_SIZE_DESCRIPTION = "Each training step uses this many rows. It must be even."
FEWEST_STEPS_DESCRIPTION = "Unless epochs is set, enough epochs are planned for this many steps."


class Schedule(Strict):
    """The hyperparameters that all fine-tuned models share."""

    epochs: int | None = Field(
        default=None,
        ge=1,
        description="Fine-tuning runs for at most this many epochs. By default, there are enough"
        " for fewest_steps, and at least 2 if there is a validation set.",
    )
    fewest_steps: int = Field(default=32, ge=1, description=FEWEST_STEPS_DESCRIPTION)
    batch_size: int = Field(default=16, ge=2, multiple_of=2, description=BATCH_SIZE_DESCRIPTION)
    learning_rate: float = Field(
        default=1e-4,
        gt=0,
        description="AdamW's learning rate warms up to this peak, then decays linearly. The pooling"
        " layer and the head use 20 times this rate.",
    )
    weight_decay: float = Field(
        default=0.01, ge=0, description="AdamW applies this weight decay to weight matrices."
    )
    loss: Literal["weighted", "focal"] = Field(
        default="weighted",
        description="The loss is cross-entropy or focal loss, both with balanced class weights.",
    )
    focal_gamma: float = Field(
        default=2.0,
        ge=0,
        description="With loss=focal, a higher exponent gives easy rows less weight.",
    )
    stop_on: Literal["average_precision", "f2"] = Field(
        default="average_precision",
        description="Early stopping keeps the best epoch by this validation metric.",
    )
    patience: int = Field(
        default=2,
        ge=1,
        description="Fine-tuning stops when the validation metric has been below its best for this"
        " many epochs.",
    )
    resample: Literal["under", "over", "none"] = Field(
        default="under",
        description="Each epoch undersamples the majority class, oversamples the minority class, or"
        " does neither.",
    )
    ratio: float = Field(
        default=10.0,
        ge=1,
        description="Resampling leaves at most this many majority rows for each minority row.",
    )

    def sample_epoch(self, labels: Labels, random: np.random.Generator) -> Positions:
        """Return one epoch's rows, shuffled. Undersampling draws new majority rows each time."""
        classes = [np.flatnonzero(labels == label) for label in (1, 0)]
        minority, majority = sorted(classes, key=len)
        if self.resample == "under":
            majority = random.permutation(majority)[: round(self.ratio * len(minority))]
        elif self.resample == "over":
            size = max(len(minority), round(len(majority) / self.ratio))
            minority = np.resize(random.permutation(minority), size)
        return random.permutation(np.concatenate([minority, majority]))

    def split_into_steps(
        self, rows: Positions, lengths: NDArray[np.int64], random: np.random.Generator
    ) -> list[list[Positions]]:
        """Split an epoch's rows into steps of two half-batches, each with rows of similar length.

        Similar lengths save padding. But length often correlates with the label, so a whole batch
        of one length would hold only one class.
        """
        group_size = self.batch_size // 2
        pool_size = group_size * _GROUPS_SORTED_TOGETHER
        pools = np.split(rows, range(pool_size, len(rows), pool_size))
        ordered = np.concatenate([pool[np.argsort(lengths[pool], kind="stable")] for pool in pools])
        groups = np.split(ordered, range(group_size, len(ordered), group_size))
        shuffled = [groups[index] for index in random.permutation(len(groups))]
        return [shuffled[start : start + 2] for start in range(0, len(shuffled), 2)]

    def count_epochs_and_steps(self, labels: Labels, has_validation: bool) -> tuple[int, int]:
        """Return the number of epochs, and the number of steps in each."""
        rows_per_epoch = len(self.sample_epoch(labels, np.random.default_rng(0)))
        steps_per_epoch = math.ceil(rows_per_epoch / self.batch_size)
        min_epochs = 2 if has_validation else 1
        epochs = self.epochs or max(min_epochs, math.ceil(self.fewest_steps / steps_per_epoch))
        return epochs, steps_per_epoch
