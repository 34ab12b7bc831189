"""One method's way through a stream's periods."""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.config.budget import Budget
from harness.data.history import Floats
from harness.methods.policies.policy import Feedback
from harness.methods.policies.rewards import RewardScheme
from harness.studies.stream.player import Player
from harness.studies.stream.scenario import Batch, Stream


class Replay(NamedTuple):
    outcomes: pd.DataFrame  # Each period's weighted counts and reward.
    synthetic: pd.DataFrame  # Each synthetic row, with its decision.


def replay(stream: Stream, player: Player) -> Replay:
    outcomes = []
    synthetic = []
    try:
        for period, (batch, flagged) in enumerate(_decisions(stream, player), 1):
            outcomes.append({"period": period} | _outcome(batch, flagged, stream.rewards))
            is_synthetic = batch.facts["synthetic"].to_numpy()
            rows = stream.dataset.mask.apply(batch.rows[is_synthetic]).add_prefix("feature:")
            decisions = flagged[is_synthetic].astype(int)
            columns = {
                "period": period,
                "row": rows.index,
                "synthetic": True,
                "decision": decisions,
            }
            synthetic.append(pd.DataFrame(columns, rows.index).join(rows))
    finally:
        if player.pipeline.method.needs_history:
            stream.dataset.folds[0].history.restore()
    return Replay(pd.DataFrame(outcomes), pd.concat(synthetic, ignore_index=True))


def _decisions(stream: Stream, player: Player) -> Iterator[tuple[Batch, NDArray[np.bool_]]]:
    settings = stream.settings
    method = player.pipeline.method
    latest_with_fraud = None
    delayed: deque[tuple[Feedback, pd.Series]] = deque()
    for period in range(stream.periods):
        if len(delayed) > settings.delay:
            feedback, amounts = delayed.popleft()
            if len(feedback.labels):
                player.receive(feedback, amounts)
        if player.mode == "refit" and period % settings.refit_every == 0:
            player.refit()

        batch = stream.batch(period, latest_with_fraud)
        if method.needs_history:
            stream.add_to_history(batch)
        features = player.pipeline.transform(method.select(batch.rows, stream.dataset.table.scores))
        facts = batch.facts
        weights = facts["weight"].to_numpy()
        flagged = _reviewed(player.priorities(features, facts["amount"]), weights, settings.budget)
        yield batch, flagged

        if facts["label"].any():
            latest_with_fraud = batch, flagged
        if player.mode != "frozen":
            known = flagged | (settings.labels == "all")
            labels = facts["label"].to_numpy()[known]
            relative_weights = weights / weights.mean()
            feedback = Feedback(features[known], labels, flagged[known], relative_weights[known])
            delayed.append((feedback, facts["amount"][known]))


def _reviewed(priorities: Floats, weights: Floats, budget: Budget | None) -> NDArray[np.bool_]:
    """A sampled row uses up the reviews of all the rows that it stands for."""
    flagged = priorities > 0
    if budget:
        order = np.argsort(-priorities, kind="stable")
        is_over_budget = weights[order].cumsum() > budget.reviews(weights.sum()) + 1e-9
        flagged[order[is_over_budget]] = False
    return flagged


def _outcome(batch: Batch, flagged: NDArray[np.bool_], rewards: RewardScheme) -> dict[str, Any]:
    labels = batch.facts["label"].to_numpy()
    weights = batch.facts["weight"].to_numpy()
    counts = np.bincount(2 * labels + flagged, weights, minlength=4)
    payoffs = rewards.payoffs(labels, batch.facts["amount"].to_numpy())
    paid = payoffs[np.arange(len(labels)), flagged.astype(int)]
    return dict(zip(("passed", "false_alarm", "missed", "caught"), counts, strict=True)) | {
        "total_reward": float(weights @ paid),
        "synthetic_rows": int(batch.facts["synthetic"].sum()),
    }
