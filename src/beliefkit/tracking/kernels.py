"""One frame's Gaussian algebra on all tracks at once. A track is a row of `states`, which is its packed belief."""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from beliefkit.beliefs.packed import HEADER, Layout
from beliefkit.beliefs.particles import Particles
from beliefkit.beliefs.stack import Stack
from beliefkit.beliefs.stock import as_stock
from beliefkit.errors import ModelError, expecting_lost_tracks
from beliefkit.filters.base import Filter
from beliefkit.filters.gaussian.driver import GaussianFilter
from beliefkit.filters.gaussian.series import failure
from beliefkit.filters.gaussian.state import LoopCarry, State
from beliefkit.filters.imm import merge
from beliefkit.jit.ir.builder import Array, Builder
from beliefkit.jit.ir.ops import maximum
from beliefkit.jit.runtime.interpreter import caller
from beliefkit.models.compiled.launcher import reading
from beliefkit.models.compiled.terms import StepContext
from beliefkit.models.series import Series
from beliefkit.numerics.factored import compose, variances

_NEGLIGIBLE = 1e-6  # A hypothesis with a smaller share is left out of a track's mixture.


def row_sums(rows: np.ndarray) -> np.ndarray:
    """For short rows this is several times as quick as `sum` or `all` along them."""
    return rows @ np.ones(rows.shape[1])


