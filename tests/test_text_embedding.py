"""The view text-embedding, with the real default model on short texts."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import DISTILBERT, GPT2, cli, experiment, planned_keys, scores

import harness
from benchmarks.cases import single_job
from harness import InputError
from harness.config.choices import DEFAULT_SENTENCE_ENCODER
from harness.engines.models import resolve_model
from harness.engines.sentence_config import SentenceConfig, load_sentence_config
from harness.methods.pipeline import Pipeline
from harness.methods.text.sentence_encoder import SentenceEncoder
from harness.running.plan import Plan

METHOD = "logistic:text-embedding"
TABLE = {"label": "fraud", "role": {"memo": "text"}, "dtype": "float32"}
MEMOS = (
    ["groceries for the week", "monthly rent", "lunch with colleagues", "bus ticket"],
    ["urgent: claim your prize", "you won the lottery", "verify your password now", "free jackpot"],
)


@pytest.fixture
def table():
    row = np.arange(120)
    memos = [f"{MEMOS[number % 2][number // 2 % 4]}, no. {number // 2}" for number in row]
    return pd.DataFrame({"amount": row * 37 % 101 + 0.5, "memo": memos, "fraud": row % 2})


@pytest.fixture
def embedded(monkeypatch):
    """Every text that reaches the model in this process."""
    texts = []
    embed = SentenceEncoder._embed

    def record(model, rows, context):
        texts.extend(rows["text"])
        return embed(model, rows, context)

    monkeypatch.setattr(SentenceEncoder, "_embed", record)
    return texts


def features(table, **options):
    """The view's features for every row of the table, and its notes."""
    dataset, job = single_job(table, method=METHOD, **TABLE | {"shots": 4} | options)
    job.pipeline.fit_views(job.data, job.context)
    (view,) = job.pipeline.preprocessor.views
    return job.pipeline.transform(dataset.table.features)[0], view.notes


def hidden_states(model, text, max_length):
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    tokens = tokenizer(text, truncation=True, max_length=max_length, return_tensors="pt")
    with torch.no_grad():
        return AutoModel.from_pretrained(model)(**tokens).last_hidden_state[0].numpy()


def write_sentence_model(source, pooling, modules=("Transformer", "Pooling")):
    folder = Path(shutil.copytree(source, "sentence-model", dirs_exist_ok=True))
    files = {
        "modules.json": [{"type": f"models.{name}", "path": name} for name in modules],
        "Pooling/config.json": pooling,
        "sentence_bert_config.json": {"max_seq_length": 6},
        "config_sentence_transformers.json": {"prompts": {"q": "q: "}, "default_prompt_name": "q"},
    }
    (folder / "Pooling").mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return {"text-embedding.model": str(folder)}


def test_a_vector_is_the_normalised_mean_of_at_most_256_tokens(table):
    table.loc[::10, "memo"] = "a very long story " * 50 + "with another ending " * 200
    found, notes = features(table)
    assert list(found) == [f"memo_embedding_{number}" for number in range(384)]
    assert set(found.dtypes) == {np.dtype("float32")}
    assert notes == ["'memo' is truncated after 256 tokens"]
    for row in (0, 1):
        mean = hidden_states(DEFAULT_SENTENCE_ENCODER, table["memo"][row], 256).mean(0)
        np.testing.assert_allclose(found.loc[row], mean / np.linalg.norm(mean), atol=1e-5)


@pytest.mark.parametrize("pooling", [{"pooling_mode_cls_token": True}, {"pooling_mode": "cls"}])
def test_a_model_keeps_its_own_pooling_length_and_prompt(pooling, table, tiny_bert):
    found, _ = features(table, set=write_sentence_model(tiny_bert, pooling))
    expected = hidden_states(tiny_bert, f"q: {table['memo'][0]}", 6)[0]
    np.testing.assert_allclose(found.loc[0], expected, atol=1e-5)


def test_a_plain_encoder_gets_mean_pooling():
    assert load_sentence_config(resolve_model(DISTILBERT)) == SentenceConfig("mean", False)


def test_a_model_whose_vectors_would_differ_is_refused(table, tiny_bert):
    with pytest.raises(InputError, match="the pooling 'max', which is not supported"):
        features(table, set=write_sentence_model(tiny_bert, {"pooling_mode": "max"}))
    with pytest.raises(InputError, match="a Dense module"):
        features(table, set=write_sentence_model(tiny_bert, {}, ["Pooling", "Dense"]))
    with pytest.raises(InputError, match=r"Choose another text-embedding\.model"):
        features(table, set={"text-embedding.model": GPT2})


