"""Budgets and review costs, options without effect, and results that other runs leave alone."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import cli, scores

import harness
from benchmarks.cases import load_dataset
from harness import InputError

TREE = {"method": "lightgbm", "shots": "all", "seeds": 1}


@pytest.mark.parametrize(("budget", "reviews"), [(None, 10_005), (20, 20), ("1%", 100.05)])
@pytest.mark.parametrize("cost", [50, 5000])
def test_a_budget_limits_and_a_cost_decides_what_money_saved_counts(budget, reviews, cost):
    rows = scores(**TREE)
    amount = harness.simulate()["amount"][rows["row"]].to_numpy()
    loss = rows["probability"].to_numpy() * amount
    order = np.argsort(-loss)
    reviewed = (reviews - np.arange(len(rows))).clip(0, 1) * (loss[order] > cost)
    expected = reviewed @ (rows["label"].to_numpy() * amount - cost)[order] / len(rows)
    table = harness.load("runs/simulated", metric="money_saved", budget=budget, review_cost=cost)
    assert table["value"][0] == pytest.approx(expected)


def test_a_budget_is_a_number_or_a_share_in_every_command(frame, capsys):
    harness.run("simulated", data=frame, out="run", **TREE)  # 399 test rows
    model = harness.fit("simulated", data=frame, method="lightgbm")
    stream = {"data": frame, "method": "lightgbm", "mode": "frozen", "seeds": 1, "periods": 1}
    for budget in (19, "19", "4.762%", 0.04762):
        table = harness.load("run", metric="recall_at_budget", budget=budget)
        assert table["value"][0] == pytest.approx(19 / 57, abs=0.04)
        assert model.predict(frame[:399], budget=budget)["decision"].sum() == 19
        periods = harness.stream("simulated", budget=budget, **stream).periods
        assert periods["caught"][0] + periods["false_alarm"][0] == pytest.approx(19)
    for call in (
        lambda: harness.load("run", budget="1.5"),
        lambda: model.predict(frame, budget="101%"),
        lambda: harness.stream("simulated", budget="-3", **stream),
    ):
        with pytest.raises(InputError, match="give a number of reviews"):
            call()
    assert "recall_at_budget" in cli("table", "run", "--budget", 19).stdout
    model.predict(frame[:99], budget="1%")
    assert "no row is flagged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "options"),
    [
        (harness.run, {"method": "lightgbm", "select": "bogus"}),
        (harness.run, {"method": "lightgbm", "dtype": "banana"}),
        (harness.run, {"method": "lightgbm", "template": "nosuch"}),
        (harness.run, {"method": "lightgbm", "engine": {"batch_tokens": 9}}),
        (harness.run, {"method": "llm", "encoder": "bert"}),
        (harness.run, {"method": "lightgbm", "shots": 4, "train_rows": 100}),
        (harness.run, {"method": "lightgbm", "time_unit": "days"}),
        (harness.fit, {"method": "lightgbm", "jobs": 8}),
        (harness.fit, {"method": "lightgbm", "test_rows": 8}),
        (harness.bandit, {"leaves": 4}),
        (harness.bandit, {"arms": "tree", "shots": 4}),
        (harness.stream, {"time": "step", "drift_at": 0.5}),
        (harness.stream, {"time": "step", "jobs": 2}),
    ],
)
def test_an_option_that_nothing_uses_is_refused(call, options, frame):
    flag = list(options)[-1].replace("_", "-")
    with pytest.raises(InputError, match=f"--{flag} has no effect"):
        call(frame, label="isFraud", **options)
    assert not Path("runs").exists()


def test_options_of_a_model_or_a_table_that_nothing_uses_are_refused(frame):
    model = harness.fit(frame, label="isFraud", method="naive-bayes")
    for options in ({"dtype": "float32"}, {"earlier": frame}):
        with pytest.raises(InputError, match="has no effect"):
            model.predict(frame, **options)
    with pytest.raises(InputError, match="--review-cost has no effect"):
        harness.load("run", metric="roc_auc", review_cost=5)
    with pytest.raises(InputError, match="--seed must be"):
        harness.fit(frame, label="isFraud", method="naive-bayes", seed=-1)


def test_an_experiment_file_may_be_run_with_other_methods():
    Path("own.yaml").write_text("task: simulated\nmethod: llm\ntemplate: json\nshots: 4\nseeds: 1")
    assert harness.run("own.yaml", method="logistic", metric="roc_auc")["status"][0] == "ok"


def test_default_shot_counts_that_the_frauds_cannot_fill_do_not_stop_the_others():
    rows = harness.simulate(430, fraud_rate=0.1)
    options = {"label": "isFraud", "method": "logistic", "seeds": 1, "metric": "roc_auc"}
    table = harness.run(rows, **options)
    assert table["status"].tolist() == ["ok", "ok", "not applicable"] and not table.attrs["failed"]
    assert "64 shots need 32 frauds" in table["note"][2]
    with pytest.raises(InputError, match="64 shots need 32 frauds"):
        harness.run(rows, shots=64, **options)


@pytest.fixture
def scored(frame):
    risk = frame["isFraud"] + np.random.default_rng(0).normal(size=len(frame))
    return frame.assign(risk=risk)


def test_entering_a_column_as_a_method_keeps_the_other_lines(scored):
    options = TREE | {"label": "isFraud", "out": "run", "metric": "roc_auc"}
    before = harness.run(scored, **options)
    harness.run(scored, **options | {"method": "column:risk"})
    harness.run(scored, **options | {"method": "logistic"})
    table = harness.load("run", metric="roc_auc")
    assert table["method"].tolist() == ["lightgbm", "column:risk", "logistic"]
    assert table["value"][0] == before["value"][0]
    assert table["note"].str.contains("'risk' is one of its features").tolist() == [1, 0, 1]
    harness.run(scored.assign(amount=1), **options | {"method": "column:risk"})
    assert harness.load("run", metric="roc_auc")["method"].tolist() == ["column:risk"]


def test_a_column_of_scores_can_make_a_bandits_arms(scored):
    options = {"label": "isFraud", "arms": "column:risk", "rounds": 500, "runs": 2}
    assert harness.bandit(scored, **options).arms["arm"][0].startswith("score q10")


def test_a_small_run_changes_no_other_line_and_takes_no_rows_from_its_own():
    harness.run("simulated", **TREE | {"method": ["lightgbm", "naive-bayes", "logistic"]})
    before = harness.load("runs/simulated")
    harness.run("simulated", test_rows=100, **TREE | {"method": ["knn", "logistic"]})
    after = harness.load("runs/simulated")
    others = after[after["method"] != "knn"].reset_index(drop=True)
    pd.testing.assert_frame_equal(others.drop(columns="verdict"), before.drop(columns="verdict"))
    assert (others["verdict"][before["verdict"] == "behind"] == "behind").all()
    printed = cli("table", "runs/simulated").stdout
    assert "on 10,005 test rows" in printed and "on 100 test rows (50 frauds) of 10,005" in printed


def test_a_difference_stays_within_what_the_metric_allows(frame):
    options = {"data": frame, "shots": 2, "seeds": 2, "test_rows": 6, "out": "run"}
    harness.run("simulated", method=["knn", "decision-tree", "naive-bayes", "lightgbm"], **options)
    gaps = harness.load("run", against="knn", metric=["roc_auc", "recall", "accuracy"])
    assert gaps["low"].min() == -1 and gaps["high"].max() == 1


def test_a_task_that_renames_one_column_keeps_the_others(frame):
    Path("own.yaml").write_text("extends: paysim\ncolumns: {amount: {name: sum}}")
    own, parent = (load_dataset(task, data=frame).task for task in ("own.yaml", "paysim"))
    assert list(own.columns) == list(parent.columns) and own.plain_name("amount") == "sum"
    assert own.columns["amount"].format == parent.columns["amount"].format == "money"


def test_a_personal_column_binds_later_commands_in_its_folder(frame, tiny):
    rows = frame.assign(holder=[f"Zyx {n % 9}" for n in range(len(frame))])
    options = {"label": "isFraud", "out": "run"}
    harness.run(rows, personal="holder", method="logistic", shots=4, seeds=1, **options)
    (shown,) = harness.show_prompts("list", rows, model=tiny, **options)
    assert "[personal]" in shown["prompt"] and "Zyx" not in shown["prompt"]
    harness.bandit(rows, category="holder", rounds=500, runs=2, **options)
    harness.stream(rows, time="step", method="logistic", seeds=1, inject=5, periods=2, **options)
    assert not any(b"Zyx" in path.read_bytes() for path in Path("run").rglob("*.*"))
