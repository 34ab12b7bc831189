"""Arranging the segment bandits' results as tables for people to read."""

from collections.abc import Iterator

from harness.report.layout import Grid
from harness.studies.bandit.experiment import BanditResults

_MAX_SEGMENTS = 10
_MAX_ARMS = 3  # The table of rewards lists this many arms, and sums the others.
_OTHER_ARMS = "other arms"


def arrange_bandit(results: BanditResults) -> Iterator[Grid]:
    yield _regret_grid(results)
    yield _rewards_grid(results)
    yield _segments_grid(results)


def _regret_grid(results: BanditResults) -> Grid:
    header = ["policy", "scale", "regret", "best-arm share", "reward", "seconds"]
    body = [
        [
            record["policy"],
            f"{record['scale']:.3g}",
            f"{record['regret']:,.0f} ± {record['regret_error']:.2g}",
            f"{record['best_arm_share']:.1%}",
            f"{record['reward']:,.0f}",
            f"{record['seconds']:.2f}",
        ]
        for record in results.summary.to_dict("records")
    ]
    return Grid("Regret", header, body, 2, [results.basis, "± is the standard error over runs."])


def _rewards_grid(results: BanditResults) -> Grid:
    body = []
    for (policy, scale), rewards in results.rewards.groupby(["policy", "scale"], sort=False):
        top_arms = rewards.groupby("arm")["reward"].sum().nlargest(_MAX_ARMS).index
        arm_names = rewards["arm"].where(rewards["arm"].isin(top_arms), _OTHER_ARMS)
        listed_arms = list(top_arms)
        if len(results.arms) > len(top_arms):
            listed_arms.append(_OTHER_ARMS)
        for arm in listed_arms:
            by_quarter = rewards[arm_names == arm].groupby("quarter")[["pulls", "reward"]].sum()
            totals = [by_quarter["pulls"].sum(), *by_quarter["reward"]]
            body.append([str(policy), f"{scale:.3g}", arm, *(f"{total:,.1f}" for total in totals)])
    header = ["policy", "scale", "arm", "pulls", "1st", "2nd", "3rd", "4th"]
    return Grid("Reward by arm, in each quarter of the rounds", header, body, 3, [])


def _segments_grid(results: BanditResults) -> Grid:
    segments = results.arms[results.arms["investigate"]]
    header = ["segment", "rows", "frauds", "fraud rate", "lower bound", "mean reward"]
    body = [
        [
            segment["arm"],
            f"{segment['rows']:,}",
            f"{segment['frauds']:,}",
            f"{segment['fraud_rate']:.2%}",
            f"{segment['fraud_rate_low']:.2%}",
            f"{segment['mean_reward']:.3f}",
        ]
        for segment in segments[:_MAX_SEGMENTS].to_dict("records")
    ]
    subject = "One segment has" if len(segments) == 1 else f"{len(segments)} segments have"
    note = (
        f"{subject} a fraud rate whose lower confidence bound is above the overall rate. The bounds"
        " hold at 95% for all segments together. Mean reward is the share of a segment's money that"
        " is fraud."
    )
    return Grid("Segments worth investigating", header, body, 1, [note])
