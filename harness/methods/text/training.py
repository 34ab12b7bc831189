"""Fine-tuning any network that gives a row's log-odds of fraud, with checkpoints."""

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

_WARM_UP = 0.1
_PRECISION = {"float32": "no", "bfloat16": "bf16", "float16": "fp16"}
_FIRST_LOSS_SCALE = 1024.0  # float16 skips steps until its scale fits, and a fine-tune has few
_CHECKPOINT_BYTES_A_SECOND = 50e6  # of tuning; shorter work is cheaper to redo than to save


class Checkpoint(Protocol):
    def parsed(self, parse: Callable[[bytes], Any]) -> Any: ...

    def write(self, content: bytes) -> None: ...


@dataclass(frozen=True)
class TrainingSet:
    """A network, and the rows to teach it."""

    network: nn.Module
    log_odds: Callable[[list[Positions]], Tensor]  # of some groups of training rows, in their order
    lengths: NDArray[np.int64]
    labels: Labels
    validation: tuple[Callable[[], NDArray[Any]], Labels] | None  # scoring, and the right answers
    faster: frozenset[str] = frozenset()  # new layers, which learn at 20 times the rate
    streams: int = 1  # 2 runs a step's halves side by side; their sum is the same in either order
    notes: tuple[str, ...] = ()  # for the cell's line in the table


def parse_weights(content: bytes) -> Weights:
    try:
        return safetensors.torch.load(content)
    except safetensors.SafetensorError as error:
        raise ValueError(str(error)) from None


def losses(log_odds: Tensor, labels: Tensor, schedule: Schedule) -> Tensor:
    wrong = nn.functional.binary_cross_entropy_with_logits(log_odds, labels, reduction="none")
    if schedule.loss == "focal":
        doubt = nn.functional.logsigmoid(log_odds * (1 - 2 * labels))
        return wrong * (schedule.focal_gamma * doubt).exp()
    return wrong


