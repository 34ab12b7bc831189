import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics
from support import scores

import harness
from harness.data.task import Rewards
from harness.evaluation import confusion, operating, ranking
from harness.evaluation.catalogue import COSTS, METRICS, MetricCalculator, MetricSettings
from harness.evaluation.paired import difference
from harness.evaluation.sample import ByClass, Sample
from harness.methods.platt import calibrate


def make_sample(legitimate, fraud, rate=0.1, sampled=False, threshold=1.0):
    scores = ByClass(legitimate, fraud)
    probabilities = ByClass(*(special.expit(2 * part - 2 + special.logit(rate)) for part in scores))
    return Sample(
        scores, ByClass(legitimate > threshold, fraud > threshold), rate, sampled, probabilities
    )


def test_stored_metrics_equal_scikit_learns():
    rows = scores(method="random-forest", shots=32, seeds=2, base_rate=0.2, test_rows=3000)
    expected = []
    for _, seed in rows.groupby("seed"):
        label, flag, score = seed["label"], seed["decision"], seed["score"]
        by = {"sample_weight": seed["weight"]}
        fpr, recall, _ = metrics.roc_curve(label, score, drop_intermediate=False, **by)
        specificity = metrics.recall_score(label, flag, pos_label=0, **by)
        probability = special.expit(score + special.logit(0.2))
        rate = np.average(label, weights=seed["weight"])
        within = np.interp(0.1, rate * recall + (1 - rate) * fpr, recall)
        gaps = (
            (seed["weight"] * (label - probability))
            .groupby(operating.PROBABILITY_BIN_EDGES.searchsorted(probability))
            .sum()
        )
        amount = harness.simulate()["amount"][seed["row"]].to_numpy()
        loss = probability * amount
        spent_before = (
            seed["weight"][loss.sort_values(ascending=False).index].cumsum() - seed["weight"]
        )
        affordable = ((0.1 * seed["weight"].sum() - spent_before) / seed["weight"]).clip(0, 1)
        saved = (loss > 50) * affordable * (label * amount - 50)
        payoff = np.array([[1, -5], [-50, 10]])[label, flag]
        expected.append(
            {
                "roc_auc": metrics.roc_auc_score(label, score, **by),
                "average_precision": metrics.average_precision_score(label, score, **by),
                "recall_at_1pct_fpr": recall[fpr <= 0.01].max(),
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
                "recall_at_budget": within,
                "precision_at_budget": within * rate / 0.1,
                "money_saved": np.average(saved, weights=seed["weight"]),
                "brier": metrics.brier_score_loss(label, probability, **by),
                "calibration_error": gaps.abs().sum() / seed["weight"].sum(),
            }
        )
    table = harness.load("runs/simulated", budget="10%", review_cost=50).set_index("metric")
    for name in expected[0]:
        result = table.loc[name]
        assert result["value"] == pytest.approx(np.mean([e[name] for e in expected])), name
        assert result["low"] < result["value"] <= result["high"], name


def coverage(estimates, truth):
    return np.mean([estimate.low <= truth <= estimate.high for estimate in estimates])


@pytest.mark.parametrize("auc", [0.8, 0.95, 0.99, 0.998])
@pytest.mark.parametrize("seed_deviation", [0, 0.3])
def test_roc_auc_intervals_cover_rows_and_seeds(auc, seed_deviation):
    random = np.random.default_rng(0)
    gap = stats.norm.ppf(auc) * np.sqrt(2 + seed_deviation**2)

    def draw(rows):  # A row's scores are correlated between seeds.
        return 0.8 * random.normal(size=rows) + 0.6 * random.normal(size=(3, rows))

    estimates = [
        ranking.roc_auc(
            make_sample(draw(500), draw(50) + random.normal(gap, seed_deviation, (3, 1)))
        )
        for _ in range(1000)
    ]
    assert 0.92 <= coverage(estimates, auc) <= (0.98 if auc == 0.8 else 1)


def pair(random, aucs, seed_deviation, agreement):
    """Simulate two methods on 500 legitimate rows and 50 frauds, with correlated seed effects."""
    common = random.normal(size=550)
    together = random.normal(size=(3, 1))
    samples = []
    for auc in aucs:
        row_effects = agreement * common + (1 - agreement**2) ** 0.5 * random.normal(size=550)
        scores = 0.8 * row_effects + 0.6 * random.normal(size=(3, 550))
        luck = seed_deviation * (0.6 * together + 0.8 * random.normal(size=(3, 1)))
        scores[:, 500:] += stats.norm.ppf(auc) * np.sqrt(2 + seed_deviation**2) + luck
        samples.append(make_sample(scores[:, :500], scores[:, 500:], rate=0.01, sampled=True))
    return samples


