"""Out-of-fold values for features that learn from labels, so that no row sees its own."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.history import Floats
from harness.data.split import assign_periods

_FOLDS = 5
_PERIODS = 10


class InnerSplit(NamedTuple):
    """The rows in `held_out` get their values from the labels of those in `known`."""

    known: NDArray[np.bool_]
    held_out: NDArray[np.bool_]


def inner_splits(units: Floats, *, by_time: bool) -> list[InnerSplit]:
    """Split rows so that each is held out once, together with all rows of its unit.

    By time, a period knows only the earlier ones. Test rows do not know the labels of the minutes
    before them either, so going row by row would make the feature look better than it will be.
    """
    if by_time:
        periods = assign_periods(units, _PERIODS)
        return [InnerSplit(periods < period, periods == period) for period in np.unique(periods)]
    # The folds ignore the labels. Otherwise a row's fold could reveal its own.
    groups = pd.factorize(units, sort=True)[0]
    folds = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _FOLDS
    return [InnerSplit(folds != fold, folds == fold) for fold in np.unique(folds)]
