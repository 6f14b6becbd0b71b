"""What a `MultiTracker` gives: the tracks after a frame, and those after each of a series."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.base import Belief
from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.mixture import Mixture
from beliefkit.beliefs.stack import Stack
from beliefkit.beliefs.step import Step
from beliefkit.errors import ModelError
from beliefkit.filters.run import Run
from beliefkit.numerics.spaces import Space
from beliefkit.tracking.existence import SHOWN, Existence
from beliefkit.tracking.scene import Scene


@dataclass(frozen=True, eq=False, repr=False)
class TrackSet(Belief):
    """The tracks after a frame. Its arrays have a row for each confirmed track, in order of `ids`.

    It also holds the tentative tracks, those that may be occluded, and what has been learnt of the clutter.

    Attributes:
        names: The names of the state's components, if the model has them.
        space: Where a state lives.
    """

    names: Sequence[str] | None
    space: Space
    _beliefs: Stack
    _existence: Existence
    _last_id: int
    _undetected: float | None  # The expected number of objects that have no track. None until there is a reading.
    _scenes: Mapping[int, Scene]  # By the sensor's place in the model.

    @cached_property
    def _shown(self) -> np.ndarray:
        ids = self._existence.ids
        rows = np.flatnonzero((ids > 0) & (self._existence.probs > SHOWN))
        return rows[ids[rows].argsort()]

    def _confirmed(self, values: np.ndarray) -> np.ndarray:
        return checks.frozen(values.take(self._shown, axis=0))

    @cached_property
    def ids(self) -> np.ndarray:
        """Whole numbers from 1, in order of confirmation. A track keeps its own, and none is used twice."""
        return self._confirmed(self._existence.ids)

    @cached_property
    def mean(self) -> np.ndarray:
        """Shape (tracks, dimensions)."""
        return self._confirmed(self._beliefs.mean)

    @cached_property
    def cov(self) -> np.ndarray:
        """Shape (tracks, dimensions, dimensions)."""
        return self._confirmed(self._beliefs.cov)

    @property
    def std(self) -> np.ndarray:
        """Shape (tracks, dimensions)."""
        return np.sqrt(self.cov.diagonal(0, 1, 2))

    @property
    def probs(self) -> np.ndarray:
        """Shape (tracks, modes): each mode's probability. A filter that does not switch has one mode."""
        return self._confirmed(self._beliefs.probs)

    @property
    def existence(self) -> np.ndarray:
        """The probability that each track follows a real object."""
        return self._confirmed(self._existence.probs)

    @property
    def reading(self) -> np.ndarray:
        """The index in the frame of the reading that each track more likely than not gave, or -1."""
        return self._confirmed(self._existence.readings)

    @property
    def beliefs(self) -> Stack:
        """The tracks' beliefs, which the filter's own verbs take."""
        return self._beliefs[self._shown]

    def __len__(self) -> int:
        return len(self._shown)

    def __repr__(self) -> str:
        return f"TrackSet({len(self)} confirmed of {len(self._beliefs)})"

    def __reduce__(self) -> Any:
        return TrackSet.from_arrays, (self.to_arrays(),)

    def to_arrays(self) -> dict[str, Any]:
        beliefs = [belief.to_arrays() for belief in self._beliefs]
        return {
            "names": self.names,
            "space": tuple(self.space),
            "beliefs": {name: np.array([each[name] for each in beliefs]) for name in (beliefs[0] if beliefs else ())},
            "moments": dict(self._beliefs._arrays()),
            "existence": self._existence._asdict(),
            "last_id": self._last_id,
            "undetected": self._undetected,
            "scenes": {place: tuple(scene) for place, scene in self._scenes.items()},
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> "TrackSet":
        moments = {name: checks.finite(name, arrays["moments"][name]) for name in ("mean", "cov", "probs")}
        kind, stored = Mixture if moments["probs"].shape[1] > 1 else Gaussian, arrays["beliefs"]
        beliefs = [kind.from_arrays(dict(zip(stored, row, strict=True))) for row in zip(*stored.values(), strict=True)]
        existence = Existence(**arrays["existence"])
        if any(len(array) != len(beliefs) for array in (*existence, *moments.values())):
            raise ModelError("existence: expected an entry for each track")
        if not all(((chance >= 0) & (chance <= 1)).all() for chance in (existence.probs, existence.hidden)):
            raise ModelError("existence: expected probabilities")
        return cls(
            arrays["names"],
            checks.space(*arrays["space"]),
            Stack._lazy(len(beliefs), beliefs.__getitem__, lambda: moments, None),
            existence,
            checks.whole("last_id", arrays["last_id"], existence.ids.max(initial=0)),
            arrays["undetected"],
            {place: Scene(*scene) for place, scene in arrays["scenes"].items()},
        )


@dataclass(frozen=True, eq=False, repr=False)
class TrackHistory(Belief, Sequence[TrackSet]):
    """The `TrackSet` after each frame of a series."""

    _frames: tuple[TrackSet, ...]

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: Any) -> Any:
        return TrackHistory(self._frames[index]) if isinstance(index, slice) else self._frames[index]

    @property
    def final(self) -> TrackSet | None:
        """The tracks after the last frame, from which `update` or `run` can go on."""
        return self._frames[-1] if self._frames else None

    def to_frame(self) -> Any:
        """A pandas table with a row for each confirmed track in each frame, indexed by `step` and `id`."""
        return as_rows(self).to_frame().set_index(["step", "id"]).drop(columns="log_likelihood")

    def __repr__(self) -> str:
        return f"TrackHistory({len(self)} frames, {self._frames[-1]._last_id if self._frames else 0} tracks)"

    def to_arrays(self) -> dict[str, Any]:
        return {"frames": self._frames}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> "TrackHistory":
        if not all(isinstance(frame, TrackSet) for frame in arrays["frames"]):
            raise ModelError("frames: expected a TrackSet for each")
        return cls(tuple(arrays["frames"]))


def as_rows(frames: Sequence[TrackSet]) -> Run:
    """A row for each confirmed track in each frame. Its `steps` have the frame's `step` and the track's `id`."""
    if not frames:
        raise ModelError("frames: there are none")
    last, counts = frames[-1], [len(tracks) for tracks in frames]

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(tracks, name) for tracks in frames if len(tracks)] or [getattr(last, name)])

    step, probs = np.repeat(np.arange(len(frames)), counts), joined("probs")
    fields = {"step": step, "id": joined("ids"), "existence": joined("existence"), "reading": joined("reading")}
    steps, modes = Step(**fields, log_likelihood=np.zeros(len(step))), probs if probs.shape[1] > 1 else None
    space = last.space
    return Run(steps, last, joined("mean"), joined("cov"), modes, last.names, space.angles, rotations=space.rotations)
