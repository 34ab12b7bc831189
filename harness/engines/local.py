"""The transformers backend, which chooses the forward pass and fits batches into memory."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from harness.engines import onednn
from harness.engines.attention import UnsupportedModelError
from harness.engines.base import Prompt, ScoredBatch, group_duplicates, sum_log_odds
from harness.engines.devices import best_dtype
from harness.engines.memory import (
    devices_of,
    explain_out_of_memory,
    free_memory,
    is_offloaded,
    is_out_of_memory,
)
from harness.engines.packed import PackedForward, check_config
from harness.engines.plain import PlainForward
from harness.engines.streams import run_in_streams
from harness.errors import CellError, first_line

_CPU_TOKENS = 1024
_GPU_TOKENS = 32768
_SMALL_GPU_TOKENS = 2048
_MIN_BATCH_TOKENS = 16


class LocalEngine:
    """Scores prompts in this process. Each call of `load` must return a fresh causal model."""

    def __init__(self, load: Callable[[], Any], *, batch_tokens: int | None = None) -> None:
        onednn.keep_freed_memory()
        with explain_out_of_memory(
            "to load the model", "Use a smaller model, or --engine device=cpu."
        ):
            model, self.forward, path = _choose_forward(load)
        device = self.forward.device
        self.alive = True
        self.description = f"transformers on {device.type} ({path})"
        self.batch_tokens = batch_tokens or _batch_tokens(model, device)
        self._dtype = model.dtype

    def score(self, prompts: Sequence[Prompt]) -> Iterator[ScoredBatch]:
        """Yield the log-odds batch by batch.

        A batch depends only on the prompts from its first one onward. Resuming an interrupted call
        therefore forms the same batches and gives bit-identical scores, even in half precision.
        """
        for groups, log_probs in self._by_prefix(prompts, self._log_probs):
            yield sum_log_odds(prompts, groups, log_probs)

    def embed(self, prompts: Sequence[Prompt]) -> Iterator[tuple[list[int], NDArray[np.float32]]]:
        """Yield batches of indices into `prompts`, with the last hidden state of each prompt."""
        for groups, states in self._by_prefix(prompts, self._states):
            indices = [index for group in groups for index in group]
            yield indices, states.repeat([*map(len, groups)], 0)

    def _by_prefix[Result](
        self, prompts: Sequence[Prompt], compute: Callable[[list[Prompt]], Result]
    ) -> Iterator[tuple[list[list[int]], Result]]:
        for _, same_prefix in groupby(
            group_duplicates(prompts), key=lambda group: prompts[group[0]].prefix
        ):
            groups = sorted(same_prefix, key=lambda group: self.forward.sort_key(prompts[group[0]]))
            done = 0
            for batch, result in self._run_batches(
                [prompts[group[0]] for group in groups], compute
            ):
                yield groups[done : done + len(batch)], result
                done += len(batch)

    def _run_batches[Result](
        self, queue: list[Prompt], compute: Callable[[list[Prompt]], Result]
    ) -> Iterator[tuple[list[Prompt], Result]]:
        """Run prompts that share a prefix, in order. Halve the batch size if memory runs out."""
        initial_tokens = self.batch_tokens
        while queue:
            batches = self._plan_batches(queue)
            try:
                self.forward.prepare(queue[0].prefix)
                results = run_in_streams(compute, batches, self.forward.streams)
                for batch, result in zip(batches, results, strict=True):
                    yield batch, result
                    queue = queue[len(batch) :]
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if self.batch_tokens <= _MIN_BATCH_TOKENS:
                    # This prompt is too long, which is no reason to slow down later cells.
                    self.batch_tokens = initial_tokens
                    raise CellError(self._no_memory_for(queue[0])) from None
                self.batch_tokens //= 2
            # Inside `except`, the traceback would still keep the batch's tensors alive.
            if queue:
                free_memory()

    def _no_memory_for(self, prompt: Prompt) -> str:
        remedies = "fewer shots or a smaller model"
        if self._dtype == torch.float32:
            native = best_dtype(str(self.forward.device))
            half = "bfloat16" if native == "float32" else native
            remedies = f"fewer shots, a smaller model or --dtype {half}"
        return (
            f"The device has no memory for a prompt of {prompt.positions:,} tokens. Use {remedies}."
        )

    @torch.inference_mode()
    def _log_probs(self, batch: list[Prompt]) -> list[float]:
        return self.forward.log_probs(batch).tolist()

    @torch.inference_mode()
    def _states(self, batch: list[Prompt]) -> NDArray[np.float32]:
        return self.forward.states([prompt.tail for prompt in batch]).float().cpu().numpy()

    def _plan_batches(self, queue: list[Prompt]) -> list[list[Prompt]]:
        costs = [0, *map(self.forward.cost, queue[1:], queue, strict=False)]
        cumulative = np.cumsum(costs)
        batches = []
        start = 0
        while start < len(queue):
            first_cost = self.forward.cost(queue[start], None)
            limit = self.batch_tokens
            # Batches shrink toward the end, so that streams finish together.
            if self.forward.streams > 1:
                remaining = first_cost + cumulative[-1] - cumulative[start]
                limit = min(limit, max(limit // 4, remaining // self.forward.streams))
            max_cumulative = cumulative[start] + limit - first_cost
            stop = max(start + 1, int(cumulative.searchsorted(max_cumulative, "right")))
            batches.append(queue[start:stop])
            start = stop
        return batches

    def close(self) -> None:
        self.alive = False
        del self.forward
        free_memory()


def _choose_forward(load: Callable[[], Any]) -> tuple[Any, PackedForward | PlainForward, str]:
    """Return the model, the fastest forward pass that is exact for it, and a description."""
    model = load().eval()
    changed = False
    try:
        if is_offloaded(model):
            raise UnsupportedModelError(
                "the GPU has too little memory for its weights, so every batch fetches some from"
                " the CPU's memory or the disk; a smaller model or more GPUs would be far faster"
            )
        check_config(model.config.get_text_config())
        changed = True
        return model, _verify_packed_forward(model), "shared prefix, packed rows"
    except UnsupportedModelError as reason:
        path = f"plain forward, because {reason}"
    if changed:  # the attempt replaced some of its layers
        del model
        free_memory()
        model = load().eval()
    return model, PlainForward(model), path


@torch.inference_mode()
def _verify_packed_forward(model: Any) -> PackedForward:
    """Return the packed forward pass after checking it against the stock pass on a few rows."""
    config = model.config.get_text_config()
    half = model.dtype != torch.float32
    random_ids = torch.randint(config.vocab_size, (40,), generator=torch.Generator().manual_seed(0))
    ids = tuple(random_ids.tolist())
    prefix = ids[:16]
    contexts = [ids[16:28], ids[16:20] + ids[28:36], ids[28:]]

    plain = PlainForward(model)
    head_inputs = []
    head = model.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, inputs: head_inputs.append(inputs[0][:, -1])):
        # With several GPUs, the logits are on the first and the head on the last, so use the CPU.
        expected = plain.logits([prefix + context for context in contexts], 1)[:, 0].cpu()
    if not torch.allclose(head(head_inputs[0]).float().cpu(), expected, atol=1e-3):
        raise UnsupportedModelError("its head scales or caps the logits")
    try:
        packed = PackedForward(model)
        packed.prepare(prefix)
        actual = head(packed.states(contexts)).cpu()
    except Exception as error:  # a model that was not written for this can raise anything
        if is_out_of_memory(error):
            raise
        raise UnsupportedModelError(first_line(error)) from error
    difference = (actual - expected).std(-1) / expected.std(-1)
    tolerance = 0.2 if half else 1e-3
    if not difference.max() < tolerance:  # written this way so that NaN fails too
        raise UnsupportedModelError("packed rows did not match it")
    return packed


def _batch_tokens(model: Any, device: torch.device) -> int:
    if device.type == "cpu":
        return _CPU_TOKENS
    if device.type != "cuda":
        return _SMALL_GPU_TOKENS
    free = min(torch.cuda.mem_get_info(gpu)[0] for gpu in devices_of(model) if gpu.type == "cuda")
    return tokens_that_fit(model.config.get_text_config(), free)


def tokens_that_fit(config: Any, free_bytes: int) -> int:
    """Estimate the batch size in tokens that fits in `free_bytes`.

    The result is a power of two, so that small changes in free memory do not change the batches.
    """
    widest = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    bytes_per_token = 4 * (4 * widest + 16 * config.hidden_size)
    tokens = max(64, min(_GPU_TOKENS, free_bytes // 2 // bytes_per_token))
    return 1 << (int(tokens).bit_length() - 1)
