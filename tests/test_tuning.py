"""The fine-tuned encoder and the LLM that is fine-tuned with LoRA."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import (
    DISTILBERT,
    GPT2,
    SMALL,
    cli,
    plain_log_odds,
    random_model,
    real_data,
    scores,
)
from transformers import AutoModel, AutoTokenizer

import harness
from benchmarks.cases import load_dataset, single_job
from harness import InputError
from harness.engines.base import Prompt
from harness.methods.text.adapters import LabelLogOdds
from harness.methods.text.pooling import FrozenEncoder, PooledEncoder
from harness.methods.text.schedule import Schedule
from harness.methods.text.training import FineTuner, row_losses

QUICK = {"encoder.learning_rate": 2e-3, "encoder.fewest_steps": 96}


@pytest.fixture
def options(frame, tiny_bert):
    return {"data": frame, "method": "encoder", "encoder": tiny_bert, "dtype": "float32"}


def auc(folder="runs/simulated"):
    return harness.load(folder, metric="roc_auc")["value"]


def test_distilbert_learns_paysim_from_64_rows():
    data = real_data("paysim_all_frauds.csv")
    scores("paysim", data=data, split="stratified", method="encoder", shots=64, test_rows=200)
    assert auc("runs/paysim")[0] > 0.95


@pytest.mark.parametrize("name", [DISTILBERT, "google-bert/bert-base-uncased"])
def test_real_encoders_tune_score_and_explain(name, frame):
    options = {"data": frame, "encoder": name, "shots": 4, "set": {"encoder.epochs": 4}}
    scored = scores(method="encoder", test_rows=8, **options)
    shots = load_dataset(data=frame).split.train.shots(4, seed=0).tolist()
    explanation = harness.explain("simulated", rows=[*shots, scored["row"][0]], **options)
    by_row = explanation.groupby("row", sort=False)
    np.testing.assert_allclose(by_row["weight"].sum(), 1, atol=1e-5)
    *fitted, tested = by_row["score"].first()
    assert (np.array(fitted) > 0).tolist() == frame["isFraud"][shots].astype(bool).tolist()
    assert tested == scored["score"][0] and "tuned on this row" in explanation["note"][0]


@pytest.mark.parametrize("pooling", ["attention", "cls", "mean"])
def test_pooling_ignores_padding_and_matches_its_formula(pooling, tiny_bert):
    encoder = PooledEncoder(AutoModel.from_pretrained(tiny_bert), pooling, None, 0.1)
    for name in encoder.NEW_PARAMETERS:
        torch.nn.init.normal_(encoder.get_parameter(name))
    rows = [(101, *range(2000, 2000 + length), 102) for length in (3, 20, 9)]
    ((order, encoded),) = FrozenEncoder(encoder, "float32").batches(rows)
    reference = AutoModel.from_pretrained(tiny_bert)
    for batch_index, row_index in enumerate(order):
        with torch.no_grad():
            states = reference(torch.tensor([rows[row_index]])).last_hidden_state[0]
            attended = (states @ encoder.relevance.weight[0]).softmax(0) @ states
            pooled = {"attention": attended, "cls": states[0], "mean": states.mean(0)}[pooling]
            torch.testing.assert_close(encoded.embedding[batch_index], pooled, atol=1e-4, rtol=0)
            torch.testing.assert_close(
                encoded.log_odds[batch_index], encoder.head(pooled)[0], atol=1e-3, rtol=0
            )


def test_the_losses_match_their_formulas():
    log_odds = torch.tensor([2.0, 2.0, -200.0])
    labels = torch.tensor([1.0, 0.0, 1.0])
    true_class_probability = torch.sigmoid(torch.tensor([2.0, -2.0]))
    weighted = row_losses(log_odds, labels, Schedule(loss="weighted"))
    focal = row_losses(log_odds, labels, Schedule(loss="focal"))
    torch.testing.assert_close(weighted[:2], -true_class_probability.log())
    torch.testing.assert_close(
        focal[:2], -((1 - true_class_probability) ** 2) * true_class_probability.log()
    )
    assert weighted[2] == focal[2] == 200


@pytest.mark.parametrize(
    ("resample", "counts"), [("under", [30, 10]), ("over", [300, 100]), ("none", [300, 10])]
)
def test_resampling_and_steps(resample, counts):
    labels = np.repeat(np.int8([0, 1]), [300, 10])
    random = np.random.default_rng(0)
    schedule = Schedule(resample=resample, ratio=3)
    lengths = random.integers(5, 100, 310)
    rows = schedule.sample_epoch(labels, random)
    assert np.bincount(labels[rows]).tolist() == counts and set(range(300, 310)) < set(rows)
    steps = schedule.split_into_steps(rows, lengths, random)
    groups = [group for step in steps for group in step]
    assert sorted(np.concatenate(groups)) == sorted(rows)
    assert len(steps) == schedule.count_epochs_and_steps(labels, has_validation=True)[1]
    padded_tokens = sum(len(group) * lengths[group].max() for group in groups)
    assert padded_tokens < 1.25 * lengths[rows].sum()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"loss": "focal", "pooling": "mean"},
        {"resample": "over", "stop_on": "f2", "dropout": 0.1},
    ],
)
def test_the_encoder_learns_from_all_rows_and_is_reproducible(changes, options):
    options["data"]["type"] = np.where(options["data"]["isFraud"], "stolen", "honest")
    options |= {
        "shots": "all",
        "train_rows": 200,
        "set": QUICK | {f"encoder.{k}": v for k, v in changes.items()},
    }
    first = scores(out="first", **options)
    assert auc("first")[0] > 0.99
    pd.testing.assert_frame_equal(first, scores(out="second", **options), check_exact=True)


def test_early_stopping_keeps_the_best_epoch(options, monkeypatch):
    metrics = iter([0.5, 0.9, 0.6, 0.7])
    head_weights = []

    def validate(tuner):
        head_weights.append(tuner.trained["head.weight"].detach().clone())
        return next(metrics)

    monkeypatch.setattr(FineTuner, "_validate", validate)
    scores(shots="all", train_rows=32, set={"encoder.epochs": 9}, test_rows=4, **options)
    (folder,) = Path("runs/simulated/models").iterdir()
    assert json.loads((folder / "model.json").read_text())["validation"] == [0.5, 0.9, 0.6, 0.7]
    from safetensors.torch import load_file

    assert torch.equal(load_file(folder / "weights.safetensors")["head.weight"], head_weights[1])
    assert "stopped early" in harness.load("runs/simulated")["note"][0]


@pytest.mark.parametrize("method", ["encoder", "llm-lora"])
def test_an_interrupted_fine_tune_resumes_from_its_last_epoch(method, options, tiny, monkeypatch):
    options |= {"method": method, "model": tiny, "shots": "all", "train_rows": 32, "test_rows": 20}
    options["set"] = {f"{method}.epochs": 4, f"{method}.patience": 4}
    uninterrupted = scores(out="uninterrupted", **options)
    train_epoch = FineTuner._train_epoch
    started_epochs = []

    def interrupted(tuner, number, report):
        started_epochs.append(number)
        train_epoch(tuner, number, report)
        if started_epochs == [0, 1, 2]:
            raise KeyboardInterrupt

    monkeypatch.setattr(FineTuner, "_train_epoch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        scores(**options)
    pd.testing.assert_frame_equal(scores(**options), uninterrupted, check_exact=True)
    assert started_epochs == [0, 1, 2, 2, 3] and not list(Path("runs").rglob("checkpoint*"))


def test_a_long_row_is_reported_and_truncated_only_on_request(frame, tiny_bert):
    row = int(load_dataset(data=frame).split.test.fraud[1])
    frame["memo"] = np.where(frame.index == row, "word " * 200, "rent")
    options = {"label": "isFraud", "time": "step", "method": "encoder", "encoder": tiny_bert}
    options |= {
        "shots": 4,
        "seeds": 1,
        "test_rows": 4,
        "metric": "roc_auc",
        "folds": 1,
        "history": False,
    }
    table = harness.run(frame, set={"encoder.overflow": "refuse"}, **options)
    assert f"Row {row} needs 2" in table["note"][0]
    assert "context length of 128" in table["note"][0]
    assert not Path("runs/table/models").exists()
    table = harness.run(frame, set={"encoder.overflow": "cut"}, **options)
    assert table["status"][0] == "ok" and "truncated after 128 tokens" in table["note"][0]


def test_a_value_cannot_become_a_special_token(options, tiny_bert):
    options["data"]["type"] = "a [SEP] b [CLS]"
    _, job = single_job(shots=4, **options)
    encoder = next(job.prepare()).model
    special = AutoTokenizer.from_pretrained(tiny_bert).all_special_ids
    assert not set(encoder.token_ids(job.test[:1])[0][1:-1]) & set(special)


def test_a_causal_model_is_refused_as_an_encoder(options):
    with pytest.raises(InputError, match="not a BERT-like model"):
        scores(**options | {"encoder": GPT2})


@pytest.mark.parametrize("template", ["narrative", "text", "json", "list"])
def test_weights_are_summed_over_each_columns_own_tokens(template, frame, tiny_bert):
    """With a learning rate too small to learn anything, every token has the same weight."""
    frame.loc[1999, ["type", "amount"]] = ["one two three four five", 100]
    untuned = {"encoder.learning_rate": 1e-12, "encoder.epochs": 1}
    options = {"data": frame, "encoder": tiny_bert, "shots": 4, "template": template}
    explanation = harness.explain("simulated", rows=[1999], set=untuned, **options).set_index(
        "column"
    )
    extra_tokens = {"text": (2, 1), "json": (4, 1)}.get(template, (0, 0))  # JSON quotes text.
    assert explanation["weight"]["type"] / explanation["weight"]["amount"] == pytest.approx(
        (5 + extra_tokens[0]) / (1 + extra_tokens[1]), rel=1e-4
    )
    assert explanation["value"]["amount"] == "100" and len(explanation) == 8


def test_explain_finds_the_column_that_decides(frame, tiny_bert):
    frame["type"] = np.where(frame["isFraud"], "stolen", "honest")
    frame.to_csv("rows.csv", index=False)
    arguments = ["simulated", "--data", "rows.csv", "--encoder", tiny_bert, "-k", 64]
    lines = cli("explain", *arguments, "--set", "encoder.learning_rate=0.003").stdout.splitlines()
    assert ": flagged, with a probability" in lines[0]
    assert lines[3].split()[:2] == ["type", "stolen"]


@pytest.mark.parametrize(("kind", "packs"), [("llama", True), ("gpt2", True), ("bloom", False)])
def test_lora_trains_on_the_log_odds_that_it_scores(kind, packs):
    labels = ((1, 2), (3,))
    prompts = [Prompt(tuple(range(20, 40)), tail, labels) for tail in [(5, 6, 7), (5, 9), (8,)]]
    model = random_model(kind)
    expected = [plain_log_odds(model, prompt.ids, labels) for prompt in prompts]
    odds = LabelLogOdds(model, prompts)
    assert odds.packs == packs
    np.testing.assert_allclose(odds(prompts).detach(), expected, atol=1e-4)


def test_lora_learns_its_shots_and_scores_without_them(frame):
    frame["type"] = np.where(frame["isFraud"], "PAYMENT", "TRANSFER")
    options = {"data": frame, "model": SMALL, "shots": 16, "test_rows": 32, "columns": 2}
    scores(method="llm-lora", set={"llm-lora.epochs": 16}, **options)
    table = harness.load("runs/simulated").set_index("metric")["value"]
    assert table["roc_auc"] > 0.95 and table["tokens_per_row"] < 70
