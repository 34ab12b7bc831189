"""Runs each bandit policy on the segments, and summarises the results."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.config.experiment import Experiment
from harness.config.studies import REGRET_POINTS, BanditSettings
from harness.data.history import Floats
from harness.data.split import assign_periods
from harness.data.table import RowIds, Table
from harness.errors import InputError
from harness.evaluation.dependence import Clusters
from harness.evaluation.intervals import TAIL, binomial_bounds
from harness.progress import logger
from harness.running.dataset import Dataset
from harness.running.folder import record_personal_columns
from harness.studies.bandit.segments import segment_by_category, segment_by_score, segment_by_tree

if TYPE_CHECKING:
    from harness.studies.bandit.policies import Arms, Simulations

_QUARTERS = 4


@dataclass(frozen=True)
class BanditResults:
    """The tables that `harness bandit` prints and saves."""

    summary: pd.DataFrame  # It has a row for each policy and scale.
    arms: pd.DataFrame  # It has a row for each arm, starting with the best.
    rewards: pd.DataFrame  # It has pulls and reward by policy, scale, arm and quarter of the run.
    regret: pd.DataFrame  # It has the cumulative regret curves.
    basis: str  # This describes the data and the simulations in a few sentences.
    out: Path


def run_bandit(experiment: Experiment, settings: BanditSettings) -> BanditResults:
    dataset, rows = segment(experiment, settings)
    periods = np.zeros(len(rows), np.intp)
    if settings.periods > 1:
        periods = assign_periods(dataset.table.times()[rows.index], settings.periods)
    period_count = int(periods.max()) + 1
    rows = with_rewards(rows).assign(period=periods)
    if not rows["reward"].any():
        raise InputError("No fraud among these rows has an amount, so every reward would be zero.")
    from harness.studies.bandit.policies import POLICIES, play

    arms = reward_distributions(rows)
    arm_names = rows["arm"].cat.categories
    memory = settings.memory or max(2, settings.rounds // max(2, period_count))
    scales = settings.scale or [float(rows["reward"].max()), 1.0]
    policies = settings.policy or (POLICIES if period_count > 1 else POLICIES[:2])
    summary = []
    rewards = []
    curves = []
    for scale in dict.fromkeys(scales):
        for policy in dict.fromkeys(policies):
            # A short run compiles the loop first, so that compilation is not timed.
            play(arms, policy, scale, REGRET_POINTS, 1, REGRET_POINTS, memory)
            start_time = time.perf_counter()
            simulations = play(
                arms, policy, scale, settings.rounds, settings.runs, REGRET_POINTS, memory
            )
            seconds = time.perf_counter() - start_time

            keys = {"policy": policy, "scale": scale}
            curve = _regret_curve(simulations, settings)
            curves.append(pd.DataFrame(keys | curve))
            totals = {
                "regret": curve["regret"][-1],
                "regret_error": curve["regret_error"][-1],
                "best_arm_share": simulations.best_pulls.sum(1).mean() / settings.rounds,
                "reward": simulations.reward.sum((1, 2)).mean(),
                "seconds": seconds,
            }
            summary.append(keys | totals)
            by_quarter = _totals_by_quarter(simulations, arm_names)
            rewards.append(by_quarter.assign(policy=policy, scale=scale))

    fraud_rate = np.average(rows["label"], weights=rows["weight"])
    replay_clause = f", replayed in {period_count} periods" if period_count > 1 else ""
    basis = (
        f"{dataset.task.name} at a fraud rate of {100 * fraud_rate:.3g}%, on {len(rows):,} rows"
        f" ({rows['label'].sum():,} frauds). {arms.present.any(0).sum()} of {len(arm_names)} arms"
        f" have rows. Means of {settings.runs} runs of {settings.rounds:,} rounds{replay_clause}."
    )
    all_rewards = pd.concat(rewards, ignore_index=True)
    return BanditResults(
        summary=pd.DataFrame(summary),
        arms=_describe_arms(rows, fraud_rate, dataset.table),
        rewards=all_rewards[["policy", "scale", "arm", "quarter", "pulls", "reward"]],
        regret=pd.concat(curves, ignore_index=True),
        basis=basis,
        out=dataset.store.folder / "bandit",
    )


def segment(experiment: Experiment, settings: BanditSettings) -> tuple[Dataset, pd.DataFrame]:
    """Load the dataset, and return it with each row's arm, label, weight and amount."""
    if settings.arms_are_scores:
        return segment_by_score(experiment, settings.arms, settings.quantiles or 10)
    dataset = Dataset(experiment, "single")
    record_personal_columns(dataset)
    for note in dataset.table.notes:
        logger.info(note)
    if settings.arms == "tree":
        return dataset, segment_by_tree(dataset, settings.leaves)
    return dataset, segment_by_category(dataset, settings.category, settings.quantiles or 4)


