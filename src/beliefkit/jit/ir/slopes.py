"""A Jacobian that serves the belief, and not just the point.

Where a guard, a tie or a cancellation lies within a sliver of a standard deviation of the mean, the exact derivative
of one branch says nothing about the states that the belief covers. Central differences at the belief's scale do.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from beliefkit.jit.ir.builder import Builder, Variable
from beliefkit.jit.ir.evaluation import Sweep, any_of
from beliefkit.jit.ir.graph import Scalar, Value, width_of
from beliefkit.jit.ir.ops import equal, is_finite, minimum, negate, where

_SLIVER, _THIN = 1e-4, 0.05  # In standard deviations: the distance to a tie, and the width of a guard around one.
_NEAR, _FAR = 0.1, 0.4  # The steps of the differences. A jump shows as a slope that depends on the step.


class _Hazards(NamedTuple):
    """Quantities, with their tangents, at whose zeros the derivative may mislead.

    Attributes:
        comparisons: The differences that choose between branches.
        poles: Divisors, and what goes into a root or an absolute value, which has no slope at 0 and so hides a guard.
    """

    comparisons: list[tuple[Any, dict[int, Any]]]
    poles: list[tuple[Any, dict[int, Any]]]

    @classmethod
    def of(cls, swept: Sweep) -> "_Hazards | None":
        instructions, values, tangents = swept.program.instructions, swept.values, swept.tangents
        found, divides = cls([], []), False
        for index in sorted(swept.program.needed_by(swept.program.outputs)):
            op, operands, _ = instructions[index]
            if op in ("lt", "le", "eq", "ne") and operands[0] != operands[1]:
                (a, b), (of_a, of_b) = ([column[i] for i in operands] for column in (values, tangents))
                if of_a or of_b:
                    found.comparisons.append((a - b, {i: of_a.get(i, 0.0) - of_b.get(i, 0.0) for i in of_a | of_b}))
            elif op == "hypot" and tangents[index]:
                found.poles.append((values[index], tangents[index]))
            elif op in ("div", "sqrt", "fabs") and tangents[operands[-1]]:
                found.poles.append((values[operands[-1]], tangents[operands[-1]]))
                divides |= op == "div"
        return found if found.comparisons or divides else None

    def are_near(self, scale: Sequence[Any]) -> Any:
        def gaps(group: list[tuple[Any, dict[int, Any]]]) -> list[tuple[Scalar, Any]]:
            """Each distance from 0, and how far a standard deviation of each component moves it."""
            return [(abs(value), sum(abs(slope) * scale[i] for i, slope in of.items())) for value, of in group]

        comparisons, poles = gaps(self.comparisons), gaps(self.poles)
        tied, guarded = (any_of([gap < share * reach for gap, reach in comparisons]) for share in (_SLIVER, _THIN))
        at_pole, by_pole = (any_of([gap <= share * reach for gap, reach in poles]) for share in (_SLIVER, _THIN))
        return tied | at_pole | guarded & by_pole


def jacobian(
    k: Builder,
    swept: Sweep,
    function: Callable[[list[Scalar]], list[Scalar]],
    x: Sequence[Any],
    spread: Callable[[], Sequence[Any]],
) -> np.ndarray:
    """A row for each component of `x`, from a sweep with their tangents. `function` gives the outputs elsewhere."""
    slopes = swept.jacobian(len(x))
    if hazards := _Hazards.of(swept):
        # A vague belief is not taken at its word, since a function need not mean anything that far away.
        scale = [minimum(deviation, 1.0 + abs(component)) for component, deviation in zip(x, spread(), strict=True)]
        exact: Any = {index: slope for index, slope in np.ndenumerate(slopes) if type(slope) is Value}
        held = {index: Variable(k, slope, width_of(*x, *scale)) for index, slope in exact.items()}
        with k.when(hazards.are_near(scale)):
            for index, slope in _differenced(k, function, x, scale, exact).items():
                held[index].value = slope
        for index, variable in held.items():
            slopes[index] = variable.value
    return slopes


def _differenced(
    k: Builder,
    function: Callable[[list[Scalar]], list[Scalar]],
    x: Sequence[Any],
    scale: Sequence[Any],
    exact: Mapping[tuple[int, int], Scalar],
) -> dict[tuple[int, int], Scalar]:
    """Central differences wherever the two steps agree on quite another slope, and `exact` elsewhere."""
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
        return where(steady & negate(abs(exact[i, j] - near) <= 0.1 * abs(near)), near, exact[i, j])

    return {index: slope(*index) for index in exact}
