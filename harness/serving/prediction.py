"""Scoring a file of any length with a saved model, a part at a time."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ConfigDict, Field, InstanceOf

from harness.config.budget import BudgetOption
from harness.config.choices import DateOrder, DecimalMark
from harness.data.columns import ColumnReader
from harness.data.entities import growing_names
from harness.data.history import Floats
from harness.data.profile import DriftCheck
from harness.data.table import Rows, read_scores
from harness.data.task import TextEncoding
from harness.engines.backends import Engines, check_options_are_used
from harness.files import Strict
from harness.methods.chain import Views
from harness.methods.decisions import decide, probabilities
from harness.methods.registry import LEARNERS
from harness.methods.step import Context, all_scores
from harness.methods.text.view import TextView
from harness.process import IsolatedProcess
from harness.progress import ProgressBar, say
from harness.prompts.masking import Mask
from harness.running.experiment import EngineOptions, Name, Several
from harness.running.unused import refuse
from harness.serving.account_history import AccountHistory
from harness.serving.budget import within_budget
from harness.serving.event_log import EventLog
from harness.serving.folder import SavedModel
from harness.serving.joining import Joined, Joiner
from harness.serving.manifest import StepManifest
from harness.serving.reading import NewRows
from harness.store.cache import MemoryCache
from harness.store.state import Files, unpack

Data = InstanceOf[pd.DataFrame] | Path
FIELDS = ("row", "score", "probability", "decision")
_SERVING = ("base_model", "backend", "url", "dtype", "engine")


class Asked(Strict):
    model_config = ConfigDict(protected_namespaces=())

    data: Data
    keep: Several[str] = Field(default_factory=list)
    budget: BudgetOption | None = None
    earlier: Several[Data] = Field(default_factory=list)
    allow_gap: bool = False
    remember: bool = True

    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    encoding: TextEncoding | None = None
    sheet: str | None = None

    base_model: Name | None = None
    backend: str | None = None
    url: str | None = None
    dtype: str | None = None
    engine: EngineOptions = Field(default_factory=dict)


class Predictor:
    """It remembers the rows that it has scored, so that one call a row equals one batch."""

    def __init__(self, saved: SavedModel) -> None:
        self.saved = saved
        self._memory: AccountHistory | None = None

    def predictions(self, asked: Asked) -> Iterator[pd.DataFrame]:
        """A line for every row, in order."""
        self._refuse_unused(asked)
        parts = self._parts(asked)
        return parts if asked.budget is None else within_budget(parts, asked.budget)

    def _refuse_unused(self, asked: Asked) -> None:
        card = self.saved.card
        unused: dict[str, str] = {}
        if not card.reads_text:
            unused |= dict.fromkeys(_SERVING, "this model has no language model")
        if not card.has_past:
            unused |= dict.fromkeys(("earlier", "allow_gap"), "this model uses no earlier rows")
        refuse(unused.items(), [name for name in unused if getattr(asked, name)])

    def _parts(self, asked: Asked) -> Iterator[pd.DataFrame]:
        card = self.saved.card
        reading = asked.model_dump(include={"decimal", "dates", "encoding", "sheet"})
        new_rows = NewRows(card, card.task.model_copy(update=reading))
        joined = None
        if card.has_past:
            joiner = Joiner(new_rows, asked.allow_gap, asked.remember)
            joined = joiner.join(
                self._memory or self._stored_memory(), [*asked.earlier, asked.data]
            )
        yield from _Call(self.saved, asked, new_rows, joined).parts()
        if joined and joined.memory:  # only now, so that a call that failed leaves no trace
            self._memory = joined.memory

    def _stored_memory(self) -> AccountHistory:
        with self.saved.reading("past"):
            kept = unpack(self.saved.parts["past"])
        events, columns = kept["events"], kept["columns"]
        return AccountHistory(
            EventLog(events, events[[]] if columns is None else columns), len(events)
        )


class _Scorer:
    """A restored learner, in whichever process it has to live."""

    def __init__(
        self, card: StepManifest, files: Files, context: Context, serving: dict[str, Any]
    ) -> None:
        self.learner = card.restored(files, context, serving)

    def scores(self, rows: Rows, context: Context) -> Floats:
        return all_scores(self.learner, rows, context)


class _Call:
    def __init__(
        self, saved: SavedModel, asked: Asked, new_rows: NewRows, joined: Joined | None
    ) -> None:
        self.saved = saved
        self.card = saved.card
        self.asked = asked
        self.new_rows = new_rows
        self.task = new_rows.task
        self.joined = joined
        self.comparison = DriftCheck(self.card.profiles, growing_names(self.task))

    def parts(self) -> Iterator[pd.DataFrame]:
        card = self.card
        readers = self.new_rows.readers(self.asked.data, self.asked.keep)
        first = next(readers)  # a file that lacks a column is refused before a model loads
        with (
            closing(Engines()) as engines,
            closing(IsolatedProcess("tree")) as trees,
            ProgressBar(1) as meter,
        ):
            meter.begin(card.method)
            context = Context(
                self.task,
                card.seed,
                card.base_rate,
                None,
                pd.DataFrame(),
                engines,
                MemoryCache(),
                history=self.joined.history if self.joined else None,
            )
            score = self._restored(context, trees)
            for reader in chain([first], readers):
                scores = np.empty(0)
                if len(reader.frame):
                    meter.report(f"{reader.frame.index[0]:,} rows scored")
                    scores = score(*self._rows(reader))
                self.new_rows.notes |= reader.notes
                yield self._lines(reader, scores)
        for note in (*self.new_rows.notes, *self.comparison.notes()):
            say(note)

    def _lines(self, reader: ColumnReader, scores: Floats) -> pd.DataFrame:
        card, data = self.card, self.asked.data
        found = (
            reader.frame.index.to_numpy(),
            scores,
            probabilities(scores, card.fit, card.base_rate),
            decide(scores, card.fit, card.base_rate, self.task.rewards).astype(int),
        )
        lines = pd.DataFrame(dict(zip(FIELDS, found, strict=True)), reader.frame.index)
        kept = reader.frame[list(dict.fromkeys(self.asked.keep))]
        lines = lines.join(kept.rename(columns={name: f"{name} (kept)" for name in FIELDS}))
        return lines.set_axis(data.index) if isinstance(data, pd.DataFrame) else lines

    def _restored(self, context: Context, trees: IsolatedProcess) -> Callable[[Rows, Mask], Floats]:
        serving = self.asked.model_dump(
            include={"backend", "url", "dtype", "engine"}, exclude_none=True
        )
        serving |= {"model": self.asked.base_model} if self.asked.base_model else {}
        if any(step.prompts_may_differ for step in self.card.steps):
            say(
                f"{self.saved.place} was fitted with its own template under another version's"
                " template rules, so its prompts and scores may have changed. Fit it again."
            )
        views, (own, *others) = [], self.card.steps
        for at, step in enumerate(others, 1):
            with self.saved.reading(f"step-{at}"):
                views.append(step.restored(self.saved.parts[f"step-{at}"], context, serving))
        with self.saved.reading("step-0"):
            apart, files = LEARNERS[own.name].apart, dict(self.saved.parts["step-0"])
            bare = replace(context, engines=Engines(), history=None)  # it can travel
            given = own, files, bare if apart else context, serving
            scorer = trees.host(_Scorer, *given) if apart else _Scorer(*given)

        specs = [view.reader.engine for view in views if isinstance(view, TextView)]
        if own.template:
            specs.append(scorer.learner.engine)
        check_options_are_used(self.asked.engine, specs)

        def score(rows: Rows, mask: Mask) -> Floats:
            see = partial(Views(views, mask).apply, context=context) if views else mask.apply
            scores: Floats = scorer.scores(see(rows), bare if apart else replace(context, see=see))
            return scores

        return score

    def _rows(self, reader: ColumnReader) -> tuple[Rows, Mask]:
        if self.task.scores:
            return read_scores(reader), Mask({}, {})
        places, joined = reader.frame.index, self.joined
        if joined and joined.history and len(joined.history.rows.columns):
            rows = joined.history.rows.iloc[joined.ids[places]]
        else:
            rows = self.new_rows.features(reader)
            if joined:
                rows = rows.set_axis(joined.ids[places]).join(joined.features.iloc[places])
        self.comparison.add(rows)
        if not self.card.reads_text:
            return rows, Mask({}, {})
        return rows, Mask(self.card.masked, Mask.of(rows, list(self.card.masked)).parts)
