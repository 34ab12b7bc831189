"""The transformers backend: picks the forward pass, plans batches and survives a full GPU."""

import gc
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from harness.engines import onednn
from harness.engines.attention import UnsupportedModelError
from harness.engines.base import Prompt, Scored, distinct, scored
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
        model = load().eval()
        packed, changed, path = None, False, "shared prefix, packed rows"
        try:
            check_config(model.config.get_text_config())
            changed = True
            packed = _checked_fast_path(model)
        except UnsupportedModelError as reason:
            path = f"plain forward, because {reason}"
        if changed and not packed:  # the attempt replaced some of its layers
            del model
            _free_memory()
            model = load().eval()
        self.forward: PackedForward | PlainForward = packed or PlainForward(model)
        self.description = f"transformers on {model.device.type} ({path})"
        self.batch_tokens = batch_tokens or _batch_tokens(model)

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
            except torch.OutOfMemoryError:
                if self.batch_tokens <= _FEWEST_TOKENS:
                    self.batch_tokens = before  # the prompt is at fault, and later cells are not
                    raise CellError(
                        f"The device has no memory for a prompt of {queue[0].positions:,} tokens."
                        " Use fewer shots, a smaller model or --dtype bfloat16."
                    ) from None
                self.batch_tokens //= 2
            if queue:  # out here, where the traceback no longer holds the batch's tensors
                _free_memory()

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
        del self.forward
        _free_memory()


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
        expected = plain.logits([prefix + context for context in contexts], 1)[:, 0]
    if not torch.allclose(head(head_inputs[0]).float(), expected, atol=1e-3):
        raise UnsupportedModelError("its head scales or caps the logits")
    try:
        packed = PackedForward(model)
        packed.prepare(prefix)
        found = head(packed.states(contexts))
    except Exception as error:  # a model that was not written for this can raise anything
        raise UnsupportedModelError(first_line(error)) from error
    difference = (found - expected).std(-1) / expected.std(-1)
    if not difference.max() < (0.2 if half else 1e-3):
        raise UnsupportedModelError("packed rows did not match it")
    return packed


def _batch_tokens(model: Any) -> int:
    if model.device.type == "cpu":
        return _CPU_TOKENS
    if model.device.type != "cuda":
        return _SMALL_GPU_TOKENS
    free, _ = torch.cuda.mem_get_info(model.device)
    return tokens_that_fit(model.config.get_text_config(), free)


def tokens_that_fit(config: Any, free_bytes: int) -> int:
    """A power of two, so that small changes in free memory do not change the batches."""
    widest = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    bytes_per_token = 4 * (4 * widest + 16 * config.hidden_size)
    tokens = max(64, min(_GPU_TOKENS, free_bytes // 2 // bytes_per_token))
    return 1 << (int(tokens).bit_length() - 1)


def _free_memory() -> None:
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        torch.mps.empty_cache()
