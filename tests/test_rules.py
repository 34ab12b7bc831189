"""The first eight rules of a fair comparison, in the order of docs/comparison.md."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import GPT2, experiment, real_data, scores

import harness
from benchmarks.cases import load_dataset
from harness import InputError
from harness.running.job import make_job
from harness.running.plan import Plan

TREES = ["random-forest", "xgboost", "lightgbm"]
OUTCOME = ["method", "shots", "row", "score", "decision"]


def sides(found):
    side = np.empty(len(found.table.labels), int)
    for number, part in enumerate(vars(found.split).values()):
        side[part.rows()] = number
    return pd.Series(side)


@pytest.mark.parametrize("base_rate", [None, 0.02])
def test_1_test_labels_change_no_score_or_decision(base_rate, frame, tiny):
    frame = frame[::4].reset_index(drop=True)
    options = {"method": ["llm", "lightgbm"], "template": "list", "shots": [4, "all"], "columns": 3}
    options |= {"model": tiny, "test_rows": "all", "base_rate": base_rate}
    before = scores(data=frame, out="before", **options)
    frame.loc[before["row"].unique()[::2], "isFraud"] ^= 1
    after = scores(data=frame, out="after", **options)
    assert (before["label"] != after["label"]).any()
    pd.testing.assert_frame_equal(before[OUTCOME], after[OUTCOME], check_exact=True)


def test_1_other_test_rows_shape_no_statistic(frame, tiny):
    Path("levels.jinja").write_text("{{ row.amount | level }} {{ row.type }} {{ answer }}\n")
    options = {"method": ["llm", "xgboost"], "template": "levels.jinja", "shots": 16, "model": tiny}
    before = scores(data=frame, out="before", dtype="float32", **options)
    changed = before["row"].unique()[20:]
    frame.loc[changed, ["amount", "type"]] = [1e9, "AAA"]
    after = scores(data=frame, out="after", dtype="float32", **options)
    kept = ~before["row"].isin(changed)
    np.testing.assert_allclose(before["score"][kept], after["score"][kept], atol=1e-4)


@pytest.mark.parametrize("kind", ["stratified", "time", "group"])
def test_1_identical_rows_stay_on_one_side(kind, frame):
    side = sides(load_dataset(data=pd.concat([frame, frame]), split=kind))
    assert side[:2000].tolist() == side[2000:].tolist()
    assert side.value_counts(normalize=True)[2] == pytest.approx(0.2, abs=0.04)


def test_1_times_and_groups_stay_on_one_side(frame):
    frame = frame.sample(frac=1, random_state=0, ignore_index=True)
    steps = frame["step"].groupby(sides(load_dataset(data=frame, split="time")))
    assert (steps.max().to_numpy()[:-1] < steps.min().to_numpy()[1:]).all()
    assert (
        sides(load_dataset(data=frame, split="group")).groupby(frame["nameOrig"]).nunique().max()
        == 1
    )


def test_2_shots_are_balanced_nested_shuffled_and_from_training(frame):
    found = load_dataset(data=frame)
    train = found.split.train
    few, many = train.shots(4, seed=1), train.shots(64, seed=1)
    assert set(few) < set(many) < set(train.rows()) and len(set(many)) == 64
    labels = found.table.labels[many]
    assert labels.sum() == 32 and 10 < (np.diff(labels) != 0).sum() < 54
    assert set(train.shots(64, seed=2)) != set(many)
    with pytest.raises(InputError, match="1000 shots need 500 frauds"):
        train.shots(1000, seed=0)


def test_2_every_method_gets_the_same_rows(frame, tiny):
    plan = Plan(experiment(data=frame, model=tiny, shots=8, seeds=2, test_rows=40))
    jobs = [(cell.seed, make_job(plan.dataset, cell)) for cell in plan.cells]
    assert len({(seed, tuple(job.data.train.rows.index)) for seed, job in jobs}) == 2
    assert len({tuple(job.test.index) for _, job in jobs}) == 1
    shown = harness.show_prompts("list", "simulated", data=frame, model=tiny, shots=8, seed=1)
    assert shown[0]["shot_rows"] == jobs[-1][1].data.train.rows.index.tolist()
    assert all(job.context.validation is None for _, job in jobs)


def test_3_k_labels_means_k_labels(frame):
    options = {"method": TREES, "shots": 16, "base_rate": 0.05}
    before = scores(data=frame, out="before", **options)
    frame.loc[load_dataset(data=frame).split.validation.rows(), "isFraud"] ^= 1
    pd.testing.assert_frame_equal(
        before[OUTCOME], scores(data=frame, out="after", **options)[OUTCOME]
    )
    probability = 1 / (1 + np.exp(-before["score"]) * 0.95 / 0.05)
    assert before["decision"].tolist() == (probability > 1 / 11).tolist()
    assert before["decision"].nunique() == 2
    assert harness.load("before", metric="recall")["note"].str.contains("uncalibrated").all()


def test_4_a_prompt_does_not_depend_on_its_rows_label(frame, tiny):
    options = {"data": frame, "model": tiny, "rows": [1999], "select": "nearest"}
    before = harness.show_prompts("json", "simulated", **options)
    frame.loc[1999, "isFraud"] ^= 1
    assert harness.show_prompts("json", "simulated", **options) == before


def test_5_weights_undo_the_sampling(frame):
    options = {"data": frame, "split": "stratified", "method": "lightgbm", "shots": 4}
    small = scores(base_rate=0.002, test_rows=20, out="small", **options)
    large = scores(base_rate=0.002, test_rows=200, out="large", **options)
    assert (len(small), small["label"].sum(), len(large), large["label"].sum()) == (20, 10, 200, 40)
    assert set(small["row"]) < set(large["row"])
    for found, rate in ((small, 0.002), (large, 0.002), (scores(test_rows=20, **options), 0.1)):
        assert np.average(found["label"], weights=found["weight"]) == pytest.approx(rate)
    assert "fraud rate of 0.2%" in harness.load("small")["note"][0]


def test_5_each_line_keeps_its_rows_and_a_pair_is_compared_on_those_that_it_shares(frame):
    options = {"data": frame, "shots": 16, "seeds": 1, "metric": "roc_auc"}
    few = harness.run("simulated", method="lightgbm", test_rows=20, out="alone", **options)
    whole = harness.run("simulated", method="lightgbm", out="both", **options)
    small = harness.run("simulated", method="xgboost", test_rows=20, out="both", **options)
    both = harness.load("both", metric="roc_auc")
    assert both["value"].tolist() == [whole["value"][0], small["value"][0]]
    assert "on 399 test rows" in both["note"][0] and "on 20 test rows" in both["note"][1]
    gap = harness.load("both", metric="roc_auc", against="xgboost")
    assert gap["value"][0] == pytest.approx(few["value"][0] - small["value"][0])
    assert "compared on the 20 test rows" in gap["note"][0]


def test_6_precision_from_a_few_legitimate_rows_is_a_bound():
    options = {"method": "lightgbm", "shots": "all", "seeds": 1}
    table = harness.run("simulated", test_rows=200, base_rate=0.001, **options).set_index("metric")
    for metric in ("precision", "f1", "f2", "macro_f1", "mcc", "average_precision"):
        line = table.loc[metric]
        assert line["status"] == "bound" and np.isnan(line["value"])
        assert line["high"] - line["low"] > 0.25 and "legitimate test rows" in line["note"]
    for metric in (
        "precision_at_budget",
        "recall_at_budget",
        "money_saved",
        "brier",
        "calibration_error",
    ):
        assert table.loc[metric, "status"] == "bound" and np.isnan(table.loc[metric, "value"])
    assert "needs 300" in table.loc["recall_at_1pct_fpr", "note"]
    assert set(table.loc[["roc_auc", "recall", "reward"], "status"]) == {"ok"}
    whole = harness.run("simulated", **options).set_index("metric")
    assert set(whole["status"]) == {"ok"}
    assert whole.loc["roc_auc", "value"] > 0.95 and whole.loc["reward", "value"] > 0.7


def test_7_trees_learn_from_four_real_rows():
    options = {"data": real_data("paysim_all_frauds.csv"), "split": "stratified"}
    table = harness.run("paysim", method=TREES, shots=[4, 64], metric="roc_auc", **options)
    worst = table.groupby("shots")["value"].min()
    assert worst[4] >= 0.72 and worst[64] >= 0.96


def test_7_trees_take_any_names_unseen_categories_and_repeat(frame):
    frame = frame.rename(columns={"amount": 'a[0] <"b">, {c}: é'}).assign(empty=np.nan)
    frame.loc[1900:, "type"] = "NEW"
    options = {"label": "isFraud", "time": "step", "method": TREES, "shots": [4, "all"]}
    first = scores(frame, out="first", **options)
    assert first.groupby(["method", "shots"], sort=False)["score"].nunique().min() > 1
    pd.testing.assert_frame_equal(first, scores(frame, out="second", **options), check_exact=True)


def test_8_tied_llm_scores_are_noted(tiny):
    Path("ties.jinja").write_text("{{ row.parties }}: {{ answer }}")
    scores(method="llm", template="ties.jinja", model=tiny, shots=0, test_rows=40)
    assert "only 2 distinct scores" in harness.load("runs/simulated")["note"][0]


def test_8_nothing_is_silent(frame):
    options = {"data": frame, "model": GPT2, "template": "text", "seeds": 1, "test_rows": 4}
    table = harness.run(
        "simulated",
        method=["llm", "lightgbm"],
        shots=[0, 32],
        set={"lightgbm.defaults": "library"},
        metric="roc_auc",
        **options,
    )
    assert table["status"].tolist() == ["ok", "failed", "not applicable", "ok"]
    assert "constant score" in table["note"][3]
    rows = load_dataset(data=frame).split.test.sample(4).rows()
    shown = harness.show_prompts("text", "simulated", data=frame, model=GPT2, shots=32, rows=rows)
    assert f"needs {max(len(r['token_ids']) for r in shown):,} tokens" in table["note"][1]
    assert table.attrs["failed"] == 1
