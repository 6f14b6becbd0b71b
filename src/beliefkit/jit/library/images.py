"""Reading an image between its pixels."""

from typing import Any

import numpy as np
from scipy import ndimage

from beliefkit.jit.library import replaces
from beliefkit.jit.library.stencils import Stencil, weighted_sum


def _stencil(x: Any, size: int, order: int, mode: str) -> Stencil:
    if mode in ("mirror", "reflect") and order == 1 and size > 1:
        margin = 0.5 if mode == "reflect" else 0.0
        span = size - 1 + 2 * margin
        x = span - np.abs((x + margin) % (2 * span) - span) - margin
    elif mode not in ("constant", "nearest", "grid-wrap"):
        raise TypeError(f"the mode {mode} does not compile")
    if mode != "grid-wrap":
        x = np.clip(x, 0, size - 1)
    below = np.floor(x + 0.5 if order == 0 else x)
    i = below.astype(int) % size
    return [(i, 1.0)] if order == 0 else [(i, 1 - (x - below)), ((i + 1) % size, x - below)]


@replaces(ndimage.map_coordinates)
def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,  # It has no effect below order 2.
) -> Any:
    image, coordinates = np.asarray(input), np.asarray(coordinates, float)
    dtype = image.dtype if output is None else np.dtype(output)
    if order not in (0, 1) or coordinates.ndim < 2 or dtype.kind not in "fiu":
        raise TypeError("only orders 0 and 1 compile, with a result of real numbers")
    axes = list(zip(coordinates, image.shape, strict=True))
    values = np.asarray(weighted_sum(image, [_stencil(x, size, order, mode) for x, size in axes]), float)
    if not (np.all(np.isfinite(values)) and np.all(np.isfinite(coordinates))):
        raise ValueError("which neighbours count is then left to SciPy")
    if mode == "constant":
        for x, size in axes:
            values = np.where((x < 0) | (x > size - 1), cval, values)
    if dtype.kind != "f":
        values = np.trunc(values + np.where(values > 0, 0.5, -0.5))
        values = np.clip(values, float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))
    return values.astype(dtype)
