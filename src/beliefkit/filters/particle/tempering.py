"""Applying a sharp reading in stages, so that the cloud does not collapse onto a few particles.

Each stage takes the largest power of the likelihood that keeps half the effective sample size, resamples, and moves
the copies apart (Del Moral, Doucet and Jasra, 2006).
"""

import math
from typing import NamedTuple

import numpy as np

from beliefkit.filters.particle.moves import Chains
from beliefkit.filters.particle.resampling import at_points
from beliefkit.filters.particle.window import Window

_MOST_STAGES = 60


class Tempered(NamedTuple):
    """`strain` is how far the reading pulled the paths from what was known before it, as a squared distance.

    It is infinite if the reading was out of their reach.
    """

    chains: Chains
    log_likelihood: float
    stages: int
    strain: float


def weigh(logs: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Normalized weights, the logarithm of their sum, and the effective sample size."""
    top = logs.max()
    weights = np.exp(logs - top)
    total = weights.sum()
    return weights / total, top + math.log(total), total**2 / (weights @ weights)


def _power(logs: np.ndarray, scores: np.ndarray, most: float, enough: float) -> float:
    """The largest power, up to `most`, that leaves half the effective sample size, or `enough`."""
    possible = (scores > -math.inf) & (logs > -math.inf)
    logs, scores = logs[possible], scores[possible]
    wanted = min(weigh(logs)[2] / 2, enough)
    if weigh(logs + most * scores)[2] >= wanted:
        return most
    low, high = min(most, 0.1 / np.ptp(scores)), most
    while high > 1.2 * low:
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (middle, high) if weigh(logs + middle * scores)[2] >= wanted else (low, middle)
    return low


def pick(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling."""
    return at_points(weights, (np.arange(count) + rng.random()) / count)


def temper(
    window: Window,
    states: np.ndarray,
    logs: np.ndarray,
    scores: np.ndarray,
    typical: np.ndarray,
    reach: float,
    rng: np.random.Generator,
) -> Tempered | None:
    """`logs` are the weights before the reading, and `typical` some particles chosen by them. None if nothing can move.

    Staging stops once the strain passes `reach`.
    """
    count = window.room(len(logs))
    power = _power(logs, scores, 1.0, count / 2)
    weights, log_likelihood, _ = weigh(logs + power * scores)
    items = np.append(pick(weights, count, rng), typical)
    chains = Chains(window, items, states[:, items], scores[items], count, rng)
    if not chains.can_move:
        return None
    before, equal = chains.energy()[count:].mean(), np.full(count, -math.log(count))
    chains.keep(np.arange(count))
    for stages in range(1, _MOST_STAGES + 1):
        chains.mix(power)
        # The energy of a long window is noisy, but no reading strains by more than twice the information that it gave.
        information = power * chains.now.mean() - log_likelihood
        strain = max(0.0, float(min(chains.energy().mean() - before, 2 * information + chains.space.dof)))
        if power == 1:
            return Tempered(chains, float(log_likelihood), stages, strain)
        stranded = strain > reach or stages == _MOST_STAGES
        more = 1 - power if stranded else _power(equal, chains.now, 1 - power, count)
        weights, log_total, _ = weigh(equal + more * chains.now)
        log_likelihood, power = log_likelihood + log_total, 1.0 if more == 1 - power else power + more
        if stranded:
            break
        chains.keep(pick(weights, count, rng))
    return Tempered(chains, float(log_likelihood), stages, math.inf)
