"""Playing each policy on the arms, and what came of it."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from harness.config.experiment import Experiment
from harness.config.studies import REGRET_POINTS, BanditSettings
from harness.data.split import assign_periods
from harness.data.table import RowIds, Table
from harness.errors import InputError
from harness.evaluation.dependence import Clusters
from harness.evaluation.intervals import TAIL, binomial_bounds
from harness.progress import logger
from harness.running.dataset import Dataset
from harness.running.folder import record_personal_columns
from harness.studies.bandit.segments import by_category, by_score, by_tree

if TYPE_CHECKING:
    from harness.studies.bandit.policies import Arms

_QUARTERS = 4


@dataclass(frozen=True)
class BanditResults:
    summary: pd.DataFrame  # a line for each policy and scale
    arms: pd.DataFrame  # best first
    rewards: pd.DataFrame  # pulls and reward by policy, scale, arm and quarter of the rounds
    regret: pd.DataFrame  # the curves
    basis: str
    out: Path


def run_bandit(experiment: Experiment, settings: BanditSettings) -> BanditResults:
    dataset, rows = segment(experiment, settings)
    period = np.zeros(len(rows), np.intp)
    if settings.periods > 1:
        period = assign_periods(dataset.table.times()[rows.index], settings.periods)
    rows = with_rewards(rows).assign(period=period)
    if not rows["reward"].any():
        raise InputError("No fraud among these rows has an amount, so no arm would pay anything.")
    from harness.studies.bandit.policies import POLICIES, play

    arms, names = tabulate(rows), rows["arm"].cat.categories
    memory = settings.memory or settings.rounds // max(2, period.max() + 1)
    summary, rewards, curves = [], [], []
    for scale in dict.fromkeys(settings.scale or [float(rows["reward"].max()), 1.0]):
        for policy in dict.fromkeys(settings.policy or POLICIES[: 4 if period.any() else 2]):
            play(
                arms, policy, scale, REGRET_POINTS, 1, REGRET_POINTS, memory
            )  # compiling is not playing
            began = time.perf_counter()
            played = play(
                arms, policy, scale, settings.rounds, settings.runs, REGRET_POINTS, memory
            )
            seconds, line = time.perf_counter() - began, {"policy": policy, "scale": scale}
            regret = played.regret.cumsum(1)
            curve = {
                "round": np.arange(1, REGRET_POINTS + 1) * settings.rounds // REGRET_POINTS,
                "regret": regret.mean(0),
                "regret_error": regret.std(0, ddof=1) / np.sqrt(settings.runs),
            }
            curves.append(pd.DataFrame(line | curve))
            summary.append(
                line
                | {name: curve[name][-1] for name in ("regret", "regret_error")}
                | {"best_arm_share": played.best.sum(1).mean() / settings.rounds}
                | {"reward": played.reward.sum((1, 2)).mean(), "seconds": seconds}
            )
            places = pd.MultiIndex.from_product(
                [range(1, _QUARTERS + 1), names], names=["quarter", "arm"]
            )
            sums = {
                name: part.mean(0).reshape(_QUARTERS, -1, len(names)).sum(1).ravel()
                for name, part in (("pulls", played.pulls), ("reward", played.reward))
            }
            rewards.append(pd.DataFrame(line | sums, places).reset_index())
    rate = np.average(rows["label"], weights=rows["weight"])
    basis = (
        f"{dataset.task.name} at a fraud rate of {100 * rate:.3g}%, on {len(rows):,} rows"
        f" ({rows['label'].sum():,} frauds). {arms.present.any(0).sum()} of {len(names)} arms have"
        f" rows. Means of {settings.runs} runs of {settings.rounds:,} rounds"
        + (f", replayed in {period.max() + 1} periods." if period.any() else ".")
    )
    by_arm = pd.concat(rewards, ignore_index=True)
    return BanditResults(
        pd.DataFrame(summary),
        _describe_arms(rows, rate, dataset.table),
        by_arm[["policy", "scale", "arm", "quarter", "pulls", "reward"]],
        pd.concat(curves, ignore_index=True),
        basis,
        dataset.store.folder / "bandit",
    )


def segment(experiment: Experiment, settings: BanditSettings) -> tuple[Dataset, pd.DataFrame]:
    if settings.arms_are_scores:
        return by_score(experiment, settings.arms, settings.quantiles or 10)
    dataset = Dataset(experiment, "single")
    record_personal_columns(dataset)
    for note in dataset.table.notes:
        logger.info(note)
    if settings.arms == "tree":
        return dataset, by_tree(dataset, settings.leaves)
    return dataset, by_category(dataset, settings.category, settings.quantiles or 4)


def with_rewards(rows: pd.DataFrame) -> pd.DataFrame:
    """A fraud pays its amount over its arm's mean amount."""
    sums = rows.assign(money=rows["amount"] * rows["weight"]).groupby("arm")[["money", "weight"]]
    totals = sums.transform("sum")
    share = rows["label"] * rows["amount"] * totals["weight"] / totals["money"]
    return rows.assign(reward=share.fillna(0))


