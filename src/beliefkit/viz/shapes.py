"""What is drawn, as plain arrays: the plots and the explorer share it."""

import math
from typing import Any

import numpy as np
from scipy.special import ndtri

from beliefkit.beliefs import checks
from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.gaussian import DiagonalGaussian, Gaussian
from beliefkit.beliefs.mixture import Mixture
from beliefkit.beliefs.particles import Particles
from beliefkit.beliefs.uniform import Uniform
from beliefkit.filters.particle.resampling import at_points
from beliefkit.filters.run import Run
from beliefkit.numerics.spaces import wrap

# Okabe and Ito's colours, which stay apart under each kind of colour blindness.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED)
INK, GREY = "#222222", "#8a8a8a"

NO_DATE = np.datetime64("1970-01-01")  # The day on which bare times of day fall.
BINS = 1500  # More than a plot has pixels across.
MOST_DOTS = 5000
_GRID = (400, 150)  # A cell is about as large as a dot.


def label_of(name: Any, longest: int) -> str:
    """A name on one line, with nothing unprintable."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    return text if len(text) <= longest else text[: longest - 1] + "…"


def time_in_words(time: Any) -> str:
    if isinstance(time, np.datetime64):
        return str(time).removeprefix(f"{NO_DATE}T").removesuffix(".000000").replace("T", " ")
    return f"{time:.15g}"


def half_width(level: float) -> float:
    """How many standard deviations either side of a normal's mean hold the probability `level`."""
    return float(ndtri(0.5 + checks.between("level", level, 0, 1, ends=False) / 2))


def ellipse(mean: np.ndarray, cov: np.ndarray, level: float) -> np.ndarray:
    """Points (n, 2) around the region that holds `level` of a Gaussian in the plane, which may be singular."""
    radius = np.sqrt(-2 * np.log1p(-checks.between("level", level, 0, 1, ends=False)))
    std = np.sqrt(cov.diagonal())
    phase = np.arccos(np.clip(cov[0, 1] / std[0] / std[1], -1, 1)) if std.all() else 0.0
    return mean + radius * std * np.cos(np.linspace(0, 2 * np.pi, 121)[:, None] - [0, phase])


def marginal_covs(run: Run, chosen: list[int]) -> np.ndarray:
    """Each step's covariance of some components, without forming that of all."""
    if run.rotations:
        slopes = run.space.slopes(run.mean, chosen)
        return slopes @ run.cov @ slopes.mT
    if run.deviations is None:
        return run.cov[(..., *np.ix_(chosen, chosen))]
    deviations = run.deviations[..., chosen]
    return deviations.mT @ deviations


def component_std(run: Run, component: int) -> np.ndarray:
    """Each step's standard deviation of one entry of the mean, which may be one of a quaternion's four."""
    return np.sqrt(marginal_covs(run, [component])[..., 0, 0].clip(0))


def by_components(belief: Continuous) -> Continuous:
    """The belief with each quaternion as four plain numbers, near those of its mean."""
    space, mean = belief.space, belief.mean
    if not space.rotations:
        return belief
    if isinstance(belief, Particles):
        return Particles(space.aligned(belief.states, mean), belief.weights, space.angles)
    parts = []
    for part, _ in _modes(belief):
        centre = space.aligned(part.mean, mean)
        slopes = space.slopes(centre, range(space.size))
        root = slopes @ part.to_gaussian()._root.T
        parts.append(Gaussian(centre, root @ root.T))
    return Mixture(parts, belief.weights, space.angles) if isinstance(belief, Mixture) else parts[0]


def outlines(belief: Continuous, pair: list[int], level: float) -> list[tuple[np.ndarray, float]]:
    """The box, or each mode's ellipse, in the plane of two components, with its weight."""
    if isinstance(belief, Uniform):
        (left, bottom), (right, top) = belief.low[pair], belief.high[pair]
        return [(np.array([[left, bottom], [right, bottom], [right, top], [left, top], [left, bottom]]), 1.0)]
    if isinstance(belief, DiagonalGaussian):
        return [(ellipse(belief.mean[pair], np.diag(belief.std[pair] ** 2), level), 1.0)]
    return [(ellipse(part.mean[pair], part.cov[np.ix_(pair, pair)], level), weight) for part, weight in _modes(belief)]


