"""Timing an engine, and the arithmetic that its prompts need. Imports only torch and the engine."""

import time

import numpy as np
import torch

from harness.engines.trie import Trie


def timed(engine, prompts):
    """The log-odds, and the seconds that they took, with the prefix included."""
    scores, began = np.full(len(prompts), np.nan), time.perf_counter()
    for places, values in engine.score(prompts):
        scores[places] = values
    return scores, time.perf_counter() - began


def peak_flops(dtype, device="cpu"):
    """The best of many large matrix products."""
    size = 1536 if device == "cpu" else 8192
    matrix = torch.randn(size, size, device=device).to(dtype)
    best = float("inf")
    for _ in range(30):
        began = time.perf_counter()
        torch.nn.functional.linear(matrix, matrix)[0, 0].item()
        best = min(best, time.perf_counter() - began)
    return 2 * size**3 / best


def needed_flops(config, prompts):
    """For a LLaMA, with no shared beginning computed twice and no unread state computed at all."""
    prefix = len(prompts[0].prefix)
    trie = Trie(prompt.ids[prefix:] for prompt in prompts)
    positions = np.concatenate([np.arange(prefix), prefix + np.array(trie.depths)]) + 1
    queries = config.num_attention_heads * config.head_dim
    keys = config.num_key_value_heads * config.head_dim
    weights = config.hidden_size * (2 * queries + 2 * keys + 3 * config.intermediate_size)
    read = positions[prefix + np.array(list(trie.last_node.values()))]

    def layer(at):
        return 2 * weights * len(at) + 4 * queries * at.sum()

    last_keys = 4 * config.hidden_size * keys * (len(positions) - len(read))
    return (config.num_hidden_layers - 1) * layer(positions) + layer(read) + last_keys
