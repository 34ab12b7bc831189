"""The features that `raw` makes of text, times, categories and entities, and rule 4 for them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from support import experiment, real_data, scores

import harness
from benchmarks.cases import load_dataset
from harness.methods.features import text_score
from harness.methods.features.screening import uninformative_features
from harness.running.dataset import Dataset
from harness.running.grid import only_cell
from harness.running.job import make_job

WORDS = ["rent", "lunch", "books", "fuel", "gift", "bills", "taxi", "for", "the", "new", "my"]
HANZI = list("书本上周账单午饭朋友加油商店我的新房租")


def payments(count=2000, seed=0):
    """Every kind of column, and a label that has nothing to do with them."""
    random = np.random.default_rng(seed)
    at = pd.Timestamp(2024, 1, 1) + pd.to_timedelta(random.integers(60 * 86400, size=count), "s")
    return pd.DataFrame(
        {
            "at": at.sort_values(),
            "opened": at.normalize() - pd.to_timedelta(random.integers(61, 400, size=count), "D"),
            "user_id": [f"U{n}" for n in random.integers(count // 8, size=count)],
            "merchant": [
                f"M{chr(65 + n % 26)}{chr(65 + n // 26)}" for n in random.integers(80, size=count)
            ],
            "zip": [f"{n:05}" for n in random.integers(2000, 2200, size=count)],
            "memo": [" ".join(words) for words in random.choice(WORDS, (count, 6))],
            "amount": random.lognormal(4, 0.5, count).round(2),
            "fraud": random.random(count) < 0.3,
        }
    )


def training_features(rows, shots="all", method="lightgbm", labels=None, **options):
    """`labels` changes the training labels after the rows have been split."""
    asked = experiment(rows, label="fraud", method=method, shots=shots, seeds=1, folds=1, **options)
    job = make_job(Dataset(asked), only_cell(asked, method))
    train = job.data.train
    if labels:
        train = train._replace(labels=labels(train.labels.copy()))
    features = job.pipeline.fit_views(replace(job.data, train=train), job.context)
    return features.rows.droplevel(0, axis=1), features.labels


def auc(rows, **options):
    found = scores(rows, **{"label": "fraud", "method": "lightgbm", "shots": "all"} | options)
    return roc_auc_score(found["label"], found["score"])


def test_features_have_readable_names():
    rows = payments()
    rows.loc[:5, "memo"] = np.repeat([letter * 90 + " twice" for letter in "abc"], 2)
    names = set(training_features(rows, time="at")[0])
    assert {
        "at_hour",
        "at_weekday=Monday",
        "days_from_opened_to_at",
        "user_id_count_in_last_24_hours",
        "user_id_amount_in_last_7_days",
        "user_id_amount_to_mean_ratio",
        "user_id_relative_fraud_rate",
        "merchant_relative_fraud_rate",
        "zip_as_number",
        "memo_text_score",
    } <= names
    assert max(map(len, names)) < 40


@pytest.mark.parametrize(
    "options", [{}, {"time": "at"}, {"split": "group", "entity": "user_id"}], ids=str
)
def test_with_random_labels_no_feature_predicts_them(options):
    features, labels = training_features(payments(6000), **options)
    learned = features.filter(regex="fraud_rate|text_score").columns
    assert len(learned) >= 3
    for name, values in features.items():
        assert roc_auc_score(labels, values.fillna(0)) == pytest.approx(0.5, abs=0.035), name
    trees = HistGradientBoostingClassifier(max_iter=30, early_stopping=False)
    for columns in [*([name] for name in learned), features.columns]:
        found = cross_val_score(trees, features[columns], labels, scoring="roc_auc").mean()
        assert found == pytest.approx(0.5, abs=0.04), columns


@pytest.mark.parametrize("options", [{}, {"time": "at"}, {"shots": 64}], ids=str)
def test_no_row_sees_its_own_label(options):
    def flip(labels):
        labels[40] = 1 - labels[40]
        return labels

    rows = payments(600)
    before, after = (training_features(rows, labels=f, **options)[0] for f in (None, flip))
    pd.testing.assert_series_equal(after.iloc[40], before.iloc[40])
    assert not after.equals(before)
    if "time" in options:
        pd.testing.assert_frame_equal(after[:40], before[:40])


def test_copies_and_accounts_of_a_group_split_do_not_see_each_other():
    rows = payments(1500).drop(columns="user_id")
    features, labels = training_features(pd.concat([rows] * 3))
    for name, values in features.filter(regex="fraud_rate|text_score").items():
        assert roc_auc_score(labels, values) < 0.56, name
    rows = payments()
    rows["fraud"] = rows.groupby("user_id")["fraud"].transform("first")
    assert "user_id_relative_fraud_rate" not in training_features(rows)[0]


def test_at_k_shots_only_k_labels_are_used():
    asked = experiment(payments(), label="fraud", method="lightgbm", shots=64, seeds=1)
    dataset = Dataset(asked)
    cell = only_cell(asked, "lightgbm")

    def test_features():
        job = make_job(dataset, cell)
        job.pipeline.fit_views(job.data, job.context)
        return job.pipeline.transform(job.test), job.data.train.rows.index

    before, shots = test_features()
    others = np.setdiff1d(np.arange(2000), shots)
    dataset.table.labels[others] = 1 - dataset.table.labels[others]
    assert before.filter(like="text_score").size
    pd.testing.assert_frame_equal(test_features()[0], before)


def test_a_graph_network_gets_no_feature_that_holds_labels():
    features, _ = training_features(payments(600), method="gcn", time="at")
    assert not features.filter(regex="fraud_rate|text_score").size


def test_the_papers_preset_adds_no_learned_features():
    features, _ = training_features(payments(600), time="at", set={"raw.preset": "paper"})
    assert not features.filter(regex="fraud_rate|text_score|as_number").size


def with_text(kind, count=1200):
    random = np.random.default_rng(3)
    fraud = random.random(count) < 0.3
    tells = fraud ^ (random.random(count) < 0.03)

    def text(tell):
        number = random.integers(10**6)
        noise = "".join(random.choice(list("bcdfghklm"), 5))
        words = " ".join(random.choice(WORDS, 5))
        return {
            "words": f"{words} {'urgent' if tell else 'thanks'}",
            "order": f"{words} {'paid not refunded' if tell else 'refunded not paid'}",
            "chinese": "".join(random.choice(HANZI, 8)) + ("紧急" if tell else "谢谢"),
            "inside words": f"{words} {noise}{'крипто' if tell else 'аренда'}{noise}",
            "e-mail": f"u{number}@{'temp' if tell else 'post'}.example",
            "local part": f"{noise}{'.promo' if tell else '.home'}@post.example",
            "url": f"https://{noise}.example/{'verify' if tell else 'cart'}?id={number}",
        }[kind]

    return pd.DataFrame(
        {"x": list(map(text, tells)), "amount": random.random(count), "fraud": fraud}
    )


@pytest.mark.parametrize(
    "kind", ["words", "order", "chinese", "inside words", "e-mail", "local part", "url"]
)
def test_trees_learn_from_text(kind):
    assert auc(with_text(kind), folds=1) > 0.92


@pytest.mark.parametrize("word", ["confirmed", "骗"])
def test_a_word_that_gives_the_label_away_is_named_as_a_leak(word):
    rows = payments(600)
    assert not load_dataset(rows, label="fraud").record.leaks
    rows["memo"] += np.where(rows["fraud"], f" {word}", "")
    (note,) = load_dataset(rows, label="fraud").record.leaks
    assert f"the word '{word}' in 'memo' marks 100% of frauds" in note


def test_a_leaking_date_is_named_without_its_derived_features():
    rows = payments(600)
    (note,) = load_dataset(
        rows.assign(refunded=rows["at"][rows["fraud"]]), label="fraud"
    ).record.leaks
    assert note.endswith("(remove with --drop refunded)")


def test_copies_with_different_links_stay_on_one_side():
    rows = pd.concat([payments(400)] * 3)
    assert auc(rows.assign(link=[f"https://pay.example/{n}" for n in range(1200)])) < 0.62


def test_serial_numbers_in_text_do_not_give_a_sorted_file_away():
    rows = payments(3000)[["amount", "fraud"]].sort_values("fraud")
    assert auc(rows.assign(email=[f"user{n:05}@post.example" for n in range(3000)])) < 0.57


@pytest.mark.parametrize("personal", [[], ["x"]])
def test_a_saved_model_learns_from_addresses_and_holds_none(personal):
    rows = with_text("local part")
    rows.loc[:9, "x"] = "jane.doe@post.example"
    fitted = harness.fit(
        rows[:900], label="fraud", method="lightgbm", personal=personal, out="model"
    )
    predictions = harness.predict("model", rows[900:])
    assert roc_auc_score(rows["fraud"][900:], predictions["score"]) > 0.92
    singly = [fitted.predict(rows[n : n + 1])["score"].item() for n in range(900, 910)]
    assert singly == predictions["score"][:10].tolist()
    assert not any(b"jane" in path.read_bytes() for path in Path("model").rglob("*.*"))


def test_new_rows_may_have_no_text_or_only_unknown_text():
    rows = with_text("words")
    model = harness.fit(rows, label="fraud", method="logistic")
    for text in (None, "", "☃", "zzz qqq"):
        assert np.isfinite(model.predict(rows[:2].assign(x=text))["score"]).all()


def test_a_large_table_is_sampled_scored_in_parts_and_cached(monkeypatch):
    monkeypatch.setattr(text_score, "_MAX_CHARACTERS", 40_000)
    monkeypatch.setattr("harness.methods.features.learned._MIN_ROWS_TO_CACHE", 100)
    rows = with_text("words", 4000)
    first = auc(rows)
    assert first > 0.92 and len(list(Path("runs").rglob("arrays.safetensors"))) == 1
    monkeypatch.setattr("harness.methods.features.learned.fit_text_scorer", None)
    assert auc(rows, method="xgboost") > 0.92


def test_workers_are_sent_the_cached_text_model():
    rows = with_text("words", 8000)
    asked = experiment(rows, label="fraud", method="lightgbm", shots="all", seeds=1)
    job = make_job(Dataset(asked), only_cell(asked, "lightgbm"))
    job.pipeline.fit_views(job.data, job.context)
    (name,) = job.pipeline.cached_files(job.data, job.context, without=())
    assert name.endswith("arrays.safetensors")


def test_trees_learn_from_the_hour_gaps_windows_and_usual_amounts():
    rows = payments(3000).drop(columns=["memo", "zip", "merchant"])
    by_user = rows.groupby("user_id")
    usual = by_user["amount"].transform(lambda amounts: amounts.shift().expanding().mean())
    week = (
        rows.set_index("at")
        .groupby("user_id")["amount"]
        .transform(lambda a: a.rolling("7D").count())
    )
    for signal in (
        rows["at"].dt.hour.between(2, 5),
        rows["at"].dt.day_of_week == 2,
        (rows["at"] - rows["opened"]).dt.days < 120,
        rows["amount"] > 1.5 * usual,
        week.to_numpy() > 3,
    ):
        assert auc(rows.assign(fraud=signal), time="at", folds=1) > 0.98


@pytest.mark.parametrize("name", ["merchant", "merchant_id"])
@pytest.mark.parametrize("options", [{}, {"time": "at"}], ids=str)
def test_trees_learn_from_categories_of_many_values(name, options):
    rows = payments(4000)
    random = np.random.default_rng(5)
    risk = rows["merchant"].map(
        {key: random.choice([0.03, 0.7]) for key in sorted(set(rows["merchant"]))}
    )
    rows = rows[["at", "amount"]].assign(
        **{name: rows["merchant"]}, fraud=random.random(4000) < risk
    )
    best = roc_auc_score(rows["fraud"][3200:], risk[3200:])
    assert auc(rows, **options) > best - 0.04
    model = harness.fit(rows[:3200], label="fraud", method="lightgbm", **options)
    assert roc_auc_score(rows["fraud"][3200:], model.predict(rows[3200:])["score"]) > best - 0.04


def test_trees_ignore_generated_noise_and_never_the_tables_own_columns():
    rows = payments(3000)
    rows["fraud"] = rows["at"].dt.hour < 6
    features, labels = training_features(rows, time="at")
    task = Dataset(experiment(rows, label="fraud", time="at")).task
    kept = features.columns.delete(uninformative_features(features, labels, task))
    assert set(kept) == {"opened", "merchant", "zip", "memo", "amount", "at_hour"}


def test_with_few_frauds_trees_keep_weak_features_and_ignore_only_noisy_history():
    rows = payments(600)
    features, labels = training_features(rows, time="at")
    task = Dataset(experiment(rows, label="fraud", time="at")).task
    kept = set(features.columns.delete(uninformative_features(features, labels, task)))
    assert {"at_hour", "days_from_opened_to_at", "memo_text_score"} <= kept
    assert not {"user_id_earlier_count", "user_id_amount_to_mean_ratio"} & kept


@pytest.mark.parametrize(
    ("name", "options", "target"),
    [
        ("hotel_reviews", {"label": "label", "positive": "deceptive", "drop": "source"}, 0.95),
        ("customs", {"label": "Fraud", "time": "Date", "drop": "Critical Fraud"}, 0.8),
    ],
)
def test_the_baseline_on_real_tables(name, options, target):
    assert auc(real_data(f"own-files/{name}.csv"), **options) > target
