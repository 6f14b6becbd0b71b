"""Where states and readings live: how to step from one, how far apart two are, and the mean of many."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


def wrap(angle: Any) -> Any:
    """The same angle between -pi and pi."""
    return angle - math.tau * np.rint(angle * (1 / math.tau))


class Space(NamedTuple):
    """Vectors of `size` components, of which those in `angles` are angles in radians.

    Points lie along the last axis of an array. The methods trace, so a model's functions may call them. Inside a
    kernel, pass its `ops` and one point.
    """

    size: int
    angles: tuple[int, ...] = ()

    @property
    def dof(self) -> int:
        """The degrees of freedom: the length of a step, and the size of a covariance."""
        return self.size

    def normalize(self, x: Any, ops: Any = None) -> Any:
        """The same point in its standard form, with angles between -pi and pi."""
        return self._point(lambda same: same, ops, x)

    def plus(self, x: Any, step: Any, ops: Any = None) -> Any:
        """The point that `step` leads to from `x`."""
        return self._point(operator.add, ops, x, step)

    def minus(self, x: Any, origin: Any, ops: Any = None) -> Any:
        """The shortest step from `origin` to `x`."""
        return self._point(operator.sub, ops, x, origin)

    def _point(self, function: Callable[..., Any], ops: Any, first: Any, *others: Any) -> Any:
        if ops is None:
            point = function(np.asarray(first, float), *others) if others else np.array(first, float)
        else:
            point = ops.entrywise(function, self.size, first, *others)
        components = point.T if ops is None else point
        for i in self.angles:
            components[i] = wrap(components[i])
        return point

    def mean(self, points: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """The mean of rows, with weights that sum to 1."""
        return self.centred(points, weights)[0]

    def centred(self, points: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The mean of rows, and the step from it to each. Each angle is unwrapped about its circular mean first."""
        weights = np.full(len(points), 1 / len(points)) if weights is None else weights
        centre = points[weights.argmax()].copy()
        for i in self.angles:
            rough = wrap(points[:, i]).astype(np.float32)  # It only decides where to cut the circle.
            centre[i] = np.arctan2(weights @ np.sin(rough), weights @ np.cos(rough))
        steps = self.minus(points, centre)
        shift = weights @ steps
        steps -= shift
        return self.plus(centre, shift), steps

    def moments(self, points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean of weighted rows, and their deviations: a matrix D for which the covariance is D' D."""
        mean, steps = self.centred(points, weights)
        steps *= np.sqrt(weights)[:, None]
        return mean, steps