def _modes(belief: Continuous) -> list[tuple[Continuous, float]]:
    return list(zip(belief.components, belief.weights, strict=True)) if isinstance(belief, Mixture) else [(belief, 1.0)]


def _states(cloud: Particles) -> np.ndarray:
    """With each angle unwrapped about its mean."""
    return cloud.mean + cloud.space.minus(cloud.states, cloud.mean) if cloud.angles else cloud.states


def dots(cloud: Particles, pair: list[int], evenly: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Points (n, 2) to draw, and their weights as multiples of an even share. A large cloud is resampled `evenly`."""
    points = _states(cloud)[:, pair]
    if len(cloud) <= MOST_DOTS and not evenly:
        return points, cloud.weights * len(cloud)
    return points[at_points(cloud.weights, (np.arange(MOST_DOTS) + 0.5) / MOST_DOTS)], np.ones(MOST_DOTS)


def density(belief: Continuous, component: int) -> tuple[np.ndarray, np.ndarray]:
    """Points along one component's density. An exactly known value is a stroke as high as its probability."""
    if isinstance(belief, Particles) and belief.std[component] > 0:
        values, span = _states(belief)[:, component], belief.quantile([1e-4, 1 - 1e-4])[:, component]
        if np.ptp(span) > 1e-12 * np.abs(span).max():
            bins = int(np.clip(np.sqrt(belief.ess), 8, 80))
            heights, edges = np.histogram(values, bins, tuple(span), weights=belief.weights, density=True)
            return np.repeat(edges, 2), np.pad(np.repeat(heights, 2), 1)
    if isinstance(belief, Uniform) and belief.std[component] > 0:
        low, high = belief.low[component], belief.high[component]
        return np.repeat([low, high], 2), np.array([0, 1, 1, 0]) / (high - low)
    modes = [(part.mean[component], part.std[component], weight) for part, weight in _modes(belief)]
    x = np.sort(np.concatenate([mean + std * np.linspace(-4, 4, 161) for mean, std, _ in modes]))
    y = np.zeros_like(x)
    for mean, std, weight in modes:
        if std:
            y += weight * np.exp(-0.5 * ((x - mean) / std) ** 2) / (std * np.sqrt(2 * np.pi))
        else:
            y[x.searchsorted(mean) + 1] += weight
    return x, y


def spins(angle: np.ndarray) -> bool:
    """Whether an angle mostly turns so far in a step that its series cannot tell which way it went."""
    turns = np.abs(wrap(np.diff(angle[np.isfinite(angle)])))
    return bool(turns.size and np.median(turns) > 1)


def unwrapped(angle: np.ndarray) -> np.ndarray:
    """An angle's series with no jumps."""
    angle, known = angle.copy(), np.isfinite(angle)
    angle[known] = np.unwrap(angle[known])
    return angle


def beside(values: np.ndarray, mean: np.ndarray, is_angle: bool) -> np.ndarray:
    """The values, which if they are angles are moved by whole turns to lie beside the mean."""
    return mean + wrap(values - mean) if is_angle else values


def near(readings: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The readings, but for those so far from the mean that a picture with them would flatten everything else."""
    misses = np.abs(readings - mean)
    if np.isnan(misses).all():
        return readings
    room = max(np.nanmax(mean) - np.nanmin(mean), 10 * np.nanmedian(misses))
    return np.where(misses <= room, readings, np.nan)


def extent(low: np.ndarray, high: np.ndarray, *whole: np.ndarray) -> tuple[float, float]:
    """Limits that cut a band off at the few steps, such as a vague start's, where it would flatten all the others."""
    widths = high - low
    known = np.isfinite(widths)
    usual = widths <= 10 * np.percentile(widths[known], 90, method="lower") if known.any() else known
    values = np.concatenate([low[usual], high[usual], *whole])
    values = values[np.isfinite(values)]
    bottom, top = (values.min(), values.max()) if len(values) else (0.0, 0.0)
    margin = (top - bottom or abs(top) or 1) / 10
    return float(bottom - margin), float(top + margin)


def view(low: np.ndarray, high: np.ndarray, kept: list[np.ndarray], far: np.ndarray) -> tuple[float, float] | None:
    """The `extent` of a band and of what is `kept`, if it is much less than that of all the band and of `far`."""
    bottom, top = extent(low, high, *kept)
    everything = np.concatenate([low, high, far])
    return (bottom, top) if np.ptp(np.append(everything[np.isfinite(everything)], top)) > 1.7 * (top - bottom) else None


def pinned(values: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """The values, with those that are off the picture just inside its edge."""
    margin = (limits[1] - limits[0]) / 15
    return np.clip(values, limits[0] + margin, limits[1] - margin)


def off_scale(values: np.ndarray, low: Any, high: Any) -> dict[int, str]:
    """By index, the text for the farthest few values or points beyond these limits, whose marks are at the edge."""
    points = values[:, None] if values.ndim == 1 else values
    beyond = np.nan_to_num(np.maximum(low - points, points - high).max(axis=1))
    return {int(i): ", ".join(f"{x:.6g}" for x in points[i]) for i in np.argsort(-beyond)[:5] if beyond[i] > 0}


def least_sure(run: Run, pair: list[int], seen: np.ndarray) -> tuple[int, float]:
    """The step with the widest position, and its standard deviation, once there is a reading for each component."""
    spreads = np.sqrt(np.trace(marginal_covs(run, pair), axis1=1, axis2=2) / 2)
    step = int(np.where(np.cumsum(seen) >= min(run.mean.shape[1], seen.sum()), spreads, -1).argmax())
    return step, float(spreads[step])


def extremes(*series: np.ndarray) -> np.ndarray:
    """The indices that a picture needs: the ends, and each series' least and greatest value in each short stretch."""
    count = len(series[0])
    if count <= 2 * BINS:
        return np.arange(count)
    width = math.ceil(count / BINS)
    starts, kept = np.arange(0, count, width), [np.array([0, count - 1])]
    for values in series:
        rows = np.pad(values, (0, -count % width), constant_values=np.nan).reshape(-1, width)
        kept.append(starts + np.where(np.isnan(rows), np.inf, rows).argmin(1))
        kept.append(starts + np.where(np.isnan(rows), -np.inf, rows).argmax(1))
    return np.unique(np.concatenate(kept))


def scattered(y: np.ndarray, x: np.ndarray | None = None) -> np.ndarray:
    """The indices to draw as dots: of the finite points, one in each cell of a fine grid, and an even sample."""
    seen = np.flatnonzero(np.isfinite(y if x is None else x + y))
    if len(seen) <= MOST_DOTS:
        return seen
    column, row = (
        ((values - values.min()) / (np.ptp(values) or 1) * (cells - 1)).astype(int)
        for values, cells in zip((seen if x is None else x[seen], y[seen]), _GRID, strict=True)
    )
    grid = np.full(_GRID, -1)
    grid[column, row] = seen
    return np.union1d(grid[grid >= 0], seen[:: len(seen) // MOST_DOTS])


def _starts(count: int, most: int) -> np.ndarray:
    """The first index of each of at most `most` equal stretches."""
    return np.arange(0, count, math.ceil(count / most))


def envelope(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A band of few points that holds the whole of a band of many."""
    if len(x) <= 2 * BINS:
        return x, low, high
    starts = _starts(len(x), BINS)
    ends = np.column_stack([starts, np.append(starts[1:], len(x)) - 1]).ravel()
    return x[ends], np.repeat(np.fmin.reduceat(low, starts), 2), np.repeat(np.fmax.reduceat(high, starts), 2)


def heat(probs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Probabilities as an image (states, steps), averaged over neighbouring steps and summed over neighbouring
    states if there are too many to see, and the first step and state of each cell."""
    steps, states = _starts(len(probs), BINS), _starts(probs.shape[1], 300)
    means = np.add.reduceat(probs, steps) / np.diff(steps, append=len(probs))[:, None]
    return np.add.reduceat(means, states, axis=1).T, steps, states
