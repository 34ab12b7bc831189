"""With random labels, count the confidence intervals that miss 0.5, and the `behind` verdicts."""

import argparse
import contextlib
import io
import tempfile

import numpy as np
import pandas as pd

import harness
from benchmarks.measuring import print_header, print_row

METHODS = ["lightgbm", "xgboost", "logistic"]


def noise(random, rows):
    columns = pd.DataFrame(random.normal(size=(rows, 5)).round(3)).add_prefix("x")
    return columns.assign(amount=random.lognormal(4, 1, rows).round(2))


# The names of the next three functions are the row labels of the output.
def every_row_twice(random):
    rows = noise(random, 500).assign(fraud=random.random(500) < 0.1)
    return pd.concat([rows, rows])


def every_fraud_five_times(random):
    rows = noise(random, 240).assign(fraud=random.random(240) < 0.16)
    return rows.loc[rows.index.repeat(1 + 4 * rows["fraud"])]


def a_label_for_each_account(random):
    owners = random.integers(200, size=1000)
    return noise(random, 1000).assign(
        customer_id=[f"C{owner:04}" for owner in owners],
        income=random.lognormal(10, 0.5, 200).round(-1)[owners],
        fraud=(random.random(200) < 0.1)[owners],
    )


def run_methods(make_table, seed, folds):
    rows = make_table(np.random.default_rng(seed)).sample(frac=1, random_state=seed)
    rows["number"] = range(len(rows))  # With it, duplicate rows are no longer identical.
    options = {"label": "fraud", "method": METHODS, "shots": "all", "seeds": 1, "folds": folds}
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stderr(io.StringIO()):
        return harness.run(rows, metric="roc_auc", out=out, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=100, help="the number of tables of each kind")
    seeds = range(1000, 1000 + parser.parse_args().tables)
    print_header("table", "folds", "mean ROC-AUC", "intervals that miss", "tables with a `behind`")
    for make_table in (every_row_twice, every_fraud_five_times, a_label_for_each_account):
        for folds in (5, 1):
            runs = [run_methods(make_table, seed, folds) for seed in seeds]
            results = pd.concat(runs)
            missed = ((results["low"] > 0.5) | (results["high"] < 0.5)).mean()
            behind = np.mean([(run["verdict"] == "behind").any() for run in runs])
            name = make_table.__name__.replace("_", " ")
            mean_auc = results["value"].mean()
            print_row(name, folds, f"{mean_auc:.3f}", f"{missed:.1%}", f"{behind:.1%}")


if __name__ == "__main__":
    main()
