"""Calls from a kernel back into Python, for functions that do not trace."""

import ctypes
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from beliefkit.jit.trace.tracer import STATE

# What an argument holds. An object travels as its place in a list.
NUMBERS, WHOLE, TRUTHS, OBJECTS = "f", "i", "b", "O"
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
JACOBIAN = -1


class _Caller(threading.local):
    """What a kernel's caller shares with the functions that the kernel calls back."""

    error: BaseException | None = None
    objects: Mapping[str, Sequence[Any]] = {}
    rng: Any = None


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

    With a count of `JACOBIAN` it holds a state and its spread, and gets the result and then its slopes.
    After an exception every result is NaN, which stops the kernel, until `raise_pending` is called.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        forms: Mapping[str, tuple[tuple[int, ...], str]],
        size: int,
        random: bool,
    ) -> None:
        states = math.prod(forms[STATE][0]) if STATE in forms else 0
        places, inputs = [], 0
        for name, (shape, kind) in forms.items():
            if name != STATE:
                places.append((name, inputs, inputs := inputs + math.prod(shape), shape, kind))

        def evaluate(points: np.ndarray, given: dict[str, Any]) -> np.ndarray:
            """The function may change the arrays that it gets, and may give back the same array every time."""
            arrays = [name for name, value in given.items() if type(value) is np.ndarray]
            values = []
            for point in points:
                own = given | {name: given[name].copy() for name in arrays} if arrays else given
                values.append(np.array(function(point, **own) if states else function(**own), float))
            return np.array(values).reshape(len(points), size)

        def differentiate(x: np.ndarray, spread: np.ndarray, results: np.ndarray, given: dict[str, Any]) -> None:
            """Central differences, with steps in proportion to the spread so that units do not matter. They grow if
            a result changes by little more than its own rounding."""
            share = 1e-5
            while True:
                step = np.maximum(share * spread, 1e-8 * np.abs(x))
                step[step == 0] = 1e-8
                points = np.vstack([x, x + np.diag(step), x - np.diag(step)])
                widths, values = (points[1 : states + 1] - points[states + 1 :]).diagonal(), evaluate(points, given)
                change = self.minus(values[1 : states + 1], values[states + 1 :])
                single = values.tobytes() == values.astype(np.float32).astype(float).tobytes()
                sizes = zip(map(max, np.abs(change.T).tolist()), values[0].tolist(), strict=True)
                if share > 0.01 or all(most >= (0.6 if single else 1e-9) * abs(value) for most, value in sizes):
                    break
                share *= 100
            results[0], results[1:] = values[0], change / widths[:, None]

        def call(address: int, count: int) -> int:
            rows_in, rows_out = (2, states + 1) if count == JACOBIAN else (count, count)
            middle = inputs + rows_in * states
            memory: Any = (ctypes.c_double * (middle + rows_out * size)).from_address(address)
            buffer = np.frombuffer(memory)
            try:
                if caller.error is None:
                    given = {name: restore(name, buffer[a:b], shape, kind) for name, a, b, shape, kind in places}
                    if random:
                        given["rng"] = caller.rng
                    points = buffer[inputs:middle].reshape(rows_in, states).copy()
                    results = buffer[middle:].reshape(rows_out, size)
                    if count == JACOBIAN:
                        differentiate(points[0], points[1], results, given)
                    else:
                        results[:] = evaluate(points, given)
                    return 0
            except BaseException as error:
                if not (self.forgiving and isinstance(error, ArithmeticError | ValueError)):
                    caller.error = error
            buffer[middle:] = np.nan
            return 1

        self.minus: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.subtract  # How two results differ.
        self.forgiving = False  # Whether leaving the domain only gives NaN, for a caller that then tries elsewhere.
        self._function = _SIGNATURE(call)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value
