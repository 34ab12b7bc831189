"""Flagging only as many rows as the review budget allows."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from harness.config.budget import Budget
from harness.progress import logger


def flag_within_budget(parts: Iterator[pd.DataFrame], budget: Budget) -> Iterator[pd.DataFrame]:
    """Yield the predictions again, with only the highest scores flagged. Earlier rows win ties.

    No decision is known until every row is scored, so the parts wait on disk to save memory.
    """
    with tempfile.TemporaryDirectory() as folder:
        scores = []
        for number, part in enumerate(parts):
            part.to_pickle(Path(folder, str(number)))
            scores.append(part["score"].to_numpy())
        order = np.argsort(-np.concatenate(scores), kind="stable")
        reviews = int(budget.reviews(len(order)))
        if budget.size and len(order) and not reviews:
            logger.warning(
                f"A budget of {budget} is less than one review for these {len(order):,} rows, so"
                " no row is flagged. Give a number of reviews, as in --budget 1."
            )
        flagged = np.zeros(len(order), int)
        flagged[order[:reviews]] = 1
        for number in range(len(scores)):
            part = pd.read_pickle(Path(folder, str(number)))
            decisions = pd.Series(flagged[part["row"]], part.index, part["decision"].dtype)
            yield part.assign(decision=decisions.where(part["score"].notna().to_numpy()))
