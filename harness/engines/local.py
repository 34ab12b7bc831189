"""The transformers backend: picks the forward pass, plans batches and survives a full GPU."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from harness.engines import onednn
from harness.engines.attention import UnsupportedModelError
from harness.engines.base import Prompt, Scored, distinct, scored
from harness.engines.devices import best_dtype
from harness.engines.memory import (
    devices_of,
    free_memory,
    is_offloaded,
    is_out_of_memory,
    needing_memory,
)
from harness.engines.packed import PackedForward, check_config
from harness.engines.plain import PlainForward
from harness.engines.streams import run_in_streams
from harness.errors import CellError, first_line

_CPU_TOKENS = 1024
_GPU_TOKENS = 32768
_SMALL_GPU_TOKENS = 2048
_FEWEST_TOKENS = 16

Result = TypeVar("Result")


class LocalEngine:
    """`load` gives a fresh causal language model each time it is called."""

    def __init__(self, load: Callable[[], Any], *, batch_tokens: int | None = None) -> None:
        onednn.keep_freed_memory()
        with needing_memory("to load the model", "Use a smaller model, or --engine device=cpu."):
            model, self.forward, path = _choose_forward(load)
        device = self.forward.device
        self.alive = True
        self.description = f"transformers on {device.type} ({path})"
        self.batch_tokens = batch_tokens or _batch_tokens(model, device)
        self._dtype = model.dtype

    def score(self, prompts: Sequence[Prompt]) -> Iterator[Scored]:
        """A batch depends only on the prompts from its first one on.

        So scoring what an interrupted call left over forms the very batches that it would have
        formed, and gives the same scores to the last bit, in half precision too.
        """
        for groups, log_probs in self._by_prefix(prompts, self._log_probs):
            yield scored(prompts, groups, log_probs)

    def embed(self, prompts: Sequence[Prompt]) -> Iterator[tuple[list[int], NDArray[np.float32]]]:
        """Batches of positions in the list, and the last hidden state of each such prompt."""
        for groups, states in self._by_prefix(prompts, self._states):
            yield [at for group in groups for at in group], states.repeat([*map(len, groups)], 0)

    def _by_prefix(
        self, prompts: Sequence[Prompt], read: Callable[[list[Prompt]], Result]
    ) -> Iterator[tuple[list[list[int]], Result]]:
        for _, same in groupby(distinct(prompts), key=lambda group: prompts[group[0]].prefix):
            groups = sorted(same, key=lambda group: self.forward.order(prompts[group[0]]))
            done = 0
            for batch, result in self._run([prompts[group[0]] for group in groups], read):
                yield groups[done : done + len(batch)], result
                done += len(batch)

    def _run(
        self, queue: list[Prompt], read: Callable[[list[Prompt]], Result]
    ) -> Iterator[tuple[list[Prompt], Result]]:
        """The batches of prompts with one prefix, in order, made smaller if memory runs out."""
        before = self.batch_tokens
        while queue:
            batches = self._plan(queue)
            try:
                self.forward.prepare(queue[0].prefix)
                results = run_in_streams(read, batches, self.forward.streams)
                for batch, result in zip(batches, results, strict=True):
                    yield batch, result
                    queue = queue[len(batch) :]
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if self.batch_tokens <= _FEWEST_TOKENS:
                    self.batch_tokens = before  # the prompt is at fault, and later cells are not
                    raise CellError(self._no_memory_for(queue[0])) from None
                self.batch_tokens //= 2
            if queue:  # out here, where the traceback no longer holds the batch's tensors
                free_memory()

    def _no_memory_for(self, prompt: Prompt) -> str:
        ways = "fewer shots or a smaller model"
        if self._dtype == torch.float32:
            native = best_dtype(str(self.forward.device))
            half = "bfloat16" if native == "float32" else native
            ways = f"fewer shots, a smaller model or --dtype {half}"
        return f"The device has no memory for a prompt of {prompt.positions:,} tokens. Use {ways}."

    @torch.inference_mode()
    def _log_probs(self, batch: list[Prompt]) -> list[float]:
        return self.forward.log_probs(batch).tolist()

    @torch.inference_mode()
    def _states(self, batch: list[Prompt]) -> NDArray[np.float32]:
        return self.forward.states([prompt.tail for prompt in batch]).float().cpu().numpy()

    def _plan(self, queue: list[Prompt]) -> list[list[Prompt]]:
        costs = [0, *map(self.forward.cost, queue[1:], queue)]
        used = np.cumsum(costs)
        batches, start = [], 0
        while start < len(queue):
            first = self.forward.cost(queue[start], None)
            limit = self.batch_tokens
            # Batches shrink toward the end, so that streams finish together.
            if self.forward.streams > 1:
                left = first + used[-1] - used[start]
                limit = min(limit, max(limit // 4, left // self.forward.streams))
            stop = max(start + 1, int(used.searchsorted(used[start] + limit - first, "right")))
            batches.append(queue[start:stop])
            start = stop
        return batches

    def close(self) -> None:
        self.alive = False
        del self.forward
        free_memory()


def _choose_forward(load: Callable[[], Any]) -> tuple[Any, PackedForward | PlainForward, str]:
    """The model, the fastest forward pass that is exact for it, and that pass in words."""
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
        return model, _checked_fast_path(model), "shared prefix, packed rows"
    except UnsupportedModelError as reason:
        path = f"plain forward, because {reason}"
    if changed:  # the attempt replaced some of its layers
        del model
        free_memory()
        model = load().eval()
    return model, PlainForward(model), path


@torch.inference_mode()
def _checked_fast_path(model: Any) -> PackedForward:
    """The fast path, once it has matched the stock forward pass on a few rows."""
    config = model.config.get_text_config()
    half = model.dtype != torch.float32
    draw = torch.randint(config.vocab_size, (40,), generator=torch.Generator().manual_seed(0))
    ids = tuple(draw.tolist())
    prefix, contexts = ids[:16], [ids[16:28], ids[16:20] + ids[28:36], ids[28:]]

    plain, head_inputs = PlainForward(model), []
    head = model.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, inputs: head_inputs.append(inputs[0][:, -1])):
        # On several GPUs, the model's logits come back to the first and its head is on the last.
        expected = plain.logits([prefix + context for context in contexts], 1)[:, 0].cpu()
    if not torch.allclose(head(head_inputs[0]).float().cpu(), expected, atol=1e-3):
        raise UnsupportedModelError("its head scales or caps the logits")
    try:
        packed = PackedForward(model)
        packed.prepare(prefix)
        found = head(packed.states(contexts)).cpu()
    except Exception as error:  # a model that was not written for this can raise anything
        if is_out_of_memory(error):
            raise
        raise UnsupportedModelError(first_line(error)) from error
    difference = (found - expected).std(-1) / expected.std(-1)
    if not difference.max() < (0.2 if half else 1e-3):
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
    """A power of two, so that small changes in free memory do not change the batches."""
    widest = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    bytes_per_token = 4 * (4 * widest + 16 * config.hidden_size)
    tokens = max(64, min(_GPU_TOKENS, free_bytes // 2 // bytes_per_token))
    return 1 << (int(tokens).bit_length() - 1)
