"""One step ahead of a belief: what an action is expected to earn, to show and to teach."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.categorical import Categorical
from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.particles import Particles
from beliefkit.beliefs.stack import Stack
from beliefkit.errors import ImpossibleObservation, ModelError, expecting_lost_tracks
from beliefkit.filters.base import Filter
from beliefkit.filters.choose import choose_filter
from beliefkit.filters.ensemble import EnsembleKalmanFilter
from beliefkit.filters.gaussian.views import View
from beliefkit.filters.outlook import Outlook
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
) -> Categorical | Continuous:
    """What `tracker.update` is likely to be shown. `tracker` is a filter or a model; `dt=0` looks without moving.

    Gives a `Categorical` for an observation table, a `Gaussian` for a Gaussian filter, a `Mixture` for an
    interacting one, and otherwise `samples` readings as `Particles`. A filter of one's own makes the prediction, and
    the stock filter that suits the result does the rest.
    """
    return _ahead(tracker, belief, action, samples, rng, inputs).distribution()


def information_gain(
    tracker: Any, belief: Any, action: Any = None, samples: int = 1000, rng: Any = 0, **inputs: Any
) -> float:
    """The mutual information, in nats, between the state after `action` and the observation of it.

    The arguments are those of `observation_distribution`; `sensor=` picks a sensor. The result is exact for tables and
    linear Gaussian models, follows the filter's own approximation for other Gaussian ones and for an ensemble, and is
    otherwise a mean over `samples` readings, which cannot exceed the entropy of the particles' weights.
    """
    ahead = _ahead(tracker, belief, action, samples, rng, inputs)
    if (table := ahead.table()) is not None:
        starts, columns, values = Rows.of([table])
        joint = np.repeat(ahead.belief.probs, np.diff(starts).astype(np.int64)) * values
        chances, held = np.bincount(columns, joint)[columns], joint > 0
        return max(0.0, float(joint[held] @ (np.log(values[held]) - np.log(chances[held]))))
    if isinstance(ahead.tracker, EnsembleKalmanFilter):
        return _ensemble_gain(ahead.tracker, ahead.belief, ahead.inputs)
    if not (views := ahead.views()):
        return _mean_divergence(ahead)
    return (views[0] if len(views) == 1 else _pooled(views, ahead.belief.weights)).information()


def _ensemble_gain(tracker: EnsembleKalmanFilter, belief: Continuous, inputs: dict[str, Any]) -> float:
    """½ log(det S / det R), with S taken from the log-likelihood of a correction, so that localization counts."""
    model = tracker.model.compile()
    R = model.sensor_noise(belief.mean, **inputs)
    variances = R if R.ndim == 1 else np.linalg.eigvalsh(R)
    if variances.min() <= 0:
        raise ModelError("sensor: an ensemble's information gain needs noise in every component of the reading")
    step = EnsembleKalmanFilter.correct(tracker, belief, model.observe(belief.mean, **inputs), **inputs).step
    assert step is not None
    # log-likelihood = −½ (NIS + log det 2πS)
    return max(0.0, float(-step.log_likelihood - step.nis / 2 - np.log(2 * np.pi * variances).sum() / 2))


def _pooled(views: list[View], weights: np.ndarray) -> View:
    """One view with the moments of a mixture. Which mode holds counts as part of the state."""
    space, means = views[0].space, np.array([each.mean for each in views])
    mean, between = space.moments(means, weights)
    within = [np.sqrt(weight) * each.signal for each, weight in zip(views, weights, strict=True)]
    signal = np.vstack([*within, between])
    return View(mean, signal, np.tensordot(weights, [each.noise for each in views], 1), space)


def _ahead(tracker: Any, belief: Any, action: Any, samples: int, rng: Any, inputs: dict[str, Any]) -> Outlook:
    """The belief carried through an action."""
    samples, rng = checks.whole("samples", samples, 1), checks.generator(rng)
    model = tracker.model if isinstance(tracker, Filter) else tracker
    if not isinstance(model, Model | DiscreteModel):
        raise ModelError(f"tracker: expected a model, or a filter that has one, not a {type(tracker).__name__}")
    if isinstance(belief, Stack):
        raise ModelError("belief: expected one belief. Loop over a Stack")
    if not isinstance(tracker, Filter) or (isinstance(model, DiscreteModel) and type(tracker) is ParticleFilter):
        tracker = choose_filter(model, belief, rng)
    tracker, inputs = tracker.with_rng(rng), {"action": action, **inputs}  # Its own draws stay as they were.
    return Outlook(tracker, tracker.predict(belief, **inputs), inputs, samples, rng)


def _mean_divergence(ahead: Outlook) -> float:
    """The mean, over readings, of the Kullback-Leibler divergence from the belief to its correction."""
    tracker, divergences = ahead.tracker, []
    if isinstance(ahead.model, Model):
        tracker = ParticleFilter(ahead.model, rng=ahead.rng, resample_below=0, rescue=False)
        if not isinstance(ahead.belief, Particles):
            ahead.belief = ahead.belief.to_particles(ahead.samples, ahead.rng)
    before = _logs(ahead.belief)
    with expecting_lost_tracks():
        for reading in ahead.readings():
            try:
                after = _logs(tracker.correct(ahead.belief, reading, **ahead.inputs))
            except ImpossibleObservation:  # A sensor that only draws can fail to repeat its own rare reading.
                continue
            held = after > -np.inf
            divergences.append(np.exp(after[held]) @ (after[held] - before[held]))
    if not divergences:
        raise ModelError("sensor: no reading that it drew was possible under the belief")
    return max(0.0, float(np.mean(divergences)))


def _logs(belief: Categorical | Particles) -> np.ndarray:
    return belief.log_weights if isinstance(belief, Particles) else belief.log_probs
