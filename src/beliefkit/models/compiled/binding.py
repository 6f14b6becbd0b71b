"""Binding a model to the arguments of a call."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.continuous import Continuous
from beliefkit.errors import ModelError
from beliefkit.jit.runtime.interpreter import caller
from beliefkit.jit.trace.recording import Untraceable
from beliefkit.jit.trace.tracer import NUMBERS, OPTIONAL, STATE, Trace, trace
from beliefkit.models.compiled.action_noise import NoisyAction
from beliefkit.models.compiled.bound import Additive, Bound
from beliefkit.models.compiled.custom import Custom
from beliefkit.models.compiled.ode import Flow
from beliefkit.models.compiled.terms import Call, Signature
from beliefkit.models.functions import UserFunction
from beliefkit.models.series import Series
from beliefkit.numerics.spaces import Space

if TYPE_CHECKING:
    from beliefkit.models.model import Model

MOST_DENSE = 2000
FILTERING, SMOOTHING, SIMULATING = "filtering", "smoothing", "simulating"


def check_dense(size: int) -> None:
    """Refuse a state that is too large for a filter which keeps its whole covariance."""
    if size > MOST_DENSE:
        raise ModelError(f"belief: has {size} components, and the limit is {MOST_DENSE}. Use EnsembleKalmanFilter")


def check_belief(model: "Model", belief: Continuous, name: str = "belief") -> Space:
    """Where the state lives: the motion's angles and rotations together with those that the belief has gained.

    A belief over another space is refused. A cloud need not know which of its components are rotations.
    """
    motion, own = model.motion, belief.space
    if model.size not in (None, own.size):
        hint = ". A rotation takes four places in the state, and three in noise_cov" if motion.rotations else ""
        if isinstance(motion.noise, np.ndarray) and motion.noise.ndim and own.size > model.size:
            hint += ". The motion's noise_cov has that length: for a state that grows, make it a scalar or a function"
        raise ModelError(f"{name}: has {own.size} components, but the model's state has {model.size}{hint}")
    listed = motion.space(own.size)
    space = listed.union(own)
    lacks = set(own.rotations) != set(space.rotations) and (own.rotations or not belief._is_cloud)
    if lacks or (motion.size is not None and space.dof != listed.dof):
        found = f"has rotations={list(own.rotations)}, but the motion has rotations={list(listed.rotations)}"
        raise ModelError(f"{name}: {found}. Give both the same")
    return listed if space == listed else checks.space(*space)


def signature_of(
    belief: Continuous,
    size: int,
    series: Series,
    sensor: int | None,
    rotations: tuple[int, ...] = (),
    angles: tuple[int, ...] = (),
    named_actions: Sequence[Any] = (),
) -> Signature:
    """The signature of the motion, or of a sensor. Its sample is the first step that uses it."""

    def sample() -> tuple[np.ndarray, Mapping[str, Any]]:
        track, step = 0, min(1, max(0, int(series.lengths[0]) - 1))  # The first step's inputs may go unused.
        if sensor is not None and (used := series.readings(sensor)).any():
            track, step = divmod(int(used.argmax()), used.shape[1])
        ones = {name: np.ones(math.prod(shape)) for name, (shape, _) in series.forms}
        inputs = ones | series.row(track, step)
        for name, column in series.columns.items():
            if OPTIONAL in column.kind and np.isnan(inputs[name]).all():  # A function may need it to give its shape.
                inputs[name] = column.values[~np.isnan(column.values).all(axis=2)][0]
        return belief._typical_states(), inputs

    return Signature(Space(size, angles, rotations), dict(series.forms), sample, named_actions)


def is_named(model: "Model", series: Series) -> bool:
    """Whether the series holds its actions as their places in the model's list."""
    return bool(series.objects) and series.objects.get("action") is model._interface.named_actions


def used_sensors(model: "Model", series: Series) -> tuple[int, ...]:
    """The places of the sensors that the series chooses."""
    if len(model.sensors) == 1:
        return (0,)
    return tuple(np.bincount(series.which.ravel() + 1)[1:].nonzero()[0].tolist())


