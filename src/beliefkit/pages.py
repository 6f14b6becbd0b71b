"""Memory for large results. Touching it page by small page can cost as much as the filtering that fills it."""

import numpy as np

_LARGE_PAGE = 2 << 20


def empty(count: int) -> np.ndarray:
    """Room for `count` doubles. From a megabyte on, it lies on whole large pages, which NumPy asks the system for."""
    if 8 * count < _LARGE_PAGE // 2:
        return aligned(count)
    return aligned((8 * count // _LARGE_PAGE + 1) * _LARGE_PAGE // 8, _LARGE_PAGE)[:count]


def aligned(count: int, boundary: int = 64) -> np.ndarray:
    """Room for `count` doubles from a multiple of `boundary` bytes, by default a cache line."""
    block = np.empty(count + boundary // 8)
    return block[-block.ctypes.data % boundary // 8 :][:count]
