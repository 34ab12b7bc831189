import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from support import scores

import harness
from harness.data.task import Rewards
from harness.metrics import confusion, ranking
from harness.metrics.decisions import calibrate
from harness.metrics.sample import Sample


def make_sample(legitimate, fraud, rate=0.1, sampled=False, cut=1.0):
    return Sample(legitimate, fraud, (legitimate > cut).sum(1), (fraud > cut).sum(1), rate, sampled)


def test_stored_metrics_equal_scikit_learns():
    rows = scores(method="random-forest", shots=32, seeds=2, base_rate=0.2, test_rows=3000)
    expected = []
    for _, seed in rows.groupby("seed"):
        label, flag, score = seed["label"], seed["decision"], seed["score"]
        by = {"sample_weight": seed["weight"]}
        false_rate, recall, _ = metrics.roc_curve(label, score, drop_intermediate=False, **by)
        specificity = metrics.recall_score(label, flag, pos_label=0, **by)
        payoff = np.array([[1, -5], [-50, 10]])[label, flag]
        expected.append(
            {
                "roc_auc": metrics.roc_auc_score(label, score, **by),
                "average_precision": metrics.average_precision_score(label, score, **by),
                "recall_at_1pct_fpr": recall[false_rate <= 0.01].max(),
                "accuracy": metrics.accuracy_score(label, flag, **by),
                "precision": metrics.precision_score(label, flag, **by),
                "recall": metrics.recall_score(label, flag, **by),
                "specificity": specificity,
                "false_positive_rate": 1 - specificity,
                "f1": metrics.f1_score(label, flag, **by),
                "f2": metrics.fbeta_score(label, flag, beta=2, **by),
                "macro_f1": metrics.f1_score(label, flag, average="macro", **by),
                "mcc": metrics.matthews_corrcoef(label, flag, **by),
                "reward": np.average(payoff, weights=seed["weight"]),
            }
        )
    table = harness.load("runs/simulated").set_index("metric")
    for name in expected[0]:
        line = table.loc[name]
        assert line["value"] == pytest.approx(np.mean([e[name] for e in expected])), name
        assert line["low"] < line["value"] < line["high"], name


def coverage(estimates, truth):
    return np.mean([estimate.low <= truth <= estimate.high for estimate in estimates])


@pytest.mark.parametrize("area", [0.8, 0.95, 0.99, 0.998])
@pytest.mark.parametrize("seed_spread", [0, 0.3])
def test_roc_auc_intervals_cover_rows_and_seeds(area, seed_spread):
    random = np.random.default_rng(0)
    gap = stats.norm.ppf(area) * np.sqrt(2 + seed_spread**2)

    def draw(rows):  # the seeds agree in part on each row
        return 0.8 * random.normal(size=rows) + 0.6 * random.normal(size=(3, rows))

    estimates = [
        ranking.roc_auc(make_sample(draw(500), draw(50) + random.normal(gap, seed_spread, (3, 1))))
        for _ in range(1000)
    ]
    assert 0.92 <= coverage(estimates, area) <= (0.98 if area == 0.8 else 1)


def test_the_other_intervals_cover():
    random = np.random.default_rng(0)

    def draw(legitimate, frauds):
        return make_sample(random.normal(size=(1, legitimate)), random.normal(2, size=(1, frauds)))

    population, samples = draw(2_000_000, 200_000), [draw(600, 60) for _ in range(400)]
    measures = [ranking.average_precision, ranking.recall_at_1pct_fpr]
    measures += [lambda s, n=n: confusion.of_decisions(n, s, Rewards()) for n in confusion.NAMES]
    for measure in measures:
        assert coverage(map(measure, samples), measure(population).value) >= 0.92


def test_perfect_separation_is_not_certainty():
    estimate = ranking.roc_auc(make_sample(np.zeros((3, 500)), np.ones((3, 50))))
    assert (estimate.value, estimate.high) == (1, 1)
    assert 0.9 < estimate.low < 0.96


def test_no_false_alarm_in_250_rows_gives_exact_bounds():
    sample = make_sample(np.zeros((1, 250)), np.full((1, 250), 2.0), 0.0013, sampled=True)
    estimate = confusion.of_decisions("precision", sample, Rewards())
    recall = 0.025 ** (1 / 250)
    assert (estimate.value, estimate.status, estimate.high) == (None, "bound", 1)
    assert estimate.low == pytest.approx(
        0.0013 * recall / (0.0013 * recall + 0.9987 * (1 - recall))
    )
    assert estimate.note in [f"needs about {n},000 legitimate test rows" for n in (15, 16, 17)]


def test_calibration_finds_the_likelihood_ratio_at_any_class_balance():
    random = np.random.default_rng(0)
    labels = (random.random(100_000) < 0.03).astype(np.int8)
    slope, intercept = calibrate(random.normal(2.0 * labels), labels)
    assert (slope, intercept) == pytest.approx((2, -2), abs=0.1)
