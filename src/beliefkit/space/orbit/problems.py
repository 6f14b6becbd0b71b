"""The reasons not to trust a fit."""

import numpy as np
from scipy.special import chdtri

from beliefkit.space.orbit.observations import KINDS
from beliefkit.space.orbit.propagator import SIZE
from beliefkit.space.orbit.smoothing import ESTIMATED_NOISE, Solution
from beliefkit.space.orbit.tracking import unit_of

_FALSE_ALARM = 1e-4
LOOSEST = 0.03  # Past this `looseness`, a Gaussian misstates what is known.
_GROSS = 3.0  # The effect of a station's fault, in standard deviations of its readings, past which it must be mended.
_RUN = 5  # So many outliers together are no accident.
_MOST_OUTLIERS = 0.2


def problems_of(solution: Solution, ambiguous: bool) -> list[str]:
    arc, used, problems = solution.arc, solution.used, gross_faults(solution)
    if not solution.settled:
        problems.append("the fit moves each time it is linearised again, so the readings do not fix one orbit")
    if ambiguous:
        problems.append("another orbit fits about as well, as with another count of revolutions between tracks")
    if arc.problem.prior is None and looseness(solution) > LOOSEST:
        problems.append("the readings cover too little of the orbit to fix it without a prior")
    if arc.world.floor != arc.problem.world.floor:
        problems.append("the orbit that fits comes down between the readings")
    if np.sum(solution.residuals[~arc.is_reading] ** 2) > chdtri(SIZE, _FALSE_ALARM):
        problems.append("the fit lies far outside the prior, which is too narrow or is another satellite's")
    for kind in KINDS:
        rows = used & (arc.kinds == kind)
        nis, count = solution.run.steps.nis[rows].sum(), arc.counts[rows].sum()
        if count and nis > max(2 * count, chdtri(count, _FALSE_ALARM)):
            problems.append(f"the {kind} innovations are {np.sqrt(nis / count):.3g} times what the noise explains")
    rejected, names = ~used[arc.is_reading], arc.problem.tracking.station_names
    if rejected.sum() > max(_RUN - 2, _MOST_OUTLIERS * len(rejected)):
        problems.append(f"{rejected.sum():,} of the {len(rejected):,} readings are outliers, too many to trust")
    elif rejected[-_RUN:].all():
        problems.append("the last readings are all outliers, as after a manoeuvre or if they are of another object")
    for name in dict.fromkeys(names.tolist()):
        if name and rejected[names == name].sum() >= max(_RUN, 0.5 * np.count_nonzero(names == name)):
            problems.append(f"most readings from {name!r} are outliers. Check its place and its clock")
    return problems


def looseness(solution: Solution) -> float:
    """The largest of the errors in eccentricity and the relative error in mean motion."""
    std = solution.run.std[-1]
    return max(std[0] / solution.elements[-1, 0], *std[1:3])


def gross_faults(solution: Solution) -> list[str]:
    """The faults of stations that were found, and that are too large to be left to the fit."""
    arc, found = solution.arc, []
    for bias, values in solution.biases():
        effects = np.matvec(arc.columns(bias)[arc.is_reading], values)[bias.rows]
        if arc.problem.tracking.expects(bias) or np.sum(effects**2) <= _GROSS**2 * len(effects):
            continue
        unit, size = unit_of(bias.names[0])
        if bias.lasts == np.inf:
            sizes = [f"{name} {value / size:+,.5g}" for name, value in zip(bias.names, values[-1], strict=True)]
            found.append(f"a station is off in its {bias.cause}, by: {', '.join(sizes)} ({unit})")
        elif bias.cause not in ESTIMATED_NOISE:
            found.append(
                f"the {bias.cause} errors are about {bias.std / size:.2g} {unit}, far over the noise that was given or "
                f"assumed, and change in about {bias.lasts:,.0f} s"
            )
    return list(dict.fromkeys(found))
