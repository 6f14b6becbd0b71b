"""A small cloud's buffers, kept between calls of `update`, since setting them up takes longer than a step."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from beliefkit.beliefs.history import WITNESS
from beliefkit.beliefs.particles import Particles
from beliefkit.filters.particle.models import NativeModel
from beliefkit.filters.particle.step import Stepper
from beliefkit.jit.ir.builder import Builder
from beliefkit.jit.ir.graph import INT
from beliefkit.jit.ir.ops import as_number, equal, is_finite, is_nan, negate
from beliefkit.jit.runtime.interpreter import caller
from beliefkit.models.compiled.diagnosis import sound_dt
from beliefkit.models.compiled.shortcut import Shortcut, is_fractional

_MOST_ENTRIES = 50_000  # A larger cloud hands its buffers to the belief, and copies nothing.
_MOST_KINDS, _MOST_ALIKE = 16, 8  # Sets of keywords, and for each the ways in which its steps can differ.


def _loader(stepper: Stepper, names: Sequence[str]) -> Shortcut:
    """What puts a reading and inputs in the place of the stepper's own, if just the same stages follow from them.

    It keeps the stepper, a row of history that it fills too, and the addresses of where it writes.
    """
    model = stepper.model
    assert isinstance(model, NativeModel)
    launcher, row = model.launcher, model.as_rows()[1]
    arrays = [launcher.series.observations, *(column.values for column in launcher.series.columns.values())]
    seen, moves = tuple(np.isfinite(arrays[0]).ravel().tolist()), model.moves[0]

    def write(k: Builder) -> None:
        (constants, _, values), addresses = map(k.memory, k.arguments[:3]), k.memory(k.arguments[1], INT)
        context = launcher.flat_context(launcher.ops(k), constants, values)
        valid, moving = sound_dt(context)
        alike = valid & negate(is_fractional(launcher, context))
        alike = alike & (equal(as_number(moving), float(moves)) if launcher.motions else True)
        for i, is_seen in enumerate(seen):
            alike = alike & (is_finite if is_seen else is_nan)(values[i])
        k.result.value, place = 1, 0
        with k.when(alike):
            for index, array in enumerate(arrays, 1):
                k.memory(addresses[index]).copy_from(values.at(place), array.size)
                place += array.size
            k.memory(addresses[0]).copy_from(values, place)
            k.result.value = 0

    targets = row[:, WITNESS + 1 + model.space.size :], *arrays
    addresses = np.array([array.ctypes.data for array in targets], np.uintp).tobytes()
    return Shortcut(launcher, launcher.kernel(("load", seen, moves), write), 0, 1, names, (stepper, row, addresses))


class Session:
    """Steppers that share one cloud, which is that of the belief `last`. There is one for each kind of call."""

    def __init__(self, stepper: Stepper) -> None:
        self.last: Particles | None = None
        self._first = stepper
        self._loaders: dict[Hashable, list[Shortcut]] = {}

    @staticmethod
    def suits(stepper: Stepper) -> bool:
        is_native = isinstance(stepper.model, NativeModel) and stepper.settings.device == "cpu"
        return is_native and stepper.cloud.size * stepper.cloud.room <= _MOST_ENTRIES

    def loaded(self, key: Hashable, observation: Any, action: Any, inputs: Any) -> Stepper | None:
        """A stepper that is ready for this call, if there has been one like it."""
        for loader in self._loaders.get(key, ()):
            stepper, row, addresses = loader.kept
            if loader.call(addresses, loader.nothing if observation is None else observation, action, *inputs):
                caller.objects = stepper.model.series.objects
                if stepper.recorder is not None:
                    stepper.recorder.take(row.copy())
                return stepper
        return None

    def joined(self, key: Hashable, model: NativeModel, names: Sequence[str]) -> Stepper:
        """A stepper for a new kind of call."""
        stepper, loaders = self._first.with_model(model), self._loaders
        if model.observability is not self._first.model.observability or len(loaders) > _MOST_KINDS:
            loaders.clear()
        self._first = stepper
        if Shortcut.can_serve(model.launcher) and model.passes.guide is None:
            newest, earlier = _loader(stepper, names), loaders.get(key, [])[:_MOST_ALIKE]
            loaders[key] = [newest, *(each for each in earlier if each.source != newest.source)]
        return stepper
