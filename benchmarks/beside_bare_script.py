"""Time `run`, `fit` and `predict` with LightGBM on a large CSV, against a plain pandas script."""

import argparse
import tempfile
from pathlib import Path

import harness
from benchmarks.measuring import measure_python, print_header, print_row

# It trains with the same hyperparameters and split as the run.
BARE_SCRIPT = """
import sys, lightgbm, pandas as pd
from sklearn.metrics import roc_auc_score
rows = pd.read_csv(sys.argv[1])
labels = rows.pop("isFraud")
parties = rows["nameOrig"].str[0] + rows["nameDest"].str[0]
rows = rows.drop(columns=["step", "nameOrig", "nameDest", "isFlaggedFraud"])
rows = pd.get_dummies(rows.assign(parties=parties == "CM"))
train_end = int(0.64 * len(rows))
test_start = int(0.8 * len(rows))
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
        table = [data, "--label", "isFraud", "--time", "step", "--drop", "isFlaggedFraud"]
        commands = {
            "the bare script": ["-c", BARE_SCRIPT, data],
            "`run paysim --data`, all metrics": [*run, folder / "a", "paysim", "--data", data],
            "`run FILE --label --time --no-history`": [*run, folder / "b", *table, "--no-history"],
            "`fit`, with the accounts' past": [*fit, *table],
            "`predict` with that model": ["-m", "harness", "predict", folder / "model", data],
        }
        print_header("", "seconds", "peak MB")
        for title, command in commands.items():
            seconds, peak_mb = measure_python(*command)
            print_row(title, f"{seconds:.1f}", f"{peak_mb:,.0f}")


if __name__ == "__main__":
    main()
