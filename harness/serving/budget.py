"""Flagging as many rows as a team can review."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from harness.config.budget import Budget
from harness.progress import logger


def within_budget(parts: Iterator[pd.DataFrame], budget: Budget) -> Iterator[pd.DataFrame]:
    """The highest scores are flagged, the earlier of equals first. Lines wait on disk."""
    with tempfile.TemporaryDirectory() as folder:
        scores = []
        for at, part in enumerate(parts):
            part.to_pickle(Path(folder, str(at)))
            scores.append(part["score"].to_numpy())
        order = np.argsort(-np.concatenate(scores), kind="stable")
        count = int(budget.reviews(len(order)))
        if budget.size and len(order) and not count:
            logger.warning(
                f"A budget of {budget} is less than one of these {len(order):,}, so no row is"
                " flagged. Give a number of reviews, as in --budget 1."
            )
        flagged = np.zeros(len(order), int)
        flagged[order[:count]] = 1
        for at in range(len(scores)):
            part = pd.read_pickle(Path(folder, str(at)))
            yield part.assign(decision=flagged[part["row"]])
