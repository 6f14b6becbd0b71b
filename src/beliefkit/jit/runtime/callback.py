"""Calls from a kernel back into Python, for functions that do not trace."""

import ctypes
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from beliefkit.jit.trace.tracer import OBJECTS, STATE, TRUTHS, WHOLE, Forms

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
JACOBIAN = -1


class _Caller(threading.local):
    """What a kernel's caller shares with the functions that the kernel calls back."""

    error: BaseException | None = None
    objects: Mapping[str, Sequence[Any]] = {}
    rng: np.random.Generator | None = None


caller = _Caller()


def raise_pending() -> None:
    """Raise what a called function raised, if one did."""
    error, caller.error = caller.error, None
    if error is not None:
        raise error


def restore(name: str, values: np.ndarray, shape: tuple[int, ...], kind: str) -> Any:
    """An argument as the user gave it, from the doubles that it travelled as."""
    if kind == OBJECTS:
        return caller.objects[name][int(values[0])]
    if kind == TRUTHS:
        return (values != 0).reshape(shape) if shape else bool(values[0])
    if not shape:
        number = values.item()
        return int(number) if kind == WHOLE and number.is_integer() else number
    whole = kind == WHOLE and (values == np.rint(values)).all()
    return values.astype(int if whole else float).reshape(shape)


class Callback:
    """A C function `(buffer, count)`. The buffer holds the inputs, then `count` states, then room for their results.

    With a count of `JACOBIAN` it holds a state and its spread, and gets the result and then its Jacobian, transposed.
    After an exception every result is NaN, which stops the kernel, until `raise_pending` is called.
    """

    def __init__(self, function: Callable[..., Any], forms: Forms, size: int, random: bool) -> None:
        self.function, self.size, self.random = function, size, random
        self.states = math.prod(forms[STATE][0]) if STATE in forms else 0
        self.inputs, self.places = 0, []
        for name, (shape, kind) in forms.items():
            if name != STATE:
                self.places.append((name, slice(self.inputs, self.inputs + math.prod(shape)), shape, kind))
                self.inputs += math.prod(shape)
        self.minus: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.subtract  # How two results differ.
        self.forgiving = False  # Whether leaving the domain only gives NaN, for a caller that then tries elsewhere.
        self._pointer = _SIGNATURE(self._call)
        self.address = ctypes.cast(self._pointer, ctypes.c_void_p).value

    def layout(self, count: int) -> tuple[int, int]:
        """Where in the buffer the results start, and where they end."""
        rows_in, rows_out = (2, self.states + 1) if count == JACOBIAN else (count, count)
        start = self.inputs + rows_in * self.states
        return start, start + rows_out * self.size

    def _evaluate(self, points: np.ndarray, given: dict[str, Any]) -> np.ndarray:
        """The function may change the arrays that it gets, and may give back the same array every time."""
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
            change = self.minus(values[1 : len(x) + 1], values[len(x) + 1 :])
            single = values.tobytes() == values.astype(np.float32).astype(float).tobytes()
            sizes = zip(map(max, np.abs(change.T).tolist()), values[0].tolist(), strict=True)
            if all(most >= (0.6 if single else 1e-9) * abs(value) for most, value in sizes):
                break
        return np.concatenate([values[:1], change / ((x + step) - (x - step))[:, None]])

    def fill(self, buffer: np.ndarray, count: int, rng: Any) -> None:
        start, _ = self.layout(count)
        given = {name: restore(name, buffer[part], shape, kind) for name, part, shape, kind in self.places}
        if self.random:
            given["rng"] = rng
        points = buffer[self.inputs : start].reshape(2 if count == JACOBIAN else count, self.states).copy()
        results = (
            self._differentiate(points[0], points[1], given) if count == JACOBIAN else self._evaluate(points, given)
        )
        buffer[start:] = results.ravel()

    def _call(self, address: int, count: int) -> int:
        start, end = self.layout(count)
        buffer = np.frombuffer(memoryview((ctypes.c_double * end).from_address(address)))
        try:
            if caller.error is None:
                self.fill(buffer, count, caller.rng)
                return 0
        except BaseException as error:
            if not (self.forgiving and isinstance(error, ArithmeticError | ValueError)):
                caller.error = error
        buffer[start:] = np.nan
        return 1
