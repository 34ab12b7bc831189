"""Test each view for label leakage: do its training features predict random labels?"""

import argparse
import tempfile

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import harness
from benchmarks.cases import SMALL, single_job
from benchmarks.measuring import print_header, print_row

VIEWS = ["raw", "llm-logits", "llm-embedding", "encoder-logits", "encoder-embedding"]


def training_auc(view, seed, *, leaky=False, **options):
    """Return the cross-validated ROC-AUC of a view's training features, with random labels.

    `leaky` is the positive control: the features then come from a model that saw their rows.
    """
    rows = harness.simulate(2000, seed=seed)
    rows["isFraud"] = np.random.default_rng([seed, 1]).integers(2, size=len(rows))
    with tempfile.TemporaryDirectory() as out:
        _, job = single_job(method=f"lightgbm:{view}", data=rows, out=out, seed=seed, **options)
        features, labels = job.pipeline.fit_views(job.data, job.context)
        if leaky:
            rows, labels = job.data.train
            features = job.pipeline.transform(rows)
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    folds = StratifiedKFold(4, shuffle=True, random_state=seed)
    return cross_val_score(model, features.to_numpy(), labels, cv=folds, scoring="roc_auc").mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMALL)
    parser.add_argument("--shots", default="128")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--columns", type=int, default=3, help="fewer columns run faster")
    arguments = parser.parse_args()
    options = {"model": arguments.model, "shots": arguments.shots, "columns": arguments.columns}
    print_header("view", "ROC-AUC", "standard error")
    cases = [(view, False, arguments.seeds) for view in VIEWS]
    cases += [("llm-logits", True, 2), ("encoder-logits", True, 2)]
    for view, leaky, seeds in cases:
        aucs = [training_auc(view, seed, leaky=leaky, **options) for seed in range(seeds)]
        error = np.std(aucs, ddof=1) / np.sqrt(seeds)
        print_row(f"{view}, leaky" if leaky else view, f"{np.mean(aucs):.3f}", f"{error:.3f}")


if __name__ == "__main__":
    main()
