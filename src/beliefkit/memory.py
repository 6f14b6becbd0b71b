"""Memory for large results. Touching it page by small page can cost as much as the filtering that fills it."""

import math

import numpy as np

_LARGE_PAGE = 2 << 20
_LARGEST_REUSED = 27 << 20  # glibc hands anything over 32 MB straight back to the system.


def empty(count: int) -> np.ndarray:
    """Room for `count` doubles. From a megabyte on, it lies on whole large pages, which NumPy asks the system for."""
    if 8 * count < _LARGE_PAGE // 2:
        return aligned(count)
    return aligned((8 * count // _LARGE_PAGE + 1) * _LARGE_PAGE // 8, _LARGE_PAGE)[:count]


def arrays(shapes: list[tuple[int, ...]]) -> list[np.ndarray]:
    """Arrays that share a few blocks. Small ones then get large pages too, and the C library can reuse each block."""
    sizes, made = [math.prod(shape) for shape in shapes], list[np.ndarray]()
    if 8 * sum(sizes) < _LARGE_PAGE // 2:
        return [np.empty(shape) for shape in shapes]
    while sizes:
        count = max(1, int(np.searchsorted(np.cumsum(sizes), _LARGEST_REUSED // 8)))
        made += np.split(empty(sum(sizes[:count])), np.cumsum(sizes[: count - 1], dtype=int))
        del sizes[:count]
    return [array.reshape(shape) for array, shape in zip(made, shapes, strict=True)]


def aligned(count: int, boundary: int = 64) -> np.ndarray:
    """Room for `count` doubles from a multiple of `boundary` bytes, by default a cache line."""
    block = np.empty(count + boundary // 8)
    return block[-block.ctypes.data % boundary // 8 :][:count]
