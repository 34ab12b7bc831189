"""The segment bandits beside a plain NumPy loop, on Sparkov's 52 arms."""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.measuring import print_header, print_row
from harness.config.experiment import Experiment, parse_experiment
from harness.config.studies import BanditSettings
from harness.studies.bandit.experiment import segment, tabulate, with_rewards
from harness.studies.bandit.policies import play


def plain_regret(arms, policy, scale, rounds, random, memory=None):
    """One run, written from the formulas. It is also the tests' reference."""
    count = arms.present.shape[1]
    pulls, totals, past, regret = np.zeros(count), np.zeros(count), [], 0.0
    horizon = rounds if policy == "ucb1" else memory
    periods = np.arange(1, len(arms.present) + 1) * rounds // len(arms.present)
    for period, (start, stop) in enumerate(zip([0, *periods], periods, strict=False)):
        present = np.flatnonzero(arms.present[period])
        best = arms.mean[period, present].max()
        for _ in range(start, stop):
            own = pulls[present]
            if not own.all():
                arm = present[own.argmin()]
            elif policy == "thompson":
                arm = present[random.normal(totals[present] / own, scale / 2 / own**0.5).argmax()]
            else:
                bonus = scale / 2 * np.sqrt(np.log(horizon) / own)
                arm = present[(totals[present] / own + bonus).argmax()]
            reward, share = 0.0, random.random() / max(1e-300, arms.fraud_rate[period, arm])
            if share < 1:
                reward = arms.rewards[
                    arms.first[period, arm] + int(share * arms.frauds[period, arm])
                ]
            if policy == "discounted-ucb":
                pulls, totals = pulls * (1 - 1 / memory), totals * (1 - 1 / memory)
            elif policy == "sliding-ucb":
                past.append((arm, reward))
                if len(past) > memory:
                    old, paid = past.pop(0)
                    pulls[old], totals[old] = pulls[old] - 1, totals[old] - paid
            pulls[arm] += 1
            totals[arm] += reward
            regret += best - arms.mean[period, arm]
    return regret


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="the folder of sparkov_all_frauds.csv")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--peer-runs", type=int, default=100, help="its time is scaled to --runs")
    parser.add_argument("--rounds", type=int, default=100_000)
    arguments = parser.parse_args()
    options = {"data": arguments.samples / "sparkov_all_frauds.csv", "base_rate": 0.00386}
    rows = with_rewards(
        segment(parse_experiment(Experiment, "sparkov", options), BanditSettings())[1]
    )
    arms, scale = tabulate(rows.assign(period=0)), rows["reward"].max()
    print_header("policy", "seconds, ours / NumPy", "ratio", "regret, ours / NumPy")
    for policy in ("ucb1", "thompson"):
        play(arms, policy, scale, 100, 1, 1, 2)  # compiles, or loads what was compiled before
        began = time.perf_counter()
        ours = play(arms, policy, scale, arguments.rounds, arguments.runs, 1, 2).regret.mean()
        between = time.perf_counter()
        seeds = map(np.random.default_rng, range(arguments.peer_runs))
        plain = np.mean([plain_regret(arms, policy, scale, arguments.rounds, r) for r in seeds])
        fast = between - began
        slow = (time.perf_counter() - between) * arguments.runs / arguments.peer_runs
        print_row(
            policy, f"{fast:.2f} / {slow:.0f}", f"{slow / fast:.0f}", f"{ours:,.0f} / {plain:,.0f}"
        )


if __name__ == "__main__":
    main()
