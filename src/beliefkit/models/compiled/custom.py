"""A motion or sensor given as functions that draw or score, bound for use in a kernel."""

import math
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.jit.ir.tape import Slots
from beliefkit.models.compiled.bound import Bound, Density, Sampler, Scorer
from beliefkit.models.compiled.terms import Call, Signature, StepContext
from beliefkit.models.functions import UserFunction
from beliefkit.models.part import Part
from beliefkit.numerics.factored import Factor


class Custom(Bound):
    """A part given as a function that draws, a function that scores, or both. `width` is that of the readings."""

    def __init__(self, part: Part, signature: Signature, draws: bool, scores: bool, width: int) -> None:
        self.drawing = Call(part.sampler, signature) if draws and part.sampler else None
        self.target, size = ("next_state", signature.size) if part.role == "motion" else ("observation", width)
        if self.drawing is not None:
            size = size if part.role == "motion" else max(1, math.prod(self.drawing.shape[:1]))
            self.drawing.expect_vector(size)
        self.scoring = score_call(part.scorer, signature, self.target, size) if scores and part.scorer else None
        self.space = part.result_space(size, signature.space)
        self.terms = [call for call in (self.drawing, self.scoring) if call]
        self.has_density = self._has_density()

    def _form(self) -> Hashable:
        return self.drawing is None, self.scoring is None

    def main_call(self, scores: bool) -> Call | None:
        return (self.scoring or self.drawing) if scores else self.drawing

    def _has_density(self) -> bool:
        """Whether it scores, or draws only by scaling and adding normal numbers."""
        trace = self.drawing and self.drawing.routine.trace
        if self.scoring is not None or not trace:
            return self.scoring is not None
        if self.space.rotations:  # Scaling a quaternion to length 1 bends any normal draws.
            return False
        normals = trace.program.draws("normal")
        return not (trace.program.draws("uniform") or trace.refusals) and trace.program.is_affine(normals, "normal")

    def sampler(self, context: StepContext) -> Sampler:
        call, shape = self.drawing, (self.size,)
        assert call is not None
        return lambda x, draws: self.space.normalize(
            call.use("value", context, x, shape=shape, draws=draws), context.ops
        )

    @property
    def slots(self) -> Slots:
        return Slots() if self.drawing is None else self.drawing.slots

    def scorer(self, context: StepContext, seen: Any) -> Scorer:
        ops, call = context.ops, self.scoring

        def by_normal_draws(x: Any, result: Any) -> tuple[Any, Any]:
            assert self.drawing is not None
            value, rows = self.drawing.use("normal_parts", context, x)
            return Density(ops, Factor(rows, ops.array([1.0] * len(rows)), len(rows)), seen, self)(result, value)

        if call is None:
            return by_normal_draws
        count = math.prod(call.shape)

        def score(x: Any, result: Any) -> tuple[Any, Any]:
            informed = context.given(**{self.target: ops.entries(result)})
            logs = ops.entries(call.use("value", informed, x, shape=(count,)))
            if seen is not None and count == self.size > 1:
                logs = [ops.where((seen[i] > 0.0) | ops.equal(log, log), log, 0.0) for i, log in enumerate(logs)]
            return sum(logs, 0.0), 0.0

        return score

    @cached_property
    def dependence(self) -> tuple[int, ...]:
        call = self.drawing or self.scoring
        assert call is not None
        return call.routine.dependence()

    def python(self, x: np.ndarray, inputs: Mapping[str, Any]) -> np.ndarray:
        if self.target == "observation" and self.scoring is not None:
            if np.isnan(inputs["observation"][: self.size]).any():
                raise ModelError(
                    "observation: is partly missing, so the log-likelihood must give a term for each component"
                )
            self.scoring.python(x, {**inputs, "observation": inputs["observation"][: self.size]})
        return x if self.drawing is None else self.drawing.python(x, inputs).ravel()


def score_call(function: UserFunction, signature: Signature, target: str, size: int) -> Call:
    """A call that is given a result. One of a single component comes as a vector if the function indexes it."""
    states, inputs = signature.sample
    inputs = {**inputs, "observation": inputs.get("observation", np.zeros(size))[:size]}
    signature = Signature(signature.space, signature.forms, lambda: (states, inputs), signature.named_actions)
    if size == 1 and not (function.vectorized and target == "next_state"):
        try:
            return Call(function, signature, **{target: ()})  # type: ignore[arg-type]
        except ModelError:
            pass
    return Call(function, signature, **{target: (size,)})  # type: ignore[arg-type]
