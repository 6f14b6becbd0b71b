"""The demos. Each takes a seed, and gives lines to print and a picture."""

from collections.abc import Callable
from importlib import import_module

from matplotlib.figure import Figure

Demo = tuple[list[str], Figure]

_HOMES = {
    "discrete": "tram light orbit-risk",
    "gaussian": "kayak buoy",
    "particles": "rover satellite resampling",
    "planning": "light-dark",
}


def find(name: str) -> Callable[[int], Demo]:
    module = next(module for module, names in _HOMES.items() if name in names.split())
    return getattr(import_module(f"{__name__}.{module}"), name.replace("-", "_"))
