"""Which two components make a map, and which share a scale. Their names are all that tells."""

import re
from collections.abc import Sequence
from typing import Any

_SECOND_AXIS = {"x": "y", "east": "north", "easting": "northing", "lon": "lat", "longitude": "latitude", "left": "top"}
_AXIS = "|".join(sorted(_SECOND_AXIS, key=len, reverse=True))
_POSITION = re.compile(rf"((p|c|pos|position|centre|center)[ _.]?)?({_AXIS})([ _]?(\([^/]*\)|k?m|px|pos|position|\d))?")


def _partners(name: str) -> list[str]:
    """The name with a first axis changed for the second: `vx` gives `vy`."""
    return [name[: at.start()] + _SECOND_AXIS[at[0]] + name[at.end() :] for at in re.finditer(_AXIS, name)]


def place(names: Sequence[Any]) -> list[int] | None:
    """The indices of a position's two coordinates, such as `x` and `y`, if the state has them."""
    index = {str(name).lower(): i for i, name in enumerate(names)}
    for name in filter(_POSITION.fullmatch, index):
        for partner in index.keys() & _partners(name):
            return [index[name], index[partner]]
    return [index["x0"], index["x1"]] if index.keys() >= {"x0", "x1", "vx0", "vx1"} else None


def share_scale(first: Any, second: Any) -> bool:
    """Whether two components are axes of one thing, state the same unit in brackets, or have no names to say."""
    first, second = str(first).lower(), str(second).lower()
    units = [re.findall(r"\((.*)\)$", name) for name in (first, second)]
    unnamed = all(re.fullmatch(r"x\d+", name) for name in (first, second))
    return unnamed or second in _partners(first) or first in _partners(second) or [] != units[0] == units[1]
