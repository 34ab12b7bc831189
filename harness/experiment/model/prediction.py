"""Scoring a file of any length with a saved model, a part at a time."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import AfterValidator, ConfigDict, Field, InstanceOf

from harness.data.columns import ColumnReader
from harness.data.dates import Order
from harness.data.formats import frame_sheet, stream_file
from harness.data.history import Floats, History
from harness.data.numbers import Mark
from harness.data.profile import Comparison
from harness.data.table import Events, RowIds, Rows, read_features, read_scores
from harness.data.task import TextEncoding
from harness.engines.backends import Engines
from harness.experiment.job import all_scores
from harness.experiment.model.card import StepCard
from harness.experiment.model.folder import Saved
from harness.experiment.model.past import Past
from harness.experiment.progress import Meter, say
from harness.experiment.request import EngineOptions, Name, Several
from harness.files import Strict
from harness.methods.chain import Views
from harness.methods.registry import LEARNERS
from harness.methods.step import Context
from harness.metrics.decisions import decide, probabilities
from harness.process import Apart
from harness.prompts.masking import Mask
from harness.store.cache import Scratch
from harness.store.state import Files, unpack

Data = InstanceOf[pd.DataFrame] | Path
FIELDS = ("row", "score", "probability", "decision")


def _budget(given: str) -> str:
    share = re.fullmatch(r"(\d+(?:\.\d+)?)%", given)
    if not given.isdecimal() and not (share and float(share[1]) <= 100):
        raise ValueError("give a number of alerts, such as 200, or a share of the rows, such as 1%")
    return given


class Asked(Strict):
    model_config = ConfigDict(protected_namespaces=())

    data: Data
    keep: Several[str] = Field(default_factory=list)
    budget: Annotated[str, AfterValidator(_budget)] | None = None
    earlier: Several[Data] = Field(default_factory=list)
    decimal: Mark | None = None
    dates: Order | None = None
    encoding: TextEncoding | None = None
    sheet: str | None = None
    base_model: Name | None = None
    backend: str | None = None
    url: str | None = None
    dtype: str | None = None
    engine: EngineOptions = Field(default_factory=dict)


def predictions(saved: Saved, asked: Asked) -> Iterator[pd.DataFrame]:
    """A line for every row, in order."""
    parts = _Predictor(saved, asked).parts()
    if asked.budget is None:
        return parts
    return _within_budget(
        parts, asked.budget, saved.card.fit.slope < 0 and not saved.card.fit.decides
    )


class _Scorer:
    """A restored learner, in whichever process it has to live."""

    def __init__(
        self, card: StepCard, files: Files, context: Context, serving: dict[str, Any]
    ) -> None:
        self.learner = card.restored(files, context, serving)

    def scores(self, rows: Rows, context: Context) -> Floats:
        return all_scores(self.learner, rows, context)


@dataclass(frozen=True)
class _Before:
    """What the earlier rows add to the file's."""

    ids: RowIds  # of the file's rows, among all
    features: Rows
    history: History | None


