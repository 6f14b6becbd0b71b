"""A model and a series, applied to clouds: natively for a `Model`, and by table for a `DiscreteModel`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.names import Names
from beliefkit.errors import ImpossibleObservation, ModelError
from beliefkit.filters.particle import cloud_kernels as layout
from beliefkit.filters.particle.cloud import ALONE, BLOCKS_FOR_A_THREAD, Cloud, Totals
from beliefkit.filters.particle.cloud_kernels import MERGE, MOVE, PROPOSE, SUMMARIZE, WEIGH
from beliefkit.filters.particle.kernels import ParticleKernels
from beliefkit.jit.runtime.interpreter import caller
from beliefkit.jit.trace.tracer import NUMBERS
from beliefkit.models.compiled.binding import FILTERING, SMOOTHING, check_dense, signature_of
from beliefkit.models.compiled.bound import Additive, Bound
from beliefkit.models.compiled.custom import Custom
from beliefkit.models.compiled.diagnosis import check_step, explain, not_finite
from beliefkit.models.compiled.launcher import Launcher
from beliefkit.models.compiled.observability import Observability
from beliefkit.models.compiled.terms import Call
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.models.series import at_step, each_step, elapses, one_track
from beliefkit.numerics.spaces import Space

ONE_STEP = ("predict", "correct", "update")
_LARGEST_UNROLLED_PROPOSAL = 24
_UNUSED = np.empty(0)
Results = dict[Call, np.ndarray]  # Of vectorized functions, with a row for each particle.


class CloudModel(ABC):
    """What the stages ask of a model and a series.

    Attributes:
        moves, proposes: For each step, whether the state moves, and whether by the proposal.
        sensors: For each step, its sensor's place in the model, or -1 with no reading.
        unscaled: The sensors that give a likelihood but no distance; `only_draws`, those that give neither.
        plain: Whether the native loop can do its uneventful steps.
        evaluated: Whether vectorized functions are called on the whole cloud before each pass.
    """

    space: Space
    steps: int
    moves: list[bool]
    proposes: list[bool]
    sensors: list[int]
    unscaled: Collection[int]
    only_draws: Collection[int] = ()
    width = sensor_count = 1
    names: Names | None = None
    observability: Observability | None = None
    plain, evaluated, tightest_gate = False, False, math.inf

    @abstractmethod
    def advance(self, cloud: Cloud, step: int, flags: int, seed: int) -> Totals:
        """Move, weigh or propose as the flags say, and summarize."""

    @abstractmethod
    def log_transitions(self, step: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
        """The log density of each move, or None if the motion has none."""

    @abstractmethod
    def impossible(self, step: int, advice: str) -> ImpossibleObservation: ...

    def log_likelihoods(self, cloud: Cloud, step: int, seed: int = 0) -> tuple[np.ndarray, float]:
        """Each particle's log-likelihood, and the least squared distance, if the sensor has one."""
        raise NotImplementedError

    def failure(self, cloud: Cloud, step: int) -> ValueError:
        """The error for a pass that gave NaN."""
        raise NotImplementedError

    def gate(self, step: int) -> float:
        """The squared distance past which this step's reading is rejected."""
        return math.inf

    def count(self, step: int) -> int:
        """How many components of this step's reading were seen."""
        return 1


