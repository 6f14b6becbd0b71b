"""What process noise would otherwise absorb: light debris, a station that is off, and errors that wander."""

from contextlib import suppress
from copy import copy

import numpy as np
from scipy.optimize import minimize

from beliefkit.errors import ModelError
from beliefkit.space.orbit.arc import Arc, Setting
from beliefkit.space.orbit.problems import gross_faults
from beliefkit.space.orbit.propagator import SIZE
from beliefkit.space.orbit.smoothing import Solution, densities, settle
from beliefkit.space.orbit.tracking import MOST_BIASES, Bias

_CLEAR_GAIN = 12.0  # In log-likelihood, so that chance finds a fault in about one fit of 10,000.
_SIZES = 10.0 ** np.arange(0, 5.1, 0.5)  # The priors that are tried, in a fault's own units.
_WANDERS = (-1, 4), (0, 5)  # The logarithms of a wandering error's size, likewise, and of the seconds that it lasts.
_LIGHT_DEBRIS = 5.0  # Cr A / m in m^2/kg, as of a piece of insulation.
_HEAVY = 0.04  # A Cd A / m that is known to be smaller rules that out.
_MOST_FAULTS = 12


def mended(solution: Solution) -> Solution:
    """The solution with each further error estimated that the readings clearly show."""
    setting = solution.next_setting()
    if solution.density > _least_density(solution) and setting.sizes[0] > _HEAVY:
        solution = _if_better(solution, setting._replace(sizes=np.maximum(setting.sizes, [0, _LIGHT_DEBRIS])), 0)
    for _ in range(_MOST_FAULTS):
        faults = [] if gross_faults(solution) else _likeliest_faults(solution)
        if not faults or (better := _with_biases(solution, faults)) is solution:
            break
        solution = better
    if solution.density > _least_density(solution) and (wander := _likeliest_wander(solution)):
        solution = _with_biases(solution, wander)
    return solution


def _least_density(solution: Solution) -> float:
    return densities(solution.arc)[0]


def _with_biases(solution: Solution, more: list[Bias]) -> Solution:
    setting = solution.next_setting()
    kept = [old for old in setting.biases if all(old.names != new.names for new in more)]
    return _if_better(solution, setting._replace(biases=kept + more), _CLEAR_GAIN / 2)


def _if_better(solution: Solution, setting: Setting, gain: float) -> Solution:
    """The solution with another `setting` if that adds this `gain` to its score, or else as it is.

    As in an F test, the gain is measured against the misfit that is left.
    """
    arc = solution.arc
    with suppress(ModelError):
        other = settle(Arc(arc.problem, arc.steps, solution.elements, setting, arc.world))
        misfit = other.run.steps.nis[other.used].sum() / arc.counts[other.used].sum()
        if other.score > solution.score + gain * max(misfit, 1):
            return other
    return solution


def _likeliest_wander(solution: Solution) -> list[Bias]:
    """The wandering error, of one kind at every station, that best takes the place of the process noise."""
    arc, known = copy(solution.arc), solution.arc.setting.biases
    faults = [
        fault._replace(names=tuple(f"wandering {name}" for name in fault.names))
        for fault in arc.problem.tracking.faults()
        if fault.cause != "place"
    ]

    def biases(logs: np.ndarray, group: list[Bias]) -> list[Bias]:
        return [fault._replace(std=fault.std * 10 ** logs[0], lasts=10 ** logs[1]) for fault in group]

    def cost(logs: np.ndarray, group: list[Bias]) -> float:
        arc.set_biases([*known, *biases(logs, group)])
        return -arc.run(_least_density(solution), solution.used, smooth=False).log_likelihood

    least, found = -solution.run.log_likelihood, []
    for cause in dict.fromkeys(fault.cause for fault in faults):
        group = [fault for fault in faults if fault.cause == cause]
        if sum(len(bias.names) for bias in [*known, *group]) <= MOST_BIASES:
            options = {"initial_simplex": [[1, 3], [2, 3], [1, 4]], "xatol": 0.1, "fatol": 0.3}
            best = minimize(cost, [1, 3], (group,), "Nelder-Mead", bounds=_WANDERS, options=options)
            if best.fun < least:
                least, found = best.fun, biases(best.x, group)
    return found


def _likeliest_faults(solution: Solution) -> list[Bias]:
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
    steps = zip(arc.motion["transition"], arc.decay, design, gains, columns, strict=True)
    for transition, decay, slope, gain, innovation in steps:
        estimate *= decay[:, None]
        estimate[:SIZE] = transition @ estimate[:SIZE]
        innovation -= slope @ estimate
        estimate += gain @ innovation
    weighted = (columns - design @ gains @ columns).reshape(-1, columns.shape[-1])  # S^-1 = I - H K.
    return weighted.T @ columns.reshape(weighted.shape), weighted.T @ run.steps.innovation.ravel()
