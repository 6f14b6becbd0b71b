"""The result of filtering or smoothing a series."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from beliefkit.beliefs import display
from beliefkit.beliefs.step import Step


@dataclass(frozen=True, repr=False, eq=False)
class Run:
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
    """

    steps: Step
    final: Any
    mean: Any = None
    cov: Any = None
    probs: Any = None
    names: Sequence[Any] | None = None
    angles: Sequence[int] = ()
    clouds: Sequence[Any] | None = None
    _repr_html_ = display.as_html

    @cached_property
    def std(self) -> Any:
        """Standard deviations, shaped like `mean`."""
        return None if self.cov is None else np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1))

    @cached_property
    def log_likelihood(self) -> Any:
        """The log-likelihood of all the observations; for many tracks, an array with one for each."""
        total = self.steps.log_likelihood.sum(axis=-1)
        return total if total.ndim else float(total)

    def __len__(self) -> int:
        return len(self.steps.log_likelihood)

    def to_frame(self) -> Any:
        """A pandas table with a row per step: the belief, then each diagnostic that is a number or a vector."""
        import pandas as pd

        shape = self.steps.log_likelihood.shape
        columns: list[tuple[str, Any]] = []
        if self.mean is not None:
            names = self.names or [f"x{i}" for i in range(self.mean.shape[-1])]
            columns += [(str(name), self.mean[..., i]) for i, name in enumerate(names)]
            columns += [(f"{name}_std", self.std[..., i]) for i, name in enumerate(names)]
        if self.probs is not None:
            count = self.probs.shape[-1]
            names = [f"mode{i}" for i in range(count)] if self.mean is not None else self.names or range(count)
            columns += [(f"p_{name}", self.probs[..., i]) for i, name in enumerate(names)]
        for field, values in self.steps.items():
            if values.ndim == len(shape):
                columns.append((field, values))
            elif values.ndim == len(shape) + 1:
                columns += [(f"{field}_{i}", values[..., i]) for i in range(values.shape[-1])]
        if len(shape) == 1:
            index: Any = pd.RangeIndex(shape[0], name="step")
        else:
            index = pd.MultiIndex.from_product([range(size) for size in shape], names=["track", "step"])
        frame = pd.DataFrame({i: values.reshape(-1) for i, (_, values) in enumerate(columns)}, index=index)
        return frame.set_axis([name for name, _ in columns], axis=1)

    def __repr__(self) -> str:
        shape = self.steps.log_likelihood.shape
        size = f"{shape[0]} steps" if len(shape) == 1 else f"{shape[0]} tracks of {shape[1]} steps"
        return f"Run({size}, log_likelihood={np.sum(self.log_likelihood):.6g})"
