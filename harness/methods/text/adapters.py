"""Low-rank adapters on a causal language model, and its label log-odds with gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from harness.engines.base import Ids, Prompt
from harness.engines.memory import is_offloaded, is_out_of_memory
from harness.engines.packed import check_config
from harness.engines.trie import Trie
from harness.errors import CellError, first_line


def with_adapters(model: Any, rank: int, alpha: int) -> Any:
    from peft import LoraConfig, get_peft_model

    if is_offloaded(model):  # adapters would have no weights to learn or to merge into
        raise CellError(
            "The GPU has too little memory for the model's weights, and tuning needs them all"
            " there. Use a smaller model, or more GPUs."
        )
    return get_peft_model(model, LoraConfig(r=rank, lora_alpha=alpha, target_modules="all-linear"))


class LabelOdds:
    """A batch runs as one trie, so the template's intro is paid for once and nothing is padding."""

    def __init__(self, model: Any, sample: Sequence[Prompt]) -> None:
        self.model = model
        if model.device.type == "cpu":  # the fused kernel's backward pass is slow on short rows
            model.set_attn_implementation("eager")
        self.obstacle = self._obstacle_to_packing(sample)
        self.packs = self.obstacle is None

    def __call__(self, prompts: Sequence[Prompt]) -> Tensor:
        reads = [(at, p.prefix, read) for at, p in enumerate(prompts) for read in p.reads()]
        contexts = sorted({prefix + read.context for _, prefix, read in reads})
        log_probs = self._log_probs(contexts, self.packs)
        place = {context: at for at, context in enumerate(contexts)}
        terms = log_probs[
            [place[prefix + read.context] for _, prefix, read in reads],
            [read.token for _, _, read in reads],
        ]
        owners, signs = torch.tensor(
            [(at, read.sign) for at, _, read in reads], device=terms.device
        ).T
        return terms.new_zeros(len(prompts)).index_add(0, owners, terms * signs)

    def _log_probs(self, contexts: Sequence[Ids], packed: bool) -> Tensor:
        """Of the token after each context."""
        device = self.model.device
        if not packed:
            passes = (self.model(torch.tensor([ids], device=device)) for ids in contexts)
            return torch.stack([p.logits[0, -1].float() for p in passes]).log_softmax(-1)
        trie = Trie(contexts)
        tokens, depths, ends = torch.tensor([trie.tokens, trie.depths, trie.ends], device=device)
        nodes = torch.arange(len(trie), device=device)
        hidden = (nodes > nodes[:, None]) | (nodes[:, None] >= ends)
        mask = torch.zeros(hidden.shape, dtype=self.model.dtype, device=device)
        logits: Tensor = self.model(
            input_ids=tokens[None],
            position_ids=depths[None],
            attention_mask=mask.masked_fill_(hidden, -torch.inf)[None, None],
            # A list, since a tensor would go to the first GPU and index states on the last.
            logits_to_keep=[trie.last_node[ids] for ids in contexts],
            use_cache=False,
        ).logits[0]
        return logits.float().log_softmax(-1)

    @torch.no_grad()
    def _obstacle_to_packing(self, sample: Sequence[Prompt]) -> str | None:
        """Why each row needs a forward pass of its own, if it does."""
        contexts = [prompt.ids for prompt in sample]
        expected = self._log_probs(contexts, False)
        try:
            check_config(self.model.config.get_text_config())
            difference = (self._log_probs(contexts, True) - expected).std(-1) / expected.std(-1)
        except Exception as error:  # a model that was not written for this can raise anything
            if is_out_of_memory(error):
                raise
            return first_line(error) or type(error).__name__
        matches = difference.max() < (1e-3 if self.model.dtype == torch.float32 else 0.1)
        return None if matches else "packed rows did not match the model's own forward pass"
