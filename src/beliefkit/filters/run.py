"""The result of filtering or smoothing a series."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from beliefkit.beliefs.step import Step
from beliefkit.display import Displayed
from beliefkit.errors import ModelError
from beliefkit.numerics.spaces import Space

_BELIEF_ARRAYS = ("mean", "cov", "probs", "deviations")
_EXTRAS = ("index", "readings")


class _Covariances:
    """`Run.cov`, which is formed from the run's `deviations` when it is first asked for."""

    def __get__(self, run: "Run | None", owner: type) -> Any:
        if run is not None and vars(run)["cov"] is None and run.deviations is not None:
            vars(run)["cov"] = run.deviations.swapaxes(-1, -2) @ run.deviations
        return None if run is None else vars(run)["cov"]

    def __set__(self, run: "Run", cov: Any) -> None:
        vars(run)["cov"] = cov


class _Readings:
    """`Run.readings`, which a forecast gives as a function to call when they are first asked for."""

    def __get__(self, run: "Run | None", owner: type) -> Any:
        if run is not None and callable(vars(run).get("readings")):
            vars(run)["readings"] = vars(run)["readings"]()
        return None if run is None else vars(run).get("readings")

    def __set__(self, run: "Run", readings: Any) -> None:
        vars(run)["readings"] = readings


