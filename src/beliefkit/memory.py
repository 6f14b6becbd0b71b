"""Memory for large results. Touching it page by small page can cost as much as the filtering that fills it."""

import math
from collections.abc import Mapping

import numpy as np

_LARGE_PAGE = 2 << 20
_LARGEST_REUSED = 27 << 20  # glibc hands anything over 32 MB straight back to the system.


def empty(count: int) -> np.ndarray:
    """Room for `count` doubles. From a megabyte on, it lies on whole large pages, which NumPy asks the system for."""
    if 8 * count < _LARGE_PAGE // 2:
        return aligned(count)
    return aligned((8 * count // _LARGE_PAGE + 1) * _LARGE_PAGE // 8, _LARGE_PAGE)[:count]


def arrays(lead: tuple[int, ...], shapes: Mapping[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """Arrays whose shapes all start with `lead`.

    They share a few blocks. Small ones then get large pages too, and the C library can reuse each block.
    """
    if 8 * math.prod(lead) * sum(map(math.prod, shapes.values())) < _LARGE_PAGE // 2:
        return {name: np.empty(lead + shape) for name, shape in shapes.items()}
    sizes, made = [math.prod(lead + shape) for shape in shapes.values()], list[np.ndarray]()
    while sizes:
        count = max(1, int(np.searchsorted(np.cumsum(sizes), _LARGEST_REUSED // 8)))
        made += np.split(empty(sum(sizes[:count])), np.cumsum(sizes[: count - 1], dtype=int))
        del sizes[:count]
    return {name: array.reshape(lead + shape) for array, (name, shape) in zip(made, shapes.items(), strict=True)}


def aligned(count: int, boundary: int = 64) -> np.ndarray:
    """Room for `count` doubles from a multiple of `boundary` bytes, by default a cache line."""
    block = np.empty(count + boundary // 8)
    return block[-block.ctypes.data % boundary // 8 :][:count]
