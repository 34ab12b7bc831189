"""Timing an engine, and counting the FLOPs that prompts need. It runs without pandas."""

import time

import numpy as np
import torch

from harness.engines.trie import Trie


def timed(engine, prompts):
    """Return the prompts' log-odds, and the seconds that they took, including the shared prefix."""
    scores = np.full(len(prompts), np.nan)
    started = time.perf_counter()
    for positions, values in engine.score(prompts):
        scores[positions] = values
    return scores, time.perf_counter() - started


def peak_flops(dtype, device="cpu"):
    """Return the FLOP/s of the fastest of 30 large matrix products."""
    size = 1536 if device == "cpu" else 8192
    matrix = torch.randn(size, size, device=device).to(dtype)
    best_seconds = float("inf")
    for _ in range(30):
        started = time.perf_counter()
        torch.nn.functional.linear(matrix, matrix)[0, 0].item()
        best_seconds = min(best_seconds, time.perf_counter() - started)
    return 2 * size**3 / best_seconds


def needed_flops(config, prompts):
    """Return the FLOPs that a Llama model needs, if it computes each shared prefix only once."""
    prefix_length = len(prompts[0].prefix)
    trie = Trie(prompt.ids[prefix_length:] for prompt in prompts)
    positions = np.concatenate([np.arange(prefix_length), prefix_length + np.array(trie.depths)])
    attended = positions + 1  # The number of tokens that each token attends to.
    attended_by_last = attended[prefix_length + np.array(list(trie.last_node.values()))]

    query_size = config.num_attention_heads * config.head_dim
    key_size = config.num_key_value_heads * config.head_dim
    weights = config.hidden_size * (2 * query_size + 2 * key_size + 3 * config.intermediate_size)

    def layer_flops(lengths):
        return 2 * weights * len(lengths) + 4 * query_size * lengths.sum()

    # The last layer is needed in full only at each prompt's last token. For the other tokens, its
    # keys and values are enough.
    other_tokens = len(attended) - len(attended_by_last)
    last_layer = layer_flops(attended_by_last) + 4 * config.hidden_size * key_size * other_tokens
    return (config.num_hidden_layers - 1) * layer_flops(attended) + last_layer
