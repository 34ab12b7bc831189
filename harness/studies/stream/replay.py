"""One policy's way through a stream's periods."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.config.budget import Budget
from harness.data.history import Floats
from harness.data.table import Rows
from harness.methods.policies.policy import Feedback
from harness.methods.policies.rewards import RewardScheme
from harness.studies.stream.scenario import Batch, Mode, Stream


def replay(
    stream: Stream, player: Any, see: Callable[[Batch], Rows], mode: Mode
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each period's weighted counts and reward, and each synthetic row with its decision."""
    outcomes, synthetic = [], []
    for period, (batch, flagged) in enumerate(_decisions(stream, player, see, mode), 1):
        outcomes.append({"period": period} | _outcome(batch, flagged, stream.tariff))
        made = batch.facts["synthetic"].to_numpy()
        about = {"period": period, "row": batch.rows.index[made], "synthetic": True}
        columns = stream.bench.mask.apply(batch.rows[made]).add_prefix("feature:")
        decided = pd.DataFrame(about | {"decision": flagged[made].astype(int)}, columns.index)
        synthetic.append(decided.join(columns))
    return pd.DataFrame(outcomes), pd.concat(synthetic, ignore_index=True)


def _decisions(
    stream: Stream, player: Any, see: Callable[[Batch], Rows], mode: Mode
) -> Iterator[tuple[Batch, NDArray[np.bool_]]]:
    scenario, last = stream.scenario, None
    waiting: deque[tuple[Feedback, pd.Series]] = deque()
    for period in range(stream.periods):
        if len(waiting) > scenario.delay and len((due := waiting.popleft())[0].labels):
            player.receive(*due)
        if mode == "refit" and period % scenario.refit_every == 0:
            player.refit()
        batch = stream.batch(period, last)
        rows, facts = see(batch), batch.facts
        weights = facts["weight"].to_numpy()
        flagged = _reviewed(player.priorities(rows, facts["amount"]), weights, scenario.budget)
        yield batch, flagged
        last = (batch, flagged) if facts["label"].any() else last
        if mode != "frozen":
            told = flagged | (scenario.labels == "all")
            labels = facts["label"].to_numpy()[told]
            feedback = Feedback(rows[told], labels, flagged[told], (weights / weights.mean())[told])
            waiting.append((feedback, facts["amount"][told]))


def _reviewed(priorities: Floats, weights: Floats, budget: Budget | None) -> NDArray[np.bool_]:
    """A sampled row uses up the reviews of all the rows that it stands for."""
    flagged = priorities > 0
    if budget:
        order = np.argsort(-priorities, kind="stable")
        flagged[order[weights[order].cumsum() > budget.reviews(weights.sum()) + 1e-9]] = False
    return flagged


def _outcome(batch: Batch, flagged: NDArray[np.bool_], tariff: RewardScheme) -> dict[str, Any]:
    labels, weights, amounts = (
        batch.facts[name].to_numpy() for name in ("label", "weight", "amount")
    )
    counts = np.bincount(2 * labels + flagged, weights, minlength=4)
    paid = tariff.payoffs(labels, amounts)[np.arange(len(labels)), flagged.astype(int)]
    return dict(zip(("passed", "false_alarm", "missed", "caught"), counts, strict=True)) | {
        "total_reward": float(weights @ paid),
        "synthetic_rows": int(batch.facts["synthetic"].sum()),
    }
