"""Turns scores into probabilities of fraud, and into decisions to pass or flag a row."""

import math

import numpy as np
from numpy.typing import NDArray

from harness.data.history import Floats
from harness.data.task import Rewards
from harness.store.records import FitRecord


def logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


def threshold(rewards: Rewards) -> float:
    """The probability of fraud above which flagging has a higher expected reward than passing."""
    false_alarm_cost = rewards.passed - rewards.false_alarm
    miss_cost = rewards.caught - rewards.missed
    return false_alarm_cost / (false_alarm_cost + miss_cost)


def probabilities(scores: Floats, fit: FitRecord, base_rate: float) -> Floats:
    """Return the calibrated probability of fraud for each score, at this base rate."""
    log_odds = _log_odds(scores, fit, base_rate)
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))  # This sigmoid cannot overflow.


def _log_odds(scores: Floats, fit: FitRecord, base_rate: float) -> Floats:
    return fit.slope * scores + fit.intercept + logit(base_rate)


def decide(scores: Floats, fit: FitRecord, base_rate: float, rewards: Rewards) -> NDArray[np.bool_]:
    """Return True for each row to flag."""
    return margins(scores, fit, base_rate, rewards) > 0


def margins(scores: Floats, fit: FitRecord, base_rate: float, rewards: Rewards) -> Floats:
    """Return how far each row is above the decision threshold. A positive margin flags it."""
    if fit.decides:
        return scores
    return _log_odds(scores, fit, base_rate) - logit(threshold(rewards))
