"""Motion in continuous time, integrated by the adaptive method of Dormand and Prince (1980).

The state, its Jacobian and the covariance of the noise so far are integrated together, under one error control.
"""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.jit.ir import ops as scalar
from beliefkit.jit.ir.arrays import Arrays, padded
from beliefkit.jit.ir.builder import LANES, Buffer, Variable
from beliefkit.jit.ir.tape import Slots
from beliefkit.models.compiled.bound import Additive, Linearized
from beliefkit.models.compiled.terms import Call, Constant, Signature, StepContext
from beliefkit.models.motion import Motion
from beliefkit.numerics.factored import Factor, decompose

# A row for each stage after the first, and then the weights of the error estimate.
_TABLEAU = np.array(
    [
        [1 / 5, 0, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84, 0],
        [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40],
    ]
)
_STAGES = 7
MOST_STEPS = 300_000


class _Numbers:
    """Numbers in memory, each as wide as the kernel's lanes."""

    def __init__(self, memory: Buffer, lanes: int) -> None:
        self.memory, self.lanes = memory, lanes

    def __getitem__(self, index: Any) -> Any:
        return self.memory.load(index * self.lanes, self.lanes)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.memory.store(index * self.lanes, value, self.lanes)

    def at(self, index: Any) -> "_Numbers":
        return _Numbers(self.memory.at(index * self.lanes), self.lanes)


