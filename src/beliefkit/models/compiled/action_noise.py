"""A motion whose action is known only up to Gaussian noise, as for odometry or an IMU."""

import math
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.jit.ir.random import Draws
from beliefkit.jit.ir.tape import Slots
from beliefkit.jit.trace.tracer import OBJECTS
from beliefkit.models.compiled.bound import Additive, Linearized, Sampler, colored
from beliefkit.models.compiled.terms import Call, Noise, Signature, StepContext
from beliefkit.models.part import Part
from beliefkit.numerics.factored import Factor, combine, join, mapped, triangularize, variances
from beliefkit.numerics.spaces import Space


def _with_error(function: Callable[..., Any], size: int, names: list[str]) -> Callable[..., Any]:
    """The motion as a function of one vector: the state, and then an error in the action, which has these names."""

    def moved(both: Any, /, **inputs: Any) -> Any:
        x, error = both[:size].copy(), both[size:]
        for name in names:
            if inputs.get(name) is not None:
                inputs[name] = inputs[name] + error.reshape(np.shape(inputs[name]))
        return function(x, **inputs)

    return moved


def _joint_call(call: Call, signature: Signature, count: int) -> Call:
    """The same call, with `count` errors in the action after the state."""
    function, (states, inputs) = call.function.of_state(signature.forms, {}), signature.sample
    names = [name for name, source in call.sources.items() if source == "action"]
    function = function.replaced(_with_error(function.function, signature.size, names))
    sample = np.pad(states, [(0, 0), (0, count)]), inputs
    return Call(function, Signature(Space(signature.size + count), signature.forms, lambda: sample))


class NoisyAction(Additive):
    """A draw goes through the motion with its own action. For a Gaussian, the noise goes through the Jacobian."""

    noise_varies, compact_noise = True, False

    def __init__(self, motion: Part, signature: Signature) -> None:
        super().__init__(motion, signature)
        if "action" not in signature.forms or OBJECTS in signature.forms["action"][1]:
            raise ModelError("action: a motion with action_noise_cov needs one, as numbers. Give 0 for no action")
        assert motion.action_noise is not None
        count, call = math.prod(signature.forms["action"][0]), self.terms[0]
        self.action_noise, self.joint = Noise("action_noise_cov", motion.action_noise, signature, count), None
        self.terms += self.action_noise.terms
        if isinstance(call, Call) and "action" in call.sources.values():
            self.joint, self.has_density = _joint_call(call, signature, count), False
            self.joint.routine.callback.minus = self.space.difference
            self.terms.append(self.joint)

    def _form(self) -> Hashable:
        return super()._form(), self.action_noise.diagonal, self.joint is None

    def linearize(self, context: StepContext, x: Any) -> Linearized:
        ops, n, count = context.ops, self.size, self.action_noise.size
        errors, by_action = self.action_noise.get(context, x), ops.empty(count, n)
        if self.joint is None:
            value, by_state = self.value_and_jacobian(context, x)
        else:

            def spread() -> Any:
                return ops.stack(context.spread(), ops.vector(ops.each(ops.sqrt, variances(ops, errors)[:]), count))

            value, rows = self.joint.use("linearize", context, ops.stack(x, ops.empty(count)), spread)
            value, by_state = self._controlled(context, value), ops.empty(n, n)
            for i in ops.range(0, n):
                by_state[i] = rows[i]
            for i in ops.range(0, count):
                by_action[i] = rows[n + i]
        if self.control is not None:
            control, from_function, by_action = self.control.get(context, value), by_action, ops.empty(count, n)
            for i in ops.range(0, count):
                by_action[i] = from_function[i] + control[i]
        # V M V' + Q
        noise = join(ops, mapped(ops, errors, self.space.as_steps(value, by_action, ops)), self.noise.get(context, x))
        return Linearized(value, self._by_steps(context, x, value, by_state), noise)

    def expect(self, context: StepContext, x: Any, compact: bool = False) -> tuple[Any, Factor]:
        value, _, noise = self.linearize(context, x)
        return value, triangularize(context.ops, noise, clean=not self.definite)

    def sampler(self, context: StepContext, scale: Any = 1.0) -> Sampler:
        ops, dof, count = context.ops, self.dof, self.action_noise.size

        def sample(x: Any, draws: Draws) -> Any:
            kicks, own = ops.entries(draws.normals(ops, dof + count)), context._replace(draws=draws)
            error = colored(ops, self.action_noise.compact(context, x), ops.array(kicks[dof:]))
            if self.joint is None:
                value = self.value(own, x)
            else:
                value = self.joint.use("value", own, ops.stack(x, error), shape=(self.size,), draws=draws)
                value = self._controlled(context, value)
            if self.control is not None:
                value = combine(ops, value[:], error, self.control.get(context, value))
            return self.space.plus(value, colored(ops, self.noise.compact(context, x), ops.array(kicks[:dof])), ops)

        return sample

    @cached_property
    def slots(self) -> Slots:
        return super().slots._replace(noise=self.noise.live + self.action_noise.live)

    def python(self, x: np.ndarray, inputs: Mapping[str, Any]) -> np.ndarray:
        self.action_noise.check(x, inputs)
        return super().python(x, inputs)
