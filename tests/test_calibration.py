"""Calibration: it never changes the ranking (rule 9), and uses the right rows and base rate."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import scores

import harness
from benchmarks.cases import load_dataset
from harness.methods.platt import calibrate
from harness.studies.stream.player import Player


def small_table(seed, rows=400, rate=0.05, signal=0.5):
    random = np.random.default_rng(seed)
    fraud = random.permutation(rows) < rate * rows
    columns = random.normal(size=(rows, 5)) + signal * fraud[:, None]
    return pd.DataFrame(columns).add_prefix("x").assign(fraud=fraud)


def keeps_ranking(predictions):
    return predictions["probability"].rank().equals(predictions["score"].rank())


@pytest.mark.parametrize("signal", [-50, -1, 0, 1, 50])
@pytest.mark.parametrize("frauds", [1, 3, 500])
def test_the_slope_is_positive_whatever_the_labels_say(signal, frauds):
    labels = (np.arange(1000) < frauds).astype(np.int8)
    values = np.random.default_rng(0).normal(signal * labels)
    slope, intercept = calibrate(values, labels)
    odds = np.exp(slope * values + intercept) * frauds / (1000 - frauds)
    assert slope > 0 and np.mean(odds / (1 + odds)) == pytest.approx(frauds / 1000)


def test_probabilities_keep_the_ranking_on_200_small_tables():
    methods = ["lightgbm", "logistic", "xgboost", "naive-bayes"]
    for seed in range(200):
        rows = small_table(seed, 200, signal=0.3 * (seed % 3))
        model = harness.fit(rows, label="fraud", method=methods[seed % 4])
        assert keeps_ranking(model.predict(small_table(seed + 200, 100))), seed


@pytest.mark.parametrize("method", ["lightgbm", "xgboost", "logistic:pearson", "linucb"])
def test_with_few_frauds_fit_learns_from_all_rows_and_its_probabilities_hold(method, capsys):
    model = harness.fit(small_table(0, 600), label="fraud", method=method)
    assert "learning from 600 rows (30 frauds)" in capsys.readouterr().err
    new = small_table(1, 20_000)
    probabilities = model.predict(new)["probability"]
    assert probabilities.mean() == pytest.approx(0.05, abs=0.02)
    assert ((probabilities - new["fraud"]) ** 2).mean() < 0.05 * 0.95


def test_columns_that_were_chosen_on_noise_give_no_confidence():
    def noise(seed):
        random = np.random.default_rng(seed)
        columns = pd.DataFrame(random.normal(size=(400, 300))).add_prefix("x")
        return columns.assign(fraud=np.arange(400) % 10 == 0)

    model = harness.fit(noise(0), label="fraud", method="logistic:pearson")
    assert model.predict(noise(1))["probability"].std() < 0.03


def test_a_model_of_shots_is_calibrated_on_all_other_rows(capsys):
    harness.fit(small_table(0, 600), label="fraud", method="logistic", shots=8)
    assert "calibrating on another 592 rows (26 frauds)" in capsys.readouterr().err


def test_calibration_reverses_no_fold():
    gaps = []
    for seed in range(8):
        rows = small_table(seed, 600, rate=0.025)
        predictions = scores(rows, label="fraud", method="lightgbm", shots="all", out="run")
        assert predictions.sort_values("score")["probability"].is_monotonic_increasing
        (entry,) = json.loads(Path("run/run.json").read_text())["cells"]
        fold_aucs = []
        for key in entry["folds"]:
            raw = pd.read_parquet(f"run/cells/{key}/scores.parquet").set_index("row")["score"]
            assert predictions["probability"][raw.index].rank().equals(raw.rank())
            fold_aucs.append(roc_auc_score(rows["fraud"][raw.index], raw))
        gaps.append(roc_auc_score(predictions["label"], predictions["score"]) - np.mean(fold_aucs))
    assert np.mean(gaps) == pytest.approx(0, abs=0.04)


def test_a_stored_cell_with_a_negative_slope_keeps_its_order_and_says_so():
    scores(small_table(0, 600), label="fraud", method="logistic", shots="all", folds=1, out="run")
    (path,) = Path("run").glob("cells/*/cell.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"slope": -2}))
    assert keeps_ranking(harness.export("run"))
    assert "negative slope" in harness.load("run")["note"][0]


def test_a_score_column_with_negative_correlation_gets_a_note_and_is_not_reversed():
    rows = small_table(0, 2000, rate=0.2, signal=-1)
    predictions = scores(rows, label="fraud", method="column:x0", shots="all", folds=1, out="run")
    assert (
        keeps_ranking(predictions) and "may need to be reversed" in harness.load("run")["note"][0]
    )


def test_a_stream_reviews_the_highest_scores_after_every_refit(monkeypatch):
    slopes = []
    priorities = Player.priorities

    def record_slope(player, *arguments):
        slopes.append(player.pipeline.record.slope)
        return priorities(player, *arguments)

    monkeypatch.setattr(Player, "priorities", record_slope)
    for seed in range(4):
        rows = small_table(seed, 600, signal=0).assign(at=np.arange(600.0) / 7)
        options = {"method": "logistic", "seeds": 1, "periods": 4, "refit_every": 1}
        harness.stream(rows, label="fraud", time="at", **options)
    assert len(set(slopes)) > 8 and min(slopes) > 0


def test_under_a_time_split_probabilities_are_at_the_latest_rate():
    parts = [small_table(0, 6000, rate=0.01), small_table(1, 4000, rate=0.08)]
    rows = pd.concat(parts, ignore_index=True).assign(at=np.arange(10_000) / 7)
    options = {"label": "fraud", "time": "at", "method": "logistic"}
    probabilities = harness.fit(rows, **options).predict(small_table(2, 5000, rate=0.08))[
        "probability"
    ]
    assert probabilities.mean() == pytest.approx(0.08, rel=0.15)
    tested = scores(rows, shots="all", **options)
    assert tested["probability"].mean() == pytest.approx(0.08, rel=0.15)
    assert load_dataset(rows, base_rate=0.3, **options).record.base_rate == 0.3
