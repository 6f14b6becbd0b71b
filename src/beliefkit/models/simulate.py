"""Drawing true states and their observations from a model."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.continuous import Continuous
from beliefkit.errors import ModelError
from beliefkit.jit.ir import ops
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import Builder
from beliefkit.jit.ir.graph import INT
from beliefkit.jit.ir.looped import LoopedArrays
from beliefkit.jit.ir.random import Draws
from beliefkit.jit.runtime.callback import caller
from beliefkit.models.compiled.binding import (
    SIMULATING,
    Constants,
    Reader,
    bind,
    by_step,
    series_arrays,
    too_large_to_unroll,
)
from beliefkit.models.compiled.diagnosis import explain, not_finite, sound_dt
from beliefkit.models.series import one_track
from beliefkit.threads import paced


class Simulation(NamedTuple):
    """The true state after each step, and what was observed there."""

    states: Any
    observations: Any


def simulate(model: Any, belief: Any, steps: int, action: Any, rng: Any, inputs: Mapping[str, Any]) -> Simulation:
    if not isinstance(belief, Continuous):
        raise ModelError(f"belief: expected a Gaussian, Uniform, Mixture or Particles, not {type(belief).__name__}")
    steps, rng, n = checks.whole("steps", steps), checks.generator(rng), len(belief.mean)
    series = one_track(model._interface, np.zeros((steps, 1)), {"action": action, **inputs})
    series.observations = np.empty((1, steps, 0))
    motion, sensors = bind(model, belief, n, series, True, purpose=SIMULATING)
    looped = too_large_to_unroll([motion, *sensors.values()])
    constants = Constants.of(model, [motion, *sensors.values()], looped)

    def write(k: Builder) -> None:
        arrays = LoopedArrays(k) if looped else Arrays(k)
        reader, seed, scales, spread = Reader(k, 5, series.forms, 0), k.array(1, INT)[0], k.array(2), k.array(3)
        states = by_step(k, 4, 0)
        for t in k.range(k.arguments[1], k.arguments[2]):
            context, draws = constants.context(arrays, k.array(0), reader.inputs(t), motion.angles), Draws(seed, t)
            state, scale = arrays.slot(arrays.load(states(t), (n,))), arrays.load(spread, (n,))
            valid, moves = sound_dt(context)
            with k.when(moves):
                state.set(motion.sampler(context)(state.get(), lambda: scale, draws))  # noqa: B023
            arrays.save(state.get(), states(t + 1))
            total = arrays.variable(sum(arrays.entries(state.get()), ops.where(valid, 0.0, math.nan)))
            for index, sensor in sensors.items():
                with k.when(ops.equal(reader.which(t), index)):
                    sampler = (
                        sensor.sampler(context, scales[t])
                        if getattr(sensor, "freedom", None)
                        else sensor.sampler(context)
                    )
                    reading = sampler(state.get(), lambda: scale, Draws(seed + index + 1, t))  # noqa: B023
                    arrays.save(reading, reader.observation(t))
                    total.value = sum(arrays.entries(reading), total.value)
            with k.when(ops.negate(ops.is_finite(total.value))):
                k.result.value = t + 1
            k.stop_if(k.result.value > 0)

    kernel = constants.kernel(("simulate", n, series.forms, tuple(sensors)), write)
    states, scales = np.empty((1, steps + 1, n)), np.ones(steps)
    states[0, 0] = belief.sample(rng=rng)
    for index, sensor in enumerate(model.sensors.values()):
        if sensor.degrees_of_freedom:  # Student's t is a normal with a random scale.
            drawn = np.sqrt(sensor.degrees_of_freedom / rng.chisquare(sensor.degrees_of_freedom, steps))
            scales = np.where(series.which[0] == index, drawn, scales)
    caller.rng = rng
    arrays = constants.values, rng.integers(2**63, size=1), scales, belief.std, states, *series_arrays(series)
    for start, stop in paced(steps):
        if failed := kernel(arrays, start, stop):
            series.observations[:] = 0.0
            step = failed - 1
            raise explain(motion, sensors, states[0, step], series, 0, step, True) or not_finite(series, step)
    return Simulation(states[0, 1:], series.observations[0])
