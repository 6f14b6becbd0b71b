"""Episodes of a `Model`, one at a time, with a filter between its readings and a policy."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs.particles import Particles
from beliefkit.errors import ModelError
from beliefkit.filters.base import Filter
from beliefkit.filters.choose import choose_filter
from beliefkit.filters.particle.filter import ParticleFilter
from beliefkit.models.compiled.simulator import Simulator
from beliefkit.models.model import Model

_FEWEST_PARTICLES = 10_000


class Moment(NamedTuple):
    """The hidden `state`, the `belief` about it, the `action` taken, and the `reward` for that."""

    state: np.ndarray
    belief: Any
    action: Any
    reward: float


def tracker_for(model: Model, tracker: Filter | None) -> Filter:
    """The user's filter; or the one that suits the start, with enough particles that it needs no tuning."""
    if tracker is not None and not isinstance(tracker, Filter):
        raise ModelError(f"tracker: expected a filter, not a {type(tracker).__name__}")
    if tracker is None and isinstance(tracker := choose_filter(model, model.start), ParticleFilter):
        own = len(model.start) if isinstance(model.start, Particles) else 0
        return ParticleFilter(model, max(_FEWEST_PARTICLES, own), rng=0)
    return tracker


def updated(
    tracker: Filter, belief: Any, readings: Mapping[Any, np.ndarray], action: Any, inputs: Mapping[str, Any]
) -> Any:
    """The belief after an action and each sensor's reading. The filter's model gets the inputs that it takes."""
    inputs = {"action": action, **inputs}
    if isinstance(tracker.model, Model):
        inputs = {name: value for name, value in inputs.items() if name in tracker.model._interface.accepted}
    for place, (name, reading) in enumerate(readings.items()):
        verb = tracker.correct if place else tracker.update
        belief = verb(belief, reading, **inputs | ({} if name is None else {"sensor": name}))
    return belief


def episode(
    simulator: Simulator,
    tracker: Filter,
    act: Callable[[Any], Any],
    steps: int,
    rng: np.random.Generator,
    inputs: Mapping[str, Any],
) -> Iterator[Moment]:
    """From the model's start, until a terminal state or for so many steps. `rng` serves the hidden state alone."""
    belief: Any = simulator.model.start
    state = belief.sample(rng=rng)
    for step in range(steps):
        action = act(belief)
        outcome = simulator.play(state[None], simulator.numbers_of(action)[None], rng)
        yield Moment(state, belief, action, float(outcome.rewards[0]))
        if outcome.ended[0] or step + 1 == steps:
            return
        belief = updated(tracker, belief, simulator.by_sensor(outcome.readings[0]), action, inputs)
        state, belief = outcome.states[0], simulator.continuing(belief)
