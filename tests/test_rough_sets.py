"""Rough sets, `rdqn`, the standard classifiers and feature selection."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from support import cli, real_data, scores

import harness
from benchmarks.cases import single_job
from harness import InputError
from harness.methods.features.rough_sets import DecisionTable, discretise

CLASSIFIERS = ["logistic", "naive-bayes", "knn", "svm", "decision-tree", "mlp"]
SELECTIONS = ["rough-set", "chi2", "pearson", "forward", "rfe"]


def agree(codes, columns):
    """Compare every pair of rows in these columns, as a brute-force reference."""
    selected = codes[list(columns)]
    return (selected[:, :, None] == selected[:, None, :]).all(0)


def positive_region(codes, labels, columns):
    return ~(agree(codes, columns) & (labels[:, None] != labels)).any(1)


@pytest.mark.parametrize("seed", range(40))
def test_reducts_and_core_against_brute_force(seed):
    random = np.random.default_rng(seed)
    width, count = random.integers(2, 8), random.integers(4, 30)
    codes = random.integers(random.integers(2, 5), size=(width, count)).astype(np.uint8)
    labels = (random.random(count) < 0.4).astype(np.int8)
    table = DecisionTable(codes, labels)
    full_region = positive_region(codes, labels, range(width))
    subsets = [subset for size in range(width + 1) for subset in combinations(range(width), size)]
    sufficient = {
        subset
        for subset in subsets
        if (positive_region(codes, labels, subset) == full_region).all()
    }
    all_reducts = {
        subset for subset in sufficient if not any(set(other) < set(subset) for other in sufficient)
    }
    reducts = table.reducts(5, seed)
    assert len(set(reducts)) == len(reducts) >= min(2, len(all_reducts))
    assert set(reducts) <= all_reducts
    assert reducts == table.reducts(5, seed)
    assert set(table.core()) == set.intersection(*map(set, all_reducts))

    columns = subsets[random.integers(len(subsets))]
    same = agree(codes, columns)
    classes = table.classes(columns)
    assert ((classes[:, None] == classes) == same).all()
    lower, upper = table.approximations(columns, labels == 1)
    assert (lower == ~(same & (labels == 0)).any(1)).all()
    assert (upper == (same & (labels == 1)).any(1)).all()
    assert table.dependency(columns) == positive_region(codes, labels, columns).mean()


def test_bin_edges_follow_the_labels_and_missing_values_get_a_separate_bin():
    values = np.append(np.arange(100), np.nan).astype(np.float32)
    labels = ((values > 90) & (values < 95)).astype(np.int8)
    (codes,) = discretise(values[:, None], labels, 3)
    assert codes.tolist() == [0] * 91 + [1] * 4 + [2] * 5 + [3]


@pytest.fixture
def planted():
    """A table whose label depends on two of its twelve columns."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(1500, 12))).add_prefix("x")
    return rows.assign(fraud=(rows["x3"] > 0.2) & (rows["x8"] < -0.2))


@pytest.mark.parametrize("view", SELECTIONS)
def test_a_selection_finds_the_columns_that_matter(view, planted):
    settings = {} if view == "rough-set" else {f"{view}.count": 2}
    for _ in ("computed", "stored"):
        _, job = single_job(planted, label="fraud", method=f"knn:{view}", set=settings)
        features, _ = job.pipeline.fit_views(job.data, job.context)
        assert features[0].columns.tolist() == ["x3", "x8"]
        assert job.pipeline.transform(job.test)[0].equals(job.test[["x3", "x8"]].astype("f4"))


def test_every_classifier_and_selection_learns_from_few_rows_and_from_all(frame):
    frame.loc[::7, "oldbalanceDest"] = None
    methods = [*CLASSIFIERS, *(f"logistic:{view}" for view in SELECTIONS)]
    options = {"shots": [4, "all"], "seeds": 1, "metric": "roc_auc"}
    table = harness.run("simulated", data=frame, method=methods, **options)
    assert set(table["status"]) == {"ok"} and not table["note"].str.contains("constant").any()
    assert table[table["shots"] == "all"]["value"].min() > 0.7


def test_svm_and_knn_bound_their_work_and_say_so():
    table = harness.run("simulated", method=["svm", "knn"], shots="all", seeds=1, metric="roc_auc")
    assert "kernel approximated" in table["note"][0] and "on 20,000 rows" in table["note"][1]
    assert table["value"].min() > 0.9


@pytest.mark.parametrize("vote", ["weighted", "majority"])
def test_the_vote_is_that_of_the_members(vote, planted):
    settings = {"rdqn.reducts": "x3,x8;x3,x1;x2", "rdqn.steps": 20_000, "rdqn.vote": vote}
    scores(planted, label="fraud", method="rdqn", shots="all", set=settings, out="run")
    exported = harness.export("run", where={"method": "rdqn"}, members=True)
    ensemble, *members = (
        part.set_index("row") for _, part in exported.groupby("variant", sort=False)
    )
    weights = np.array([member["score"].abs().mean() for member in members])
    assert (weights[0] > weights[2] + 0.1) == (vote == "weighted")
    votes = weights @ [2 * member["decision"] - 1 for member in members]
    assert ensemble["decision"].tolist() == (votes > 0).tolist()
    table = harness.load("run", where={"method": "rdqn"}, members=True, metric="accuracy")
    assert table["value"][1] > 0.9 and "on x3, x8" in table["note"][1]


def test_members_have_a_mish_output_and_see_synthetic_frauds(planted):
    settings = {"rdqn.reducts": "x3,x8", "rdqn.steps": 2000, "rdqn.review_cost": 0.5}
    _, job = single_job(planted, label="fraud", amount="x3", method="rdqn", set=settings)
    (member,) = job.fit().model.learner.voters
    kinds = [type(layer).__name__ for layer in member.agent.q_net.q_net]
    assert kinds == ["Linear", "ReLU", "Linear", "ReLU", "Linear", "_Mish"]
    assert member._labels.mean() == 0.5 > 2 * job.data.train.labels.mean()
    lost = -member._memory.payoffs[member._labels == 1, 0]
    assert lost.min() > 0.2 and lost.max() <= planted["x3"].max() + 1e-4


def test_listed_reducts_must_name_features(planted):
    with pytest.raises(InputError, match="names 'hour', which is not a feature"):
        scores(planted, label="fraud", method="rdqn", shots=8, set={"rdqn.reducts": "paper"})


def test_rdqn_on_the_card_data_and_its_reducts():
    data = real_data("creditcard_all_frauds.csv")
    options = {"data": data, "shots": "all", "seeds": 1, "metric": "accuracy", "out": "run"}
    assert harness.run("creditcard-balanced", method="rdqn", **options)["value"][0] > 0.9
    output = cli("task", "show", "creditcard-balanced", "--data", data, "--reducts").stdout
    reducts = [line.partition(": ")[2] for line in output.splitlines() if "# Reduct" in line]
    notes = harness.load("run", members=True, metric="accuracy")["note"][1:6]
    assert len(set(reducts)) == 5 and "# Core:" in output
    assert all(f"on {reduct};" in note for reduct, note in zip(reducts, notes, strict=True))
