"""LoRA adapters for a causal language model, and its label log-odds with gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from harness.engines.base import Ids, Prompt
from harness.engines.memory import is_offloaded, is_out_of_memory
from harness.engines.packed import check_config
from harness.engines.trie import Trie
from harness.errors import CellError, first_line


def add_lora_adapters(model: Any, rank: int, alpha: int) -> Any:
    """Add LoRA adapters to every linear layer of the model."""
    from peft import LoraConfig, get_peft_model

    if is_offloaded(model):  # Adapters cannot be trained on offloaded weights, or merged into them.
        raise CellError(
            "The GPU has too little memory for the model's weights, and fine-tuning needs all"
            " of them there. Use a smaller model, or more GPUs."
        )
    return get_peft_model(model, LoraConfig(r=rank, lora_alpha=alpha, target_modules="all-linear"))


class LabelLogOdds:
    """Computes the log-odds of the fraud label for a batch of prompts, with gradients.

    A batch is packed into one trie, so its shared prefix is computed once and it needs no padding.
    """

    def __init__(self, model: Any, sample: Sequence[Prompt]) -> None:
        """The `sample` prompts are used to check that packing gives the model's usual results."""
        self.model = model
        if model.device.type == "cpu":  # The fused kernel's backward pass is slow on short rows.
            model.set_attn_implementation("eager")
        self.obstacle = self._obstacle_to_packing(sample)
        self.packs = self.obstacle is None

    def __call__(self, prompts: Sequence[Prompt]) -> Tensor:
        # Each term is the log-probability of one label token, which the score adds or subtracts.
        terms = [
            (prompt_index, prompt.prefix + term.context, term)
            for prompt_index, prompt in enumerate(prompts)
            for term in prompt.reads()
        ]
        contexts = sorted({context for _, context, _ in terms})
        log_probs = self._log_probs(contexts, packed=self.packs)
        context_index = {context: index for index, context in enumerate(contexts)}
        term_log_probs = log_probs[
            [context_index[context] for _, context, _ in terms],
            [term.token for _, _, term in terms],
        ]
        indices_and_signs = [(prompt_index, term.sign) for prompt_index, _, term in terms]
        prompt_indices, signs = torch.tensor(indices_and_signs, device=term_log_probs.device).T
        return term_log_probs.new_zeros(len(prompts)).index_add(
            0, prompt_indices, term_log_probs * signs
        )

    def _log_probs(self, contexts: Sequence[Ids], *, packed: bool) -> Tensor:
        """Return the log-probabilities of the next token after each context."""
        device = self.model.device
        if not packed:
            outputs = (self.model(torch.tensor([ids], device=device)) for ids in contexts)
            return torch.stack([output.logits[0, -1].float() for output in outputs]).log_softmax(-1)
        trie = Trie(contexts)
        tokens, depths, ends = torch.tensor([trie.tokens, trie.depths, trie.ends], device=device)
        nodes = torch.arange(len(trie), device=device)
        # Each node attends only to itself and its ancestors.
        is_masked = (nodes > nodes[:, None]) | (nodes[:, None] >= ends)
        mask = torch.zeros(is_masked.shape, dtype=self.model.dtype, device=device)
        logits: Tensor = self.model(
            input_ids=tokens[None],
            position_ids=depths[None],
            attention_mask=mask.masked_fill_(is_masked, -torch.inf)[None, None],
            # This is a list, since a tensor would go to the first GPU and index states on the last.
            logits_to_keep=[trie.last_node[ids] for ids in contexts],
            use_cache=False,
        ).logits[0]
        return logits.float().log_softmax(-1)

    @torch.no_grad()
    def _obstacle_to_packing(self, sample: Sequence[Prompt]) -> str | None:
        """Return the reason why each row needs a separate forward pass, or None if it does not."""
        contexts = [prompt.ids for prompt in sample]
        expected = self._log_probs(contexts, packed=False)
        try:
            check_config(self.model.config.get_text_config())
            actual = self._log_probs(contexts, packed=True)
            relative_error = (actual - expected).std(-1) / expected.std(-1)
        except Exception as error:  # A model that was not written for packing can raise anything.
            if is_out_of_memory(error):
                raise
            return first_line(error) or type(error).__name__
        tolerance = 1e-3 if self.model.dtype == torch.float32 else 0.1
        if relative_error.max() < tolerance:
            return None
        return "packed rows did not match the model's own forward pass"
