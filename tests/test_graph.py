from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import real_data, scores

import harness
from benchmarks.cases import load_dataset, single_job
from harness import InputError
from harness.data.history import History
from harness.methods.graph import edges as graph

QUICK = {"gcn.epochs": 2, "gcn.hidden": 16}
QUICK_AGENT = {"gcn-dqn.epochs": 3, "gcn-dqn.hidden": 16, "gcn-dqn.steps": 1000}


def without_padding(neighbours):
    return [[other for other in row if other >= 0] for row in neighbours.tolist()]


def earlier_rows(times, row):
    """Return the rows before this one, starting with the latest."""
    earlier = [other for other in range(len(times)) if (times[other], other) < (times[row], row)]
    return sorted(earlier, key=lambda other: (times[other], other), reverse=True)


@pytest.mark.parametrize(("seed", "width", "hours"), [(0, 3, 1), (1, 5, 6), (2, 9, 3)])
def test_similar_rows_equal_brute_force(seed, width, hours):
    random = np.random.default_rng(seed)
    points = random.normal(0.8, 1, (700, width)).astype(np.float32)
    points[100:140] = points[99]  # These are exact ties.
    points[7] = 0  # A zero vector has no direction.
    times = random.integers(2 * hours, size=700) * 1800.0
    units = points / np.linalg.norm(points.astype(float), axis=1, keepdims=True).clip(1e-30)
    cosines = (units @ units.T).round(9)
    expected = []
    for row in range(700):
        near = [other for other in earlier_rows(times, row) if times[row] - times[other] <= 3600]
        near = [other for other in near if cosines[row, other] > 0.9]
        expected.append(sorted(near, key=lambda other: -cosines[row, other])[:4])
    similar = graph.SimilarRows(points, times, 4, 3600, 0.9)
    some = random.permutation(700)[:50]
    assert without_padding(similar(some)) == [expected[row] for row in some]
    assert without_padding(similar(np.arange(700))) == expected
    assert {len(neighbours) for neighbours in expected} == {0, 1, 2, 3, 4}


@pytest.mark.parametrize("timed", [True, False])
def test_shared_accounts_equal_brute_force(timed):
    random = np.random.default_rng(0)
    accounts = random.integers(25, size=(200, 2)).astype(np.uint64)
    times = random.integers(20, size=200).astype(float) if timed else np.zeros(200)
    shared = graph.SharedAccounts(accounts, times if timed else None, 3)
    for column in (0, 1):
        assert without_padding(shared(np.arange(200), column)) == [
            [other for other in earlier_rows(times, row) if account and account in accounts[other]][
                :3
            ]
            for row, account in enumerate(accounts[:, column])
        ]


def test_aggregates_of_neighbours():
    points = np.array([[0, 9, 1], [4, 9, 3], [1, 9, 6]], np.float32)
    times = np.array([0.0, 2, 7])
    neighbours = np.array([[1, 0, -1], [-1, -1, -1]], np.int32)
    features = graph.aggregate(points, np.array([0, 2]), times, np.array([2, 0]), neighbours)
    np.testing.assert_array_equal(features, [[2, 7, 5, 6, 2, 2, 1, 3], [0, *[np.nan] * 7]])


def test_names_are_shared_between_account_columns_and_numbers_are_not(frame):
    frame = frame.assign(user=[1, 2] * 1000, shop=[2.0, None] * 1000)
    frame.loc[1, "nameOrig"] = f" {frame['nameDest'][0]}"
    accounts = load_dataset(
        data=frame, entity=["nameOrig", "nameDest", "user", "shop"]
    ).table.events.accounts
    assert accounts[1, 0] == accounts[0, 1] and accounts[1, 2] != accounts[0, 3]
    assert accounts[1, 3] == 0


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("gcn", QUICK),
        ("gcn", QUICK | {"gcn.preset": "paper", "raw.preset": "paper"}),
        ("gcn-dqn", QUICK_AGENT),
        ("logistic:raw+neighbours", {}),
    ],
)
def test_later_rows_change_no_earlier_score(method, settings, frame):
    frame = frame.assign(step=frame["step"] // 24)  # The file's order breaks these many ties.
    dataset, job = single_job(data=frame, method=method, set=settings)
    pipeline = job.fit()
    test = job.test.index.to_numpy()

    def scored(changed):
        donors = np.arange(len(changed))
        history = dataset.folds[0].history
        rows = history.rows.iloc[donors].set_axis(changed)
        history.amend(rows, history.times[changed], history.accounts[donors])
        result = pipeline.score(history.rows.loc[test])
        history.restore()
        return result

    original = pipeline.score(job.test)
    assert frame["step"][test[199]] == frame["step"][test[200]]
    np.testing.assert_allclose(scored(test[200:])[:200], original[:200], atol=1e-5)
    assert np.abs(scored(test[:200])[200:] - original[200:]).max() > 1e-3


def test_predicting_in_blocks_changes_no_score(frame, monkeypatch):
    from harness.methods.graph import network

    options = {"data": frame, "method": "gcn", "shots": 16, "set": {"gcn.epochs": 2}}
    whole = scores(out="whole", **options)["score"]
    monkeypatch.setattr(network, "_MAX_ACTIVATIONS", 0)
    monkeypatch.setattr(network, "_ROWS_AT_ONCE", 64)
    np.testing.assert_allclose(scores(out="blocks", **options)["score"], whole, atol=1e-5)


def test_sampling_test_rows_changes_no_score(frame):
    options = {"data": frame, "method": ["gcn", "xgboost:neighbours"], "shots": 32, "set": QUICK}
    few = scores(test_rows=20, out="few", **options)
    both = few.merge(scores(out="all", **options), on=["method", "row"])
    assert len(both) == 40
    np.testing.assert_allclose(both["score_x"], both["score_y"], atol=1e-5)


def test_only_a_graph_sees_what_an_account_did_before():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.normal(size=3000), "user": random.integers(1500, size=3000)})
    rows["fraud"] = rows.groupby("user")["x"].shift() > 1
    options = {"label": "fraud", "entity": "user", "shots": "all", "metric": "roc_auc", "seeds": 1}
    settings = {"gcn.edges": ["auto", "none"], "gcn.epochs": 10, "gcn.hidden": 32}
    table = harness.run(rows, method=["gcn", "xgboost:neighbours"], set=settings, **options)
    with_edges, without_edges, tree = table["value"]
    assert with_edges > 0.9 and tree > 0.9 and without_edges < 0.62


