"""A discrete model as a `Model` whose state and action are indices, so that it compiles as any other does."""

from collections.abc import Callable
from typing import Any

import numpy as np

from beliefkit.beliefs.categorical import Categorical
from beliefkit.beliefs.particles import Particles
from beliefkit.errors import ModelError
from beliefkit.models.actions import by_place
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.discrete.sensor import LogLikelihood
from beliefkit.models.discrete.tables import Sampler, dense
from beliefkit.models.functions import UserFunction
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.models.sensor import Sensor

_MOST_LIKELIHOODS = 1 << 23  # A larger table is not made dense, and its observations are only drawn.


def as_model(model: DiscreteModel) -> Model:
    size, rewards = len(model.states), model.rewards
    assert rewards is not None

    def drawing(sampler: Sampler) -> Callable[..., Any]:
        return lambda x, action, rng: sampler.draw(np.array([action * size + int(x[0])]), rng)

    if model._function is None and rewards.size * len(model.observations) > _MOST_LIKELIHOODS:
        sensor = Sensor.from_sampler(drawing(model._observer))
    elif model._function is None:
        with np.errstate(divide="ignore"):
            logs = np.log([dense(table) for table in model.observation_tables])
        sensor = Sensor.from_log_likelihood(
            lambda x, observation, action: logs[action, int(x[0]), int(observation)], drawing(model._observer)
        )
    elif model._sampler is None:
        raise ModelError("sampler: a log-likelihood cannot draw readings. Give the model sampler=f(state, rng)")
    else:
        scorer, sampler = (on_indices(each, model) for each in (_by_state(model._function), model._sampler))
        sensor = Sensor._bare((), scorer=scorer, sampler=sampler)
    return Model(
        Motion.from_sampler(drawing(model._mover)),
        sensor,
        actions=range(len(rewards)),
        reward=lambda x, action: rewards[action, int(x[0])],
        discount=model.discount,
    )


def _by_state(likelihood: LogLikelihood) -> UserFunction:
    """As `f(state, observation, ...)`."""
    if "observation" in likelihood.parameters():
        return likelihood
    function = likelihood.function
    scorer = UserFunction("observation", lambda state, observation, **inputs: function(observation, **inputs)[state])
    scorer.required |= {name: likelihood.required[name] for name in likelihood.parameters()}
    return scorer


def on_indices(given: UserFunction, model: DiscreteModel) -> UserFunction:
    """A function of a state's index and of the names of an action and an observation, as one of `as_model`'s."""
    function, names = given.function, {"action": model.actions}
    if model.observation_tables and model.observation_names.named:
        names["observation"] = model.observations
    for name, source in given.parameters(["memory"]).items():
        if source in names:
            function = by_place(function, name, names[source])

    def indexed(*state: Any, **inputs: Any) -> Any:
        return function(*[int(x[0]) for x in state], **inputs)

    return given.with_function(indexed)


def as_cloud(belief: Categorical) -> Particles:
    held = np.flatnonzero(belief.probs)
    return Particles(held, belief.probs[held])
