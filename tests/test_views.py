"""Logits and embeddings as features: their values, label leakage and caching."""

import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import only_used, random_model, scores

import harness
from benchmarks.cases import single_job
from benchmarks.leaks import VIEWS, training_auc
from harness import InputError
from harness.engines.base import Prompt
from harness.engines.local import LocalEngine
from harness.methods.text.causal import CausalModel
from harness.methods.text.encoder import Encoder
from harness.methods.text.view import collect_batches
from harness.store.cache import Cache, Outputs

# These settings let the tiny encoder memorise its training rows.
MEMORISING = {"encoder.learning_rate": 3e-3, "encoder.fewest_steps": 30, "encoder.batch_size": 32}


@pytest.fixture
def models(tiny, tiny_bert):
    return {"model": tiny, "encoder": tiny_bert, "dtype": "float32"}


def fit_views(method, **options):
    _, job = single_job(method=method, **options)
    return job, job.pipeline.fit_views(job.data, job.context)


@pytest.mark.parametrize("view", VIEWS)
def test_4_training_features_say_nothing_of_random_labels(view, models):
    """The rows are few enough to memorise, and the seeds keep the standard error under 0.02."""
    shots, seeds = (128, 12) if "logits" in view else (512, 6)
    options = models | {
        "shots": shots,
        "columns": 4,
        "set": MEMORISING if "encoder" in view else {},
    }
    assert 0.45 < np.mean([training_auc(view, seed, **options) for seed in range(seeds)]) < 0.55


def test_4_a_leaky_view_fails_that_test(models):
    options = models | {"shots": 128, "columns": 4, "set": MEMORISING}
    assert training_auc("encoder-logits", 0, leaky=True, **options) > 0.65


@pytest.mark.parametrize("shots", [12, "all"])
def test_4_no_prompt_holds_the_row_that_it_asks_about(shots, models, frame, monkeypatch):
    calls = []
    checked_prompts = CausalModel.checked_prompts

    def record_call(model, rows, member):
        calls.append((rows.index, model._training))
        return checked_prompts(model, rows, member)

    monkeypatch.setattr(CausalModel, "checked_prompts", record_call)
    options = models | {"data": frame, "shots": shots, "train_rows": 60}
    job, (features, labels) = fit_views("lightgbm:raw+llm-logits", **options)
    assert len(features) == (12 if shots == 12 else 44)
    # There is one call for each fold, or else one each for the training and the validation rows.
    assert len(calls) == (4 if shots == 12 else 2)
    assert labels.tolist() == frame["isFraud"][features.index].tolist()
    for rows, prompt_shots in calls:
        assert (
            rows.intersection(prompt_shots.rows.index).empty and prompt_shots.labels.mean() == 0.5
        )
    if shots == "all":
        prompt = harness.show_prompts("list", "simulated", **only_used(options))[0]
        assert set(prompt["shot_rows"]) == set(job.data.train.rows.index) - set(features.index)


def test_4_the_encoder_and_the_learner_get_different_rows(models, frame):
    job, (features, labels) = fit_views(
        "xgboost:raw+encoder-embedding", data=frame, shots=16, **models
    )
    tuned_on = job.pipeline.preprocessor.views[1].model._training
    assert sorted([*tuned_on.rows.index, *features.index]) == sorted(job.data.train.rows.index)
    assert (tuned_on.labels.sum(), labels.sum(), len(labels)) == (4, 4, 8)
    assert features[1].shape == (8, 32)
    assert (
        frame["amount"][features.index].to_numpy(np.float32).tolist()
        in features[0].T.values.tolist()
    )


def test_1_test_labels_change_no_view(models, frame):
    methods = ["lightgbm:llm-logits+encoder-logits", "xgboost:llm-embedding+encoder-embedding"]
    options = models | {"data": frame[::4].reset_index(drop=True), "method": methods}
    options |= {"shots": [8, "all"], "test_rows": "all", "set": {"encoder.fewest_steps": 2}}
    before = scores(out="before", **options)
    options["data"].loc[before["row"].unique()[::2], "isFraud"] ^= 1
    after = scores(out="after", **options)
    outcome = ["method", "shots", "row", "score", "decision"]
    pd.testing.assert_frame_equal(before[outcome], after[outcome], check_exact=True)


@pytest.mark.parametrize("changes", [{}, {"sliding_window": 8}], ids=["packed", "plain"])
def test_an_llm_embedding_is_the_last_hidden_state(changes):
    def load():
        return random_model("mistral", **{"sliding_window": None} | changes)

    tails = [(5, 6, 7), (5, 9), (5, 6, 7), (8, 8, 8, 8), (4, 4)]
    prompts = [Prompt(tuple(range(20, 40)), tail, ((1,), (2,))) for tail in tails]
    engine = LocalEngine(load)
    embeddings = np.zeros((5, 64))
    assert ("plain" in engine.description) == bool(changes)
    for positions, states in engine.embed(prompts):
        embeddings[positions] = states
    with torch.inference_mode():
        expected = [load().model(torch.tensor([p.ids])).last_hidden_state[0, -1] for p in prompts]
    np.testing.assert_allclose(embeddings, np.stack(expected), atol=1e-4)


