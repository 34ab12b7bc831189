"""Bandits whose arms are segments of transactions, after Gao (2024). The loop is compiled."""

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
    """Each array but the last is (period, arm). A legitimate row pays nothing."""

    present: NDArray[np.bool_]  # whether the arm has rows in that period
    fraud_rate: Floats
    mean: Floats
    first: NDArray[np.int64]  # its frauds' place in `rewards`
    frauds: NDArray[np.int64]
    rewards: Floats


class Played(NamedTuple):
    """Rounds are counted in equal spans."""

    regret: Floats  # (run, span): of the arms pulled against each period's best
    best: Floats  # (run, span): pulls of that best arm
    pulls: Floats  # (run, span, arm)
    reward: Floats  # (run, span, arm)


def play(
    arms: Arms, policy: str, scale: float, rounds: int, runs: int, spans: int, memory: int
) -> Played:
    """Run N has seed N. `scale` is the paper's B; the forgetful policies recall `memory` rounds."""

    def run(seed: int) -> Any:
        kind, random = POLICIES.index(policy), np.random.default_rng(seed)
        return _play(arms, kind, float(scale), rounds, spans, memory, random)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return Played(*map(np.array, zip(*pool.map(run, range(runs)), strict=True)))


@numba.njit(nogil=True, cache=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _play(
    arms: Arms, kind: int, scale: float, rounds: int, spans: int, memory: int, random: Any
) -> tuple[Floats, Floats, Floats, Floats]:
    present, fraud_rate, true_mean, first, frauds, rewards = arms
    periods, count = present.shape
    regret, best_pulls = np.zeros(spans), np.zeros(spans)
    pulls_by_span, reward_by_span = np.zeros((spans, count)), np.zeros((spans, count))
    pulls, totals = np.zeros(count), np.zeros(count)
    # An arm is worth `mean + width`, or to Thompson sampling `mean + width * a normal number`.
    mean, width = np.full(count, np.inf), np.zeros(count)
    horizon = rounds if kind == _UCB1 else min(rounds, memory)
    reach = scale / 2 * (1.0 if kind == _THOMPSON else np.sqrt(np.log(horizon)))
    kept = horizon if kind == _SLIDING else 1
    past_arms, past_rewards = np.zeros(kept, np.int64), np.zeros(kept)
    period, next_period, span, next_span = -1, 0, -1, 0
    arm, best_mean, runner_up = 0, 0.0, np.inf

    for now in range(rounds):
        if now == next_period:
            period += 1
            next_period, runner_up = (period + 1) * rounds // periods, np.inf
            best_mean = true_mean[period][present[period]].max()
        if now == next_span:
            span += 1
            next_span = (span + 1) * rounds // spans

        # Under UCB1 only the pulled arm's worth moves, so it stays while it beats the runner-up.
        if kind != _UCB1 or not mean[arm] + width[arm] > runner_up:
            top = runner_up = -np.inf
            for other in range(count):
                if present[period, other]:
                    luck = random.standard_normal() if kind == _THOMPSON else 1.0
                    worth = mean[other] + width[other] * luck
                    if worth > top:
                        arm, top, runner_up = other, worth, top
                    elif worth > runner_up:
                        runner_up = worth

        reward, draw = 0.0, random.random()
        if draw < fraud_rate[period, arm]:
            place = int(draw / fraud_rate[period, arm] * frauds[period, arm])
            reward = rewards[first[period, arm] + min(place, frauds[period, arm] - 1)]
        regret[span] += best_mean - true_mean[period, arm]
        best_pulls[span] += true_mean[period, arm] == best_mean
        pulls_by_span[span, arm] += 1
        reward_by_span[span, arm] += reward

        if kind == _DISCOUNTED:
            keep = 1 - 1 / memory
            widen = keep**-0.5
            for other in range(count):
                pulls[other] *= keep
                totals[other] *= keep
                width[other] *= widen
        elif kind == _SLIDING:
            if now >= memory:
                old = past_arms[now % memory]
                pulls[old] -= 1
                totals[old] -= past_rewards[now % memory]
                mean[old] = totals[old] / pulls[old] if pulls[old] else np.inf
                width[old] = reach / np.sqrt(pulls[old]) if pulls[old] else 0.0
            past_arms[now % kept], past_rewards[now % kept] = arm, reward
        pulls[arm] += 1
        totals[arm] += reward
        mean[arm], width[arm] = totals[arm] / pulls[arm], reach / np.sqrt(pulls[arm])
    return regret, best_pulls, pulls_by_span, reward_by_span
