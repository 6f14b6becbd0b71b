"""One satellite's close approaches with a catalogue, and their probabilities."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from beliefkit.errors import ModelError, warn
from beliefkit.progress import progress
from beliefkit.space.collision.conjunction import Pair
from beliefkit.space.earth.frames import orbital_axes, rotated, teme_to_celestial
from beliefkit.space.earth.times import DAY, iso, shifted, utc
from beliefkit.space.element_sets import ElementSet, Sgp4
from beliefkit.space.ephemeris import Ephemeris
from beliefkit.space.screening.search import FIRST_STEP, Orbits, closest_times
from beliefkit.space.screening.sources import (
    Ephemerides,
    Prediction,
    covariance,
    has_covariance,
    others_than,
    over_window,
)

if TYPE_CHECKING:
    from beliefkit.space.collision.probability import CollisionProbability

_MOST_DAYS, _FARTHEST = 31, 1e6
_BATCH = 50_000  # Objects times first steps.
_STALE_DAYS = 30
_SECOND = np.timedelta64(1, "s")


@dataclass(frozen=True, eq=False, repr=False)
class Approach(Pair):
    """A minimum of the distance between two objects.

    Attributes:
        time: UTC.
        primary: The `ElementSet` or `Ephemeris` that gave the satellite's state.
        secondary: That of the other object.
        states: Their positions and velocities, shape (2, 6), in GCRS, metres and seconds.
        at_edge: Whether the window, or either's data, starts or ends there, so that they may be closer beyond it.
        probability: That of a collision, where both covariances and the radius are known.
    """

    time: np.datetime64
    primary: ElementSet | Ephemeris
    secondary: ElementSet | Ephemeris
    states: np.ndarray
    at_edge: bool
    probability: "CollisionProbability | None" = None

    @property
    def miss(self) -> np.ndarray:
        """The other's position from the satellite, in its radial, transverse and normal directions, metres."""
        return (self.states[1, :3] - self.states[0, :3]) @ orbital_axes(self.states[0])

    def __repr__(self) -> str:
        return f"Approach({self.secondary.name!r} at {iso(self.time)}, {self.miss_distance:.0f} m)"


def screen(
    satellite: Any,
    catalogue: Iterable[Any],
    start: Any,
    days: float = 1.0,
    distance: float = 10e3,
    radius: float | None = None,
) -> list[Approach]:
    """Every approach within `distance` metres for some `days` from `start` (UTC), the closest first.

    Each object is an `ElementSet`, an `Ephemeris` or an `OrbitFit`, and `satellite` may be a list of an ephemeris's
    segments. Of one object's element sets, that nearest the window serves, and the satellite's own are left out.
    `radius`, the sum of the hard-body radii in metres, is needed for probabilities.
    """
    start = utc(start, "start")
    if not 0 < days <= _MOST_DAYS:
        raise ModelError(f"days: expected more than 0 and at most {_MOST_DAYS}, not {days:g}")
    if not 0 < distance <= _FARTHEST:
        raise ModelError(f"distance: expected more than 0 and at most {_FARTHEST / 1000:,.0f} km")
    if radius is not None:
        from beliefkit.space.collision.probability import checked_radius

        radius = checked_radius(radius)
    seconds, pieces = days * DAY, list(satellite) if isinstance(satellite, list | tuple) else [satellite]
    catalogue = [each for each in catalogue if not any(each is piece for piece in pieces)]
    pieces = [over_window(piece, start, seconds, "satellite") for piece in pieces]
    others = others_than(pieces, list(_usable(catalogue, start, seconds)), start, seconds)
    own = [(piece, orbits, *orbits.lifetimes(0, seconds)) for (piece,), orbits in _batches(pieces, start, 1)]
    if (covered := sum(max(last[0] - first[0], 0) for *_, first, last in own)) < seconds - 1:
        cause = "satellite: its orbit is known for {} of the window, as it decays or its ephemeris ends"
        if not covered:
            raise ModelError(cause.format("none"))
        warn(cause.format(f"only {covered / 3600:.3g} hours"), UserWarning)

    found, known, done = [], dict.fromkeys(map(_label, others), 0.0), 0
    with progress("Objects", len(others)) as report:
        for batch, orbits in _batches(others, start, int(_BATCH / (1 + seconds / FIRST_STEP))):
            first, last = orbits.lifetimes(0, seconds)
            for each, span in zip(batch, np.maximum(last - first, 0).tolist(), strict=True):
                known[_label(each)] += span
            for piece, primary, own_first, own_last in own:
                ends = np.maximum(first, own_first), np.minimum(last, own_last)
                objects, t = closest_times(primary, orbits, *ends, distance)
                times, at_edge = shifted(start, t), (t == ends[0][objects]) | (t == ends[1][objects])
                teme = np.stack([primary.teme(0 * objects, t), orbits.teme(objects, t)], axis=1)
                states = rotated(teme_to_celestial(times)[:, None], teme)
                rows = zip(times, objects, states, at_edge.tolist(), strict=True)
                found += [Approach(time, piece, batch[index], pair, edge) for time, index, pair, edge in rows]
            report(done := done + len(batch))
    _warn_of([label for label, span in known.items() if span < seconds - 1], "decayed, or not known all through")
    stale = [
        s for s in pieces + others if isinstance(s, ElementSet) and abs(s.epoch - start) / _SECOND > _STALE_DAYS * DAY
    ]
    _warn_of(
        list(map(_label, stale)), f"with elements over {_STALE_DAYS} days from the start, which may be far from right"
    )
    return sorted(_with_probabilities(found, radius), key=lambda approach: approach.miss_distance)