def test_views_are_computed_once_for_all_cells_and_runs(models, frame, monkeypatch):
    views = "raw+llm-logits+llm-embedding+encoder-logits+encoder-embedding"
    options = models | {"data": frame, "shots": 8, "test_rows": 40, "set": {"encoder.epochs": 2}}
    scores(method=f"lightgbm:{views}", **options)
    assert not list(Path("runs").rglob("checkpoint*"))
    assert len(list(Path("runs").rglob("weights*"))) == 2  # The folds' models are not kept.
    monkeypatch.setattr(CausalModel, "_run_engine", None)
    monkeypatch.setattr(Encoder, "_build_network", None)
    scores(method=[f"xgboost:{views}", "encoder"], **options)
    del options["set"]
    scores(method="llm", template="list", **options)
    costs = harness.load("runs/simulated").pivot(index="method", columns="metric", values="value")
    first, second = (costs.loc[f"{tree}:{views}"] for tree in ("lightgbm", "xgboost"))
    assert first["tokens_per_row"] == second["tokens_per_row"] > costs["tokens_per_row"]["llm"]
    assert second["seconds_per_row"] > costs["seconds_per_row"][["llm", "encoder"]].sum()


def test_a_view_follows_its_models_settings(models, frame):
    options = models | {"data": frame, "shots": 16, "test_rows": 40}
    options |= {"method": "xgboost:llm-embedding", "set": {"llm.digits": [1, 5]}}
    by_variant = scores(**options).pivot(index="row", columns="variant", values="score")
    assert list(by_variant) == [f"llm.digits={count} llm.dtype=float32" for count in (1, 5)]
    assert (by_variant.iloc[:, 0] != by_variant.iloc[:, 1]).any()


def test_slow_views_get_a_stated_sample_and_a_raw_twin(models, capsys):
    options = models | {"method": "lightgbm:raw+llm-logits", "shots": "all", "test_rows": 20}
    table = harness.run("simulated", seeds=1, metric="roc_auc", columns=2, **only_used(options))
    assert table["method"].tolist() == ["lightgbm:raw+llm-logits", "lightgbm"]
    assert table["variant"][1] == "train_rows=1000"
    assert "trained on 1,000 rows (319 frauds) of 31,949" in table["note"][0]
    assert "16 rows held back" in table["note"][0]
    assert "trained on 1,000 rows" in capsys.readouterr().err
    alone = scores(method="lightgbm", shots="all", train_rows=1000, test_rows=20, out="alone")
    twin = harness.export("runs/simulated", where={"method": "lightgbm"})
    pd.testing.assert_frame_equal(alone, twin)


def test_a_backend_without_embeddings_says_so_before_any_work(tiny):
    with pytest.raises(InputError, match="only the transformers backend"):
        harness.run(
            "simulated", method="xgboost:llm-embedding", model=tiny, url="http://127.0.0.1:9"
        )
    assert not Path("runs").exists()


def test_too_few_shots_for_a_view(models):
    methods = ["lightgbm:llm-logits", "lightgbm:encoder-embedding", "llm-lora"]
    options = models | {"shots": [0, 2], "seeds": 1, "test_rows": 4, "metric": "roc_auc"}
    table = harness.run("simulated", method=methods, set={"llm-lora.epochs": 1}, **options)
    assert table["status"].tolist() == ["not applicable", "failed"] * 2 + ["not applicable", "ok"]
    assert table["note"][[1, 3]].str.contains("4 shots or more").all()


def doubled(rows, width=2, computed=None):
    for start in range(0, len(rows), 64):
        batch = rows.iloc[start : start + 64]
        if computed is not None:
            computed.extend(batch["x"])
        values = np.repeat(2 * batch[["x"]].to_numpy(np.float32), width, axis=1)
        yield Outputs(batch.index.to_numpy(), values, np.ones(len(batch), np.int64))


def test_the_cache_identifies_rows_by_their_values():
    cache = Cache(Path("run"), "data")
    computed = []

    def features(values, key="view"):
        rows = pd.DataFrame({"x": values}, index=np.arange(len(values))[::-1], dtype=float)
        batches = cache.by_row(key, rows, lambda uncached: doubled(uncached, computed=computed))
        assert collect_batches(rows, batches)[0].tolist() == [2 * value for value in values]

    features([3, 1, 3, 2])
    features([2, 4, 4, 3, 3])
    features([3], key="other")
    assert computed == [3, 1, 2, 4, 3]
    for part in Path("run").rglob("*.parquet"):
        part.write_bytes(b"half a file")
    with pytest.raises(InputError, match="is damaged"):
        features([3])
    shutil.rmtree("run/features")
    features([3])


@pytest.mark.parametrize("stored", [False, True])
def test_many_embeddings_take_the_memory_of_the_result(stored):
    rows = pd.DataFrame({"x": np.arange(100_000.0)})
    cache = Cache(Path("run"), "data")

    def embed():
        return collect_batches(rows, cache.by_row("view", rows, lambda block: doubled(block, 256)))

    if stored:
        embed()
    tracemalloc.start()
    result = embed()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * result.to_numpy().nbytes
