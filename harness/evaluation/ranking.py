"""The ranking metrics, which depend only on the order of the scores."""

import numpy as np
from scipy import special

from harness.data.history import Floats
from harness.evaluation.dependence import auc_against_chance
from harness.evaluation.intervals import TAIL, Estimate, mean_over_seeds, mean_with_logit_interval
from harness.evaluation.sample import ByClass, Sample

_TARGET_FPR = 0.01
_MIN_ROWS_FOR_TARGET_FPR = 300


def roc_auc(sample: Sample) -> Estimate:
    """Estimate the ROC-AUC, with DeLong's variance."""
    # A row's placement value is the share of the other class that it is correctly ranked against.
    legitimate_placements = []
    fraud_placements = []
    for legitimate, fraud, sorted_legitimate, sorted_fraud in zip(
        *sample.scores, *sample.sorted_scores, strict=True
    ):
        fraud_placements.append(_share_below(sorted_legitimate, fraud))
        legitimate_placements.append(1 - _share_below(sorted_fraud, legitimate))
    influences = sample.influences(np.mean(legitimate_placements, 0), np.mean(fraud_placements, 0))
    min_standard_error = 0.0
    if sample.groups:
        # A few clusters of frauds can score alike by luck, which makes the variance too small.
        # The variance under random labels does not depend on that luck, so it serves as a floor.
        variance = auc_against_chance(*sample.clusters)[1] * sample.clusters[0].inflation
        min_standard_error = variance**0.5 / 0.25  # The logit's slope at 0.5 is 1 / 0.25.
    return mean_with_logit_interval(np.mean(fraud_placements, 1), influences, min_standard_error)


def average_precision(sample: Sample) -> Estimate:
    """Estimate the average precision, with the variance of its influence function."""
    legitimate_rows, frauds = sample.sizes
    sorted_legitimate, thresholds = sample.sorted_scores  # Each fraud's score is a threshold.
    caught = frauds - np.array(list(map(np.searchsorted, thresholds, thresholds, strict=True)))
    alarms = legitimate_rows - np.array(
        list(map(np.searchsorted, sorted_legitimate, thresholds, strict=True))
    )
    recall = caught / frauds
    fpr = alarms / legitimate_rows
    precision = sample.precision(recall, fpr)
    values = precision.mean(1)

    def drop(rows: int) -> float:
        after = sample.precision(recall, fpr + 1 / rows).mean(1)
        return max(float((values - after).max()), sample.precision_drop(rows))

    if note := sample.too_few_rows_note(drop):
        recall_low, recall_high = sample.clusters[1].bounds(caught)
        fpr_low, fpr_high = sample.clusters[0].bounds(alarms)
        lows = sample.precision(recall_low, fpr_high).mean(1)
        highs = sample.precision(recall_high, fpr_low).mean(1)
        return mean_over_seeds(values, lows, highs).bounds_only(note)

    # A row changes the precision at every threshold that is at or below its score.
    recall_slope = precision * (1 - precision) / recall
    fpr_slope = -(precision**2) * (1 - sample.fraud_rate) / (sample.fraud_rate * recall)
    legitimate_influences = []
    fraud_influences = []
    for seed, seed_thresholds in enumerate(thresholds):
        reached = seed_thresholds.searchsorted(sample.scores.legitimate[seed], "right")
        legitimate_influences.append(np.append(0, fpr_slope[seed].cumsum())[reached] / frauds)
        rank = seed_thresholds.searchsorted(sample.scores.fraud[seed], "right") - 1
        fraud_influences.append(precision[seed, rank] + recall_slope[seed].cumsum()[rank] / frauds)
    influences = sample.influences(np.mean(legitimate_influences, 0), np.mean(fraud_influences, 0))
    return mean_with_logit_interval(values, influences)


def recall_at_1pct_fpr(sample: Sample) -> Estimate:
    """Estimate the recall at a false positive rate of 1%, whose threshold is uncertain too."""
    legitimate_rows, frauds = sample.sizes

    def threshold_allowing(false_alarms: int) -> Floats:
        return sample.sorted_scores.legitimate[:, [-1 - false_alarms]]

    def caught_allowing(false_alarms: int) -> Floats:
        if not 0 <= false_alarms < legitimate_rows:
            return np.full(len(sample.scores.fraud), 0.0 if false_alarms < 0 else frauds)
        is_caught = sample.scores.fraud > threshold_allowing(false_alarms)
        return np.asarray(is_caught.sum(1), np.float64)

    allowed_alarms = int(_TARGET_FPR * legitimate_rows)
    threshold = threshold_allowing(allowed_alarms)
    flagged = ByClass(*(scores > threshold for scores in sample.scores))
    # Find how few and how many of these rows a threshold with a true rate of 1% could flag.
    size = round(sample.clusters[0].effective_size(flagged.legitimate))
    binomial_cdf = special.bdtr(np.arange(size // 20 + 10).clip(max=size), size, _TARGET_FPR)
    quantiles = binomial_cdf.searchsorted([TAIL, 1 - TAIL]).tolist()
    min_alarms, max_alarms = (count * legitimate_rows // size for count in quantiles)

    caught = caught_allowing(allowed_alarms)
    max_caught = caught_allowing(max_alarms)
    values = caught / frauds
    if legitimate_rows < _MIN_ROWS_FOR_TARGET_FPR:
        _, highs = sample.clusters[1].bounds(max_caught)
        note = f"a point estimate needs {_MIN_ROWS_FOR_TARGET_FPR} legitimate test rows"
        return mean_over_seeds(values, 0 * values, highs).bounds_only(note)
    min_caught = caught_allowing(max(0, min_alarms - 1))
    low, high = sample.clusters[1].bounds(caught, flagged.fraud)
    lows = values - np.hypot(values - low, values - min_caught / frauds)
    highs = values + np.hypot(high - values, max_caught / frauds - values)

    def influences() -> tuple[Floats, Floats]:
        slope = np.mean(max_caught - min_caught) / frauds / (max_alarms - min_alarms + 1)
        legitimate_influences = -slope * legitimate_rows * flagged.legitimate.mean(0)
        return sample.influences(legitimate_influences, flagged.fraud.mean(0))

    return mean_over_seeds(values, lows, highs, influences=influences)


def _share_below(sorted_scores: Floats, scores: Floats) -> Floats:
    """Return the share of `sorted_scores` below each score. A tie counts as half."""
    below = sorted_scores.searchsorted(scores)
    at_or_below = sorted_scores.searchsorted(scores, "right")
    return (below + at_or_below) / (2 * len(sorted_scores))
