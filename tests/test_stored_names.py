"""The keys and names that reach the disk. Renaming a class or an attribute must change none.

A changed key makes users score their cells again. If that is meant, because a method now gives
other scores, write the new keys with `UPDATE_KEYS=1 pytest tests/test_stored_names.py`.
"""

import json
import os
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import planned_keys

import harness
from harness.engines import backends
from harness.methods.registry import LEARNERS, VIEWS

PINNED = Path(__file__).parent / "stored" / "keys.json"
TEXT = {"dtype": "float32", "engine": {"device": "cpu"}, "template": "values"}


@pytest.fixture
def options(tiny, tiny_bert, monkeypatch):
    """Library versions and model files are part of a key, so they are held still."""
    resolve = backends.resolve_model
    monkeypatch.setattr(backends, "resolve_model", lambda x: replace(resolve(x), fingerprint="one"))
    installed = metadata.distributions

    def distributions(**query):
        is_tree_library = query.get("name") in ("scikit-learn", "lightgbm", "xgboost")
        return [SimpleNamespace(version="1")] if is_tree_library else installed(**query)

    monkeypatch.setattr(metadata, "distributions", distributions)
    row = np.arange(240)
    columns = {
        "at": row * 60,
        "amount": row * 37 % 101 + 0.5,
        "balance": row * 13 % 17 + 9.0 * (row % 4 == 0),
        "kind": np.array(["card", "cash", "a@b.org"])[row % 3],
        "user": [f"u{number % 23}" for number in row],
        "risk": row % 7 / 7,
        "fraud": (row % 4 == 0).astype(int),
    }
    roles = {"label": "fraud", "time": "at", "entity": "user", "amount": "amount", "folds": 1}
    models = {"model": tiny, "encoder": tiny_bert}
    return {"task": pd.DataFrame(columns), "seeds": 1} | roles | models | TEXT


def assert_pinned(section, found):
    pinned = json.loads(PINNED.read_text())
    if os.environ.get("UPDATE_KEYS"):
        PINNED.write_text(json.dumps(pinned | {section: found}, indent=1) + "\n")
    assert found == pinned[section]


def test_every_methods_cell_key_is_pinned(options):
    methods = [name for name in LEARNERS if name != "column"]
    methods += ["column:risk", *(f"lightgbm:raw+{view}" for view in VIEWS if view != "raw")]
    settings = {"linucb.review_cost": 5, "raw.preset": ["plain", "paper"]}
    assert_pinned("cells", planned_keys(method=methods, shots=[8, "all"], set=settings, **options))


def test_the_keys_of_stored_features_and_weights_are_pinned(options):
    methods = ["llm", "llm-lora", "encoder", "logistic:llm-embedding"]
    methods.append("logistic:rough-set+chi2+pearson+forward+rfe")
    settings = {"encoder.epochs": 1, "llm-lora.epochs": 1, "forward.count": 1}
    harness.run(method=methods, shots=8, test_rows=4, set=settings, out="run", **options)
    folders = [*Path("run").glob("features/*"), *Path("run").glob("models/*")]
    assert_pinned("cache", sorted(path.relative_to("run").as_posix() for path in folders))
