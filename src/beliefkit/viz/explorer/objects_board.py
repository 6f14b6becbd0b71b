"""The charts and words for many objects."""

from collections.abc import Callable
from typing import Any

import numpy as np

from beliefkit.tracking.sets import as_rows
from beliefkit.viz import arguments, shapes
from beliefkit.viz.explorer.charts import READINGS, Framed, known
from beliefkit.viz.explorer.page import BEFORE, CORRECTED, PREDICTED, Board
from beliefkit.viz.explorer.timelines import TimeAxis, Timeline
from beliefkit.viz.objects import Sightings, usual_components
from beliefkit.viz.tuning import Factors, Tuning

_TRAIL = 50  # In frames.
_LESSONS = (
    "Each numbered track is a belief about one object. These are the tracks after the last frame.",
    "Predicting moves every track on to this frame's time, and its region grows. It uses no reading.",
    "Correcting shares the readings out among the tracks near them. A reading that no track explains may be clutter "
    "or a new object, which gets a number once later frames bear it out.",
)


class ObjectsBoard(Board):
    """`follow` tracks the log again under other noise. A state with no plane is drawn over time."""

    def __init__(self, first: Sightings, tuning: Tuning, follow: Callable[[Tuning, Factors], Sightings]) -> None:
        self._seen, self.tuning, self._follow = first, tuning, follow
        self._rows = as_rows(first.tracks)
        self.axis = TimeAxis(len(first.tracks), first.times)
        names = arguments.component_names(self._rows) or ["x0"]
        self._chosen = usual_components(names)
        self.opening = int(np.argmax([len(tracks) for tracks in first.tracks])), CORRECTED
        is_plane, is_dates = len(self._chosen) == 2, self.axis.is_dates
        options = {"match_aspect": True} if is_plane else {"x_axis_type": "datetime" if is_dates else "linear"}
        self._scene = scene = Framed("objects", 420, "pan,wheel_zoom,reset,save", **options)
        scene.label(*[self.axis.label, *(names[i] for i in self._chosen)][-2:])
        scene.add("paths", "multi_line", f"the last {_TRAIL} frames", color=shapes.SKY, line_width=2)
        scene.add("regions", "patches", "95% region", color=shapes.BLUE, fill_alpha=0.2)
        scene.add("tracks", "scatter", "tracks", color=shapes.BLUE, size=7)
        scene.add("readings", "scatter", "readings", size=6, **READINGS)
        scene.add("ids", "text", x_offset=6, y_offset=-5, text_font_size="13px", text_color=shapes.INK)
        self._counts = counts = Timeline("counts", 200, self.axis)
        counts.add("readings", "scatter", "readings", size=4, **READINGS)
        counts.add("tracks", "line", "tracks", color=shapes.BLUE, line_width=2)
        self.snapshots, self.timelines = [scene], [counts]

    def run(self, tuning: Tuning, factors: Factors) -> None:
        self._seen = self._follow(tuning, factors)
        self._rows, self.tuning, self.factors = as_rows(self._seen.tracks), tuning, factors

    def _points(self, states: np.ndarray, steps: Any) -> np.ndarray:
        across = np.broadcast_to(self.axis.x[steps], len(states))
        return np.column_stack([across, states[:, self._chosen] if states.size else across])[:, -2:]

    def show_run(self) -> list[str]:
        seen, rows = self._seen, self._rows
        points = [self._points(states, step) for step, states in enumerate(seen.readings)]
        x, y = known(*np.vstack([*points, self._points(rows.mean, rows.steps.step)]).T)
        self._scene.draw("", frame=[[each.min(), each.max()] for each in (x, y)] if len(x) else ())
        lengths = np.unique(rows.steps.id, return_counts=True)[1]
        usual = f" Half of them last {np.median(lengths):,.0f} frames or more." if len(lengths) else ""
        return [f"Frames: {len(seen.tracks):,}. Tracks confirmed: {len(lengths):,}.{usual}"]

    def show_timelines(self, component: int) -> None:
        steps, chart = self.axis.visible, self._counts
        counts = np.array([self._seen.counts[steps], [len(tracks) for tracks in self._seen.tracks[steps]]], float)
        readings = chart.points(counts[0], shapes.scattered)
        chart.draw("How many there are in each frame", readings=readings, tracks=chart.points(counts[1]))
        chart.fit("in the frame", 0, 1.1 * counts.max(initial=1))

    def show_step(self, step: int, phase: int, component: int) -> tuple[str, list[str]]:
        seen, rows, last = self._seen, self._rows, step if phase == CORRECTED else step - 1
        beliefs, ids = (list(seen.tracks[last].beliefs), seen.tracks[last].ids.tolist()) if last >= 0 else ([], [])
        if phase == PREDICTED:
            beliefs = [seen.tracker.predict(belief, **seen.inputs[step]) for belief in beliefs]
        means = self._points(np.array([belief.mean for belief in beliefs]), last if phase == BEFORE else step)
        recent = np.flatnonzero((last - _TRAIL < rows.steps.step) & (rows.steps.step <= last))
        trails = [recent[rows.steps.id[recent] == each] for each in ids]
        paths = [self._points(rows.mean[trail], rows.steps.step[trail]) for trail in trails]
        planar = beliefs if len(self._chosen) == 2 else []
        rings = [
            ring for belief in planar for ring, weight in shapes.outlines(belief, self._chosen, 0.95) if weight > 0.1
        ]
        self._scene.draw(
            "The tracks",
            paths=[[path[:, i] for path in paths] for i in (0, 1)],
            regions=[[ring[:, i] for ring in rings] for i in (0, 1)],
            tracks=means.T,
            ids=[*means.T, list(map(str, ids))],
            readings=known(*self._points(seen.readings[step], step).T) if phase == CORRECTED else (),
        )
        facts = [f"time {shapes.time_in_words(seen.times[step])}", f"readings: {seen.counts[step]}"]
        return _LESSONS[phase], [*facts, f"tracks: {len(ids)}"]