class _Predictor:
    def __init__(self, saved: Saved, asked: Asked) -> None:
        self.saved, self.asked, self.card = saved, asked, saved.card
        reading = asked.model_dump(include={"decimal", "dates", "encoding", "sheet"})
        self.task = self.card.task.model_copy(update=reading)
        self.notes: dict[str, None] = {}
        self.comparison = Comparison(self.card.profiles)
        self.needed = [
            name
            for key, column in self.task.columns.items()
            for name in column.inputs(key)
            if not self.task.scores
        ] + self.task.scores
        if "past" in saved.parts:
            self.needed += filter(None, [self.task.time, self.task.amount, *self.task.entities])

    def parts(self) -> Iterator[pd.DataFrame]:
        card, readers = self.card, self._readers(self.asked.data, self.asked.keep)
        before = self._before() if "past" in self.saved.parts else None
        first = next(readers)  # a file that lacks a column is refused before a model loads
        with closing(Engines()) as engines, closing(Apart("tree")) as trees, Meter(1) as meter:
            meter.begin(card.method)
            history = before.history if before else None
            context = Context(
                self.task,
                card.seed,
                card.base_rate,
                None,
                pd.DataFrame(),
                engines,
                Scratch(),
                history=history,
            )
            score = self._restored(context, trees)
            for reader in chain([first], readers):
                rows, scores = reader.frame.index.to_numpy(), np.empty(0)
                if len(rows):
                    meter.report(f"{rows[0]:,} rows scored")
                    scores = score(*self._rows(reader, before))
                self.notes |= reader.notes
                found = (
                    rows,
                    scores,
                    probabilities(scores, card.fit, card.base_rate),
                    decide(scores, card.fit, card.base_rate, self.task.rewards).astype(int),
                )
                part = pd.DataFrame(dict(zip(FIELDS, found, strict=True)), reader.frame.index)
                kept = reader.frame[list(dict.fromkeys(self.asked.keep))]
                yield part.join(kept.rename(columns={name: f"{name} (kept)" for name in FIELDS}))
        for note in (*self.notes, *self.comparison.notes()):
            say(note)

    def _restored(self, context: Context, trees: Apart) -> Callable[[Rows, Mask], Floats]:
        serving = self.asked.model_dump(
            include={"backend", "url", "dtype", "engine"}, exclude_none=True
        )
        serving |= {"model": self.asked.base_model} if self.asked.base_model else {}
        views, (own, *others) = [], self.card.steps
        for at, step in enumerate(others, 1):
            with self.saved.reading(f"step-{at}"):
                views.append(step.restored(self.saved.parts[f"step-{at}"], context, serving))
        with self.saved.reading("step-0"):
            apart, files = LEARNERS[own.name].apart, dict(self.saved.parts["step-0"])
            bare = replace(context, engines=Engines(), history=None)  # it can travel
            given = own, files, bare if apart else context, serving
            scorer = trees.host(_Scorer, *given) if apart else _Scorer(*given)

        def score(rows: Rows, mask: Mask) -> Floats:
            see = partial(Views(views, mask).apply, context=context) if views else mask.apply
            scores: Floats = scorer.scores(see(rows), bare if apart else replace(context, see=see))
            return scores

        return score

    def _rows(self, reader: ColumnReader, before: _Before | None) -> tuple[Rows, Mask]:
        if self.task.scores:
            return read_scores(reader), Mask({}, {})
        places = reader.frame.index
        if before and before.history and len(before.history.rows.columns):
            rows = before.history.rows.iloc[before.ids[places]]
        else:
            rows = self._features(reader)
            if before:
                rows = rows.set_axis(before.ids[places]).join(before.features.iloc[places])
        self.comparison.add(rows)
        if not any(step.template for step in self.card.steps):
            return rows, Mask({}, {})
        return rows, Mask(self.card.masked, Mask.of(rows, list(self.card.masked)).parts)

    def _features(self, reader: ColumnReader) -> Rows:
        return self.comparison.respelled(read_features(reader, self.task.columns))

    def _before(self) -> _Before:
        """The files are read once for their accounts and times, since they may be in any order."""
        with self.saved.reading("past"):
            kept = unpack(self.saved.parts["past"])
        has_graph = kept["columns"] is not None
        past = Past(kept["events"], kept["columns"] if has_graph else kept["events"][[]])
        del kept["events"]  # a longer past replaces it
        for data in (*self.asked.earlier, self.asked.data):
            parts = (
                Past.of(Events(reader), self._features(reader) if has_graph else reader.frame[[]])
                for reader in self._readers(data, [])
            )
            past, ids = past.extended(Past.joined(list(parts)))
            pa.default_memory_pool().release_unused()
        # A graph's history holds these features already.
        features = pd.DataFrame() if has_graph else past.features(self.task, ids)
        return _Before(ids, features, past.history(self.task) if kept["whole"] else None)

    def _readers(self, data: pd.DataFrame | Path, keep: list[str]) -> Iterator[ColumnReader]:
        habits: dict[str, Any] = {}
        if isinstance(data, pd.DataFrame):
            sheets: Any = [frame_sheet(data, "the DataFrame")]
        else:
            sheets = stream_file(data, self.task, self.needed)
        for sheet in sheets:
            sheet.require(self.needed, "The model was fitted with it.")
            sheet.require(keep, "Check --keep.")
            self.notes |= dict.fromkeys(sheet.notes)
            yield ColumnReader(sheet, self.task, habits, self.card.habits, dict(self.card.clocks))


def _within_budget(
    parts: Iterator[pd.DataFrame], budget: str, reverse: bool
) -> Iterator[pd.DataFrame]:
    """The likeliest rows are flagged, the earlier of equals first. Lines wait on disk."""
    with tempfile.TemporaryDirectory() as folder:
        scores = []
        for at, part in enumerate(parts):
            part.to_pickle(Path(folder, str(at)))
            scores.append(part["score"].to_numpy())
        order = np.argsort(np.concatenate(scores) * (1 if reverse else -1), kind="stable")
        count = int(budget) if budget.isdecimal() else int(len(order) * Fraction(budget[:-1]) / 100)
        flagged = np.zeros(len(order), int)
        flagged[order[:count]] = 1
        for at in range(len(scores)):
            part = pd.read_pickle(Path(folder, str(at)))
            yield part.assign(decision=flagged[part["row"]])
