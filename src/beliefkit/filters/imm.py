"""Mode switching: the interacting multiple model filter (Blom and Bar-Shalom, 1988)."""

from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.mixture import Mixture
from beliefkit.beliefs.packed import Layout
from beliefkit.errors import ModelError
from beliefkit.filters.extended import ExtendedKalmanFilter
from beliefkit.filters.gaussian.driver import GaussianFilter
from beliefkit.filters.gaussian.state import Estimate, Report, State, Transformed
from beliefkit.filters.kalman import predict, rts_step
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.ops import maximum, minimum
from beliefkit.models.compiled.bound import Additive
from beliefkit.models.compiled.terms import Constant, StepContext
from beliefkit.models.discrete.tables import checked_table, dense
from beliefkit.numerics.factored import Factor, join, transported, triangularize


def _scaled(ops: Arrays, factor: Factor, share: Any) -> Factor:
    return factor._replace(weights=ops.vector(share * factor.weights[:], len(factor.weights)))


def _centre(context: StepContext, means: Sequence[Any], shares: Sequence[Any], anchor: Any) -> tuple[Any, Factor]:
    """The mean and the covariance of some means. Angles are unwrapped about `anchor`."""
    ops, space = context.ops, context.space
    if space.rotations:  # Steps are measured best from near the mean.
        steps = (share * space.minus(mean, anchor, ops)[:] for mean, share in zip(means, shares, strict=True))
        anchor = space.plus(anchor, sum(steps), ops)
    offsets = ops.empty(len(means), space.dof)
    for i, mean in enumerate(means):
        offsets[i] = space.minus(mean, anchor, ops)[:]
    shift = sum(share * offsets[i] for i, share in enumerate(shares))
    for i in range(len(means)):
        offsets[i] -= shift
    return space.plus(anchor, shift, ops), Factor(offsets, ops.array(shares), len(shares))


def merge(context: StepContext, estimates: Sequence[Estimate], shares: Sequence[Any], anchor: Any) -> Estimate:
    """The Gaussian with the moments of a mixture."""
    mean, between = _centre(context, [estimate.mean for estimate in estimates], shares, anchor)
    ops, space, within = context.ops, context.space, []
    for (x, P), share in zip(estimates, shares, strict=True):
        blocks = space.transport(space.minus(x, mean, ops), ops, inverse=True) if space.rotations else {}
        within.append(_scaled(ops, transported(ops, P, blocks), share))
    return Estimate(mean, triangularize(ops, between, *within))


def blend(context: StepContext, views: Sequence[Transformed], shares: Sequence[Any]) -> Transformed:
    """The moments of a mixture of transforms of one estimate."""
    ops, n, weights = context.ops, context.space.dof, views[0].image.weights
    mean, between = _centre(context, [view.mean for view in views], shares, views[0].mean)
    image, departures = ops.empty(n, n), [ops.empty(n, n) for _ in views]
    for j in ops.range(0, n):
        image[j] = sum(share * view.image.rows[j] for view, share in zip(views, shares, strict=True))
        for view, departure in zip(views, departures, strict=True):
            departure[j] = view.image.rows[j] - image[j]
    rest = [join(ops, Factor(rows, weights, n), view.noise) for rows, view in zip(departures, views, strict=True)]
    noise = triangularize(ops, between, *(_scaled(ops, *pair) for pair in zip(rest, shares, strict=True)))
    return Transformed(mean, Factor(image, weights, n), noise)


def _shares(context: StepContext, logs: Sequence[Any], fallback: int) -> tuple[list[Any], Any]:
    """Weights that sum to 1, and the logarithm of their sum. If all are zero, `fallback` gets everything."""
    ops, top = context.ops, reduce(maximum, logs)
    none = ops.equal(top, -np.inf)
    terms = [ops.where(none, float(i == fallback), ops.call("exp", log - top)) for i, log in enumerate(logs)]
    total = sum(terms)
    return [term * (1.0 / total) for term in terms], top + ops.call("log", total)


