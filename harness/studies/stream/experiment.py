"""Setting up a stream's methods, and gathering what they did."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from harness.config.choices import StreamMode
from harness.config.studies import StreamOptions
from harness.data.split import Subset
from harness.errors import CellError, InputError
from harness.methods.configure import reward_settings, score_columns
from harness.methods.runtime import Runtime
from harness.progress import ProgressBar, logger
from harness.running.dataset import Dataset
from harness.running.folder import writing
from harness.running.grid import Cell, expand
from harness.running.job import as_harness_error, make_job
from harness.running.keys import cell_record
from harness.running.runner import log_dataset
from harness.running.sampling import CellRows
from harness.running.tasks import resolve_task
from harness.running.unused import refuse, refuse_unused
from harness.studies.stream.player import Player
from harness.studies.stream.replay import Replay, replay
from harness.studies.stream.scenario import Stream

_KEYS = ["policy", "mode", "seed"]


@dataclass(frozen=True)
class Replayed:
    outcomes: pd.DataFrame  # Weighted counts and the reward, by policy, mode, seed and period.
    synthetic: pd.DataFrame  # Every synthetic row, with the policy's decision.
    notes: dict[str, list[str]]  # By policy.
    failed: dict[str, str]
    basis: str
    drift_begins: int | None  # A period, counted from 1.
    alarm_weight: float  # How many rows a legitimate one stands for if they are a sample, or 0.
    out: Path


def run_stream(options: StreamOptions) -> Replayed:
    options = _checked(options)
    cells = expand(options)
    dataset = Dataset(options, "single")
    log_dataset(dataset)
    test = min((CellRows(dataset, cell).test_sample() for cell in cells), key=len)
    streams = [Stream(dataset, test, options, seed) for seed in range(options.seeds)]
    _warn_of_small_budget(streams[0])
    cells = [cell for cell in cells if not cell_record(dataset, cell).problem]
    cells = [cell for cell in cells if _modes(cell, options)]
    if not cells:
        raise InputError(
            "No method can run that way. Only agents and bandits learn online, and only llm takes"
            " 0 shots."
        )

    replays: dict[tuple[str, StreamMode, int], Replay] = {}
    notes: dict[str, list[str]] = {}
    failed: dict[str, str] = {}
    replay_count = sum(len(_modes(cell, options)) for cell in cells)
    with writing(dataset), ProgressBar(replay_count) as progress, Runtime(progress) as runtime:
        for cell in cells:
            name = _name(cell, options)
            stream = streams[cell.seed]
            progress.begin(f"{name}, seed {cell.seed}")
            try:
                pipeline = make_job(dataset, cell).with_runtime(runtime).fit()
                notes[name] = list(dict.fromkeys(notes.get(name, []) + pipeline.record.notes))
                for mode in _modes(cell, options):
                    player = Player(pipeline, mode, stream.rewards)
                    replays[name, mode, cell.seed] = replay(stream, player)
                    progress.advance(1)
            except Exception as error:  # Whatever a library raises, the other methods go on.
                if not isinstance(failure := as_harness_error(error), CellError):
                    raise
                failed[name] = str(failure)
                logger.error(f"Failed: {name}: {failure}")

    complete = {key: result for key, result in replays.items() if key[0] not in failed}
    if not complete:
        raise CellError(f"No policy could run: {next(iter(failed.values()))}")
    outcomes, synthetic = (
        pd.concat(parts, keys=list(complete), names=_KEYS).reset_index(_KEYS).reset_index(drop=True)
        for parts in zip(*complete.values(), strict=True)
    )
    stream = streams[0]
    is_sampled = dataset.record.is_sampled(len(test.legitimate))
    return Replayed(
        outcomes=outcomes,
        synthetic=synthetic,
        notes=notes,
        failed=failed,
        basis="; ".join(_describe(test, stream)) + ".",
        drift_begins=None if options.drift == "none" else stream.drift_begins + 1,
        alarm_weight=float(stream.weights[0]) if is_sampled else 0.0,
        out=dataset.store.folder / "stream",
    )


def _modes(cell: Cell, options: StreamOptions) -> list[StreamMode]:
    method = cell.method
    if method.is_baseline:
        return ["frozen"]
    is_possible: dict[StreamMode, bool] = {
        "frozen": True,
        "refit": method.can_refit,
        "online": method.learns_from_rewards,
    }
    return [mode for mode in is_possible if is_possible[mode] and mode in options.mode]


def _checked(options: StreamOptions) -> StreamOptions:
    """Refuse what a stream cannot do, and fill in its split and its policies' rewards."""
    refuse(options.without_effect(), options.model_fields_set)
    if not resolve_task(options).time:
        raise InputError("A stream replays rows in time order. Name the time column with --time.")
    if options.split not in (None, "time"):
        raise InputError("A stream's policies learn from the past only. Leave out --split.")
    refuse_unused(options)
    if score_columns(options.method) and (options.drift != "none" or options.inject):
        raise InputError("Synthetic rows have no stored score. Leave out column:, or the drift.")
    if not options.review_cost and any(name.endswith(".review_cost") for name in options.set):
        raise InputError("A stream pays every policy alike. Use --review-cost in place of --set.")
    settings = options.set | reward_settings(options.method, options.review_cost)
    return options.model_copy(update={"split": "time", "set": settings})


def _warn_of_small_budget(stream: Stream) -> None:
    budget = stream.settings.budget
    rows_per_period = float(stream.dataset.record.weights((1, 1)).sum()) / stream.periods
    if budget and budget.reviews(rows_per_period) < stream.weights.max():
        logger.warning(f"A budget of {budget} is less than one test row stands for in a period.")


def _name(cell: Cell, options: StreamOptions) -> str:
    method = cell.method
    parts = [method.name, method.template]
    if len(options.model or ()) > 1 or len(options.encoder or ()) > 1:
        parts.append(method.model)
    parts += [setting for setting in cell.variant.split() if not setting.startswith("review_cost=")]
    if cell.shots != "all":
        parts.append(f"{cell.shots} shots")
    return " ".join(filter(None, parts))


def _describe(test: Subset, stream: Stream) -> Iterator[str]:
    settings = stream.settings
    totals = stream.weights * (len(test.legitimate), len(test.fraud))
    yield (
        f"{stream.dataset.task.name}: {len(test):,} test rows ({len(test.fraud):,} frauds) at a"
        f" fraud rate of {100 * totals[1] / totals.sum():.3g}%, in {stream.periods} periods"
    )
    if settings.drift != "none":
        yield f"SYNTHETIC frauds from period {stream.drift_begins + 1} ({settings.drift} drift)"
    if settings.inject:
        yield f"{settings.inject:,} more SYNTHETIC frauds in each period"
    if settings.delay:
        yield f"labels come {settings.delay} periods late"
    if settings.labels == "flagged":
        yield "labels for flagged rows only"
    if settings.budget:
        yield f"at most {settings.budget} reviewed in a period"
    if settings.review_cost:
        yield f"reward in money, at {settings.review_cost:g} a review"
