"""Where states and readings live: how to step from one, how far apart two are, and the mean of many."""

import bisect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from beliefkit.numerics import quaternions

_MOST_ROUNDS, _SETTLED = 30, 1e-14  # Of the search for a mean rotation, and its last step in radians.


def wrap(angle: Any) -> Any:
    """The same angle between -pi and pi."""
    return angle - math.tau * np.rint(angle * (1 / math.tau))


def _entries(vector: Any, size: int, ops: Any) -> Any:
    """A new NumPy array of numbers, or of a kernel's values."""
    return np.array(vector, float) if ops is None else np.array(ops.entries(ops.vector(vector[:], size)), object)


def _get(array: Any, start: int, count: int) -> list[Any]:
    return [array[..., start + i][()] for i in range(count)]


def _put(array: Any, start: int, components: Sequence[Any]) -> None:
    for i, component in enumerate(components):
        array[..., start + i] = component


def _result(array: Any, ops: Any) -> Any:
    return array if ops is None else ops.array(array)


class Space(NamedTuple):
    """Vectors of `size` components. Those in `angles` are angles in radians, and a unit quaternion x, y, z, w starts at
    each of `rotations`. In a step a rotation has three entries: the rotation vector d in q · exp(d).

    Points and steps lie along the last axis of an array. The methods trace, so a model's functions may call them.
    Inside a kernel, pass its `ops` and one point.
    """

    size: int
    angles: tuple[int, ...] = ()
    rotations: tuple[int, ...] = ()

    @property
    def dof(self) -> int:
        """The degrees of freedom: the length of a step, and the size of a covariance."""
        return self.size - len(self.rotations)

    def place(self, component: int) -> int:
        """Where a component of a point lies in a step. A quaternion's w shares the place of its z."""
        return component - bisect.bisect_right(self.rotations, component - 3)

    @property
    def components(self) -> list[int]:
        """The component of a point for each entry of a step: all but each quaternion's w."""
        return np.delete(np.arange(self.size), [start + 3 for start in self.rotations]).tolist()

    def places(self, components: Sequence[int]) -> list[int]:
        """Where some components, with any quaternion whole, lie in a step."""
        ends = {start + 3 for start in self.rotations}
        return [self.place(i) for i in components if i not in ends] if ends else list(components)

    def select(self, components: Sequence[int]) -> "Space":
        """The space of some components, with any quaternion whole."""
        angles, rotations = ([k for k, i in enumerate(components) if i in own] for own in map(set, self[1:]))
        return Space(len(components), tuple(angles), tuple(rotations))

    def extended(self, other: "Space") -> "Space":
        """The space of this one's components followed by another's."""
        angles, rotations = (tuple(self.size + i for i in own) for own in other[1:])
        return Space(self.size + other.size, self.angles + angles, self.rotations + rotations)

    def union(self, other: "Space") -> "Space":
        """This space with the angles and rotations of another of its size as well."""
        if other == self or not (other.angles or other.rotations):
            return self
        angles, rotations = (tuple(sorted({*own, *more})) for own, more in zip(self[1:], other[1:], strict=True))
        return Space(self.size, angles, rotations)

    def step_names(self, names: Sequence[Any]) -> list[Any]:
        """From the names of a point's components: a quaternion's `qx` gives `qx_angle`, the turn about x."""
        turns = {start + axis for start in self.rotations for axis in range(3)}
        return [f"{names[i]}_angle" if i in turns else names[i] for i in self.components]

    def normalize(self, x: Any, ops: Any = None) -> Any:
        """The same point in its standard form, with angles between -pi and pi and quaternions of length 1."""
        point = self._point(lambda same: same, ops, x)
        if not self.rotations:
            return point
        point = _entries(point, self.size, ops)
        for start in self.rotations:
            _put(point, start, quaternions.unit(_get(point, start, 4), ops))
        return _result(point, ops)

    def plus(self, x: Any, step: Any, ops: Any = None) -> Any:
        """The point that `step` leads to from `x`."""
        if not self.rotations:
            return self._point(operator.add, ops, x, step)
        x, step = _entries(x, self.size, ops), _entries(step, self.dof, ops)
        point = x + step[..., [self.place(i) for i in range(self.size)]]
        for start in self.rotations:
            turn = quaternions.exp(_get(step, self.place(start), 3), ops)
            _put(point, start, quaternions.product(_get(x, start, 4), turn))
        return self.normalize(_result(point, ops), ops)

    def minus(self, x: Any, origin: Any, ops: Any = None) -> Any:
        """The shortest step from `origin` to `x`."""
        step = self._point(operator.sub, ops, x, origin)
        if not self.rotations:
            return step
        x, origin = _entries(x, self.size, ops), _entries(origin, self.size, ops)
        step = _entries(step, self.size, ops)[..., self.components]
        for start in self.rotations:
            _put(step, self.place(start), quaternions.between(_get(origin, start, 4), _get(x, start, 4), ops))
        return _result(step, ops)

    def _point(self, function: Callable[..., Any], ops: Any, first: Any, *others: Any) -> Any:
        if ops is None:
            point = function(np.asarray(first, float), *others) if others else np.array(first, float)
        else:
            point = ops.entrywise(function, self.size, first, *others)
        components = point.T if ops is None else point
        for i in self.angles:
            components[i] = wrap(components[i])
        return point

    def aligned(self, x: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """The same points, in which each quaternion has the sign that lies nearer to the origin's."""
        x = np.array(x, float)
        for start in self.rotations:
            own = np.s_[..., start : start + 4]
            x[own] *= np.where(np.sum(x[own] * origin[own], axis=-1, keepdims=True) < 0, -1.0, 1.0)
        return x

    def difference(self, x: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """The least change in each component from `origin` to `x`."""
        return self._point(operator.sub, None, self.aligned(x, origin) if self.rotations else x, origin)

    def slopes(self, x: np.ndarray, components: Sequence[int]) -> np.ndarray:
        """The derivatives of some components of `x` by a step from it, of shape (..., components, dof)."""
        slopes = np.zeros((*x.shape[:-1], len(components), self.dof))
        for row, component in enumerate(components):
            slopes[..., row, self.place(component)] = 1
            for start in (start for start in self.rotations if start <= component < start + 4):
                axes = quaternions.axes(_get(x, start, 4))
                _put(slopes[..., row, :], self.place(start), [0.5 * axis[component - start] for axis in axes])
        return slopes

    def pooled(self, amounts: Any, ops: Any = None) -> Any:
        """From an amount for each component, one for each entry of a step. A quaternion's magnitudes are summed."""
        if not self.rotations:
            return amounts
        amounts = _entries(amounts, self.size, ops)
        step = amounts[..., self.components]
        for start in self.rotations:
            _put(step, self.place(start), [sum(map(abs, _get(amounts, start, 4)))] * 3)
        return _result(step, ops)

    def spread(self, std: Any, ops: Any = None) -> Any:
        """About how far each component varies, from the standard deviation of each entry of a step."""
        if not self.rotations:
            return std
        std = _entries(std, self.dof, ops)
        spread = std[..., [self.place(i) for i in range(self.size)]]
        for start in self.rotations:
            angle = sum(_get(std, self.place(start), 3))
            _put(spread, start, [angle / (4.0 + 2.0 * angle)] * 4)  # No component varies by more than a half.
        return _result(spread, ops)

    def along_steps(self, x: Any, rows: Any, ops: Any) -> Any:
        """From a row of derivatives for each component of `x`, a row for each entry of a step from it."""
        if not self.rotations:
            return rows
        result, first = ops.empty(self.dof, rows.shape[1]), 0
        for skipped, start in enumerate([*self.rotations, self.size]):
            for i in ops.range(first, start):
                result[i - skipped] = rows[i]
            first = start + 4
        for start in self.rotations:
            for i, axis in enumerate(quaternions.axes([0.5 * x[start + k] for k in range(4)]), self.place(start)):
                result[i] = quaternions.dot(axis, [rows[start + k] for k in range(4)])
        return result

    def as_steps(self, x: Any, rows: Any, ops: Any) -> Any:
        """Rows of small changes in the components of `x`, as steps from it. Its quaternions may have any length."""
        if not self.rotations:
            return rows
        axes = {}
        for start in self.rotations:
            q = [x[start + k] for k in range(4)]
            scale = ops.call("div", 2.0, quaternions.dot(q, q))
            axes[start] = quaternions.axes([scale * component for component in q])

        def step(row: Any) -> Any:
            change = _entries(row, self.size, ops)
            result = change[self.components]
            for start in self.rotations:
                _put(result, self.place(start), [quaternions.dot(axis, _get(change, start, 4)) for axis in axes[start]])
            return ops.array(result)

        return ops.map_rows(step, rows, self.dof)

    def transport(self, step: Any, ops: Any = None, inverse: bool = False) -> dict[int, list[list[Any]]]:
        """What a small change in `step` is as a step from where `step` leads; or the `inverse`.

        That map is the identity but for a 3×3 block for each rotation, which is given by the place where it starts.
        """
        if not self.rotations:
            return {}
        step, places = _entries(step, self.dof, ops), map(self.place, self.rotations)
        return {place: quaternions.right_jacobian(_get(step, place, 3), ops, inverse) for place in places}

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
        for start in self.rotations:
            centre[start : start + 4] = _mean_rotation(points[:, start : start + 4], weights)
        steps = self.minus(points, centre)
        shift = weights @ steps
        steps -= shift
        return self.plus(centre, shift), steps

    def moments(self, points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean of weighted rows, and their deviations: a matrix D for which the covariance is D' D."""
        mean, steps = self.centred(points, weights)
        steps *= np.sqrt(weights)[:, None]
        return mean, steps


def _mean_rotation(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Karcher's mean, from which the steps to the rows average 0. The search starts from Markley's eigenvector."""
    space, mean = Space(4, (), (0,)), np.linalg.eigh(rows.T * weights @ rows)[1][:, -1]
    for _ in range(_MOST_ROUNDS):
        shift = weights @ space.minus(rows, mean)
        mean = space.plus(mean, shift)
        if np.abs(shift).max() < _SETTLED:
            break
    return mean if mean @ rows[weights.argmax()] >= 0 else -mean
