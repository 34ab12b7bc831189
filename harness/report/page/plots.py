"""The plots of one task. Each gives nothing where it has nothing to show."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from harness.evaluation.confusion import Confusion
from harness.evaluation.measured import Measured
from harness.evaluation.operating import EDGES
from harness.evaluation.result_rows import shown
from harness.evaluation.sample import Sample, ratio
from harness.evaluation.verdicts import title_of
from harness.methods.decisions import threshold
from harness.methods.registry import StoredMethod
from harness.report.drawing import Palette, canvas, label, logarithmic
from harness.report.layout import shots_order, shots_words

MOST_LINES = 12
_SERIES = ["method", "template", "model", "variant"]
_FEWEST_IN_A_BIN = 10

Plot = tuple[str, str, Any]  # its file's name, a caption, and the figure


@dataclass
class Plots:
    records: pd.DataFrame
    lines: list[Measured]
    palette: Palette

    @cached_property
    def leading(self) -> list[Measured]:
        """Each method at its most labels; of many methods, those with the highest ROC-AUC."""
        finished = [own for own in self.lines if own.finished]
        by_shots = sorted(finished, key=lambda own: shots_order(own.line.names["shots"]))
        last = {_series(own.line.names): own for own in by_shots}
        best = sorted(last.values(), key=lambda own: -self._record(own, "roc_auc")["value"])
        kept = {id(own) for own in best[:MOST_LINES]}
        return [own for own in finished if id(own) in kept]

    def all(self) -> Iterator[Plot]:
        for own in sorted(self.lines, key=lambda own: len(own.line.names["variant"])):
            self._style(own.line.names)  # so that a method's defaults get its plain line
        for metric in ("roc_auc", "average_precision"):
            yield from self._by_shots(metric)
        for metric in ("f1", "accuracy", "roc_auc"):
            yield from self._by_method(metric)
        for draw in (
            self._roc,
            self._precision_recall,
            self._calibration,
            self._reward,
            self._cost,
            self._training,
        ):
            yield from draw()

    def _by_shots(self, metric: str) -> Iterator[Plot]:
        figures = self._figures(metric)
        counts = sorted(figures["shots"].unique(), key=shots_order)
        statuses = self.records["status"][self.records["metric"] == metric]
        if len(counts) < 2 or (statuses == "bound").any():  # only the weaker lines would show
            return
        axes, kept = canvas().subplots(), {_series(own.line.names) for own in self.leading}
        for series, own in figures.groupby(figures.apply(_series, axis=1), sort=False):
            if series in kept:
                own = own.assign(x=own["shots"].map(counts.index)).sort_values("x")
                style = self._style(own.iloc[0])
                axes.plot(own["x"], own["value"], label=self._name(own.iloc[0]), ms=4, **style)
                axes.fill_between(
                    own["x"], own["low"], own["high"], color=style["color"], alpha=0.08, lw=0
                )
        axes.set_xticks(range(len(counts)), map(str, counts))
        axes.set(xlabel="labelled rows", ylabel=metric)
        yield (
            f"{metric}-by-shots",
            f"{metric} against the number of labels, with 95% bands.",
            axes.figure,
        )

    def _by_method(self, metric: str) -> Iterator[Plot]:
        figures = self._figures(metric)
        is_baseline = (
            figures["method"].map(lambda name: StoredMethod(name).is_baseline).astype(bool)
        )
        figures = figures[(figures["shots"] == "all") & ~is_baseline]
        if len(figures) < 2 or (
            metric == "accuracy" and not 0.3 < self.lines[0].line.test.rate < 0.7
        ):
            return
        records = figures.sort_values("value").to_dict("records")
        axes = canvas(8, 1.2 + 0.22 * len(records)).subplots()
        for at, own in enumerate(records):
            reach = np.array([[own["value"] - own["low"]], [own["high"] - own["value"]]]).clip(0)
            axes.errorbar(own["value"], at, xerr=reach, **self._style(own) | {"linestyle": ""})
        axes.set_yticks(range(len(records)), [self._name(own, 80) for own in records], fontsize=8)
        axes.set(xlabel=metric, ylim=(-0.7, len(records) - 0.3))
        yield f"{metric}-by-method", f"{metric} with all labels, and its 95% interval.", axes.figure

    def _roc(self) -> Iterator[Plot]:
        def curve(own: Measured) -> Any:
            rates = np.geomspace(min(0.1, 1 / own.sizes[0]), 1, 150)
            return rates, np.mean([np.interp(rates, *seed) for seed in _corners(own.sample)], 0)

        for axes in self._curves(self.leading, curve, "false-positive rate", "recall"):
            logarithmic(axes.xaxis)
            yield "roc", "ROC curves, as means over seeds.", axes.figure

    def _precision_recall(self) -> Iterator[Plot]:
        def curve(own: Measured) -> Any:
            recalls, found = np.linspace(0, 1, 101)[1:], []
            for false_rates, reached in _corners(own.sample):
                at = reached.searchsorted(recalls - 1e-9)
                found.append(own.sample.precision(reached[at], false_rates[at]))
            return recalls, np.mean(found, 0)

        for axes in self._curves(
            self._supported("average_precision"), curve, "recall", "precision"
        ):
            yield "precision-recall", "Precision against recall, as means over seeds.", axes.figure

    def _calibration(self) -> Iterator[Plot]:
        def curve(own: Measured) -> Any:
            sample, sums = own.sample, list[Any]()
            for chances, weight in zip(
                sample.probabilities or (), (1 - sample.rate, sample.rate), strict=True
            ):
                bins, share = EDGES.searchsorted(chances.ravel()), weight / chances.size
                rows, total = (
                    np.bincount(bins, w, len(EDGES) + 1) for w in (None, chances.ravel())
                )
                sums.append((rows / len(chances), rows * share, total * share))
            rows, weights, said = np.sum(sums, 0)
            kept = (rows >= _FEWEST_IN_A_BIN) & (sums[1][0] > 0)
            return ratio(said, weights)[kept], ratio(sums[1][1], weights)[kept]

        lines = self._supported("calibration_error")
        for axes in self._curves(
            lines, curve, "probability given", "share that is fraud", marked=True
        ):
            logarithmic(axes.xaxis)
            logarithmic(axes.yaxis)
            least = max(1e-5, min(axes.get_xlim()[0], axes.get_ylim()[0]))
            axes.plot([least, 1], [least, 1], color="0.6", lw=1)
            axes.set(xlim=(least, 1.1), ylim=(least, 1.1))
            yield (
                "calibration",
                "Calibration. On the grey line, probabilities are right.",
                axes.figure,
            )

    def _reward(self) -> Iterator[Plot]:
        cuts, rewards = np.geomspace(1e-3, 0.99, 80), self.lines[0].line.test.record.rewards

        def curve(own: Measured) -> Any:
            above = [
                1 - np.sort(p, None).searchsorted(cuts, "right") / p.size
                for p in own.sample.probabilities or ()
            ]
            return cuts, Confusion.at(own.sample.rate, above[1], above[0]).reward(rewards)

        lines = [own for own in self.leading if own.sample.probabilities]
        for axes in self._curves(
            lines, curve, "flag above this probability", "reward for each row"
        ):
            logarithmic(axes.xaxis)
            axes.axvline(threshold(rewards), color="0.6", lw=1)
            yield (
                "reward",
                "Reward against the threshold. The grey line is the one in use.",
                axes.figure,
            )

    def _cost(self) -> Iterator[Plot]:
        areas, seconds = (self._figures(metric) for metric in ("roc_auc", "seconds_per_row"))
        if len(areas) < 2:
            return
        areas = areas.assign(seconds=seconds["value"].to_numpy().clip(1e-7))
        axes, kept = canvas().subplots(), {_series(own.line.names) for own in self.leading}
        for series, own in areas.groupby(areas.apply(_series, axis=1), sort=False):
            if series in kept:
                own = own.sort_values("shots", key=lambda shots: shots.map(shots_order))
                style = self._style(own.iloc[0]) | {"lw": 0.7, "ms": 4}
                axes.plot(
                    1000 * own["seconds"], own["value"], label=self._name(own.iloc[0]), **style
                )
        logarithmic(axes.xaxis)
        axes.set(xlabel="milliseconds for each test row, fitting included", ylabel="roc_auc")
        yield "cost", "Quality against cost. A line joins a method's shot counts.", axes.figure

    def _training(self) -> Iterator[Plot]:
        for name, measures in (
            ("training", ("validation_reward", "reward")),
            ("loss", ("validation_loss", "loss")),
        ):

            def curve(own: Measured, measures: tuple[str, ...] = measures) -> Any:
                curves = _curves_of(own)
                return curves["step"], next(curves[m] for m in measures if None not in curves[m])

            lines = [own for own in self.leading if measures[0] in _curves_of(own)]
            for axes in self._curves(lines, curve, "step", measures[1]):
                caption = (
                    f"The first seed's {measures[1]} in training, on validation rows if it has any."
                )
                yield name, caption, axes.figure

    def _curves(
        self,
        lines: list[Measured],
        curve: Callable[[Measured], Any],
        x: str,
        y: str,
        *,
        marked: bool = False,
    ) -> Iterator[Any]:
        if lines := [own for own in lines if not own.line.method.is_baseline]:
            axes = canvas().subplots()
            for own in lines:
                names = own.line.names
                style = self._style(names) | {"ms": 4, "markevery": 1 if marked else 0.2}
                axes.plot(*curve(own), label=self._name(names, shots=True), **style)
            axes.set(xlabel=x, ylabel=y)
            yield axes

    def _supported(self, metric: str) -> list[Measured]:
        return [own for own in self.leading if self._record(own, metric)["status"] == "ok"]

    def _figures(self, metric: str) -> pd.DataFrame:
        return self.records[(self.records["metric"] == metric) & (self.records["status"] == "ok")]

    def _record(self, own: Measured, metric: str) -> Any:
        return self._by_line[_series(own.line.names), own.line.names["shots"], metric]

    @cached_property
    def _by_line(self) -> dict[Any, Any]:
        return {(_series(r), r["shots"], r["metric"]): r for r in self.records.to_dict("records")}

    @cached_property
    def _several_models(self) -> bool:
        return bool(self.records.groupby("method")["model"].nunique().max() > 1)

    def _style(self, names: Any) -> dict[str, Any]:
        return self.palette(names["method"], " ".join(filter(None, _series(names)[1:])))

    def _name(self, names: Any, width: int = 38, *, shots: bool = False) -> str:
        model = f" {shown(names['model'])}".rstrip() * self._several_models
        count = f", {shots_words(names['shots'])}" * (shots and names["shots"] != "all")
        return label(f"{title_of(names)}{model}{count}", width)


def _series(names: Any) -> tuple[str, ...]:
    return tuple(shown(names[key]) for key in _SERIES)


def _curves_of(own: Measured) -> dict[str, Any]:
    return next(iter(own.finished.values())).fit.curves


def _corners(sample: Sample) -> Iterator[tuple[Any, Any]]:
    """Each seed's false-positive rates and recalls, just above and at each fraud's score."""
    for classes in zip(*sample.ordered, strict=True):
        cuts = np.unique(classes[1])[::-1]
        false_rates, recalls = (
            np.append(
                1
                - np.column_stack([own.searchsorted(cuts, "right"), own.searchsorted(cuts)])
                / len(own),
                1,
            )
            for own in classes
        )
        yield false_rates, recalls
