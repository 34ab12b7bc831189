"""Time the segment bandits against a plain NumPy loop, on Sparkov's 52 arms."""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.measuring import print_header, print_row
from harness.config.experiment import Experiment, parse_experiment
from harness.config.studies import BanditSettings
from harness.studies.bandit.experiment import reward_distributions, segment, with_rewards
from harness.studies.bandit.policies import play


def plain_regret(arms, policy, scale, rounds, random, memory=None):
    """Return one run's regret, straight from the formulas. The tests use it as their reference."""
    arm_count = arms.present.shape[1]
    pulls = np.zeros(arm_count)
    totals = np.zeros(arm_count)
    window = []
    regret = 0.0
    horizon = rounds if policy == "ucb1" else memory
    period_ends = np.arange(1, len(arms.present) + 1) * rounds // len(arms.present)
    for period, (start, stop) in enumerate(zip([0, *period_ends], period_ends, strict=False)):
        present = np.flatnonzero(arms.present[period])
        best = arms.mean[period, present].max()
        for _ in range(start, stop):
            counts = pulls[present]
            if not counts.all():
                arm = present[counts.argmin()]
            elif policy == "thompson":
                samples = random.normal(totals[present] / counts, scale / 2 / counts**0.5)
                arm = present[samples.argmax()]
            else:
                bonus = scale / 2 * np.sqrt(np.log(horizon) / counts)
                arm = present[(totals[present] / counts + bonus).argmax()]

            # One random number decides both whether the row is a fraud, and which fraud it is.
            draw = random.random() / max(1e-300, arms.fraud_rate[period, arm])
            reward = 0.0
            if draw < 1:
                fraud = arms.first[period, arm] + int(draw * arms.frauds[period, arm])
                reward = arms.rewards[fraud]

            if policy == "discounted-ucb":
                pulls *= 1 - 1 / memory
                totals *= 1 - 1 / memory
            elif policy == "sliding-ucb":
                window.append((arm, reward))
                if len(window) > memory:
                    oldest_arm, oldest_reward = window.pop(0)
                    pulls[oldest_arm] -= 1
                    totals[oldest_arm] -= oldest_reward
            pulls[arm] += 1
            totals[arm] += reward
            regret += best - arms.mean[period, arm]
    return regret


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="the folder of sparkov_all_frauds.csv")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument(
        "--peer-runs", type=int, default=100, help="runs of the loop; its time is scaled to --runs"
    )
    parser.add_argument("--rounds", type=int, default=100_000)
    arguments = parser.parse_args()
    options = {"data": arguments.samples / "sparkov_all_frauds.csv", "base_rate": 0.00386}
    _, rows = segment(parse_experiment(Experiment, "sparkov", options), BanditSettings())
    rows = with_rewards(rows)
    arms = reward_distributions(rows.assign(period=0))
    scale = rows["reward"].max()
    print_header("policy", "seconds, ours / NumPy", "ratio", "regret, ours / NumPy")
    for policy in ("ucb1", "thompson"):
        play(arms, policy, scale, 100, 1, 1, 2)  # This keeps compilation out of the timing.
        started = time.perf_counter()
        regret = play(arms, policy, scale, arguments.rounds, arguments.runs, 1, 2).regret.mean()
        seconds = time.perf_counter() - started

        started = time.perf_counter()
        generators = map(np.random.default_rng, range(arguments.peer_runs))
        peer_regret = np.mean(
            [plain_regret(arms, policy, scale, arguments.rounds, random) for random in generators]
        )
        peer_seconds = (time.perf_counter() - started) * arguments.runs / arguments.peer_runs
        print_row(
            policy,
            f"{seconds:.2f} / {peer_seconds:.0f}",
            f"{peer_seconds / seconds:.0f}",
            f"{regret:,.0f} / {peer_regret:,.0f}",
        )


if __name__ == "__main__":
    main()
