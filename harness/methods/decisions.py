"""From scores to pass or flag."""

import math

import numpy as np
from numpy.typing import NDArray

from harness.data.history import Floats
from harness.data.task import Rewards
from harness.store.records import FitRecord


def logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


def threshold(rewards: Rewards) -> float:
    """The probability of fraud above which flagging pays more than passing."""
    alarm, miss = rewards.passed - rewards.false_alarm, rewards.caught - rewards.missed
    return alarm / (alarm + miss)


def probabilities(scores: Floats, fit: FitRecord, base_rate: float) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -_log_odds(scores, fit, base_rate))))


def _log_odds(scores: Floats, fit: FitRecord, base_rate: float) -> Floats:
    return fit.slope * scores + fit.intercept + logit(base_rate)


def decide(scores: Floats, fit: FitRecord, base_rate: float, rewards: Rewards) -> NDArray[np.bool_]:
    return margins(scores, fit, base_rate, rewards) > 0


def margins(scores: Floats, fit: FitRecord, base_rate: float, rewards: Rewards) -> Floats:
    """Above zero where a row is flagged."""
    return scores if fit.decides else _log_odds(scores, fit, base_rate) - logit(threshold(rewards))