def _usable(catalogue: list[Any], start: np.datetime64, seconds: float) -> Iterator[ElementSet | Ephemeris]:
    for each in catalogue:
        try:
            yield over_window(each, start, seconds, "catalogue")
        except ModelError as error:
            if not isinstance(each, Ephemeris | Prediction):
                raise
            warn(f"skipped: {each.name} cannot be predicted over the window: {error}", UserWarning)


def _batches(objects: list[Any], origin: np.datetime64, size: int) -> Iterator[tuple[Sequence[Any], Orbits]]:
    for kind, mover in ((ElementSet, Sgp4), (Ephemeris, Ephemerides)):
        chosen: list[Any] = [each for each in objects if isinstance(each, kind)]
        for start in range(0, len(chosen), size):
            yield chosen[start : start + size], mover(chosen[start : start + size], origin)


def _label(each: ElementSet | Ephemeris) -> str:
    number = each.number if isinstance(each, ElementSet) else 0
    return f"{each.name} ({number or each.designator})".removesuffix(" ()")


def _warn_of(labels: list[str], cause: str) -> None:
    if labels:
        names = ", ".join(labels[:5]) + (", ..." if len(labels) > 5 else "")
        warn(f"{len(labels):,} object{'s' * (len(labels) > 1)} {cause}: {names}", UserWarning)


def _with_probabilities(approaches: list[Approach], radius: float | None) -> list[Approach]:
    uncertain = [each for each in approaches if has_covariance(each.primary) and has_covariance(each.secondary)]
    if radius is None or not uncertain:
        if uncertain:
            warn("both covariances are known for some approaches. Give the radius for their probabilities", UserWarning)
        return approaches

    from beliefkit.space.collision.conjunction import Conjunction
    from beliefkit.space.collision.probability import collision_probability

    results = {}
    with progress("Probabilities", len(uncertain)) as report:
        for done, approach in enumerate(uncertain, 1):
            pair = approach.primary, approach.secondary
            try:
                covs = [
                    covariance(each, approach.time, state) for each, state in zip(pair, approach.states, strict=True)
                ]
                conjunction = Conjunction(approach.states, covs, radius, (pair[0].name, pair[1].name), approach.time)
                results[approach] = collision_probability(conjunction)
            except ModelError as error:
                warn(f"{approach} has no probability: {error}", UserWarning)
            report(done)
    return [replace(approach, probability=results.get(approach)) for approach in approaches]
