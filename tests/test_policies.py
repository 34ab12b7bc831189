"""The environment, the agents and the contextual bandits."""

import io
from itertools import product

import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env as gymnasium_check
from mabwiser.mab import MAB, LearningPolicy
from stable_baselines3.common.env_checker import check_env as baselines_check
from support import cli, real_data, scores

import harness
from benchmarks.cases import single_job
from harness import InputError
from harness.data.task import Rewards
from harness.methods.features.scaling import MatrixScaler
from harness.methods.policies import linear_bandits
from harness.methods.policies.rewards import RewardScheme
from harness.methods.policies.transactions import Transactions, sampling_probabilities

AGENTS = ["dqn", "a2c", "ppo"]
BANDITS = ["linucb", "lints", "epsilon-greedy"]
ROLES = {"label": "fraud", "amount": "amount"}


@pytest.fixture
def three_kinds():
    """The three kinds of row have fraud rates of 1%, 30% and 90%, over a third in total."""
    random = np.random.default_rng(0)
    kind = random.integers(3, size=6000)
    fraud = random.random(6000) < np.array([0.01, 0.3, 0.9])[kind]
    amount = random.choice([20.5, 3000.5], 6000)
    rows = {"kind": np.array(["safe", "mixed", "bad"])[kind], "amount": amount, "fraud": fraud}
    return pd.DataFrame(rows | {"when": np.arange(6000)})


def flagged_kinds(scored, rows, by=("kind",)):
    shares = scored.join(rows, on="row").groupby(["method", *by])["decision"].mean()
    assert set(shares) <= {0, 1}
    return {
        method: set(group[group == 1].droplevel(0).index)
        for method, group in shares.groupby("method")
    }


@pytest.mark.filterwarnings("error", "ignore:.*not having a spec")
def test_the_environment_passes_both_checkers(frame):
    frame.loc[:50, "amount"] = np.nan
    gymnasium_check(harness.environment("simulated", data=frame))
    baselines_check(harness.environment("simulated", data=frame, review_cost=5))


@pytest.mark.parametrize("batch", [None, 50])
def test_both_forms_pay_the_rewards_at_the_base_rate(batch, frame):
    def rewards(action, **options):
        env = harness.environment("simulated", data=frame, base_rate=0.3, batch=batch, **options)
        if batch:
            env.seed(0)
            env.reset()
            return np.concatenate([env.step(np.full(batch, action))[1] for _ in range(20)])
        env.reset(seed=0)
        steps = [env.step(action) for _ in range(1000)]
        assert [step[3] for step in steps] == [False] * 999 + [True]
        return np.array([step[1] for step in steps])

    passed = rewards(0)
    flagged = rewards(1)
    assert set(zip(passed, flagged, strict=True)) == {(1, -5), (-50, 10)}
    assert (flagged == 10).mean() == pytest.approx(0.3, abs=0.05)
    lost = -rewards(0, review_cost=7)
    assert set(rewards(1, review_cost=7)) == {-7} and not lost[passed == 1].any()
    assert set(np.float32(lost[passed != 1])) <= set(
        np.float32(frame["amount"][frame["isFraud"] == 1])
    )


@pytest.mark.parametrize(("rate", "cost"), [(0.001, None), (0.5, None), (0.1, 30), (0.1, 1e6)])
def test_rebalanced_rewards_rank_every_policy_as_the_true_ones_do(rate, cost):
    labels = np.int8([0, 0, 0, 1, 1, 1])
    amounts = np.array([5, 50, 500, 10, 30, 900.0])
    payoffs = RewardScheme(Rewards(), cost).payoffs(labels, amounts)
    true = Transactions(np.zeros((6, 1), np.float32), payoffs, sampling_probabilities(labels, rate))
    rebalanced = true.rebalanced()
    policies = np.array(list(product([False, True], repeat=6)))
    pairs = [(true.mean_reward(policy), rebalanced.mean_reward(policy)) for policy in policies]
    assert np.corrcoef(np.transpose(pairs))[0, 1] == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize(("rate", "kinds_to_flag"), [(None, {"mixed", "bad"}), (0.03, {"bad"})])
def test_policies_decide_at_the_true_rate_not_the_samples(rate, kinds_to_flag, three_kinds):
    settings = {f"{agent}.steps": 60_000 for agent in AGENTS}
    options = {
        "method": AGENTS + BANDITS,
        "shots": "all",
        "drop": ["when", "amount"],
        "set": settings,
    }
    result = flagged_kinds(
        scores(three_kinds, label="fraud", base_rate=rate, **options), three_kinds
    )
    assert result.pop("pass-everything") == set()
    assert result == dict.fromkeys([*AGENTS, *BANDITS, "lightgbm"], kinds_to_flag)


def test_with_rewards_in_money_an_agent_flags_only_large_amounts(three_kinds):
    settings = {"dqn.review_cost": 200, "dqn.steps": 60_000}
    result = scores(three_kinds, method="dqn", shots="all", drop="when", set=settings, **ROLES)
    chosen = flagged_kinds(result, three_kinds, ("kind", "amount"))["dqn"]
    assert chosen == {("mixed", 3000.5), ("bad", 3000.5)}
    with pytest.raises(InputError, match="--amount"):
        scores(three_kinds.drop(columns="amount"), method="dqn", label="fraud", set=settings)


