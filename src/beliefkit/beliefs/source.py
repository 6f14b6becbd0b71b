"""A start belief as a function of independent random numbers, so that a particle's start can be moved exactly."""

import math
from typing import NamedTuple

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.numerics.spaces import Space


class Source(NamedTuple):
    """A state is one of the `centres`, plus normal numbers times its root, plus uniform numbers times the `widths`.

    Its draws are rows, with a column for each state: the normal numbers, a uniform one for each width that is not
    zero, and a uniform one that picks the centre, if there are several.

    Attributes:
        centres, weights: Shapes (centres, components) and (centres,).
        roots: Shape (centres, normals, degrees of freedom), or with one entry for all the centres.
        limits: No rows, or two: the least and the greatest step from a centre. Past them a state is NaN.
    """

    centres: np.ndarray
    weights: np.ndarray
    roots: np.ndarray
    widths: np.ndarray
    limits: np.ndarray = np.empty((0, 0))

    @classmethod
    def normal(cls, centres: np.ndarray, weights: np.ndarray, roots: np.ndarray) -> "Source":
        return cls(centres, weights, roots[:, roots.any(axis=(0, 2))], np.zeros(roots.shape[2]))

    @classmethod
    def samples(cls, states: np.ndarray, weights: np.ndarray, space: Space) -> "Source":
        return cls(states, weights, np.empty((1, 0, space.dof)), np.zeros(space.dof))

    def fits(self, space: Space) -> bool:
        count = len(self.centres)
        shapes = self.centres.shape, self.weights.shape, self.roots.shape[2:], self.widths.shape
        return shapes == ((count, space.size), (count,), (space.dof,), (space.dof,)) and len(self.roots) in (1, count)

    def checked(self, space: Space) -> "Source":
        """The same, for one that came from a file."""
        if not self.fits(space) or self.limits.shape not in ((0, 0), (2, space.dof)):
            raise ModelError("its start does not fit the states")
        if not all(np.isfinite(part).all() for part in self) or self.weights.min() < 0 or not self.weights.any():
            raise ModelError("its start is damaged")
        return self

    @property
    def counts(self) -> tuple[int, int, int]:
        """How many normal numbers a state takes, how many uniform ones for the widths, and how many for the centre."""
        return self.roots.shape[1], int(np.count_nonzero(self.widths)), int(len(self.centres) > 1)

    @property
    def is_cloud(self) -> bool:
        """Whether the centres are samples, and not the modes of a mixture."""
        return len(self.centres) > len(self.roots)

    def picks(self, draws: np.ndarray) -> np.ndarray:
        """Each state's centre."""
        if len(self.centres) == 1:
            return np.zeros(draws.shape[1], int)
        edges = np.cumsum(self.weights)
        return np.minimum(edges.searchsorted(draws[-1] * edges[-1], "right"), edges.searchsorted(edges[-1]))

    def states(self, draws: np.ndarray, space: Space) -> np.ndarray:
        """As rows."""
        (normals, uniforms, _), picks = self.counts, self.picks(draws)
        steps, wide = np.zeros((space.dof, len(picks))), self.widths > 0
        steps[wide] = self.widths[wide, None] * draws[normals : normals + uniforms]
        for mode, root in enumerate(self.roots):
            own = picks == mode if len(self.roots) > 1 else slice(None)
            steps[:, own] += root.T @ draws[:normals, own]
        if len(self.limits):
            steps[:, ((self.limits[0] > steps.T) | (self.limits[1] < steps.T)).any(axis=1)] = np.nan
        return space.plus(self.centres[picks], steps.T)

    def draws_of(self, states: np.ndarray, picks: np.ndarray, space: Space, rng: "np.random.Generator") -> np.ndarray:
        """Draws that give these states, at random where several do. `picks` are their centres, if this is a cloud.

        Otherwise the states' angles are as they were drawn, and not yet wrapped.
        """
        (normals, _, several), count, wide = self.counts, states.shape[1], self.widths > 0
        if not self.is_cloud:
            space = space._replace(angles=())
            picks = self._likely_modes(states, space, rng) if several else np.zeros(count, int)
        offsets = space.minus(states.T, self.centres[picks])
        drawn = np.empty((normals, count))
        for mode, root in enumerate(self.roots):
            own = picks == mode if len(self.roots) > 1 else slice(None)
            drawn[:, own] = _solve(root, offsets[own])
            for unused in np.flatnonzero(~root.any(axis=1)):
                drawn[unused, own] = rng.standard_normal(drawn[unused, own].shape)
        edges = np.cumsum(self.weights)
        within = (edges[picks] - self.weights[picks] * rng.uniform(1e-6, 1, count)) / edges[-1]
        return np.vstack([drawn, (offsets[:, wide] / self.widths[wide]).T, within[None][:several]])

    def _likely_modes(self, states: np.ndarray, space: Space, rng: "np.random.Generator") -> np.ndarray:
        """A mode for each state, by its posterior. Of those that can give the state, one of lower rank prevails."""
        scores = []
        for centre, weight, root in zip(self.centres, self.weights, self.roots, strict=True):
            offsets, root = space.minus(states.T, centre), root[root.any(axis=1)]
            drawn = _solve(root, offsets)
            fits = np.abs(offsets - drawn.T @ root) <= 1e-9 * (np.abs(space.pooled(centre)) + np.abs(root).sum(axis=0))
            log_volume = np.log(np.abs(np.diagonal(np.linalg.qr(root.T, "r")))).sum() + 1e6 * len(root)
            score = math.log(weight) - log_volume - np.square(drawn).sum(axis=0) / 2 if weight else -np.inf
            scores.append(np.where(fits.all(axis=1), score, -np.inf))
        return np.argmax(scores + rng.gumbel(size=np.shape(scores)), axis=0)


def _solve(root: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The normal numbers, as columns, that give these rows. Each component counts in its own units."""
    scale = np.linalg.norm(root, axis=0)
    scale[scale == 0] = 1
    return np.linalg.lstsq((root / scale).T, (offsets / scale).T)[0]