class Flow(Additive):
    """The motion over `dt`. What `Additive` calls the value and the noise are here their rates."""

    noise_varies, compact_noise = True, False

    def __init__(self, motion: Motion, signature: Signature) -> None:
        if "dt" not in signature.forms:
            raise ModelError("dt: a motion in continuous time needs this input. Pass it by keyword")
        super().__init__(motion, signature)
        self.noisy, self.definite, self.affine = motion.noise is not None, False, self.affine and not self.noise.varies
        if isinstance(self.map, Call) and not self.map.compiled:
            self.map.routine.callback.forgiving = True  # A trial step may be too long.
        # A Jacobian by finite differences is too rough for a fine tolerance.
        finest = 0 if all(term.compiled for term in self.terms) else 1e-7
        self.tolerances = Constant(np.array([motion.tolerance, max(motion.tolerance or 0, finest), motion.max_step]))
        self.tableau = Constant(np.vstack([np.zeros(_STAGES), _TABLEAU]))
        self.times = Constant(np.append(0, _TABLEAU[:-1].sum(axis=1)))
        self.terms += [self.tolerances, self.tableau, self.times]

    def structure(self, looped: bool) -> Hashable:
        return super().structure(False)  # The rates are always unrolled, so their zeros and ones are in the code.

    def _form(self) -> Hashable:
        return super()._form(), self.noisy

    @property
    def slots(self) -> Slots:
        return Slots((any(self.noise.live),) * self.dof)

    def _rates(
        self, context: StepContext, y: _Numbers, rates: _Numbers, spread: Any, with_jacobian: bool, noise: bool
    ) -> None:
        """`y` holds the state, then the rows of the noise covariance, then the rows of the Jacobian."""
        ops, n = context.ops, self.size
        x = ops.array([y[i] for i in range(n)])
        linear, context = with_jacobian or noise, context.scaled_by(lambda: spread)
        value, jacobian = self.value_and_jacobian(context, x) if linear else (self.value(context, x), None)
        for i in range(n):
            rates[i] = value[i]
        if not linear:
            return
        for row in ops.builder.range(1, 1 + n * (with_jacobian + noise)):
            source, target = y.at(row * n), rates.at(row * n)
            for i, rate in enumerate(ops.array([source[i] for i in range(n)]) @ jacobian):
                target[i] = rate
        if noise:
            density, cov = self.noise.matrix(context, x), rates.at(n)
            if self.space.rotations:
                basis = self.space.along_steps(x, ops.identity(n), ops)
                density = basis.T @ density @ basis
            for i, j in zip(*map(np.ndarray.tolist, np.triu_indices(n)), strict=True):
                cov[i * n + j] = cov[j * n + i] = cov[i * n + j] + cov[j * n + i] + density[i, j]

    def _error(
        self, context: StepContext, arrays: list[_Numbers], spread: Any, with_jacobian: bool, noise: bool, early: Any
    ) -> Any:
        """The error as a share of what is allowed. The belief's spread sets the scale, so units do not matter."""
        (old, new, error), ops, n = arrays, context.ops, self.size
        tolerances, worst = self.tolerances.get(context), ops.variable(0.0)

        def weigh(index: Any, floor: Any, unit: Any, tolerance: Any) -> None:
            before = floor + abs(old[index]) * unit
            share = abs(error[index]) * unit * ops.reciprocal(tolerance * (before + abs(new[index]) * unit))
            # What grows from exactly zero has a large relative error however short the step.
            share = scalar.where(early & scalar.equal(before, 0.0), 0.0, share)
            worst.value = scalar.maximum(worst.value, scalar.where(scalar.is_finite(error[index]), share, math.inf))

        scales = _Numbers(ops.builder.scratch(n * ops.lanes), ops.lanes)
        for i in range(n):
            scales[i] = spread[i]
            weigh(i, spread[i], 1.0, tolerances[0])
            if noise:
                weigh(n + i * n + i, spread[i] * spread[i], 1.0, tolerances[1])
        if with_jacobian:
            for row in ops.builder.range(0, n):
                for i in range(n):
                    weigh((1 + n * noise + row) * n + i, spread[i], scales[row], tolerances[1])
        return worst.value

    def _integrate(self, outer: StepContext, x: Any, with_jacobian: bool, noise: bool) -> _Numbers:
        k, n, lanes = outer.ops.builder, self.size, outer.ops.lanes
        context = outer._replace(ops=Arrays(k, lanes))
        ops, (dt,), scale = context.ops, context.inputs["dt"], context.ops.array(outer.ops.entries(outer.spread()))
        count = n + n * n * (with_jacobian + noise)
        size = padded(count * lanes)
        y, trial, error, stages = (_Numbers(k.scratch(size * copies), lanes) for copies in (1, 1, 1, _STAGES))
        tableau, times, longest = (
            context.memory(self.tableau),
            context.memory(self.times),
            context.memory(self.tolerances)[2],
        )

        def over_all(target: _Numbers, combine: Callable[[Callable[[Buffer], Any]], Any]) -> None:
            for place in k.range(0, size, LANES):
                target.memory.store(place, combine(lambda memory: memory.load(place, LANES)), LANES)  # noqa: B023

        def weighted(row: Any, used: Any, read: Callable[[Buffer], Any]) -> Any:
            total = Variable(k, 0.0, LANES)
            for stage in k.range(0, used):
                total.value += tableau[row * padded(_STAGES) + stage] * read(stages.memory.at(stage * size))
            return total.value

        over_all(y, lambda read: 0.0)
        for i in range(n):
            y[i] = x[i]
            if with_jacobian:
                y[(1 + n * noise + i) * n + i] = 1.0
        elapsed, step, tries, first = (
            ops.variable(0.0),
            ops.variable(scalar.minimum(dt, longest)),
            Variable(k, 0),
            Variable(k, 0),
        )
        with k.repeat_while(lambda: elapsed.value < dt):
            start, last = elapsed.value, step.value >= dt - elapsed.value
            h = scalar.where(last, dt - start, step.value)
            for stage in k.range(first.value, _STAGES):
                over_all(trial, lambda read: read(y.memory) + h * weighted(stage, stage, read))  # noqa: B023
                now = {"t": [context.inputs["t"][0] - dt + start + times[stage] * h]} if "t" in context.inputs else {}
                rates = _Numbers(stages.memory.at(stage * size), lanes)
                self._rates(context.given(**now), trial, rates, scale, with_jacobian, noise)
            over_all(error, lambda read: h * weighted(_STAGES, _STAGES, read))
            share = self._error(context, [y, trial, error], scale, with_jacobian, noise, h <= 1e-4 * dt)
            tries.value, first.value = tries.value + 1, 1
            hopeless = (tries.value > MOST_STEPS) | (h < 1e-14 * dt) & (share > 1.0)
            accept = k.mask & (share <= 1.0)
            over_all(y, lambda read: scalar.where(accept, read(trial.memory), read(y.memory)))
            final_rates = stages.memory.at((_STAGES - 1) * size)  # The next step's first.
            over_all(stages, lambda read: scalar.where(accept, read(final_rates), read(stages.memory)))
            y[0] = scalar.where(k.mask & hopeless, math.nan, y[0])
            elapsed.value = scalar.where(hopeless | accept & last, dt, scalar.where(accept, start + h, start))
            growth = 0.9 * ops.call("exp", -0.2 * ops.call("log", scalar.minimum(scalar.maximum(share, 1e-4), 1e5)))
            step.value = scalar.minimum(h * growth, longest)
        return y

    def _matrix(self, context: StepContext, numbers: _Numbers) -> Any:
        matrix, n = context.ops.empty(self.size, self.size), self.size
        for i in context.ops.range(0, n):
            for j in context.ops.range(0, n):
                matrix[i, j] = numbers[i * n + j]
        return matrix

    def _solve(self, context: StepContext, x: Any, with_jacobian: bool, noise: bool) -> Linearized:
        ops, n = context.ops, self.size
        y = self._integrate(context, x, with_jacobian, noise)
        factor, jacobian = self.noise.get(context, x), None
        if noise and self.noise.call is not None:  # A density that is no covariance fails the step.
            total = sum(ops.entries(factor.weights))
            y[0] += total - total
        value = ops.array([y[i] for i in range(n)])
        if noise:
            cov = self._matrix(context, y.at(n))
            if self.space.rotations:
                cov = self.space.as_steps(value, ops.transpose(self.space.as_steps(value, cov, ops)), ops)
            factor = decompose(ops, cov, strict=False)
        if with_jacobian:
            jacobian = self._by_steps(context, x, value, self._matrix(context, y.at(n + n * n * noise)))
        return Linearized(value, jacobian, factor)

    def linearize(self, context: StepContext, x: Any) -> Linearized:
        return self._solve(context, x, True, self.noisy)

    def expect(self, context: StepContext, x: Any, compact: bool = False) -> tuple[Any, Factor]:
        return self._solve(context, x, False, self.noisy)[::2]

    def values(self, context: StepContext, points: Any) -> Any:
        """One integrator in a loop at run time, so that the code does not grow with the number of points."""
        ops, (count, n), scale = context.ops, points.shape, context.spread()
        buffer = _Numbers(ops.builder.scratch(count * n * ops.lanes), ops.lanes)
        for i in ops.range(0, count):
            for j in range(n):
                buffer[i * n + j] = points[i, j]
        for i in ops.builder.range(0, count):
            y = self._integrate(context.scaled_by(lambda: scale), [buffer[i * n + j] for j in range(n)], False, False)
            for j in range(n):
                buffer[i * n + j] = y[j]
        results = ops.empty(count, n)
        for i in ops.range(0, count):
            for j in range(n):
                results[i, j] = buffer[i * n + j]
        return results

    def python(self, x: np.ndarray, inputs: Mapping[str, Any]) -> np.ndarray:
        self._python(x, inputs)
        return x
