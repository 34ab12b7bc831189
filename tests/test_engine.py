"""Checks the local engine against a stock forward pass, on many randomly initialised models."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import collect, plain_log_odds, random_model

from harness.engines import kernels, onednn
from harness.engines.base import Prompt
from harness.engines.local import LocalEngine, tokens_that_fit
from harness.errors import CellError

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
PACKED = {
    "llama": {},
    "llama/3": {"rope_parameters": LLAMA3_ROPE},
    "gpt2": {},
    "qwen2": {},
    "qwen3": {"head_dim": 32},
    "gpt_neox": {},
    "phi": {},
    "olmo2": {},
    "gemma": {"head_dim": 16},
}
PLAIN = {
    "mistral": {"sliding_window": 48},
    "gemma2": {"head_dim": 16, "sliding_window": 48, "final_logit_softcapping": 2.0},
    "granite": {"logits_scaling": 8.0},
    "cohere": {},
    "llama/dynamic": {
        "rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}
    },
    "mamba": {},
    "bloom": {},
}


def make_prompts(count=24, prefix_length=70, labels=((7,), (9,)), longest=30):
    random = np.random.default_rng(0)
    prefix = tuple(random.integers(1, 300, prefix_length).tolist())
    tails = [
        tuple(random.integers(1, 4, random.integers(1, longest)).tolist()) for _ in range(count)
    ]
    tails += [tails[0], tails[1][:1]]  # a duplicate, and a prefix of another row
    return [Prompt(prefix, tail, labels) for tail in tails]


def engine_for(model, **options):
    return LocalEngine(lambda: copy.deepcopy(model), **options)


def assert_exact(engine, model, prompts):
    expected = [plain_log_odds(model, prompt.ids, prompt.labels) for prompt in prompts]
    np.testing.assert_allclose(collect(engine, prompts), expected, atol=1e-3)


@pytest.mark.parametrize("name", PACKED | PLAIN)
def test_each_architecture_takes_a_path_that_is_exact(name):
    model = random_model(name.partition("/")[0], **(PACKED | PLAIN)[name])
    engine = engine_for(model, batch_tokens=256)
    assert ("packed rows)" in engine.description) == (name in PACKED), engine.description
    assert_exact(engine, model, make_prompts(10))
    assert_exact(engine, model, make_prompts(4, labels=((7, 8, 3), (9, 8))))


@pytest.mark.parametrize(
    "shape",
    [{"prefix_length": 0}, {"prefix_length": 1300}, {"count": 5, "longest": 900}, {"count": 300}],
    ids=str,
)
def test_shapes_of_prompts(shape):
    model = random_model("llama")
    assert_exact(engine_for(model), model, make_prompts(**shape))


def test_prompts_with_several_prefixes_in_any_order():
    model = random_model("llama")
    prompts = make_prompts(6) + make_prompts(6, prefix_length=33)
    np.random.default_rng(0).shuffle(prompts)
    assert_exact(engine_for(model), model, prompts)


def test_the_kernel_for_apple_gpus_is_exact(monkeypatch):
    monkeypatch.setitem(kernels._KERNELS, "cpu", kernels.portable_attention)
    model = random_model("llama")
    engine = engine_for(model)
    assert "packed rows)" in engine.description
    assert_exact(engine, model, make_prompts(prefix_length=600))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("masked", [False, True])
def test_the_cuda_kernel_is_called_as_torch_declares_it(dtype, masked):
    """The meta device checks arguments and shapes, though not numbers."""
    query = torch.empty(5, 2, 48, 64, dtype=dtype, device="meta")
    key = query.new_empty(5, 2, 32, 64)
    bias = query.new_empty(5, 1, 48, 32) if masked else None
    output, total = kernels.cuda_attention(query, key, key, 0.125, bias, False)
    assert (output.shape, total.shape) == (query.shape, query.shape[:3])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_is_exact():
    model = random_model("llama")
    engine = LocalEngine(lambda: copy.deepcopy(model).cuda())
    assert "packed rows)" in engine.description
    assert_exact(engine, model, make_prompts(300, prefix_length=1300))


@pytest.mark.skipif(not onednn.supports(torch.bfloat16), reason="needs bfloat16 in oneDNN")
@pytest.mark.parametrize("row_logsumexp", [-10.0, 5.0, 200.0, -80.0])
def test_prefix_attention_by_products_is_right_or_declines(row_logsumexp):
    torch.manual_seed(0)
    query, key, value = (torch.randn(1, 2, n, 64).bfloat16() for n in (40, 301, 301))
    within_row = torch.randn(1, 2, 40, 64), torch.full((1, 2, 40), row_logsumexp)
    actual = onednn.PackedPrefix(key, value).attend(query.float(), 0.5, within_row[1])
    if row_logsumexp == -80:
        assert actual is None
        return
    expected = kernels.portable_attention(query, key, value, 0.5, None, False)
    torch.testing.assert_close(
        kernels.merge(within_row, actual), kernels.merge(within_row, expected), atol=0.03, rtol=0
    )


def test_resuming_after_any_batch_gives_the_same_scores_in_bfloat16():
    engine = engine_for(random_model("llama").bfloat16(), batch_tokens=128)
    prompts = make_prompts(60)
    all_scores = collect(engine, prompts)
    done = set()
    batches = list(engine.score(prompts))
    assert len(batches) > 4
    for batch in batches[:-1]:
        done.update(batch.indices)
        remaining = [index for index in range(len(prompts)) if index not in done]
        assert (
            collect(engine, [prompts[index] for index in remaining]).tolist()
            == all_scores[remaining].tolist()
        )


def test_a_full_device_gets_smaller_batches_and_then_a_message(monkeypatch):
    model = random_model("llama")
    engine = engine_for(model)
    max_prompts = 12
    run = engine.forward.log_probs

    def short_of_memory(batch):
        if len(batch) > max_prompts:
            raise torch.OutOfMemoryError
        return run(batch)

    monkeypatch.setattr(engine.forward, "log_probs", short_of_memory)
    assert_exact(engine, model, make_prompts())
    max_prompts = 0
    reduced_tokens = engine.batch_tokens
    with pytest.raises(CellError, match="no memory for a prompt"):
        collect(engine, make_prompts())
    assert engine.batch_tokens == reduced_tokens


def test_batches_follow_free_memory():
    config = random_model("llama").config
    config.hidden_size, config.intermediate_size = 2048, 8192
    assert [tokens_that_fit(config, gb << 30) for gb in (1, 8, 70)] == [2048, 16384, 32768]


def test_scoring_leaves_the_thread_count_alone():
    before = torch.get_num_threads()
    collect(engine_for(random_model("llama")), make_prompts())
    assert torch.get_num_threads() == before


def test_the_engine_imports_nothing_but_its_own_package():
    code = "import sys, harness.engines.local; print(*[m for m in sys.modules if 'harness.' in m])"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name.split(".")[1] for name in loaded} == {"engines", "errors"}
