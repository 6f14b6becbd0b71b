"""The explorer's charts over time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from bokeh import models, palettes

from beliefkit.filters.run import Run
from beliefkit.viz import shapes
from beliefkit.viz.explorer.charts import DASHED, READINGS, Chart, known, name_ticks, numbers
from beliefkit.viz.scenario import Scenario

_MOST_GAINS = 4


class TimeAxis:
    """Where each step lies across the timelines, which pan and zoom together. The start lies before them all."""

    def __init__(self, steps: int, times: np.ndarray | None = None) -> None:
        self.x, self.label, self.is_dates = np.arange(steps, dtype=float), "step", False
        if times is not None and len(np.unique(times[:steps][timed := np.isfinite(times[:steps])])) > 1:
            self.label, self.is_dates = "time", times.dtype.kind == "M"
            ticks = (times - shapes.NO_DATE) / np.timedelta64(1, "ms") if self.is_dates else times
            self.x = np.interp(self.x, self.x[timed], ticks[:steps][timed])
        gap = np.ptp(self.x) / max(1, steps - 1) or 1.0
        margin = max(gap / 2, np.ptp(self.x) / 80)
        self.start = self.x[0] - gap
        self.range = models.Range1d(self.start - margin, self.x[-1] + margin, bounds="auto", min_interval=gap)

    @property
    def visible(self) -> slice:
        """The steps in view, and one more at each end."""
        first, end = self.x.searchsorted([self.range.start, self.range.end]).tolist()
        return slice(max(0, first - 1), end + 1)


class Timeline(Chart):
    """A chart with a cursor at the chosen step. Only time zooms, and the other axis is fitted to what is in view."""

    def __init__(self, name: str, height: int, axis: TimeAxis) -> None:
        kind, tools = "datetime" if axis.is_dates else "linear", "xbox_zoom,xpan,reset,save"
        super().__init__(name, height, tools, x_range=axis.range, y_range=(0, 1), x_axis_type=kind)
        self.figure.toolbar.active_drag = self.figure.tools[0]
        self.figure.xaxis.ticker.desired_num_ticks = 5
        if axis.label == "step":
            self.figure.xaxis.ticker.min_interval = 1
        self.axis, self.cursor = axis, models.Span(dimension="height", line_color=shapes.GREY, line_width=1.5)
        self.figure.add_layout(self.cursor)

    def points(self, values: np.ndarray, choose: Callable[..., np.ndarray] = shapes.extremes) -> list[np.ndarray]:
        """From a value for each step in view, those that can be told apart."""
        x, y = known(self.axis.x[self.axis.visible], values)
        kept = choose(y, x)
        return [x[kept], y[kept]]

    def fit(self, name: Any, bottom: float, top: float) -> None:
        self.label(self.axis.label, name)
        self.figure.y_range.update(start=bottom, end=top, reset_start=bottom, reset_end=top)


class Estimate(Timeline):
    def __init__(self, axis: TimeAxis, readings: np.ndarray, truth: np.ndarray | None) -> None:
        super().__init__("estimate", 270, axis)
        self._readings, self._truth = readings, np.full_like(readings, np.nan) if truth is None else truth
        size = 7 if len(readings) < 300 else 3
        self.add("band", "varea", "95% band", color=shapes.BLUE, fill_alpha=0.2)
        self.add("bars", "segment", "95% band", color=shapes.BLUE, line_alpha=0.3, line_width=size / 2)
        self.add("readings", "scatter", "readings", size=size, **READINGS)
        self.add("mean", "line", "estimate", color=shapes.BLUE, line_width=2)
        self.add("angles", "scatter", "estimate", color=shapes.BLUE, size=0.7 * size)
        self.add("truth", "line", "truth", **DASHED | {"color": shapes.INK})
        self.add("true_angles", "scatter", "truth", marker="dash", size=14, color=shapes.INK)
        self.add_outliers()

    def show(self, run: Run, component: int, name: str) -> None:
        """An angle is drawn as dots, at the values that the text gives, since a line would have to guess the turns."""
        steps, is_angle = self.axis.visible, component in run.angles
        mean, reach = run.mean[steps, component], shapes.half_width(0.95) * run.std[steps, component]
        seen, true = (shapes.beside(each[steps, component], mean, is_angle) for each in (self._readings, self._truth))
        x, low, high = self.axis.x[steps], mean - reach, mean + reach
        limits = shapes.extent(low, high, mean, true, near := shapes.near(seen, mean))
        layers: dict[str, Any] = dict.fromkeys(("band", "mean", "truth", "bars", "angles", "true_angles"), ())
        if is_angle:
            kept = shapes.scattered(mean)
            layers |= {"bars": (x[kept], low[kept], x[kept], high[kept]), "angles": (x[kept], mean[kept])}
            layers["true_angles"] = self.points(true, shapes.scattered)
        else:
            layers |= {"band": shapes.envelope(x, low, high), "mean": self.points(mean), "truth": self.points(true)}
        odd = run.steps.outlier[steps] | (np.isfinite(seen) & np.isnan(near))
        marks = np.where(odd, shapes.pinned(np.where(np.isnan(seen), mean, seen), limits), np.nan)
        layers |= {"readings": self.points(seen, shapes.scattered), "outliers": self.points(marks, shapes.scattered)}
        layers["values"] = numbers(x, marks, shapes.off_scale(seen, *limits))
        self.draw("The estimate after each correction", **layers)
        self.fit(name, *limits)


class Spread(Timeline):
    def __init__(self, axis: TimeAxis) -> None:
        super().__init__("spread", 170, axis)
        self.add("std", "line", color=shapes.BLUE, line_width=2)

    def show(self, run: Run, component: int, name: str) -> None:
        std = run.std[self.axis.visible, component]
        self.draw("How unsure it is: the standard deviation", std=self.points(std))
        self.fit(name, 0, shapes.extent(0 * std, std)[1])


class Heat(Timeline):
    def __init__(self, axis: TimeAxis, states: Sequence[Any], start: np.ndarray, truth: np.ndarray | None) -> None:
        super().__init__("heat", 290, axis)
        self._start, self._truth = start, truth
        colours = models.LinearColorMapper(palette=palettes.Blues256[::-1], low=0, high=1)
        self.add("probabilities", "image", color_mapper=colours)
        self.add("truth", "scatter", "truth", marker="star", size=11, color=shapes.INK, line_color="white")
        if len(axis.x) < 20:
            self.figure.xaxis.ticker = list(range(-1, len(axis.x), 1 + len(axis.x) // 8))
            self.figure.xaxis.major_label_overrides = {-1: "start"}
        name_ticks(self.figure.yaxis, states)

    def show(self, run: Run, component: int, name: str) -> None:
        steps = self.axis.visible
        probs, left = run.probs[steps], steps.start - 0.5
        if not steps.start:
            probs, left = np.vstack([self._start, probs]), left - 1
        image = [np.ascontiguousarray(shapes.heat(probs)[0])], [left], [-0.5], [len(probs)], [probs.shape[1]]
        truth = () if self._truth is None else self.points(self._truth[: len(run)][steps], shapes.scattered)
        self.draw(
            f"Each {name} at the start, and after each correction: darker is likelier", probabilities=image, truth=truth
        )
        self.fit(name, -0.5, probs.shape[1] - 0.5)


class Gain(Timeline):
    def __init__(self, axis: TimeAxis, run: Run, scenario: Scenario) -> None:
        super().__init__("gain", 170, axis)
        sensors = np.asarray(scenario.keywords.get("sensor", [None] * len(run)))[: len(run)]
        self._lines: list[tuple[np.ndarray, int]] = []  # The steps with each reading, and its place.
        innovations = np.reshape(run.steps.get("innovation", run.steps.gain[:, 0]), (len(run), -1))
        for sensor in dict.fromkeys(sensors.tolist()):
            read = np.isfinite(innovations) & (sensors == sensor)[:, None]
            names = dict(enumerate(scenario.innovation_names(sensor)))
            for place in np.flatnonzero(read.any(axis=0))[: _MOST_GAINS - len(self._lines)].tolist():
                label = names.get(place, f"{sensor or 'reading'} {place}" if read.shape[1] > 1 else sensor or "")
                self.add(f"line{(i := len(self._lines))}", "line", label, color=shapes.COLOURS[i], line_width=2)
                self._lines.append((read[:, place], place))

    def show(self, run: Run, component: int, name: str) -> None:
        used = run.steps.gain[:, component] * np.logical_not(run.steps.get("rejected", [False]))[:, None]
        gains = [np.where(read, used[:, place], np.nan) for read, place in self._lines]
        lines = {f"line{i}": self.points(gain[self.axis.visible]) for i, gain in enumerate(gains)}
        self.draw(f"Gain: how far {name} moves for each unit by which a reading misses its prediction", **lines)
        ends = np.array([0.0, len(lines) == 1])
        self.fit("gain", *shapes.extent(ends, ends, *(y for _, y in lines.values())))


class SampleSize(Timeline):
    def __init__(self, axis: TimeAxis) -> None:
        super().__init__("ess", 170, axis)
        self.add("ess", "line", color=shapes.BLUE, line_width=2)

    def show(self, run: Run, component: int, name: str) -> None:
        _, sizes = line = self.points(run.steps.ess[self.axis.visible])
        self.draw("How many particles still count after each reading: the effective sample size", ess=line)
        self.fit("particles", 0, 1.1 * sizes.max(initial=1))


class Surprise(Timeline):
    def __init__(self, axis: TimeAxis, seen: np.ndarray) -> None:
        super().__init__("surprise", 170, axis)
        self._seen = seen
        self.add("surprise", "scatter", color=shapes.BLUE, size=6 if len(axis.x) < 300 else 3)
        self.add_outliers()

    def show(self, run: Run, component: int, name: str) -> None:
        title, unit = "Surprise: higher where the prediction made the reading less likely", "−log-likelihood"
        values, ends = np.where(self._seen[: len(run)], -run.steps.log_likelihood, np.nan), np.empty(0)
        if "nis" in run.steps and "innovation" in run.steps:
            title, unit = "Surprise: how far each reading is from its prediction. About 1 is right", "deviations"
            sizes = np.isfinite(run.steps.innovation).reshape(len(run), -1).sum(axis=1)
            values, ends = np.sqrt(run.steps.nis / sizes.clip(1)), np.array([0, 3.0])
        values, odd = values[self.axis.visible], run.steps.outlier[self.axis.visible]
        limits = shapes.extent(ends, ends, values[~odd])
        marks = np.where(odd, shapes.pinned(values, limits), np.nan)
        layers = {"surprise": self.points(values, shapes.scattered), "outliers": self.points(marks, shapes.scattered)}
        self.draw(
            title, values=numbers(self.axis.x[self.axis.visible], marks, shapes.off_scale(values, *limits)), **layers
        )
        self.fit(unit, *limits)
