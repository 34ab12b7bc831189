"""vLLM's offline engine. It lives in a helper process, whose end is sure to free the GPU."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from harness.engines.base import Prompt, Scored, distinct
from harness.engines.models import Model
from harness.engines.questions import Question, answered, check_room, questions
from harness.errors import CellError
from harness.process import Helper

_PROMPTS_AT_ONCE = 256
_ENVIRONMENT = {
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # the helper is that process already
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
}

_llm: Any = None  # set in the helper process only


def supports(architectures: list[str]) -> bool:
    try:
        from vllm import ModelRegistry, SamplingParams
    except (ImportError, OSError):  # installed, but for another CUDA or torch
        return False
    known = ModelRegistry.get_supported_archs()
    return hasattr(SamplingParams, "logprob_token_ids") and any(a in known for a in architectures)


class VllmEngine:
    description = "vLLM's offline engine"

    def __init__(self, model: Model, dtype: str, options: dict[str, Any]) -> None:
        unset = {name: value for name, value in _ENVIRONMENT.items() if name not in os.environ}
        self._helper = Helper("vLLM", unset)
        arguments = {
            "model": model.location,
            "revision": model.revision,
            "dtype": dtype,
            "enable_prefix_caching": True,
            "max_model_len": -1,  # the model's own, or the most that memory holds
            **options,
            "hf_overrides": {"head_dtype": "float32", **options.get("hf_overrides", {})},
        }
        try:
            self._limit = self._helper.call(_load, arguments)
        except Exception as error:  # vLLM raises many kinds
            self.close()
            raise CellError(f"vLLM did not start: {error} Try --backend transformers.") from None

    def score(self, prompts: Sequence[Prompt]) -> Iterator[Scored]:
        check_room(prompts, self._limit, "vLLM")
        groups = distinct(prompts)  # sorted, so rows that begin alike share cached blocks
        for start in range(0, len(groups), _PROMPTS_AT_ONCE):
            batch = groups[start : start + _PROMPTS_AT_ONCE]
            answers = self._helper.call(_ask, [prompts[group[0]] for group in batch])
            yield answered(prompts, batch, iter(answers))

    def close(self) -> None:
        self._helper.close()


def _load(arguments: dict[str, Any]) -> int:
    from vllm import LLM

    global _llm
    _llm = LLM(**arguments)
    return int(_llm.llm_engine.model_config.max_model_len)


def _ask(prompts: list[Prompt]) -> list[dict[int, float]]:
    from vllm import SamplingParams

    asked: list[Question] = [question for prompt in prompts for question in questions(prompt)]
    outputs = _llm.generate(
        [{"prompt_token_ids": list(ids)} for ids, _ in asked],
        [
            SamplingParams(max_tokens=1, temperature=0, logprob_token_ids=tokens, detokenize=False)
            for _, tokens in asked
        ],
        use_tqdm=False,
    )
    return [
        {token: entry.logprob for token, entry in output.outputs[0].logprobs[0].items()}
        for output in outputs
    ]
