"""Drawing true states and their observations from a model."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.continuous import continuous
from beliefkit.jit.ir.builder import Array, Buffer, Builder
from beliefkit.jit.ir.ops import equal, is_finite, negate
from beliefkit.jit.ir.random import Draws
from beliefkit.jit.runtime.callback import raise_pending
from beliefkit.jit.runtime.interpreter import caller
from beliefkit.models.compiled.binding import SIMULATING
from beliefkit.models.compiled.diagnosis import not_finite, sound_dt
from beliefkit.models.compiled.launcher import Launcher, Reader, by_step
from beliefkit.models.series import one_track
from beliefkit.threads import paced

if TYPE_CHECKING:
    from beliefkit.models.model import Model


class Simulation(NamedTuple):
    """The true state after each step, and what was observed there."""

    states: Any
    observations: Any


def simulate(model: "Model", belief: Any, steps: int, action: Any, rng: Any, inputs: Mapping[str, Any]) -> Simulation:
    belief, steps, rng = continuous("belief", belief), checks.whole("steps", steps), checks.generator(rng)
    series = one_track(model._interface, np.zeros((steps, 1)), {"action": action, **inputs})
    series.observations = np.empty((1, steps, 0))
    launcher = Launcher([model], belief, series, True, purpose=SIMULATING)
    n, launcher.spread[:], caller.rng = launcher.space.size, belief.space.spread(belief.std), rng

    def write(k: Builder, arrays: dict[str, Array], read: Callable[..., Reader]) -> None:
        ops, states, seed = launcher.ops(k), by_step(arrays["states"], 0), arrays["seed"][0]
        reader, finite = read(ops), ops.variable(True)

        def keep(vector: Any, memory: Buffer) -> None:
            ops.save(vector, memory)
            for i in ops.range(0, len(vector)):
                finite.value = finite.value & is_finite(vector[i])

        for t in k.range(k.arguments[1], k.arguments[2]):
            context, state = reader.context(t), ops.slot(ops.load(states(t), (n,)))
            valid, moves = sound_dt(context)
            with k.when(moves):
                state.set(launcher.motions[0].sampler(context)(state.get(), Draws(seed, t)))
            keep(state.get(), states(t + 1))
            for index, (sensor,) in launcher.sensors.items():
                with k.when(equal(reader.which(t), index)):
                    scale = [arrays["scales"][t]] if sensor.freedom else []
                    sample = sensor.sampler(context, *scale)
                    keep(sample(state.get(), Draws(seed + index + 1, t)), reader.observation(t))
            with k.when(negate(valid & finite.value)):
                k.result.value = t + 1
            k.stop_if(k.result.value > 0)

    states, scales = np.empty((1, steps + 1, n)), np.ones(steps)
    states[0, 0] = belief.sample(rng=rng)
    for index, sensor in enumerate(model.sensors.values()):
        scales = np.where(series.which[0] == index, sensor.scales((steps,), rng), scales)
    launch = launcher.launch("simulate", write, states=states, scales=scales, seed=rng.integers(2**63, size=1))
    for start, stop in paced(steps):
        if failed := launch(start, stop):
            series.observations[:] = 1.0
            step, moved = failed - 1, np.isfinite(states[0, failed]).all()
            error = (
                launcher.explain(states[0, step], step, True)
                or moved
                and launcher.explain(states[0, failed], step, False)
            )
            raise error or not_finite(series, step)
    raise_pending()
    return Simulation(states[0, 1:], series.observations[0])
