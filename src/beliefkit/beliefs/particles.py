"""A belief as weighted samples."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from beliefkit.beliefs import checks, history_arrays
from beliefkit.beliefs.categorical import Categorical
from beliefkit.beliefs.continuous import Continuous, brief, continuous, normalized
from beliefkit.beliefs.copies import with_copies
from beliefkit.beliefs.history import History
from beliefkit.beliefs.source import Source
from beliefkit.beliefs.step import Step
from beliefkit.beliefs.uniform import Uniform
from beliefkit.errors import ModelError
from beliefkit.jit.runtime.mapping import apply_to_rows
from beliefkit.numerics.spaces import Space

RECORD_FIELDS = 19  # What a filter remembers of each sensor.


class Particles(Continuous):
    """States as rows, with weights that need not sum to 1, or with `log_weights`; equal if neither is given.

    `angles` are the components that are angles, and a quaternion x, y, z, w starts at each of `rotations`. For a
    discrete model a state is its index. A filter of one's own gives `step`.
    """

    __slots__ = ("_states", "_log_weights", "_space", "_mean", "_cov", "_step", "_records", "_history", "_names")
    _is_cloud = True

    def __init__(
        self,
        states: ArrayLike,
        weights: ArrayLike | None = None,
        angles: Sequence[int] = (),
        log_weights: ArrayLike | None = None,
        step: Step | None = None,
        rotations: Sequence[int] = (),
    ) -> None:
        states = checks.finite("states", states)
        if states.ndim not in (1, 2) or not states.size:
            raise ModelError(f"states: expected shape (particles, dimensions), not {states.shape}")
        count = len(states)
        if log_weights is None:
            with np.errstate(divide="ignore"):
                logs = np.log(normalized("weights", np.ones(count) if weights is None else weights, count))
        elif weights is not None:
            raise ModelError("log_weights: give these or weights, not both")
        else:
            logs = checks.floats("log_weights", log_weights)
            if logs.shape != (count,) or not np.isfinite(logs.max()):
                raise ModelError(f"log_weights: expected {count} numbers, with no NaN or +inf and at least one finite")
            logs -= logs.max()
            logs -= np.log(np.exp(logs).sum())
        states = states.reshape(count, -1)
        space = checks.space(states.shape[1], angles, rotations)
        self._fill(checks.points("states", states, space), logs, space, step=step)

    def _fill(
        self,
        states: np.ndarray,
        log_weights: np.ndarray,
        space: Space,
        mean: np.ndarray | None = None,
        cov: np.ndarray | None = None,
        step: Step | None = None,
        records: Any = (),
        history: History | None = None,
        names: Any = None,
    ) -> "Particles":
        self._states, self._log_weights, self._space = checks.frozen(states), checks.frozen(log_weights), space
        self._mean = None if mean is None else checks.frozen(mean)
        self._cov = None if cov is None else checks.frozen(cov)
        self._step, self._records, self._history, self._names = step, records, history, names
        return self

    @classmethod
    def _of(cls, *parts: Any, **named: Any) -> "Particles":
        return object.__new__(cls)._fill(*parts, **named)

    @property
    def states(self) -> np.ndarray:
        """Shape (particles, dimensions), read-only."""
        return self._states

    @property
    def log_weights(self) -> np.ndarray:
        return self._log_weights

    @property
    def weights(self) -> np.ndarray:
        """Shape (particles,), summing to 1."""
        return np.exp(self._log_weights)

    @property
    def angles(self) -> tuple[int, ...]:
        return self._space.angles

    @property
    def step(self) -> Step | None:
        """What the correction that led here found, or None if there was none."""
        return self._step

    @property
    def ess(self) -> float:
        """The effective sample size, from 1 to the number of particles."""
        return float(1 / np.square(self.weights).sum())

    @property
    def space(self) -> Space:
        return self._space

    @property
    def mean(self) -> np.ndarray:
        if self._mean is None:
            self._mean = checks.frozen(self.space.mean(self._states, self.weights))
        return self._mean

    @property
    def deviations(self) -> np.ndarray:
        """With a row for each particle, a matrix D for which the covariance is D' D."""
        return self.space.moments(self._states, self.weights)[1]

    @property
    def cov(self) -> np.ndarray:
        if self._cov is None:
            deviations = self.deviations
            self._cov = checks.frozen(deviations.T @ deviations)
        return self._cov

    @property
    def std(self) -> np.ndarray:
        return np.linalg.norm(self.deviations, axis=0) if self._cov is None else super().std

    def _typical_states(self) -> np.ndarray:
        return self._states[[0, -1]]

    def to_categorical(self) -> Categorical:
        """The probability of each state, for a cloud that a filter made from a discrete model."""
        if self._names is None:
            raise ModelError("belief: only a cloud over a discrete model's states has probabilities by state")
        probs = np.bincount(self._states[:, 0].astype(np.int64), self.weights, len(self._names))
        return Categorical._of(probs / probs.sum(), self._names)

    @property
    def probs(self) -> np.ndarray:
        """The probability of each state of a discrete model."""
        if self._names is None:
            raise AttributeError("only a cloud over a discrete model's states has probs")
        return self.to_categorical().probs

    def quantile(self, q: ArrayLike) -> np.ndarray:
        """Each component's quantiles, of shape (*q.shape, dimensions). Angles are taken about their mean.

        Each quaternion takes the sign that is nearer to the mean's.
        """
        levels = checks.finite("q", q)
        if ((levels < 0) | (levels > 1)).any():
            raise ModelError(f"q: expected numbers from 0 to 1, not {q!r}")
        states, weights = self._states, self.weights
        if self._space.angles or self._space.rotations:
            states = self.mean + self.space.difference(states, self.mean)
        return np.quantile(states[weights > 0], levels, axis=0, weights=weights[weights > 0], method="inverted_cdf")

    def expectation(self, function: Callable[[np.ndarray], Any]) -> Any:
        """The mean of `function(state)`, which may give a number or an array."""
        weights = self.weights
        held = slice(None) if weights.all() else weights > 0
        return np.tensordot(weights[held], apply_to_rows(function, self._states[held]), 1)[()]

    def probability(self, region: Callable[[np.ndarray], Any] | Uniform | tuple[Any, Any]) -> float:
        """The probability of a box, given as a `Uniform` or as `(low, high)`, or that `region(state)` is true."""
        if callable(region):
            share = self.expectation(region)
            if np.size(share) != 1:
                raise ModelError("region: expected a function that gives one truth value for a state")
            return min(1.0, float(np.sum(share)))
        box = checks.floats("region", (region.low, region.high) if isinstance(region, Uniform) else region)
        if box.shape[:1] != (2,) or box[0].size != self._states.shape[1] or np.isnan(box).any():
            raise ModelError("region: expected (low, high), each with a bound for every component")
        low, high = box.reshape(2, -1)
        inside = (self._states >= low) & (self._states <= high)
        for i in self._space.angles:
            inside[:, i] = (
                high[i] - low[i] >= 2 * np.pi or (self._states[:, i] - low[i]) % (2 * np.pi) <= high[i] - low[i]
            )
        return min(1.0, float(self.weights @ inside.all(axis=1)))

    def augment(
        self,
        new: Continuous | None = None,
        function: Callable[..., Any] | None = None,
        rotations: Sequence[int] = (),
        angles: Sequence[int] = (),
        rng: checks.Seed = None,
    ) -> "Particles":
        """The cloud with more components at its end: in each particle a draw z of `new`, or `function(x, z)`.

        With no `new` they are `function(x)`. `rotations` and `angles` are those among the new components. Plain
        copies of the state's need not be listed.
        """
        if new is not None or function is None:
            new = continuous("new", new)
        size, added = self.space.size, self._states[:, :0] if new is None else new.sample(len(self), rng)
        own = Space(0) if new is None else new.space
        if function is None:
            space = checks.space(*own.union(checks.space(own.size, angles, rotations)))
        else:
            of_both = function if new is None else lambda both: function(both[:size], both[size:])
            rows = np.hstack([self._states, added])
            added = checks.finite("function", apply_to_rows(of_both, rows).reshape(len(self), -1))
            told = checks.space(added.shape[1], angles, rotations)
            space = with_copies(told, of_both, self.space.extended(own), rows[0])
        return self._with_states(np.hstack([self._states, added]), self.space.extended(space))

    def marginal(self, components: Any) -> "Particles":
        """The cloud over some components, in the order given: indices, a slice or a mask."""
        chosen = checks.components(components, self.space)
        return self._with_states(self._states[:, chosen], self.space.select(chosen))

    def _with_states(self, states: np.ndarray, space: Space) -> "Particles":
        cloud = Particles(states, None, space.angles, self._log_weights, rotations=space.rotations)
        return self.succeeded_by(cloud)

    def succeeded_by(self, belief: Any) -> Any:
        if type(belief) is not Particles or len(belief._records) or not len(self._records):
            return belief
        twin = Particles._of(*(getattr(belief, name) for name in Particles.__slots__))
        twin._records = self._records
        return twin

    def _draw(self, count: int, rng: "np.random.Generator") -> np.ndarray:
        return self._states[rng.choice(len(self), count, p=self.weights)]

    def _source(self) -> Source:
        return Source.samples(self._states, self.weights, self.space)

    def __len__(self) -> int:
        return len(self._states)

    def __reduce__(self) -> Any:
        parts = {name[1:]: getattr(self, name) for name in Particles.__slots__}
        past = self._history and history_arrays.to_arrays(self._history)
        return self._unpickled, (parts | {"history": None}, past)

    @classmethod
    def _unpickled(cls, parts: dict[str, Any], past: Any) -> "Particles":
        history = past and history_arrays.from_arrays(past, len(parts["states"]), parts["space"])
        return cls._of(**parts | {"history": history})

    def __repr__(self) -> str:
        summary = f"mean={brief(self.mean)}, std={brief(self.std)}" if self._names is None else self.to_categorical()
        return f"Particles({len(self)} particles, ess={self.ess:.4g}, {summary})"

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"states": self._states, "log_weights": self._log_weights, "angles": np.array(self.angles, np.int64)}
        if self.rotations:
            arrays["rotations"] = np.array(self.rotations, np.int64)
        arrays |= {"mean": self.mean, "history": np.reshape(self._records, (RECORD_FIELDS, -1))}
        if self._cov is not None:  # A filter's own sums, which may differ in the last digit from fresh ones.
            arrays["cov"] = self._cov
        arrays |= {f"step_{name}": np.array(value) for name, value in (self._step or {}).items()}
        if self._history is not None:
            arrays |= {f"past_{name}": array for name, array in history_arrays.to_arrays(self._history).items()}
        if self._names is not None:
            arrays |= {f"names_{name}": array for name, array in self.to_categorical().to_arrays().items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Particles":
        def under(prefix: str) -> dict[str, np.ndarray]:
            return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

        angles, rotations = arrays["angles"].tolist(), arrays.get("rotations", np.empty(0)).tolist()
        belief = cls(arrays["states"], None, angles, arrays["log_weights"], rotations=rotations)
        logs, space = checks.floats("log_weights", arrays["log_weights"]), belief.space
        states = checks.floats("states", arrays["states"]).reshape(belief.states.shape)  # To the last digit.
        mean, records = (checks.finite(name, arrays[name]) for name in ("mean", "history"))
        cov = checks.finite("cov", arrays["cov"]) if "cov" in arrays else None
        if (mean.shape, records.ndim) != ((space.size,), 2) or (
            cov is not None and cov.shape != (space.dof, space.dof)
        ):
            raise ModelError("mean: the moments or the history do not fit the states")
        if not np.allclose(logs, belief.log_weights, atol=1e-6):
            raise ModelError("log_weights: do not sum to 1")
        records = np.pad(records, [(0, max(0, RECORD_FIELDS - len(records))), (0, 0)])  # Format 1 may hold only 5.
        history = history_arrays.from_arrays(under("past_"), len(belief), space) if under("past_") else None
        step = Step(**{name: array if array.ndim else array.item() for name, array in under("step_").items()}) or None
        names = Categorical.from_arrays(under("names_"))._names if under("names_") else None
        return belief._fill(states, logs, space, mean, cov, step, records, history, names)
