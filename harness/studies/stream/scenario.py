"""A stream's data: the rows of each period, with injected frauds and simulated concept drift."""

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

_MAX_REFERENCE_ROWS = 20_000  # The number of legitimate training rows that drift may imitate.
_MAX_PARENT_FRAUDS = 200  # The number of test frauds that injected ones are interpolated from.
_CLUSTER_SHARE = 0.01  # Drifted frauds imitate a cluster with this share of the reference rows.


@dataclass(frozen=True)
class Batch:
    """The rows of one period."""

    rows: Rows
    # This is hidden from the policies. Its columns are label, weight, synthetic and amount, and
    # the ids of the real rows that give each row its accounts (source_row) and time (time_row).
    facts: pd.DataFrame


_Decisions = tuple[Batch, NDArray[np.bool_]]  # A batch, and which of its rows were flagged.


class Stream:
    """The periods for one seed. All policies get the same rows, unless the drift is adversarial."""

    def __init__(self, dataset: Dataset, test: Subset, settings: StreamSettings, seed: int) -> None:
        self.dataset = dataset
        self.settings = settings
        self.seed = seed
        ids = test.rows()
        periods = assign_periods(dataset.table.times()[ids], settings.periods)
        self._ids_by_period = [ids[periods == period] for period in range(periods.max() + 1)]
        self.periods = len(self._ids_by_period)
        self.drift_begins = int(settings.drift_at * self.periods)
        self.rewards = RewardScheme(dataset.task.rewards, settings.review_cost)
        self._known_amounts = dataset.amounts if settings.review_cost else None
        self.weights = dataset.record.weights((len(test.legitimate), len(test.fraud)))

        features = dataset.table.features
        if settings.inject:
            self._parent_frauds = features.iloc[test.fraud[:_MAX_PARENT_FRAUDS]]
            self._nearest_frauds = _nearest_other_rows(self._parent_frauds)
        reference = features.iloc[dataset.split.train.legitimate[:_MAX_REFERENCE_ROWS]]
        self._integer_columns = [
            column
            for column in reference.select_dtypes("float")
            if not (reference[column] % 1 > 0).any()
        ]
        if settings.drift in ("sudden", "gradual"):
            self._drift_cluster = _random_cluster(reference, seed)

    def batch(self, period: int, previous: _Decisions | None) -> Batch:
        """Return a period's rows, with injected and drifted frauds.

        `previous` is the latest batch that had a fraud, and which of its rows were flagged.
        """
        table = self.dataset.table
        inject_count = self.settings.inject
        random = np.random.default_rng([self.seed, period])
        real_ids = self._ids_by_period[period]
        rows = table.features.iloc[real_ids]
        labels = table.labels[real_ids]
        # A row's source gives it its accounts, and its amount if that is not a feature.
        source_ids = real_ids
        if inject_count:
            positions = random.integers(len(self._parent_frauds), size=inject_count)
            parents = self._parent_frauds.iloc[positions]
            nearest = self._parent_frauds.iloc[self._nearest_frauds[positions]]
            injected = self._interpolate(parents, nearest, random.random(inject_count), random)
            injected.index = pd.RangeIndex(inject_count) + len(table.labels) + period * inject_count
            rows = pd.concat([rows, injected])
            labels = np.append(labels, np.ones(inject_count, np.int8))
            source_ids = np.append(real_ids, parents.index)

        is_synthetic = np.arange(len(rows)) >= len(real_ids)
        drifts = (labels == 1) & (random.random(len(rows)) < self._drift_probability(period))
        if drifts.any():
            drifted = self._drifted_frauds(int(drifts.sum()), previous, random)
            if drifted is not None:
                drifted.index = rows.index[drifts]
                rows = pd.concat([rows[~drifts], drifted]).loc[rows.index]
                is_synthetic |= drifts

        # An injected row gets the time of a random real row of its period.
        time_ids = np.random.default_rng([self.seed, period, 1]).choice(real_ids, inject_count)
        facts = {
            "label": labels,
            "weight": self.weights[labels],
            "synthetic": is_synthetic,
            "source_row": source_ids,
            "time_row": np.append(real_ids, time_ids),
            "amount": self._amounts(rows, source_ids),
        }
        # Shuffling keeps a row's position from leaking its label, and breaks ties fairly.
        order = random.permutation(len(rows))
        return Batch(rows.iloc[order], pd.DataFrame(facts, rows.index).iloc[order])

    def add_to_history(self, batch: Batch) -> None:
        """Add the batch's synthetic rows to the history, so that they can be graph neighbours."""
        history = self.dataset.folds[0].history
        is_synthetic = batch.facts["synthetic"].to_numpy()
        if is_synthetic.any() and history.times is not None:
            facts = batch.facts[is_synthetic]
            times = history.times[facts["time_row"]]
            accounts = history.accounts[facts["source_row"]]
            history.amend(batch.rows[is_synthetic], times, accounts)

    def _drift_probability(self, period: int) -> float:
        if self.settings.drift == "none" or period < self.drift_begins:
            return 0
        if self.settings.drift == "gradual":
            return (period + 1 - self.drift_begins) / (self.periods - self.drift_begins)
        return 1

    def _drifted_frauds(
        self, count: int, previous: _Decisions | None, random: np.random.Generator
    ) -> Rows | None:
        """Return frauds with the new pattern, or None if the adversary has nothing to imitate."""
        if self.settings.drift != "adversary":
            first = _sample_rows(self._drift_cluster, count, random)
            second = _sample_rows(self._drift_cluster, count, random)
            return self._interpolate(first, second, random.random(count), random)
        if previous is None:
            return None
        batch, flagged = previous
        if flagged.all():
            return None
        # The adversary draws two earlier frauds, and nearly repeats one that was passed. If both
        # were flagged, it moves one of them half way towards a row that was passed.
        pairs = random.choice(np.flatnonzero(batch.facts["label"]), (2, count))
        parents = np.where(flagged[pairs[0]], pairs[1], pairs[0])
        targets = _sample_rows(batch.rows[~flagged], count, random)
        fractions = np.where(flagged[parents], 0.5, 0.02)
        return self._interpolate(batch.rows.iloc[parents], targets, fractions, random)

    def _interpolate(
        self, first: Rows, second: Rows, fractions: Floats | float, random: np.random.Generator
    ) -> Rows:
        """Move each row of `first` a fraction of the way to its row in `second`.

        Continuous columns are interpolated, which keeps linear relations between them. Categories,
        times and integers all come from `second` with that probability, and otherwise from `first`.
        """
        first = first.reset_index(drop=True)
        second = second.reset_index(drop=True)
        takes_second = random.random(len(first)) < fractions
        columns = {name: first[name].mask(takes_second, second[name]) for name in first}
        for name in first.select_dtypes("float").columns.difference(self._integer_columns):
            interpolated = first[name] + fractions * (second[name] - first[name])
            columns[name] = interpolated.fillna(columns[name])
        return pd.DataFrame(columns)

    def _amounts(self, rows: Rows, source_ids: NDArray[np.int64]) -> Floats:
        if self._known_amounts is None:
            return np.full(len(rows), np.nan)
        amount_column = self.dataset.task.amount
        if amount_column in rows:
            return rows[amount_column].abs().fillna(0).to_numpy(np.float64)
        return self._known_amounts.to_numpy(np.float64)[source_ids]


def _nearest_other_rows(rows: Rows) -> NDArray[np.intp]:
    """Return the position of each row's nearest neighbour, or of itself if it is the only row."""
    search = Neighbours(rows, np.ones(len(rows), np.int8))
    nearest = []
    for position in range(len(rows)):
        two_nearest = search.distances(rows[position : position + 1]).argsort()[:2]
        nearest.append(two_nearest[-1])
    return np.array(nearest)


def _random_cluster(rows: Rows, seed: int) -> Rows:
    """Return the rows that are nearest to one random row."""
    centre = _sample_rows(rows, 1, np.random.default_rng(seed))
    distances = Neighbours(rows, np.zeros(len(rows), np.int8)).distances(centre)
    size = max(5, int(_CLUSTER_SHARE * len(rows)))
    return rows.iloc[np.argsort(distances, kind="stable")[:size]]


def _sample_rows(rows: Rows, count: int, random: np.random.Generator) -> Rows:
    return rows.iloc[random.integers(len(rows), size=count)]
