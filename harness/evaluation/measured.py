"""Measuring a result on its test rows, and comparing two results on the rows that they share."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from harness.config.results import ReviewOptions
from harness.evaluation.catalogue import COSTS, NEED_CALIBRATION, MetricCalculator, MetricSettings
from harness.evaluation.intervals import Estimate, mean_over_seeds
from harness.evaluation.paired import Difference, difference
from harness.evaluation.result_rows import ResultRow, Sizes
from harness.evaluation.sample import ByClass, Sample
from harness.methods.graph.links import DOWNSAMPLED_NOTE, EARLIER_DOWNSAMPLED_NOTE

NOTE_SEPARATOR = "; "


def describe_basis(result: ResultRow) -> str:
    """Describe a result's basis: its fraud rate, test rows and split, and any data warnings."""
    task = result.test.record
    rows = describe_sizes(result.sizes)
    if result.sizes != task.test_rows:
        rows += f" of {sum(task.test_rows):,}"
    split = f"{task.split} split"
    if task.fold_rates:
        split += f" in {len(task.rates)} folds"
    basis = f"at a fraud rate of {100 * result.test.fraud_rate:.3g}%, on {rows}, with a {split}"
    return join_notes(basis, *task.leaks, *task.notes)


def describe_sizes(sizes: Sizes) -> str:
    return f"{sum(sizes):,} test rows ({sizes[1]:,} frauds)"


def join_notes(*notes: str) -> str:
    """Join the notes that are not empty, without repeats."""
    return NOTE_SEPARATOR.join(dict.fromkeys(filter(None, notes)))


