"""`harness stream`: drift, late labels and budgets."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import cli

import harness
from benchmarks.cases import load_dataset
from harness import InputError
from harness.config.studies import StreamSettings
from harness.methods.text.causal import CausalModel
from harness.studies.stream.player import Player
from harness.studies.stream.scenario import Stream

QUICK = {"seeds": 1, "periods": 6}
COUNTS = ["policy", "mode", "period", "flags"]


def flags(results):
    return results.periods.assign(flags=lambda p: p["caught"] + p["false_alarm"]).round(6)[COUNTS]


def stream_of(frame, **scenario):
    dataset = load_dataset(data=frame)
    return Stream(dataset, dataset.split.test, StreamSettings(**scenario), seed=0)


def test_an_online_policy_beats_its_frozen_version_after_sudden_drift():
    options = {"method": "dqn", "mode": ["frozen", "online"], "set": {"dqn.steps": 100_000}}
    result = harness.stream("simulated", drift="sudden", seeds=5, periods=10, **options)
    online = result.summary.set_index("mode").loc["online"]
    assert online["gain"] > 2 * online["gain_error"] > 0
    frozen = result.spans.query("policy == 'dqn steps=100000' and mode == 'frozen'")
    recall = frozen["recall"].tolist()
    assert recall[0] > 0.6 and recall[-1] < 0.3


@pytest.mark.parametrize(("delay", "labels"), [(0, "all"), (2, "all"), (1, "flagged")])
def test_no_policy_sees_a_label_before_it_is_due(delay, labels, frame, monkeypatch):
    due_rows = []  # For each period, these are the rows that will get a label.
    arrival_periods = []
    priorities = Player.priorities
    receive = Player.receive

    def watched_priorities(player, rows, amounts):
        result = priorities(player, rows, amounts)
        if player.mode == "online":
            due_rows.append(rows.index[(result > 0) | (labels == "all")])
        return result

    def watched_receive(player, feedback, amounts):
        if player.mode == "online":
            arrival_periods.append(len(due_rows))
            assert feedback.rows.index.equals(due_rows[-1 - delay])
        receive(player, feedback, amounts)

    monkeypatch.setattr(Player, "priorities", watched_priorities)
    monkeypatch.setattr(Player, "receive", watched_receive)
    harness.stream("simulated", data=frame, method="linucb", delay=delay, labels=labels, **QUICK)
    assert arrival_periods == list(range(1 + delay, 6))
    steps = [frame["step"][rows] for rows in due_rows]
    assert all(a.max() < b.min() for a, b in zip(steps, steps[1:], strict=False))  # noqa: RUF007


def test_labels_that_are_not_due_change_no_decision(frame):
    options = {"data": frame, "method": ["xgboost", "lints", "a2c"], "delay": 2, "refit_every": 1}
    options |= QUICK | {"set": {"a2c.steps": 2048, "a2c.update_steps": 2048}}
    before = flags(harness.stream("simulated", **options))
    frame.loc[stream_of(frame, periods=6).batch(1, None).rows.index, "isFraud"] ^= 1
    changed = (flags(harness.stream("simulated", **options)) != before)["flags"]
    # The second period's labels come two periods after its end, for the fifth.
    assert before["period"][changed].min() == 5 and "frozen" not in set(before["mode"][changed])
    assert {"refit", "online"} == set(before["mode"][changed])


def test_a_frozen_tree_decides_as_it_does_in_a_run(frame):
    options = {"data": frame, "method": "lightgbm", "seeds": 1, "base_rate": 0.3}
    summary = harness.stream("simulated", mode="frozen", **options).summary.iloc[0]
    table = harness.run("simulated", shots="all", **options).set_index("metric")["value"]
    for metric in ("precision", "recall", "f1", "reward"):
        assert summary[metric] == pytest.approx(table[metric])


def test_the_budget_goes_to_the_riskiest_rows(frame):
    options = QUICK | {"data": frame, "method": "lightgbm", "mode": "frozen"}
    unlimited, limited = (
        harness.stream("simulated", budget=budget, **options) for budget in (None, 3)
    )
    assert flags(limited)["flags"].tolist() == flags(unlimited)["flags"].clip(upper=3).tolist()
    assert limited.summary["precision"][0] > unlimited.summary["precision"][0]


def test_rewards_in_money(frame):
    options = QUICK | {"data": frame, "method": "linucb", "review_cost": 500}
    result = harness.stream("simulated", **options).periods
    totals = result.groupby(["policy", "mode"])["total_reward"].sum()
    lost = frame["amount"][load_dataset(data=frame).split.test.fraud].sum()
    assert totals["pass-everything", "frozen"] == pytest.approx(-lost)
    assert -lost / 4 < totals.drop("pass-everything").min() and totals.max() < -500 * 20


@pytest.mark.parametrize("drift", ["sudden", "gradual"])
def test_drift_changes_only_frauds_and_marks_each(drift, frame):
    stream = stream_of(frame, drift=drift, periods=4, drift_at=0.25, inject=50)
    shares = []
    for period in range(4):
        batch = stream.batch(period, None)
        real = batch.facts[batch.facts.index < len(frame)]
        changed = batch.rows["amount"][real.index] != frame["amount"][real.index]
        assert changed.tolist() == real["synthetic"].tolist() and real["label"][changed].all()
        added = batch.facts.drop(real.index)
        assert len(added) == 50 and added["synthetic"].all() and added["label"].all()
        assert batch.rows.dtypes.equals(stream.dataset.table.features.dtypes)
        shares.append(changed[real["label"] == 1].mean())
    assert (shares[0], shares[3]) == (0, 1) and (shares[1] == 1) == (drift == "sudden")


def test_an_adversary_lowers_a_frozen_policys_recall():
    options = {"method": "lightgbm", "mode": "frozen", "seeds": 1, "periods": 10, "inject": 20}
    no_drift, adversarial = (
        harness.stream("simulated", drift=drift, **options).periods["recall"]
        for drift in ("none", "adversary")
    )
    assert (
        no_drift[:2].equals(adversarial[:2])
        and adversarial[7:].mean() < 0.2 < 0.7 < no_drift[7:].mean()
    )


def test_drifted_rows_pass_through_the_views_again(frame, tiny, monkeypatch):
    prompted_amounts = []
    ask = CausalModel._run_engine

    def watched(reader, question, rows, *others):
        prompted_amounts.extend(rows["amount"])
        return ask(reader, question, rows, *others)

    options = QUICK | {"data": frame, "model": tiny, "shots": 16, "template": "list"}
    options |= {"method": ["xgboost:llm-embedding", "llm"], "test_rows": 60}
    harness.stream("simulated", **options)
    monkeypatch.setattr(CausalModel, "_run_engine", watched)
    result = harness.stream("simulated", drift="sudden", **options)
    assert (
        set(prompted_amounts) == set(result.synthetic["feature:amount"])
        and result.synthetic["synthetic"].all()
    )
    assert result.summary["mode"].tolist() == ["frozen", "refit", "frozen"]
    assert result.summary["precision"].isna().all() or result.summary["precision"].max() < 0.6


def test_the_command_prints_and_plots():
    printed = cli("stream", "simulated", "-m", "linucb", "--drift", "gradual", "--seeds", 2).stdout
    for text in ("precision over time", "reward over frozen", "SYNTHETIC frauds from period 6"):
        assert text in printed
    assert Path("runs/simulated/stream/stream.png").read_bytes().startswith(b"\x89PNG")
    periods = pd.read_csv("runs/simulated/stream/periods.csv")
    assert np.sign(periods.groupby("period")["synthetic_rows"].sum())[[5, 20]].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time": None}, "--time"),
        ({"split": "stratified"}, "past only"),
        ({"mode": "online", "method": "xgboost"}, "learn online"),
        ({"drift": "slow"}, "'sudden'"),
        ({"review_cost": 5}, "--amount"),
    ],
)
def test_bad_input(changes, message, frame):
    with pytest.raises(InputError, match=message):
        harness.stream(
            frame.drop(columns="amount"), **{"label": "isFraud", "time": "step"} | changes
        )
