"""Finding the results of a search, such as bisection: they follow the state, but only through comparisons.

Forward mode gives such a result no slope, or only that of its bracket.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from beliefkit.jit.ir.program import Program

_FEWEST_STEPS = 6  # Fewer choices in a row give a staircase too coarse to have a slope.


class _Flow(NamedTuple):
    """How the state reaches a value. A mask has a bit for each component.

    Attributes:
        smooth, reached, hidden: The masks of what reaches it by arithmetic, in any way, and by steps of a search.
        steps: The longest chain of steps in which each compares what the last one chose.
    """

    smooth: int = 0
    reached: int = 0
    hidden: int = 0
    steps: int = 0


def _joined(flows: Sequence[_Flow]) -> _Flow:
    smooth = reached = hidden = steps = 0
    for flow in flows:
        smooth, reached, hidden = smooth | flow.smooth, reached | flow.reached, hidden | flow.hidden
        steps = max(steps, flow.steps)
    return _Flow(smooth, reached, hidden, steps)


def _narrowing(program: Program) -> set[int]:
    """The conditions that move one end of a bracket or the other to a point that is made of both."""
    instructions = program.instructions

    def sources(index: int, depth: int = 3) -> set[int]:
        operands = instructions[index].operands if depth else ()
        return {index}.union(*(sources(operand, depth - 1) for operand in operands))

    selects = [operands for op, operands, _ in instructions if op == "select"]
    kept = {(condition, point): end for condition, point, end in selects}
    return {
        condition
        for condition, end, point in selects
        if (other := kept.get((condition, point), end)) != end and {end, other} <= sources(point)
    }


def _flows(program: Program, inputs: Sequence[_Flow]) -> list[_Flow]:
    """Those of the outputs."""
    flows: list[Any] = []
    narrowing = _narrowing(program)
    for op, operands, place in program.instructions:
        given = [flows[i] for i in operands]
        if op == "input":
            flows.append(inputs[place] if place < len(inputs) else _Flow())
        elif op == "loop":
            for _ in range(_FEWEST_STEPS):
                given[: len(place.outputs)] = _flows(place, given)
            flows.append(given)
        elif op == "result":
            flows.append(given[0][place] if type(given[0]) is list else given[0])
        elif op == "lookup":  # A search for a place in a table only picks a piece of a function.
            flows.append(_Flow(reached=given[0].reached))
        elif op == "select":
            condition, flow = given[0], _joined(given[1:])
            hidden = condition.reached if operands[0] in narrowing else condition.smooth & ~flow.smooth
            if hidden:
                flow = _joined([flow, _Flow(hidden=hidden, steps=condition.steps + 1)])
            flows.append(flow._replace(reached=flow.reached | condition.reached))
        else:
            flows.append(_joined(given))
    return [flows[output] for output in program.outputs]


@lru_cache(maxsize=64)
def searched(program: Program, count: int) -> tuple[int, ...]:
    """For each output, a bit for each of the first `count` inputs that reaches it through a search."""
    flows = _flows(program, [_Flow(1 << i, 1 << i) for i in range(count)])
    return tuple(flow.hidden if flow.steps >= _FEWEST_STEPS else 0 for flow in flows)
