import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.config.experiment import Experiment, parse_experiment
from harness.running.plan import Plan

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
DISTILBERT = "distilbert/distilbert-base-uncased"
TEMPLATES = ["list", "text", "markdown", "json", "latex", "values"]
HARNESS = [sys.executable, "-m", "harness"]
_DATA = Path(os.environ.get("HARNESS_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def real_data(name):
    if not (_DATA / name).exists():
        pytest.skip(f"{name} is not at hand; HARNESS_TEST_DATA names the folder of real samples")
    return _DATA / name


def cli(*arguments, status=0, env=None):
    command = [*HARNESS, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def experiment(task="simulated", **options):
    return parse_experiment(Experiment, task, options)


def scores(task="simulated", **options):
    """Run, and return the per-row scores."""
    table = harness.run(task, **{"seeds": 1, "metric": "roc_auc"} | only_used(options))
    assert not table.attrs["failed"], table["note"].tolist()
    return harness.export(table.attrs["out"])


def random_model(kind, **changes):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    shape = {
        "vocab_size": 300,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 4096,
        "initializer_range": 0.15,
        "pad_token_id": 0,
    }
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **shape | changes)).eval()


def plain_log_odds(model, ids, labels):
    """The reference: a stock forward pass on one row, sharing no code with the engines."""
    import torch

    totals, passes = [], {}
    for label in labels:
        whole = (*ids, *label[:-1])
        if whole not in passes:
            with torch.inference_mode():
                logits = model(torch.tensor([whole]), logits_to_keep=len(label)).logits
            passes[whole] = logits[0, -len(label) :].float().log_softmax(-1)
        totals.append(sum(float(passes[whole][at, token]) for at, token in enumerate(label)))
    return totals[1] - totals[0]


def collect(engine, prompts):
    found = np.full(len(prompts), np.nan)
    for places, values in engine.score(prompts):
        found[places] = values
    return found


def only_used(options):
    """Tests share one set of small models, and a run refuses those that no method reads."""
    methods = str(options.get("method", "llm"))
    readers = {"model": "llm", "encoder": "encoder"}
    return {key: value for key, value in options.items() if readers.get(key, "") in methods}


def planned_keys(task, **options):
    """Each cell's key, by its method, settings and shots."""
    entries = Plan(experiment(task, **options)).records
    return {f"{cell.method} {cell.variant} {cell.shots}": cell.key for cell in entries}
