"""Time a results table's confidence intervals against scipy's bootstrap of the ROC-AUC."""

import tempfile
import time

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import roc_auc_score

import harness
from benchmarks.measuring import measure, print_header, print_row

RESAMPLES = 1000  # This is a tenth of scipy's default.
BOOTSTRAPPED_CELLS = 3


def make_run(folder, cells, test_rows):
    """Write a run folder in which each cell is a column of random scores."""
    random = np.random.default_rng(0)
    count = 5 * test_rows
    fraud = np.arange(count) % 50 == 0
    columns = {f"s{number}": random.normal(2.0 * fraud) for number in range(cells)}
    rows = pd.DataFrame(columns | {"amount": random.lognormal(3, 1, count), "fraud": fraud})
    methods = [f"column:{name}" for name in columns]
    options = {"shots": "all", "seeds": 1, "folds": 1, "metric": "roc_auc", "out": folder}
    harness.run(rows, label="fraud", method=methods, **options)


def load_seconds(folder, **options):
    _, seconds, _ = measure(lambda: harness.load(folder, **options))
    return seconds


def bootstrap_seconds(folder):
    """Time the bootstrap on a few cells, and extrapolate to all of them."""
    scores = harness.export(folder)
    started = time.perf_counter()
    for _, cell in list(scores.groupby("method"))[:BOOTSTRAPPED_CELLS]:
        samples = cell["label"].to_numpy(), cell["score"].to_numpy()
        options = {"paired": True, "vectorized": False, "method": "percentile"}
        stats.bootstrap(samples, roc_auc_score, n_resamples=RESAMPLES, **options)
    return (time.perf_counter() - started) * scores["method"].nunique() / BOOTSTRAPPED_CELLS


def main():
    print_header("cells", "rows", "ROC-AUC, seconds", "all metrics", "bootstrap of ROC-AUC")
    for cells, rows in ((100, 2000), (2, 1_200_000)):
        with tempfile.TemporaryDirectory() as folder:
            make_run(folder, cells, rows)
            one_metric = load_seconds(folder, metric="roc_auc")
            all_metrics = load_seconds(folder)
            bootstrap = f"{bootstrap_seconds(folder):.0f}" if cells > BOOTSTRAPPED_CELLS else ""
            print_row(cells, f"{rows:,}", f"{one_metric:.2f}", f"{all_metrics:.2f}", bootstrap)


if __name__ == "__main__":
    main()
