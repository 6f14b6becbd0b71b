"""Choosing how far back a move goes: until the noise since then could have spread the cloud as it is."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from beliefkit.beliefs.history import FLAGS, Birth, History, Layout, Stretch
from beliefkit.errors import ModelError
from beliefkit.filters.particle.cloud_kernels import WEIGH
from beliefkit.filters.particle.depletion import POINTS_A_DIRECTION, whitener_of
from beliefkit.filters.particle.models import NativeModel
from beliefkit.filters.particle.replay import CHOICE, Paths, Replay
from beliefkit.jit.ir.random import normals
from beliefkit.numerics.spaces import Space

_COVER = 0.7  # The share of the cloud's variance that the window's noise must give.
_GROWTH = 1.6  # From one length that is tried to the next.
_GAP = 0.9  # The share of a window's ticks that are moves, past which it is a gap.
_MOST_NUMBERS = 8192
_MOST_PARTICLES = 20_000  # A larger cloud is moved through this many, which bounds the time and memory.
_MOST_DRAWS = 1 << 22  # Of all the particles that are moved.


class Window(NamedTuple):
    """The steps whose random numbers are moved.

    Attributes:
        uncovered: In how many directions their noise falls short of the cloud's spread.
        is_cut: Whether what comes before them cannot be replayed.
        is_opaque: Whether the motion draws numbers that cannot be replayed, which are then drawn afresh every time.
    """

    replay: Replay
    uncovered: int = 0
    is_cut: bool = False
    is_opaque: bool = False

    def room(self, count: int) -> int:
        """How many of so many particles it can move."""
        return min(count, _MOST_PARTICLES, _MOST_DRAWS // (1 + len(self.replay.kinds) + self.replay.key_count))


def probe_count(space: Space) -> int:
    """How many particles tell how much a window's noise does."""
    return max(128, POINTS_A_DIRECTION * space.size + 1) if space.size <= 24 else 128


def agree(replayed: np.ndarray, states: np.ndarray, space: Space) -> np.ndarray:
    """For each column, whether a replay gave the state, but for rounding and an integrator's error."""
    slack = 1e-4 * space.centred(states.T)[1].std(axis=0) + 1e-7 * np.abs(space.pooled(states.T))
    with np.errstate(invalid="ignore"):
        return (np.abs(space.minus(replayed.T, states.T)) <= slack).all(axis=1)


def _candidates(history: History) -> Iterator[tuple[list[Stretch], int]]:
    """The runs of latest stretches that begin at an anchor, shortest first, each with its ticks."""
    stretches, numbers, ticks = [], 0, 0
    for stretch in history.backwards():
        stretches.append(stretch)
        numbers, ticks = numbers + stretch.numbers, ticks + stretch.ticks
        if numbers > _MOST_NUMBERS and len(stretches) > 2:
            return
        before = stretch.before
        if stretch.is_anchor and not (before and isinstance(before.rule, Birth) and before.rule.is_start):
            yield stretches, ticks


def _lengths(history: History, longest: float) -> list[int]:
    """How many stretches to try: from a little less than last time, and growing geometrically."""
    found = [(len(stretches), ticks) for stretches, ticks in _candidates(history)]
    found = found[:1] + [(count, ticks) for count, ticks in found[1:] if ticks <= longest]
    lengths, least = list[int](), history.window / _GROWTH
    for count, ticks in found:
        if ticks >= least or count == found[-1][0]:
            lengths, least = [*lengths, count], ticks * _GROWTH
    return lengths


def _uncovered(replay: Replay, items: np.ndarray, states: np.ndarray, rng: np.random.Generator) -> int | None:
    """By replaying some particles with their own noise and with fresh noise. None if the first goes elsewhere."""
    space, count, own = replay.model.space, len(items), replay.paths_of(items, rng)
    fresh = np.where(
        (replay.kinds == CHOICE)[:, None], own.draws, normals(own.draws.size, rng).reshape(own.draws.shape)
    )
    other = own._replace(draws=fresh, keys=rng.integers(2**64, size=own.keys.shape, dtype=np.uint64))
    ends = replay.ends(Paths(*(np.concatenate(pair, axis=-1) for pair in zip(own, other, strict=True))))
    replayed = np.isfinite(ends[:, :count]).all(axis=0)
    if agree(ends[:, :count], states, space).sum() < max(1, 0.9 * replayed.sum()) or not replay.is_unchanged():
        return None
    white = whitener_of(states.T, space)
    by_noise = np.nan_to_num(white @ space.minus(ends[:, count:].T, states.T).T, posinf=0, neginf=0)
    by_cloud = white @ space.minus(np.roll(states, count // 2, axis=1).T, states.T).T
    if 1 < len(white) < count / POINTS_A_DIRECTION:
        axes = np.linalg.eigh(by_noise @ by_noise.T)[1].T
        by_noise, by_cloud = axes @ by_noise, axes @ by_cloud
    # Rare jumps give a large mean square, and leave most particles where they were.
    noise, cloud = (np.partition(np.square(gaps), count // 2, axis=1) for gaps in (by_noise, by_cloud))
    wanted = _COVER if len(white) < count / POINTS_A_DIRECTION else _COVER / 2
    short = (noise.mean(axis=1) < 2 * wanted) | (noise[:, count // 2] < wanted / 2 * cloud[:, count // 2])
    return int(short.sum())


def choose(
    history: History,
    model: NativeModel,
    items: np.ndarray,
    states: np.ndarray,
    rng: np.random.Generator,
    longest: float = math.inf,
    factor: float = 1.0,
) -> Window | None:
    """The shortest window that covers as many directions as any does, of at most `longest` ticks if there is one.

    `items` are typical particles of the cloud, and `states` theirs. It is then made `factor` times as long, unless
    it is mostly a gap in the readings, since earlier ones would only stiffen its moves.
    """
    stretches, best, cost = list(history.backwards()), None, 0
    for count in _lengths(history, longest):
        try:
            replay = Replay(stretches[count - 1 :: -1], history.ancestors, model)
            uncovered = _uncovered(replay, items, states, rng)
        except ModelError:
            uncovered = None
        if uncovered is None and best is None and history.window:
            history.window = 0
            return choose(history, model, items, states, rng, longest, factor)
        if uncovered is None:
            history.is_fragile = history.is_opaque = True
            best = _one_step(history, model) if best is None else best._replace(is_cut=True)
            break
        cost, uncovered = cost + replay.cost, 0 if replay.start else uncovered
        if best is None or uncovered < best.uncovered:
            best, history.window = Window(replay, uncovered), replay.ticks - 1
        elif not uncovered:
            best = Window(replay)
        if not uncovered and (replay.ticks - 1 >= factor * history.window or replay.moves > _GAP * replay.ticks):
            break
    if best is not None:
        best.replay.cost = cost
    return best


def _one_step(history: History, model: NativeModel) -> Window | None:
    """A window in which nothing needs to be replayed exactly, since it has no reading but the last."""
    stretches, _ = next(_candidates(history))
    flags = np.concatenate([each.rows.view(np.int64)[:, FLAGS] for each in stretches[::-1] if each.rows is not None])
    if (flags[:-1] & WEIGH).any() or any(
        each.ticks for each in stretches[1:] if isinstance(each.rule, Layout) and not each.rule.bound
    ):
        return None
    return Window(Replay(stretches[::-1], history.ancestors, model), model.space.dof, is_cut=True, is_opaque=True)
