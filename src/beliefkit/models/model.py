"""A model with a continuous state."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.continuous import Continuous, continuous
from beliefkit.errors import ModelError
from beliefkit.models.actions import are_named, listed
from beliefkit.models.compiled.binding import check_belief
from beliefkit.models.compiled.launcher import Constants
from beliefkit.models.functions import UserFunction, user_function
from beliefkit.models.motion import Motion
from beliefkit.models.part import Part
from beliefkit.models.sensor import Sensor
from beliefkit.models.series import Interface
from beliefkit.models.simulate import Simulation, simulate

if TYPE_CHECKING:
    from beliefkit.models.compiled.batches import CompiledModel


class Model:
    """A motion, and one sensor or a mapping from name to sensor. `states` names the state's components.

    Args:
        actions: To plan or learn on it: a list of the actions, or a function of `rng` that draws one.
        reward: `f(x, action)` for the state that is left. It may also take `next_state`, `rng` and inputs.
        terminal: `f(x)` tells whether an episode ends on arrival at this state.
        discount: From 0 to 1.
        start: The belief at the start of an episode.

    Attributes:
        sensors: The sensors by name. A lone sensor's name is None.
        size: The number of components in the state, or None if only a belief can tell.
    """

    # For one that was pickled without them.
    actions: Any = ()
    reward: UserFunction | None = None
    terminal: UserFunction | None = None
    discount: float | None = None
    start: Continuous | None = None

    def __init__(
        self,
        motion: Motion,
        sensor: Sensor | Mapping[Any, Sensor],
        states: Iterable[str] | None = None,
        *,
        actions: Iterable[Any] | Callable[..., Any] = (),
        reward: Callable[..., Any] | None = None,
        terminal: Callable[..., Any] | None = None,
        discount: float | None = None,
        start: Continuous | None = None,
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
        if callable(actions) and not isinstance(actions, Iterable):  # An Enum is both.
            self.actions = user_function("actions", actions, optional=True)
        elif not isinstance(actions, tuple) or actions:
            self.actions = listed(actions)
        self.reward, self.terminal = user_function("reward", reward), user_function("terminal", terminal)
        self.discount = None if discount is None else checks.between("discount", discount, 0, 1)
        self.start = None if start is None else continuous("start", start)
        for name, each in self.sensors.items():
            if isinstance(each.mean, np.ndarray):
                sizes["sensor" if name is None else f"sensor[{name!r}]"] = each.mean.shape[1]
        known = [(name, size) for name, size in sizes.items() if size is not None]
        for name, size in known[1:]:
            if size != known[0][1]:
                raise ModelError(f"{name}: is for a state of {size} components, but {known[0][0]} has {known[0][1]}")
        self.size = known[0][1] if known else None
        if self.start is not None:
            check_belief(self, self.start, "start")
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
        controlled = self.motion.control is not None and "action" not in names
        for function in filter(None, [self.reward, self.terminal]):  # So one set of inputs serves filter and planner.
            names |= function.accepts
        accepted = (
            names - {"observation", "next_state"} | self.inputs | {"dt"} | ({"action"} if self.actions else set())
        )
        needs_numbers = self.motion.control is not None or self.motion.action_noise is not None
        is_named = isinstance(self.actions, tuple) and not needs_numbers and are_named(self.actions)
        return Interface(list(self.sensors), frozenset(accepted), controlled, self.actions if is_named else ())

    def replace(self, **changes: Any) -> "Model":
        """A model like this one, but for the given arguments."""
        kept = ("motion", "sensor", "states", "actions", "reward", "terminal", "discount", "start")
        return Model(**{name: getattr(self, name) for name in kept} | changes)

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
