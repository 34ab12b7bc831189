"""Which rows a cell is trained, validated and tested on."""

from dataclasses import dataclass

import numpy as np

from harness.data.split import FEW_VALIDATION_FRAUDS, Split, Subset
from harness.data.table import RowIds
from harness.running.dataset import Dataset
from harness.running.grid import Cell

SLOW_TEST_ROWS = 1000


@dataclass(frozen=True)
class CellRows:
    dataset: Dataset
    cell: Cell

    def training(self) -> RowIds:
        cell = self.cell
        if cell.shots != "all":
            return self._split.train.shots(cell.shots, cell.seed)
        sample = self._split.train.sample(cell.train_rows)
        if cell.method.has_slow_view:
            # In the split's order, the first half of a sample is the sample of half its size.
            return sample.in_order()
        return sample.rows()

    def validation(self) -> RowIds:
        return self._split.validation.sample(self.cell.method.max_validation_rows).rows()

    def test(self) -> RowIds:
        """The test rows in the cell's own fold."""
        rows = self.test_sample().rows()
        if len(self.dataset.folds) == 1:
            return rows
        return np.intersect1d(rows, self._split.test.rows())

    def test_sample(self) -> Subset:
        """The test rows of all folds."""
        default = SLOW_TEST_ROWS if self.cell.method.is_slow else None
        return self.dataset.test.sample(self.cell.given_test_rows or default or "all")

    @property
    def has_few_validation_frauds(self) -> bool:
        return len(self._split.validation.fraud) < FEW_VALIDATION_FRAUDS

    @property
    def needs_inner_folds(self) -> bool:
        """Whether out-of-fold scores can make up for a validation set too small to calibrate on."""
        can_cross_fit = self.cell.shots == "all" and self.cell.method.can_cross_fit
        return can_cross_fit and self.has_few_validation_frauds

    def sampling_note(self) -> str:
        """Empty, unless a cell at `all` gets fewer rows than the user would expect."""
        if self.cell.shots != "all" or self.cell.given_train_rows:
            return ""
        train = self._split.train
        sample = train.sample(self.cell.train_rows)
        if len(sample) == len(train):
            return ""
        if len(self.dataset.folds) > 1:
            return f"trained on at most {len(sample):,} rows in each fold"
        return f"trained on {len(sample):,} rows ({len(sample.fraud):,} frauds) of {len(train):,}"

    def shot_shortage(self) -> str:
        """Why the table is too small for one of the default shot counts, if it is."""
        shots = self.cell.shots
        if shots == "all" or not self.cell.has_default_shots:
            return ""
        shortages = (fold.split.train.shortage(shots) for fold in self.dataset.folds)
        return next(filter(None, shortages), "")

    @property
    def _split(self) -> Split:
        return self.dataset.folds[self.cell.fold].split
