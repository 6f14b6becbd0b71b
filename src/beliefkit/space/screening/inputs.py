"""The objects in files of any kind of orbit, and the choice of the satellite among them."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.io.text import read_text
from beliefkit.space.element_sets import ElementSet
from beliefkit.space.formats.catalogue import read_elements
from beliefkit.space.formats.ccsds import folded, holds
from beliefkit.space.formats.odm import read_ephemerides
from beliefkit.space.screening.sources import Prediction


def read_orbits(path: str | os.PathLike[str]) -> list[Any]:
    """The element sets and ephemerides in a file, or the prediction of an orbit that `beliefkit orbit` wrote."""
    text = read_text(path, 200)
    if "beliefkit orbit" in text[:200] and text.lstrip().startswith("{"):
        from beliefkit.space.formats.results import read_trajectory

        trajectory = read_trajectory(path)
        return [Prediction(trajectory, trajectory.epoch, str(json.loads(text).get("object") or Path(path).stem))]
    if not (holds(text, "OEM") or holds(text, "OPM")):
        return read_elements(path)
    return [*read_ephemerides(path), *(read_elements(path) if holds(text, "OMM") else [])]


def picked(objects: list[Any], name: str | None, start: Any, is_own: bool) -> tuple[list[Any], np.datetime64]:
    """The satellite's orbit, in pieces, and the window's start, by default that orbit's epoch.

    An ephemeris is preferred to element sets. If the `objects` are the satellite's own, `name` need not be theirs.
    """
    named = objects if name is None else [each for each in objects if _is_called(each, name)]
    if is_own and not named and not any(isinstance(each, ElementSet) for each in objects):
        named = [replace(each, designator=name) for each in objects]
    sets = [each for each in named if isinstance(each, ElementSet)]
    pieces = [each for each in named if not isinstance(each, ElementSet)]
    if (count := len({(each.name, each.designator) for each in pieces}) or len({s.identity for s in sets})) != 1:
        called = "" if name is None else f" called {name!r}"
        similar = sorted({each.name for each in objects if name and name.casefold() in each.name.casefold()} - {name})
        hint = f", or by its whole name, such as {', '.join(map(repr, similar[:3]))}" if similar else ""
        raise ModelError(f"--object: there are {count} objects{called}. Pick one by its catalogue number{hint}")
    if pieces:
        first = min(each.epoch if isinstance(each, Prediction) else each.span[0] for each in pieces)
        return pieces, first if start is None else start
    start = max(s.epoch for s in sets) if start is None else start
    return [min(sets, key=lambda s: abs(s.epoch - start))], start


def _is_called(orbit: Any, name: str) -> bool:
    if isinstance(orbit, ElementSet):
        return orbit.is_called(name)
    return folded(name) in (folded(orbit.name), folded(orbit.designator))
