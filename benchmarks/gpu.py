"""Check and time the engine on a GPU. Needs torch and transformers only, and downloads nothing.

The model has Llama-3.2-1B's shape and random weights. The exit status is 1 if a check fails.
"""

import argparse
import sys
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from benchmarks.measuring import print_header, print_row
from benchmarks.timing import needed_flops, peak_flops, timed
from harness.engines.base import Prompt
from harness.engines.devices import best_dtype
from harness.engines.local import LocalEngine

ROW_TOKENS = 23  # The length of a PaySim row in Markdown, with Llama 3's tokenizer.


def make_config(layers):
    rope = {"rope_type": "llama3", "rope_theta": 500000.0, "factor": 32.0, "low_freq_factor": 1.0}
    return LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=131072,
        tie_word_embeddings=True,
        rope_parameters=rope | {"high_freq_factor": 4.0, "original_max_position_embeddings": 8192},
    )


def make_model(config, device, dtype):
    torch.manual_seed(0)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(deepcopy(config), dtype=torch.float32).eval()
    for parameter in model.parameters():  # The rotary frequencies must stay in float32.
        parameter.data = parameter.data.to(dtype)
    return model


def make_prompts(rows, shots):
    """Return prompts of random tokens, with the lengths and shared prefixes of real ones."""
    random = np.random.default_rng(shots)
    prefix = tuple(random.integers(1000, size=150 + shots * ROW_TOKENS).tolist())
    tails = [
        (*random.integers(2, size=3).tolist(), *random.integers(1000, size=length).tolist())
        for length in random.integers(ROW_TOKENS - 7, ROW_TOKENS + 2, rows)
    ]
    return [Prompt(prefix, tail, ((15,), (16,))) for tail in tails]


@torch.inference_mode()
def plain_scores(model, prompts):
    """Return the reference log-odds, from an ordinary forward pass of each prompt."""
    ids = (torch.tensor([prompt.ids], device=model.device) for prompt in prompts)
    logits = [model(row, logits_to_keep=1).logits[0, -1] for row in ids]
    return np.array([float(row[16] - row[15]) for row in logits])


def half_dtype(device):
    """Return the device's half-precision type. GPUs older than Ampere lack bfloat16."""
    return torch.float16 if best_dtype(device) == "float16" else torch.bfloat16


def check_scores(name, scores, expected, tolerance):
    """Print the largest error, and return whether it is within the tolerance."""
    error = np.abs(scores - expected).max()
    print(f"{name}: largest error {error:.2g}, {'ok' if error < tolerance else 'FAILED'}")
    return error < tolerance


def check_short_of_memory(engine, prompts):
    """Allow less memory than a batch takes, so that the allocator itself raises the error."""
    expected, _ = timed(engine, prompts)
    tokens_before = engine.batch_tokens
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + (512 << 20)
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        scores, _ = timed(engine, prompts)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    name = f"batches of {tokens_before} tokens, then {engine.batch_tokens}"
    return check_scores(name, scores, expected, 0.15)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--rows", type=int, default=4096)
    arguments = parser.parse_args()
    config = make_config(arguments.layers)
    device = arguments.device
    prompts = make_prompts(8, shots=16)
    passed = []
    expected = plain_scores(make_model(config, device, torch.float32), prompts)
    half = half_dtype(device)
    for dtype, tolerance in ((torch.float32, 1e-3), (half, 0.15)):
        engine = LocalEngine(partial(make_model, config, device, dtype))
        passed.append("packed rows)" in engine.description)
        scores, _ = timed(engine, prompts)
        passed.append(check_scores(f"{dtype}, {engine.description}", scores, expected, tolerance))

    peak = peak_flops(half, device)
    print(f"\n{half} products peak at {peak / 1e12:.2f} TFLOP/s\n")
    print_header("shots", "rows a second", "of peak")
    for shots in (0, 16, 64, 256):
        prompts = make_prompts(arguments.rows, shots)
        _, seconds = timed(engine, prompts)
        share = needed_flops(config, prompts) / seconds / peak
        print_row(shots, f"{len(prompts) / seconds:,.1f}", f"{share:.0%}")
    if device == "cuda":
        passed.append(check_short_of_memory(engine, make_prompts(arguments.rows, 16)))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
