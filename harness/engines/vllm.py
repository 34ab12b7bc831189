"""vLLM's offline engine. It runs in a helper process, whose exit reliably frees the GPU."""

import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from harness.engines.base import Prompt, ScoredBatch, group_duplicates
from harness.engines.models import Model
from harness.engines.options import redact_message
from harness.engines.questions import (
    TokenQuery,
    check_context_length,
    score_responses,
    token_queries,
)
from harness.errors import CellError
from harness.process import HelperProcess

_PROMPTS_AT_ONCE = 256
_MAX_MESSAGE_LENGTH = 500
_SECONDS_TO_SHUT_DOWN = 15
_MAX_MEMORY_SHARE = 0.92  # of a GPU's memory
_WORKER_BYTES = 1 << 30  # for a worker's CUDA context and NCCL, taken before vLLM measures
_LOOPBACK = "127.0.0.1"
_ENVIRONMENT = {
    "VLLM_HOST_IP": _LOOPBACK,
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # the helper is already a separate process
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
}

_llm: Any = None  # set in the helper process only


def supports(architectures: list[str]) -> bool:
    """Return whether the installed vLLM can score a model with one of these architectures."""
    try:
        from vllm import ModelRegistry, SamplingParams
    except ImportError, OSError:  # installed, but for another CUDA or torch
        return False
    supported = ModelRegistry.get_supported_archs()
    return hasattr(SamplingParams, "logprob_token_ids") and any(
        name in supported for name in architectures
    )


def count_gpus(options: dict[str, Any]) -> int:
    """Return the number of GPUs that vLLM uses with these options."""
    kinds = ("tensor", "pipeline", "data")
    return math.prod(int(options.get(f"{kind}_parallel_size", 1)) for kind in kinds)


class VllmEngine:
    """Scores prompts with `vllm.LLM`.

    It leaves `spare_bytes` free on each GPU, unless the options set `gpu_memory_utilization`.
    """

    description = "vLLM's offline engine"

    def __init__(
        self, model: Model, dtype: str, options: dict[str, Any], spare_bytes: int = 0
    ) -> None:
        self.alive = True
        self._options = options
        self._helper = HelperProcess("vLLM", _environment())
        arguments = {
            "model": model.location,
            "revision": model.revision,
            "dtype": dtype,
            "enable_prefix_caching": True,
            "max_model_len": -1,  # the model's limit, or the most that fits in memory
            **options,
            "hf_overrides": {"head_dtype": "float32", **options.get("hf_overrides", {})},
        }
        failure = "vLLM did not start: {} Try --backend transformers."
        self._limit = self._call(failure, _load, arguments, spare_bytes)

    def score(self, prompts: Sequence[Prompt]) -> Iterator[ScoredBatch]:
        check_context_length(prompts, self._limit, "vLLM")
        groups = group_duplicates(prompts)  # sorted, so rows that begin alike share cached blocks
        failure = "vLLM stopped: {} Run the same command again to resume after the finished rows."
        for start in range(0, len(groups), _PROMPTS_AT_ONCE):
            batch = groups[start : start + _PROMPTS_AT_ONCE]
            responses = self._call(failure, _query, [prompts[group[0]] for group in batch])
            yield score_responses(prompts, batch, iter(responses))

    def close(self) -> None:
        try:
            if self.alive and self._helper.is_idle:
                with suppress(Exception):  # it is killed in any case
                    self._helper.submit(_shut_down).result(_SECONDS_TO_SHUT_DOWN)
        finally:
            self.alive = False
            self._helper.close()

    def _call[Result](
        self, failure: str, function: Callable[..., Result], *arguments: Any
    ) -> Result:
        """Call a function in the helper. An error closes the engine, as its state is unknown."""
        try:
            return self._helper.call(function, *arguments)
        except Exception as error:  # vLLM raises many kinds
            self.close()
            cause = " ".join(redact_message(str(error), self._options).split())
        raise CellError(failure.format(cause[:_MAX_MESSAGE_LENGTH]))


def _environment() -> dict[str, str]:
    """Return our defaults for the environment variables that the user has not set."""
    defaults = dict(_ENVIRONMENT)
    if sys.platform == "linux" and os.environ.get("VLLM_HOST_IP", _LOOPBACK) == _LOOPBACK:
        # The workers would otherwise listen for each other on the machine's network address.
        defaults |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    return {name: value for name, value in defaults.items() if name not in os.environ}


def memory_arguments(arguments: dict[str, Any], spare_bytes: int) -> dict[str, float]:
    """Set `gpu_memory_utilization` from the memory that is free.

    vLLM's default is a share of the whole GPU, however much of it is already in use.
    """
    import torch

    set_by_user = arguments.keys() & {"gpu_memory_utilization", "device_ids"}
    if set_by_user or not torch.cuda.is_available():
        return {}
    gpus = range(min(count_gpus(arguments), torch.cuda.device_count()))
    share = min(
        (free - spare_bytes - _WORKER_BYTES) / total
        for free, total in map(torch.cuda.mem_get_info, gpus)
    )
    if share <= 0:
        raise CellError("The GPU's memory is full. End the programs that use it.")
    return {"gpu_memory_utilization": min(share, _MAX_MEMORY_SHARE)}


def _load(arguments: dict[str, Any], spare_bytes: int) -> int:
    from vllm import LLM

    global _llm
    _llm = LLM(**arguments, **memory_arguments(arguments, spare_bytes))
    return int(_llm.llm_engine.model_config.max_model_len)


def _shut_down() -> None:
    """Stop vLLM cleanly, because workers that are killed leave their shared memory behind."""
    if _llm is not None:
        _llm.llm_engine.engine_core.shutdown()


def _query(prompts: list[Prompt]) -> list[dict[int, float]]:
    from vllm import SamplingParams

    queries: list[TokenQuery] = [query for prompt in prompts for query in token_queries(prompt)]
    outputs = _llm.generate(
        [{"prompt_token_ids": list(ids)} for ids, _ in queries],
        [
            SamplingParams(max_tokens=1, temperature=0, logprob_token_ids=tokens, detokenize=False)
            for _, tokens in queries
        ],
        use_tqdm=False,
    )
    return [
        {token: entry.logprob for token, entry in output.outputs[0].logprobs[0].items()}
        for output in outputs
    ]