def tabulate(rows: pd.DataFrame) -> "Arms":
    from harness.studies.bandit.policies import Arms

    shape = rows["period"].max() + 1, len(rows["arm"].cat.categories)
    cells = rows["period"].to_numpy() * shape[1] + rows["arm"].cat.codes.to_numpy()
    fraud, weight, reward = (rows[name].to_numpy() for name in ("label", "weight", "reward"))
    total, frauds, fraud_weight, paid = (
        np.bincount(cells, values, shape[0] * shape[1]).reshape(shape)
        for values in (weight, fraud, weight * fraud, weight * reward)
    )
    counts, shares = frauds.astype(np.int64), 1 / np.where(total > 0, total, 1)
    # Frauds all weigh the same, so within an arm each is as likely as the next.
    rewards = reward[fraud == 1][np.argsort(cells[fraud == 1], kind="stable")]
    first = counts.cumsum().reshape(shape) - counts
    return Arms(total > 0, fraud_weight * shares, paid * shares, first, counts, rewards)


def _least_fraud_share(rows: RowIds, table: Table, arms: int) -> float:
    """A lower bound that holds for all of so many arms at once, however their rows are related."""
    labels = table.labels[rows].astype(np.float64)[None]
    if not labels.any():
        return 0
    size = Clusters(labels, table.dependent_groups(rows)).effective_size(labels)
    return float(binomial_bounds([labels.mean() * size], size, TAIL / arms)[0][0])


def _describe_arms(rows: pd.DataFrame, rate: float, source: Table) -> pd.DataFrame:
    """An arm is worth investigating if even its lower bound is above the overall fraud rate."""
    arms = tabulate(rows.assign(period=0))
    names, frauds = rows["arm"].cat.categories, arms.frauds[0]
    sizes = np.bincount(rows["arm"].cat.codes, minlength=len(names))
    legitimate_weight, fraud_weight = rows.groupby("label")["weight"].first()
    members = rows.groupby("arm").indices
    least = np.zeros(len(names))
    for name, places in members.items():
        ids = rows.index.to_numpy()[places]
        least[names.get_loc(name)] = _least_fraud_share(ids, source, len(members))
    least_rate = least * fraud_weight / (least * fraud_weight + (1 - least) * legitimate_weight)
    table = pd.DataFrame(
        {
            "arm": names,
            "rows": sizes,
            "frauds": frauds,
            "fraud_rate": np.where(sizes, arms.fraud_rate[0], np.nan),
            "fraud_rate_low": np.where(sizes, least_rate, np.nan),
            "mean_reward": np.where(sizes, arms.mean[0], np.nan),
            "investigate": least_rate > rate,
        }
    )
    return table.sort_values(["mean_reward", "frauds"], ascending=False, ignore_index=True)
