"""Metropolis moves on the random numbers that made each particle.

The target is their standard normal prior times the likelihood of the window's readings, found by replaying the model.
So a move leaves the posterior as it is, and gives only states that the start and the motion can reach.
"""

import math

import numpy as np

from beliefkit.filters.particle import proposals
from beliefkit.filters.particle.depletion import effective_count, shares, whitener, whitener_of
from beliefkit.filters.particle.proposals import PARTICLES_A_DIRECTION, Position
from beliefkit.filters.particle.replay import BOX, CHOICE, PICK, Paths, Replay, to_uniform
from beliefkit.filters.particle.window import Window, agree

_SWEEPS = 12
_MIXED = 0.7  # One less the correlation with where they began, at which particles have moved enough.
_RENEWED = 0.85  # Half of that will do once this share has taken an independent draw, and only the anchors are left.
_GROWN = 2.5  # Particles that have moved this much further than they lay apart were too close together.
_NUDGE, _MOST_NUDGES = 1e-4, 256


def _subspace(replay: Replay, path: Paths, white: np.ndarray, count: int) -> tuple[np.ndarray, int]:
    """Orthonormal rows: directions in which one path's draws move its end, how many those are, and then its start."""
    space, columns, smooth = replay.model.space, replay.columns(_MOST_NUDGES), replay.kinds < PICK
    nudged = path.take(np.zeros(columns.max(initial=-1) + 2, int))
    nudged.draws[smooth, columns[smooth] + 1] += _NUDGE
    ends = replay.ends(nudged).T
    slopes = np.nan_to_num(space.minus(ends[1:], ends[0]), posinf=0, neginf=0)
    slopes[np.abs(slopes) <= 1e-15 * np.abs(space.pooled(ends[0]))] = 0
    jacobian = slopes[columns].T * smooth / (_NUDGE * np.bincount(columns)[columns])
    latest = _latest(white @ jacobian) if 2 * PARTICLES_A_DIRECTION * len(white) < count else []
    directions = _orthonormal(np.vstack([*latest, jacobian]))
    starts = sum(replay.start.counts[:2]) if replay.start else 0
    if PARTICLES_A_DIRECTION * (len(directions) + starts) > count:
        return directions, len(directions)
    return _orthonormal(np.vstack([directions, np.eye(starts, len(columns))])), len(directions)


def _latest(jacobian: np.ndarray) -> list[np.ndarray]:
    """Rows that move directions of a white state by as few of the last draws as can spread them.

    Where one direction needs a long window, the others can then move without disturbing its earlier readings.
    """
    found, length = list[np.ndarray](), len(jacobian)
    while len(jacobian) > 1 and 2 * length < jacobian.shape[1]:
        variances, axes = np.linalg.eigh(jacobian[:, -length:] @ jacobian[:, -length:].T)
        covered, jacobian = axes.T[variances > 1] @ jacobian, axes.T[variances <= 1] @ jacobian
        covered[:, :-length] = 0
        found, length = [*found, covered], 2 * length
    return found


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    """By Gram and Schmidt, leaving out each row that those before it span."""
    basis, count = np.empty(rows.shape), 0
    for row in rows:
        length = math.sqrt(row @ row)
        for _ in range(2):
            row = row - (basis[:count] @ row) @ basis[:count]
        if (left := math.sqrt(row @ row)) > 1e-6 * length:
            basis[count], count = row / left, count + 1
    return basis[:count]


