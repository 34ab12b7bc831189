"""What may be written down about engine options, any of which could hold a credential."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from typing import Any

# A stored key depends on whether a name is listed here, so a change scores those cells again.
_OURS = """
    batch_tokens concurrency default_device default_dtype device retries timeout trust_remote_code
"""
_VLLM = """
    all2all_backend attention_backend attention_config block_size code_revision compilation_config
    config_format convert cpu_offload_gb cudagraph_capture_sizes data_parallel_size
    decode_context_parallel_size device_ids distributed_executor_backend download_dir dtype
    generation_config gpu_memory_utilization hf_config_path hf_overrides ignore_patterns
    kv_cache_dtype kv_cache_memory_bytes kv_offloading_size limit_mm_per_prompt linear_backend
    load_format logprobs_mode long_prefill_token_threshold mamba_cache_dtype mamba_ssm_cache_dtype
    max_cudagraph_capture_size max_logprobs max_model_len max_num_batched_tokens max_num_seqs
    max_parallel_loading_workers mm_processor_cache_gb model_impl moe_backend
    num_gpu_blocks_override optimization_level performance_mode pipeline_parallel_size
    prefix_caching_hash_algo quantization revision runner safetensors_load_strategy
    scheduling_policy seed swap_space tensor_parallel_size tokenizer tokenizer_mode
    tokenizer_revision
"""
_INSIDE_VLLM_OPTIONS = """
    architectures audio backend cudagraph_mode factor head_dtype image level
    max_position_embeddings mode original_max_position_embeddings rope_parameters rope_scaling
    rope_theta rope_type sliding_window text_config type video
"""
_HARMLESS = frozenset(f"{_OURS} {_VLLM} {_INSIDE_VLLM_OPTIONS}".split())
_ADDRESS = re.compile(r"://|[@?=]")
_PLAIN_PATH_SEGMENT = re.compile(r"[a-z]{0,16}|v?\d{1,5}")

# This decides only whether a new value scores the rows again. `_HARMLESS` decides what is written.
_CREDENTIAL_NAME = re.compile(
    r"(token|key|secret|password|passwd|passphrase|auth|authorization|credentials?|cookie)$",
    re.IGNORECASE,
)
_CREDENTIAL_VARIABLES = ("HF_TOKEN", "VLLM_API_KEY")
_SHORTEST_FRAGMENT = 8
_DIGEST_ROUNDS = 200_000  # slow, so that guesses at a password are costly to check


def recordable(options: dict[str, Any]) -> dict[str, Any]:
    """The options that a stored request may hold: those known to be harmless.

    `trust_remote_code` is left out too, since whoever repeats a run must decide that anew.
    """
    return {
        name: value
        for name, value in _without_credentials(options).items()
        if _is_harmless(name, value) and name != "trust_remote_code"
    }


def shown(options: dict[str, Any]) -> dict[str, Any]:
    """The options as keys and tables have them: no credentials, and digests of unknown values."""
    return {
        name: value if _is_harmless(name, value) else _digest(json.dumps(value, sort_keys=True))
        for name, value in _without_credentials(options).items()
    }


def shown_variant(variant: str) -> str:
    """A line's settings without the credentials that a folder of format 3 can hold."""
    settings = re.split(r" (?=[\w.-]+=)", variant)
    return " ".join(own for own in settings if not _CREDENTIAL_NAME.search(own.partition("=")[0]))


def shown_url(url: str) -> str:
    """A gateway may take its key in the path, so only plain words and numbers stay there."""
    parts = url.split("/")
    origin, path = parts[:3], parts[3:]
    path = [part if _PLAIN_PATH_SEGMENT.fullmatch(part) else _digest(part) for part in path]
    return "/".join(origin + path)


def redacted(message: str, options: dict[str, Any]) -> str:
    """A library's message without the values that may not be written down, or pieces of them."""
    public = recordable(options)
    private = [value for name, value in options.items() if public.get(name) != value]
    private += [os.environ.get(name, "").strip() for name in _CREDENTIAL_VARIABLES]
    hidden: set[int] = set()
    for pattern in {pattern for text in _texts(private) for pattern in _fragment_patterns(text)}:
        for match in re.finditer(f"(?=({pattern}))", message, re.IGNORECASE):
            hidden.update(range(*match.span(1)))
    runs = groupby(range(len(message)), key=hidden.__contains__)
    return "".join(
        "[hidden]" if is_hidden else "".join(message[at] for at in run) for is_hidden, run in runs
    )


def _is_harmless(name: str, value: Any) -> bool:
    if value is None or isinstance(value, bool):  # a switch has no room for a secret
        return True
    if name not in _HARMLESS:
        return False
    if isinstance(value, dict):
        return all(_is_harmless(*item) for item in value.items())
    if isinstance(value, list | tuple):
        return all(_is_harmless(name, item) for item in value)
    return not _ADDRESS.search(str(value))


def _without_credentials(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            name: _without_credentials(item)
            for name, item in value.items()
            if not _CREDENTIAL_NAME.search(str(name))
        }
    if isinstance(value, list | tuple):
        return [_without_credentials(item) for item in value]
    return value


@cache
def _digest(text: str) -> str:
    digest = hashlib.pbkdf2_hmac("sha256", text.encode(), b"tabular-harness", _DIGEST_ROUNDS)
    return f"digest-{digest.hex()[:12]}"


def _texts(value: Any) -> Iterator[str]:
    """Each string and number inside a value, in the ways that a message may quote it."""
    if isinstance(value, dict):
        yield from _texts(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)
    elif value not in (None, "") and not isinstance(value, bool):
        text = str(value)
        yield from (text, repr(text)[1:-1], json.dumps(text)[1:-1])


def _fragment_patterns(text: str) -> list[str]:
    """Libraries shorten the values that they quote, so any long piece of one counts."""
    if len(text) < _SHORTEST_FRAGMENT:
        return [rf"(?<!\w){re.escape(text)}(?!\w)"]
    starts = range(len(text) - _SHORTEST_FRAGMENT + 1)
    return [re.escape(text[start : start + _SHORTEST_FRAGMENT]) for start in starts]
