"""The explorer's charts of one moment: a belief, over the one that it came from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from beliefkit.beliefs.particles import Particles
from beliefkit.filters.run import Run
from beliefkit.viz import shapes
from beliefkit.viz.explorer.charts import DASHED, READINGS, TRUTH, Chart, Framed, known, name_ticks, numbers

_HEIGHT, _MOST_ZOOM = 300, 6  # Another belief is kept in view if that makes the picture at most this much larger.
_SHOWN = {"color": shapes.BLUE, "fill_alpha": 0.25, "line_width": 2}
_EARLIER: dict[str, Any] = {**DASHED, "fill_color": None}
_DOTS: dict[str, Any] = {"size": 3, "line_color": None, "fill_alpha": 0.4}
_VIEW = Rotation.from_euler("zx", [-30, -65], degrees=True).as_matrix()[:2]  # From above, and from the south-east.


def _frame(shown: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Points (n, 2) to keep in view: those shown, and each set of others that would not shrink them to a speck."""
    room = _MOST_ZOOM * np.where((size := np.ptp(shown, axis=0)) > 0, size, np.inf)
    points = np.vstack([shown, *(each for each in others if (np.ptp(np.vstack([shown, each]), axis=0) <= room).all())])
    return np.array([points.min(axis=0), points.max(axis=0)])


class Bars(Chart):
    def __init__(self, name: str, states: Sequence[Any], landmarks: Mapping[str, Sequence[int]]) -> None:
        super().__init__("belief", _HEIGHT, x_range=(-0.6, len(states) - 0.4), y_range=(0, 1))
        for i, (label, places) in enumerate(landmarks.items()):
            self.add(f"landmark{i}", "patches", label, color=shapes.GREY, fill_alpha=0.2, line_color=None)
            self.draw("", **{f"landmark{i}": self._bars(np.array(places), np.full(len(places), 2), 0.5)})
        self.add("shown", "patches", "belief", color=shapes.BLUE, fill_alpha=0.7, line_color=None)
        self.add("earlier", "patches", "a moment ago", **_EARLIER | {"color": shapes.INK})
        look = {"marker": "dash", "size": 18, "line_width": 3, "color": shapes.ORANGE}
        self.add("likelihood", "scatter", "how well it explains the reading, relative to the others", **look)
        self.add("truth", "scatter", "truth", **TRUTH)
        self.label(name, "probability")
        name_ticks(self.figure.xaxis, states)
        self.figure.xaxis.major_label_orientation = 0.6 if sum(len(str(each)) + 1 for each in states[:16]) > 40 else 0

    @staticmethod
    def _bars(places: np.ndarray, heights: np.ndarray, half: float = 0.38) -> list[list[np.ndarray]]:
        return [list(places[:, None] + half * np.array([-1, -1, 1, 1])), list(heights[:, None] * [0, 1, 1, 0])]

    def show(self, title: str, probs: np.ndarray, earlier: Any, likelihood: Any, truth: Any, top: float) -> None:
        """`top` is the greatest probability at any step, which keeps the axis steady."""
        top, kept = max(top, probs.max()), shapes.extremes(probs)
        self.figure.y_range.end = 1.15 * top
        self.draw(
            title,
            shown=self._bars(kept, probs[kept]),
            earlier=() if earlier is None else self._bars(kept, earlier[kept]),
            likelihood=() if likelihood is None else (kept, top * likelihood[kept]),
            truth=() if truth is None else ([truth], [1.08 * top]),
        )


class Density(Framed):
    def __init__(self) -> None:
        super().__init__("belief", _HEIGHT)
        self.add("shown", "patches", "belief", **_SHOWN)
        self.add("earlier", "patches", "a moment ago", **_EARLIER)
        self.add("reading", "scatter", "reading", marker="triangle", size=15, **READINGS)
        self.add("truth", "scatter", "truth", **TRUTH)

    def show(self, title: str, name: str, curves: list[np.ndarray], phase: int, reading: float, truth: float) -> None:
        """`curves` has points (n, 2) along each phase's density. The axes hold them all, so that they are steady."""
        cores = [curve[curve[:, 1] > 1e-3 * curve[:, 1].max()] for curve in curves]
        marks = [np.array([[value, 0]]) for value in (reading, truth) if np.isfinite(value)]
        frame = _frame(np.vstack([cores[phase], cores[phase] * [1, 0]]), *cores, *marks)
        self.draw(
            title,
            frame=frame.T,
            shown=[[each] for each in curves[phase].T],
            earlier=[[each] for each in curves[phase - 1].T] if phase else (),
            reading=known(np.array([reading]), np.zeros(1)) if phase == 2 else (),
            truth=known(np.array([truth]), np.zeros(1)) if phase else (),
        )
        self.label(name, "density")


