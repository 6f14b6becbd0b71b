"""The linear Gaussian problem that readings make about a reference orbit, which has a state of its own at each step.

The state is equinoctial elements, the coefficients of drag and radiation pressure, and then the biases. In elements an
error along the track stays linear for thousands of kilometres.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.filters.extended import KalmanFilter
from beliefkit.filters.run import Run
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.models.sensor import Sensor
from beliefkit.numerics.spaces import wrap
from beliefkit.space.earth.times import seconds_between
from beliefkit.space.orbit.elements import cartesian_from, elements_from, jacobian
from beliefkit.space.orbit.forces import Environment, environment
from beliefkit.space.orbit.motion import to_equinoctial
from beliefkit.space.orbit.propagator import SIZE, propagate
from beliefkit.space.orbit.tracking import Bias, Tracking
from beliefkit.space.orbit.trajectory import checked_times

# Where nothing else is known, this spread of each component of eccentricity keeps a short track's orbit closed.
_ECCENTRICITY_STD = 0.4
# The coefficients' prior. Cr A / m is half-normal, from under 0.001 for a geodetic sphere to 0.05 for a broadcaster.
_COEFFICIENTS, _COEFFICIENT_STDS = (0.02, 0.0), (0.05, 0.025)
# A prior with no spread in some direction is given this much, about a millimetre.
_LEAST_STDS = np.array([1e-14, 1e-10, 1e-10, 1e-10, 1e-10, 1e-10, 1e-9, 1e-9])


class Problem:
    """The steps of a fit in order of time: a step for each reading, and three that observe the prior, if any.

    Attributes:
        rows: Each step's row in the observations. The prior's are -3, -2 and -1.
        seconds: Each step's time from `epoch`, which is the first's.
        noise: The standard deviation of each reading, or NaN where it is to be estimated.
        noise_density: The process noise, or None if it is to be chosen.
    """

    def __init__(
        self, tracking: Tracking, prior: Gaussian | None, epoch: Any, noise: np.ndarray, noise_density: float | None
    ) -> None:
        self.tracking, self.noise, self.noise_density = tracking, noise, noise_density
        self.prior = None if prior is None else to_equinoctial(prior)
        times = np.append(np.repeat(epoch, 0 if prior is None else 3), tracking.seen.times)
        order = np.argsort(times, kind="stable")
        self.rows, self.times, self.epoch = order - len(times) + len(tracking.seen), times[order], times.min()
        checked_times(self.times[-1], self.epoch)
        self.seconds = seconds_between(self.epoch, self.times)
        self.world = environment(self.epoch, 0.0, self.seconds[-1])

    def prior_rows(self, elements: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The prior as three whitened readings (3, 3) of the three steps' `elements`, and their derivatives."""
        assert self.prior is not None
        size = len(self.prior.mean)
        root = np.linalg.qr(np.vstack([self.prior._root, np.diag(_LEAST_STDS[:size])]), "r")
        whitening = np.pad(np.linalg.inv(root).T, [(0, 9 - size), (0, SIZE - size)]).reshape(3, 3, SIZE)
        return np.matvec(whitening, minus(np.pad(self.prior.mean, (0, SIZE - size)), elements)), whitening


class Setting(NamedTuple):
    """What is chosen or estimated beside the state.

    Attributes:
        density: The process noise, in m^2/s^3.
        noise: The estimated standard deviation of each kind of reading that was given none.
        sizes: How large the two coefficients may be.
        biases: The bias states.
        late: The error of each reading's clock, in seconds, about which it is linearised.
    """

    density: float
    noise: Mapping[str, float]
    sizes: np.ndarray
    biases: Sequence[Bias]
    late: Any = 0.0


