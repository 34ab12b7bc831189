"""Keeps credentials in engine options out of cache keys, stored files and messages."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from typing import Any

# Cache keys depend on whether a name is listed here, so a change invalidates the stored scores of
# runs that use that option.
_HARNESS_OPTIONS = """
    batch_tokens concurrency default_device default_dtype device retries timeout trust_remote_code
"""
_VLLM_OPTIONS = """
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
_NESTED_VLLM_OPTIONS = """
    architectures audio backend cudagraph_mode factor head_dtype image level
    max_position_embeddings mode original_max_position_embeddings rope_parameters rope_scaling
    rope_theta rope_type sliding_window text_config type video
"""
_HARMLESS = frozenset(f"{_HARNESS_OPTIONS} {_VLLM_OPTIONS} {_NESTED_VLLM_OPTIONS}".split())
_ADDRESS = re.compile(r"://|[@?=]")
_PLAIN_PATH_SEGMENT = re.compile(r"[a-z]{0,16}|v?\d{1,5}")

# Options with such names are left out of cache keys, so a renewed token does not trigger rescoring.
# Secrecy does not depend on this pattern: only options in `_HARMLESS` are written out in clear.
_CREDENTIAL_NAME = re.compile(
    r"(token|key|secret|password|passwd|passphrase|auth|authorization|credentials?|cookie)$",
    re.IGNORECASE,
)
_CREDENTIAL_VARIABLES = ("HF_TOKEN", "VLLM_API_KEY")
_FRAGMENT_LENGTH = 8
_DIGEST_ROUNDS = 200_000  # slow, so that guesses at a password are costly to check


def recordable_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that may be stored with a run: those known to be harmless.

    `trust_remote_code` is left out too, because whoever repeats a run must make that decision
    again.
    """
    return {
        name: value
        for name, value in _without_credentials(options).items()
        if _is_harmless(name, value) and name != "trust_remote_code"
    }


def public_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options for cache keys and tables: credentials dropped, unknown values hashed."""
    return {
        name: value if _is_harmless(name, value) else _digest(json.dumps(value, sort_keys=True))
        for name, value in _without_credentials(options).items()
    }


def public_variant(variant: str) -> str:
    """Remove credentials from a result row's settings. Folders of format 3 can contain them."""
    settings = re.split(r" (?=[\w.-]+=)", variant)
    return " ".join(
        setting for setting in settings if not _CREDENTIAL_NAME.search(setting.partition("=")[0])
    )


def public_url(url: str) -> str:
    """Hash each path segment but plain words and numbers, since a gateway's key may be there."""
    parts = url.split("/")
    origin = parts[:3]
    path = [part if _PLAIN_PATH_SEGMENT.fullmatch(part) else _digest(part) for part in parts[3:]]
    return "/".join(origin + path)


def redact_message(message: str, options: dict[str, Any]) -> str:
    """Replace private option values, and fragments of them, in a library's message."""
    public = recordable_options(options)
    private = [value for name, value in options.items() if public.get(name) != value]
    private += [os.environ.get(name, "").strip() for name in _CREDENTIAL_VARIABLES]
    hidden: set[int] = set()
    patterns = {
        pattern for text in _quotable_texts(private) for pattern in _fragment_patterns(text)
    }
    for pattern in patterns:
        for match in re.finditer(f"(?=({pattern}))", message, re.IGNORECASE):
            hidden.update(range(*match.span(1)))
    runs = groupby(range(len(message)), key=hidden.__contains__)
    return "".join(
        "[hidden]" if is_hidden else "".join(message[index] for index in run)
        for is_hidden, run in runs
    )


def _is_harmless(name: str, value: Any) -> bool:
    if value is None or isinstance(value, bool):  # a flag cannot hold a secret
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


def _quotable_texts(value: Any) -> Iterator[str]:
    """Yield each string and number inside a value, in every form that a message may quote it."""
    if isinstance(value, dict):
        yield from _quotable_texts(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _quotable_texts(item)
    elif value not in (None, "") and not isinstance(value, bool):
        text = str(value)
        yield from (text, repr(text)[1:-1], json.dumps(text)[1:-1])


def _fragment_patterns(text: str) -> list[str]:
    """Match any long fragment of the text, because libraries shorten the values they quote."""
    if len(text) < _FRAGMENT_LENGTH:
        return [rf"(?<!\w){re.escape(text)}(?!\w)"]
    starts = range(len(text) - _FRAGMENT_LENGTH + 1)
    return [re.escape(text[start : start + _FRAGMENT_LENGTH]) for start in starts]
