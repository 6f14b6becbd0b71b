"""Metropolis proposals for random numbers that are standard normal a priori, with a column for each chain."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from beliefkit.jit.ir.random import normals

PARTICLES_A_DIRECTION = 12  # With fewer, a fitted covariance is partly noise.
_ACCEPTANCE = 0.25
_FREEDOM = 5  # Of the Student's t that is fitted.


class Position(NamedTuple):
    """The coordinates in the subspace that moves the state; the numbers, less their part in it; and the keys."""

    inside: np.ndarray
    outside: np.ndarray
    keys: np.ndarray


@dataclass(kw_only=True, eq=False)
class Proposal(ABC):
    """`scale` is tuned to the rate of acceptance, up to `widest`. `gain` is how far it last moved the states."""

    widest: ClassVar[float] = 1.0
    scale: float = 1.0
    gain: float = 0.0

    def tune(self, acceptance: float) -> None:
        self.scale = min(self.widest, max(1e-4, self.scale * math.exp(4 * (min(acceptance, 0.6) - _ACCEPTANCE))))

    @property
    def is_independent(self) -> bool:
        """Whether it forgets the position in the subspace."""
        return False

    @abstractmethod
    def __call__(
        self, at: Position, regressors: np.ndarray, rng: np.random.Generator
    ) -> tuple[Position, np.ndarray | float]:
        """A new position, and the logarithm of the ratio of priors and proposals. `regressors` are white anchors."""


def _residuals(inside: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    """What the anchors do not explain."""
    return inside - inside.mean(axis=1, keepdims=True) - (inside @ regressors.T / inside.shape[1]) @ regressors


def _stepped(at: Position, steps: np.ndarray, log_ratio: np.ndarray | float = 0.0) -> tuple[Position, np.ndarray]:
    return at._replace(inside=at.inside + steps), log_ratio - np.einsum("ij,ij->j", steps, at.inside + steps / 2)


class Fitted(Proposal):
    """A Crank-Nicolson step about a Student's t that is fitted to the chains, given their anchors."""

    @property
    def is_independent(self) -> bool:
        return self.scale == 1

    def __call__(self, at: Position, regressors: np.ndarray, rng: np.random.Generator) -> tuple[Position, np.ndarray]:
        (rank, count), residuals = at.inside.shape, _residuals(at.inside, regressors)
        variances, axes = np.linalg.eigh(residuals @ residuals.T / max(1, count - 1 - len(regressors)))
        if max(PARTICLES_A_DIRECTION, rank) * rank > count:
            # What sampling noise can explain (Marchenko and Pastur) is taken to be the prior's.
            width = min(math.sqrt(4 * rank / count), 0.6)
            bulk = (variances > (1 - width) ** 2) & (variances < (1 + width) ** 2 + 1)
            variances[bulk] = 1
            residuals += axes[:, bulk] @ (axes[:, bulk].T @ (at.inside - residuals))
        if (unseen := rank - np.count_nonzero(np.diff(at.inside[0])) // 2) > 0:  # A few distinct chains lie in a plane.
            variances = np.maximum(variances, variances[unseen] if unseen < rank else 1.0)
        spreads = np.sqrt(np.maximum(variances, 1e-16 * max(variances[-1], 1e-14)))
        white, freedom = (axes / spreads).T @ residuals, _FREEDOM + rank
        radius = freedom + np.einsum("ij,ij->j", white, white)
        kicks = np.sqrt(radius / rng.chisquare(freedom + rank, count)) * normals(white.size, rng).reshape(white.shape)
        new = math.sqrt(1 - self.scale**2) * white + self.scale * kicks
        log_ratio = (freedom + rank) / 2 * np.log((freedom + np.einsum("ij,ij->j", new, new)) / radius)
        return _stepped(at, (axes * spreads) @ (new - white), log_ratio)


@dataclass(kw_only=True, eq=False)
class Differential(Proposal):
    """A share of the gap between two other chains (ter Braak, 2006), along one of the first `axes` if there are any."""

    widest = 2.5
    axes: int = 0

    def __call__(self, at: Position, regressors: np.ndarray, rng: np.random.Generator) -> tuple[Position, np.ndarray]:
        (rank, count), residuals = at.inside.shape, _residuals(at.inside, regressors)
        first, second, size, whole, axis = rng.random((5, count))
        gaps = np.take(residuals, (first * count).astype(int), 1) - np.take(residuals, (second * count).astype(int), 1)
        usual = 1.5 if self.axes else 1.7 / math.sqrt(rank)
        gaps *= np.where(whole < 0.15, 1, self.scale * usual * 0.1 ** (size * size))  # A whole gap jumps between modes.
        if self.axes:
            gaps *= np.arange(rank)[:, None] == (axis * self.axes).astype(int)
        return _stepped(at, gaps)


@dataclass(kw_only=True, eq=False)
class Outside(Proposal):
    """A Crank-Nicolson step about the prior (Cotter and others, 2013), in these `rows` and outside the subspace."""

    basis: np.ndarray
    rows: np.ndarray

    def __call__(self, at: Position, regressors: np.ndarray, rng: np.random.Generator) -> tuple[Position, float]:
        kicks = normals(at.outside.size, rng).reshape(at.outside.shape)
        scales = self.scale * 0.1 ** rng.random(at.outside.shape[1]) ** 2
        kicks -= self.basis.T @ (self.basis @ kicks)
        kicks *= scales
        kicks += np.sqrt(1 - scales**2) * at.outside
        kicks[~self.rows] = at.outside[~self.rows]
        return at._replace(outside=kicks), 0.0


@dataclass(kw_only=True, eq=False)
class Afresh(Proposal):
    """New values from the prior for some of the keys and of these `rows`, which have no slope."""

    rows: np.ndarray

    def __call__(self, at: Position, regressors: np.ndarray, rng: np.random.Generator) -> tuple[Position, float]:
        outside, keys, count = at.outside.copy(), at.keys.copy(), at.keys.shape[1]
        rows, columns = np.nonzero(rng.random((len(self.rows), count)) < self.scale)
        outside[self.rows[rows], columns] = rng.standard_normal(len(rows))
        chosen = rng.random(keys.shape) < self.scale
        keys[chosen] = rng.integers(2**64, size=chosen.sum(), dtype=np.uint64)
        return Position(at.inside, outside, keys), 0.0


def for_subspace(
    basis: np.ndarray, axes: int, smooth: np.ndarray, movable: np.ndarray, keys: int, is_opaque: bool
) -> list[Proposal]:
    """Those that can do anything, the most promising first. `smooth` and `movable` mark rows of the numbers."""
    rank, flat, found = len(basis), np.flatnonzero(movable & ~basis.any(axis=0)), list[Proposal]()
    if rank:
        found += [Fitted(), Differential()]
    if axes > 1:
        found.append(Differential(axes=axes))
    if smooth.sum() > rank:
        found.append(Outside(basis=basis, rows=smooth))
    if rough := len(flat) + keys + is_opaque:
        found.append(Afresh(rows=flat, scale=min(1, 4 / rough)))
    return found
