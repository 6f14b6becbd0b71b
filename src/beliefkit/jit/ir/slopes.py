"""A Jacobian that serves the belief, and not just the point.

Where a guard, a tie or a cancellation lies within a sliver of a standard deviation of the mean, the exact derivative
of one branch says nothing about the states that the belief covers. Central differences at the belief's scale do.
They also give the slopes that are `searched`: for each output, a bit for each row whose slope a search hides.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from beliefkit.jit.ir.builder import Builder, Variable
from beliefkit.jit.ir.evaluation import Step, Sweep, any_of
from beliefkit.jit.ir.graph import Scalar, Value, width_of
from beliefkit.jit.ir.ops import equal, is_finite, minimum, negate, where
from beliefkit.jit.ir.program import Program

_SLIVER, _THIN = 1e-4, 0.05  # In standard deviations: the distance to a tie, and the width of a guard around one.
_NEAR, _FAR = 0.1, 0.4  # The steps of the differences. A jump shows as a slope that depends on the step.
_OVERFLOWING = {"exp", "expm1", "sinh", "cosh", "pow", "log"}  # These can be infinite for ordinary numbers.
Function = Callable[[list[Scalar]], list[Scalar]]  # Gives the outputs at another state.


class _Hazards:
    """Quantities, with their tangents, at whose zeros the derivative may mislead.

    Attributes:
        comparisons: The differences that choose between branches.
        poles: Divisors, and what goes into a root or an absolute value, which has no slope at 0 and so hides a guard.
        matter: Whether there is a comparison or a divisor among them.
    """

    def __init__(self, steps: Iterable[Step]) -> None:
        self.comparisons: list[tuple[Any, dict[int, Any]]] = []
        self.poles: list[tuple[Any, dict[int, Any]]] = []
        self.matter = False
        for (op, places, _), operands, tangents, value, tangent in steps:
            if op in ("lt", "le", "eq", "ne") and places[0] != places[1] and any(tangents):
                (a, b), (of_a, of_b) = operands, tangents
                self.comparisons.append((a - b, {i: of_a.get(i, 0.0) - of_b.get(i, 0.0) for i in of_a | of_b}))
                self.matter = True
            elif op == "hypot" and tangent:
                self.poles.append((value, tangent))
            elif op in ("div", "sqrt", "fabs") and tangents[-1]:
                self.poles.append((operands[-1], tangents[-1]))
                self.matter |= op == "div"

    def nearness(self, scale: Sequence[Any]) -> list[Any]:
        """The arguments of `_misleads`."""

        def gaps(group: list[tuple[Any, dict[int, Any]]]) -> list[tuple[Scalar, Any]]:
            """Each distance from 0, and how far a standard deviation of each component moves it."""
            return [(abs(value), sum(abs(slope) * scale[i] for i, slope in of.items())) for value, of in group]

        comparisons, poles = gaps(self.comparisons), gaps(self.poles)
        tied, guarded = (any_of([gap < share * reach for gap, reach in comparisons]) for share in (_SLIVER, _THIN))
        at_pole, by_pole = (any_of([gap <= share * reach for gap, reach in poles]) for share in (_SLIVER, _THIN))
        return [tied | at_pole, guarded, by_pole]


def _misleads(at_zero: Any, guarded: Any, by_pole: Any) -> Any:
    return at_zero | guarded & by_pole


def _scale(x: Sequence[Any], spread: Sequence[Any]) -> list[Any]:
    """A vague belief is not taken at its word, since a function need not mean anything that far away."""
    return [minimum(deviation, 1.0 + abs(component)) for component, deviation in zip(x, spread, strict=True)]


def point_spread(x: np.ndarray) -> np.ndarray:
    """What stands for the spread of a single state: small in any units, and well above rounding."""
    return np.where(x == 0, 1e-3, 1e-3 * np.minimum(np.abs(x), 1) + 1e-6 * np.abs(x))


def jacobian(
    k: Builder,
    swept: Sweep,
    function: Function,
    x: Sequence[Any],
    spread: Callable[[], Sequence[Any]],
    searched: Sequence[int],
) -> np.ndarray:
    """A row for each component of `x`, from a sweep with their tangents."""
    slopes, hazards = swept.jacobian(len(x)), _Hazards(swept.steps())
    if hazards.matter or any(searched):
        scale = _scale(x, spread())
        _mend(k, slopes, _misleads(*hazards.nearness(scale)), function, x, scale, searched)
    return slopes


def is_lost(program: Program, slopes: Iterable[Scalar]) -> Any:
    """Whether a slope is not finite, as when a function saturates after an overflow and its slope is 0 × ∞."""
    return _may_overflow(program) and negate(is_finite(sum(slope for slope in slopes if type(slope) is Value)))


def _may_overflow(program: Program) -> bool:
    return any(op in _OVERFLOWING or (op == "loop" and _may_overflow(place)) for op, _, place in program.instructions)


class Watch:
    """For one row of a Jacobian, gathers the hazards of a program that is written as loops."""

    def __init__(self, k: Builder, component: Scalar, deviation: Scalar) -> None:
        self.k, self.x, self.scale, self.matter = k, [component], _scale([component], [deviation]), False
        self.nearness = [Variable(k, False) for _ in range(3)]

    def __call__(self, steps: Iterable[Step]) -> None:
        hazards = _Hazards(steps)
        self.matter |= hazards.matter
        for variable, near in zip(self.nearness, hazards.nearness(self.scale), strict=True):
            if near is not False:
                variable.value = variable.value | near

    def mended(self, row: Sequence[Scalar], function: Function, searched: Sequence[int]) -> list[Scalar]:
        slopes = np.array([row], object)
        if self.matter or any(searched):
            misleads = _misleads(*(near.value for near in self.nearness))
            _mend(self.k, slopes, misleads, function, self.x, self.scale, searched)
        return list(slopes[0])


def _mend(
    k: Builder, slopes: np.ndarray, misleads: Any, function: Function, x: Any, scale: Any, searched: Sequence[int]
) -> None:
    hidden = {(i, j) for j, mask in enumerate(searched) if mask for i in range(len(x)) if mask >> i & 1}
    exact: Any = {index: slope for index, slope in np.ndenumerate(slopes) if type(slope) is Value or index in hidden}
    held = {index: Variable(k, slope, width_of(*x, *scale)) for index, slope in exact.items()}
    with k.when(bool(hidden) or misleads):
        for index, slope in _differenced(k, function, x, scale, exact, hidden, misleads).items():
            held[index].value = slope
    for index, variable in held.items():
        slopes[index] = variable.value


def _differenced(
    k: Builder,
    function: Function,
    x: Sequence[Any],
    scale: Sequence[Any],
    exact: Mapping[tuple[int, int], Scalar],
    hidden: set[tuple[int, int]],
    misleads: Any,
) -> dict[tuple[int, int], Scalar]:
    """Central differences for what is `hidden`, or where the two steps agree on quite another slope than `exact`."""
    outputs, lanes = sorted({j for _, j in exact}), width_of(*x, *scale, *exact.values())
    samples = k.stack(4 * len(x) * len(outputs) * lanes)
    for turn in k.range(0, 4 * len(x)):
        step = where(equal(turn & 2, 0), _NEAR, _FAR) * where(equal(turn & 1, 0), 1.0, -1.0)
        results = function([x[i] + where(equal(turn >> 2, i), step, 0.0) * scale[i] for i in range(len(x))])
        for place, j in enumerate(outputs):
            samples.store((turn * len(outputs) + place) * lanes, results[j], lanes)

    def slope(i: int, j: int) -> Scalar:
        at = [samples.load(((4 * i + turn) * len(outputs) + outputs.index(j)) * lanes, lanes) for turn in range(4)]
        near, far = (at[0] - at[1]) / (2 * _NEAR * scale[i]), (at[2] - at[3]) / (2 * _FAR * scale[i])
        above_rounding = _NEAR * scale[i] > 1e-9 * abs(x[i])
        steady = (abs(far - near) <= 0.5 * abs(near)) & is_finite(near) & above_rounding
        if (i, j) in hidden:
            return where(steady, near, where(is_finite(far) & above_rounding, far, exact[i, j]))
        return where(misleads & steady & negate(abs(exact[i, j] - near) <= 0.1 * abs(near)), near, exact[i, j])

    return {index: slope(*index) for index in exact}
