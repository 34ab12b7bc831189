"""The stock forward pass: the reference for the fast path, and the way for models it cannot run."""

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
    """Half-precision logits take so few values that most rows would tie."""

    def __init__(self, stock: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = stock.weight, stock.bias
        self.keep_last = 0

    def forward(self, states: Tensor) -> Tensor:
        states = states[..., -self.keep_last :, :].to(self.weight.device, torch.float32)
        parts = self.weight.split(_VOCABULARY_AT_ONCE)  # no float32 copy of the whole matrix
        logits = torch.cat([states @ part.float().T for part in parts], -1)
        return logits if self.bias is None else logits + self.bias

    def pick(self, states: Tensor, tokens: list[int]) -> Tensor:
        """One logit for each state."""
        logits = (states.to(self.weight.device, torch.float32) * self.weight[tokens]).sum(-1)
        return logits if self.bias is None else logits + self.bias[tokens]


def _with_weights(layer: nn.Module) -> AbstractContextManager[Any]:
    """An offloaded layer has its weights only inside this context, in the CPU's memory."""
    if not is_offloaded(layer):
        return nullcontext()
    from accelerate.utils import align_module_device

    context: AbstractContextManager[Any] = align_module_device(layer, "cpu")
    return context


class PlainForward:
    """Only sequences of one length run together, so there is no padding to get wrong."""

    streams = 1

    def __init__(self, model: Any) -> None:
        self.model = model
        if type(stock := model.get_output_embeddings()) is nn.Linear:
            with _with_weights(stock):
                model.set_output_embeddings(Float32Head(stock))
        self.device = next(iter(devices_of(model)), torch.device("cpu"))

    def order(self, prompt: Prompt) -> int:
        return len(prompt.tail)

    def cost(self, prompt: Prompt, previous: Prompt | None) -> int:
        return prompt.positions

    def prepare(self, prefix: Ids) -> None:
        """No state is kept: every row pays for the prefix."""
        self._prefix = prefix

    def states(self, contexts: Sequence[Ids]) -> Tensor:
        """The last hidden state after the prefix and each context."""
        found: list[Tensor] = []
        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, inputs: found.append(inputs[0][:, -1])):
            for _, same in groupby(contexts, key=len):
                self.logits([self._prefix + context for context in same], 1)
        return torch.cat(found)

    def log_probs(self, prompts: Sequence[Prompt]) -> Tensor:
        reads = [read for prompt in prompts for read in prompt.reads()]
        contexts = sorted({read.context for read in reads})
        # A context that the next one continues is read from that one's pass.
        carrier: dict[Ids, Ids] = {contexts[-1]: contexts[-1]}
        for following, context in pairwise(reversed(contexts)):
            continued = following[: len(context)] == context
            carrier[context] = carrier[following] if continued else context
        by_length = defaultdict(list)
        for tail in sorted(set(carrier.values())):
            by_length[len(tail)].append(tail)
        keep = 1 + max(len(whole) - len(context) for context, whole in carrier.items())
        found: dict[Ids, Tensor] = {}
        for tails in by_length.values():
            logits = self.logits([prompts[0].prefix + tail for tail in tails], keep)
            found.update(zip(tails, logits.log_softmax(-1), strict=True))
        return torch.stack(
            [
                found[carrier[context]][len(context) - len(carrier[context]) - 1, token]
                for context, token, _ in reads
            ]
        )

    def logits(self, sequences: Sequence[Ids], keep: int) -> Tensor:
        """The logits of the last `keep` positions, after any scaling or capping by the model."""
        head = self.model.get_output_embeddings()
        head.keep_last = keep
        try:
            ids = torch.tensor(sequences, device=self.device)
            output = self.model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)
        finally:
            head.keep_last = 0
        logits: Tensor = output.logits[:, -keep:].float()
        return logits
