"""The fine-tuning loop, with checkpoints, for any network that gives a row's log-odds of fraud."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import safetensors.torch
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from accelerate.utils import GradScalerKwargs
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score, fbeta_score
from torch import Tensor, nn

from harness.data.table import Labels, Positions
from harness.engines.onednn import keep_freed_memory
from harness.engines.streams import run_in_streams
from harness.errors import CellError
from harness.methods.text.schedule import Schedule

Weights = dict[str, Tensor]

_WARM_UP_SHARE = 0.1  # The learning rate rises during this share of the steps.
_NEW_LAYER_RATE_FACTOR = 20
_PRECISION = {"float32": "no", "bfloat16": "bf16", "float16": "fp16"}
# Training in float16 skips steps until the loss scale is low enough, and fine-tuning has few steps.
_FIRST_LOSS_SCALE = 1024.0
# A checkpoint is due after one second of training for this many of its bytes. Less work than that
# is cheaper to redo than to save.
_CHECKPOINT_BYTES_PER_SECOND = 50e6
_CHECKPOINT_BYTES_PER_WEIGHT = 16  # It holds the weight, its best value and AdamW's two moments.


class Checkpoint(Protocol):
    """The place where an unfinished fine-tuning is stored."""

    def parsed(self, parse: Callable[[bytes], Any]) -> Any: ...

    def write(self, content: bytes) -> None: ...


@dataclass(frozen=True)
class TrainingSet:
    """A network and the rows to train it on."""

    network: nn.Module
    log_odds: Callable[[list[Positions]], Tensor]  # Scores some groups of training rows, in order.
    lengths: NDArray[np.int64]  # Rows of similar length are batched together.
    labels: Labels
    # A function that scores the validation rows, and their labels.
    validation: tuple[Callable[[], NDArray[Any]], Labels] | None
    new_parameters: frozenset[str] = frozenset()  # These get a higher learning rate.
    # With 2, a step's two halves run in parallel. Their gradients' sum is the same in either order.
    streams: int = 1
    notes: tuple[str, ...] = ()  # Remarks for the results table.


def parse_weights(content: bytes) -> Weights:
    """Read a safetensors file, or raise a ValueError if it is damaged."""
    try:
        return safetensors.torch.load(content)
    except safetensors.SafetensorError as error:
        raise ValueError(str(error)) from None


def row_losses(log_odds: Tensor, labels: Tensor, schedule: Schedule) -> Tensor:
    """Return each row's cross-entropy or focal loss, before class weights."""
    cross_entropy = nn.functional.binary_cross_entropy_with_logits(
        log_odds, labels, reduction="none"
    )
    if schedule.loss == "focal":
        wrong_class_log_prob = nn.functional.logsigmoid(log_odds * (1 - 2 * labels))
        return cross_entropy * (schedule.focal_gamma * wrong_class_log_prob).exp()
    return cross_entropy