@dataclass(frozen=True, repr=False, eq=False)
class Run(Displayed):
    """The belief after each step of a series. From `run_many`, every array has the tracks along a leading axis.

    Attributes:
        steps: Each field of `belief.step` as an array over the steps.
        final: The belief after the last step; a `Stack` for many tracks.
        mean: Shape (steps, dimensions). None for a discrete state.
        cov: Shape (steps, dimensions, dimensions). None for a discrete state.
        probs: Shape (steps, states) for a discrete state, (steps, modes) for mode switching, and otherwise None.
        names: The names of the state's components, or of the discrete states, if the model has them.
        angles: The indices of the state's components that are angles.
        clouds: Each step's `Particles`, if they were asked for.
        deviations: Each step's `Particles.deviations`, where these take less room than `cov`, or a large
            Gaussian's factor: a matrix D for which the covariance is D' D.
        rotations: Where each of the state's quaternions starts. It has four places in `mean`, and three in `cov`.
        index: The pandas index of the observations, if they had one; for a forecast, that of an action or input.
        readings: For a forecast, what the sensor should read, noise included: `mean` and `std` of shape
            (steps, reading), or for a table of observations `probs`. They are worked out when first asked for.
    """

    steps: Step
    final: Any
    mean: Any = None
    cov: Any = _Covariances()
    probs: Any = None
    names: Sequence[Any] | None = None
    angles: Sequence[int] = ()
    clouds: Sequence[Any] | None = None
    deviations: Any = None
    rotations: Sequence[int] = ()
    index: Any = None
    readings: Any = _Readings()

    @classmethod
    def _of(cls, **given: Any) -> "Run":
        """As the constructor, which takes longer than ten steps of a small filter."""
        run = object.__new__(cls)
        vars(run).update(_DEFAULTS, **given)
        return run

    @property
    def space(self) -> Space:
        """Where a continuous state lives. `space.minus(truth, mean)` gives errors that compare with `std`."""
        return Space(self.mean.shape[-1], tuple(self.angles), tuple(self.rotations))

    @cached_property
    def std(self) -> Any:
        """Standard deviations, shaped like the diagonals of `cov`."""
        if self.deviations is not None:
            return np.linalg.norm(self.deviations, axis=-2)
        return None if self.cov is None else np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1))

    @property
    def log_likelihood(self) -> Any:
        """The log-likelihood of all the observations; for many tracks, an array with one for each."""
        total = np.add.reduce(self.steps.log_likelihood, -1)
        return total if total.ndim else float(total)

    def _fields(self) -> dict[str, Any]:
        """What makes this run again, but for its index and readings, without forming a covariance."""
        given = {field.name: vars(self)[field.name] for field in fields(self) if field.name not in _EXTRAS}
        return given if self.deviations is None else given | {"cov": None}

    def _with(self, **changes: Any) -> "Run":
        extras: dict[str, Any] = {name: vars(self).get(name) for name in _EXTRAS}
        return type(self)(**self._fields() | extras | changes)

    def _labelled(self, *series: Any) -> "Run":
        """With the index of the first of these that is from pandas."""
        for each in series:
            if hasattr(each, "iloc"):
                return self._with(index=each.index)
        return self

    def _known_readings(self) -> Step | None:
        """None where the sensor cannot predict them, as when it has only a log-likelihood."""
        try:
            return self.readings
        except ModelError:
            return None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"readings": self._known_readings()}

    @classmethod
    def _combined(cls, runs: Sequence["Run"], combine: Callable[[str, list[Any]], Any], **changes: Any) -> "Run":
        """The last run, with each of its arrays replaced by `combine(name, that array of each run)`."""
        given = [run._fields() for run in runs]
        if len({run.deviations is None for run in runs}) > 1:
            given = [each | {"cov": run.cov, "deviations": None} for each, run in zip(given, runs, strict=True)]
        arrays = {name: [each[name] for each in given] for name in _BELIEF_ARRAYS if given[0][name] is not None}
        names = dict.fromkeys(name for run in runs for name in run.steps)
        steps = Step(**{name: combine(name, [run._field(name, runs) for run in runs]) for name in names})
        changes |= {name: combine(name, each) for name, each in arrays.items()} | {"steps": steps}
        return cls(**given[-1] | changes)

    def _field(self, name: str, others: Sequence["Run"]) -> np.ndarray:
        """A field of `steps`, blank if only some of the other runs have it."""
        if name in self.steps:
            return self.steps[name]
        like, shape = next(run.steps[name] for run in others if name in run.steps), self.steps.log_likelihood.shape
        return np.full(shape + like.shape[len(shape) :], filler(name, like.dtype), like.dtype)

    def __len__(self) -> int:
        return len(self.steps.log_likelihood)

    def to_frame(self) -> Any:
        """A pandas table with a row per step: the belief, then each diagnostic that is a number or a vector.

        It has the run's `index`, if there is one, and a forecast's `readings`.
        """
        import pandas as pd

        shape = self.steps.log_likelihood.shape
        columns: list[tuple[str, Any]] = []
        if self.mean is not None:
            names = self.names or [f"x{i}" for i in range(self.mean.shape[-1])]
            columns += [(str(name), self.mean[..., i]) for i, name in enumerate(names)]
            columns += [(f"{name}_std", self.std[..., i]) for i, name in enumerate(self.space.step_names(names))]
        if self.probs is not None:
            count = self.probs.shape[-1]
            names = [f"mode{i}" for i in range(count)] if self.mean is not None else self.names or range(count)
            columns += [(f"p_{name}", self.probs[..., i]) for i, name in enumerate(names)]
        readings = {f"reading_{name}": values for name, values in (self._known_readings() or {}).items()}
        for field, values in (readings | dict(self.steps)).items():
            if values.ndim == len(shape):
                columns.append((field, values))
            elif values.ndim == len(shape) + 1:
                columns += [(f"{field}_{i}", values[..., i]) for i in range(values.shape[-1])]
        if len(shape) == 1:
            index: Any = pd.RangeIndex(shape[0], name="step") if self.index is None else self.index
        else:
            index = pd.MultiIndex.from_product([range(size) for size in shape], names=["track", "step"])
        frame = pd.DataFrame({i: values.reshape(-1) for i, (_, values) in enumerate(columns)}, index=index)
        return frame.set_axis([name for name, _ in columns], axis=1)

    def __repr__(self) -> str:
        shape = self.steps.log_likelihood.shape
        size = f"{shape[0]} steps" if len(shape) == 1 else f"{shape[0]} tracks of {shape[1]} steps"
        return f"Run({size}, log_likelihood={np.sum(self.log_likelihood):.6g})"


_DEFAULTS = {field.name: field.default for field in fields(Run)}


def filler(field: str, dtype: np.dtype[Any]) -> float:
    """What a run holds where a step has nothing to say: past the end of a track, or with no reading."""
    return np.nan if dtype.kind == "f" and field != "log_likelihood" else 0


def stacked(field: str, arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays one after another along their first axis, padded on the other axes to the largest."""
    shape, dtype = np.max([array.shape for array in arrays], axis=0)[1:], np.result_type(*{a.dtype for a in arrays})
    joined, start = np.full((sum(map(len, arrays)), *shape), filler(field, dtype), dtype), 0
    for array in arrays:
        joined[start : start + len(array)][tuple(map(slice, array.shape))] = array
        start += len(array)
    return joined