def test_node_features_can_come_from_a_language_model(frame, tiny):
    options = {"model": tiny, "template": "values", "shots": 8, "test_rows": 10, "set": QUICK}
    result = scores(data=frame[:600], method="gcn:llm-embedding", **options)
    assert result["score"].nunique() == 10


def test_the_agent_corrects_a_shifted_threshold():
    from harness.methods.graph.agent import (
        GROUPS,
        INITIAL_PARAMETERS,
        ThresholdAgent,
        decision_function,
    )
    from harness.methods.policies.transactions import Transactions, sampling_probabilities

    random = np.random.default_rng(0)
    labels = (np.arange(2000) % 4 == 0).astype(np.int8)
    contributions = random.normal((labels[:, None] - 0.5) / 2, 0.5, (2000, GROUPS + 1)).astype(
        np.float32
    )
    contributions[:, -1] = 0
    rows = Transactions(
        contributions, np.array([[1.0, -1], [-1, 1]])[labels], sampling_probabilities(labels, 0.5)
    )
    tuner = ThresholdAgent(rows, 256, 10_000, seed=0)
    assert [layer.out_features for layer in tuner.agent.q_net.q_net[::2]] == [256, 256, 19]
    for shift in (-2.5, 2.5):
        features = contributions.copy()
        features[:, -1] = shift
        shifted = replace(rows, features=features)
        parameters = tuner.tune(shifted, INITIAL_PARAMETERS)
        before = shifted.mean_reward(decision_function(features, INITIAL_PARAMETERS) > 0)
        after = shifted.mean_reward(decision_function(features, parameters) > 0)
        assert after > before + 0.1 and parameters[-1] * shift > 0


def test_both_networks_run_in_a_stream_and_see_its_synthetic_rows(frame, monkeypatch):
    amended = []
    amend = History.amend

    def recording_amend(history, rows, *links):
        amend(history, rows, *links)
        amended.append(history.rows.loc[rows.index].equals(rows))

    monkeypatch.setattr(History, "amend", recording_amend)
    options = {"drift": "sudden", "inject": 3, "periods": 4, "refit_every": 2, "seeds": 1}
    result = harness.stream(
        "simulated", data=frame, method=["gcn", "gcn-dqn"], set=QUICK | QUICK_AGENT, **options
    )
    modes = result.summary["mode"].groupby(result.summary["policy"].str.split().str[0]).agg(set)
    assert modes["gcn"] == {"frozen", "refit"} and len(modes["gcn-dqn"]) == 3
    assert amended == [True] * 20 and not result.failed


@pytest.mark.parametrize("method", ["gcn", "gcn-dqn", "xgboost:neighbours"])
def test_a_graph_needs_time_or_accounts(method):
    rows = pd.DataFrame({"x": np.linspace(0, 1, 100), "fraud": [0, 1] * 50})
    with pytest.raises(InputError, match=r"has neither.*--time.*--entity"):
        harness.run(rows, label="fraud", method=method, shots=4)


def test_the_networks_rank_real_frauds():
    options = {"method": "gcn", "shots": "all", "set": {"gcn.epochs": 10}}
    result = scores("paysim", data=real_data("paysim_uniform.csv"), **options)
    assert roc_auc_score(result["label"], result["score"]) > 0.97


def test_the_papers_preprocessing(frame):
    frame.loc[3, ["amount", "type"]] = None
    _, job = single_job(data=frame, method="xgboost", set={"raw.preset": "paper"})
    matrix = job.pipeline.fit_views(job.data, job.context).rows[0]
    training = frame.loc[matrix.index]
    low, high = training["amount"].agg(["min", "max"])
    scaled = (training["amount"].fillna(training["amount"].mean()) - low) / (high - low)
    np.testing.assert_allclose(matrix["amount"], scaled, atol=1e-6)
    assert matrix.loc[3, f"type={training['type'].mode()[0]}"] == 1
    assert (matrix.filter(like="parties=").sum(axis=1) == 1).all()
    assert matrix.min().min() == 0 and matrix.max().max() == 1
    np.testing.assert_allclose(23 * matrix["hour of day"], training["step"] % 24, atol=1e-4)
    np.testing.assert_allclose(
        6 * matrix["day of week"], (training["step"] // 24 + 3) % 7, atol=1e-4
    )
    gaps = training["step"].diff()[1:]
    np.testing.assert_allclose(
        matrix["seconds since the previous row"][1:], gaps / gaps.max(), atol=1e-6
    )