@dataclass
class Measurement:
    """A result row on a sample of its test rows. Scores are read when a metric first needs them."""

    result: ResultRow
    sizes: Sizes
    review: ReviewOptions
    _estimates: dict[str, Estimate] = field(default_factory=dict, init=False)
    _subsamples: dict[Sizes, Measurement] = field(default_factory=dict, init=False)

    @cached_property
    def sample(self) -> Sample:
        def by_class(name: str) -> ByClass:
            return ByClass(*np.hsplit(self._columns[name], [self.sizes[0]]))

        test = self.result.test
        decides = self.result.first_finished.fit.decides
        return Sample(
            scores=by_class("score"),
            flagged=by_class("decision"),
            fraud_rate=test.fraud_rate,
            legitimate_sampled=test.record.is_sampled(self.sizes[0]),
            probabilities=None if decides else by_class("probability"),
            groups=test.detail("group", self.sizes),
            overlapping_folds=self._overlapping_folds,
        )

    @property
    def _overlapping_folds(self) -> int:
        """The number of folds that train on each other's test rows.

        Folds of a time split train on earlier rows only, and a score column is not trained at all.
        """
        cell = self.result.first_finished
        trains_on_all_rows = cell.record.shots == "all" and not cell.fit.own_scale
        if not trains_on_all_rows or self.result.test.record.split == "time":
            return 0
        return len(cell.record.folds)

    def estimate(self, metric: str) -> Estimate:
        if metric not in self._estimates:
            self._estimates.clear()  # Only one is kept, as it holds arrays over all test rows.
            self._estimates[metric] = self._estimate(metric)
        return self._estimates[metric]

    def _estimate(self, metric: str) -> Estimate:
        if not self.result.finished:
            status = next(iter(self.result.cells.values())).record.problem or "unfinished"
            return Estimate(None, None, None, status, self._why_unfinished)
        if metric in COSTS:
            means = self._columns[COSTS[metric]].mean(1, dtype=np.float64)
            estimate = mean_over_seeds(means, means, means, (0, np.inf))
        else:
            estimate = self._calculator(metric)
        if estimate.status == "not applicable":
            return estimate
        notes = [*self._notes, estimate.note]
        fit = self.result.first_finished.fit
        if metric in NEED_CALIBRATION and not (fit.calibrated or fit.decides):
            notes.append("based on uncalibrated probabilities")
        return estimate._replace(note=join_notes(*notes))

    def minus(self, other: Measurement, metric: str) -> Difference | None:
        """Return the paired difference on the test rows and seeds that both results have.

        It is None if they share no seed, or too few rows for the metric.
        """
        seeds = self.result.finished.keys() & other.result.finished.keys()
        if not seeds:
            return None
        shared = min(self.sizes, other.sizes, key=sum)  # A larger sample contains a smaller one.
        first = self._subsample(shared)._estimate_on_seeds(metric, seeds)
        second = other._subsample(shared)._estimate_on_seeds(metric, seeds)
        return difference(first, second) if first.status == second.status == "ok" else None

    def _subsample(self, sizes: Sizes) -> Measurement:
        if sizes == self.sizes:
            return self
        return self._subsamples.setdefault(sizes, Measurement(self.result, sizes, self.review))

    def _estimate_on_seeds(self, metric: str, seeds: set[int]) -> Estimate:
        if len(seeds) == len(self.result.finished):
            return self.estimate(metric)
        positions = [index for index, seed in enumerate(self.result.finished) if seed in seeds]
        sample = self.sample.select_seeds(positions)
        return MetricCalculator(sample, self._calculator.settings)(metric)

    @cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        """Each column of the cells' output, as an array of shape (seeds, rows)."""
        frames = [self.result.scores(cell, self.sizes) for cell in self.result.finished.values()]
        return {str(name): np.stack([frame[name] for frame in frames]) for name in frames[0]}

    @cached_property
    def _calculator(self) -> MetricCalculator:
        task = self.result.test.record
        review = self.review
        settings = MetricSettings(
            rewards=task.rewards,
            budget=review.budget.share(sum(task.test_rows)) if review.budget else None,
            review_cost=task.review_cost if review.review_cost is None else review.review_cost,
            amounts=self.result.test.detail("amount", self.sizes),
        )
        return MetricCalculator(self.sample, settings)

    @property
    def _why_unfinished(self) -> str:
        result = self.result
        cell = next(cell for seed, cell in result.cells.items() if seed not in result.finished)
        return cell.record.note or "the run did not finish, so run its command again"

    @cached_property
    def _notes(self) -> list[str]:
        """The notes that apply to every metric of this result."""
        result = self.result
        seeds = len(result.finished)
        fit_notes = [note for cell in result.finished.values() for note in cell.fit.notes]
        # Whether the data is downsampled may have changed since, so `_task_warnings` decides.
        notes = [
            note for note in fit_notes if note not in (DOWNSAMPLED_NOTE, EARLIER_DOWNSAMPLED_NOTE)
        ]
        notes += self._task_warnings()
        if left_out := len(result.cells) - seeds:
            notes.append(
                f"{left_out} of {len(result.cells)} seeds left out: {self._why_unfinished}"
            )
        notes += self._score_warnings()
        if seeds == 1 and result.names["shots"] != 0:
            notes.append("only one seed, so the interval leaves out the variation between seeds")
        return notes

    def _task_warnings(self) -> Iterator[str]:
        """Yield the warnings that depend on the task, which may have changed since scoring."""
        task = self.result.test.record
        withheld = self.result.first_finished.record.withheld
        if task.class_weights != (1, 1) and self.result.method.uses_graph:
            yield DOWNSAMPLED_NOTE
        if withheld is not None and not self.result.method.score_column:
            for column in task.scores:
                if column not in withheld and column in task.features:
                    yield f"the score column '{column}' is one of its features"

    def _score_warnings(self) -> Iterator[str]:
        """Yield a warning if the scores or decisions hardly differ between rows."""
        result = self.result
        seeds = len(result.finished)
        scores = self._columns["score"]
        if constant_seeds := int((np.ptp(scores, axis=1) == 0).sum()):
            yield f"gives every row a constant score in {constant_seeds} of {seeds} seeds"
        elif result.first_finished.fit.decides:
            decisions = self._columns["decision"]
            if one_action_seeds := int((decisions.all(1) | ~decisions.any(1)).sum()):
                yield f"takes one action for every row in {one_action_seeds} of {seeds} seeds"
        elif result.names["model"] and result.method.learner_reads_text:
            # Other learners are not checked, because it is normal for a tree to have few scores.
            distinct = min(len(np.unique(seed_scores)) for seed_scores in scores)
            if distinct < sum(self.sizes) / 2:
                yield (
                    f"only {distinct} distinct scores, because of identical prompts or a"
                    " half-precision output layer"
                )
