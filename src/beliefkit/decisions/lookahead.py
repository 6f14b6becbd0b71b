"""One step ahead of a belief: what an action is expected to earn, to show and to teach."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.categorical import Categorical
from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.mixture import Mixture
from beliefkit.beliefs.particles import Particles
from beliefkit.beliefs.stack import Stack
from beliefkit.decisions.views import View, view
from beliefkit.errors import ImpossibleObservation, ModelError, expecting_lost_tracks
from beliefkit.filters.base import Filter
from beliefkit.filters.choose import choose_filter
from beliefkit.filters.gaussian.driver import GaussianFilter
from beliefkit.filters.particle.filter import ParticleFilter
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.discrete.tables import Rows
from beliefkit.models.model import Model

_REWARD_SAMPLES = 100_000


def expected_reward(model: Any, belief: Any, actions: Iterable[Any] | None = None, rng: Any = 0) -> dict[Any, float]:
    """The expected reward of each action, or of those in `actions`. A model without actions has the key None.

    For a continuous state, give a function `reward(x, action)` in place of the model, and the `actions`. The result
    is exact for `Particles`, and for other continuous beliefs it is the mean over 100,000 draws.
    """
    if isinstance(model, DiscreteModel):
        if model.rewards is None:
            raise ModelError("reward: the model has none")
        values = model.rewards @ model.belief(belief).probs
        chosen = (model.actions or [None]) if actions is None else actions
        return {action: float(values[model.action_index(action)]) for action in chosen}
    if not callable(model) or actions is None:
        raise ModelError("model: expected a DiscreteModel, or a function reward(x, action) together with actions")
    if not isinstance(belief, Continuous):
        raise ModelError(f"belief: a reward function needs a continuous belief, not a {type(belief).__name__}")
    cloud, rewards = belief if isinstance(belief, Particles) else belief.to_particles(_REWARD_SAMPLES, rng), {}
    for action in actions:
        value = np.ravel(cloud.expectation(lambda x, action=action: model(x, action)))  # type: ignore[misc]
        if value.size != 1 or np.isnan(value[0]):
            raise ModelError(f"reward: expected one number for each state, but action {action!r} gave {value}")
        rewards[tuple(np.ravel(action).tolist()) if isinstance(action, list | np.ndarray) else action] = float(value[0])
    return rewards


def observation_distribution(
    tracker: Any, belief: Any, action: Any = None, samples: int = 1000, rng: Any = 0, **inputs: Any
) -> Any:
    """What `tracker.update` is likely to be shown. `tracker` is a filter or a model; `dt=0` looks without moving.

    Gives a `Categorical` for an observation table, a `Gaussian` for a Gaussian filter, a `Mixture` for an
    interacting one, and otherwise `samples` readings as `Particles`.
    """
    ahead = _Ahead(tracker, belief, action, samples, rng, inputs)
    if (table := ahead.table()) is not None:
        return Categorical._of(ahead.belief.probs @ table, ahead.model.observation_names)
    if not (views := ahead.views()):
        return Particles(
            ahead.readings(),
            angles=ahead.model.sensor_named(inputs.get("sensor")).angles if isinstance(ahead.model, Model) else (),
        )
    parts = [each.to_gaussian() for each in views]
    return parts[0] if len(parts) == 1 else Mixture(parts, ahead.belief.weights, views[0].space.angles)


def information_gain(
    tracker: Any, belief: Any, action: Any = None, samples: int = 1000, rng: Any = 0, **inputs: Any
) -> float:
    """The mutual information, in nats, between the state after `action` and the observation of it.

    The arguments are those of `observation_distribution`; `sensor=` picks a sensor. The result is exact for tables and
    linear Gaussian models, follows the filter's own approximation for other Gaussian ones, and is otherwise a mean
    over `samples` readings, which cannot exceed the entropy of the particles' weights.
    """
    ahead = _Ahead(tracker, belief, action, samples, rng, inputs)
    if (table := ahead.table()) is not None:
        starts, columns, values = Rows.of([table])
        joint = np.repeat(ahead.belief.probs, np.diff(starts).astype(np.int64)) * values
        chances, held = np.bincount(columns, joint)[columns], joint > 0
        return max(0.0, float(joint[held] @ (np.log(values[held]) - np.log(chances[held]))))
    if not (views := ahead.views()):
        return ahead.mean_divergence()
    return (views[0] if len(views) == 1 else _pooled(views, ahead.belief.weights)).information()


def _pooled(views: list[View], weights: np.ndarray) -> View:
    """One view with the moments of a mixture. Which mode holds counts as part of the state."""
    space, means = views[0].space, np.array([each.mean for each in views])
    mean, between = space.moments(means, weights)
    within = [np.sqrt(weight) * each.signal for each, weight in zip(views, weights, strict=True)]
    signal = np.vstack([*within, between])
    return View(mean, signal, np.tensordot(weights, [each.noise for each in views], 1), space)


class _Ahead:
    """A belief carried through an action, and the observation that comes next."""

    def __init__(self, tracker: Any, belief: Any, action: Any, samples: int, rng: Any, inputs: dict[str, Any]) -> None:
        self.samples, self.rng = checks.whole("samples", samples, 1), checks.generator(rng)
        self.model = tracker.model if isinstance(tracker, Filter) else tracker
        if not isinstance(self.model, Model | DiscreteModel):
            raise ModelError(f"tracker: expected a filter or a model, not a {type(tracker).__name__}")
        if isinstance(belief, Stack):
            raise ModelError("belief: expected one belief. Loop over a Stack")
        if not isinstance(tracker, Filter) or (tracker.rng is not None and isinstance(self.model, DiscreteModel)):
            tracker = choose_filter(self.model, belief, self.rng)
        tracker = tracker.with_rng(self.rng)  # Its own draws stay as they were.
        self.tracker, self.inputs = tracker, {"action": action, **inputs}
        self.belief = tracker.predict(belief, **self.inputs)

    def table(self) -> Any:
        if isinstance(self.model, Model) or not self.model.observation_tables:
            return None
        index = self.model.action_index(self.inputs["action"], self.model.sensing_needs_action)
        return self.model.observation_tables[index]

    def views(self) -> list[View]:
        """One for each mode of a Gaussian filter, and none for any other filter."""
        if not isinstance(self.tracker, GaussianFilter):
            return []
        filters: Any = self.tracker._modes
        modes = zip(filters, getattr(self.belief, "components", [self.belief]), strict=True)
        return [view(tracker, belief, self.inputs) for tracker, belief in modes]

    def readings(self) -> np.ndarray:
        if isinstance(self.model, DiscreteModel):
            states = self.belief.sample_indices(self.samples, self.rng)
            each = {
                name: [value] * self.samples
                for name, value in self.inputs.items()
                if name != "dt" or name in self.model.inputs
            }
            actions = self.model.action_indices(each.pop("action"), self.samples, self.model.sensing_needs_action)
            return self.model.draw_readings(states, actions, self.rng, each)
        return self.model.compile().draw_observation(
            self.belief.sample(self.samples, self.rng), rng=self.rng, **self.inputs
        )

    def mean_divergence(self) -> float:
        """The mean, over readings, of the Kullback-Leibler divergence from the belief to its correction."""
        tracker, name, divergences = self.tracker, "log_probs", []
        if isinstance(self.model, Model):
            tracker, name = ParticleFilter(self.model, rng=self.rng, resample_below=0, rescue=False), "log_weights"
            if not isinstance(self.belief, Particles):
                self.belief = self.belief.to_particles(self.samples, self.rng)
        before = getattr(self.belief, name)
        with expecting_lost_tracks():
            for reading in self.readings():
                try:
                    after = getattr(tracker.correct(self.belief, reading, **self.inputs), name)
                except ImpossibleObservation:  # A sensor that only draws can fail to repeat its own rare reading.
                    continue
                held = after > -np.inf
                divergences.append(np.exp(after[held]) @ (after[held] - before[held]))
        if not divergences:
            raise ModelError("sensor: no reading that it drew was possible under the belief")
        return max(0.0, float(np.mean(divergences)))
