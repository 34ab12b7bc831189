"""Metrics of the order of the scores."""

import numpy as np
from scipy import special

from harness.data.history import Floats
from harness.evaluation.dependence import against_chance
from harness.evaluation.intervals import TAIL, Estimate, on_logit_scale, over_seeds
from harness.evaluation.sample import ByClass, Sample

_FALSE_RATE = 0.01
_ROWS_FOR_FALSE_RATE = 300


def roc_auc(sample: Sample) -> Estimate:
    """With DeLong's variance."""
    beaten, beats = [], []
    for legitimate, fraud, ordered, ordered_fraud in zip(
        *sample.scores, *sample.ordered, strict=True
    ):
        beats.append(_share_below(ordered, fraud))
        beaten.append(1 - _share_below(ordered_fraud, legitimate))
    influences = sample.influences(np.mean(beaten, 0), np.mean(beats, 0))
    least_error = 0.0
    if sample.groups:
        # A few clusters of frauds can be alike by luck. Random labels set a floor that has none.
        variance = against_chance(*sample.clusters)[1] * sample.clusters[0].inflation
        least_error = variance**0.5 / 0.25  # on the logit scale, at 0.5
    return on_logit_scale(np.mean(beats, 1), influences, least_error)


def average_precision(sample: Sample) -> Estimate:
    legitimate_rows, frauds = sample.sizes
    cuts = sample.ordered.fraud
    caught = np.array([frauds - cut.searchsorted(cut) for cut in cuts])
    alarms = legitimate_rows - np.array(list(map(np.searchsorted, sample.ordered.legitimate, cuts)))
    recall, false_rate = caught / frauds, alarms / legitimate_rows
    precision = sample.precision(recall, false_rate)
    values = precision.mean(1)

    def drop(rows: int) -> float:
        after = sample.precision(recall, false_rate + 1 / rows).mean(1)
        return max(float((values - after).max()), sample.precision_drop(rows))

    if shortfall := sample.shortfall(drop):
        recalls = sample.clusters[1].bounds(caught)
        false_rates = sample.clusters[0].bounds(alarms)
        lows = sample.precision(recalls[0], false_rates[1]).mean(1)
        highs = sample.precision(recalls[1], false_rates[0]).mean(1)
        return over_seeds(values, lows, highs).bound(shortfall)

    # A row moves the precision at every cut that lies at or below its score.
    by_recall = precision * (1 - precision) / recall
    by_false_rate = -(precision**2) * (1 - sample.rate) / (sample.rate * recall)
    of_legitimate, of_fraud = [], []
    for seed, cut in enumerate(cuts):
        reached = cut.searchsorted(sample.scores.legitimate[seed], "right")
        of_legitimate.append(np.append(0, by_false_rate[seed].cumsum())[reached] / frauds)
        own = cut.searchsorted(sample.scores.fraud[seed], "right") - 1
        of_fraud.append(precision[seed, own] + by_recall[seed].cumsum()[own] / frauds)
    return on_logit_scale(
        values, sample.influences(np.mean(of_legitimate, 0), np.mean(of_fraud, 0))
    )


def recall_at_1pct_fpr(sample: Sample) -> Estimate:
    legitimate_rows, frauds = sample.sizes

    def caught(false_alarms: int) -> Floats:
        if not 0 <= false_alarms < legitimate_rows:
            return np.full(len(sample.scores.fraud), 0.0 if false_alarms < 0 else frauds)
        cut = sample.ordered.legitimate[:, [-1 - false_alarms]]
        return np.asarray((sample.scores.fraud > cut).sum(1), np.float64)

    cut = sample.ordered.legitimate[:, [-1 - int(_FALSE_RATE * legitimate_rows)]]
    above = ByClass(*(own > cut for own in sample.scores))
    # How many of these rows a cut with a true rate of 1% may flag.
    size = round(sample.clusters[0].effective_size(above.legitimate))
    chance = special.bdtr(np.arange(size // 20 + 10).clip(max=size), size, _FALSE_RATE)
    fewest, most = (
        count * legitimate_rows // size for count in chance.searchsorted([TAIL, 1 - TAIL]).tolist()
    )
    found = caught(int(_FALSE_RATE * legitimate_rows))
    values = found / frauds
    if legitimate_rows < _ROWS_FOR_FALSE_RATE:
        highs = sample.clusters[1].bounds(caught(most))[1]
        note = f"needs {_ROWS_FOR_FALSE_RATE} legitimate test rows"
        return over_seeds(values, 0 * values, highs).bound(note)
    low, high = sample.clusters[1].bounds(found, above.fraud)
    lows = values - np.hypot(values - low, values - caught(max(0, fewest - 1)) / frauds)
    highs = values + np.hypot(high - values, caught(most) / frauds - values)

    def influences() -> tuple[Floats, Floats]:
        slope = np.mean(caught(most) - caught(max(0, fewest - 1))) / frauds / (most - fewest + 1)
        alarms = -slope * legitimate_rows * above.legitimate.mean(0)
        return sample.influences(alarms, above.fraud.mean(0))

    return over_seeds(values, lows, highs, influences=influences)


def _share_below(ordered: Floats, scores: Floats) -> Floats:
    """Ties count half."""
    return (ordered.searchsorted(scores) + ordered.searchsorted(scores, "right")) / (
        2 * len(ordered)
    )
