"""Finding stations whose place, clock or readings are off, which process noise would otherwise absorb."""

from contextlib import suppress

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.space.orbit.arc import Arc
from beliefkit.space.orbit.propagator import SIZE
from beliefkit.space.orbit.smoothing import Solution, densities, settle
from beliefkit.space.orbit.tracking import MOST_BIASES, Bias

_CLEAR_GAIN = 12.0  # In log-likelihood, so that chance finds a fault in about one fit of 10,000.
_SIZES = 10.0 ** np.arange(0, 5.1, 0.5)  # The priors that are tried, in a fault's own units.


def with_biases(solution: Solution, more: list[Bias]) -> Solution:
    """The solution with `more` biases estimated, or as it is if that explains the readings no better."""
    arc, setting = solution.arc, solution.next_setting()
    biases = [*(old for old in setting.biases if all(old.names != new.names for new in more)), *more]
    with suppress(ModelError):
        other = settle(Arc(arc.problem, arc.steps, solution.elements, setting._replace(biases=biases), arc.world))
        if other.score > solution.score + _CLEAR_GAIN / 2:
            return other
    return solution


def likeliest_faults(solution: Solution) -> list[Bias]:
    """The faults, with priors of their size, that explain the readings clearly better than `solution` does.

    They are one station's, or one of the same kind at every station, and are tried with each lesser process noise too.
    """
    arc, best, found = solution.arc, solution.score + _CLEAR_GAIN, []
    taken = {bias.names for bias in arc.setting.biases if not arc.problem.tracking.expects(bias)}
    if not (faults := [fault for fault in arc.problem.tracking.faults() if fault.names not in taken]):
        return []
    groups = [[fault] for fault in faults]
    groups += [[fault for fault in faults if fault.cause == cause] for cause in dict.fromkeys(f.cause for f in faults)]
    columns = np.concatenate([arc.columns(fault) for fault in faults], axis=-1)
    names = [name for fault in faults for name in fault.names]
    for density in (each for each in densities(arc) if each <= solution.density):
        trial = Solution(arc, density, solution.used, arc.run(density, solution.used))
        information, evidence = _normal_equations(trial, columns)
        for group in groups:
            part = [names.index(name) for fault in group for name in fault.names]
            strengths, axes = np.linalg.eigh(information[np.ix_(part, part)])
            variances = (group[0].std * _SIZES[:, None]) ** 2
            narrowing = 1 + variances * strengths.clip(0)
            gains = np.sum((evidence[part] @ axes) ** 2 * variances / narrowing - np.log(narrowing), axis=1) / 2
            if (score := trial.score + gains.max()) > best and len(part) + len(arc.start.mean) <= SIZE + MOST_BIASES:
                best, found = score, [fault._replace(std=fault.std * _SIZES[gains.argmax()]) for fault in group]
    return found


def _normal_equations(solution: Solution, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """X' S^-1 X and X' S^-1 y for further regressors X, by passing them through the filter's gains (de Jong, 1991)."""
    arc, used = solution.arc, solution.used[:, None, None]
    run, design, columns = arc.run(solution.density, solution.used, smooth=False), arc.design * used, columns * used
    gains, estimate = run.steps.gain, np.zeros((design.shape[-1], columns.shape[-1]))
    for transition, slope, gain, innovation in zip(arc.motion["transition"], design, gains, columns, strict=True):
        estimate[:SIZE] = transition @ estimate[:SIZE]
        innovation -= slope @ estimate
        estimate += gain @ innovation
    weighted = (columns - design @ gains @ columns).reshape(-1, columns.shape[-1])  # S^-1 = I - H K.
    return weighted.T @ columns.reshape(weighted.shape), weighted.T @ run.steps.innovation.ravel()
