"""The plots of one task. A plot is left out if it has nothing to show."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from harness.data.history import Floats
from harness.evaluation.confusion import Confusion
from harness.evaluation.measured import Measurement
from harness.evaluation.operating import PROBABILITY_BIN_EDGES, PROBABILITY_BINS
from harness.evaluation.result_rows import field_text
from harness.evaluation.sample import Sample, ratio
from harness.evaluation.verdicts import result_title
from harness.methods.decisions import threshold
from harness.methods.registry import StoredMethod
from harness.report.drawing import Palette, legend_label, new_figure, use_log_scale
from harness.report.layout import format_shots, shots_order

MAX_CURVES = 12
_SERIES_FIELDS = ["method", "template", "model", "variant"]  # A series spans all shot counts.
_MIN_ROWS_PER_BIN = 10

Curve = tuple[Any, Any]  # The x and y values.


class Plot(NamedTuple):
    name: str  # The file's name, without a suffix.
    caption: str
    figure: Any


@dataclass
class Plots:
    records: pd.DataFrame
    measurements: list[Measurement]
    palette: Palette

    @cached_property
    def leading(self) -> list[Measurement]:
        """Each series at its largest shot count, or the `MAX_CURVES` with the highest ROC-AUC."""
        finished = [each for each in self.measurements if each.result.finished]
        by_shots = sorted(finished, key=lambda each: shots_order(each.result.names["shots"]))
        largest = {_series(each.result.names): each for each in by_shots}
        ranked = sorted(largest.values(), key=lambda each: -self._record(each, "roc_auc")["value"])
        kept = {id(each) for each in ranked[:MAX_CURVES]}
        return [each for each in finished if id(each) in kept]

    def all(self) -> Iterator[Plot]:
        # Styles are assigned on first use, and a method's default settings should get a solid line.
        all_names = [measurement.result.names for measurement in self.measurements]
        for names in sorted(all_names, key=lambda names: len(names["variant"])):
            self._style(names)
        for metric in ("roc_auc", "average_precision"):
            yield from self._by_shots(metric)
        for metric in ("f1", "accuracy", "roc_auc"):
            yield from self._by_method(metric)
        yield from self._roc()
        yield from self._precision_recall()
        yield from self._calibration()
        yield from self._reward()
        yield from self._cost()
        yield from self._training("training", "reward")
        yield from self._training("loss", "loss")

    def _by_shots(self, metric: str) -> Iterator[Plot]:
        records = self._records_with_value(metric)
        shot_counts = sorted(records["shots"].unique(), key=shots_order)
        statuses = self.records["status"][self.records["metric"] == metric]
        # It is the stronger results that get only bounds, so a plot of the rest would mislead.
        if len(shot_counts) < 2 or (statuses == "bound").any():
            return
        axes = new_figure().subplots()
        for series in self._leading_series(records):
            points = series.assign(x=series["shots"].map(shot_counts.index)).sort_values("x")
            names = points.iloc[0]
            style = self._style(names)
            axes.plot(points["x"], points["value"], label=self._label(names), ms=4, **style)
            axes.fill_between(
                points["x"], points["low"], points["high"], color=style["color"], alpha=0.08, lw=0
            )
        axes.set_xticks(range(len(shot_counts)), map(str, shot_counts))
        axes.set(xlabel="labelled rows", ylabel=metric)
        caption = f"{metric} by the number of labelled rows. Bands are 95% confidence intervals."
        yield Plot(f"{metric}-by-shots", caption, axes.figure)

    def _by_method(self, metric: str) -> Iterator[Plot]:
        table = self._records_with_value(metric)
        is_baseline = table["method"].map(lambda name: StoredMethod(name).is_baseline).astype(bool)
        table = table[(table["shots"] == "all") & ~is_baseline]
        is_balanced = 0.3 < self.measurements[0].result.test.fraud_rate < 0.7
        if len(table) < 2 or (metric == "accuracy" and not is_balanced):
            return
        records = table.sort_values("value").to_dict("records")
        axes = new_figure(8, 1.2 + 0.22 * len(records)).subplots()
        for position, record in enumerate(records):
            value = record["value"]
            margins = np.array([[value - record["low"]], [record["high"] - value]]).clip(0)
            axes.errorbar(value, position, xerr=margins, **self._style(record) | {"linestyle": ""})
        labels = [self._label(record, 80) for record in records]
        axes.set_yticks(range(len(records)), labels, fontsize=8)
        axes.set(xlabel=metric, ylim=(-0.7, len(records) - 0.3))
        caption = f"{metric} with all labelled rows. Bars are 95% confidence intervals."
        yield Plot(f"{metric}-by-method", caption, axes.figure)

    def _roc(self) -> Iterator[Plot]:
        if axes := self._draw_curves(self.leading, _roc_curve):
            axes.set(xlabel="false positive rate", ylabel="recall")
            use_log_scale(axes.xaxis)
            yield Plot("roc", "ROC curves, averaged over seeds.", axes.figure)

    def _precision_recall(self) -> Iterator[Plot]:
        measurements = self._leading_with_value("average_precision")
        if axes := self._draw_curves(measurements, _precision_recall_curve):
            axes.set(xlabel="recall", ylabel="precision")
            caption = "Precision-recall curves, averaged over seeds."
            yield Plot("precision-recall", caption, axes.figure)

    def _calibration(self) -> Iterator[Plot]:
        measurements = self._leading_with_value("calibration_error")
        if axes := self._draw_curves(measurements, _calibration_curve, mark_every_point=True):
            axes.set(xlabel="predicted probability", ylabel="observed fraud rate")
            use_log_scale(axes.xaxis)
            use_log_scale(axes.yaxis)
            lowest = max(1e-5, min(axes.get_xlim()[0], axes.get_ylim()[0]))
            axes.plot([lowest, 1], [lowest, 1], color="0.6", lw=1)
            axes.set(xlim=(lowest, 1.1), ylim=(lowest, 1.1))
            caption = "Calibration curves. A perfectly calibrated model follows the grey line."
            yield Plot("calibration", caption, axes.figure)

    def _reward(self) -> Iterator[Plot]:
        measurements = [each for each in self.leading if each.sample.probabilities]
        if axes := self._draw_curves(measurements, _reward_curve):
            axes.set(xlabel="probability threshold for flagging", ylabel="mean reward per row")
            use_log_scale(axes.xaxis)
            axes.axvline(threshold(measurements[0].result.test.record.rewards), color="0.6", lw=1)
            caption = "Reward by decision threshold. The grey line marks the threshold in use."
            yield Plot("reward", caption, axes.figure)

    def _cost(self) -> Iterator[Plot]:
        records = self._records_with_value("roc_auc")
        if len(records) < 2:
            return
        seconds = self._records_with_value("seconds_per_row")["value"].to_numpy().clip(1e-7)
        axes = new_figure().subplots()
        for series in self._leading_series(records.assign(seconds=seconds)):
            points = series.sort_values("shots", key=lambda shots: shots.map(shots_order))
            names = points.iloc[0]
            style = self._style(names) | {"lw": 0.7, "ms": 4}
            axes.plot(1000 * points["seconds"], points["value"], label=self._label(names), **style)
        use_log_scale(axes.xaxis)
        axes.set(xlabel="milliseconds per test row, including training", ylabel="roc_auc")
        caption = "ROC-AUC against compute time. A line joins one method's shot counts."
        yield Plot("cost", caption, axes.figure)

    def _training(self, name: str, quantity: str) -> Iterator[Plot]:
        measurements = [
            measurement
            for measurement in self.leading
            if f"validation_{quantity}" in measurement.result.first_finished.fit.curves
        ]
        if axes := self._draw_curves(measurements, partial(_training_curve, quantity)):
            axes.set(xlabel="step", ylabel=quantity)
            caption = (
                f"The first seed's {quantity} during training, on the validation set if it has one."
            )
            yield Plot(name, caption, axes.figure)

    def _draw_curves(
        self,
        measurements: list[Measurement],
        curve: Callable[[Measurement], Curve],
        *,
        mark_every_point: bool = False,
    ) -> Any:
        """Return axes with a curve for each result except the baselines, or None without any."""
        measurements = [each for each in measurements if not each.result.method.is_baseline]
        if not measurements:
            return None
        axes = new_figure().subplots()
        for measurement in measurements:
            names = measurement.result.names
            style = self._style(names) | {"ms": 4, "markevery": 1 if mark_every_point else 0.2}
            axes.plot(*curve(measurement), label=self._label(names, with_shots=True), **style)
        return axes

    def _leading_series(self, records: pd.DataFrame) -> Iterator[pd.DataFrame]:
        leading = {_series(measurement.result.names) for measurement in self.leading}
        for series, group in records.groupby(records.apply(_series, axis=1), sort=False):
            if series in leading:
                yield group

    def _leading_with_value(self, metric: str) -> list[Measurement]:
        return [each for each in self.leading if self._record(each, metric)["status"] == "ok"]

    def _records_with_value(self, metric: str) -> pd.DataFrame:
        return self.records[(self.records["metric"] == metric) & (self.records["status"] == "ok")]

    def _record(self, measurement: Measurement, metric: str) -> Any:
        names = measurement.result.names
        return self._record_index[_series(names), names["shots"], metric]

    @cached_property
    def _record_index(self) -> dict[Any, Any]:
        return {
            (_series(record), record["shots"], record["metric"]): record
            for record in self.records.to_dict("records")
        }

    @cached_property
    def _has_several_models(self) -> bool:
        return bool(self.records.groupby("method")["model"].nunique().max() > 1)

    def _style(self, names: Any) -> dict[str, Any]:
        method, *settings = _series(names)
        return self.palette(method, " ".join(filter(None, settings)))

    def _label(self, names: Any, width: int = 38, *, with_shots: bool = False) -> str:
        text = result_title(names)
        if self._has_several_models:
            text += f" {field_text(names['model'])}".rstrip()
        if with_shots and names["shots"] != "all":
            text += f", {format_shots(names['shots'])}"
        return legend_label(text, width)


def _series(names: Any) -> tuple[str, ...]:
    return tuple(field_text(names[key]) for key in _SERIES_FIELDS)


def _roc_curve(measurement: Measurement) -> Curve:
    fpr_grid = np.geomspace(min(0.1, 1 / measurement.sizes[0]), 1, 150)
    recalls = [np.interp(fpr_grid, *corners) for corners in _roc_corners(measurement.sample)]
    return fpr_grid, np.mean(recalls, 0)


def _precision_recall_curve(measurement: Measurement) -> Curve:
    recall_grid = np.linspace(0, 1, 101)[1:]
    precisions = []
    for fprs, recalls in _roc_corners(measurement.sample):
        indices = recalls.searchsorted(recall_grid - 1e-9)
        precisions.append(measurement.sample.precision(recalls[indices], fprs[indices]))
    return recall_grid, np.mean(precisions, 0)


def _calibration_curve(measurement: Measurement) -> Curve:
    """Return the mean probability and the fraud rate of each bin that has enough rows."""
    sample = measurement.sample
    class_weights = 1 - sample.fraud_rate, sample.fraud_rate
    class_sums: list[Any] = []  # By class and bin: rows per seed, weight, weighted probability.
    for probabilities, class_weight in zip(sample.probabilities or (), class_weights, strict=True):
        bins = PROBABILITY_BIN_EDGES.searchsorted(probabilities.ravel())
        counts = np.bincount(bins, minlength=PROBABILITY_BINS)
        totals = np.bincount(bins, probabilities.ravel(), PROBABILITY_BINS)
        row_weight = class_weight / probabilities.size
        class_sums.append((counts / len(probabilities), counts * row_weight, totals * row_weight))
    rows, weights, weighted_probabilities = np.sum(class_sums, 0)
    fraud_rows, fraud_weights, _ = class_sums[1]
    kept = (rows >= _MIN_ROWS_PER_BIN) & (fraud_rows > 0)
    return ratio(weighted_probabilities, weights)[kept], ratio(fraud_weights, weights)[kept]


def _reward_curve(measurement: Measurement) -> Curve:
    sample = measurement.sample
    thresholds = np.geomspace(1e-3, 0.99, 80)
    fpr, recall = (
        1 - np.sort(probabilities, None).searchsorted(thresholds, "right") / probabilities.size
        for probabilities in sample.probabilities or ()
    )
    confusion = Confusion.from_rates(sample.fraud_rate, recall, fpr)
    return thresholds, confusion.reward(measurement.result.test.record.rewards)


def _training_curve(quantity: str, measurement: Measurement) -> Curve:
    """Return the curve on the validation set if it is complete, and else on the training rows."""
    curves = measurement.result.first_finished.fit.curves
    names = f"validation_{quantity}", quantity
    return curves["step"], next(curves[name] for name in names if None not in curves[name])


def _roc_corners(sample: Sample) -> Iterator[tuple[Floats, Floats]]:
    """Yield each seed's false positive rates and recalls, just above and at each fraud's score."""
    for legitimate, fraud in zip(*sample.sorted_scores, strict=True):
        thresholds = np.unique(fraud)[::-1]
        yield _flagged_shares(legitimate, thresholds), _flagged_shares(fraud, thresholds)


def _flagged_shares(sorted_scores: Floats, thresholds: Floats) -> Floats:
    passed = np.column_stack(
        [sorted_scores.searchsorted(thresholds, "right"), sorted_scores.searchsorted(thresholds)]
    )
    return np.append(1 - passed / len(sorted_scores), 1)