@pytest.mark.parametrize(("auc", "other"), [(0.8, 0.75), (0.95, 0.9), (0.99, 0.97)])
@pytest.mark.parametrize(("seed_deviation", "agreement"), [(0, 0.5), (0.3, 0.5), (0.3, 0.95)])
def test_paired_differences_cover_and_equal_methods_rarely_differ_significantly(
    auc, other, seed_deviation, agreement
):
    random = np.random.default_rng(0)

    def gaps(aucs):
        drawn = (pair(random, aucs, seed_deviation, agreement) for _ in range(600))
        return [difference(*map(ranking.roc_auc, samples)) for samples in drawn]

    lows, highs = np.array([gap.interval() for gap in gaps((auc, other))]).T
    covered = np.mean((lows <= auc - other) & (auc - other <= highs))
    false_positives = np.mean([gap.sign(1) != 0 for gap in gaps((auc, auc))])
    assert 0.92 <= covered <= (0.98 if auc == 0.8 else 1) and false_positives <= 0.07


def test_pairing_finds_a_difference_that_the_single_intervals_hide():
    random = np.random.default_rng(0)
    legitimate, fraud = random.normal(size=(1, 500)), random.normal(1, size=(1, 50))
    first, second = (ranking.roc_auc(make_sample(legitimate, fraud + gap)) for gap in (0.2, 0))
    assert first.low < second.value and difference(first, second).sign(5) == 1
    assert difference(first, first).sign(1) == 0


def test_the_other_intervals_and_their_differences_cover():
    random = np.random.default_rng(0)

    def draw(legitimate, frauds):
        amounts = ByClass(random.lognormal(5, 0.7, legitimate), random.lognormal(5, 0.7, frauds))
        settings = MetricSettings(Rewards(), 0.08, 30, amounts)
        rows = random.normal(size=(1, legitimate)), random.normal(2, size=(1, frauds))
        noisy = (part + random.normal(0.2, 0.7, part.shape) for part in rows)
        return MetricCalculator(make_sample(*rows), settings), MetricCalculator(
            make_sample(*noisy), settings
        )

    population = draw(1_000_000, 100_000)
    samples = [draw(600, 60) for _ in range(300)]
    for metric in (name for name in METRICS if name not in COSTS):
        truths = [measure(metric).value for measure in population]
        estimates = [[measure(metric) for measure in both] for both in samples]
        assert coverage([second for _, second in estimates], truths[1]) >= 0.92, metric
        if metric == "calibration_error":  # Its bias differs between methods.
            assert estimates[0][0].sources is None
            continue
        lows, highs = np.array([difference(*both).interval() for both in estimates]).T
        truth = truths[0] - truths[1]
        assert np.mean((lows <= truth) & (truth <= highs)) >= 0.92, metric


def test_perfect_separation_is_not_certainty():
    estimate = ranking.roc_auc(make_sample(np.zeros((3, 500)), np.ones((3, 50))))
    assert (estimate.value, estimate.high) == (1, 1)
    assert 0.9 < estimate.low < 0.96


def test_no_false_alarm_in_250_rows_gives_exact_bounds():
    sample = make_sample(np.zeros((1, 250)), np.full((1, 250), 2.0), 0.0013, sampled=True)
    estimate = confusion.decision_metric("precision", sample, Rewards())
    recall = 0.025 ** (1 / 250)
    assert (estimate.value, estimate.status, estimate.high) == (None, "bound", 1)
    assert estimate.low == pytest.approx(
        0.0013 * recall / (0.0013 * recall + 0.9987 * (1 - recall))
    )
    assert estimate.note in [
        f"a point estimate needs about {n},000 legitimate test rows" for n in (15, 16, 17)
    ]


def test_calibration_finds_the_likelihood_ratio_at_any_class_balance():
    random = np.random.default_rng(0)
    labels = (random.random(100_000) < 0.03).astype(np.int8)
    slope, intercept = calibrate(random.normal(2.0 * labels), labels)
    assert (slope, intercept) == pytest.approx((2, -2), abs=0.1)