def with_rewards(rows: pd.DataFrame) -> pd.DataFrame:
    """Add a `reward` column: a fraud's amount divided by its arm's mean amount, and otherwise 0."""
    weighted = rows.assign(money=rows["amount"] * rows["weight"])
    arm_totals = weighted.groupby("arm")[["money", "weight"]].transform("sum")
    rewards = rows["label"] * rows["amount"] * arm_totals["weight"] / arm_totals["money"]
    return rows.assign(reward=rewards.fillna(0))


def reward_distributions(rows: pd.DataFrame) -> Arms:
    """Summarise the rows as a reward distribution for each period and arm."""
    from harness.studies.bandit.policies import Arms

    period_count = rows["period"].max() + 1
    arm_count = len(rows["arm"].cat.categories)
    groups = rows["period"].to_numpy() * arm_count + rows["arm"].cat.codes.to_numpy()
    labels = rows["label"].to_numpy()
    weights = rows["weight"].to_numpy()
    rewards = rows["reward"].to_numpy()

    def sum_by_group(values: Floats) -> NDArray[Any]:
        sums = np.bincount(groups, values, period_count * arm_count)
        return sums.reshape(period_count, arm_count)

    total_weights = sum_by_group(weights)
    inverse_weights = 1 / np.where(total_weights > 0, total_weights, 1)
    fraud_counts = sum_by_group(labels).astype(np.int64)
    # All frauds have the same weight, so a pull can choose uniformly among an arm's frauds.
    is_fraud = labels == 1
    fraud_order = np.argsort(groups[is_fraud], kind="stable")
    return Arms(
        present=total_weights > 0,
        fraud_rate=sum_by_group(weights * labels) * inverse_weights,
        mean=sum_by_group(weights * rewards) * inverse_weights,
        first=fraud_counts.cumsum().reshape(fraud_counts.shape) - fraud_counts,
        frauds=fraud_counts,
        rewards=rewards[is_fraud][fraud_order],
    )


def _regret_curve(simulations: Simulations, settings: BanditSettings) -> dict[str, NDArray[Any]]:
    """Return the cumulative regret's mean and standard error over the runs."""
    regret = simulations.regret.cumsum(1)
    return {
        "round": np.arange(1, REGRET_POINTS + 1) * settings.rounds // REGRET_POINTS,
        "regret": regret.mean(0),
        "regret_error": regret.std(0, ddof=1) / np.sqrt(settings.runs),
    }


def _totals_by_quarter(simulations: Simulations, arm_names: pd.Index) -> pd.DataFrame:
    """Return each arm's mean pulls and reward in each quarter of the rounds."""
    quarters = range(1, _QUARTERS + 1)
    index = pd.MultiIndex.from_product([quarters, arm_names], names=["quarter", "arm"])
    totals = {
        name: values.mean(0).reshape(_QUARTERS, -1, len(arm_names)).sum(1).ravel()
        for name, values in (("pulls", simulations.pulls), ("reward", simulations.reward))
    }
    return pd.DataFrame(totals, index).reset_index()


def _fraud_share_lower_bound(rows: RowIds, table: Table, arm_count: int) -> float:
    """Return a Bonferroni-corrected lower confidence bound that allows for dependent rows."""
    labels = table.labels[rows].astype(np.float64)[None]
    if not labels.any():
        return 0
    size = Clusters(labels, table.dependent_groups(rows)).effective_size(labels)
    lower_bounds = binomial_bounds([labels.mean() * size], size, TAIL / arm_count)[0]
    return float(lower_bounds[0])


def _describe_arms(rows: pd.DataFrame, overall_rate: float, table: Table) -> pd.DataFrame:
    """Describe each arm. It is worth investigating if its lower bound exceeds the overall rate."""
    arms = reward_distributions(rows.assign(period=0))
    names = rows["arm"].cat.categories
    sizes = np.bincount(rows["arm"].cat.codes, minlength=len(names))
    positions_by_arm = rows.groupby("arm").indices
    lower_shares = np.zeros(len(names))
    for name, positions in positions_by_arm.items():
        ids = rows.index.to_numpy()[positions]
        bound = _fraud_share_lower_bound(ids, table, len(positions_by_arm))
        lower_shares[names.get_loc(name)] = bound
    # The bounds are on unweighted shares of rows, so the class weights are applied here.
    legitimate_weight, fraud_weight = rows.groupby("label")["weight"].first()
    weighted_frauds = lower_shares * fraud_weight
    lower_rates = weighted_frauds / (weighted_frauds + (1 - lower_shares) * legitimate_weight)
    description = pd.DataFrame(
        {
            "arm": names,
            "rows": sizes,
            "frauds": arms.frauds[0],
            "fraud_rate": np.where(sizes, arms.fraud_rate[0], np.nan),
            "fraud_rate_low": np.where(sizes, lower_rates, np.nan),
            "mean_reward": np.where(sizes, arms.mean[0], np.nan),
            "investigate": lower_rates > overall_rate,
        }
    )
    return description.sort_values(["mean_reward", "frauds"], ascending=False, ignore_index=True)
