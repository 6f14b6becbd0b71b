"""Running a small cloud's uneventful steps in one native call, since Python's part in each would outweigh the work."""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from beliefkit.filters.particle import cloud_kernels as layout
from beliefkit.filters.particle.cloud import Cloud, Totals
from beliefkit.filters.particle.sensors import LONG_STREAK, Level, watch
from beliefkit.jit.ir.builder import LANES, Builder, Variable
from beliefkit.jit.ir.graph import INT
from beliefkit.jit.ir.ops import is_finite, negate, where
from beliefkit.jit.runtime import native
from beliefkit.jit.runtime.callback import raise_pending
from beliefkit.threads import Pace


def _write(k: Builder) -> None:
    """Arguments: the arrays, a range of steps, and the address of the cloud's own arrays. Gives the first step that
    needs attention, whose pass it has made, or else the end of the range."""
    control, totals, logs, new_logs, moments = k.array(0, INT), *(k.array(place) for place in range(1, 5))
    setup, bounds, sensors, moves = k.array(5, INT), k.array(6), k.array(7, INT), k.array(8, INT)
    levels, seen, seeds, scores, table = k.array(9), k.array(10), k.array(11, INT), k.array(12), k.array(13)
    _, first, end, arrays = k.arguments
    step = Variable(k, first)
    with k.repeat_while(lambda: step.value < end):
        t = step.value
        weighs, sensor = sensors[t] >= 0, where(sensors[t] >= 0, sensors[t], 0)
        with k.when(moves[t] > 0):
            control[layout.SEED] = seeds[t * seeds.stride(0)] = k.call(setup[1], setup[2])
        flags = where(moves[t] > 0, layout.MOVE, 0) + where(weighs, layout.WEIGH, 0) + (layout.SUMMARIZE | layout.MERGE)
        k.call(setup[0], arrays, 0, setup[3], t * layout.FLAGS + flags)
        total = totals[layout.LOG_TOTAL]
        level, lost = watch(Level.load(levels, sensor), total, seen[t], bounds[2])
        suspect = (seen[t] > 0.0) & (lost | (level.streak >= LONG_STREAK))
        calm = (totals[layout.ESS] >= bounds[0]) & (totals[layout.CLOSEST] <= bounds[1]) & negate(suspect)
        k.stop_if(negate(is_finite(total + totals[layout.CHECK]) & (calm | negate(weighs))))
        k.stop_if(totals[layout.ASTRAY] > layout.NEGLIGIBLE)
        with k.when(weighs):
            totals[layout.SHIFT] = total
            with k.when(seen[t] > 0.0):
                level.save(levels, sensor)
            for i in k.range(0, control[layout.COUNT], LANES):
                logs.store(i, new_logs.load(i, LANES), LANES)
        scores[2 * t], scores[2 * t + 1] = where(weighs, total, 0.0), totals[layout.ESS]
        for i in k.range(0, moments.shape[0]):
            table[t * moments.shape[0] + i] = moments[i]
        step.value = t + 1
    k.result.value = step.value


_kernel = cache(lambda: native.kernel("native loop", _write))


class NativeLoop:
    """A step is uneventful if its ESS is at least `bounds[0]`, its least squared distance at most `bounds[1]`, and its
    log-likelihood raises no alarm in `levels`, where `bounds[2]` is a plunge.

    `scores` gets such a step's log-likelihood and ESS, `table` its moments, and `seeds` its seed.
    """

    def __init__(
        self,
        cloud: Cloud,
        model: Any,
        rng: np.random.Generator,
        bounds: Any,
        levels: np.ndarray,
        seeds: np.ndarray,
        table: np.ndarray,
    ) -> None:
        self.cloud, self.model, self.lock = cloud, model, rng.bit_generator.lock
        self.pace = Pace(1 + 200 // cloud.blocks)
        source = rng.bit_generator.ctypes
        draw = ctypes.cast(source.next_uint64, ctypes.c_void_p).value
        setup = np.array([model.passes.kernel.address, draw, source.state_address, cloud.blocks])
        self.scores, sensors = np.empty((model.steps, 2)), np.array(model.sensors, np.int64)
        # How many components each reading has, for the sensors whose level is watched.
        watched = np.array([sensor in model.watched for sensor in range(model.sensor_count)] + [False])
        seen = watched[sensors] * model.numbers if model.watched else np.zeros(model.steps)
        steps = sensors, np.array(model.moves, np.int64)
        self._arrays = setup, np.array(bounds, float), *steps, levels, seen, seeds, self.scores, table

    def __call__(self, step: int, end: int) -> tuple[int, Totals | None]:
        """The first step from `step` to `end` that is not done, and the totals of its pass if that has been made."""
        cloud, end = self.cloud, min(end, step + self.pace.amount)
        inner = cloud.arrays(cloud.states, self.model.passes.arrays)
        with self.lock:
            outer = cloud.control, cloud.totals, cloud.logs, cloud.new_logs, cloud.moments, *self._arrays
            first, step = step, _kernel()(outer, step, end, id(inner))
        raise_pending()  # Ctrl-C, even if it came in a particle of no weight.
        self.pace.did(step - first)
        return step, cloud._totals() if step < end else None
