"""Calls from a kernel back into Python, for functions that do not trace."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from beliefkit.jit import library
from beliefkit.jit.runtime.interpreter import caller, doubles_at
from beliefkit.jit.runtime.vectorized import Vectorized
from beliefkit.jit.trace.tracer import CELL, OBJECTS, OPTIONAL, STATE, TRUTHS, WHOLE, Forms

JACOBIAN = -1


def raise_pending() -> None:
    """Raise what a called function raised, if one did."""
    error, caller.error = caller.error, None
    if error is not None:
        raise error


def restored(forms: Forms, values: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The arguments that are present, from the doubles that each travelled as."""
    return {
        name: _restore(name, values[name], shape, kind.removesuffix(OPTIONAL))
        for name, (shape, kind) in forms.items()
        if name in values and not (OPTIONAL in kind and np.isnan(values[name]).all())
    }


def _restore(name: str, values: np.ndarray, shape: tuple[int, ...], kind: str) -> Any:
    """An argument as the user gave it, from the doubles that it travelled as."""
    if kind == OBJECTS:
        return caller.objects[name][int(values[0])]
    if kind == CELL:
        return library.module("cells").Cell(_restore(name, values, shape, WHOLE))
    if kind == TRUTHS:
        return (values != 0).reshape(shape) if shape else bool(values[0])
    if not shape:
        number = values.item()
        return int(number) if kind == WHOLE and number.is_integer() else number
    whole = kind == WHOLE and (values == np.rint(values)).all()
    return values.astype(int if whole else float).reshape(shape)


class Callback:
    """For `call_python`. Its buffer holds a count, and then the inputs, that many states, and room for their results.

    With a count of `JACOBIAN` it holds a state and its spread, and gets the result and then its Jacobian, transposed.
    After an exception every result is NaN, which stops the kernel, until `raise_pending` is called.
    """

    def __init__(self, function: Callable[..., Any], forms: Forms, size: int, random: bool) -> None:
        self.function, self.forms, self.size, self.random = function, forms, size, random
        self.states = math.prod(forms[STATE][0]) if STATE in forms else 0
        self.inputs, self.places = 0, {}
        for name, (shape, _) in forms.items():
            if name != STATE:
                self.places[name] = slice(self.inputs, self.inputs + math.prod(shape))
                self.inputs += math.prod(shape)
        self.minus: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.subtract  # How two results differ.
        self.forgiving = False  # Whether leaving the domain only gives NaN, for a caller that then tries elsewhere.
        self.address = id(self)

    def layout(self, count: int) -> tuple[int, int]:
        """Where, after the count, the results start, and where they end."""
        rows_in, rows_out = (2, self.states + 1) if count == JACOBIAN else (count, count)
        start = self.inputs + rows_in * self.states
        return start, start + rows_out * self.size

    def _evaluate(self, points: np.ndarray, given: dict[str, Any]) -> np.ndarray:
        """The function may change the arrays that it gets, and may give back the same array every time."""
        if isinstance(self.function, Vectorized):
            return self.function.on_rows(points, **given).reshape(len(points), self.size).copy()
        arrays = [name for name, value in given.items() if type(value) is np.ndarray]
        values = []
        for point in points:
            own = given | {name: given[name].copy() for name in arrays} if arrays else given
            values.append(np.array(self.function(point, **own) if self.states else self.function(**own), float))
        return np.array(values).reshape(len(points), self.size)

    def _differentiate(self, x: np.ndarray, spread: np.ndarray, given: dict[str, Any]) -> np.ndarray:
        """Central differences, with steps in proportion to the spread so that units do not matter. They grow if
        a result changes by little more than its own rounding, which may be that of single precision."""
        for share in (1e-5, 1e-3, 1e-1):
            step = np.maximum(share * spread, 1e-8 * np.abs(x))
            step[step == 0] = 1e-8
            values = self._evaluate(np.vstack([x, x + np.diag(step), x - np.diag(step)]), given)
            change = self.minus(values[1 : len(x) + 1], values[0]) - self.minus(values[len(x) + 1 :], values[0])
            single = values.tobytes() == values.astype(np.float32).astype(float).tobytes()
            sizes = zip(map(max, np.abs(change.T).tolist()), values[0].tolist(), strict=True)
            if all(most >= (0.6 if single else 1e-9) * abs(value) for most, value in sizes):
                break
        return np.concatenate([values[:1], change / ((x + step) - (x - step))[:, None]])

    def fill(self, buffer: np.ndarray, count: int, rng: Any) -> None:
        start, _ = self.layout(count)
        given = restored(self.forms, {name: buffer[part] for name, part in self.places.items()})
        if self.random:
            given["rng"] = rng
        points = buffer[self.inputs : start].reshape(2 if count == JACOBIAN else count, self.states).copy()
        results = (
            self._differentiate(points[0], points[1], given) if count == JACOBIAN else self._evaluate(points, given)
        )
        buffer[start:] = results.ravel()

    def __call__(self, address: int) -> None:
        count = int(doubles_at(address, 1)[0])
        start, end = self.layout(count)
        buffer = doubles_at(address + 8, end)
        try:
            if caller.error is None:
                return self.fill(buffer, count, caller.next_rng() if self.random and caller.next_rng else caller.rng)
        except Exception as error:
            if not (caller.forgiving or (self.forgiving and isinstance(error, ArithmeticError | ValueError))):
                caller.error = error
        buffer[start:] = np.nan
