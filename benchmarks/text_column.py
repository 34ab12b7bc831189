"""Time LightGBM on rows with a long memo, against TF-IDF and a ridge regression in scikit-learn."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measuring import print_costs

VOCABULARY_SIZE = 50_000
WORDS_IN_A_MEMO = 100

# It leaves out the character n-grams, which would take scikit-learn several minutes more.
BARE_SCRIPT = """
import sys, lightgbm, numpy as np, pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
rows = pd.read_csv(sys.argv[1])
labels = rows.pop("fraud")
memos = rows.pop("memo")
train_end = int(0.64 * len(rows))
test_start = int(0.8 * len(rows))
vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
terms = vectorizer.fit_transform(memos[:train_end])
out_of_fold = cross_val_predict(Ridge(2), terms, labels[:train_end])
later = Ridge(2).fit(terms, labels[:train_end]).predict(vectorizer.transform(memos[train_end:]))
rows["score"] = np.append(out_of_fold, later)
data = lightgbm.Dataset(rows[:train_end], labels[:train_end])
validation = data.create_valid(rows[train_end:test_start], labels[train_end:test_start])
model = lightgbm.train(
    {"objective": "binary", "verbose": -1, "reg_lambda": 1.0}, data, 1000,
    valid_sets=[validation], callbacks=[lightgbm.early_stopping(30)],
)
print(roc_auc_score(labels[test_start:], model.predict(rows[test_start:])))
"""


def make_rows(count, fraud_rate):
    """Words follow Zipf's law. Most frauds, and a few other rows, have one of ten rare words."""
    random = np.random.default_rng(0)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    lengths = random.integers(2, 11, VOCABULARY_SIZE)
    vocabulary = np.array(["".join(random.choice(letters, length)) for length in lengths])
    frequencies = 1 / np.arange(1, VOCABULARY_SIZE + 1)
    words = random.choice(
        VOCABULARY_SIZE, (count, WORDS_IN_A_MEMO), p=frequencies / frequencies.sum()
    )
    fraud = random.random(count) < fraud_rate
    is_marked = random.random(count) < np.where(fraud, 0.7, 0.02)
    words[is_marked, 0] = random.integers(3000, 3010, is_marked.sum())
    memos = list(map(" ".join, vocabulary[words].tolist()))
    return pd.DataFrame({"memo": memos, "amount": random.lognormal(4, 1, count), "fraud": fraud})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--fraud-rate", type=float, default=0.05)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = folder / "rows.csv"
        make_rows(options.rows, options.fraud_rate).to_csv(data, index=False)
        run = ["-m", "harness", "run", data, "--label", "fraud", "-m", "lightgbm", "-k", "all"]
        commands = {
            "the bare script": ["-c", BARE_SCRIPT, data],
            "`run --seeds 1`": [*run, "--seeds", 1, "--out", folder / "a"],
            "`run`, with its three seeds": [*run, "--out", folder / "b"],
        }
        print_costs(commands)


if __name__ == "__main__":
    main()