class Chains:
    """A Markov chain for each of some particles of a cloud. Arrays have a column for each.

    Args:
        items, states: The particles' places in the cloud, and their states.
        scores: Their log-likelihoods for the last reading, if that is being tempered.
        count: How many of them, from the first, will be moved.

    Attributes:
        past, now: The log-likelihood of the window's readings, and apart from that the tempered one's.
        ancestors: The particle of the cloud that each came from.
    """

    def __init__(
        self,
        window: Window,
        items: np.ndarray,
        states: np.ndarray,
        scores: np.ndarray | None,
        count: int,
        rng: np.random.Generator,
    ) -> None:
        self.window, self.replay, self.rng, self.ancestors = window, window.replay, rng, items
        self.space, self._apart, kinds = self.replay.model.space, scores is not None, self.replay.kinds
        paths = self.replay.paths_of(items, rng)
        ends, past, now = self.replay.weighed(paths, self._apart)
        # A particle whose path cannot be replayed stays where it is.
        same = agree(ends, states, self.space) & np.isfinite(past + now) & (not window.is_opaque)
        self._free = np.isfinite(ends).all(axis=0) if window.is_opaque else same
        self.states, self.past = np.where(same, ends, states), np.where(same, past, 0.0)
        self.now = np.where(same, now, 0.0 if scores is None else scores)
        if not same.all():  # Its numbers may be anything.
            np.clip(np.nan_to_num(paths.draws, copy=False), -1e6, 1e6, out=paths.draws)

        if window.is_opaque:
            basis = np.eye(len(kinds))[kinds < PICK]
            axes = len(basis)
        else:
            typical = np.argmax(np.where(same, self.now, -np.inf)[:count]) if self._apart else np.argmax(same)
            white = whitener_of(self.states.T, self.space)
            basis, axes = _subspace(self.replay, paths.take(np.array([typical])), white, count)
        self._basis, self._paths = basis, paths
        inside = basis @ paths.draws
        self._position = Position(inside, paths.draws - basis.T @ inside, paths.keys)
        self._proposals = proposals.for_subspace(
            basis, axes, kinds < PICK, kinds != CHOICE, len(paths.keys), window.is_opaque
        )
        self._turn = 0

    @property
    def can_move(self) -> bool:
        return bool(self._proposals)

    @property
    def paths(self) -> Paths:
        return self._paths_at(self._position)

    def _paths_at(self, position: Position) -> Paths:
        draws = self._basis.T @ position.inside
        draws += position.outside
        return self._paths._replace(draws=draws, keys=position.keys)

    def keep(self, chosen: np.ndarray) -> None:
        """Resample."""
        self._paths = self._paths._replace(anchors=self._paths.anchors[:, chosen], origins=self._paths.origins[chosen])
        self._position = Position(*(np.take(part, chosen, axis=1) for part in self._position))
        self.states, self.past, self.now = np.take(self.states, chosen, axis=1), self.past[chosen], self.now[chosen]
        self._free, self.ancestors = self._free[chosen], self.ancestors[chosen]

    def energy(self) -> np.ndarray:
        """-2 log(prior × past likelihood), but for a constant. Every place in a box is as likely as any other."""
        box, (inside, outside, _) = self.replay.kinds == BOX, self._position
        along = self._basis[:, box]
        inside = inside - along @ (outside[box] + along.T @ inside)
        return np.einsum("ij,ij->j", inside, inside) - 2 * self.past

    def founders(self) -> float:
        """The effective number of given particles that the chains rest on, where their own noise cannot make up."""
        start = self.replay.start
        if start is not None and start.is_cloud:
            origins = start.picks(to_uniform(self._position.outside[sum(start.counts) - 1, None]))
        elif start is None and self.window.uncovered:
            origins = self._paths.origins
        else:
            return math.inf
        return effective_count(origins)

    def mix(self, power: float, directions: np.ndarray | None = None) -> None:
        """Move under the last reading's likelihood to this power, until the chains have forgotten where they were.

        If only some `directions` matter, they are given as rows.
        """
        (mean, deviations), count = self.space.centred(self.states.T), len(self.past)
        mean = self.space.pooled(mean)
        white, began, stale = whitener(deviations.T, mean), self.states, np.ones(count, bool)
        if directions is not None and len(directions) < len(white):
            white = whitener(directions @ deviations.T, directions @ mean) @ directions
        regressors = np.empty((0, count))
        if self.replay.start is None and 6 * self.space.size < count:
            centre, anchors = self.space.centred(self._paths.anchors.T)
            regressors = whitener(anchors.T, self.space.pooled(centre), points_a_direction=6) @ anchors.T
        for sweep in range(_SWEEPS):
            proposal, before = self._next_proposal(sweep), self.states
            taken = self._sweep(*proposal(self._position, regressors, self.rng), power)
            if proposal.is_independent:
                stale &= ~taken
            proposal.gain = float(np.square(white @ self.space.minus(self.states.T, before.T).T).sum())
            proposal.tune(taken.mean())
            moved, _ = shares(white @ self.space.minus(self.states.T, began.T).T)
            enough = _MIXED / 2 if stale.mean() < 1 - _RENEWED else _MIXED
            is_growing = sweep < _SWEEPS // 2 and moved.max(initial=0) > _GROWN
            if len(moved) and moved[min(self.window.uncovered, len(moved) - 1)] > enough and not is_growing:
                break

    def _next_proposal(self, sweep: int) -> proposals.Proposal:
        """The one that last moved the states furthest. After three sweeps, every other is for the rest in turn."""
        best = max(self._proposals, key=lambda proposal: proposal.gain)
        others = [proposal for proposal in self._proposals if proposal is not best]
        if sweep < 3 or sweep % 2 == 0 or not others:
            return best
        self._turn += 1
        return others[-self._turn % len(others)]

    def _sweep(self, proposed: Position, log_ratio: np.ndarray | float, power: float) -> np.ndarray:
        """One step of every chain, given the logarithm of the ratio of priors and proposals. Gives which took it."""
        states, past, now = self.replay.weighed(self._paths_at(proposed), self._apart)
        with np.errstate(invalid="ignore"):
            log_ratio = log_ratio + past - self.past + power * (now - self.now)
        taken = (log_ratio > -self.rng.standard_exponential(len(past))) & (log_ratio < np.inf) & self._free
        taken &= np.isfinite(states).all(axis=0)
        self.states = np.where(taken, states, self.states)
        self.past, self.now = np.where(taken, past, self.past), np.where(taken, now, self.now)
        pairs = zip(proposed, self._position, strict=True)
        self._position = Position(*(old if new is old else np.where(taken, new, old) for new, old in pairs))
        return taken
