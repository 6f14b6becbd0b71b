"""Functions of NumPy, SciPy and the standard library, written again in NumPy that traces.

One is needed only where the library's own code is compiled, or looks at values in a way that no region can merge.
Each is ordinary Python, which runs in the sandbox when it is traced and can be tested on plain numbers.
"""

import importlib
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
REPLACEMENTS: dict[Any, Callable[..., Any]] = {}
# The module here that serves each of a library's. The first that matches is taken.
MODULES = {
    "scipy.spatial.transform": "rotations",
    "scipy.spatial.distance": "distances",
    "scipy.interpolate": "interpolation",
    "scipy.ndimage": "images",
    "scipy.special": "special",
    "scipy.stats": "stats",
    "numpy.linalg": "linalg",
    "numpy.random": "draws",
    "numpy": "arrays",
    "scipy.linalg": "scipy_linalg",
    "math": "standard",
    "copy": "standard",
    "warnings": "standard",
    "_warnings": "standard",
    "datetime": "clock",
}


def module(name: str) -> Any:
    """One of the modules here. Each imports the library that it stands for, and so waits until that is met."""
    return importlib.import_module(f"{__name__}.{name}")


def replaces(*functions: Any) -> Callable[[F], F]:
    """Register a replacement for these functions, ufuncs, classes or unbound methods."""

    def register(replacement: F) -> F:
        REPLACEMENTS.update(dict.fromkeys(functions, replacement))
        return replacement

    return register
