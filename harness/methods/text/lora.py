"""A causal language model that is fine-tuned on the labelled rows, not prompted with them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field

from harness.data.table import Labels, Positions, Rows
from harness.engines.base import Prompt
from harness.engines.models import load_weights
from harness.methods.step import Context
from harness.methods.text.causal import CausalModel, CausalSettings
from harness.methods.text.fine_tuned import FineTunedModel
from harness.methods.text.schedule import (
    BATCH_SIZE_DESCRIPTION,
    FEWEST_STEPS_DESCRIPTION,
    Schedule,
)
from harness.prompts.prompter import Prompter
from harness.store.state import State

if TYPE_CHECKING:
    from harness.engines.base import Engine
    from harness.methods.text.training import TrainingSet, Weights


class LoraSettings(CausalSettings, Schedule):
    rank: int = Field(default=8, ge=1, description="The LoRA adapters have this rank.")
    alpha: int = Field(
        default=16, ge=1, description="The adapters' output is scaled by alpha / rank."
    )
    learning_rate: float = Field(
        default=1e-3,
        gt=0,
        description="AdamW's learning rate warms up to this peak, then decays linearly.",
    )
    batch_size: int = Field(default=8, ge=2, multiple_of=2, description=BATCH_SIZE_DESCRIPTION)
    fewest_steps: int = Field(default=24, ge=1, description=FEWEST_STEPS_DESCRIPTION)


class LoraLlm(FineTunedModel, CausalModel):
    """A causal language model, fine-tuned on the labelled rows with LoRA."""

    cache_name = "LoraLlm"
    Settings = LoraSettings
    shortcuts: ClassVar = {"model": "model", "dtype": "dtype", "columns": "columns"}
    templates = ("list",)
    settings: LoraSettings

    def max_training_rows(self) -> int:
        return self.row_limit_for_device(256)

    def prepare(self, rows: Rows, labels: Labels, context: Context) -> None:
        super().prepare(rows, labels, context)
        self._zero_shot_prompter = self._make_prompter(np.arange(0))

    def load(self, state: State, context: Context) -> None:
        super().load(state, context)
        self._zero_shot_prompter = self._make_prompter(np.arange(0))

    def prompter(self, row: Rows, member: int) -> Prompter:
        return self._zero_shot_prompter

    def prompts(self, rows: Rows, member: int = 0) -> list[Prompt]:
        return self._zero_shot_prompter.prompts(rows)

    def _engine(self, context: Context) -> Engine:
        engine: Engine = self.scorer(context)
        return engine

    def _run_on_device[Result](self, work: Callable[[], Result], context: Context) -> Result:
        # Next to another language model, this one's weights might be offloaded from the GPU.
        context.engines.close()
        return super()._run_on_device(work, context)

    def _build_network(self) -> Any:
        from harness.methods.text.adapters import add_lora_adapters

        model = load_weights(self.engine.model, self.engine.dtype, self.engine.where)
        return add_lora_adapters(model, self.settings.rank, self.settings.alpha)

    def _make_training_set(self, network: Any, context: Context) -> TrainingSet:
        import torch

        from harness.methods.text.adapters import LabelLogOdds
        from harness.methods.text.training import TrainingSet

        prompts = self.checked_prompts(self._training.rows)
        label_odds = LabelLogOdds(network.eval(), prompts[:3])
        validation = None
        if context.validation:
            validation_prompts = self.checked_prompts(context.validation.rows)
            batch_size = self.settings.batch_size

            @torch.no_grad()
            def score_validation() -> Any:
                starts = range(0, len(validation_prompts), batch_size)
                batches = (validation_prompts[start : start + batch_size] for start in starts)
                return torch.cat([label_odds(batch) for batch in batches]).cpu().numpy()

            validation = score_validation, context.validation.labels

        def log_odds(groups: list[Positions]) -> Any:
            return label_odds([prompts[position] for position in np.concatenate(groups)])

        # A packed batch has no padding, so grouping the rows by length would gain nothing.
        lengths = np.zeros(len(prompts), np.int64)
        notes: tuple[str, ...] = ()
        if not label_odds.packs:
            notes = (f"fine-tuned with one forward pass per row ({label_odds.obstacle})",)
        return TrainingSet(
            network, log_odds, lengths, self._training.labels, validation, notes=notes
        )

    def _load_scorer(self, weights: Weights) -> Any:
        from harness.engines.local import LocalEngine

        def load_merged_model() -> Any:
            network = self._build_network()
            network.load_state_dict(weights, strict=False)
            return network.merge_and_unload()

        return LocalEngine(load_merged_model)
