"""The kernel that predicts or corrects each particle's Gaussian."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.filters import kalman
from beliefkit.filters.gaussian.state import Estimate, Transformed
from beliefkit.jit.ir.builder import Array, Builder
from beliefkit.jit.ir.graph import Scalar
from beliefkit.jit.ir.ops import equal, minimum, where
from beliefkit.jit.ir.program import Instruction, Program
from beliefkit.jit.ir.random import Draws, Stream
from beliefkit.models.compiled.bound import Additive, Bound, draw_noise
from beliefkit.models.compiled.launcher import Launcher, Reader, reading
from beliefkit.models.compiled.terms import StepContext
from beliefkit.numerics.factored import Factor, combine, condition, join, mapped, triangularize


def is_gaussian(part: Bound) -> bool:
    """Whether all its noise is in its `noise_cov`, and is normal."""
    call = part.main_call(False)
    return isinstance(part, Additive) and part.freedom is None and not (call and call.routine.draws)


def _free_normals(program: Program, sampled: Sequence[int]) -> list[int]:
    """The normal draws that need not be drawn: they reach no sampled component, and enter the rest linearly."""
    results = [*(program.outputs[i] for i in sampled), *program.faults]
    needed = [program.instructions[i] for i in program.needed_by(results)]
    if any((op == "normal" and operands) or (op == "loop" and place.draws("normal")) for op, operands, place in needed):
        return []
    free = {each for each in program.instructions if each.op == "normal" and not each.operands} - set(needed)
    fixed = (
        Instruction("uniform", (), 0) if each.op == "normal" and each not in free else each
        for each in program.instructions
    )
    is_linear = replace(program, instructions=tuple(fixed)).is_affine(program.draws("normal"), "normal")
    return sorted(each.place for each in free) if is_linear else []


@dataclass(frozen=True)
class _Overridden(Stream):
    """A stream with some normal numbers given."""

    given: dict[int, Scalar]
    repeatable = False

    def __call__(self, kind: str, index: Scalar) -> Any:
        number = super().__call__(kind, index)
        for place, value in self.given.items() if kind == "normal" else ():
            number = where(equal(index, place), value, number)
        return number


class _FixedDraws(Draws):
    def __init__(self, seed: Any, item: Any, given: dict[int, Scalar]) -> None:
        super().__init__(seed, item)
        self.given = given

    def stream(self) -> Stream:
        return _Overridden(super().stream().start, self.given)


def _at_fixed_draws(
    draws: Callable[..., Draws], sampled: Sequence[int], context: StepContext, motion: Any, belief: Estimate, _: Any
) -> Transformed:
    """The belief through a motion that draws, by central differences with the same draws at every point."""
    ops, space, (x, P), trace = context.ops, context.space, belief, motion.main_call(False).routine.trace
    if trace is None:
        raise ModelError("motion: RaoBlackwellizedFilter needs one that draws to compile, or else a noise_cov")
    free = _free_normals(trace.program, sampled)

    def moved(state: Any, kicked: Any = -1) -> Any:
        own = draws({place: where(equal(kicked, j), 1.0, 0.0) for j, place in enumerate(free)})
        if isinstance(motion, Additive):
            return motion.value(context._replace(draws=own), state)
        return motion.sampler(context)(state, own)

    value, image, kicks = moved(x), ops.empty(space.dof, space.dof), ops.empty(len(free) + 1, space.dof)
    for j in ops.range(0, space.dof):
        std = ops.sqrt(P.weights[j])
        ahead, behind = (moved(space.plus(x, ops.vector(sign * std * P.rows[j], space.dof), ops)) for sign in (1, -1))
        image[j] = ops.reciprocal(2 * std) * space.minus(ahead, behind, ops)[:]
    kicks[len(free)] = ops.array([0.0] * space.dof)[:]
    for j in ops.range(0, len(free)):
        kicks[j] = space.minus(moved(x, j), value, ops)[:]
    noise = Factor(kicks, ops.array([1.0] * len(kicks)), len(kicks))
    if isinstance(motion, Additive):
        noise = join(ops, noise, motion.noise.get(context, x))
    return Transformed(value, Factor(image, P.weights, space.dof), noise)


def _sampled(context: StepContext, belief: Estimate, places: Sequence[int], draws: Draws) -> Estimate:
    """Draw the components in these places, and condition the others on them, as on a reading with no noise."""
    ops, (x, P), count = context.ops, belief, len(places)
    image = mapped(ops, P, ops.array(np.eye(context.space.dof)[:, places].tolist()), clean=True)
    P, K, _ = condition(ops, P, image, Factor(ops.identity(count), ops.array([0.0] * count)), None, clean=True)
    return kalman.shifted(context, x, P, combine(ops, 0.0, draw_noise(ops, image, draws), K))


def write(
    launcher: Launcher, sampled: Sequence[int], k: Builder, arrays: dict[str, Array], read: Callable[..., Reader]
) -> None:
    """Predict or correct each particle in place, given their count and a seed.

    `scores` gets each one's log-likelihood and NIS.
    """
    part: Any = launcher.parts[0]
    size, dof, lanes = launcher.space.size, launcher.space.dof, launcher.lanes()
    ops, count, seed = launcher.ops(k, lanes), k.arguments[1], k.arguments[2]
    reader = read(ops)
    context = reader.context(0)

    def predict(belief: Estimate, row: Any) -> Estimate:
        transform = partial(_at_fixed_draws, partial(_FixedDraws, seed, row), sampled)
        belief = kalman.predict(context, part, belief, kalman.linearize if is_gaussian(part) else transform)
        return _sampled(context, belief, launcher.space.places(sampled), Draws(seed + 1, row)) if sampled else belief

    def correct(belief: Estimate, row: Any) -> Estimate:
        z, seen, _ = reading(ops, reader.observation(0), part.space)
        if is_gaussian(part):
            expected = kalman.linearize(context, part, belief, belief)
            belief, report = kalman.correct(context, part, belief, z, seen, expected)
            score = report.log_likelihood, report.nis
        else:
            score = part.scorer(context, seen)(belief.mean, z)
        ops.save(ops.array(list(score)), arrays["scores"].at(2 * row))
        return belief

    for group in k.range(0, count, lanes):
        row = k.pack([minimum(group + lane, count - 1) for lane in range(lanes)])
        mean, root = arrays["means"].at(row * size), arrays["roots"].at(row * dof * dof)
        P = triangularize(ops, Factor(ops.load(root, (dof, dof)), ops.array([1.0] * dof), dof), clean=True)
        x, P = (predict if launcher.motions else correct)(Estimate(ops.load(mean, (size,)), P), row)
        rows = ops.empty(dof, dof)
        for j in ops.range(0, dof):
            rows[j] = ops.sqrt(P.weights[j]) * P.rows[j]
        ops.save(x, mean)
        ops.save(rows, root)
