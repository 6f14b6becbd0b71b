"""Element sets, ephemerides and fitted orbits, as a search needs them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.space.earth.frames import orbital_axes, rotated, teme_to_celestial
from beliefkit.space.earth.times import seconds_between, shifted
from beliefkit.space.element_sets import ElementSet
from beliefkit.space.ephemeris import Ephemeris

_STEP = 60.0  # Seconds between a prediction's states. Interpolation is then good to a centimetre.
_TWO_BODY = 300.0  # Seconds over which other forces, and process noise, hardly change a covariance.
_COEFFICIENT_ERRORS = np.array([1.0, 0.2])  # Shares of stated coefficients. The first covers the air's density.
_SECOND = np.timedelta64(1, "s")


class Ephemerides:
    """As `Sgp4` is for element sets."""

    def __init__(self, ephemerides: Sequence[Ephemeris], origin: np.datetime64) -> None:
        self._ephemerides, self._origin = ephemerides, origin

    def teme(self, objects: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        times, states = shifted(self._origin, seconds), np.empty((len(objects), 6))
        for index in np.unique(objects):
            ephemeris, rows = self._ephemerides[index], objects == index
            states[rows] = ephemeris.state(np.clip(times[rows], *ephemeris.span))  # Rounding may overstep an end.
        return rotated(teme_to_celestial(times).mT, states)

    def lifetimes(self, start: float, stop: float) -> tuple[np.ndarray, np.ndarray]:
        first, last = (np.array([each.span for each in self._ephemerides]) - self._origin).T / _SECOND
        return np.maximum(first, start), np.minimum(last, stop)


@dataclass(frozen=True, eq=False)
class Prediction:
    """An `orbit` whose `at(times)` gives beliefs."""

    orbit: Any
    epoch: np.datetime64
    name: str
    designator: str = ""
    has_cov: bool = True


def over_window(orbit: Any, start: np.datetime64, seconds: float, argument: str) -> ElementSet | Ephemeris:
    """An element set or an ephemeris as it is; a fit or a single state as an ephemeris, up to any re-entry."""
    if isinstance(orbit, ElementSet) or (isinstance(orbit, Ephemeris) and len(orbit.times) > 1):
        return orbit
    if isinstance(orbit, Ephemeris):
        moved = _trajectory(orbit, orbit.times[0], orbit.covs.sum(axis=0))
        orbit = Prediction(moved, orbit.times[0], orbit.name, orbit.designator, has_covariance(orbit))
    elif hasattr(orbit, "observations"):
        if not orbit.good:
            raise ModelError(f"{argument}: is not a good fit: {'; '.join(orbit.problems)}")
        orbit = Prediction(orbit, orbit.observations.times[-1], max(orbit.observations.targets.tolist()))
    elif not isinstance(orbit, Prediction):
        raise ModelError(f"{argument}: expected an ElementSet, an Ephemeris or an OrbitFit, not {type(orbit).__name__}")
    times = shifted(start, _STEP * np.arange(seconds / _STEP + 4))
    beliefs = orbit.orbit.at(times)
    if not (known := np.isfinite(beliefs.mean).all(axis=1)).any():
        return Ephemeris(orbit.epoch, orbit.orbit.at(orbit.epoch).mean, None, None, orbit.name, orbit.designator)
    covs = beliefs.cov[known] if orbit.has_cov else None
    return Ephemeris(times[known], beliefs.mean[known], covs, None, orbit.name, orbit.designator)


def others_than(own: list[Any], objects: list[Any], start: np.datetime64, seconds: float) -> list[Any]:
    """The objects, without the satellite's `own` entries, and each with only its element set nearest the window."""
    middle, nearest = shifted(start, seconds / 2), {}
    sets = [each for each in objects if isinstance(each, ElementSet)]
    for index in np.argsort(-np.abs(np.array([s.epoch for s in sets], "M8[ns]") - middle), kind="stable"):
        nearest[sets[index].identity] = sets[index]
    for piece in own:
        if isinstance(piece, ElementSet):
            nearest.pop(piece.identity, None)
    for name in {piece.designator or piece.name for piece in own if isinstance(piece, Ephemeris)} - {"UNKNOWN"}:
        if len(same := [key for key, s in nearest.items() if s.is_called(name)]) == 1:
            del nearest[same[0]]
    ephemerides = [each for each in objects if isinstance(each, Ephemeris)]
    designators = {piece.designator for piece in own} - {""}
    return [*nearest.values(), *(each for each in ephemerides if each.designator not in designators)]


def has_covariance(orbit: ElementSet | Ephemeris) -> bool:
    return orbit.cov is not None if isinstance(orbit, ElementSet) else len(orbit.covs) > 0


def covariance(orbit: ElementSet | Ephemeris, time: np.datetime64, state: np.ndarray) -> np.ndarray:
    """The nearest known covariance, carried to `time` and laid along the RTN axes of the `state` then."""
    from beliefkit.space.collision import objects

    if isinstance(orbit, ElementSet):
        epoch, cov = orbit.epoch, np.asarray(orbit.cov)
    else:
        nearest = np.abs(orbit.cov_times - time).argmin()
        epoch, cov = orbit.cov_times[nearest], orbit.covs[nearest]
    then, elapsed = orbit.state(epoch), seconds_between(epoch, time)
    if abs(elapsed) <= _TWO_BODY:
        mean, cov = objects.from_gaussian(then, cov, objects.upright(then[None]), orbit.name, []).cartesian(elapsed)
    else:
        belief = _trajectory(orbit, epoch, cov).at(time)
        mean, cov = belief.mean, belief.cov
    turn = np.kron(np.eye(2), orbital_axes(state) @ orbital_axes(mean).T)
    return turn @ cov @ turn.T


def _trajectory(orbit: ElementSet | Ephemeris, epoch: np.datetime64, cov: np.ndarray) -> Any:
    """The full forces from the state at `epoch`, with a usual satellite's coefficients where its own are not known."""
    from scipy.linalg import block_diag

    from beliefkit.beliefs.gaussian import Gaussian
    from beliefkit.space.orbit.trajectory import COEFFICIENT_STDS, USUAL_COEFFICIENTS, Trajectory

    given = np.array(orbit.coefficients if isinstance(orbit, Ephemeris) else [np.nan, np.nan])
    mean = np.where(np.isnan(given), USUAL_COEFFICIENTS, given)
    std = np.where(np.isnan(given), COEFFICIENT_STDS, _COEFFICIENT_ERRORS * given)
    return Trajectory.of(Gaussian(np.r_[orbit.state(epoch), mean], block_diag(cov, np.diag(std**2))), epoch)
