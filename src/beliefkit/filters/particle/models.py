"""A model and a series, applied to clouds: natively for a `Model`, and by table for a `DiscreteModel`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.errors import ModelError
from beliefkit.filters.particle import cloud_kernels as kernels
from beliefkit.filters.particle.cloud import ALONE, BLOCKS_FOR_A_THREAD, Cloud
from beliefkit.filters.particle.cloud_kernels import MERGE, MOVE, PROPOSE, SUMMARIZE, WEIGH
from beliefkit.filters.particle.kernels import Writer
from beliefkit.jit.runtime import native
from beliefkit.jit.runtime.callback import NUMBERS, caller
from beliefkit.models.compiled.binding import (
    FILTERING,
    SMOOTHING,
    Constants,
    bind,
    series_arrays,
    signature_of,
    too_large_to_unroll,
)
from beliefkit.models.compiled.bound import Additive
from beliefkit.models.compiled.custom import Custom
from beliefkit.models.compiled.diagnosis import check_step, explain, not_finite
from beliefkit.models.compiled.observability import Observability
from beliefkit.models.discrete.sensor import per_step
from beliefkit.models.model import Model
from beliefkit.models.series import at_step, is_scalar, one_track

_NEEDS_DENSITY = "needs the density of a move. Give Motion.from_sampler a log_density"


class Compiled:
    """Attributes, by step: `moves`; `sensors`, each one's place, or -1 with no reading; `proposes`."""

    names = None

    def __init__(
        self, model: Model, belief: Any, observations: Any, inputs: Mapping[str, Any], verb: str, proposal: Any
    ) -> None:
        interface = model._interface
        if proposal not in (None, "optimal"):
            extra = frozenset().union(*(function.accepts for function in proposal.functions)) - {"observation"}
            interface = interface._replace(accepted=interface.accepted | extra)
        self.series = series = one_track(
            interface, observations, inputs, single=verb in ("predict", "correct", "update")
        )
        self.steps, self.size = (
            int(series.lengths[0]),
            belief.states.shape[1] if hasattr(belief, "states") else len(belief.mean),
        )
        self.model, self.belief, self.verb, self.proposal = model, belief, verb, proposal

    def prepare(self, predict_first: bool) -> None:
        model, series, size = self.model, self.series, self.size
        purpose = SMOOTHING if self.verb == "smooth" or self.proposal not in (None, "optimal") else FILTERING
        self.motion, self.parts = bind(
            model, self.belief, size, series, self.steps > (not predict_first), self.verb != "predict", purpose
        )
        self.angles = checks.indices("angles", model.motion.angles, size)
        guide = self._guide() if self.proposal is not None and self.motion is not None and self.parts else None
        looped = too_large_to_unroll([self.motion, *self.parts.values()], thorough=guide == "optimal")
        self.constants = Constants.of(
            model, [self.motion, *self.parts.values(), None if guide == "optimal" else guide], looped
        )
        self.writer = Writer(size, self.angles, self.motion, self.parts, guide, self.constants, series.forms, looped)
        self.kernel = self._kernel("advance")
        self.spread, self.width = np.zeros(size), series.observations.shape[2]
        self.gated = model.is_gated
        self.unscaled = {index for index, part in self.parts.items() if isinstance(part, Custom)}
        self.rejects = any(map(self.only_draws, self.parts))
        self.grain = (
            ALONE if not self.constants.compiled else 1 if looped or model.motion.tolerance else BLOCKS_FOR_A_THREAD
        )
        self.plain = self.grain == BLOCKS_FOR_A_THREAD and not self.rejects
        gates = [part.gate.array[1] for part in self.parts.values() if getattr(part, "gate", None)]
        self.tightest_gate = min(gates, default=math.inf)
        self.arrays = (self.constants.values, self.spread, *series_arrays(series))

        readings, moves = series.observations[0], np.ones(self.steps, bool)
        bad, seen = np.isinf(readings).sum(axis=1) if np.isinf(readings).any() else False, readings == readings
        moves[: not predict_first] = False
        if "dt" in series.columns:
            dt = series.columns["dt"].values[0, :, 0]
            bad, moves = bad | (moves & ~((dt >= 0) & (dt < math.inf))), moves & (dt != 0)
        for step in np.flatnonzero(bad)[:1].tolist() if bad is not False else ():
            check_step(series, 0, step, moves[step])
        some = seen.any(axis=1)
        self.moves, self.sensors = moves.tolist(), np.where(some, series.which[0], -1).tolist()
        self.proposes = [False] * self.steps
        if guide is not None:
            self.proposes = (moves & (some if guide == "optimal" else seen.all(axis=1))).tolist()

    def _guide(self) -> Any:
        if self.proposal == "optimal":
            parts = self.parts.values()
            if not isinstance(self.motion, Additive) or not all(
                part.affine and not part.freedom and not part.noise.varies for part in parts
            ):
                raise ModelError('proposal: "optimal" needs a motion with Gaussian noise, and linear Gaussian sensors')
            return "optimal"
        signature = signature_of(self.size, self.belief, self.series, 0)
        signature.forms = {**signature.forms, "observation": ((self.parts[0].size,), NUMBERS)}
        guide = (
            Additive(self.proposal, signature)
            if self.proposal.mean is not None
            else Custom(self.proposal, signature, True, True, 0)
        )
        if not (guide.has_density and self.motion.has_density):
            raise ModelError(f"proposal: {_NEEDS_DENSITY}")
        return guide

    def _kernel(self, method: str) -> native.Kernel:
        writer = self.writer
        key = method, self.size, self.angles, tuple(self.parts), writer.forms, writer.guide == "optimal", writer.looped
        return self.constants.kernel(key, getattr(writer, method))

    def gate(self, step: int) -> float:
        """The squared distance past which this step's reading is rejected."""
        table = getattr(self.parts[self.sensors[step]], "gate", None)
        return math.inf if table is None else float(table.array[self.count(step)])

    def count(self, step: int) -> int:
        """How many components of this step's reading were seen."""
        return int(np.count_nonzero(~np.isnan(self.series.observations[0, step])))

    def observability(self, known: dict[int, Observability]) -> Observability:
        parts = {key: [part] for key, part in [*self.parts.items(), (None, self.motion)] if part is not None}
        return Observability.updated(known, self.size, len(self.model.sensors), parts)

    def only_draws(self, sensor: int) -> bool:
        return isinstance(self.parts[sensor], Custom) and self.parts[sensor].scoring is None

    def advance(self, cloud: Cloud, step: int, flags: int, seed: int) -> list[float]:
        """Move and weigh as the flags say, and give the totals."""
        cloud.control[kernels.SEED] = seed
        if self.grain == BLOCKS_FOR_A_THREAD:
            return cloud.sweep(self.kernel, flags, step, self.arrays)
        caller.rng, self.spread[:] = np.random.default_rng(seed), cloud.points[:: 1 + cloud.count // 256].std(axis=0)
        totals = cloud.sweep(self.kernel, flags, step, self.arrays, self.grain)
        check_step(self.series, 0, step, False)
        return totals

    def log_likelihoods(self, cloud: Cloud, step: int, seed: int = 0) -> tuple[np.ndarray, float]:
        """Each particle's log-likelihood, and the least squared distance, if the sensor has one."""
        kept, shift = cloud.logs, cloud.totals[kernels.SHIFT]
        cloud.logs, cloud.totals[kernels.SHIFT] = cloud.weights, 0.0
        cloud.logs[:] = 0.0
        self.advance(cloud, step, WEIGH, seed)
        cloud.logs, cloud.totals[kernels.SHIFT] = kept, shift
        return cloud.new_logs[: cloud.count].copy(), cloud.sums[: cloud.blocks, kernels.NEAREST].min()

    def log_transitions(self, step: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
        """The log density of each move, or None if the motion has none."""
        if not self.motion.has_density:
            return None
        cloud = Cloud(self.size, len(sources))
        cloud.points[:], cloud.spare[:, : cloud.count], self.spread[:] = sources, targets.T, sources.std(axis=0)
        cloud.settle()
        cloud.spare[:, cloud.count :] = cloud.spare[:, :1]
        cloud.sweep(self._kernel("transitions"), PROPOSE, step, self.arrays, self.grain)
        check_step(self.series, 0, step, False)
        return cloud.new_logs[: cloud.count]

    def given(self, step: int) -> tuple[Any, Any, int | None]:
        series = self.series
        return series.given("observation", 0, step), series.given("action", 0, step), None if series.single else step

    def failure(self, cloud: Cloud, step: int) -> ValueError:
        """The error for a pass that gave NaN."""
        points, arguments = cloud.points, (self.series, 0, step)
        if not np.isfinite(points).all():
            x = self.belief.states[0] if hasattr(self.belief, "states") else self.belief.mean
            return explain(self.motion, {}, x, *arguments, True) or not_finite(self.series, step)
        worst = points[(~(cloud.new_logs[: cloud.count] < math.inf)).argmax()]
        return explain(None, self.parts, worst.copy(), *arguments, False) or not_finite(self.series, step)


class Tabled:
    """The same for a discrete model, whose particles are the indices of states."""

    size, width, angles, gated, rejects, plain, unscaled = 1, 1, (), False, False, False, {0}

    def __init__(self, model: Any, observations: Any, inputs: Mapping[str, Any], verb: str) -> None:
        self.model, self.names, self.single = model, model.state_names, verb in ("predict", "correct", "update")
        if not self.single and is_scalar(observations):
            raise ModelError("observations: expected a series, with an entry for each step. For one step use update")
        self.observations = (
            [observations]
            if self.single
            else list(np.asarray(observations) if hasattr(observations, "iloc") else observations)
        )
        self.steps, self.inputs = len(self.observations), {}
        for name, value in inputs.items():
            same = self.single or is_scalar(value)
            self.inputs[name] = [value] * self.steps if same else per_step(name, list(value), self.steps)
        self._scores: tuple[int, Any] = (-1, None)

    def prepare(self, predict_first: bool) -> None:
        dt = checks.floats("dt", self.inputs.get("dt", np.ones(self.steps)))
        dt[: not predict_first] = 0
        for step in np.flatnonzero(~((dt >= 0) & (dt < math.inf)))[:1].tolist():
            raise at_step(None if self.single else step, f"dt: is {dt[step]:g}; expected 0 or more")
        self.moves, self.proposes = (dt > 0).tolist(), [False] * self.steps
        self.sensors = [-1 if self._table(step) is None else 0 for step in range(self.steps)]

    def _table(self, step: int) -> Any:
        if self._scores[0] != step:
            inputs = {
                name: values[step] for name, values in self.inputs.items() if name != "dt" or name in self.model.inputs
            }
            try:
                self._scores = step, self.model.log_likelihoods(self.observations[step], **inputs)
            except ModelError as error:
                raise at_step(None if self.single else step, str(error)) from error.__cause__
        return self._scores[1]

    def gate(self, step: int) -> float:
        return math.inf

    def only_draws(self, sensor: int) -> bool:
        return False

    def advance(self, cloud: Cloud, step: int, flags: int, seed: int) -> list[float]:
        states = cloud.points[:, 0].astype(np.int64)
        if flags & MOVE:
            cloud.points[:, 0] = states = self.model.draw_next(states, self.inputs["action"][step], seed)
        return (
            cloud.summarize(self._table(step)[states] if flags & WEIGH else None) if flags & (SUMMARIZE | MERGE) else []
        )

    def log_transitions(self, step: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        matrix = self.model.transitions[self.model.action_index(self.inputs["action"][step])]
        with np.errstate(divide="ignore"):
            return np.log(np.ravel(matrix[sources[:, 0].astype(np.int64), targets[:, 0].astype(np.int64)]))

    def given(self, step: int) -> tuple[Any, Any, int | None]:
        return self.observations[step], self.inputs["action"][step], None if self.single else step