def test_each_text_column_is_embedded_and_missing_text_gives_zeros(table):
    table["reply"] = ["thank you", None, "who is this?"] * 40
    found, notes = features(table, role={"memo": "text", "reply": "text"})
    assert found.shape == (120, 768) and not notes
    lengths = np.linalg.norm(found.filter(like="reply_embedding_"), axis=1)
    np.testing.assert_allclose(lengths, table["reply"].notna(), atol=1e-5)


def test_without_a_text_column_the_serialized_row_is_embedded(table, embedded):
    found, _ = features(table.drop(columns="memo"), role={})
    assert found.columns[0] == "row_embedding_0"
    assert all("amount" in text for text in embedded)
    with pytest.raises(InputError, match="--role COLUMN=text"):
        columns = {"text-embedding.input": "columns"}
        harness.run(table.drop(columns="memo"), label="fraud", method=METHOD, set=columns)


def test_a_template_counts_only_if_rows_are_serialized(table, tiny, embedded):
    options = TABLE | {"method": METHOD, "shots": 4, "seeds": 1, "template": ["list", "json"]}
    with pytest.raises(InputError, match="--template has no effect"):
        harness.run(table, **options)
    with_llm = Plan(experiment(table, **options | {"method": [METHOD, "llm"], "model": tiny}))
    assert [record.template for record in with_llm.records] == [None, "list", "json"]
    rows = scores(table, **options, set={"text-embedding.input": "row"})
    assert set(rows["template"]) == {"list", "json"}
    assert sum(text.startswith('{"amount": ') for text in embedded) == len(embedded) / 2


def test_personal_data_is_masked(table, embedded):
    table["memo"] += " from ann@example.org"
    table["name"] = [f"Ann Lee the {number}th" for number in range(120)]
    found, _ = features(table, role={"memo": "text", "name": "text"}, personal="name")
    assert found.shape[1] == 384
    assert embedded and all(text.endswith("from [email]") for text in embedded)


def test_the_key_covers_the_text_columns_and_ignores_the_other_encoder(table, tiny_bert):
    table["reply"] = table["memo"].str.upper()

    def key(**options):
        options = TABLE | {"method": [METHOD, "encoder"], "shots": 4, "seeds": 1} | options
        return next(iter(planned_keys(table, **options).values()))

    roles = {"memo": "text", "reply": "category"}
    assert key(role=roles) != key(role=roles | {"reply": "text"})
    assert key() != key(set={"text-embedding.model": tiny_bert})
    assert key() == key(encoder=tiny_bert)


def test_folds_seeds_shots_and_methods_embed_each_text_once(table, embedded):
    methods = [METHOD, "naive-bayes:raw+text-embedding"]
    options = TABLE | {"method": methods, "shots": [16, "all"], "seeds": 2, "folds": 3}
    plan = Plan(experiment(table, **options))
    tokens = sum(planned.computed_tokens for planned in plan.measure(exact=True))
    results = harness.run(table, metric="roc_auc", **options)
    assert sorted(embedded) == sorted(table["memo"])
    assert results.loc[results["method"] == METHOD, "value"].min() > 0.9
    stored = pd.concat(map(pd.read_parquet, Path("runs").rglob("features/*/*.parquet")))
    assert tokens == pytest.approx(stored["tokens"].sum(), rel=0.1)


def test_workers_embed_each_text_once_and_give_the_same_scores(table):
    options = TABLE | {"method": METHOD, "shots": 8, "folds": 3}
    inline = scores(table, out="inline", **options)
    parallel = scores(table, out="parallel", jobs=2, **options)
    np.testing.assert_allclose(parallel["score"], inline["score"], atol=1e-4)
    stored = pd.concat(map(pd.read_parquet, Path("parallel").glob("features/*/*.parquet")))
    assert len(stored) == 120


@pytest.mark.parametrize("source", ["columns", "row"])
def test_a_saved_model_gives_the_same_scores(source, table, monkeypatch):
    table.loc[5, "memo"] = None
    before = pd.Series(np.nan, table.index)
    save = Pipeline.save

    def score_and_save(pipeline, training):
        for part in (training, pipeline.context.validation):
            before[part.rows.index] = pipeline.score(part.rows)
        return save(pipeline, training)

    monkeypatch.setattr(Pipeline, "save", score_and_save)
    harness.fit(table, method=METHOD, set={"text-embedding.input": source}, out="model", **TABLE)
    np.testing.assert_allclose(harness.predict("model", table)["score"], before, atol=1e-4)
    assert harness.predict("model", table[5:6])["score"].item() == pytest.approx(before[5], 1e-3)
    assert before[table["fraud"] == 1].mean() > before[table["fraud"] == 0].mean()
    assert not any(b"lottery" in path.read_bytes() for path in Path("model").rglob("step-*/*"))


def test_its_settings_are_listed():
    assert "text-embedding.model" in cli("methods", "text-embedding").stdout
