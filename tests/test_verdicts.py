import json

import numpy as np
import pandas as pd
import pytest
from support import cli

import harness
from harness import InputError

METHODS = ["column:good", "column:alike", "column:poor", "column:shifted"]


def systems(seed, swap=False):
    random = np.random.default_rng(seed)
    fraud = np.arange(1500) % 5 == 0
    noise = random.normal(size=(3, 1500))
    good = 2 * fraud + noise[0]
    poor = 0.5 * fraud + noise[1]
    columns = {
        "good": good,
        "alike": 1.8 * fraud + noise[2],
        "poor": poor,
        "shifted": good - 0.1 * fraud,
    }
    rows = pd.DataFrame(columns | {"x": noise[1], "fraud": fraud})
    return rows.assign(good=poor, poor=good + fraud) if swap else rows


def run(rows, out, **options):
    return harness.run(
        rows, label="fraud", method=METHODS, shots="all", folds=2, out=out, **options
    )


def test_the_best_is_marked_and_so_are_those_not_significantly_worse():
    table = run(systems(1), "run", metric=["roc_auc", "brier"]).set_index(["metric", "method"])
    assert table["verdict"]["roc_auc"].tolist() == ["best", "tied", "behind", "behind"]
    # The shifted method is closer to the best than the tied one is. Only a paired test finds it.
    assert table["high"]["roc_auc", "column:shifted"] > table["value"]["roc_auc", "column:good"]
    assert table["verdict"]["brier", "column:poor"] == "behind"
    assert "] best" in cli("table", "run").stdout


def test_differences_from_one_method():
    table = run(systems(1), "run", metric="roc_auc").set_index("method")["value"]
    printed = cli(
        "table", "run", "--against", "column:shifted", "--metric", "roc_auc", "--format", "json"
    )
    differences = pd.DataFrame(json.loads(printed.stdout)).set_index("method")
    np.testing.assert_allclose(differences["value"], table[:3] - table["column:shifted"])
    assert differences["verdict"].tolist() == ["ahead", "tied", "behind"]
    assert 0 < differences["low"]["column:good"] < differences["high"]["column:good"] < 0.02
    with pytest.raises(InputError, match="Did you mean 'column:good'"):
        harness.load("run", against="column:god")


def test_results_are_paired_on_the_seeds_that_both_have(frame):
    options = {"data": frame, "shots": 16, "out": "run", "metric": "roc_auc"}
    one = harness.run("simulated", method=["logistic", "knn"], seeds=1, **options)["value"]
    harness.run("simulated", method="knn", seeds=3, **options)
    (gap,) = harness.load("run", against="logistic", metric="roc_auc")["value"]
    assert gap == pytest.approx(one[1] - one[0])


def test_ranks_across_tasks():
    for name, swap in (("a", False), ("b", False), ("c", True)):
        systems(1, swap).to_csv(f"{name}.csv", index=False)
        run(f"{name}.csv", name, seeds=1)
    ranks = harness.ranks(harness.load("a", "b", "c", metric="roc_auc")).set_index("method")
    assert ranks["mean_rank"][["column:good", "column:poor"]].tolist() == [2, 3]
    assert ranks["best_or_tied"][["column:good", "column:poor"]].tolist() == [2, 1]
    assert "Mean rank on 3 tasks" in cli("table", "a", "b", "c").stdout
