"""Platt scaling with a slope that is always positive, so that it never changes the ranking."""

import numpy as np
from scipy import special

from harness.data.history import Floats
from harness.data.table import Labels

_PRIOR_VARIANCE = 10  # The variance of the Gaussian prior on the slope for standardised scores.
_REVERSED_Z_SCORE = -3  # A correlation below this many standard errors is not due to chance.


def calibrate(scores: Floats, labels: Labels) -> tuple[float, float]:
    """Return the slope and intercept that map a score to a log-likelihood ratio.

    The class prior is left out, so adding the logit of any base rate gives the log-odds of fraud.

    The slope is the posterior mean, given that it is positive. With enough frauds that equals the
    logistic regression's estimate. With few, chance can make that estimate negative.
    """
    from scipy.optimize import brentq

    mean = scores.mean()
    std = scores.std() or 1.0
    standardised = (scores - mean) / std
    estimate, error = _logistic_slope(standardised, labels)
    # This is the mean of a normal distribution that is truncated at zero.
    slope = estimate + error * np.sqrt(2 / np.pi) / special.erfcx(-estimate / error / np.sqrt(2))

    # The intercept makes the mean predicted probability equal the observed fraud rate.
    rate = labels.mean()
    bound = slope * np.abs(standardised).max() + abs(special.logit(rate)) + 1
    intercept = brentq(
        lambda shift: special.expit(slope * standardised + shift).mean() - rate, -bound, bound
    )
    return float(slope / std), float(intercept - slope * mean / std - special.logit(rate))


def has_negative_correlation(scores: Floats, labels: Labels) -> bool:
    """Whether the scores have a significantly negative correlation with fraud."""
    if not np.ptp(scores):
        return False
    z_score = np.corrcoef(scores, labels)[0, 1] * np.sqrt(len(labels))
    return bool(z_score < _REVERSED_Z_SCORE)


def _logistic_slope(standardised: Floats, labels: Labels) -> tuple[float, float]:
    """Return the slope of a logistic regression on the scores, and its standard error."""
    from sklearn.linear_model import LogisticRegression

    column = standardised[:, None]
    model = LogisticRegression(C=_PRIOR_VARIANCE, tol=1e-8).fit(column, labels)
    probabilities = model.predict_proba(column)[:, 1]
    weights = probabilities * (1 - probabilities)
    deviations = standardised - np.average(standardised, weights=weights)
    information = weights @ deviations**2 + 1 / _PRIOR_VARIANCE
    return float(model.coef_[0, 0]), float(information**-0.5)
