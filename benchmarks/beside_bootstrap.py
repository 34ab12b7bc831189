"""A table's intervals beside scipy's bootstrap around scikit-learn."""

import tempfile
import time

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import roc_auc_score

import harness
from benchmarks.measuring import measured, print_header, print_row

RESAMPLES = 1000  # a tenth of scipy's default
PEER_CELLS = 3


def stored(folder, cells, test_rows):
    """A run of that many score columns, each a cell."""
    random, count = np.random.default_rng(0), 5 * test_rows
    fraud = np.arange(count) % 50 == 0
    columns = {f"s{at}": random.normal(2.0 * fraud) for at in range(cells)}
    rows = pd.DataFrame(columns | {"amount": random.lognormal(3, 1, count), "fraud": fraud})
    methods = [f"column:{name}" for name in columns]
    options = {"shots": "all", "seeds": 1, "folds": 1, "metric": "roc_auc", "out": folder}
    harness.run(rows, label="fraud", method=methods, **options)


def bootstrap_seconds(folder):
    scores, began = harness.export(folder), time.perf_counter()
    for _, cell in list(scores.groupby("method"))[:PEER_CELLS]:
        both = cell["label"].to_numpy(), cell["score"].to_numpy()
        options = {"paired": True, "vectorized": False, "method": "percentile"}
        stats.bootstrap(both, roc_auc_score, n_resamples=RESAMPLES, **options)
    return (time.perf_counter() - began) * scores["method"].nunique() / PEER_CELLS


if __name__ == "__main__":
    print_header("cells", "rows", "ROC-AUC, seconds", "all metrics", "bootstrap of ROC-AUC")
    for cells, rows in ((100, 2000), (2, 1_200_000)):
        with tempfile.TemporaryDirectory() as folder:
            stored(folder, cells, rows)
            ours = [
                measured(lambda m=m: harness.load(folder, metric=m))[1] for m in ("roc_auc", None)
            ]
            peer = f"{bootstrap_seconds(folder):.0f}" if cells > PEER_CELLS else ""
            print_row(cells, f"{rows:,}", *(f"{seconds:.2f}" for seconds in ours), peer)
