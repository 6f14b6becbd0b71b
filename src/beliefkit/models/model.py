"""A model with a continuous state."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.models.compiled.launcher import Constants
from beliefkit.models.motion import Motion
from beliefkit.models.part import Part
from beliefkit.models.sensor import Sensor
from beliefkit.models.series import Interface
from beliefkit.models.simulate import Simulation, simulate

if TYPE_CHECKING:
    from beliefkit.models.compiled.batches import CompiledModel


class Model:
    """A motion, and one sensor or a mapping from name to sensor. `states` names the state's components.

    Attributes:
        sensors: The sensors by name. A lone sensor's name is None.
        size: The number of components in the state, or None if only a belief can tell.
    """

    def __init__(
        self, motion: Motion, sensor: Sensor | Mapping[Any, Sensor], states: Iterable[str] | None = None
    ) -> None:
        if not isinstance(motion, Motion):
            raise ModelError(f"motion: expected a Motion, not {type(motion).__name__}")
        self.motion, self.sensor = motion, dict(sensor) if isinstance(sensor, Mapping) else sensor
        self.sensors: dict[Any, Sensor] = dict(sensor) if isinstance(sensor, Mapping) else {None: sensor}
        if not self.sensors or not all(isinstance(each, Sensor) for each in self.sensors.values()):
            raise ModelError("sensor: expected a Sensor, or a mapping from name to Sensor")
        self.states = motion.names if states is None else tuple(states)
        if self.states is not None and len(set(self.states)) < len(self.states):
            raise ModelError("states: a name is repeated")
        sizes = {"the motion": motion.size, "states": len(self.states) if self.states else None}
        for name, each in self.sensors.items():
            if isinstance(each.mean, np.ndarray):
                sizes["sensor" if name is None else f"sensor[{name!r}]"] = each.mean.shape[1]
        known = [(name, size) for name, size in sizes.items() if size is not None]
        for name, size in known[1:]:
            if size != known[0][1]:
                raise ModelError(f"{name}: is for a state of {size} components, but {known[0][0]} has {known[0][1]}")
        self.size = known[0][1] if known else None
        self._bound: dict[Any, Any] = {}
        self._constants: list[Constants] = []

    @property
    def parts(self) -> list[Part]:
        return [self.motion, *self.sensors.values()]

    @cached_property
    def inputs(self) -> frozenset[str]:
        """The names of the inputs that steps supply, "action" included."""
        names = {name for part in self.parts for function in part.functions for name in function.needs}
        names |= {"action"} if self.motion.control is not None else set()
        return frozenset(names - {"next_state"} | ({"dt"} if self.motion.tolerance else set()))

    @cached_property
    def _interface(self) -> Interface:
        names = {name for part in self.parts for function in part.functions for name in function.accepts}
        accepted = frozenset(names - {"observation", "next_state"} | self.inputs | {"dt"})
        return Interface(list(self.sensors), accepted, self.motion.control is not None and "action" not in names)

    @property
    def is_linear(self) -> bool:
        """Whether the motion and every sensor were given as matrices, or as functions that make them."""
        return all(part.is_linear for part in self.parts)

    @property
    def is_gaussian(self) -> bool:
        """Whether all the noise is Gaussian."""
        heavy = any(sensor.degrees_of_freedom for sensor in self.sensors.values())
        return not heavy and all(part.mean is not None for part in self.parts)

    @property
    def is_gated(self) -> bool:
        """Whether some sensor has a gate."""
        return any(sensor.gate for sensor in self.sensors.values())

    def sensor_named(self, name: Any) -> Sensor:
        """The sensor that `sensor=name` picks. None serves for the only one."""
        if name is None and len(self.sensors) == 1:
            return next(iter(self.sensors.values()))
        if name not in self.sensors:
            raise ModelError(f"sensor: expected one of {list(self.sensors)}, not {name!r}")
        return self.sensors[name]

    def compile(self) -> "CompiledModel":
        """The model as native functions on arrays of states. Each is compiled when it is first called."""
        from beliefkit.models.compiled.batches import CompiledModel

        return CompiledModel(self)

    def simulate(self, belief: Any, steps: int, action: Any = None, rng: Any = None, **inputs: Any) -> Simulation:
        """Draw a state from `belief`, then move and observe `steps` times. Keywords are as for a filter's `run`."""
        return simulate(self, belief, steps, action, rng, inputs)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_bound": {}, "_constants": []}

    def __repr__(self) -> str:
        return f"Model({self.motion!r}, {self.sensor!r})"
