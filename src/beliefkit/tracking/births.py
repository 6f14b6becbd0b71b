"""The user's `birth`, on many readings. Each false reading needs one, so it runs natively if it traces."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.errors import ModelError
from beliefkit.filters.gaussian.state import Estimate, State
from beliefkit.jit.ir.builder import Builder
from beliefkit.jit.library import replaces
from beliefkit.jit.runtime import native
from beliefkit.jit.runtime.callback import raise_pending
from beliefkit.models.compiled.terms import Call, Signature
from beliefkit.models.functions import UserFunction
from beliefkit.numerics.factored import decompose
from beliefkit.numerics.spaces import Space
from beliefkit.tracking.kernels import FrameKernels, row_sums


@replaces(Gaussian)
class _Moments:
    """What traced code gets for a `Gaussian`."""

    def __init__(self, mean: Any, cov: Any, rotations: Any = ()) -> None:
        self.mean, cov = np.ravel(np.array(mean, float)), np.array(cov, float)
        self.cov = cov if cov.ndim == 2 else cov * np.eye(len(self.mean) - len(rotations))


def _flat(birth: Callable[..., Any], reading: Any, /, **inputs: Any) -> np.ndarray:
    belief = birth(reading, **inputs)
    if not isinstance(belief, Gaussian):
        raise TypeError("only a Gaussian is born natively")
    return np.concatenate([belief.mean, belief.cov.ravel()])


class Births:
    """Calls `birth(reading)`, with those of a frame's inputs that it names."""

    def __init__(self, birth: Callable[..., Any], size: int | None) -> None:
        self.function, self.size = UserFunction("birth", birth, positional=True), size
        self.inputs = self.function.accepts
        self._compiled: dict[Any, tuple[Call, native.Kernel] | None] = {}

    def one(self, reading: np.ndarray, inputs: Mapping[str, Any]) -> Continuous | None:
        """None if `birth` gives that, or cannot do without the components that are missing."""
        try:
            belief = self.function(reading.copy(), inputs)
        except Exception as error:
            if isinstance(error, ValueError) and np.isnan(reading).any():
                return None
            raise ModelError(f"birth: raised {type(error).__name__}: {error} (given {reading.tolist()})") from error
        if belief is not None and not isinstance(belief, Continuous):
            raise ModelError(f"birth: expected it to give a Gaussian, not a {type(belief).__name__}")
        if belief is not None and self.size not in (None, belief.space.size):
            raise ModelError(f"birth: gives {belief.space.size} components, but the model's state has {self.size}")
        return belief

    def many(self, kernels: FrameKernels, readings: np.ndarray, inputs: Mapping[str, Any]) -> np.ndarray:
        """A row of `states` for each reading. It starts with NaN where nothing is born."""
        launcher, layout = kernels.launcher, kernels.layout
        states = np.frombuffer(kernels.template, count=layout.state)[None].repeat(len(readings), axis=0)
        undone = np.ones(len(readings), bool)
        if len(readings) and (compiled := self._native(kernels, readings, inputs.get("sensor"))):
            call, kernel = compiled
            kernel((call.constants, launcher.flat_inputs(), readings, states), len(readings))
            raise_pending()
            undone = ~np.isfinite(row_sums(states) + row_sums(readings))
        for row in undone.nonzero()[0]:
            belief = self.one(readings[row], inputs)
            states[row] = np.nan if belief is None else kernels.row(belief)
        return states

    def _native(self, kernels: FrameKernels, readings: np.ndarray, sensor: Any) -> tuple[Call, native.Kernel] | None:
        launcher, layout, series = kernels.launcher, kernels.layout, kernels.launcher.series
        key = sensor, layout, series.forms
        known = self._compiled.get(key)
        if key in self._compiled and (known is None or known[0].fresh is None or known[0].fresh()):
            return known
        n, dof, m = layout.size, layout.dof, readings.shape[1]
        named = {"sensor": sensor} if "sensor" in self.inputs else {}
        function = UserFunction("birth", partial(_flat, self.function.function, **named), positional=True)
        function.required = {name: needed for name, needed in self.function.required.items() if name not in named}

        def write(k: Builder) -> None:
            ops, (constants, values, given, states) = launcher.ops(k), map(k.array, range(4))
            context = launcher.flat_context(ops, constants, values)._replace(offsets={call: 0})
            flat = k.scratch(n + dof * dof)
            for i in k.range(0, k.arguments[1]):
                ops.save(call.use("value", context, ops.load(given.at(i * m), (m,)), shape=call.shape), flat)
                mean = launcher.space.normalize(ops.load(flat, (n,)), ops)
                born = Estimate(mean, decompose(ops, ops.load(flat.at(n), (dof, dof))))
                logs = [-float(np.log(layout.modes))] * layout.modes if layout.modes > 1 else []
                State([born] * layout.modes, logs).save(ops, states.at(i * layout.state), layout)

        self._compiled[key] = None
        with suppress(ModelError):  # Python will say what is wrong, if anything is.
            call = Call(function, Signature(Space(m), dict(series.forms), lambda: (readings[:2], series.row(0, 0))))
            if call.compiled and call.shape == (n + dof * dof,) and not call.routine.draws:
                structure = "birth", call.structure(launcher.looped), launcher.looped, launcher.space, m, key[1:]
                self._compiled[key] = call, native.kernel(structure, write)
        return self._compiled[key]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_compiled": {}}
