"""What happens in a stream: which rows come in each period, and how the fraud changes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.config.studies import StreamSettings
from harness.data.history import Floats
from harness.data.split import Subset, assign_periods
from harness.data.table import Rows
from harness.methods.policies.rewards import RewardScheme
from harness.prompts.selection import Neighbours
from harness.running.dataset import Dataset

_DONORS = 20_000
_MODELS = 200  # test frauds that injected ones resemble
_NICHE = 0.01  # of the legitimate rows


@dataclass(frozen=True)
class Batch:
    rows: Rows
    facts: pd.DataFrame  # label, weight, amount, synthetic and more, which no policy is handed


class Stream:
    """One seed's periods. Every policy meets the same rows, unless an adversary answers it."""

    def __init__(self, dataset: Dataset, test: Subset, settings: StreamSettings, seed: int) -> None:
        self.dataset, self.settings, self.seed = dataset, settings, seed
        rows, sizes = test.rows(), (len(test.legitimate), len(test.fraud))
        period = assign_periods(dataset.table.times()[rows], settings.periods)
        self._rows = [rows[period == number] for number in range(period.max() + 1)]
        self.periods = len(self._rows)
        self.drift_begins = int(settings.drift_at * self.periods)
        self.rewards = RewardScheme(dataset.task.rewards, settings.review_cost)
        self._known_amounts = dataset.amounts if settings.review_cost else None
        self.weights = dataset.record.weights(sizes)
        if settings.inject:
            self._frauds = frauds = dataset.table.features.iloc[test.fraud[:_MODELS]]
            around = Neighbours(frauds, np.ones(len(frauds), np.int8))
            self._nearest = np.array(
                [
                    around.distances(frauds[at : at + 1]).argsort()[:2][-1]
                    for at in range(len(frauds))
                ]
            )
        donors = dataset.table.features.iloc[dataset.split.train.legitimate[:_DONORS]]
        self._whole = [k for k in donors.select_dtypes("float") if not (donors[k] % 1 > 0).any()]
        if settings.drift in ("sudden", "gradual"):
            centre = donors.iloc[np.random.default_rng(seed).integers(len(donors), size=1)]
            distances = Neighbours(donors, np.zeros(len(donors), np.int8)).distances(centre)
            nearest = np.argsort(distances, kind="stable")
            self._niche = donors.iloc[nearest[: max(5, int(_NICHE * len(donors)))]]

    def batch(self, period: int, last: tuple[Batch, NDArray[np.bool_]] | None) -> Batch:
        """`last` is the latest period that had a fraud, and which of its rows were flagged."""
        table, settings = self.dataset.table, self.settings
        random = np.random.default_rng([self.seed, period])
        real = self._rows[period]
        rows, labels = table.features.iloc[real], table.labels[real]
        sources = real  # of each row's accounts, and of its amount where that is not a feature
        if count := settings.inject:
            drawn = random.integers(len(self._frauds), size=count)
            parents, nearest = self._frauds.iloc[drawn], self._frauds.iloc[self._nearest[drawn]]
            extra = self._blend(parents, nearest, random.random(count), random)
            extra.index = pd.RangeIndex(count) + len(table.labels) + period * count
            rows, sources = pd.concat([rows, extra]), np.append(real, parents.index)
            labels = np.append(labels, np.ones(count, np.int8))
        synthetic = np.arange(len(rows)) >= len(real)
        drifting = (labels == 1) & (random.random(len(rows)) < self._drifted_share(period))
        if drifting.any() and (moved := self._moved(int(drifting.sum()), last, random)) is not None:
            moved.index = rows.index[drifting]
            rows = pd.concat([rows[~drifting], moved]).loc[rows.index]
            synthetic |= drifting
        facts = {"label": labels, "weight": self.weights[labels], "synthetic": synthetic}
        # An injected row takes place when a real one of its period does.
        moments = np.random.default_rng([self.seed, period, 1]).choice(real, settings.inject)
        facts |= {"source": sources, "moment": np.append(real, moments)}
        amounts = self._amounts(rows, sources)
        # Shuffled, so that a row's place gives nothing away and breaks ties fairly.
        order = random.permutation(len(rows))
        return Batch(
            rows.iloc[order], pd.DataFrame(facts | {"amount": amounts}, rows.index).iloc[order]
        )

    def add_to_history(self, batch: Batch) -> None:
        """Have the history hold the batch's made-up rows, so that they are neighbours too."""
        history, made = self.dataset.folds[0].history, batch.facts["synthetic"].to_numpy()
        if made.any() and history.times is not None:
            facts = batch.facts[made]
            history.amend(
                batch.rows[made], history.times[facts["moment"]], history.accounts[facts["source"]]
            )

    def _drifted_share(self, period: int) -> float:
        if self.settings.drift == "none" or period < self.drift_begins:
            return 0
        gone = (period + 1 - self.drift_begins) / (self.periods - self.drift_begins)
        return gone if self.settings.drift == "gradual" else 1

    def _moved(
        self, count: int, last: tuple[Batch, NDArray[np.bool_]] | None, random: np.random.Generator
    ) -> Rows | None:
        if self.settings.drift != "adversary":
            first, second = (_drawn(self._niche, count, random) for _ in range(2))
            return self._blend(first, second, random.random(count), random)
        if last is None or last[1].all():
            return None
        batch, flagged = last
        # Of two earlier frauds it repeats one that passed, or else goes half way to a passed row.
        pairs = random.choice(np.flatnonzero(batch.facts["label"]), (2, count))
        parents = np.where(flagged[pairs[0]], pairs[1], pairs[0])
        targets = _drawn(batch.rows[~flagged], count, random)
        shares = np.where(flagged[parents], 0.5, 0.02)
        return self._blend(batch.rows.iloc[parents], targets, shares, random)

    def _blend(
        self, first: Rows, second: Rows, shares: Floats | float, random: np.random.Generator
    ) -> Rows:
        """Numbers move that share of the way, so sums between columns still hold.

        Categories, times and whole numbers are all taken from `second` with that chance.
        """
        first, second = first.reset_index(drop=True), second.reset_index(drop=True)
        swapped = random.random(len(first)) < shares
        blended = {key: first[key].mask(swapped, second[key]) for key in first}
        for key in first.select_dtypes("float").columns.difference(self._whole):
            blended[key] = (first[key] + shares * (second[key] - first[key])).fillna(blended[key])
        return pd.DataFrame(blended)

    def _amounts(self, rows: Rows, sources: NDArray[np.int64]) -> Floats:
        if self._known_amounts is None:
            return np.full(len(rows), np.nan)
        if (key := self.dataset.task.amount) in rows:
            return rows[key].abs().fillna(0).to_numpy(np.float64)
        return self._known_amounts.to_numpy(np.float64)[sources]


def _drawn(rows: Rows, count: int, random: np.random.Generator) -> Rows:
    return rows.iloc[random.integers(len(rows), size=count)]