class FrameKernels:
    """A stock filter, bound to a frame's inputs and sensor, for tracks like `belief`."""

    def __init__(self, tracker: GaussianFilter, belief: Any, series: Series, moves: bool) -> None:
        self.tracker, self.template = tracker, tracker._packed(belief)
        bound = tracker._kernels(self.template, series, moves)
        self.launcher, self.layout = bound.launcher, bound.layout
        self.sensors = next(iter(self.launcher.sensors.values()), [])

    def _each(self, write: Callable[..., None], count: int, **arrays: np.ndarray) -> None:
        """Run `write(context, i, **rows)` for each i up to `count`. Of a matrix it gets row i, and a vector whole."""

        def loop(k: Builder, named: dict[str, Array], read: Callable[..., Any]) -> None:
            context = read(self.launcher.ops(k)).context(0)
            for i in k.range(0, k.arguments[1]):
                rows = {name: a.at(i * a.stride(0)) if arrays[name].ndim > 1 else a for name, a in named.items()}
                write(context, i, **rows)

        if count:
            caller.objects = self.launcher.series.objects
            self.launcher.launch((write.__qualname__, self.tracker._structure(), self.layout), loop, **arrays)(count)

    def _check(self, results: np.ndarray, states: np.ndarray, moves: bool) -> None:
        if not np.isfinite(results).all():
            x = states[np.isfinite(results).all(axis=1).argmin(), HEADER : HEADER + self.layout.size]
            raise failure(self.launcher, x, 0, 0, moves, False)

    def _load(self, context: StepContext, row: Any) -> State:
        return State.load(context.ops, row, self.layout)

    def belief(self, row: np.ndarray) -> Any:
        return self.tracker._belief(row.tobytes())

    def row(self, belief: Any) -> np.ndarray:
        data = self.tracker._packed(belief)
        if Layout.of(data) != self.layout:
            raise ModelError("belief: the tracks' beliefs differ in size")
        return np.frombuffer(data, count=self.layout.state)

    def predict(self, states: np.ndarray) -> np.ndarray:
        def write(context: StepContext, _: Any, state: Any) -> None:
            ahead = self.tracker._predict(context, self.launcher.motions, self._load(context, state))
            ahead.save(context.ops, state, self.layout)

        self._each(write, len(states), state=(ahead := states.copy()))
        self._check(ahead[:, : self.layout.mode(self.layout.modes)], states, True)
        return ahead

    def expect(self, states: np.ndarray, gate: float) -> tuple[np.ndarray, np.ndarray]:
        """Each track's expected reading, and how far from it one may lie whose NIS is within `gate` in some mode."""

        def write(context: StepContext, _: Any, state: Any, limit: Any, centre: Any, reach: Any) -> None:
            ops, belief = context.ops, self._load(context, state)
            modes = zip(self.tracker._modes, self.sensors, belief.modes, strict=True)
            views, reaches = [tracker._transform(context, sensor, mode, mode) for tracker, sensor, mode in modes], []
            for view in views:
                variance = variances(ops, view.image)[:] + variances(ops, view.noise)[:]
                offset = space.minus(view.mean, views[0].mean, ops)
                reaches.append(abs(offset[:]) + ops.each(ops.sqrt, limit[0] * variance))
            ops.save(views[0].mean, centre)
            ops.save(ops.vector(reduce(lambda a, b: ops.each(maximum, a, b), reaches), space.dof), reach)

        space = self.sensors[0].space
        centres, reaches = np.empty((len(states), space.size)), np.empty((len(states), space.dof))
        self._each(write, len(states), state=states, limit=np.array([gate]), centre=centres, reach=reaches)
        self._check(centres, states, False)
        self._check(reaches, states, False)
        return centres, reaches

    def correct(self, states: np.ndarray, readings: np.ndarray, gates: Any) -> tuple[np.ndarray, ...]:
        """Each row corrected by its reading; the log-likelihood, which is minus infinity past the gate; and the NIS."""

        def write(context: StepContext, i: Any, state: Any, z: Any, scores: Any, nis: Any) -> None:
            values, seen, _ = reading(context.ops, z, self.sensors[0].space)
            new, report = self.tracker._correct(context, self.sensors, self._load(context, state), values, seen)
            new.save(context.ops, state, self.layout)
            scores[i], nis[i] = report.log_likelihood, report.least_nis

        corrected, (scores, nis) = states.copy(), np.empty((2, len(states)))
        self._each(write, len(states), state=corrected, z=readings, scores=scores, nis=nis)
        return corrected, np.where(nis <= gates, scores, -math.inf), nis

    def mix(self, states: np.ndarray, corrected: np.ndarray, tracks: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """In each mode, the moments of a track's corrections, by their shares, and of its prediction, by the rest."""

        def write(context: StepContext, i: Any, state: Any, rest: Any, starts: Any, others: Any, weights: Any) -> None:
            ops, k, prior = context.ops, context.ops.builder, self._load(context, state)
            mixed, totals = LoopCarry(ops, prior), [ops.variable(rest[i] * p) for p in _probs(context, prior)]
            for pair in k.range(starts[i], starts[i + 1]):
                with k.when(weights[pair] > _NEGLIGIBLE):
                    old, new, modes = mixed.get(), self._load(context, others.at(pair * self.layout.state)), []
                    for total, p, *both in zip(totals, _probs(context, new), old.modes, new.modes, strict=True):
                        total.value += weights[pair] * p
                        share = weights[pair] * p * ops.reciprocal(total.value)
                        modes.append(merge(context, both, [maximum(1.0 - share, 0.0), share], both[1].mean))
                    mixed.set(old._replace(modes=modes))
            whole = sum(total.value for total in totals)
            logs = [ops.call("log", total.value / whole) for total in totals] if prior.log_weights else []
            State(mixed.get().modes, logs).save(ops, state, self.layout)

        mixed, starts = states.copy(), tracks.searchsorted(np.arange(len(states) + 1))
        rest = np.maximum(1 - np.bincount(tracks, shares, len(states)), 0)
        self._each(
            write,
            len(states) if len(tracks) else 0,
            state=mixed,
            rest=rest,
            starts=starts,
            others=corrected.ravel(),
            weights=shares,
        )
        return mixed

    def stack(self, states: np.ndarray) -> Stack:
        """The tracks' beliefs, with their `mean`, `cov` and modes' `probs` at hand."""

        def write(context: StepContext, _: Any, state: Any, mean: Any, cov: Any, probs: Any) -> None:
            summary = self.tracker._summary(context, belief := self._load(context, state))
            context.ops.save(summary.mean, mean)
            context.ops.save(compose(context.ops, summary.factor), cov)
            probs.write(_probs(context, belief))

        space = self.launcher.space
        shapes = {"mean": (space.size,), "cov": (space.dof, space.dof), "probs": (self.layout.modes,)}
        arrays = {name: np.empty((len(states), *shape)) for name, shape in shapes.items()}
        self._each(write, len(states), state=states, **arrays)
        make = self.tracker._belief
        return Stack._lazy(len(states), lambda row: make(states[row].tobytes()), lambda: arrays, states)


def _probs(context: StepContext, state: State) -> list[Any]:
    return [context.ops.call("exp", log) for log in state.log_weights] or [1.0]


class OwnVerbs(FrameKernels):
    """Calls the verbs of a filter of one's own, track by track. The stock filter only gates and mixes."""

    def __init__(self, own: Filter, inputs: Mapping[str, Any], *stock: Any) -> None:
        super().__init__(*stock)
        self.own, self.inputs = own, inputs

    def _row_of(self, belief: Any) -> np.ndarray:
        if isinstance(belief, Particles):
            raise ModelError(f"tracker: needs Gaussian beliefs, but {type(self.own).__name__} gives particles")
        return self.row(as_stock(belief))

    def predict(self, states: np.ndarray) -> np.ndarray:
        return np.array([self._row_of(self.own.predict(self.belief(row), **self.inputs)) for row in states])

    def correct(self, states: np.ndarray, readings: np.ndarray, gates: Any) -> tuple[np.ndarray, ...]:
        corrected, scores, nis = super().correct(states, readings, gates)
        with expecting_lost_tracks():
            for pair in np.flatnonzero(scores > -math.inf):
                new = self.own.correct(self.belief(states[pair]), readings[pair].copy(), **self.inputs)
                corrected[pair] = self._row_of(new)
                scores[pair] = (getattr(new, "step", None) or {}).get("log_likelihood", scores[pair])
        return corrected, scores, nis
