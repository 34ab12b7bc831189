"""The stock forward pass: the reference for the packed pass, and the fallback for other models."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from harness.engines.base import Ids, Prompt
from harness.engines.memory import devices_of, is_offloaded

_VOCABULARY_AT_ONCE = 8192


class Float32Head(nn.Module):
    """An output head in float32. Half-precision logits are so coarse that most rows would tie."""

    def __init__(self, stock: nn.Linear) -> None:
        super().__init__()
        self.weight = stock.weight
        self.bias = stock.bias
        self.keep_last = 0

    def forward(self, states: Tensor) -> Tensor:
        states = states[..., -self.keep_last :, :].to(self.weight.device, torch.float32)
        parts = self.weight.split(_VOCABULARY_AT_ONCE)  # avoids a float32 copy of the whole matrix
        logits = torch.cat([states @ part.float().T for part in parts], -1)
        return logits if self.bias is None else logits + self.bias

    def pick(self, states: Tensor, tokens: list[int]) -> Tensor:
        """Return the logit of one token for each hidden state."""
        logits = (states.to(self.weight.device, torch.float32) * self.weight[tokens]).sum(-1)
        return logits if self.bias is None else logits + self.bias[tokens]


def _with_weights(layer: nn.Module) -> AbstractContextManager[Any]:
    """Return a context in which an offloaded layer has its weights, in CPU memory."""
    if not is_offloaded(layer):
        return nullcontext()
    from accelerate.utils import align_module_device

    context: AbstractContextManager[Any] = align_module_device(layer, "cpu")
    return context


class PlainForward:
    """Runs the stock forward pass. It batches only sequences of equal length, to avoid padding."""

    streams = 1

    def __init__(self, model: Any) -> None:
        self.model = model
        stock = model.get_output_embeddings()
        if type(stock) is nn.Linear:
            with _with_weights(stock):
                model.set_output_embeddings(Float32Head(stock))
        self.device = next(iter(devices_of(model)), torch.device("cpu"))

    def sort_key(self, prompt: Prompt) -> int:
        return len(prompt.tail)

    def cost(self, prompt: Prompt, previous: Prompt | None) -> int:
        """Return the number of tokens that a prompt adds to a batch."""
        return prompt.positions

    def prepare(self, prefix: Ids) -> None:
        """Remember the prefix. There is no KV cache, so it is recomputed for every row."""
        self._prefix = prefix

    def states(self, contexts: Sequence[Ids]) -> Tensor:
        """Return the last hidden state of each context, following the prefix."""
        hidden_states: list[Tensor] = []
        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(
            lambda _, inputs: hidden_states.append(inputs[0][:, -1])
        ):
            for _, same_length in groupby(contexts, key=len):
                self.logits([self._prefix + context for context in same_length], 1)
        return torch.cat(hidden_states)

    def log_probs(self, prompts: Sequence[Prompt]) -> Tensor:
        """Return the log-probability of each term of each prompt."""
        reads = [read for prompt in prompts for read in prompt.reads()]
        contexts = sorted({read.context for read in reads})
        # A context that is a prefix of the next one is covered by that one's forward pass.
        covering: dict[Ids, Ids] = {contexts[-1]: contexts[-1]}
        for following, context in pairwise(reversed(contexts)):
            is_prefix = following[: len(context)] == context
            covering[context] = covering[following] if is_prefix else context
        by_length = defaultdict(list)
        for tail in sorted(set(covering.values())):
            by_length[len(tail)].append(tail)
        keep = 1 + max(len(whole) - len(context) for context, whole in covering.items())
        log_probs: dict[Ids, Tensor] = {}
        for tails in by_length.values():
            logits = self.logits([prompts[0].prefix + tail for tail in tails], keep)
            log_probs.update(zip(tails, logits.log_softmax(-1), strict=True))
        return torch.stack(
            [
                log_probs[covering[context]][len(context) - len(covering[context]) - 1, token]
                for context, token, _ in reads
            ]
        )

    def logits(self, sequences: Sequence[Ids], keep: int) -> Tensor:
        """Return the logits of the last `keep` positions, after any scaling or capping."""
        head = self.model.get_output_embeddings()
        head.keep_last = keep
        try:
            ids = torch.tensor(sequences, device=self.device)
            output = self.model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)
        finally:
            head.keep_last = 0
        logits: Tensor = output.logits[:, -keep:].float()
        return logits