class Arc:
    """Some `steps` of a problem, linearised about `elements` (steps, 8). The filter's state is the offset from them.

    Readings are whitened, and have three components, of which the unused are 0 and observe nothing.
    """

    def __init__(self, problem: Problem, steps: slice, elements: np.ndarray, setting: Setting, world: Environment):
        self.problem, self.steps, self.elements, self.setting, self.world = problem, steps, elements, setting, world
        self.seconds, self.is_reading = problem.seconds[steps], problem.rows[steps] >= 0
        self.rows, tracking = problem.rows[steps][self.is_reading], problem.tracking
        self.motion = self._legs(np.maximum(np.arange(len(elements)) - 1, 0), np.arange(len(elements)))
        seen = elements[self.is_reading, :6]
        late = np.broadcast_to(setting.late, len(seen))[:, None]
        self.linear = tracking.linearized(self.rows, cartesian_from(seen, -late[:, 0]), late)
        self.kinds = np.full(len(elements), "prior", object)
        self.kinds[self.is_reading] = tracking.seen.kinds[self.rows]
        self.counts = np.zeros(len(elements), int)
        self.counts[self.is_reading] = np.count_nonzero(tracking.scales[self.rows], axis=1)

        stated = problem.noise[self.rows]
        stds = np.where(
            np.isnan(stated), [setting.noise.get(kind, 1.0) for kind in self.kinds[self.is_reading]], stated
        )
        blur = self.linear.by_time * tracking.seen.time_noise[self.rows, None]
        variances = np.where(tracking.scales[self.rows] > 0, stds[:, None] ** 2, 1.0)
        self.roots = np.linalg.cholesky(variances[:, None] * np.eye(3) + blur[:, :, None] * blur[:, None, :])
        self._whitening = np.linalg.inv(self.roots)
        self.readings = self._whitened(self.linear.residuals[..., None])[..., 0]
        by_elements = np.pad(self._whitened(self.linear.by_state @ jacobian(seen, -late)), [(0, 0), (0, 0), (0, 2)])
        if not self.is_reading.all():
            self.readings[~self.is_reading], by_elements[~self.is_reading] = problem.prior_rows(
                elements[~self.is_reading]
            )
        self.design = by_elements
        self.set_biases(setting.biases)

    def set_biases(self, biases: Sequence[Bias]) -> None:
        self.setting = self.setting._replace(biases=biases)
        self.design = np.concatenate([self.design[..., :SIZE], *map(self.columns, biases)], axis=-1)
        self.start = self._start()

    @property
    def decay(self) -> np.ndarray:
        """The share (steps, states) of each bias that is left from the step before. It is 1 for the orbit's states."""
        lasts = [np.inf] * SIZE + [bias.lasts for bias in self.setting.biases for _ in bias.names]
        return np.exp(-np.diff(self.seconds, prepend=self.seconds[0])[:, None] / lasts)

    def _whitened(self, columns: np.ndarray) -> np.ndarray:
        whitened = np.zeros((len(self.elements), *columns.shape[1:]))
        whitened[self.is_reading] = self._whitening @ columns
        return whitened

    def columns(self, bias: Bias) -> np.ndarray:
        """The whitened derivative (steps, 3, components) of the readings by a bias."""
        return self._whitened(self.problem.tracking.columns(bias, self.rows, self.linear))

    def _legs(self, starts: np.ndarray, stops: np.ndarray) -> dict[str, np.ndarray]:
        """The motion from some steps to others, in elements. `jump` is how far past the reference it arrives."""
        first = self.elements[starts]
        legs = propagate(self.world, cartesian(first), self.seconds[starts], self.seconds[stops], self.setting.sizes)
        last = equinoctial(legs.ends)
        back = np.linalg.inv(derivative(last))
        noises = (back @ noise @ back.mT for noise in (legs.force_noise, legs.unit_noise))
        motion = {"transition": back @ legs.transitions @ derivative(first), "jump": minus(last, self.elements[stops])}
        return motion | dict(zip(("force_noise", "unit_noise"), ((each + each.mT) / 2 for each in noises), strict=True))

    def _start(self) -> Gaussian:
        """What is believed before the first step. It is vague, since a prior comes as readings."""
        n, _, _, hx, hy, _ = first = self.elements[0, :6]
        tilt, prior, mean = 1 + hx * hx + hy * hy, self.problem.prior, np.zeros(self.design.shape[-1])
        stds = np.array([n, 1, 1, tilt, tilt, 1, 10, 10], float)
        if prior is None:
            mean[1:3], stds[1:3] = -first[1:3], _ECCENTRICITY_STD
        if prior is None or len(prior.mean) == 6 or self.is_reading.all():
            # Light debris lies far out in the prior's tail, so it widens to hold the last estimate.
            mean[6:SIZE] = _COEFFICIENTS - self.elements[0, 6:]
            stds[6:] = np.clip(0.7 * self.setting.sizes, _COEFFICIENT_STDS, 5.0)
        return Gaussian(mean, np.square([*stds, *(bias.std for bias in self.setting.biases for _ in bias.names)]))

    def run(self, density: float, used: np.ndarray, smooth: bool = True) -> Run:
        """The offsets from `elements`, and the biases, given the `used` steps' readings."""
        tracker, motion, decay = _filter(self.design.shape[-1]), self.motion, self.decay
        return (tracker.smooth if smooth else tracker.run)(
            self.start,
            self.readings * used[:, None],
            transition=motion["transition"],
            jump=motion["jump"],
            noise=motion["force_noise"] + density * motion["unit_noise"],
            decay=decay,
            drift=self.start.std**2 * (1 - decay**2),
            design=self.design * used[:, None, None],
        )

    def with_times(self, seconds: np.ndarray) -> tuple["Arc", np.ndarray]:
        """The arc with steps that read nothing at these increasing `seconds` within it, and a mask of those steps."""
        places, arc = self.seconds.searchsorted(seconds, "right"), copy(self)
        fresh = np.diff(places, prepend=-1) > 0
        states = np.where(fresh[:, None], cartesian(self.elements[places - 1]), np.nan)
        starts = np.where(fresh, self.seconds[places - 1], np.roll(seconds, 1))
        ends = propagate(self.world, states, starts, seconds, self.setting.sizes).ends
        arc.elements = np.insert(self.elements, places, equinoctial(ends), axis=0)
        arc.seconds, added = np.insert(self.seconds, places, seconds), np.insert(0 * self.counts, places, 1) > 0
        arc.readings, arc.design = (np.insert(each, places, 0, axis=0) for each in (self.readings, self.design))
        arc.motion = {name: np.insert(each, places, 0, axis=0) for name, each in self.motion.items()}
        changed = np.flatnonzero(added | np.append(False, added[:-1]))
        for name, each in arc._legs(changed - 1, changed).items():
            arc.motion[name][changed] = each
        return arc, added


