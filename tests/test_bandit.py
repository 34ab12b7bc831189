"""`harness bandit`, whose arms are segments of the transactions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import cli, real_data

import harness
from benchmarks.beside_numpy_bandits import plain_regret
from harness import InputError
from harness.studies.bandit.policies import POLICIES, Arms, play

SHORT = {"rounds": 4000, "runs": 4}
OPTIONS = {"label": "fraud", "amount": "amount", "quantiles": 1}


def test_sparkov_gives_the_papers_best_arm_and_regrets():
    data = real_data("sparkov_all_frauds.csv")
    result = harness.bandit("sparkov", data=data, base_rate=0.00386, runs=10)
    assert result.arms["arm"][0].startswith("gas_transport, amount q1")
    assert result.arms["mean_reward"][0] == pytest.approx(1) and "51 of 52 arms" in result.basis
    assert result.summary["scale"][0] == pytest.approx(5.03, abs=0.01)
    np.testing.assert_allclose(result.summary["regret"], [3499, 4329, 150, 259], rtol=0.15)


@pytest.mark.parametrize("policy", POLICIES)
def test_the_compiled_loop_matches_the_numpy_reference(policy):
    random = np.random.default_rng(0)
    rates = random.uniform(0.1, 0.9, (3, 5))
    rewards = random.uniform(0.5, 2, 30)
    present = np.ones((3, 5), bool)
    present[:, 0] = present[1, 3] = False
    means = rates * rewards.reshape(3, 5, 2).mean(2)
    first = np.arange(0, 30, 2).reshape(3, 5)
    arms = Arms(present, rates, means, first, np.full((3, 5), 2), rewards)
    runs = 20
    simulations = play(arms, policy, 1.5, 1000, runs, 4, 200)
    seeds = map(np.random.default_rng, range(runs))
    plain = np.array([plain_regret(arms, policy, 1.5, 1000, seed, 200) for seed in seeds])
    if policy == "thompson":  # The reference draws its random numbers in another order.
        assert (
            abs(simulations.regret.sum(1).mean() - plain.mean())
            < 4 * plain.std() * (2 / runs) ** 0.5
        )
    else:
        np.testing.assert_allclose(simulations.regret.sum(1), plain)
    assert not simulations.pulls[..., 0].any() and simulations.pulls.sum() == 1000 * runs


@pytest.fixture
def shops():
    """Half of one shop's rows are frauds. Half way through, the fraud moves to another shop."""
    day = np.arange(2400)
    shop = np.array(["a", "b", "=$c$"])[day % 3]
    fraud = (shop == np.where(day < 1200, "a", "b")) & (day % 2 == 0)
    return pd.DataFrame(
        {"day": day, "shop": shop, "amount": np.where(fraud, 30, 10), "fraud": fraud}
    )


def test_row_weights_set_each_arms_mean_reward(shops):
    options = OPTIONS | SHORT | {"time": "day", "split": "stratified"}
    plain = harness.bandit(shops, **options)
    assert plain.arms["mean_reward"].tolist() == pytest.approx([0.5, 0.5, 0])
    assert plain.arms["investigate"].tolist() == [True, True, False]
    # At this base rate, a fraud has a tenth of a legitimate row's weight.
    rare = harness.bandit(shops, base_rate=1 / 51, scale=1, **options)
    assert rare.arms["mean_reward"][0] == pytest.approx(20 * 30 / (20 * 30 + 600 * 10))
    totals = rare.rewards[rare.rewards["arm"] == rare.arms["arm"][0]].sum(numeric_only=True)
    assert totals["reward"] / totals["pulls"] == pytest.approx(1 / 11, rel=0.15)


def test_non_stationary_policies_follow_fraud_that_moves(shops):
    options = {"time": "day", "split": "stratified", "periods": 2, "scale": 1.5, "memory": 500}
    result = harness.bandit(shops, rounds=40_000, runs=4, **OPTIONS, **options)
    regret = result.summary.set_index("policy")["regret"]
    assert max(regret["discounted-ucb"], regret["sliding-ucb"]) < regret["thompson"] / 2
    third = result.rewards.query("policy == 'sliding-ucb' and quarter == 3")
    assert third["arm"][third["pulls"].idxmax()].startswith("b,")


def test_arms_from_a_tree_or_a_score_use_test_rows_only(frame, tiny):
    frame.loc[frame["isFraud"] == 1, "type"] = "ODD"
    tree = harness.bandit("simulated", data=frame, arms="tree", **SHORT).arms
    assert tree["arm"][0].endswith("type is ODD") and tree["rows"].sum() == 399
    score = harness.bandit("simulated", data=frame, arms="xgboost", **SHORT).arms
    assert score["fraud_rate"][0] == 1 and score["rows"].sum() == 399 and 0 in score["rows"].values
    options = {"model": tiny, "shots": 4, "test_rows": 100, "quantiles": 4}
    llm = harness.bandit("simulated", data=frame, arms="llm", **options, **SHORT).arms
    assert len(llm) == 4 and np.average(llm["fraud_rate"]) == pytest.approx(57 / 399, abs=0.02)


def test_the_command_prints_saves_and_keeps_names_as_text(shops):
    shops.to_csv("shops.csv", index=False)
    arguments = [
        "shops.csv",
        "--label",
        "fraud",
        "--amount",
        "amount",
        "--runs",
        3,
        "--rounds",
        400,
    ]
    assert "Segments worth investigating" in cli("bandit", *arguments).stdout
    records = json.loads(cli("bandit", *arguments, "--format", "json", "--scale", 2).stdout)
    assert [(r["policy"], r["scale"]) for r in records] == [("ucb1", 2), ("thompson", 2)]
    assert Path("runs/shops/bandit/regret.png").read_bytes().startswith(b"\x89PNG")
    assert "'=$c$" in Path("runs/shops/bandit/arms.csv").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"amount": None}, "Name its column with --amount"),
        ({"periods": 4}, "Name its column with --time"),
        ({"category": "shp"}, "Did you mean 'shop'"),
        ({"policy": "ucb"}, "'ucb1'"),
        ({"arms": "forest"}, "Did you mean 'random-forest'"),
    ],
)
def test_bad_input(changes, message, shops):
    with pytest.raises(InputError, match=message):
        harness.bandit(
            shops.rename(columns={"amount": "sum"}), **OPTIONS | {"amount": "sum"} | changes
        )
