"""The causal language model, tuned on the labelled rows in place of reading them as examples."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field

from harness.data.table import Labels, Positions, Rows
from harness.engines.base import Prompt
from harness.engines.models import load_weights
from harness.methods.step import Context
from harness.methods.text.causal import CausalModel, CausalSettings
from harness.methods.text.fine_tuned import FineTunedModel, Result
from harness.methods.text.schedule import Schedule
from harness.prompts.prompter import Prompter
from harness.store.state import State

if TYPE_CHECKING:
    from harness.engines.base import Engine
    from harness.methods.text.training import TrainingSet, Weights


class LoraSettings(CausalSettings, Schedule):
    rank: int = Field(default=8, ge=1)
    alpha: int = Field(default=16, ge=1)
    learning_rate: float = Field(default=1e-3, gt=0)
    batch_size: int = Field(default=8, ge=2, multiple_of=2)
    fewest_steps: int = Field(default=24, ge=1)


class LoraLlm(FineTunedModel, CausalModel):
    cache_name = "LoraLlm"
    Settings = LoraSettings
    shortcuts: ClassVar = {"model": "model", "dtype": "dtype", "columns": "columns"}
    templates = ("list",)
    settings: LoraSettings

    def max_training_rows(self) -> int:
        return self.rows_to_afford(256)

    def prepare(self, rows: Rows, labels: Labels, context: Context) -> None:
        super().prepare(rows, labels, context)
        self._alone = self._prompter(np.arange(0))

    def load(self, state: State, context: Context) -> None:
        super().load(state, context)
        self._alone = self._prompter(np.arange(0))

    def prompter(self, row: Rows, member: int) -> Prompter:
        return self._alone

    def prompts(self, rows: Rows, member: int = 0) -> list[Prompt]:
        return self._alone.prompts(rows)

    def _engine(self, context: Context) -> "Engine":
        engine: Engine = self.scorer(context)
        return engine

    def _on_device(self, work: Callable[[], Result], context: Context) -> Result:
        context.engines.close()  # beside another language model, this one might be offloaded
        return super()._on_device(work, context)

    def _network(self) -> Any:
        from harness.methods.text.adapters import with_adapters

        model = load_weights(self.engine.model, self.engine.dtype, self.engine.where)
        return with_adapters(model, self.settings.rank, self.settings.alpha)

    def _lesson(self, network: Any, context: Context) -> "TrainingSet":
        import torch

        from harness.methods.text.adapters import LabelOdds
        from harness.methods.text.training import TrainingSet

        prompts, validation = self.checked_prompts(self._training.rows), None
        odds, size = LabelOdds(network.eval(), prompts[:3]), self.settings.batch_size
        if context.validation:
            held = self.checked_prompts(context.validation.rows)

            @torch.no_grad()
            def score() -> Any:
                batches = (held[start : start + size] for start in range(0, len(held), size))
                return torch.cat([odds(batch) for batch in batches]).cpu().numpy()

            validation = score, context.validation.labels

        def log_odds(groups: list[Positions]) -> Any:
            return odds([prompts[at] for at in np.concatenate(groups)])

        lengths = np.zeros(len(prompts), np.int64)  # a trie has no padding to avoid
        notes = () if odds.packs else (f"tuned with one forward pass a row ({odds.obstacle})",)
        return TrainingSet(
            network, log_odds, lengths, self._training.labels, validation, notes=notes
        )

    def _load_scorer(self, weights: "Weights") -> Any:
        from harness.engines.local import LocalEngine

        def merged() -> Any:
            network = self._network()
            network.load_state_dict(weights, strict=False)
            return network.merge_and_unload()

        return LocalEngine(merged)