class FineTuner:
    """Fine-tunes a network, with early stopping if there is a validation set.

    An epoch depends only on the seed, its number and the checkpoint before it, so an interrupted
    run resumes with the same result.
    """

    def __init__(self, data: TrainingSet, schedule: Schedule, dtype: str, seed: int) -> None:
        self.data = data
        self.schedule = schedule
        self.seed = seed
        self.epochs, self.steps_per_epoch = schedule.count_epochs_and_steps(
            data.labels, has_validation=bool(data.validation)
        )
        self.trained = {
            name: parameter
            for name, parameter in data.network.named_parameters()
            if parameter.requires_grad
        }
        device = next(iter(self.trained.values())).device
        # accelerate keeps one precision for the process, and a run may compare several.
        AcceleratorState._reset_state(reset_partial_state=True)
        self.accelerator = Accelerator(
            mixed_precision=_PRECISION[dtype],
            cpu=device.type == "cpu",
            device_placement=False,
            kwargs_handlers=[GradScalerKwargs(init_scale=_FIRST_LOSS_SCALE)],
        )
        groups = []
        for name, parameter in self.trained.items():
            rate_factor = _NEW_LAYER_RATE_FACTOR if name in data.new_parameters else 1
            groups.append(
                {
                    "params": [parameter],
                    "peak_lr": schedule.learning_rate * rate_factor,
                    "weight_decay": schedule.weight_decay if parameter.ndim > 1 else 0.0,
                }
            )
        self.optimizer = self.accelerator.prepare(torch.optim.AdamW(groups, fused=True))
        self.best_weights: Weights = {}
        self.history: list[float] = []  # The validation metric after each finished epoch.
        self.earlier_seconds = 0.0  # The training time before the checkpoint that it resumed from.
        self._start_time = time.perf_counter()

    def run(self, checkpoint: Checkpoint, report: Callable[[str], None]) -> Weights:
        """Train, and return the weights of the best epoch, or the last without a validation set."""
        keep_freed_memory()
        if saved := checkpoint.parsed(parse_weights):
            self._restore(saved)
        del saved  # Its tensors would otherwise stay in memory during training.
        weight_count = sum(parameter.numel() for parameter in self.trained.values())
        checkpoint_bytes = _CHECKPOINT_BYTES_PER_WEIGHT * weight_count
        saved_at = time.monotonic()
        while not self._finished():
            self._train_epoch(len(self.history), report)
            self.history.append(self._validate())
            is_best = self.best_epoch == len(self.history)
            if is_best and (self.data.validation or self._finished()):
                self.best_weights = {
                    name: parameter.detach().to("cpu", copy=True)
                    for name, parameter in self.trained.items()
                }
            is_due = time.monotonic() - saved_at > checkpoint_bytes / _CHECKPOINT_BYTES_PER_SECOND
            if not self._finished() and (is_due or self.data.validation):
                checkpoint.write(safetensors.torch.save(self._state()))
                saved_at = time.monotonic()
        return self.best_weights

    @property
    def seconds(self) -> float:
        """The total training time, including that before an interruption."""
        return self.earlier_seconds + time.perf_counter() - self._start_time

    @property
    def best_epoch(self) -> int:
        """The epoch with the best validation metric, counted from 1. The latest wins a tie."""
        return len(self.history) - int(np.argmax(self.history[::-1]))

    def _finished(self) -> bool:
        epochs_done = len(self.history)
        if epochs_done == self.epochs:
            return True
        return epochs_done > 0 and epochs_done - self.best_epoch >= self.schedule.patience

    def _train_epoch(self, epoch: int, report: Callable[[str], None]) -> None:
        data = self.data
        random = np.random.default_rng([self.seed, epoch])
        torch.manual_seed(int(random.integers(2**31)))
        data.network.train()
        rows = self.schedule.sample_epoch(data.labels, random)
        # Both classes get the same total weight, so the score is a log-likelihood ratio.
        class_weights = len(rows) / 2 / np.bincount(data.labels[rows]) / self.schedule.batch_size

        def backpropagate(groups: list[Positions]) -> float:
            labels = data.labels[np.concatenate(groups)]
            with self.accelerator.autocast():
                log_odds = data.log_odds(groups)
            targets, row_weights = torch.tensor(
                np.array([labels, class_weights[labels]], np.float32), device=log_odds.device
            )
            loss = (row_losses(log_odds.float(), targets, self.schedule) * row_weights).sum()
            self.accelerator.backward(loss)
            return float(loss.item())

        total_steps = self.epochs * self.steps_per_epoch
        steps = self.schedule.split_into_steps(rows, data.lengths, random)
        for step, groups in enumerate(steps, start=epoch * self.steps_per_epoch):
            self._set_learning_rates(step, total_steps)
            parts = [[group] for group in groups] if data.streams > 1 else [groups]
            step_loss = sum(run_in_streams(backpropagate, parts, data.streams))
            if not np.isfinite(step_loss):
                raise CellError("The loss is not a number. Lower the learning_rate.")
            self.accelerator.clip_grad_norm_(self.trained.values(), 1.0)
            self.optimizer.step()
            self.optimizer.zero_grad()
            report(
                f"fine-tuning, epoch {epoch + 1} of {self.epochs}, step {step + 1} of {total_steps}"
            )

    def _set_learning_rates(self, step: int, total_steps: int) -> None:
        """Apply a linear warm-up, followed by a linear decay."""
        warm_up_steps = max(1, round(_WARM_UP_SHARE * total_steps))
        warm_up = (step + 1) / warm_up_steps
        decay = (total_steps - step) / (total_steps - warm_up_steps + 1)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * min(warm_up, decay)

    def _validate(self) -> float:
        """Return the validation metric, or 0 if there is no choice of epoch to make with it."""
        if not self.data.validation or self.epochs == 1:
            return 0.0
        self.data.network.eval()
        score, labels = self.data.validation
        with self.accelerator.autocast():
            scores = score()
        if self.schedule.stop_on == "f2":
            return float(fbeta_score(labels, scores > 0, beta=2))
        return float(average_precision_score(labels, scores))

    def _state(self) -> Weights:
        """Return everything that resuming needs, as named tensors for a checkpoint."""
        state = {"history": torch.tensor(self.history, dtype=torch.float64)}
        state["seconds"] = torch.tensor(self.seconds)
        if scaler := self.accelerator.scaler:
            scaling = scaler.state_dict()
            state["loss_scale"] = torch.tensor([scaling["scale"], scaling["_growth_tracker"]])
        state |= {f"best/{name}": weight for name, weight in self.best_weights.items()}
        for name, parameter in self.trained.items():
            parts = {"weight": parameter.detach(), **self.optimizer.state[parameter]}
            state |= {f"{part}/{name}": value.cpu() for part, value in parts.items()}
        return state

    def _restore(self, state: Weights) -> None:
        self.history = state.pop("history").tolist()
        self.earlier_seconds = state.pop("seconds").item()
        scaling = state.pop("loss_scale", None)
        scaler = self.accelerator.scaler
        if scaler and scaling is not None:
            scale, steps = scaling.tolist()
            scaler.load_state_dict(
                scaler.state_dict() | {"scale": scale, "_growth_tracker": int(steps)}
            )
        for key, value in state.items():
            part, _, name = key.partition("/")
            if part == "best":
                self.best_weights[name] = value
            elif part == "weight":
                self.trained[name].data.copy_(value)
            else:
                parameter = self.trained[name]
                self.optimizer.state[parameter][part] = value.to(parameter.device, copy=True)