class NativeModel(CloudModel):
    def __init__(
        self,
        model: Model,
        belief: Continuous,
        observations: Any,
        inputs: Mapping[str, Any],
        verb: str,
        predict_first: bool,
        proposal: Motion | str | None,
        known: dict[int, Observability],
    ) -> None:
        interface, guided = model._interface, isinstance(proposal, Motion)
        if isinstance(proposal, Motion):
            extra = frozenset().union(*(function.accepts for function in proposal.functions)) - {"observation"}
            interface = interface._replace(accepted=interface.accepted | extra)
        self.series = series = one_track(interface, observations, inputs, single=verb in ONE_STEP)
        check_dense(belief.space.size)
        purpose = SMOOTHING if verb == "smooth" or guided else FILTERING
        largest = _LARGEST_UNROLLED_PROPOSAL if proposal == "optimal" else None
        launcher = Launcher(
            [model], belief, series, series.moves(predict_first), verb != "predict", purpose, largest, known
        )
        self.launcher, self.belief, self.space, self.observability = (
            launcher,
            belief,
            launcher.space,
            launcher.observability,
        )
        self.steps, self.width, self.sensor_count = (
            int(series.lengths[0]),
            series.observations.shape[2],
            len(model.sensors),
        )
        self.motion: Bound | None = launcher.motions[0] if launcher.motions else None
        self.parts: dict[int, Bound] = {index: part for index, (part,) in launcher.sensors.items()}
        guide = self._guide(proposal) if proposal is not None and self.motion and self.parts else None
        # A proposal is then drawn twice, and one that is called back might not give the same states again.
        self.evaluated = bool(launcher.constants.vectorized) and (guide is None or launcher.is_native(evaluated=True))
        self.guide = guide
        self.kernels = ParticleKernels(launcher, self.motion, self.parts, guide, self.evaluated)
        self.kernel = launcher.kernel(("advance", guide == "optimal", self.evaluated), self.kernels.advance)
        self.arrays = launcher.arrays

        custom = {index: part for index, part in self.parts.items() if isinstance(part, Custom)}
        self.unscaled, self.only_draws = custom, [index for index, part in custom.items() if part.scoring is None]
        slow = launcher.looped or model.motion.tolerance
        self.grain = ALONE if not launcher.is_native(self.evaluated) else 1 if slow else BLOCKS_FOR_A_THREAD
        self.plain = self.grain == BLOCKS_FOR_A_THREAD and not (self.only_draws or self.evaluated)
        self.tightest_gate = min((part.gate.array[1] for part in self.parts.values() if part.gate), default=math.inf)
        self._plan(predict_first, guide)

    def _plan(self, predict_first: bool, guide: Bound | str | None) -> None:
        series, readings, moves = self.series, self.series.observations[0], np.ones(self.steps, bool)
        if np.isinf(readings).any():
            check_step(series, 0, int(np.isinf(readings).any(axis=1).argmax()), False)
        if "dt" in series.columns:
            dt = np.broadcast_to(series.columns["dt"].values[0, :, 0], self.steps)
            moves[:] = elapses(dt[0]) if series.single and predict_first else elapses(dt, predict_first)
        if not predict_first:
            moves[:1] = False
        seen = readings == readings
        some = seen.any(axis=1)
        self.moves, self.sensors = moves.tolist(), np.where(some, series.which[0], -1).tolist()
        self.proposes = [False] * self.steps
        if guide is not None:
            self.proposes = (moves & (some if guide == "optimal" else seen.all(axis=1))).tolist()

    def _guide(self, proposal: Motion | str) -> Bound | str:
        if isinstance(proposal, str):
            linear = (
                isinstance(part, Additive) and part.affine and not part.freedom and not part.noise.varies
                for part in self.parts.values()
            )
            if not isinstance(self.motion, Additive) or not all(linear):
                raise ModelError('proposal: "optimal" needs a motion with Gaussian noise, and linear Gaussian sensors')
            return proposal
        signature = signature_of(self.belief, self.space.size, self.series, 0)
        signature.forms = {**signature.forms, "observation": ((self.parts[0].size,), NUMBERS)}
        guide = Custom(proposal, signature, True, True, 0) if proposal.mean is None else Additive(proposal, signature)
        if not (guide.has_density and self.motion and self.motion.has_density):
            raise ModelError("proposal: needs the density of a move. Give Motion.from_sampler a log_density")
        self.launcher.extras.append(guide)
        return guide

    def gate(self, step: int) -> float:
        limits = self.parts[self.sensors[step]].gate
        return math.inf if limits is None else float(limits.array[self.count(step)])

    def count(self, step: int) -> int:
        return int(np.count_nonzero(~np.isnan(self.series.observations[0, step])))

    def advance(self, cloud: Cloud, step: int, flags: int, seed: int) -> Totals:
        return self._sweep(cloud, step, flags | SUMMARIZE | MERGE, seed)

    def _sweep(self, cloud: Cloud, step: int, flags: int, seed: int) -> Totals:
        cloud.control[layout.SEED] = seed
        if self.evaluated or self.grain != BLOCKS_FOR_A_THREAD:
            caller.rng = np.random.default_rng(seed)
        if not self.evaluated:
            return self._pass(cloud, step, flags, self.arrays)
        results: Results = {}
        if flags & PROPOSE:
            results = self._for_proposal(cloud, step)
        if flags & MOVE:
            results = self._evaluate(self.motion, False, cloud.points, step)
        if flags & MOVE and flags & WEIGH:
            self._pass(cloud, step, MOVE, self._arrays_with(results))
            flags &= ~MOVE
        if flags & WEIGH:
            try:
                results = self._evaluate(self.parts[self.sensors[step]], True, cloud.points, step)
            except ModelError:
                if not np.isfinite(cloud.points).all():  # The motion is to blame.
                    raise self.failure(cloud, step) from None
                raise
        return self._pass(cloud, step, flags, self._arrays_with(results))

    def _for_proposal(self, cloud: Cloud, step: int) -> Results:
        """A first pass finds the proposed states, which the same seed gives again in the pass that weighs them."""
        if not isinstance(self.guide, Bound):
            return self._evaluate(self.motion, False, cloud.points, step)
        results = {call: np.zeros((cloud.count, call.routine.size)) for call in self.launcher.constants.vectorized}
        results |= self._evaluate(self.guide, False, cloud.points, step)
        self._pass(cloud, step, PROPOSE, self._arrays_with(results))
        proposed = cloud.spare[:, : cloud.count].T
        if isinstance(self.guide, Custom):
            results |= self._evaluate(self.guide, True, cloud.points, step, next_state=proposed)
        results |= self._evaluate(self.motion, True, cloud.points, step, next_state=proposed)
        return results | self._evaluate(self.parts[self.sensors[step]], True, proposed, step)

    def _evaluate(self, part: Bound | None, scores: bool, states: np.ndarray, step: int, **rows: np.ndarray) -> Results:
        """The results of the function by which a part scores or else draws, if that is vectorized."""
        call = part.cloud_call(scores) if part is not None and self.evaluated else None
        if call is None:
            return {}
        try:
            return {call: call.on_cloud(states, self.series.row(0, step), caller.rng, **rows)}
        except ModelError as error:
            raise self.series.error(step, str(error)) from error.__cause__

    def _arrays_with(self, results: Results) -> tuple[Any, ...]:
        """The kernel's arrays, and then one for each vectorized function. A pass reads only those that it needs."""
        return *self.arrays, *(results.get(call, _UNUSED) for call in self.launcher.constants.vectorized)

    def _pass(self, cloud: Cloud, step: int, flags: int, arrays: tuple[Any, ...]) -> Totals:
        if self.grain != BLOCKS_FOR_A_THREAD:
            self.launcher.spread[:] = cloud.points[:: 1 + cloud.count // 256].std(axis=0)
        totals = cloud.sweep(self.kernel, flags, step, arrays, self.grain)
        if self.grain != BLOCKS_FOR_A_THREAD or caller.error is not None:
            check_step(self.series, 0, step, False)
        return totals

    def log_likelihoods(self, cloud: Cloud, step: int, seed: int = 0) -> tuple[np.ndarray, float]:
        kept, shift = cloud.logs, cloud.totals[layout.SHIFT]
        cloud.logs, cloud.totals[layout.SHIFT] = cloud.weights, 0.0
        cloud.logs[:] = 0.0
        self._sweep(cloud, step, WEIGH, seed)
        cloud.logs, cloud.totals[layout.SHIFT] = kept, shift
        return cloud.new_logs[: cloud.count].copy(), cloud.sums[: cloud.blocks, layout.NEAREST].min()

    def log_transitions(self, step: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
        if self.motion is None or not self.motion.has_density:
            return None
        cloud, self.launcher.spread[:] = Cloud(self.space, len(sources)), sources.std(axis=0)
        cloud.points[:], cloud.spare[:, : cloud.count] = sources, targets.T
        cloud.settle()
        cloud.spare[:, cloud.count :] = cloud.spare[:, :1]
        kernel = self.launcher.kernel(("transitions", self.evaluated), self.kernels.transitions)
        results = self._evaluate(self.motion, True, sources, step, next_state=targets)
        cloud.sweep(kernel, PROPOSE, step, self._arrays_with(results), self.grain)
        check_step(self.series, 0, step, False)
        return cloud.new_logs[: cloud.count]

    def impossible(self, step: int, advice: str) -> ImpossibleObservation:
        return self.series.impossible(0, step, advice)

    def failure(self, cloud: Cloud, step: int) -> ValueError:
        points, place = cloud.points, (self.series, 0, step)
        if not np.isfinite(points).all():
            error = explain(self.motion, {}, self.belief._typical_states()[0], *place, True)
        else:
            worst = points[(~(cloud.new_logs[: cloud.count] < math.inf)).argmax()]
            error = explain(None, self.parts, worst.copy(), *place, False)
        return error or not_finite(self.series, step)


class TableModel(CloudModel):
    """For a discrete model, whose particles are the indices of states."""

    space, unscaled = Space(1), (0,)

    def __init__(
        self, model: DiscreteModel, observations: Any, inputs: Mapping[str, Any], verb: str, predict_first: bool
    ) -> None:
        self.model, self.names, self.single = model, model.state_names, verb in ONE_STEP
        self.given = [(observations, dict(inputs))] if self.single else each_step(observations, inputs)
        self.steps, self._scores = len(self.given), (-1, np.empty(0))
        gaps = [inputs.get("dt", 1.0) for _, inputs in self.given]
        moves = elapses(gaps[0])[None] if self.single and predict_first else elapses(gaps, predict_first)
        self.moves, self.proposes = moves.tolist(), [False] * self.steps
        self.sensors = [-1 if self._log_likelihoods(step) is None else 0 for step in range(self.steps)]

    def _log_likelihoods(self, step: int) -> Any:
        """Of each state, or None with no reading."""
        if self._scores[0] != step:
            observation, inputs = self.given[step]
            inputs = {name: value for name, value in inputs.items() if name != "dt" or name in self.model.inputs}
            try:
                self._scores = step, self.model.log_likelihoods(observation, **inputs)  # type: ignore[assignment]
            except ModelError as error:
                raise at_step(None if self.single else step, str(error)) from error.__cause__
        return self._scores[1]

    def _action(self, step: int) -> Any:
        return self.given[step][1]["action"]

    def advance(self, cloud: Cloud, step: int, flags: int, seed: int) -> Totals:
        states = cloud.points[:, 0].astype(np.int64)
        if flags & MOVE:
            cloud.points[:, 0] = states = self.model.draw_next(states, self._action(step), seed)
        return cloud.summarize(self._log_likelihoods(step)[states] if flags & WEIGH else None)

    def log_transitions(self, step: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        matrix = self.model.transitions[self.model.action_index(self._action(step))]
        with np.errstate(divide="ignore"):
            return np.log(np.ravel(matrix[sources[:, 0].astype(np.int64), targets[:, 0].astype(np.int64)]))

    def impossible(self, step: int, advice: str) -> ImpossibleObservation:
        return ImpossibleObservation(self.given[step][0], self._action(step), None if self.single else step, advice)
