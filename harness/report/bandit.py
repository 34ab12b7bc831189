"""The segment bandit's results, arranged for people to read."""

from collections.abc import Iterator

from harness.report.layout import Grid
from harness.studies.bandit.experiment import BanditResults

_MOST_SEGMENTS = 10
_MOST_ARMS = 3  # in the table of reward, beside the sum of the others


def arrange_bandit(results: BanditResults) -> Iterator[Grid]:
    yield Grid(
        "Regret",
        ["policy", "scale", "regret", "best-arm share", "reward", "seconds"],
        [
            [
                *(line["policy"], f"{line['scale']:.3g}"),
                f"{line['regret']:,.0f} ± {line['regret_error']:.2g}",
                *(
                    f"{line['best_arm_share']:.1%}",
                    f"{line['reward']:,.0f}",
                    f"{line['seconds']:.2f}",
                ),
            ]
            for line in results.summary.to_dict("records")
        ],
        2,
        [results.basis, "± is the standard error over runs."],
    )
    yield _rewards(results)
    chosen = results.arms[results.arms["investigate"]]
    found = f"{len(chosen)} segments have" if len(chosen) != 1 else "One segment has"
    yield Grid(
        "Segments worth investigating",
        ["segment", "rows", "frauds", "fraud rate", "at least", "mean reward"],
        [
            [
                *(arm["arm"], f"{arm['rows']:,}", f"{arm['frauds']:,}", f"{arm['fraud_rate']:.2%}"),
                *(f"{arm['fraud_rate_low']:.2%}", f"{arm['mean_reward']:.3f}"),
            ]
            for arm in chosen[:_MOST_SEGMENTS].to_dict("records")
        ],
        1,
        [
            f"{found} a fraud rate whose lower bound is above the overall rate, at 95% for all"
            " segments together. Mean reward is"
            " the share of a segment's money that is fraud."
        ],
    )


def _rewards(results: BanditResults) -> Grid:
    body = []
    for (policy, scale), own in results.rewards.groupby(["policy", "scale"], sort=False):
        top = own.groupby("arm")["reward"].sum().nlargest(_MOST_ARMS).index
        own = own.assign(arm=own["arm"].where(own["arm"].isin(top), "other arms"))
        for arm in [*top, *["other arms"] * (len(results.arms) > len(top))]:
            by_quarter = own[own["arm"] == arm].groupby("quarter")[["pulls", "reward"]].sum()
            figures = [by_quarter["pulls"].sum(), *by_quarter["reward"]]
            body.append([str(policy), f"{scale:.3g}", arm, *(f"{x:,.1f}" for x in figures)])
    header = ["policy", "scale", "arm", "pulls", "1st", "2nd", "3rd", "4th"]
    return Grid("Reward by arm, in each quarter of the rounds", header, body, 3, [])
