"""Low-rank adapters on a causal language model, and its label log-odds with gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from harness.engines.base import Ids, Prompt
from harness.engines.packed import check_config
from harness.engines.trie import Trie


def with_adapters(model: Any, rank: int, alpha: int) -> Any:
    from peft import LoraConfig, get_peft_model

    return get_peft_model(model, LoraConfig(r=rank, lora_alpha=alpha, target_modules="all-linear"))


class LabelOdds:
    """A batch runs as one trie, so the template's intro is paid for once and nothing is padding."""

    def __init__(self, model: Any, sample: Sequence[Prompt]) -> None:
        self.model, self.packs = model, False
        if model.device.type == "cpu":  # the fused kernel's backward pass is slow on short rows
            model.set_attn_implementation("eager")
        self.packs = self._packing_matches(sample)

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
            logits_to_keep=torch.tensor([trie.last_node[ids] for ids in contexts], device=device),
            use_cache=False,
        ).logits[0]
        return logits.float().log_softmax(-1)

    @torch.no_grad()
    def _packing_matches(self, sample: Sequence[Prompt]) -> bool:
        contexts = [prompt.ids for prompt in sample]
        expected = self._log_probs(contexts, False)
        try:
            check_config(self.model.config.get_text_config())
            difference = (self._log_probs(contexts, True) - expected).std(-1) / expected.std(-1)
        except Exception:  # a model that was not written for this can raise anything
            return False
        return bool(difference.max() < (1e-3 if self.model.dtype == torch.float32 else 0.1))