def attach(model: "Model", series: Series, sizes: Mapping[int, int]) -> None:
    """Make the series ready for sensors whose readings have these sizes, and for functions that run in Python."""
    caller.objects = series.objects
    series.fit_readings(sizes, len(model.sensors) > 1)


def _bind(model: "Model", sensor: int | None, space: Space, belief: Continuous, series: Series, purpose: str) -> Bound:
    """A part, traced anew only if something that its functions read has changed."""
    part, width = model.parts[0 if sensor is None else sensor + 1], 0
    if part.scorer is not None and sensor is not None and purpose != SIMULATING:
        width = series.observations.shape[2]
        if series.widths is not None:
            width = int(series.widths[series.readings(sensor)].max(initial=1))
        elif len(model.sensors) > 1 and not series.single:
            width = 1 + int(
                np.flatnonzero(~np.isnan(series.observations[series.readings(sensor)]).all(axis=0)).max(initial=0)
            )
    named = is_named(model, series)
    key = (sensor, space, series.forms, width, purpose if part.mean is None else None, named)
    bound = model._bound.get(key)
    if bound is None or not bound.is_fresh():
        named_actions = series.objects["action"] if named else ()
        signature = signature_of(belief, space.size, series, sensor, space.rotations, space.angles, named_actions)
        if part.tolerance:
            bound = Flow(model.motion, signature)
        elif part.action_noise is not None and ("action" in signature.forms or part.control is not None):
            bound = NoisyAction(part, signature)
        elif part.mean is not None:
            bound = Additive(part, signature)
        elif sensor is None:
            bound = Custom(part, signature, True, purpose == SMOOTHING, 0)
        elif purpose == SIMULATING and part.sampler is None:
            raise ModelError("sampler: a log-likelihood cannot draw readings. Give from_log_likelihood a sampler")
        else:
            bound = Custom(part, signature, purpose == SIMULATING or not part.scorer, purpose != SIMULATING, width)
        for term in bound.terms:
            if isinstance(term, Call):
                term.warn(may_vectorize=not part.tolerance and term in (bound.main_call(False), bound.main_call(True)))
        model._bound[key] = bound
    return bound


def bind(
    model: "Model",
    belief: Continuous,
    space: Space,
    series: Series,
    moves: bool,
    senses: bool = True,
    purpose: str = FILTERING,
) -> tuple[Bound | None, dict[int, Bound]]:
    """The motion, if the series `moves`, and by their places the sensors that it uses. Fits the series to them."""
    caller.objects, sensors = series.objects, {}
    motion = _bind(model, None, space, belief, series, purpose) if moves else None
    for index in used_sensors(model, series) if senses else ():
        try:
            sensors[index] = _bind(model, index, space, belief, series, purpose)
        except ModelError:
            if purpose == SIMULATING or series.readings(index).any():
                raise
    attach(model, series, {index: sensor.size for index, sensor in sensors.items()})
    return motion, sensors


def probe(function: UserFunction, size: int | None) -> Trace | None:
    """A trace made before any belief or input is known, by trying likely shapes. None if it does not trace."""
    if function.vectorized:
        return None
    names = [name for name in function.parameters() if function.required[name]]
    sizes = [size] if size else [*range(1, 13), 15] if function.takes_state() else [0]
    choices = itertools.product([(), (2,), (3,), (1,), (4,), (6,), (size or 5,)], repeat=len(names))
    for shapes, n in itertools.islice(((shapes, n) for shapes in choices for n in sizes), 1000):
        state = {STATE: (n,)} if function.takes_state() else {}
        try:
            forms = {name: (shape, NUMBERS) for name, shape in (state | dict(zip(names, shapes, strict=True))).items()}
            return trace(function.function, forms, "rng" in function.required)
        except Untraceable:
            break
        except Exception:
            continue
    return None


def would_compile(model: "Model") -> bool:
    """Whether every function traces: as it did when last used, or else as far as a probe can tell."""
    calls = [term for bound in list(model._bound.values()) for term in bound.terms if isinstance(term, Call)]
    known = {call.function: call.compiled for call in calls}
    for part in model.parts:
        unused = part.scorer if part.role == "motion" else part.scorer and part.sampler  # Filtering needs only one.
        for function in part.functions:
            if function is not unused and not (known[function] if function in known else probe(function, model.size)):
                return False
    return True
