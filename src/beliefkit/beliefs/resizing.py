"""Adding components to a Gaussian, dropping some, and setting a few apart for a step. None costs the cube of all."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs import checks, givens
from beliefkit.beliefs.copies import with_copies
from beliefkit.errors import ModelError
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.runtime.callback import JACOBIAN, Callback
from beliefkit.jit.trace.tracer import NUMBERS, STATE
from beliefkit.numerics.factored import Factor
from beliefkit.numerics.spaces import Space


class Moments(NamedTuple):
    """A mean and the triangular factor of its covariance. The functions here use up the factors that they get."""

    space: Space
    mean: np.ndarray
    factor: Factor


def _triangular(rows: np.ndarray, weights: np.ndarray) -> Factor:
    factor = Factor(np.eye(rows.shape[1]), np.zeros(rows.shape[1]))
    givens.add(factor.rows, factor.weights, np.ascontiguousarray(rows), weights)
    return factor


def marginal(whole: Moments, components: Sequence[int]) -> Moments:
    (rows, weights, _), places = whole.factor, whole.space.places(components)
    columns = rows[: max(places) + 1].take(places, axis=1)
    if places != sorted(places):
        factor = _triangular(columns, weights[: len(columns)])
    else:  # Their own rows are triangular already.
        factor, dropped = Factor(columns[places], weights[places]), np.delete(np.arange(len(columns)), places)
        givens.add(factor.rows, factor.weights, columns[dropped], weights[dropped])
    return Moments(whole.space.select(components), whole.mean[components], factor)


def _linearized(
    function: Callable[[np.ndarray], Any], joint: Space, at: np.ndarray, spread: np.ndarray, angles: Any, rotations: Any
) -> Any:
    """Where the function's result lives, the result, and its derivatives by components, a row for each."""
    try:
        value = checks.vector("function", function(at.copy()))
        space = with_copies(checks.space(len(value), angles, rotations), function, joint, at)
        callback = Callback(function, {STATE: (at.shape, NUMBERS)}, len(value), False)
        callback.minus, buffer = space.difference, np.concatenate([at, spread, np.empty((len(at) + 1) * len(value))])
        callback.fill(buffer, JACOBIAN, None)
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"function: raised {type(error).__name__}: {error}") from error
    jacobian = checks.finite("function", buffer[2 * len(at) + len(value) :]).reshape(len(at), len(value))
    return space, checks.points("function", value, space), space.as_steps(value, jacobian, Arrays())


def augment(
    old: Moments, new: Moments | None, function: Callable[..., Any] | None, angles: Any, rotations: Any
) -> Moments:
    n, new = old.space.dof, new or Moments(Space(0), np.empty(0), Factor(np.empty((0, 0)), np.empty(0)))
    (space, mean, own), shared = new, 0.0
    if function is None:
        space = checks.space(space.size, angles, space.rotations)
    else:

        def of_both(both: np.ndarray) -> Any:
            return function(*np.split(both, [old.space.size])) if new.space.size else function(both)

        joint, at = old.space.extended(new.space), np.append(old.mean, new.mean)
        std = np.sqrt(np.concatenate([weights @ np.square(rows) for rows, weights, _ in (old.factor, new.factor)]))
        space, mean, jacobian = _linearized(of_both, joint, at, joint.spread(std), angles, rotations)
        jacobian = joint.along_steps(at, jacobian, Arrays())
        shared, own = old.factor.rows @ jacobian[:n], _triangular(own.rows @ jacobian[n:], own.weights)
    rows = np.zeros((n + space.dof,) * 2)
    rows[:n, :n], rows[:n, n:], rows[n:, n:] = old.factor.rows, shared, own.rows
    factor = Factor(rows, np.append(old.factor.weights, own.weights))
    return Moments(old.space.extended(space), np.append(old.mean, mean), factor)


class Split:
    """A Gaussian as a few components and the rest, which depends on them through as many *sources*.

    Attributes:
        few: Those components, and then the sources. Whatever a step does to the components, if it leaves the sources
            where they are, `joined` gives what it would have done to the whole.
    """

    def __init__(self, whole: Moments, components: Sequence[int]) -> None:
        self._whole, self._components, self._places = whole, components, whole.space.places(components)
        count = len(self._places)
        self._loadings, variances = np.zeros((count, whole.space.dof)), np.zeros(count)
        givens.take_out(whole.factor.rows, whole.factor.weights, np.array(self._places), self._loadings, variances)
        rows = np.eye(2 * count) + np.eye(2 * count, k=count)
        rows[:count, :count] = np.triu(self._loadings[:, self._places])
        self._loadings[:, self._places] = 0.0
        space, zeros = whole.space.select(components).extended(Space(count)), np.zeros(count)
        self.few = Moments(space, np.append(whole.mean[components], zeros), Factor(rows, np.append(variances, zeros)))

    def widened(self, rows: np.ndarray) -> np.ndarray:
        """Steps of the few as steps of the whole."""
        steps = rows[:, len(self._places) :] @ self._loadings
        steps[:, self._places] = rows[:, : len(self._places)]
        return steps

    def joined(self, few: Moments) -> Moments:
        space, mean, (rows, weights, _) = self._whole
        givens.add(rows, weights, self.widened(few.factor.rows), few.factor.weights)
        step = few.mean[len(self._components) :] @ self._loadings
        mean = space.plus(mean, step)
        mean[self._components] = few.mean[: len(self._components)]
        for start, block in space.transport(step).items():  # The covariance reset, of the rotations in the rest.
            own = slice(start, start + 3)
            rows[: own.stop, own] = rows[: own.stop, own] @ np.transpose(block)
            spoiled, spoiled_weights = rows[own].copy(), weights[own].copy()
            rows[own], weights[own] = np.eye(3, len(rows), start), 0.0
            givens.add(rows, weights, spoiled, spoiled_weights)
        return Moments(space, mean, Factor(rows, weights))
