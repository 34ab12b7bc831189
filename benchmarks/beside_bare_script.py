"""LightGBM on a large CSV beside a bare pandas script with the same parameters, and `predict`."""

import argparse
import tempfile
from pathlib import Path

import harness
from benchmarks.measuring import print_header, print_row, python

BARE = """
import sys, lightgbm, pandas as pd
from sklearn.metrics import roc_auc_score
rows = pd.read_csv(sys.argv[1])
labels = rows.pop("isFraud")
parties = rows["nameOrig"].str[0] + rows["nameDest"].str[0]
rows = rows.drop(columns=["step", "nameOrig", "nameDest", "isFlaggedFraud"])
rows = pd.get_dummies(rows.assign(parties=parties == "CM"))
a, b = int(0.64 * len(rows)), int(0.8 * len(rows))
data = lightgbm.Dataset(rows[:a], labels[:a])
fixed = {"objective": "binary", "verbose": -1, "deterministic": True, "force_row_wise": True}
model = lightgbm.train(
    fixed | {"reg_lambda": 1.0, "random_state": 0}, data, 1000,
    valid_sets=[data.create_valid(rows[a:b], labels[a:b])], callbacks=[lightgbm.early_stopping(30)],
)
print(roc_auc_score(labels[b:], model.predict(rows[b:])))
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=6_300_000)
    count = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as name:
        import pyarrow as pa
        import pyarrow.csv

        folder, plain = Path(name), pyarrow.csv.WriteOptions(quoting_style="none")
        pyarrow.csv.write_csv(pa.table(harness.simulate(count)), data := folder / "rows.csv", plain)
        tree = ["-m", "lightgbm", "-k", "all"]
        run = ["-m", "harness", "run", *tree, "--seeds", 1, "--format", "json", "--out"]
        own = [data, "--label", "isFraud", "--time", "step", "--drop", "isFlaggedFraud"]
        # Few trees and rows, since it is the past of every account that takes the memory.
        quick = ["--train-rows", 100_000, "--set", "lightgbm.n_estimators=50"]
        commands = {
            "the bare script": ["-c", BARE, data],
            "`run paysim --data`, all metrics": [*run, folder / "a", "paysim", "--data", data],
            "`run FILE --label --time --no-history`": [*run, folder / "b", *own, "--no-history"],
            "`fit`, with the accounts' past": [
                "-m",
                "harness",
                "fit",
                *own,
                *tree,
                *quick,
                "--out",
                folder / "m",
            ],
            "`predict` with that model": ["-m", "harness", "predict", folder / "m", data],
        }
        print_header("", "seconds", "peak MB")
        for title, command in commands.items():
            seconds, peak = python(*command)
            print_row(title, f"{seconds:.1f}", f"{peak:,.0f}")


if __name__ == "__main__":
    main()
