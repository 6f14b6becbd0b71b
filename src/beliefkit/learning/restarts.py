"""Multi-start search from a degenerate optimum.

With a variance at 0, the parameters that act only through it are not identified, and nor are the transitions between
two states that are alike. The gradient may point uphill for some values of those parameters and not for others (Davies,
1977). So the search starts again from several of their values, with the variance lifted off 0.
"""

import numpy as np

from beliefkit.learning.bhhh import NO_GAIN, Objective, Optimum, Point, ascend, first_increments, maximise, scores_at

_RESTARTS, _MAX_ROUNDS = 8, 4
_WEAK = 0.7  # A logarithm with this standard error is uncertain by a factor of 2, so its limit is plausible.
_LIFT = 5.0  # The change in log-likelihood, about three standard errors, at which a lifted variance matters.


def maximise_with_restarts(objective: Objective, here: Point, logits: np.ndarray) -> Optimum:
    """As `maximise`, which is all that a regular optimum costs. `logits` marks the coordinates with two limits."""
    rng, best = np.random.default_rng(0), maximise(objective, here)
    for _ in range(_MAX_ROUNDS):
        weak = objective.bounded & ~(np.diag(best.cov) < _WEAK**2)
        degenerate = best.at_bound | best.undetermined | weak
        if not degenerate.any():
            break
        # Among variances that are all determined nothing is unidentified, and one start does.
        variances = (objective.bounded & ~logits).all() and not best.undetermined.any()
        count = 1 if variances and np.count_nonzero(degenerate & ~best.at_bound) <= 1 else _RESTARTS
        higher = _higher_point(objective, best.point, degenerate, logits, count, rng)
        if higher is None:
            break
        best = maximise(objective, higher)
    return best


def _higher_point(
    objective: Objective, best: Point, degenerate: np.ndarray, logits: np.ndarray, count: int, rng: np.random.Generator
) -> Point | None:
    """The end of the first ascent, from a Latin hypercube of starts, that beats `best`."""
    logs = objective.bounded & ~logits
    strata = rng.permuted(np.tile(np.arange(count), (len(best.z), 1)), axis=1).T
    draws = (strata + rng.uniform(0.25, 0.75, strata.shape)) / count
    for number, draw in enumerate(draws):
        z = np.where(logits, np.log(draw / (1 - draw)), best.z)
        if number % 2:  # Nothing gives the range of an unbounded value, so its own size stands in.
            z = np.where(objective.bounded, z, z * (2 * draw - 1))
        start = objective.at(z)
        if start.value == -np.inf:
            start = best
        for axis in np.flatnonzero(degenerate & logs).tolist():
            lifted = objective.plateau_edge(start, axis, 1, _LIFT) or objective.plateau_edge(start, axis, -1, _LIFT)
            start = lifted or start
        start = _jittered(objective, start, rng)
        end = ascend(objective, start, first_increments(objective, start), 5 * NO_GAIN)
        if end.value > best.value + 10 * NO_GAIN:
            return end
    return None


def _jittered(objective: Objective, here: Point, rng: np.random.Generator) -> Point:
    """A random point nearby, which breaks symmetry. The spread is half the standard error from a single reading."""
    information = np.mean(scores_at(objective, here, first_increments(objective, here)) ** 2, axis=1)
    spread = np.where(information > 0, 0.5 / np.sqrt(information), 0)
    move = np.where(objective.bounded, np.minimum(spread, 0.5), spread) * rng.standard_normal(len(spread))
    for _ in range(10):
        if (there := objective.at(here.z + move)).value > here.value - len(here.terms):
            return there
        move /= 4
    return here
