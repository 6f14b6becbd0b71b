"""Picking a filter that suits a model."""

from collections.abc import Mapping
from typing import Any

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.stock import as_stock
from beliefkit.errors import ModelError
from beliefkit.filters.base import Filter
from beliefkit.filters.extended import KalmanFilter
from beliefkit.filters.unscented import UnscentedKalmanFilter
from beliefkit.models.model import Model


def choose_filter(model: Any, belief: Any = None, rng: Any = 0) -> Filter:
    """The exact filter if there is one; else unscented for Gaussian noise and a Gaussian start; else particles.

    The unscented filter has `iterations="auto"`.
    """
    if not isinstance(model, Model):
        from beliefkit.filters.discrete.filter import DiscreteFilter

        return DiscreteFilter(model)
    if not model.is_gaussian or not (belief is None or isinstance(belief, Gaussian)):
        from beliefkit.filters.particle.filter import ParticleFilter

        return ParticleFilter(model, rng=rng)
    try:
        return KalmanFilter(model)
    except ModelError:
        return UnscentedKalmanFilter(model, iterations="auto")


class Scorer:
    """Scores readings against a model, for a filter that does not say how likely they were."""

    def __init__(self, model: Any) -> None:
        self.model, self._judges = model, dict[type, Filter]()

    def __call__(self, prediction: Any, observation: Any, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """What the filter that suits the prediction finds. Empty where the model or the belief is of another kind."""
        if prediction is None or self.model is None:
            return {}
        try:
            prediction = as_stock(prediction)
            if type(prediction) not in self._judges:
                self._judges[type(prediction)] = choose_filter(self.model, prediction)
            return self._judges[type(prediction)].correct(prediction, observation, **inputs).step
        except (ModelError, AttributeError):
            return {}