class Tuner:
    """An epoch depends only on the seed, its number and the checkpoint before it."""

    def __init__(self, lesson: TrainingSet, schedule: Schedule, dtype: str, seed: int) -> None:
        self.lesson, self.schedule, self.seed = lesson, schedule, seed
        self.epochs, self.steps = schedule.extent(lesson.labels, bool(lesson.validation))
        self.trained = {n: p for n, p in lesson.network.named_parameters() if p.requires_grad}
        device = next(iter(self.trained.values())).device
        # accelerate keeps one precision for the process, and a run may compare several.
        AcceleratorState._reset_state(reset_partial_state=True)
        self.accelerator = Accelerator(
            mixed_precision=_PRECISION[dtype],
            cpu=device.type == "cpu",
            device_placement=False,
            kwargs_handlers=[GradScalerKwargs(init_scale=_FIRST_LOSS_SCALE)],
        )
        groups = [
            {
                "params": [parameter],
                "peak": schedule.learning_rate * (20 if name in lesson.faster else 1),
                "weight_decay": schedule.weight_decay * (parameter.ndim > 1),
            }
            for name, parameter in self.trained.items()
        ]
        self.optimizer = self.accelerator.prepare(torch.optim.AdamW(groups, fused=True))
        self.best: Weights = {}
        self.history: list[float] = []  # each finished epoch's validation figure
        self.earlier_seconds, self._began = 0.0, time.perf_counter()

    def run(self, checkpoint: Checkpoint, report: Callable[[str], None]) -> Weights:
        """The trained weights of the best epoch, or without validation rows, of the last."""
        keep_freed_memory()
        if saved := checkpoint.parsed(parse_weights):
            self._restore(saved)
        del saved
        size = 16 * sum(parameter.numel() for parameter in self.trained.values())
        saved_at = time.monotonic()
        while not self._finished():
            self._epoch(len(self.history), report)
            self.history.append(self._judge())
            if self.best_epoch == len(self.history) and (
                self.lesson.validation or self._finished()
            ):
                self.best = {n: p.detach().to("cpu", copy=True) for n, p in self.trained.items()}
            due = time.monotonic() - saved_at > size / _CHECKPOINT_BYTES_A_SECOND
            if not self._finished() and (due or self.lesson.validation):
                checkpoint.write(safetensors.torch.save(self._state()))
                saved_at = time.monotonic()
        return self.best

    @property
    def seconds(self) -> float:
        return self.earlier_seconds + time.perf_counter() - self._began

    @property
    def best_epoch(self) -> int:
        """Counted from 1. Among equals, the latest."""
        return len(self.history) - int(np.argmax(self.history[::-1]))

    def _finished(self) -> bool:
        done = len(self.history)
        return done == self.epochs or bool(
            done and done - self.best_epoch >= self.schedule.patience
        )

    def _epoch(self, epoch: int, report: Callable[[str], None]) -> None:
        lesson, random = self.lesson, np.random.default_rng([self.seed, epoch])
        torch.manual_seed(int(random.integers(2**31)))
        lesson.network.train()
        rows = self.schedule.draw(lesson.labels, random)
        # Both classes weigh the same, so the score is a likelihood ratio.
        weights = len(rows) / 2 / np.bincount(lesson.labels[rows]) / self.schedule.batch_size

        def learn(groups: list[Positions]) -> float:
            labels = lesson.labels[np.concatenate(groups)]
            with self.accelerator.autocast():
                log_odds = lesson.log_odds(groups)
            truth, weight = torch.tensor(
                np.array([labels, weights[labels]], np.float32), device=log_odds.device
            )
            loss = (losses(log_odds.float(), truth, self.schedule) * weight).sum()
            self.accelerator.backward(loss)
            return float(loss.item())

        total = self.epochs * self.steps
        warm = max(1, round(_WARM_UP * total))
        for step, groups in enumerate(
            self.schedule.steps(rows, lesson.lengths, random), epoch * self.steps
        ):
            for group in self.optimizer.param_groups:
                share = min((step + 1) / warm, (total - step) / (total - warm + 1))
                group["lr"] = group["peak"] * share
            parts = [[group] for group in groups] if lesson.streams > 1 else [groups]
            if not np.isfinite(sum(run_in_streams(learn, parts, lesson.streams))):
                raise CellError("The loss is not a number. Lower the learning_rate.")
            self.accelerator.clip_grad_norm_(self.trained.values(), 1.0)
            self.optimizer.step()
            self.optimizer.zero_grad()
            report(f"tuning, epoch {epoch + 1} of {self.epochs}, step {step + 1} of {total}")

    def _judge(self) -> float:
        if not self.lesson.validation or self.epochs == 1:
            return 0.0
        self.lesson.network.eval()
        score, labels = self.lesson.validation
        with self.accelerator.autocast():
            scores = score()
        if self.schedule.stop_on == "f2":
            return float(fbeta_score(labels, scores > 0, beta=2))
        return float(average_precision_score(labels, scores))

    def _state(self) -> Weights:
        state = {"history": torch.tensor(self.history, dtype=torch.float64)}
        state["seconds"] = torch.tensor(self.seconds)
        if scaler := self.accelerator.scaler:
            scaling = scaler.state_dict()
            state["loss_scale"] = torch.tensor([scaling["scale"], scaling["_growth_tracker"]])
        state |= {f"best/{name}": weight for name, weight in self.best.items()}
        for name, parameter in self.trained.items():
            parts = {"weight": parameter.detach(), **self.optimizer.state[parameter]}
            state |= {f"{part}/{name}": value.cpu() for part, value in parts.items()}
        return state

    def _restore(self, state: Weights) -> None:
        self.history = state.pop("history").tolist()
        self.earlier_seconds = state.pop("seconds").item()
        scaling = state.pop("loss_scale", None)
        if (scaler := self.accelerator.scaler) and scaling is not None:
            scale, steps = scaling.tolist()
            scaler.load_state_dict(
                scaler.state_dict() | {"scale": scale, "_growth_tracker": int(steps)}
            )
        for key, value in state.items():
            part, _, name = key.partition("/")
            if part == "best":
                self.best[name] = value
            elif part == "weight":
                self.trained[name].data.copy_(value)
            else:
                parameter = self.trained[name]
                self.optimizer.state[parameter][part] = value.to(parameter.device, copy=True)
