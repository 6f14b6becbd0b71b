"""The explorer's Bokeh charts. Each is built once, and `show` replaces its data."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from bokeh import models, palettes, plotting

from beliefkit.beliefs.particles import Particles
from beliefkit.filters.run import Run
from beliefkit.viz import shapes
from beliefkit.viz.beliefs import as_categorical

_MOST_GAINS = 4


def plain(name: Any) -> models.PlainText:
    """A name that is not read as TeX."""
    return models.PlainText(text=shapes.label_of(name, 40))


def _name_ticks(axis: Any, names: Sequence[Any]) -> None:
    ticks = list(range(0, len(names), -(-len(names) // 16)))
    axis.ticker, axis.major_label_overrides = ticks, {i: plain(names[i]) for i in ticks}


class Chart:
    def __init__(self, title: str, x_label: str, y_label: str, height: int) -> None:
        tools = "pan,box_zoom,reset,save"
        self.figure: Any = plotting.figure(title=title, height=height, sizing_mode="stretch_width", tools=tools)
        self.figure.update(outline_line_color=None, min_border_left=65)
        self.figure.toolbar.update(logo=None, autohide=True)
        self.figure.title.update(text_font_size="14px", text_font_style="normal")
        self.figure.grid.grid_line_color = "#f0f0f0"
        self.figure.axis.axis_label_text_font_style = "normal"
        self.figure.axis.minor_tick_line_color = None
        self.figure.axis.axis_line_color = self.figure.axis.major_tick_line_color = shapes.GREY
        legend = models.Legend(orientation="horizontal", border_line_color=None, padding=0, margin=2, spacing=12)
        self.figure.add_layout(legend, "above")
        self.figure.xaxis.axis_label, self.figure.yaxis.axis_label = x_label, y_label

    def add(self, glyph: str, name: str, *columns: str, **look: Any) -> models.ColumnDataSource:
        """The source of a new glyph, which takes these columns in order."""
        source = models.ColumnDataSource({column: [] for column in columns}, name=name)
        getattr(self.figure, glyph)(*columns, source=source, **look)
        return source


class Timeline(Chart):
    """A chart over the steps, with a cursor at the chosen one."""

    def __init__(self, title: str, y_label: str, height: int, steps: models.Range1d) -> None:
        super().__init__(title, "step", y_label, height)
        self.figure.x_range, self.figure.xaxis.ticker.min_interval = steps, 1
        self.cursor = models.Span(location=0, dimension="height", line_color=shapes.RED, line_width=1.5)
        self.figure.add_layout(self.cursor)


def _points(values: np.ndarray, choose: Callable[..., np.ndarray] = shapes.extremes) -> dict[str, np.ndarray]:
    known = np.flatnonzero(np.isfinite(values))
    kept = known[choose(values[known], known.astype(float))]
    return {"x": kept, "y": values[kept]}


class Estimate(Timeline):
    def __init__(self, steps: models.Range1d, truth: Any, readings: np.ndarray) -> None:
        super().__init__("The estimate after each correction", "", 300, steps)
        self._marks = {"readings": readings, "truth": truth}
        look: dict[str, Any] = {"color": shapes.BLUE, "legend_label": "estimate, with its 95% band"}
        self._band = self.add("varea", "band", "x", "low", "high", alpha=0.2, **look)
        self._sources = {}
        if np.isfinite(readings).any():
            dots = {"color": shapes.ORANGE, "size": 5 if len(readings) < 300 else 2, "legend_label": "readings"}
            self._sources["readings"] = self.add("scatter", "readings", "x", "y", **dots)
        self._mean = self.add("line", "estimate", "x", "y", line_width=2, **look)
        if truth is not None:
            dashed = {"color": shapes.INK, "line_dash": "dashed", "legend_label": "truth"}
            self._sources["truth"] = self.add("line", "truth", "x", "y", **dashed)

    def show(self, run: Run, component: int, name: str) -> None:
        marks = {key: run.space.aligned(self._marks[key][: len(run)], run.mean)[:, component] for key in self._sources}
        mean, marks = shapes.unwrapped(run.mean[:, component], marks, component in run.angles)
        reach = shapes.half_width(0.95) * shapes.component_std(run, component)
        band = shapes.envelope(np.arange(len(run)), mean - reach, mean + reach)
        self._band.data, self._mean.data = dict(zip(("x", "low", "high"), band, strict=True)), _points(mean)
        for key, source in self._sources.items():
            source.data = _points(marks[key], shapes.scattered if key == "readings" else shapes.extremes)
        bottom, top = shapes.view(mean - reach, mean + reach, mean, *marks.values()) or (np.nan, np.nan)
        self.figure.y_range.update(start=bottom, end=top)
        self.figure.yaxis.axis_label = plain(name)


class Heat(Timeline):
    def __init__(self, steps: models.Range1d, states: Sequence[Any], truth: np.ndarray | None) -> None:
        super().__init__("Each state's probability after each correction", "state", 320, steps)
        self._size = len(states)
        self.figure.y_range = models.Range1d(-0.5, self._size - 0.5)
        colours = models.LinearColorMapper(palette=palettes.Blues256[::-1], low=0, high=1)
        self._image = self.add("image", "probabilities", "image", "x", "y", "dw", "dh", color_mapper=colours)
        self.figure.add_layout(models.ColorBar(color_mapper=colours, width=10), "right")
        if truth is not None:
            look = {"color": shapes.ORANGE, "line_color": "white", "size": 9, "legend_label": "truth"}
            self.add("scatter", "truth", "x", "y", **look).data = _points(truth.astype(float), shapes.scattered)
        _name_ticks(self.figure.yaxis, states)

    def show(self, run: Run, component: int, name: str) -> None:
        image = np.ascontiguousarray(shapes.heat(run.probs)[0])
        self._image.data = {"image": [image], "x": [-0.5], "y": [-0.5], "dw": [len(run)], "dh": [self._size]}


class Diagnostic(Timeline):
    """The gain where a filter has one; or else the effective sample size, or the normalizer."""

    _TITLES = {
        "gain": ("Gain: how far the estimate moves for a unit of surprise", "gain"),
        "ess": ("Effective sample size, before resampling", "particles"),
        "log_likelihood": ("Log of the normalizer: low means surprise", "log-likelihood"),
    }

    def __init__(self, steps: models.Range1d, run: Run) -> None:
        has_gain = np.ndim(run.steps.get("gain", 0)) == 3  # Steps, state and reading.
        self._field = "gain" if has_gain else "ess" if "ess" in run.steps else "log_likelihood"
        super().__init__(*self._TITLES[self._field], 210, steps)
        count = min(run.steps.gain.shape[2], _MOST_GAINS) if has_gain else 1
        self._lines = []
        for i in range(count):
            look = {"color": shapes.COLOURS[i], "line_width": 2}
            if count > 1:
                look["legend_label"] = f"reading {i}"
            self._lines.append(self.add("line", f"{self._field} {i}", "x", "y", **look))
        self.figure.line([0, 0], [0, float(has_gain and count == 1)], alpha=0)  # Fixes the y range.

    def show(self, run: Run, component: int, name: str) -> None:
        for i, source in enumerate(self._lines):
            values = run.steps[self._field]
            if self._field == "gain":
                values = values[:, run.space.place(component), i]
                if "innovation" in run.steps:
                    values = np.where(np.isfinite(run.steps.innovation.reshape(len(run), -1)[:, i]), values, np.nan)
            source.data = _points(values)


class Now(Chart):
    """One step's belief in the chosen phase, over the outline of the other phase."""

    def __init__(self, states: Sequence[Any] | None, plane: Sequence[Any] | None = None) -> None:
        super().__init__("", "state", "density" if states is None else "probability", 290)
        self._plane, kind = plane is not None, "plane" if plane else "belief"
        dashed = {"fill_color": None, "line_color": shapes.GREY, "line_dash": "dashed"}
        dots = {"size": 3, "color": shapes.BLUE, "alpha": 0.3, "line_color": None}
        star = {"marker": "star", "size": 15, "color": shapes.INK, "line_color": "white"}
        self._other = self.add("patches", f"other {kind}", "xs", "ys", **dashed)
        self._shown = self.add("patches", kind, "xs", "ys", color=shapes.BLUE, fill_alpha=0.7 if states else 0.25)
        self._dots = self.add("scatter", f"{kind} particles", "x", "y", **dots)
        self._truth = self.add("scatter", f"{kind} truth", "x", "y", **star)
        if plane:
            self.figure.xaxis.axis_label, self.figure.yaxis.axis_label = map(plain, plane)
            self.figure.match_aspect = not shapes.is_rate(*plane)
        if states:
            _name_ticks(self.figure.xaxis, states)

    def _outlines(self, belief: Any, component: int) -> dict[str, list[np.ndarray]]:
        if (discrete := as_categorical(belief)) is not None:
            kept = shapes.extremes(discrete.probs)
            x, y = kept[:, None] + [-0.38, -0.38, 0.38, 0.38], discrete.probs[kept, None] * [0, 1, 1, 0]
            return {"xs": list(x), "ys": list(y)}
        if not self._plane:
            x, y = shapes.density(belief, component)
            return {"xs": [x], "ys": [y]}
        rings = [] if isinstance(belief, Particles) else shapes.outlines(belief, [0, 1], 0.95)
        return {key: [ring[:, i] for ring, weight in rings if weight > 0.01] for i, key in enumerate(("xs", "ys"))}

    def show(self, belief: Any, other: Any, truth: Any, component: int, title: str) -> None:
        self._shown.data, self._other.data = self._outlines(belief, component), self._outlines(other, component)
        self.figure.title.text = title
        if self._plane and isinstance(belief, Particles):
            states, _ = shapes.dots(belief, [0, 1], evenly=True)
            self._dots.data = {"x": states[:, 0], "y": states[:, 1]}
        if truth is not None:
            x, y = truth[:2] if self._plane else (np.ravel(truth)[component], 0)
            self._truth.data = {"x": [x], "y": [y]}