class Plane(Framed):
    """Two components together, in a frame that follows the belief."""

    def __init__(self, pair: list[int], names: Sequence[str], tools: str = "", **options: Any) -> None:
        super().__init__("plane", _HEIGHT, tools, **options)
        self.pair = pair
        self.label(*(names[i] for i in pair))
        self._add_ground()
        self.add("earlier", "patches", "a moment ago", **_EARLIER)
        self.add("earlier_dots", "scatter", "a moment ago", color=shapes.GREY, **_DOTS | {"fill_alpha": 0.15})
        self.add("shown", "patches", "95% region", **_SHOWN)
        self.add("dots", "scatter", "particles", color=shapes.BLUE, **_DOTS)
        self.add("truth", "scatter", "truth", **TRUTH)

    def _add_ground(self) -> None:
        """Layers under the beliefs."""

    def _parts(self, belief: Any) -> tuple[list[np.ndarray], np.ndarray]:
        """The outlines and the dots, each as rows of points."""
        if belief is None or isinstance(belief, Particles):
            return [], np.empty((0, 2)) if belief is None else shapes.dots(belief, self.pair, evenly=True)[0][::2]
        return [ring for ring, weight in shapes.outlines(belief, self.pair, 0.95) if weight > 0.01], np.empty((0, 2))

    def _layers_of(self, belief: Any, earlier: Any, truth: np.ndarray | None) -> dict[str, Any]:
        layers: dict[str, Any] = {"truth": () if truth is None else known(*truth[self.pair, None])}
        for each, outlines, cloud in ((belief, "shown", "dots"), (earlier, "earlier", "earlier_dots")):
            rings, dots = self._parts(each)
            layers |= {outlines: [[ring[:, i] for ring in rings] for i in (0, 1)], cloud: dots.T}
        return layers

    def show(self, belief: Any, earlier: Any, truth: np.ndarray | None) -> None:
        points = [np.vstack([*rings, dots]) for rings, dots in map(self._parts, (belief, earlier))]
        self.draw("Two components together", frame=_frame(*points).T, **self._layers_of(belief, earlier, truth))


class Map(Plane):
    """The whole path over its readings, with the belief where it is."""

    def __init__(self, pair: list[int], names: Sequence[str], landmarks: Mapping[str, Sequence[Any]]) -> None:
        self._landmarks = {name: np.reshape(points, (-1, 2)) for name, points in landmarks.items()}
        super().__init__(pair, names, "pan,box_zoom,wheel_zoom,reset,save", match_aspect=True)
        self.figure.height, self.figure.tools[1].match_aspect = _HEIGHT + 60, True
        self.add("now", "scatter", "now", size=9, color=shapes.GREEN, line_color="white")

    def _add_ground(self) -> None:
        self.add("path", "line", "estimated path", color=shapes.BLUE, line_width=1.5)
        self.add("true_path", "line", "true path", **DASHED | {"color": shapes.INK})
        self.add("readings", "scatter", "readings", size=4, **READINGS)
        self.add_outliers()
        self.add("least_sure", "scatter", "least sure", marker="diamond", size=17, color=shapes.PURPLE)
        for i, (label, points) in enumerate(self._landmarks.items()):
            self.add(f"landmark{i}", "scatter", label, marker="triangle", size=16, level="annotation", **READINGS)
            self.draw("", **{f"landmark{i}": points.T})

    def show_run(self, run: Run, readings: np.ndarray, truth: Any, least_sure: Any, box: Sequence[np.ndarray]) -> None:
        """`box` has more points to keep in view. A cloud's mean may lie between its humps, so the truth replaces it."""
        path, readings = run.mean[:, self.pair], readings[:, self.pair]
        near = np.column_stack(list(map(shapes.near, readings.T, path.T)))
        points = np.vstack([path, near, *box, *self._landmarks.values()])
        frame = np.array([np.nanmin(points, axis=0), np.nanmax(points, axis=0)])
        odd = readings[run.steps.outlier][: shapes.MOST_DOTS]
        x, y = np.clip(odd, *frame).T
        self.draw(
            "",
            frame=frame.T,
            path=path[shapes.extremes(*path.T)].T if truth is None or "ess" not in run.steps else (),
            true_path=() if truth is None else truth[:, self.pair].T,
            readings=near[shapes.scattered(near[:, 1], near[:, 0])].T,
            outliers=known(x, y),
            values=numbers(x, y, shapes.off_scale(odd, *frame)),
            least_sure=path[least_sure, :, None] if truth is None else (),
        )

    def show(self, belief: Any, earlier: Any, truth: np.ndarray | None) -> None:
        now = () if isinstance(belief, Particles) else belief.mean[self.pair, None]
        self.draw("The path, and the belief on it", now=now, **self._layers_of(belief, earlier, truth))


class Attitude(Framed):
    """The body's axes among the world's, with draws of where their tips may be."""

    def __init__(self, start: int) -> None:
        super().__init__("attitude", _HEIGHT, match_aspect=True)
        self._quaternion = slice(start, start + 4)
        self.figure.axis.visible = self.figure.grid.visible = False
        self.add("world", "multi_line", "the world's axes", **DASHED)
        self.add("names", "text", text_color=shapes.GREY, text_align="center", text_baseline="middle")
        for axis, colour in zip("xyz", (shapes.RED, shapes.GREEN, shapes.BLUE), strict=True):
            self.add(axis, "line", f"body {axis}", color=colour, line_width=5, line_cap="round")
            self.add(f"{axis}_tips", "scatter", color=colour, **_DOTS)
        world = [[[0, end] for end in ends] for ends in _VIEW]
        self.draw("", frame=[[-1.1, 1.1]] * 2, world=world, names=[*1.12 * _VIEW, ["x", "y", "z"]])

    def show(self, belief: Any) -> None:
        quaternions = np.vstack([belief.mean, belief.sample(300, rng=0)])[:, self._quaternion]
        tips, layers = _VIEW @ Rotation.from_quat(quaternions).as_matrix(), dict[str, Any]()
        for i, axis in enumerate("xyz"):
            layers |= {axis: tips[0, :, i, None] * [0, 1], f"{axis}_tips": tips[1:, :, i].T}
        self.draw("The attitude, and where its axes may point", **layers)
