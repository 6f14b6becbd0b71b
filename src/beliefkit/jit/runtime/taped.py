"""A NumPy generator that reads its first normal and uniform numbers from a tape, for a sampler that runs in Python."""

import math
from typing import Any

import numpy as np


class TapedGenerator(np.random.Generator):
    """`normals` and `uniforms` have a row for each draw and a column for each state.

    A function of one state is served state after state, and its other draws follow from that state's entry of `keys`.
    A vectorized one is served wherever it asks for an array that has an axis for the states.

    Attributes:
        used: How many numbers of each kind the last call asked for, for each state.
    """

    def __init__(self, normals: np.ndarray, uniforms: np.ndarray, keys: np.ndarray) -> None:
        super().__init__(np.random.PCG64(int(keys[0])))
        self.tapes, self.keys = {"normal": normals, "uniform": uniforms}, keys
        self.used, self.column, self._state = dict.fromkeys(self.tapes, 0), -1, dict(self.bit_generator.state)

    def next_state(self) -> "TapedGenerator":
        self.used, self.column = dict.fromkeys(self.tapes, 0), (self.column + 1) % len(self.keys)
        key = int(self.keys[self.column])
        self._state["state"] = {"state": key * key * 0xDA942042E4DD58B5 % 2**128, "inc": 2 * key + 1}
        self.bit_generator.state = self._state
        return self

    def _next(self, kind: str, size: Any) -> Any:
        shape = () if size is None else np.broadcast_shapes(size)
        tape, first, states = self.tapes[kind], self.used[kind], len(self.keys)
        if self.column >= 0:
            self.used[kind] += math.prod(shape)
            if self.used[kind] <= len(tape):
                drawn = tape[first : self.used[kind], self.column]
                return drawn.item() if size is None else drawn.reshape(shape).copy()
        elif states in shape:
            self.used[kind] += math.prod(shape) // states
            if self.used[kind] <= len(tape):
                axis = shape.index(states)
                drawn = tape[first : self.used[kind], :states].reshape(*shape[:axis], *shape[axis + 1 :], states)
                return np.moveaxis(drawn, -1, axis).copy()
        return super().standard_normal(size) if kind == "normal" else super().random(size)

    def standard_normal(self, size: Any = None, *more: Any, **options: Any) -> Any:
        return super().standard_normal(size, *more, **options) if more or options else self._next("normal", size)

    def random(self, size: Any = None, *more: Any, **options: Any) -> Any:
        return super().random(size, *more, **options) if more or options else self._next("uniform", size)

    def _scaled(self, kind: str, shift: Any, scale: Any, size: Any) -> Any:
        shape = np.broadcast(shift, scale).shape
        if size is not None and shape:
            np.broadcast_to(np.empty(shape), size)  # It raises if the two do not fit.
        drawn = np.asarray(shift, float) + scale * self._next(kind, (shape or None) if size is None else size)
        return drawn if shape or size is not None else float(drawn)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        scale = np.asarray(scale, float)
        if (scale < 0).any():
            raise ValueError("scale < 0")
        return self._scaled("normal", loc, scale, size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        width = np.asarray(high, float) - np.asarray(low, float)
        if not ((width >= 0) & (width < math.inf)).all():
            return super().uniform(low, high, size)
        return self._scaled("uniform", low, width, size)