class InteractingFilter(GaussianFilter):
    """One Gaussian filter for each mode, where `transition[i, j]` is the chance of going from mode i to j in a step.

    The modes share one state and the same sensors' readings. Beliefs are `Mixture`s; any other starts every mode
    alike. A run's `probs` are the modes' probabilities, and its `mean` and `cov` are the mixture's.
    """

    def __init__(self, filters: Iterable[ExtendedKalmanFilter], transition: Any) -> None:
        self.filters = tuple(filters)
        if len(self.filters) < 2 or not all(isinstance(each, ExtendedKalmanFilter) for each in self.filters):
            raise ModelError("filters: expected two or more Kalman, extended or unscented filters")
        if not all(each._fused for each in self.filters):
            raise ModelError("filters: the modes run inside one kernel, which would not call the verbs you override")
        self.transition = checks.frozen(np.array(dense(checked_table("transition", transition))))
        if self.transition.shape != (len(self.filters),) * 2:
            raise ModelError(f"transition: has shape {self.transition.shape} for {len(self.filters)} filters")
        models = [each.model for each in self.filters]
        if len({model.size for model in models} - {None}) > 1:
            raise ModelError("filters: their states differ in size. Give the smaller ones components that stay at 0")
        if len({(tuple(model.sensors), model.motion.angles, model.motion.rotations) for model in models}) > 1:
            raise ModelError(
                "filters: their models must have the same sensors, in order, and the same angles and rotations"
            )
        with np.errstate(divide="ignore"):
            self._log_transition = Constant(np.log(self.transition))
        super().__init__(models, [self._log_transition, *(table for each in self.filters for table in each._tables)])

    @property
    def _modes(self) -> Sequence[GaussianFilter]:
        return self.filters

    def _structure(self) -> Hashable:
        return type(self), tuple(each._structure() for each in self.filters)

    def _admit(self, parts: list[Additive]) -> None:
        for each, part in zip(self.filters, parts, strict=True):
            each._admit([part])

    def _start(self, belief: Any) -> bytes:
        if not isinstance(belief, Mixture):
            self.filters[0]._start(belief)
            belief = Mixture([belief.to_gaussian()] * len(self.filters))
        if Layout.of(belief._packed).modes != len(self.filters):
            raise ModelError(f"belief: has {len(belief.weights)} components for {len(self.filters)} modes")
        return bytes(belief._packed)

    def _predict(self, context: StepContext, motions: list[Additive], state: State) -> State:
        """Each mode starts from the mixture of the modes that it may have come from."""
        table, predicted = self._log_transition.get(context), State([], [])
        for j, (each, motion) in enumerate(zip(self.filters, motions, strict=True)):
            shares, total = _shares(context, [log + table[i, j] for i, log in enumerate(state.log_weights)], j)
            mixed = merge(context, state.modes, shares, state.modes[j].mean)
            predicted.modes.append(predict(context, motion, mixed, each._transform))
            predicted.log_weights.append(total)
        return predicted

    def _correct(
        self, context: StepContext, sensors: list[Additive], state: State, reading: Any, seen: Any
    ) -> tuple[State, Report]:
        ops, m, n = context.ops, len(seen), context.space.dof
        parts = zip(self.filters, sensors, state.modes, strict=True)
        results = [each._correct(context, [sensor], State([mode], []), reading, seen) for each, sensor, mode in parts]
        states, reports = zip(*results, strict=True)
        logs = [log + report.log_likelihood for log, report in zip(state.log_weights, reports, strict=True)]
        after, log_likelihood = _shares(context, logs, 0)
        before = list(zip((ops.call("exp", log) for log in state.log_weights), reports, strict=True))

        innovation = sum(weight * report.innovation[:] for weight, report in before)
        gaps = [
            ops.each(lambda gap: ops.where(ops.equal(gap, gap), gap * gap, 0.0), r.innovation[:] - innovation)
            for r in reports
        ]
        variance = sum(
            w * (r.innovation_std[:] * r.innovation_std[:] + gap) for (w, r), gap in zip(before, gaps, strict=True)
        )
        gain = ops.empty(m, n)
        for i in ops.range(0, m):
            gain[i] = sum(weight * report.gain[i] for weight, report in zip(after, reports, strict=True))
        nis = sum(
            ops.where(weight > 0.0, weight * report.nis, 0.0) for weight, report in zip(after, reports, strict=True)
        )
        least = reduce(minimum, (report.nis for report in reports))
        report = Report(
            log_likelihood, nis, least, ops.vector(innovation, m), ops.vector(ops.each(ops.sqrt, variance), m), gain
        )
        return State([each.modes[0] for each in states], [log - log_likelihood for log in logs]), report

    def _rts_step(self, context: StepContext, motions: list[Additive], state: State, later: State) -> State:
        """One smoothing step on the mixture's moments, through the motions blended by their smoothed probabilities.

        Smoothing mode by mode is unstable: one with little noise drags a velocity that is not its own far backwards.
        The modes' probabilities follow Kim's recursion.
        """
        ops, table, modes = context.ops, self._log_transition.get(context), range(len(motions))
        belief, shares = self._summary(context, state), [ops.call("exp", log) for log in later.log_weights]
        views = [
            each._transform(context, motion, belief, belief) for each, motion in zip(self.filters, motions, strict=True)
        ]
        definite = all(motion.definite for motion in motions)
        smoothed = rts_step(context, belief, blend(context, views, shares), self._summary(context, later), definite)
        origins = [_shares(context, [state.log_weights[i] + table[i, j] for i in modes], j)[0] for j in modes]
        log_weights = [ops.call("log", sum(shares[j] * origins[j][i] for j in modes)) for i in modes]
        return State([smoothed] * len(motions), log_weights)

    def _summary(self, context: StepContext, state: State) -> Estimate:
        ops, (anchor, best) = context.ops, (state.modes[0].mean[:], state.log_weights[0])
        for mode, log in zip(state.modes[1:], state.log_weights[1:], strict=True):
            anchor, best = ops.where(log > best, mode.mean[:], anchor), maximum(log, best)
        shares = [ops.call("exp", log) for log in state.log_weights]
        return merge(context, state.modes, shares, ops.vector(anchor, len(state.modes[0].mean)))

    def __repr__(self) -> str:
        return f"InteractingFilter({list(self.filters)!r})"
