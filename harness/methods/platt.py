"""Platt scaling with a slope that is always positive, so that it never changes an order."""

import numpy as np
from scipy import special

from harness.data.history import Floats
from harness.data.table import Labels

_PRIOR_VARIANCE = 10  # of the slope on standardised scores
_REVERSED = -3  # standard errors


def calibrate(scores: Floats, labels: Labels) -> tuple[float, float]:
    """The slope and intercept of the log-likelihood ratio, which serves any base rate.

    The slope is the posterior mean, given that it is positive. With enough frauds that is the
    usual estimate. With few, chance can make the usual estimate negative.
    """
    from scipy.optimize import brentq

    centre, spread = scores.mean(), scores.std() or 1.0
    standardised = (scores - centre) / spread
    usual, error = _usual_slope(standardised, labels)
    slope = usual + error * np.sqrt(2 / np.pi) / special.erfcx(-usual / error / np.sqrt(2))

    rate = labels.mean()
    reach = slope * np.abs(standardised).max() + abs(special.logit(rate)) + 1
    intercept = brentq(
        lambda shift: special.expit(slope * standardised + shift).mean() - rate, -reach, reach
    )
    return float(slope / spread), float(intercept - slope * centre / spread - special.logit(rate))


def runs_backwards(scores: Floats, labels: Labels) -> bool:
    """Whether higher scores go with less fraud, beyond chance."""
    if not np.ptp(scores):
        return False
    return bool(np.corrcoef(scores, labels)[0, 1] * np.sqrt(len(labels)) < _REVERSED)


def _usual_slope(standardised: Floats, labels: Labels) -> tuple[float, float]:
    """That of a logistic regression, and its standard error."""
    from sklearn.linear_model import LogisticRegression

    column = standardised[:, None]
    model = LogisticRegression(C=_PRIOR_VARIANCE, tol=1e-8).fit(column, labels)
    chances = model.predict_proba(column)[:, 1]
    weights = chances * (1 - chances)
    deviations = standardised - np.average(standardised, weights=weights)
    information = weights @ deviations**2 + 1 / _PRIOR_VARIANCE
    return float(model.coef_[0, 0]), float(information**-0.5)
