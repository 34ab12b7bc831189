"""A table's lines on the test rows that they share, ready to be measured and compared."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import Field

from harness.data.task import Share
from harness.files import Strict
from harness.metrics.catalogue import COSTS, NEED_CALIBRATION, Measurer, Terms
from harness.metrics.intervals import Estimate, over_seeds
from harness.metrics.paired import Difference, difference
from harness.metrics.sample import ByClass, Sample
from harness.report.lines import Line, Sizes, StoredCell

SEPARATOR = "; "


class Operating(Strict):
    budget: Share = 0.01
    review_cost: float | None = Field(default=None, ge=0)


def shared_sizes(lines: list[Line]) -> tuple[Sizes, str]:
    """Of one task's lines, and a description of those rows."""
    cells, test = [cell for line in lines for cell in line.cells.values()], lines[0].test
    sizes = [cell.entry.test_rows for cell in [c for c in cells if c.finished] or cells]
    shared = min(size[0] for size in sizes), min(size[1] for size in sizes)
    rows = f"{sum(shared):,} test rows ({shared[1]:,} frauds)"
    if shared != test.record.test_rows:
        rows = f"{rows} of {sum(test.record.test_rows):,}"
    sharing = " that all lines share" if len(set(sizes)) > 1 else ""
    folds = f" in {len(test.record.rates)} folds" * bool(test.record.fold_rates)
    split = f"{test.record.split} split{folds}"
    basis = f"at a fraud rate of {100 * test.rate:.3g}%, on {rows}{sharing}, {split}"
    return shared, joined(basis, *test.record.leaks)


@dataclass
class Measured:
    line: Line
    shared: Sizes
    operating: Operating

    @cached_property
    def finished(self) -> dict[int, StoredCell]:
        return {seed: cell for seed, cell in sorted(self.line.cells.items()) if cell.finished}

    @cached_property
    def sample(self) -> Sample:
        def by_class(name: str) -> ByClass:
            return ByClass(*np.hsplit(self._columns[name], [self.shared[0]]))

        test, decides = self.line.test, self._cells[0].fit.decides
        return Sample(
            by_class("score"),
            by_class("decision"),
            test.rate,
            test.record.is_sampled(self.shared[0]),
            None if decides else by_class("probability"),
        )

    def estimate(self, metric: str) -> Estimate:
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

    def less(self, other: "Measured", metric: str, estimates: list[Estimate]) -> Difference | None:
        """On the seeds that both have. `estimates` are those of the two whole lines."""
        if not (seeds := self.finished.keys() & other.finished.keys()):
            return None
        first, second = (
            whole if len(seeds) == len(own.finished) else own._on_seeds(seeds)(metric)
            for own, whole in zip((self, other), estimates, strict=True)
        )
        return difference(first, second) if first.status == second.status == "ok" else None

    def _on_seeds(self, seeds: set[int]) -> Measurer:
        places = [at for at, seed in enumerate(self.finished) if seed in seeds]
        return Measurer(self.sample.of_seeds(places), self._measurer.terms)

    @property
    def _cells(self) -> list[StoredCell]:
        return list(self.finished.values())

    @cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        frames = [cell.scores(self.shared) for cell in self._cells]
        return {str(name): np.stack([frame[name] for frame in frames]) for name in frames[0]}

    @cached_property
    def _measurer(self) -> Measurer:
        test, asked = self.line.test, self.operating
        cost = test.record.review_cost if asked.review_cost is None else asked.review_cost
        amounts = None if test.amounts is None else test.amounts[: self.shared[1]]
        return Measurer(self.sample, Terms(test.record.rewards, asked.budget, cost, amounts))

    @property
    def _why_left_out(self) -> str:
        left_out = [cell.entry for cell in self.line.cells.values() if not cell.finished]
        return left_out[0].note or "not finished, so run its command again"

    @cached_property
    def _notes(self) -> list[str]:
        names, seeds, scores = self.line.names, len(self.finished), self._columns["score"]
        notes = [note for cell in self._cells for note in cell.fit.notes]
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
            and ":" not in names["method"]  # a tree has few scores whatever it reads
            and (fewest := min(len(np.unique(own)) for own in scores)) < sum(self.shared) / 2
        ):
            notes.append(
                f"only {fewest} distinct scores, from equal prompts or a half-precision head"
            )
        if seeds == 1 and names["shots"] != 0:
            notes.append("one seed, so the interval covers test rows only")
        return notes


def joined(*notes: str) -> str:
    return SEPARATOR.join(dict.fromkeys(filter(None, notes)))
