"""The square-root ensemble Kalman filter. It uses only public names, as a filter of your own would.

The correction is the ensemble transform of Bishop, Etherton and Majumdar (2001). With localization each component has
a transform of its own (Hunt, Kostelich and Szunyogh, 2007).
"""

import math
import numbers
import warnings
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from beliefkit import CompiledModel, Filter, Gate, Model, ModelError, Particles, Space, Step

_DEFAULT_MEMBERS = 100
# With no other remedy for sampling error, members must well outnumber components. Past the most, a step takes seconds.
_MEMBERS_PER_DOF, _MOST_MEMBERS = 4, 2000
_HALF_WIDTH = math.sqrt(10 / 3)  # Of Gaspari and Cohn's taper, in standard deviations of the Gaussian that it follows.
_LEAST_NOISE = 1e-12  # An exact reading is given this share of its spread as noise, so that it can be whitened.
_ENTRIES_AT_ONCE = 1 << 21


class Ensemble(Particles):
    """Equally weighted states as rows, with what their sensors' `gate` remembers."""

    __slots__ = ("gate",)

    def __init__(
        self, states: Any, angles: Any = (), step: Step | None = None, gate: Gate | None = None, rotations: Any = ()
    ) -> None:
        super().__init__(states, angles=angles, step=step, rotations=rotations)
        self.gate = gate or Gate()

    def succeeded_by(self, belief: Any) -> Any:
        fresh = type(belief) is Particles or (type(belief) is Ensemble and not belief.gate.records)
        if not (fresh and self.gate.records) or np.ptp(belief.log_weights):
            return belief
        return Ensemble(belief.states, belief.angles, belief.step, self.gate, belief.rotations)

    def __reduce__(self) -> Any:
        return Ensemble, (self.states, self.angles, self.step, self.gate, self.rotations)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return super().to_arrays() | {"gate": np.array(self.gate.records, float)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Ensemble":
        cloud = Particles.from_arrays(arrays)
        return cls(cloud.states, cloud.angles, cloud.step, Gate(arrays["gate"].tolist()), cloud.rotations)


class _Analysis(NamedTuple):
    """The new members' steps from the old mean, y' S⁻¹ y, and log det S less log det R."""

    steps: np.ndarray
    nis: float
    log_det: float


class EnsembleKalmanFilter(Filter, kind="ensemble"):  # type: ignore[call-arg]  # The package's names load lazily.
    """For large states with Gaussian sensors. It keeps a few `members` in place of a covariance.

    Args:
        members: How many. By default equally weighted `Particles` keep their number, and any other belief gets 100.
            With neither `inflation` nor `localization`, a state of 25 to 500 components gets 4 for each, and the
            motion's noise is drawn uncorrelated with the members.
        inflation: Multiplies the members' deviations from their mean at each prediction.
        localization: How much each component of a reading may correct each component of the state. A number is a
            radius along a ring of the state's components: the weight is about exp(-d² / 2 radius²) at a distance d
            from those that the reading depends on, and 0 from 3.65 radii on. Otherwise give the weights, as a dense
            or sparse matrix of shape (state, reading), or as a mapping from each sensor's name to one.
        rng: A seed or a `numpy.random.Generator`.
    """

    rng: np.random.Generator

    def __init__(
        self,
        model: Model,
        members: int | None = None,
        inflation: float = 1.0,
        localization: Any = None,
        rng: Any = None,
    ) -> None:
        if not isinstance(model, Model):
            raise ModelError(f"model: EnsembleKalmanFilter needs a Model, not {type(model).__name__}")
        if any(sensor.mean is None or sensor.degrees_of_freedom for sensor in model.sensors.values()):
            raise ModelError("model: EnsembleKalmanFilter needs sensors with Gaussian noise. Use ParticleFilter")
        if members is not None and not (isinstance(members, numbers.Integral) and members >= 2):
            raise ModelError(f"members: expected a whole number, 2 or more, not {members!r}")
        if not (isinstance(inflation, numbers.Real) and 0 < inflation < math.inf):
            raise ModelError(f"inflation: expected a positive number, such as 1.02, not {inflation!r}")
        if isinstance(localization, numbers.Real) and not 0 < localization < math.inf:
            raise ModelError(f"localization: expected a positive radius, not {localization!r}")
        try:
            self.rng = np.random.default_rng(rng)
        except (TypeError, ValueError):
            raise ModelError(f"rng: expected a seed or a numpy.random.Generator, not {rng!r}") from None
        super().__init__(model)
        self.members: int | None = members
        self.inflation: float = float(inflation)
        self.localization: Any = localization
        self._compiled: CompiledModel = model.compile()
        is_noisy = model.motion.noise is not None or model.motion.action_noise is not None
        is_untuned = localization is None and inflation == 1
        self._noiseless: CompiledModel | None = self._compiled if is_noisy and is_untuned else None
        self._tapers: dict[Any, tuple[Any, sparse.csr_array]] = {}

    def predict(self, belief: Any, action: Any = None, **inputs: Any) -> Ensemble:
        ensemble = self._ensemble(belief)
        states = self._compiled.over(ensemble).draw_next(ensemble.states, action, self.rng, **inputs)
        if self._noiseless is not None and len(states) >= _MEMBERS_PER_DOF * ensemble.space.dof:
            move = partial(self._noiseless.over(ensemble).move, action=action, **inputs)
            if np.array_equal(move(ensemble.states[:16]), move(ensemble.states[:16])):
                states = _decorrelated(ensemble.space, move(ensemble.states), states)
            else:  # The function draws for itself, so its noise cannot be told from its move.
                self._noiseless = None
        if self.inflation != 1 and np.any(inputs.get("dt", 1) != 0):
            mean, deviations = ensemble.space.centred(states)
            states = ensemble.space.plus(mean, self.inflation * deviations)
        return Ensemble(states, ensemble.angles, gate=ensemble.gate, rotations=ensemble.rotations)

    def correct(self, belief: Any, observation: Any, action: Any = None, **inputs: Any) -> Ensemble:
        ensemble, name = self._ensemble(belief), inputs.get("sensor")
        model = self._compiled.over(ensemble)
        space, (x, X) = ensemble.space, ensemble.space.centred(ensemble.states)
        z = model.reading(x, observation, action, **inputs)
        readings = self.model.sensor_named(name).space(len(z)) if len(z) else None
        if readings is None:
            return Ensemble(ensemble.states, ensemble.angles, Step(log_likelihood=0.0), ensemble.gate, space.rotations)
        expected, HX = readings.centred(model.observe(ensemble.states, action, **inputs))
        R, spread = model.sensor_noise(x, action, **inputs), np.mean(HX**2, axis=0)
        # y = z − mean of h(x)
        y, variances = readings.minus(z, expected), spread + (R if R.ndim == 1 else R.diagonal())
        seen, screened = self._screened(name, y, variances, ~np.isnan(y))
        # With Y = R^(−½) H X / √N, S is R^½ (I + Y' Y) R^½.
        white, log_det_R = _whitened(np.vstack([y, HX / math.sqrt(len(X))]), R, spread, seen)
        if self.localization is None:
            analysis = _transform(X, white[1:], white[0])
        else:
            analysis = _local_transforms(X, white[1:], white[0], self._taper(model, x, readings, action, inputs), seen)

        count = int(seen.sum())
        log_likelihood = -0.5 * (analysis.nis + analysis.log_det + log_det_R + count * math.log(math.tau))
        gain = spread[seen].sum() / max(variances[seen].sum(), np.finfo(float).tiny)
        gate, found, scale = ensemble.gate.judge(
            model, len(x), name, analysis.nis, count, gain, log_likelihood, screened
        )
        steps = scale * X if found["rejected"] else self._rotated(analysis.steps)
        step = Step(**found, innovation=y, innovation_std=np.sqrt(variances))
        return Ensemble(space.plus(x, steps), ensemble.angles, step, gate, space.rotations)

    def _advance(self, belief: Any, observation: Any, inputs: dict[str, Any], moves: bool) -> tuple[Any, Any]:
        return super()._advance(belief if moves else self._ensemble(belief), observation, inputs, moves)

    def _screened(self, name: Any, y: np.ndarray, variances: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, bool]:
        """With localization a gate judges each component alone, unless most fail: the components to use, and whether
        it did. A small ensemble's spread is never exact enough for a chi-squared test on thousands at once."""
        gate = self.model.sensor_named(name).gate
        if gate is None or self.localization is None:
            return seen, False
        sound = y**2 <= special.chdtri(1, 1 - gate) * variances
        return (sound, True) if 2 * sound.sum() > seen.sum() else (seen, False)

    def _ensemble(self, belief: Any) -> Ensemble:
        """The members of any belief. Drawn ones have its exact mean, and its covariance too if they are enough."""
        if not hasattr(belief, "to_particles"):
            raise ModelError(f"belief: expected a Gaussian, Uniform, Mixture or Particles, not {type(belief).__name__}")
        space = self._compiled.over(belief).space(belief.space.size)
        if belief.rotations != space.rotations:
            belief = Particles(belief.states, belief.weights, space.angles, rotations=space.rotations)
        if isinstance(belief, Particles) and self.members in (None, len(belief)) and not np.ptp(belief.log_weights):
            if len(belief) < 2:
                raise ModelError("belief: an ensemble needs 2 members or more")
            kept = isinstance(belief, Ensemble) and belief.space == space
            return belief if kept else Ensemble(belief.states, space.angles, rotations=space.rotations)
        count = self.members or self._enough_members(space.dof)
        deviations = belief.space.centred(belief.sample(count, self.rng))[1]
        if count > space.dof:
            scale = np.where(belief.std > 0, belief.std, 1)
            variances, axes = np.linalg.eigh(belief.cov / scale / scale[:, None])
            deviations = self._orthogonal(count, space.dof) @ (np.sqrt(count * variances.clip(0)) * axes).T * scale
        return Ensemble(space.plus(belief.mean, deviations), space.angles, rotations=space.rotations)

    def _enough_members(self, dof: int) -> int:
        if self.localization is not None or self.inflation != 1:
            return _DEFAULT_MEMBERS
        if _MEMBERS_PER_DOF * dof <= _MOST_MEMBERS:
            return max(_DEFAULT_MEMBERS, _MEMBERS_PER_DOF * dof)
        problem = f"localization: without it, {_DEFAULT_MEMBERS} members understate the error of {dof} components"
        warnings.warn(f"{problem}. Give localization, or members if the state varies in few directions", stacklevel=2)
        return _DEFAULT_MEMBERS

    def _orthogonal(self, count: int, columns: int) -> np.ndarray:
        """Random orthonormal columns that each sum to 0."""
        draws = self.rng.standard_normal((count, columns))
        basis, triangle = np.linalg.qr(draws - draws.mean(axis=0))
        return basis * np.sign(triangle.diagonal())

    def _rotated(self, steps: np.ndarray) -> np.ndarray:
        """Members with the same mean and covariance, mixed at random (Sakov and Oke, 2008).

        Without this, a square-root filter tends to leave all but one member in a clump.
        """
        count, mean = len(steps), steps.mean(axis=0)
        deviations = steps - mean
        independent = deviations[1:] - deviations[0] / (1 + math.sqrt(count))  # One row fewer, with the same X' X.
        if count - 1 > len(mean):
            independent = np.linalg.qr(independent, mode="r")
        return mean + self._orthogonal(count, len(independent)) @ independent

    def _taper(
        self, model: CompiledModel, x: np.ndarray, readings: Space, action: Any, inputs: Mapping[str, Any]
    ) -> sparse.csr_array:
        """The weights of the localization, of shape (state, reading), in each of which a rotation counts as three."""
        name, given, space = inputs.get("sensor"), self.localization, model.space(len(x))
        key, shape = (name, len(x)), (space.dof, readings.dof)
        if isinstance(given, numbers.Real):
            reads = model.sensor_dependence(x, action, **inputs)
            if key not in self._tapers or self._tapers[key][0] is not reads:
                taper = _ring_taper(len(x), reads, float(given))
                self._tapers[key] = reads, _by_steps(_by_steps(taper, space).T, readings).T.tocsr()
        elif key not in self._tapers:
            try:
                weights = sparse.csr_array(given[name] if isinstance(given, Mapping) else given, dtype=float)
            except (KeyError, TypeError, ValueError):
                raise ModelError("localization: expected a radius, or a matrix of weights for each sensor") from None
            if weights.shape != shape or not ((weights.data >= 0) & (weights.data <= 1)).all():
                raise ModelError(f"localization: expected weights from 0 to 1, of shape {shape}")
            self._tapers[key] = None, weights
        return self._tapers[key][1]


def _decorrelated(space: Space, moved: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """The drawn members, with noise that has no chance correlation with the `moved` ones (after Pham, 2001).

    Through such correlations every reading would shrink the spread of components that it says nothing about.
    """
    noise = space.minus(drawn, moved)
    if not noise.any():
        return drawn
    mean, count = noise.mean(axis=0), len(noise)
    basis = np.linalg.qr(np.c_[np.ones(count), space.centred(moved)[1]])[0]
    rest = noise - basis @ (basis.T @ noise)
    return space.plus(moved, mean + rest * math.sqrt(count / (count - basis.shape[1])))


def _whitened(rows: np.ndarray, R: np.ndarray, spread: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, float]:
    """Rows times R^(−½), with 0 in the components that were not seen, and log det R of those that were."""
    white, variances = np.zeros(rows.shape), R if R.ndim == 1 else R.diagonal()
    variances = np.maximum(variances, np.maximum(_LEAST_NOISE * spread, np.finfo(float).tiny))[seen]
    white[:, seen], log_det = rows[:, seen] / np.sqrt(variances), np.log(variances).sum()
    if R.ndim == 2:  # The symmetric root of the correlations keeps each component nearest its own place.
        correlations = R[seen][:, seen] / np.sqrt(variances) / np.sqrt(variances)[:, None]
        np.fill_diagonal(correlations, 1)
        values, vectors = np.linalg.eigh(correlations)
        values = values.clip(_LEAST_NOISE)
        white[:, seen] = white[:, seen] @ vectors / np.sqrt(values) @ vectors.T
        log_det += np.log(values).sum()
    return white, float(log_det)


def _transform(X: np.ndarray, Y: np.ndarray, y: np.ndarray) -> _Analysis:
    """X has the deviations, a row for each member; Y and y are whitened."""
    U, s, Vt = np.linalg.svd(Y, full_matrices=False)
    along, UX = Vt @ y, U.T @ X
    # K y = X' (I + Y Y')⁻¹ Y y / √N
    shift = (s * along / (1 + s**2)) @ UX / math.sqrt(len(X))
    # X = (I + Y Y')^(−½) X
    deviations = X + U * (1 / np.sqrt(1 + s**2) - 1) @ UX
    nis = np.sum((y - along @ Vt) ** 2) + np.sum(along**2 / (1 + s**2))
    return _Analysis(shift + deviations, float(nis), float(np.log1p(s**2).sum()))


def _local_transforms(
    X: np.ndarray, Y: np.ndarray, y: np.ndarray, taper: sparse.csr_array, seen: np.ndarray
) -> _Analysis:
    """The same for each component, with the precision of each reading multiplied by its weight in `taper`.

    The NIS and the determinant are those of the local problems, averaged so that each reading counts once.
    """
    count, size = X.shape
    steps, nis, log_det, at_once = np.empty((size, count)), 0.0, 0.0, max(1, _ENTRIES_AT_ONCE // count**2)
    for start in range(0, size, at_once):
        weights, own = taper[start : start + at_once], X.T[start : start + at_once]
        near = np.unique(weights.indices) if size > at_once else slice(None)
        weights, Yt = weights[:, near], Y.T[near]
        YY = weights @ (Yt[:, :, None] * Yt[:, None, :]).reshape(len(Yt), -1)
        squares, U = np.linalg.eigh(YY.reshape(-1, count, count))
        along, UX = (np.einsum("ijk,ij->ik", U, rows) for rows in (weights @ (Yt * y[near, None]), own))
        precision = 1 + squares.clip(0)
        shift = np.sum(along / precision * UX, axis=1, keepdims=True) / math.sqrt(count)
        steps[start : start + at_once] = shift + np.einsum("ijk,ik->ij", U, UX / np.sqrt(precision))
        nis += np.sum(weights @ y[near] ** 2) - np.sum(along**2 / precision)
        log_det += np.log(precision).sum()
    share = seen.sum() / max((taper @ seen.astype(float)).sum(), np.finfo(float).tiny)
    return _Analysis(steps.T, max(0.0, share * nis), share * log_det)


def _by_steps(taper: Any, space: Space) -> sparse.csr_array:
    """From a row for each component, one for each entry of a step. A rotation has the greatest of its four."""
    taper, sources = sparse.csr_array(taper), np.tile(space.components, (4, 1))
    for start in space.rotations:
        sources[:, space.place(start) : space.place(start) + 3] = np.arange(start, start + 4)[:, None]
    return reduce(sparse.csr_array.maximum, (taper[rows] for rows in sources)) if space.rotations else taper


def _ring_taper(size: int, reads: list[np.ndarray], radius: float) -> sparse.csr_array:
    """Gaspari and Cohn's (1999) fifth-order taper, about the components that each reading depends on."""
    reach = math.ceil(2 * _HALF_WIDTH * radius) - 1
    offsets = np.arange(-min(reach, (size - 1) // 2), min(reach, size // 2) + 1)
    r = np.abs(offsets) / (_HALF_WIDTH * radius)
    inner = 1 - 5 / 3 * r**2 + 5 / 8 * r**3 + r**4 / 2 - r**5 / 4
    outer = 4 - 5 * r + 5 / 3 * r**2 + 5 / 8 * r**3 - r**4 / 2 + r**5 / 12 - 2 / (3 * np.maximum(r, 1))
    places = np.concatenate(reads)
    rows, columns = (places[:, None] + offsets) % size, np.repeat(np.arange(len(reads)), list(map(len, reads)))
    weights = np.tile(np.where(r <= 1, inner, outer), len(places))
    taper = sparse.csr_array((weights, (rows.ravel(), np.repeat(columns, len(offsets)))), (size, len(reads)))
    taper.data = taper.data.clip(0, 1)
    return taper
