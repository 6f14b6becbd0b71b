"""Picking a filter that suits a model."""

from typing import Any

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.errors import ModelError
from beliefkit.filters.base import Filter
from beliefkit.filters.kalman import KalmanFilter
from beliefkit.filters.unscented import UnscentedKalmanFilter
from beliefkit.models.model import Model


def choose_filter(model: Any, belief: Any = None, rng: Any = 0) -> Filter:
    """The exact filter if there is one; else unscented for Gaussian noise and a Gaussian start; else particles."""
    if not isinstance(model, Model):
        from beliefkit.filters.discrete.filter import DiscreteFilter

        return DiscreteFilter(model)
    if not model.is_gaussian or not (belief is None or isinstance(belief, Gaussian)):
        from beliefkit.filters.particle.filter import ParticleFilter

        return ParticleFilter(model, rng=rng)
    try:
        return KalmanFilter(model)
    except ModelError:
        return UnscentedKalmanFilter(model)