@cache
def _filter(size: int) -> KalmanFilter:
    padding = np.eye(size, SIZE)

    def move(x: Any, transition: Any, jump: Any, decay: Any) -> Any:
        return np.concatenate([transition @ x[:SIZE] + jump, x[SIZE:]]) * decay

    motion = Motion(move, noise_cov=lambda noise, drift: padding @ noise @ padding.T + np.diag(drift))
    return KalmanFilter(Model(motion, Sensor(lambda design: design, noise_cov=1.0)))


def minus(elements: np.ndarray, others: np.ndarray) -> np.ndarray:
    difference = elements - others
    difference[..., 5] = wrap(difference[..., 5])
    return difference


def cartesian(elements: np.ndarray) -> np.ndarray:
    """States (..., 8) with position and velocity in place of the elements."""
    return np.concatenate([cartesian_from(elements[..., :6]), elements[..., 6:SIZE]], axis=-1)


def equinoctial(states: np.ndarray) -> np.ndarray:
    return np.concatenate([elements_from(states[..., :6]), states[..., 6:]], axis=-1)


def derivative(elements: np.ndarray) -> np.ndarray:
    """That of `cartesian`, shape (..., 8, 8)."""
    whole = np.tile(np.eye(SIZE), (*elements.shape[:-1], 1, 1))
    whole[..., :6, :6] = jacobian(elements[..., :6])
    return whole
