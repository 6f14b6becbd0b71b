"""Where the readings that no track accounts for come from: clutter, and objects that have no track yet."""

from typing import NamedTuple

import numpy as np

from beliefkit.numerics.spaces import Space

_READINGS_KEPT, _FRAMES_KEPT = 200, 20
_TRIMMED = 0.05  # At each end, so that a wild reading does not stretch the region.
_LEAST_GATES = 2  # The region is at least this many of the narrowest gates across.


class Scene(NamedTuple):
    """A sensor's `recent` readings, and the mean number in its last `frames` that no track accounted for."""

    recent: np.ndarray = np.empty((0, 0))
    unexplained: float = 0.0
    frames: int = 0

    def seeing(self, readings: np.ndarray) -> "Scene":
        """The newest frame is kept whole, however large."""
        room = max(0, _READINGS_KEPT - len(readings))
        older = self.recent[:room].reshape(-1, readings.shape[1])
        return self._replace(recent=np.concatenate([readings, older]))

    def counting(self, unexplained: float) -> "Scene":
        frames = min(self.frames + 1, _FRAMES_KEPT)
        return Scene(self.recent, self.unexplained + (unexplained - self.unexplained) / frames, frames)

    def widths(self, space: Space, reaches: np.ndarray) -> np.ndarray:
        """The sides of the box over which the recent readings would be spread evenly, given the gates' half-widths."""
        origin = self.recent[np.isnan(self.recent).argmin(axis=0), np.arange(space.size)]
        widths = []
        for offsets in np.sort(space.minus(self.recent, origin).T):
            last = int(offsets.searchsorted(np.nan)) - 1
            trimmed = int(_TRIMMED * last)
            span = offsets[last - trimmed] - offsets[trimmed] if last > 0 else 0.0
            widths.append(span * (last + 2) / max(last - 2 * trimmed, 1))
        return np.maximum(widths, [2 * _LEAST_GATES * side.min() for side in reaches.T] if len(reaches) else 0.0)
