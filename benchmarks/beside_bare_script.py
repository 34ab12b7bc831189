"""Time `run`, `fit` and `predict` with LightGBM on a large CSV, against a plain pandas script."""

import argparse
import tempfile
from pathlib import Path

import harness
from benchmarks.measuring import print_costs

# Both scripts train with the same hyperparameters and split as the run.
READ = """
import sys, lightgbm, numpy as np, pandas as pd
from sklearn.metrics import roc_auc_score
rows = pd.read_csv(sys.argv[1])
labels = rows.pop("isFraud")
train_end = int(0.64 * len(rows))
test_start = int(0.8 * len(rows))
"""
PAYSIM_FEATURES = """
rows["parties"] = rows["nameOrig"].str[0] + rows["nameDest"].str[0] == "CM"
"""
# The features that a run infers for the file: the hour, and each account's history and fraud rate.
INFERRED_FEATURES = """
step = rows["step"].to_numpy()
rows["hour"] = step % 24
for key in ("nameOrig", "nameDest"):
    accounts = pd.factorize(rows[key])[0]
    moments = accounts * 10_000 + step
    order = np.argsort(moments)
    ordered = moments[order]
    totals = np.append(0, rows["amount"].to_numpy()[order].cumsum())
    first = ordered.searchsorted(ordered - ordered % 10_000)
    end = ordered.searchsorted(ordered)
    new = {"count": end - first, "since": np.where(end > first, ordered - ordered[end - 1], np.nan)}
    for hours in (1, 24, 168):
        start = ordered.searchsorted(ordered - hours)
        new |= {f"count {hours}": end - start, f"sum {hours}": totals[end] - totals[start]}
    new["mean"] = (totals[end] - totals[first]) / np.where(end > first, end - first, np.nan)
    new["ratio"] = rows["amount"].to_numpy()[order] / new["mean"]
    for name, values in new.items():
        column = np.empty(len(rows), np.float32)
        column[order] = values
        rows[f"{key} {name}"] = column
    rates = np.ones(len(rows), np.float32)
    cuts = [*np.linspace(0, train_end, 11).astype(int)[1:], len(rows)]
    for known, stop in zip(cuts, cuts[1:]):
        counts = np.bincount(accounts[:known], minlength=accounts.max() + 1)
        frauds = np.bincount(accounts[:known], labels[:known], len(counts))
        relative = (frauds / labels[:known].mean() + 20) / (counts + 20)
        rates[known:stop] = relative[accounts[known:stop]]
    rows[f"{key} rate"] = rates
"""
TRAIN = """
rows = pd.get_dummies(rows.drop(columns=["step", "nameOrig", "nameDest", "isFlaggedFraud"]))
data = lightgbm.Dataset(rows[:train_end], labels[:train_end])
validation = data.create_valid(rows[train_end:test_start], labels[train_end:test_start])
fixed = {"objective": "binary", "verbose": -1, "deterministic": True, "force_row_wise": True}
model = lightgbm.train(
    fixed | {"reg_lambda": 1.0, "random_state": 0}, data, 1000,
    valid_sets=[validation], callbacks=[lightgbm.early_stopping(30)],
)
print(roc_auc_score(labels[test_start:], model.predict(rows[test_start:])))
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=6_300_000)
    count = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as name:
        import pyarrow as pa
        import pyarrow.csv

        folder = Path(name)
        data = folder / "rows.csv"
        unquoted = pyarrow.csv.WriteOptions(quoting_style="none")
        pyarrow.csv.write_csv(pa.table(harness.simulate(count)), data, unquoted)

        method = ["-m", "lightgbm", "-k", "all"]
        run = ["-m", "harness", "run", *method, "--seeds", 1, "--format", "json", "--out"]
        fit = ["-m", "harness", "fit", *method, "--out", folder / "model"]
        # Few trees and training rows are enough, since the account history dominates the memory.
        fit += ["--train-rows", 100_000, "--set", "lightgbm.n_estimators=50"]
        table = [data, "--label", "isFraud", "--drop", "isFlaggedFraud"]
        table += ["--time", "step", "--time-unit", "hours"]
        commands = {
            "the bare script, with the task's features": [
                "-c",
                READ + PAYSIM_FEATURES + TRAIN,
                data,
            ],
            "`run paysim --data`, all metrics": [*run, folder / "a", "paysim", "--data", data],
            "the bare script, with account features": [
                "-c",
                READ + INFERRED_FEATURES + TRAIN,
                data,
            ],
            "`run FILE --label --time`": [*run, folder / "b", *table],
            "`fit`, with the accounts' past": [*fit, *table],
            "`predict` with that model": ["-m", "harness", "predict", folder / "model", data],
        }
        print_costs(commands)


if __name__ == "__main__":
    main()
