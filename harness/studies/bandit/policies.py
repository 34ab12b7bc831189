"""Multi-armed bandit algorithms over segments of transactions, following Gao (2024)."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from harness.data.history import Floats

POLICIES = ("ucb1", "thompson", "discounted-ucb", "sliding-ucb")
_UCB1, _THOMPSON, _DISCOUNTED, _SLIDING = range(4)


class Arms(NamedTuple):
    """The arms' reward distributions. Each array but the last has the shape (periods, arms).

    A legitimate row has a reward of zero, so only the frauds' rewards are listed.
    """

    present: NDArray[np.bool_]  # An arm is present in a period if it has rows there.
    fraud_rate: Floats
    mean: Floats  # This is the arm's true mean reward.
    first: NDArray[np.int64]  # This is the position of the arm's first fraud in `rewards`.
    frauds: NDArray[np.int64]  # This is the number of its frauds.
    rewards: Floats


class Simulations(NamedTuple):
    """The totals of each run, with its rounds grouped into bins of equal length."""

    # These two have the shape (runs, bins), and compare with the best arm of each period.
    regret: Floats
    best_pulls: Floats
    # These two have the shape (runs, bins, arms).
    pulls: Floats
    reward: Floats


def play(
    arms: Arms, policy: str, scale: float, rounds: int, runs: int, bins: int, memory: int
) -> Simulations:
    """Simulate a policy `runs` times. Run N uses seed N.

    `scale` is the assumed reward range, which the paper calls B. `memory` is the number of rounds
    that discounted-ucb and sliding-ucb remember.
    """

    def run(seed: int) -> Any:
        random = np.random.default_rng(seed)
        return _play_once(arms, POLICIES.index(policy), float(scale), rounds, bins, memory, random)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(run, range(runs)))
    return Simulations(*(np.array(totals) for totals in zip(*results, strict=True)))


@numba.njit(nogil=True, cache=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _play_once(
    arms: Arms, policy: int, scale: float, rounds: int, bins: int, memory: int, random: Any
) -> tuple[Floats, Floats, Floats, Floats]:
    present, fraud_rate, true_mean, first_fraud, fraud_counts, rewards = arms
    period_count, arm_count = present.shape
    regret = np.zeros(bins)
    best_pulls = np.zeros(bins)
    pulls_by_bin = np.zeros((bins, arm_count))
    reward_by_bin = np.zeros((bins, arm_count))

    # An arm's index is `mean + width`. Thompson sampling multiplies the width by a normal draw.
    pulls = np.zeros(arm_count)
    reward_sums = np.zeros(arm_count)
    mean = np.full(arm_count, np.inf)
    width = np.zeros(arm_count)
    horizon = rounds if policy == _UCB1 else min(rounds, memory)
    width_scale = scale / 2 * (1.0 if policy == _THOMPSON else np.sqrt(np.log(horizon)))
    window = horizon if policy == _SLIDING else 1
    window_arms = np.zeros(window, np.int64)
    window_rewards = np.zeros(window)

    period = -1
    next_period_start = 0
    current_bin = -1
    next_bin_start = 0
    arm = 0
    best_mean = 0.0
    runner_up_index = np.inf
    for step in range(rounds):
        if step == next_period_start:
            period += 1
            next_period_start = (period + 1) * rounds // period_count
            best_mean = true_mean[period][present[period]].max()
            runner_up_index = np.inf  # This forces a new search for the arm to pull.
        if step == next_bin_start:
            current_bin += 1
            next_bin_start = (current_bin + 1) * rounds // bins

        # UCB1 changes only the pulled arm's index, so it keeps that arm while it is still ahead.
        if policy != _UCB1 or not mean[arm] + width[arm] > runner_up_index:
            top_index = runner_up_index = -np.inf
            for other in range(arm_count):
                if present[period, other]:
                    multiplier = random.standard_normal() if policy == _THOMPSON else 1.0
                    index = mean[other] + width[other] * multiplier
                    if index > top_index:
                        arm = other
                        runner_up_index = top_index
                        top_index = index
                    elif index > runner_up_index:
                        runner_up_index = index

        # One uniform draw decides whether the row is a fraud, and if so, which one it is.
        reward = 0.0
        draw = random.random()
        if draw < fraud_rate[period, arm]:
            fraud_count = fraud_counts[period, arm]
            offset = int(draw / fraud_rate[period, arm] * fraud_count)
            reward = rewards[first_fraud[period, arm] + min(offset, fraud_count - 1)]
        regret[current_bin] += best_mean - true_mean[period, arm]
        best_pulls[current_bin] += true_mean[period, arm] == best_mean
        pulls_by_bin[current_bin, arm] += 1
        reward_by_bin[current_bin, arm] += reward

        if policy == _DISCOUNTED:
            discount = 1 - 1 / memory
            widening = discount**-0.5
            for other in range(arm_count):
                pulls[other] *= discount
                reward_sums[other] *= discount
                width[other] *= widening
        elif policy == _SLIDING:
            if step >= memory:
                expired = window_arms[step % memory]
                pulls[expired] -= 1
                reward_sums[expired] -= window_rewards[step % memory]
                if pulls[expired]:
                    mean[expired] = reward_sums[expired] / pulls[expired]
                    width[expired] = width_scale / np.sqrt(pulls[expired])
                else:
                    mean[expired] = np.inf
                    width[expired] = 0.0
            window_arms[step % window] = arm
            window_rewards[step % window] = reward
        pulls[arm] += 1
        reward_sums[arm] += reward
        mean[arm] = reward_sums[arm] / pulls[arm]
        width[arm] = width_scale / np.sqrt(pulls[arm])
    return regret, best_pulls, pulls_by_bin, reward_by_bin