def test_policies_repeat_under_a_seed_and_ignore_test_labels(frame):
    settings = {f"{name}.steps": 4096 for name in AGENTS + BANDITS}
    options = {"data": frame, "method": AGENTS + BANDITS, "shots": [8, "all"], "set": settings}
    first = scores(out="first", seeds=2, **options)
    frame.loc[first["row"].unique()[::2], "isFraud"] ^= 1
    outcome = ["method", "shots", "seed", "row", "score", "decision"]
    second = scores(out="second", seeds=2, **options)
    pd.testing.assert_frame_equal(first[outcome], second[outcome], check_exact=True)
    policies = first[first["method"].isin(AGENTS + BANDITS)]
    assert (policies["decision"] == (policies["score"] > 0)).all()
    mean_scores = policies.groupby(["method", "shots", "seed"])["score"].mean()
    assert (mean_scores.groupby("method").nunique() == 4).all()


def test_an_agent_learns_real_paysim_at_the_true_rate():
    options = {"data": real_data("paysim_all_frauds.csv"), "split": "stratified", "seeds": 1}
    table = harness.run(
        "paysim", method="dqn", shots="all", base_rate=0.00129, metric="reward", **options
    )
    agent, tree, nothing = table["value"]
    assert agent - nothing > (tree - nothing) / 2 > 0


@pytest.mark.parametrize("name", AGENTS)
def test_the_papers_preset_and_late_fusion(name, frame, tiny):
    settings = {f"{name}.preset": "paper", f"{name}.fusion": "late", f"{name}.steps": 200}
    method = f"{name}:raw+llm-embedding"
    _, job = single_job(data=frame, method=method, model=tiny, shots=16, set=settings)
    pipeline = job.fit()
    learner = pipeline.model.learner
    features = pipeline.data.train.rows
    agent = learner.agent
    assert (agent.gamma, agent.n_envs) == (0.99, 1)
    assert getattr(agent, "buffer_size", 100_000) == 100_000
    assert name != "ppo" or agent.n_steps == 2048
    towers = [
        w.shape[1]
        for key, w in agent.policy.state_dict().items()
        if key.endswith("weight") and "towers" in key
    ]
    assert towers[:2] == [11, 64]
    flagged = pipeline.score_features(features) > 0
    actions, _ = agent.predict(learner.scaler(features), deterministic=True)
    assert flagged.tolist() == actions.astype(bool).tolist()


def test_one_action_for_every_row_is_reported_and_curves_are_stored(frame):
    frame["isFraud"] = np.random.default_rng(0).permutation(frame["isFraud"])
    options = {"data": frame, "shots": "all", "seeds": 1, "set": {"a2c.steps": 20_480}}
    table = harness.run("simulated", method="a2c", base_rate=1e-5, metric="roc_auc", **options)
    assert table["method"].tolist() == ["a2c", "lightgbm", "pass-everything"]
    assert "takes one action for every row in 1 of 1 seeds" in table["note"][0]
    curves = harness.curves("runs/simulated")
    assert curves["step"].tolist() == list(range(1024, 20_481, 1024))
    assert curves[["reward", "validation_reward", "loss", "entropy"]].notna().all(axis=None)
    printed = pd.read_csv(io.StringIO(cli("export", "runs/simulated", "--curves").stdout))
    np.testing.assert_allclose(printed["entropy"], curves["entropy"])


def test_a_policy_leaves_the_table_when_the_base_rate_changes(frame):
    options = {"data": frame, "shots": 16, "seeds": 1}
    harness.run("simulated", method="linucb", base_rate=0.25, **options)
    harness.run("simulated", method="xgboost", base_rate=0.01, **options)
    assert set(harness.load("runs/simulated")["method"]) == {
        "xgboost",
        "lightgbm",
        "pass-everything",
    }


def test_linucb_agrees_with_mabwiser():
    random = np.random.default_rng(0)
    rows = random.normal(size=(300, 5))
    coefficients = random.normal(size=(2, 5))
    ours = linear_bandits.LinUcb(5, penalty=2, exploration=1.5, seed=0)
    theirs = MAB([0, 1], LearningPolicy.LinUCB(alpha=1.5, l2_lambda=2))
    for number, batch in enumerate(np.split(rows, 30)):
        flagged = ours.explore(batch) > 0 if number else np.arange(10) % 2 == 0
        if number:
            expected = pd.DataFrame(theirs.predict_expectations(batch)).to_numpy().T
            np.testing.assert_allclose(ours.upper_bounds(batch), expected, atol=1e-9)
            assert flagged.tolist() == [bool(arm) for arm in theirs.predict(batch)]
        rewards = (batch * coefficients[flagged.astype(int)]).sum(1) + random.normal(size=10)
        ours.learn(batch, flagged, rewards, np.ones(10))
        theirs.partial_fit(flagged.astype(int), rewards, batch)


def test_a_bandit_learns_nothing_about_the_action_that_it_did_not_take():
    bandit = linear_bandits.LinThompson(2, 1, 1, seed=0)
    rows = np.tile([1.0, 0], (4000, 1))
    bandit.learn(rows[:3], np.ones(3, bool), np.full(3, 4.0), np.ones(3))
    assert [model.predict(rows[0]) for model in bandit.reward_models] == pytest.approx([0, 3])
    draws = bandit.explore(rows)
    assert (draws.mean(), draws.var()) == pytest.approx((3, 1 + 1 / 4), abs=0.1)
    greedy = linear_bandits.LinearBandit(2, 1, exploration=0.2, seed=0)
    greedy.reward_models = bandit.reward_models
    assert (greedy.explore(rows) < 0).mean() == pytest.approx(0.1, abs=0.02)


def test_scaling_handles_missing_values_constants_and_huge_values():
    matrix = np.float32([[1, 7, np.nan, np.nan], [1e6, 7, 2, np.nan], [-5, 7, 3, np.nan]])
    scale = MatrixScaler.of(matrix)
    np.testing.assert_allclose(scale(matrix).std(0), [1, 0, (2 / 3) ** 0.5, 0, 1, 0], atol=1e-4)
    assert np.abs(scale(np.float32([[1e30, np.nan, -1e30, 4]]))).max() == 10
