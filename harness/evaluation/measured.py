"""A table's lines, each measured on its own test rows, and compared on those that two share."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from harness.config.results import ReviewOptions
from harness.evaluation.catalogue import COSTS, NEED_CALIBRATION, Measurer, Terms
from harness.evaluation.intervals import Estimate, over_seeds
from harness.evaluation.paired import Difference, difference
from harness.evaluation.result_rows import ResultRow, Sizes, StoredCell
from harness.evaluation.sample import ByClass, Sample
from harness.methods.graph.links import SAMPLED

SEPARATOR = "; "


def basis_of(line: ResultRow) -> str:
    """The rows behind a line's figures, and what to beware of in them."""
    test, sizes = line.test, line.sizes
    rows = rows_words(sizes)
    if sizes != test.record.test_rows:
        rows += f" of {sum(test.record.test_rows):,}"
    split = f"{test.record.split} split"
    if test.record.fold_rates:
        split += f" in {len(test.record.rates)} folds"
    basis = f"at a fraud rate of {100 * test.rate:.3g}%, on {rows}, {split}"
    return joined(basis, *test.record.leaks, *test.record.notes)


def rows_words(sizes: Sizes) -> str:
    return f"{sum(sizes):,} test rows ({sizes[1]:,} frauds)"


@dataclass
class Measured:
    line: ResultRow
    sizes: Sizes  # of the test rows that it is measured on
    operating: ReviewOptions
    _estimates: dict[str, Estimate] = field(default_factory=dict, init=False)
    _on_fewer: dict[Sizes, "Measured"] = field(default_factory=dict, init=False)

    @cached_property
    def finished(self) -> dict[int, StoredCell]:
        return {seed: cell for seed, cell in sorted(self.line.cells.items()) if cell.finished}

    @cached_property
    def sample(self) -> Sample:
        def by_class(name: str) -> ByClass:
            return ByClass(*np.hsplit(self._columns[name], [self.sizes[0]]))

        test, decides = self.line.test, self._cells[0].fit.decides
        return Sample(
            by_class("score"),
            by_class("decision"),
            test.rate,
            test.record.is_sampled(self.sizes[0]),
            None if decides else by_class("probability"),
            test.detail("group", self.sizes),
            self._overlapping_folds,
        )

    @property
    def _overlapping_folds(self) -> int:
        """By time, a fold learns from earlier rows only. A column of scores learns nothing."""
        cell = self._cells[0]
        learns_from_all = cell.entry.shots == "all" and not cell.fit.own_scale
        if not learns_from_all or self.line.test.record.split == "time":
            return 0
        return len(cell.entry.folds)

    def estimate(self, metric: str) -> Estimate:
        if metric not in self._estimates:
            self._estimates.clear()  # it holds arrays as long as the test rows
            self._estimates[metric] = self._estimate(metric)
        return self._estimates[metric]

    def _estimate(self, metric: str) -> Estimate:
        if not self.finished:
            status = next(iter(self.line.cells.values())).entry.problem or "unfinished"
            return Estimate(None, None, None, status, self._why_left_out)
        if metric in COSTS:
            means = self._columns[COSTS[metric]].mean(1, dtype=np.float64)
            estimate = over_seeds(means, means, means, (0, np.inf))
        else:
            estimate = self._measurer(metric)
        if estimate.status == "not applicable":
            return estimate
        fit = self._cells[0].fit
        rough = "uncalibrated" * (
            metric in NEED_CALIBRATION and not (fit.calibrated or fit.decides)
        )
        return estimate._replace(note=joined(*self._notes, estimate.note, rough))

    def less(self, other: "Measured", metric: str) -> Difference | None:
        """On the rows and seeds that both have. None if those support no figure."""
        if not (seeds := self.finished.keys() & other.finished.keys()):
            return None
        shared = min(self.sizes, other.sizes, key=sum)  # a larger sample holds a smaller one
        first, second = (
            own.estimate(metric)
            if len(seeds) == len(own.finished)
            else own._on_seeds(seeds)(metric)
            for own in (self._on_rows(shared), other._on_rows(shared))
        )
        return difference(first, second) if first.status == second.status == "ok" else None

    def _on_rows(self, sizes: Sizes) -> "Measured":
        if sizes == self.sizes:
            return self
        return self._on_fewer.setdefault(sizes, Measured(self.line, sizes, self.operating))

    def _on_seeds(self, seeds: set[int]) -> Measurer:
        places = [at for at, seed in enumerate(self.finished) if seed in seeds]
        return Measurer(self.sample.of_seeds(places), self._measurer.terms)

    @property
    def _cells(self) -> list[StoredCell]:
        return list(self.finished.values())

    @cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        frames = [cell.scores(self.sizes) for cell in self._cells]
        return {str(name): np.stack([frame[name] for frame in frames]) for name in frames[0]}

    @cached_property
    def _measurer(self) -> Measurer:
        test, asked = self.line.test, self.operating
        cost = test.record.review_cost if asked.review_cost is None else asked.review_cost
        budget = asked.budget.share(sum(test.record.test_rows)) if asked.budget else None
        amounts = test.detail("amount", self.sizes)
        return Measurer(self.sample, Terms(test.record.rewards, budget, cost, amounts))

    @property
    def _why_left_out(self) -> str:
        left_out = [cell.entry for cell in self.line.cells.values() if not cell.finished]
        return left_out[0].note or "not finished, so run its command again"

    @cached_property
    def _notes(self) -> list[str]:
        names, seeds, scores = self.line.names, len(self.finished), self._columns["score"]
        notes = [note for cell in self._cells for note in cell.fit.notes if note != SAMPLED]
        notes += self._cautions()
        if left_out := len(self.line.cells) - seeds:
            notes.append(f"{left_out} of {left_out + seeds} seeds left out: {self._why_left_out}")
        if constant := int((np.ptp(scores, axis=1) == 0).sum()):
            notes.append(f"constant score in {constant} of {seeds} seeds")
        elif self._cells[0].fit.decides:
            decisions = self._columns["decision"]
            if idle := int((decisions.all(1) | ~decisions.any(1)).sum()):
                notes.append(f"takes one action for every row in {idle} of {seeds} seeds")
        elif (
            names["model"]
            and self.line.method.learner_reads_text  # a tree has few scores whatever it reads
            and (fewest := min(len(np.unique(own)) for own in scores)) < sum(self.sizes) / 2
        ):
            notes.append(
                f"only {fewest} distinct scores, from equal prompts or a half-precision head"
            )
        if seeds == 1 and names["shots"] != 0:
            notes.append("one seed, so the interval covers test rows only")
        return notes

    def _cautions(self) -> Iterator[str]:
        """These follow the task's present terms, which may have changed since it was scored."""
        record, entry = self.line.test.record, self._cells[0].entry
        if record.class_weights != (1, 1) and self.line.method.uses_graph:
            yield SAMPLED
        if entry.withheld is not None and not self.line.method.score_column:
            for key in record.scores:
                if key not in entry.withheld and key in record.features:
                    yield f"'{key}' is one of its features"


def joined(*notes: str) -> str:
    return SEPARATOR.join(dict.fromkeys(filter(None, notes)))
