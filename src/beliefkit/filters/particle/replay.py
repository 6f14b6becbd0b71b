"""Doing stretches of a cloud's history again, for chosen particles and with any random numbers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from beliefkit.beliefs.history import FLAGS, SEED, WITNESS, Birth, Layout, Stretch
from beliefkit.errors import ModelError
from beliefkit.filters.particle import cloud_kernels as layout
from beliefkit.filters.particle.cloud import Cloud
from beliefkit.filters.particle.cloud_kernels import MOVE, PROPOSE, STEP, WEIGH
from beliefkit.filters.particle.models import NativeModel
from beliefkit.filters.particle.passes import Passes
from beliefkit.filters.particle.samples import tested_source
from beliefkit.jit.ir.arrays import padded
from beliefkit.jit.ir.random import keys_of
from beliefkit.jit.runtime.interpreter import caller

# The kinds of random number. All but the first reach the model as uniform numbers: those of a motion, those that
# place a state in a box, those that pick a centre, and those that say whether a particle was injected.
NORMAL, UNIFORM, BOX, PICK, CHOICE = range(5)
_EDGE = 2.0**-53
_ALL = MOVE | WEIGH | PROPOSE
_WITNESSES = 6


def to_normal(uniform: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri

    return ndtri(np.clip(uniform, _EDGE, 1 - _EDGE))


def to_uniform(normal: np.ndarray) -> np.ndarray:
    from scipy.special import ndtr

    return np.clip(ndtr(normal), _EDGE, 1 - _EDGE)


class Paths(NamedTuple):
    """All that decides where some particles went, with a column for each.

    Attributes:
        anchors: The states before the first step.
        draws: Random numbers, each standard normal a priori.
        keys: For each move that may draw more than these, what the rest follow from.
        origins: The particles' places in the stretch before the first.
    """

    anchors: np.ndarray
    draws: np.ndarray
    keys: np.ndarray
    origins: np.ndarray

    def take(self, chosen: np.ndarray) -> "Paths":
        return Paths(*(np.take(part, chosen, axis=-1) for part in self))


class _Births:
    """The leg of a replay in which particles are drawn from a source."""

    length, key_count = 1, 0

    def __init__(self, stretch: Stretch, model: NativeModel) -> None:
        assert isinstance(stretch.rule, Birth)
        self.birth, self.space, self.source = stretch.rule, model.space, tested_source(stretch.rule, model.space)
        self.kinds = np.repeat([CHOICE, NORMAL, BOX, PICK], [not self.birth.is_start, *self.source.counts])
        self.flags = self.moves = np.zeros(1, int)
        if not self.source.fits(self.space) or (stretch.draws is not None and len(stretch.draws) != len(self.kinds)):
            raise ModelError("belief: its history is of another model")

    def gather(
        self, pieces: list[tuple[Stretch, np.ndarray]], draws: np.ndarray, keys: np.ndarray, rng: np.random.Generator
    ) -> None:
        ((stretch, items),) = pieces
        if stretch.draws is not None:
            draws[:] = stretch.draws[:, items]
            return
        assert stretch.states is not None
        draws[:] = self.source.draws_of(stretch.states[:, items], items, self.space, rng)
        if (uniform := self.kinds != NORMAL).any():
            draws[uniform] = to_normal(draws[uniform])

    def run(self, cloud: Cloud, tape: np.ndarray, keys: np.ndarray, first: int, end: int, flags: int) -> None:
        own = slice(tape.shape[1]) if self.birth.is_start else np.flatnonzero(tape[0] < 0.5)
        cloud.states[:, own] = self.source.states(tape[not self.birth.is_start :, own], self.space).T

    def stretch(self, paths: Paths, states: np.ndarray | None, first: int, end: int) -> Stretch:
        return self.birth.stretch(None, paths.draws.copy())


class _Steps:
    """The leg of a replay that goes through steps of one layout."""

    def __init__(self, stretches: Sequence[Stretch], model: NativeModel) -> None:
        assert isinstance(stretches[0].rule, Layout)
        self.layout, self.rows = stretches[0].rule, np.concatenate([each.rows for each in stretches])
        self.passes = passes = Passes(*model.bound_to(self.layout, self.rows), taped=True)
        self.length, self.slots, self._arrays = len(self.rows), passes.slots, passes.arrays
        self.flags = self.rows.view(np.int64)[:, FLAGS]
        self.moves = self.flags & (MOVE | PROPOSE) > 0
        self._before = before = np.append(0, self.moves.cumsum())  # For each step, the moves before it.
        self._plan = np.column_stack([self.flags, before[:-1] * self.slots.length, before[:-1] * self.slots.keyed])
        own = [NORMAL] * (self.slots.length - self.slots.uniforms) + [UNIFORM] * self.slots.uniforms
        self.kinds, self.key_count = np.tile(np.array(own, int), before[-1]), before[-1] * self.slots.keyed
        self._tick_size = self.layout.tick_size(self.rows)

    def gather(
        self, pieces: list[tuple[Stretch, np.ndarray]], draws: np.ndarray, keys: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Fill in the random numbers of some particles, given their places in each stretch."""
        if not len(draws) + len(keys):
            return
        seeds, length, row = self.rows[self.moves, SEED], self.slots.length, 0
        for seeded, group in groupby(pieces, lambda piece: piece[0].draws is None):
            first, found = self._before[row], []
            for stretch, items in group:
                assert stretch.rows is not None
                moves, row = slice(self._before[row], self._before[row + len(stretch.rows)]), row + len(stretch.rows)
                if stretch.draws is None or stretch.keys is None:
                    found.append(keys_of(seeds[moves], items))
                    continue
                rows = slice(moves.start * length, moves.stop * length)
                if (len(stretch.draws), len(stretch.keys)) != (len(draws[rows]), len(keys[moves])):
                    raise ModelError("belief: its history is of another model")
                draws[rows], keys[moves] = stretch.draws[:, items], stretch.keys[:, items]
            if seeded:
                own, rows = np.concatenate(found), slice(first * length, self._before[row] * length)
                draws[rows] = self.passes.tape_of(own)
                if self.slots.keyed:
                    keys[first : first + len(own)] = own
                if self.slots.uniforms:
                    uniform = self.kinds[rows] == UNIFORM
                    draws[rows][uniform] = to_normal(draws[rows][uniform])

    def run(self, cloud: Cloud, tape: np.ndarray, keys: np.ndarray, first: int, end: int, flags: int) -> None:
        """The weights gain each step's log-likelihood."""
        passes = self.passes
        passes.arrays, caller.objects = (*self._arrays, self._plan, tape, keys), passes.series.objects
        in_python = passes.evaluated or passes.guide is not None or passes.draws_in_python
        for start, stop in pairwise(range(first, end + 1)) if in_python else [(first, end)]:
            own, row, key = self._plan[start].tolist()
            own, cloud.control[layout.END] = flags & (own if in_python else MOVE | WEIGH), stop
            if passes.draws_in_python and own & (MOVE | PROPOSE):
                passes.lend_draws(tape[row : row + self.slots.length], keys[key, : cloud.count])
            passes.in_stages(cloud, start, own)
            if in_python and own & PROPOSE:
                cloud.states, cloud.spare = cloud.spare, cloud.states
                cloud.states[:, cloud.count :] = cloud.states[:, :1]

    def is_unchanged(self, model: NativeModel) -> bool:
        """Whether the sensors still give what they gave. Only a table, Python or a file can have changed them."""
        if self.layout.bound is not None and self.passes.launcher.constants.is_sealed:
            return True
        cloud, steps = _cloud(model, 1), np.flatnonzero(np.isfinite(self.rows[:, WITNESS]) & (self.flags & WEIGH > 0))
        for step in steps[:: 1 + len(steps) // _WITNESSES].tolist():
            score, *cloud.points[0] = self.rows[step, WITNESS : WITNESS + 1 + cloud.size]
            cloud.settle(0.0)
            self.run(cloud, np.empty((0, 0)), np.empty((0, 0)), step, step + 1, WEIGH)
            if not abs(cloud.logs[0] - score) <= 1e-6 * (1 + abs(score)):
                return False
        return True

    def stretch(self, paths: Paths, states: np.ndarray | None, first: int, end: int) -> Stretch:
        """Some of these steps as the paths took them."""
        since, until, slots = int(self._before[first]), int(self._before[end]), self.slots
        draws, keys = paths.draws[since * slots.length : until * slots.length].copy(), paths.keys[since:until].copy()
        ticks = until - since + int(np.count_nonzero(self.flags[first:end] & (WEIGH | PROPOSE)))
        size = ticks * self._tick_size + draws.nbytes + keys.nbytes + (0 if states is None else states.nbytes)
        rows = self.rows[first:end].copy()
        return Stretch(None, None, states, self.layout, rows, draws, keys, ticks, len(draws) + len(keys), size)


def _cloud(model: NativeModel, count: int) -> Cloud:
    """One whose weights add up in place."""
    cloud = Cloud(model.space, count)
    cloud.new_logs = cloud.logs
    return cloud


def scores_at(points: np.ndarray, own: Layout, rows: np.ndarray, model: NativeModel) -> np.ndarray:
    """Shape (rows, points): the log-likelihood of each row's reading. It is NaN where the sensor is undefined."""
    steps, cloud, found = _Steps([Stretch(None, None, None, own, rows)], model), _cloud(model, len(points)), []
    with forgiving(model):
        for step in range(len(rows)):
            cloud.points[:] = points
            cloud.settle(0.0)
            steps.run(cloud, np.empty((0, 0)), np.empty((0, 0)), step, step + 1, WEIGH)
            found.append(cloud.log_weights)
    return np.array(found)


@contextmanager
def forgiving(model: NativeModel) -> Iterator[None]:
    """A function that fails gives NaN, since the filter may never have visited the state."""
    caller.forgiving = True
    try:
        yield
    finally:
        caller.forgiving, caller.objects = False, model.series.objects


class Replay:
    """Consecutive stretches, of which the first is an anchor. `ancestors` lead from the cloud into the last.

    Attributes:
        kinds: The kind of each row of the paths' draws.
        ticks: The moves and readings that it goes through.
        cost: How many it has replayed, summed over particles.
    """

    def __init__(self, stretches: Sequence[Stretch], ancestors: np.ndarray | None, model: NativeModel) -> None:
        self.stretches, self.ancestors, self.model, self.cost = stretches, ancestors, model, 0
        self.ticks = 1 + sum(stretch.ticks for stretch in stretches)
        self._groups = [list(group) for _, group in groupby(stretches, lambda stretch: id(stretch.rule))]
        self.legs = [
            _Births(group[0], model) if isinstance(group[0].rule, Birth) else _Steps(group, model)
            for group in self._groups
        ]
        self.kinds = np.concatenate([leg.kinds for leg in self.legs])
        edges = np.cumsum([(0, 0), *((len(leg.kinds), leg.key_count) for leg in self.legs)], axis=0).tolist()
        self._spans = [(slice(a, b), slice(c, d)) for (a, c), (b, d) in pairwise(edges)]
        self.key_count, self._uniform = edges[-1][1], np.flatnonzero(self.kinds)
        self.start = self.legs[0].source if isinstance(self.legs[0], _Births) else None
        self._cloud: Cloud | None = None

    @property
    def moves(self) -> int:
        return sum(int(leg.moves.sum()) for leg in self.legs)

    def is_unchanged(self) -> bool:
        with forgiving(self.model):
            return all(leg.is_unchanged(self.model) for leg in self.legs if isinstance(leg, _Steps))

    def paths_of(self, items: np.ndarray, rng: np.random.Generator) -> Paths:
        """Those of these particles of the cloud."""
        places, count = [], len(items)
        items = items if self.ancestors is None else self.ancestors[items]
        for stretch in reversed(self.stretches):
            places.append(items)
            items = items if stretch.ancestors is None else stretch.ancestors[items]
        states = None if self.start else self.stretches[0].states
        anchors = np.zeros((self.model.space.size, count)) if states is None else states[:, places[-1]]
        draws, keys = np.empty((len(self.kinds), count)), np.empty((self.key_count, count), np.uint64)
        for leg, group, (rows, moves) in zip(self.legs, self._groups, self._spans, strict=True):
            leg.gather([(stretch, places.pop()) for stretch in group], draws[rows], keys[moves], rng)
        return Paths(anchors, draws, keys, items)

    def _load(self, paths: Paths) -> tuple[Cloud, np.ndarray, np.ndarray]:
        """A cloud at the anchors, and the draws and keys as kernels read them."""
        count = len(paths.origins)
        if self._cloud is None or self._cloud.count != count:
            self._cloud = _cloud(self.model, count)
            self._tape, self._keys = (np.empty((len(part), padded(count)), part.dtype) for part in paths[1:3])
        cloud, tape, keys, self.cost = self._cloud, self._tape, self._keys, self.cost + self.ticks * count
        cloud.states[:, :count], tape[:, :count], keys[:, :count] = paths[:3]
        cloud.settle(0.0)
        if len(self._uniform):
            tape[self._uniform, :count] = to_uniform(paths.draws[self._uniform])
        tape[:, count:], keys[:, count:] = tape[:, :1], keys[:, :1]
        return cloud, tape, keys

    def _run(self, index: int, loaded: tuple[Cloud, np.ndarray, np.ndarray], first: int, end: int, flags: int) -> None:
        (cloud, tape, keys), (rows, moves) = loaded, self._spans[index]
        if end > first:
            with forgiving(self.model):
                self.legs[index].run(cloud, tape[rows], keys[moves], first, end, flags)

    def ends(self, paths: Paths) -> np.ndarray:
        """The states that the paths lead to, as columns."""
        loaded = self._load(paths)
        for index, leg in enumerate(self.legs):
            self._run(index, loaded, 0, leg.length, MOVE | PROPOSE)
        return loaded[0].points.T.copy()

    def weighed(self, paths: Paths, apart: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The ends; the log-likelihood of the readings; and, if it is `apart` from that, the last one's."""
        loaded, last = self._load(paths), len(self.legs) - 1
        cloud, end = loaded[0], self.legs[last].length
        for index, leg in enumerate(self.legs):
            self._run(index, loaded, 0, leg.length - (apart and index == last), _ALL)
        if apart:
            self._run(last, loaded, end - 1, end, MOVE)
        past = cloud.logs[: cloud.count].copy()
        cloud.settle(0.0)
        if apart:
            self._run(last, loaded, end - 1, end, WEIGH)
        return cloud.points.T.copy(), past, cloud.logs[: cloud.count].copy()

    def pieces(self, paths: Paths, every: int | None) -> Iterator[tuple[Stretch, bool]]:
        """The stretches as these paths took them, cut before every so many moves, or else before every step.

        Each comes with whether it begins at a cut, where it has its states.
        """
        loaded, moves = self._load(paths), 0
        for index, (leg, (rows, keys)) in enumerate(zip(self.legs, self._spans, strict=True)):
            own, ordinals = paths._replace(draws=paths.draws[rows], keys=paths.keys[keys]), moves + leg.moves.cumsum()
            cuts = leg.flags & STEP > 0 if every is None else leg.moves & ((ordinals - 1) % every == 0)
            cuts[0] |= index == 0 and not self.start
            for first, end in pairwise(sorted({0, *np.flatnonzero(cuts).tolist(), leg.length})):
                yield leg.stretch(own, loaded[0].points.T.copy() if cuts[first] else None, first, end), cuts[first]
                self._run(index, loaded, first, end, MOVE | PROPOSE)
            moves = ordinals[-1]

    def columns(self, most: int) -> np.ndarray:
        """For each row of the draws, its group among about `most`: the same draw of neighbouring moves."""
        together, moves, labels = -(-len(self.kinds) // most), 0, []
        if together <= 1:
            return np.arange(len(self.kinds))
        for index, leg in enumerate(self.legs):
            count, rows = int(leg.moves.sum()), np.arange(len(leg.kinds))
            if count and len(rows):
                move, slot = np.divmod(rows, len(rows) // count)
                labels.append(((moves + move) // together << 24) + slot)
            else:
                labels.append(-1 - (index << 24) - rows)
            moves += count
        return np.unique(np.concatenate(labels), return_inverse=True)[1]
