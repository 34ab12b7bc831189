"""Checks real models' stored scores against a stock forward pass on `template show`'s ids."""

from functools import cache
from importlib.resources import files

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from support import GPT2, SMALL, TEMPLATES, plain_log_odds, random_model, real_data, scores
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

import harness

STYLES = ["plain", "chat", "turns"]


@cache
def stock_model(name):
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def assert_exact(results, template, **options):
    records = harness.show_prompts(template, "simulated", rows=results["row"], **options)
    model = stock_model(options["model"])
    expected = [plain_log_odds(model, r["token_ids"], r["label_ids"]) for r in records]
    assert len(results) > 0
    np.testing.assert_allclose(results["score"], expected, atol=1e-3)
    return records


@pytest.mark.parametrize("model", [SMALL, GPT2])
@pytest.mark.parametrize("style", STYLES)
def test_every_template_and_style_in_float32(model, style, frame):
    options = {"data": frame, "model": model, "shots": 2, "set": {"llm.style": style}}
    results = scores(method="llm", template=TEMPLATES, dtype="float32", test_rows=2, **options)
    for template in TEMPLATES:
        assert_exact(results[results["template"] == template], template, **options)


def test_labels_of_several_tokens(frame):
    labels = {"llm.labels": "above board,fraudulent transfer"}
    options = {"data": frame, "model": SMALL, "shots": 0, "set": labels}
    results = scores(method="llm", template="list", dtype="float32", test_rows=6, **options)
    assert min(map(len, assert_exact(results, "list", **options)[0]["label_ids"])) > 1


def test_bfloat16_ranks_real_rows_as_float32_does():
    options = {"data": real_data("paysim_all_frauds.csv"), "split": "stratified", "model": SMALL}
    options |= {"method": "llm", "template": "markdown", "shots": 16, "test_rows": 128}
    half, full = (scores("paysim", dtype=d, out=d, **options) for d in ("bfloat16", "float32"))
    aucs = [roc_auc_score(results["label"], results["score"]) for results in (half, full)]
    assert abs(aucs[0] - aucs[1]) < 0.01
    assert half["score"].nunique() >= 0.95 * full["score"].nunique()


@pytest.fixture(scope="module")
def llama3(tmp_path_factory):
    """Build a model with Meta's tokenizer, Llama 3.2's rotary scaling and random weights."""
    from llama_models.llama3.tokenizer import Tokenizer
    from tokenizers.processors import TemplateProcessing
    from transformers.convert_slow_tokenizer import TikTokenConverter

    meta = Tokenizer.get_instance()
    vocabulary = str(files("llama_models") / "llama3" / "tokenizer.model")
    converted = TikTokenConverter(
        vocabulary, meta.pat_str, extra_special_tokens=list(meta.special_tokens)
    ).converted()
    bos = "<|begin_of_text|>"
    converted.post_processor = TemplateProcessing(f"{bos} $A", special_tokens=[(bos, meta.bos_id)])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=converted, bos_token=bos, eos_token="<|eot_id|>"
    )
    tokenizer.chat_template = (
        "{% macro turn(role) %}<|start_header_id|>{{ role }}<|end_header_id|>\n\n{% endmacro %}"
        "{{ bos_token }}{{ turn('system') }}Today Date: {{ strftime_now('%d %b %Y') }}<|eot_id|>"
        "{% for m in messages %}{{ turn(m.role) }}{{ m.content | trim }}<|eot_id|>{% endfor %}"
        "{{ turn('assistant') }}"
    )
    rope = {"rope_type": "llama3", "rope_theta": 500000.0, "factor": 32.0, "low_freq_factor": 1.0}
    rope |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
    folder = tmp_path_factory.mktemp("llama3")
    tokenizer.save_pretrained(folder)
    shape = {"vocab_size": 128256, "max_position_embeddings": 131072, "tie_word_embeddings": True}
    random_model("llama", rope_parameters=rope, **shape).save_pretrained(folder)
    return str(folder), meta


@pytest.mark.parametrize("style", STYLES)
def test_llama_3(llama3, style, frame):
    folder, meta = llama3
    options = {"data": frame, "model": folder, "shots": 8, "set": {"llm.style": style}}
    results = scores(method="llm", template="markdown", dtype="float32", test_rows=12, **options)
    for record in assert_exact(results, "markdown", **options):
        ids = meta.encode(record["prompt"], bos=style == "plain", eos=False, allowed_special="all")
        assert record["token_ids"] == ids
        assert ids.count(meta.bos_id) == 1
        assert [meta.decode(label) for label in record["label_ids"]] == ["0", "1"]
        assert style == "plain" or "Today Date: 26 Jul 2024" in record["prompt"]
