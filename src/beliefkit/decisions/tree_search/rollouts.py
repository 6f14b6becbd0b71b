"""What leaves of the tree are worth: one kernel plays several of them forwards, each in a SIMD lane."""

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from beliefkit.jit.ir.builder import Buffer, Builder
from beliefkit.jit.ir.graph import INT
from beliefkit.jit.ir.ops import apply, as_number, equal, is_finite, maximum, minimum, where
from beliefkit.jit.ir.random import Draws
from beliefkit.jit.runtime.native import Kernel
from beliefkit.models.compiled.simulator import Scope, Simulator
from beliefkit.models.compiled.terms import Call

RANDOM = -1  # In place of an action that a rollout repeats.
# A leaf is a row: its scenario's seed; the steps at which its rollout starts and stops; the action that this repeats;
# its return; the weight of what follows, 0 once the episode ends; and from X on, its state, its memory and an action.
SEED, STEP, STOP, REPEATED, TOTAL, WEIGHT, X = range(7)
MOVING, SENSING, PROPOSING, PICKING, REMEMBERING, PURPOSES = range(6)  # What a step draws for.


def leaf_size(simulator: Simulator) -> int:
    return X + simulator.places.reward - simulator.places.state + simulator.actions.shape[1]


def rollouts(simulator: Simulator, hooks: Mapping[str, Call], listed: int, rolls: bool, lanes: int) -> Kernel:
    """`f(constants, frame, leaves, count)`. The frame holds the inputs, and from its answer on the `listed` actions.

    Unless it `rolls`, it only asks the `value` hook. A leaf that fails keeps the state and action at which it did.
    """
    n, width, discount = simulator.size, simulator.actions.shape[1], simulator.model.discount
    kept = simulator.places.reward - simulator.places.state
    policy = hooks.get("rollout") or hooks.get("preferred") or hooks.get("draw")

    def choose(scope: Scope, table: Buffer, chance: Any, repeated: Any) -> tuple[list[Any], Any]:
        """An action, and a number that is finite if the hook's were."""
        given = simulator.numbers(policy, scope, listed or width) if policy else []
        if not listed:
            return given, sum(given)
        place = where(repeated < 0, apply("floor", chance * listed), repeated)
        if given:  # In proportion to the weights; with none above 0, all are alike.
            *sums, total = accumulate(maximum(weight, 0.0) for weight in given)
            place = where(total > 0, sum((as_number(each <= chance * total) for each in sums), 0.0), place)
        row = table.at(apply("int", place) * width)
        return [row[i] for i in range(width)], sum(given, 0.0)

    def write(k: Builder) -> None:
        (constants, frame, leaves), count = map(k.memory, k.arguments[:3]), k.arguments[3]
        shared = simulator.scope(k, constants, frame, 0, lanes)
        ops, table = shared.context.ops, frame.at(simulator.places.answer + listed)
        leaf = leaves.at(k.pack([minimum(lane, count - 1) for lane in range(lanes)]) * leaf_size(simulator))
        seed, stop, repeated = Buffer(k, leaf.pointers, INT)[SEED], leaf[STOP], leaf[REPEATED]
        step, weight, total = ops.variable(leaf[STEP]), ops.variable(leaf[WEIGHT]), ops.variable(0.0)
        held = [ops.variable(leaf[X + i]) for i in range(kept)]
        taken = [ops.variable(0.0) for _ in range(width)]

        def at(numbers: list[Any], purpose: int, **inputs: list[Any]) -> Scope:
            context = shared.context.given(memory=numbers[n:], **inputs)
            return Scope(context, frame, ops.array(numbers[:n]), draws(purpose))

        def draws(purpose: int) -> Draws:
            return Draws(seed, apply("int", step.value) * PURPOSES + purpose)

        def keep(variables: list[Any], numbers: list[Any], check: Any = 0.0) -> None:
            """Numbers that are not finite fail the lane instead."""
            sound = is_finite(sum(numbers, check))
            for variable, number in zip(variables, numbers, strict=True):
                variable.value = where(sound, number, variable.value)
            total.value, weight.value = where(sound, total.value, math.nan), where(sound, weight.value, 0.0)

        def advance() -> None:
            before = [each.value for each in held]
            action, check = choose(at(before, PROPOSING), table, draws(PICKING).uniform(), repeated)
            keep(taken, action, check)
            x, reward, ended = simulator.moved(at(before, MOVING, action=action))
            total.value += weight.value * reward
            weight.value = where(equal(ended, 0.0), weight.value * discount, 0.0)
            keep(held[:n], x, reward + ended)
            if "remember" in hooks:
                with k.when(weight.value > 0.0):
                    reading = simulator.sensed(at(x + before[n:], SENSING, action=action))
                    scope = at(x + before[n:], REMEMBERING, action=action, observation=reading)
                    keep(held[n:], simulator.numbers(hooks["remember"], scope, kept - n))
            step.value += 1.0

        if rolls:
            with k.repeat_while(lambda: (step.value < stop) & (weight.value > 0.0)):
                advance()
        if "value" in hooks:
            with k.when(weight.value > 0.0):
                (value,) = simulator.numbers(hooks["value"], at([each.value for each in held], PROPOSING), 1)
                total.value += weight.value * value
        leaf.at(TOTAL).write([each.value for each in (total, weight, *held, *taken)])

    return simulator.kernel(("rollouts", tuple(hooks), listed, rolls, lanes, discount), write)
