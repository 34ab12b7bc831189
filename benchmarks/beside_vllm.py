"""Time our engine against vLLM, on the same token ids and dtype. Start-up time is left out."""

import json
import os
from contextlib import closing
from functools import partial

import numpy as np
import torch

from benchmarks.cases import make_parser, prompted_llm
from benchmarks.measuring import print_header, print_row
from benchmarks.timing import needed_flops, peak_flops, timed
from harness.engines.backends import best_device
from harness.engines.local import LocalEngine
from harness.engines.models import load_config, load_weights, resolve_model
from harness.engines.vllm import VllmEngine

CASES = [
    *(("paysim", name, shots) for name in ("list", "text", "markdown") for shots in (0, 16, 64)),
    ("sparkov", "markdown", 16),
    ("creditcard", "list", 4),
]
BEST_ON_CPU = {"block_size": 32}  # The model is also compiled, which is vLLM's default.


def main():
    parser = make_parser(__doc__, rows=512)
    parser.add_argument(
        "--vllm", type=json.loads, default=BEST_ON_CPU, help="vLLM's settings, as JSON"
    )
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)))
    parser.add_argument("--preload", default="", help="LD_PRELOAD for vLLM's process alone")
    arguments = parser.parse_args()
    os.environ["LD_PRELOAD"] = arguments.preload
    model = resolve_model(arguments.model)
    device = best_device()
    ours = LocalEngine(partial(load_weights, model, arguments.dtype, device))
    with closing(VllmEngine(model, arguments.dtype, arguments.vllm)) as vllm:
        # The warm-up shares no prefix with a timed case, so it leaves nothing useful in a KV cache.
        _, job, llm = prompted_llm(arguments, "sparkov", "json", 2)
        for engine in (ours, vllm):
            timed(engine, llm.prompts(job.test[:32], 0))
        peak = peak_flops(getattr(torch, arguments.dtype), device)
        print(f"{ours.description}; vLLM with {arguments.vllm}; peak {peak / 1e9:.0f} GFLOP/s\n")
        print_header("data", "template", "shots", "ours", "vLLM", "ratio", "of peak", "correlation")
        ratios = []
        for case in (CASES[number] for number in arguments.cases):
            _, job, llm = prompted_llm(arguments, *case)
            prompts = llm.prompts(job.test, 0)
            scores, seconds = timed(ours, prompts)
            peer_scores, peer_seconds = timed(vllm, prompts)
            ratios.append(peer_seconds / seconds)
            print_row(
                *case,
                f"{len(prompts) / seconds:.1f}",
                f"{len(prompts) / peer_seconds:.1f}",
                f"{ratios[-1]:.2f}",
                f"{needed_flops(load_config(model), prompts) / seconds / peak:.0%}",
                f"{np.corrcoef(scores, peer_scores)[0, 1]:.3f}",
            )
    print(f"\nGeometric mean {np.exp(np.log(ratios).mean()):.2f}, lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()
