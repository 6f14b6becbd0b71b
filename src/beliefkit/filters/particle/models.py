"""A model and a series, applied to clouds: natively for a `Model`, and by table for a `DiscreteModel`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.history import FLAGS, SENSOR, WITNESS, Layout, held_size
from beliefkit.beliefs.names import Names
from beliefkit.errors import ImpossibleObservation, ModelError
from beliefkit.filters.particle import cloud_kernels as layout
from beliefkit.filters.particle.cloud import Cloud, Totals
from beliefkit.filters.particle.cloud_kernels import MERGE, MOVE, PROPOSE, STEP, SUMMARIZE, WEIGH
from beliefkit.filters.particle.passes import Passes
from beliefkit.jit.trace.tracer import NUMBERS
from beliefkit.models.compiled.binding import FILTERING, SMOOTHING, check_dense, signature_of
from beliefkit.models.compiled.bound import Additive, Bound
from beliefkit.models.compiled.custom import Custom
from beliefkit.models.compiled.diagnosis import check_step, explain, not_finite
from beliefkit.models.compiled.launcher import Launcher
from beliefkit.models.compiled.observability import Observability
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.models.series import Column, Series, at_step, each_step, elapses, one_track
from beliefkit.numerics.spaces import Space

ONE_STEP = ("predict", "correct", "update")
_LARGEST_UNROLLED_PROPOSAL = 24


class CloudModel(ABC):
    """What the stages ask of a model and a series.

    Attributes:
        moves, proposes: For each step, whether the state moves, and whether by the proposal.
        sensors: For each step, its sensor's place in the model, or -1 with no reading.
        numbers: For each step, how many numbers its reading holds.
        unscaled: The sensors that give a likelihood but no distance; `only_draws`, those that give neither.
        watched: Those whose distance cannot tell a lost state, so that their log-likelihood must.
        classes: For each discrete state, a label that no move can change, if there are several and moves are random.
        is_deterministic: Whether the model is discrete, and no move is random.
        plain: Whether the native loop can do its uneventful steps.
    """

    space: Space
    steps: int
    moves: list[bool]
    proposes: list[bool]
    sensors: list[int]
    numbers: list[float]
    unscaled: Collection[int]
    watched: Collection[int]
    only_draws: Collection[int] = ()
    width = sensor_count = 1
    names: Names | None = None
    observability: Observability | None = None
    classes: np.ndarray | None = None
    plain, is_deterministic, tightest_gate = False, False, math.inf

    @abstractmethod
    def advance(self, cloud: Cloud, step: int, flags: int, seed: int) -> Totals:
        """Move, weigh or propose as the flags say, and summarize."""

    @abstractmethod
    def log_transitions(self, step: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
        """The log density of each move, or None if the motion has none."""

    @abstractmethod
    def impossible(self, step: int, advice: str) -> ImpossibleObservation: ...

    def log_likelihoods(self, cloud: Cloud, step: int, seed: int = 0) -> np.ndarray:
        """Each particle's log-likelihood."""
        raise NotImplementedError

    def failure(self, cloud: Cloud, step: int) -> ValueError:
        """The error for a pass that gave NaN."""
        raise NotImplementedError

    def gate(self, step: int) -> float:
        """The squared distance past which this step's reading is rejected."""
        return math.inf

    def count(self, step: int) -> int:
        """How many degrees of freedom of this step's reading were seen."""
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
        interface = model._interface
        if isinstance(proposal, Motion):
            extra = frozenset().union(*(function.accepts for function in proposal.functions)) - {"observation"}
            interface = interface._replace(accepted=interface.accepted | extra)
        self.series = series = one_track(interface, observations, inputs, single=verb in ONE_STEP)
        check_dense(belief.space.size)
        self.model, self.belief, self.proposal = model, belief, proposal
        self.launcher, guide = self._bind(
            series, series.moves(predict_first), verb != "predict", verb == "smooth", known
        )
        self.passes, self.space = Passes(self.launcher, guide), self.launcher.space
        self.observability, self.sensor_count = self.launcher.observability, len(model.sensors)
        self.steps, self.width = int(series.lengths[0]), series.observations.shape[2]
        self.motion, self.parts = self.passes.motion, self.passes.parts

        custom = {index: part for index, part in self.parts.items() if isinstance(part, Custom)}
        self.unscaled, self.only_draws = custom, [index for index, part in custom.items() if part.scoring is None]
        self.watched = [index for index, part in self.parts.items() if index in custom or part.freedom]
        self.plain = self.passes.is_plain and not self.only_draws
        self.tightest_gate = min((part.gate.array[1] for part in self.parts.values() if part.gate), default=math.inf)
        self._plan(predict_first, guide)

    def _bind(
        self, series: Series, moves: bool, senses: bool, smooths: bool, known: dict[int, Observability] | None
    ) -> tuple[Launcher, Bound | str | None]:
        """And the proposal, if the series can use it."""
        purpose = SMOOTHING if smooths or isinstance(self.proposal, Motion) else FILTERING
        largest = _LARGEST_UNROLLED_PROPOSAL if self.proposal == "optimal" else None
        launcher = Launcher([self.model], self.belief, series, moves, senses, purpose, largest, known)
        guided = self.proposal is not None and launcher.motions and launcher.sensors
        return launcher, self._guide(launcher) if guided else None

    def _plan(self, predict_first: bool, guide: Bound | str | None) -> None:
        series, readings, moves = self.series, self.series.observations[0], np.ones(self.steps, bool)
        finite = np.isfinite(readings)
        if not finite.all() and np.isinf(readings).any():
            check_step(series, 0, int(np.isinf(readings).any(axis=1).argmax()), False)
        if "dt" in series.columns:
            dt = np.broadcast_to(series.columns["dt"].values[0, :, 0], self.steps)
            moves[:] = elapses(dt[0]) if series.single and predict_first else elapses(dt, predict_first)
        if not predict_first:
            moves[:1] = False
        numbers = finite.sum(axis=1, dtype=float)
        self.numbers, some = numbers.tolist(), numbers > 0
        self._which, self._flags = np.where(some, series.which[0], -1), STEP + MOVE * moves + WEIGH * some
        self.moves, self.sensors = moves.tolist(), self._which.tolist()
        self.proposes = [False] * self.steps
        if guide is not None:
            self.proposes = (moves & (some if guide == "optimal" else finite.all(axis=1))).tolist()

    def _guide(self, launcher: Launcher) -> Bound | str:
        proposal, (motion,), parts = self.proposal, launcher.motions, [part for (part,) in launcher.sensors.values()]
        if not isinstance(proposal, Motion):
            linear = (
                isinstance(part, Additive) and part.affine and not part.freedom and not part.noise.varies
                for part in parts
            )
            if not (isinstance(motion, Additive) and motion.has_density and all(linear)):
                raise ModelError('proposal: "optimal" needs a motion with Gaussian noise, and linear Gaussian sensors')
            return "optimal"
        signature = signature_of(self.belief, launcher.space.size, launcher.series, 0, launcher.space.rotations)
        signature.forms = {**signature.forms, "observation": ((parts[0].size,), NUMBERS)}
        guide = Custom(proposal, signature, True, True, 0) if proposal.mean is None else Additive(proposal, signature)
        if proposal.action_noise is not None or not (guide.has_density and motion.has_density):
            raise ModelError("proposal: needs the density of a move. Give Motion.from_sampler a log_density")
        launcher.extras.append(guide)
        return guide

    def as_rows(self) -> tuple[Layout, np.ndarray]:
        """The series as a history holds it, but for the seeds."""
        series, layouts = self.series, self.launcher.constants.layouts
        key = series.forms, self.width, tuple(self.parts), self.passes.guide == "optimal"
        if (own := layouts.get(key)) is None:
            sizes, bound = self.launcher.sizes, (self.launcher.on(Series.empty()), self.passes.guide)
            size = sum(held_size(each[-1]) for each in series.objects.values() if len(each))
            own = Layout(self.width, series.forms, sizes, self.motion is not None, bound, series.objects, size)
            if not series.objects:
                layouts[key] = own
        rows, place = np.full((self.steps, own.columns(self.space.size)), np.nan), WITNESS + 1 + self.space.size
        whole = rows.view(np.int64)
        whole[:, FLAGS], whole[:, SENSOR] = self._flags, self._which
        for values in (series.observations, *(column.values for column in series.columns.values())):
            rows[:, place : place + values.shape[2]] = values[0]
            place += values.shape[2]
        return own, rows

    def counts(self) -> tuple[list[int], list[int]]:
        """Before each step and after the last: how many moves there have been, and how many moves and readings."""
        if self.steps == 1:
            return [0, int(self.moves[0])], [0, self.moves[0] + (self.sensors[0] >= 0)]
        moves = np.append(0, (self._flags & MOVE > 0).cumsum())
        return moves.tolist(), (moves + np.append(0, (self._which >= 0).cumsum())).tolist()

    def bound_to(self, own: Layout, rows: np.ndarray) -> tuple[Launcher, Bound | str | None]:
        """The model that took these steps, and its proposal. For steps from a file, this one."""
        place, whole = WITNESS + 1 + self.space.size + own.width, rows.view(np.int64)
        series = Series(rows[None, :, place - own.width : place], whole[None, :, SENSOR], np.array([len(rows)]))
        series.objects = dict(own.objects)
        for name, (shape, kind) in own.forms:
            series.columns[name] = Column(rows[None, :, place : place + math.prod(shape)], shape, kind)
            place += math.prod(shape)
        if own.bound is not None:
            launcher, guide = own.bound
            return launcher.on(series), guide
        series.widths = np.array([[own.sizes.get(sensor, 0) for sensor in whole[:, SENSOR].tolist()]])
        launcher, guide = self._bind(series, own.moves, bool(own.sizes), False, None)
        used = set(whole[whole[:, FLAGS] & (WEIGH | PROPOSE) > 0, SENSOR].tolist())
        if not used <= launcher.sensors.keys() or (guide is None and (whole[:, FLAGS] & PROPOSE).any()):
            raise ModelError("belief: its history is of another model")
        return launcher, guide

    def gate(self, step: int) -> float:
        limits = self.parts[self.sensors[step]].gate
        return math.inf if limits is None else float(limits.array[self.count(step)])

    def count(self, step: int) -> int:
        return self.parts[self.sensors[step]].count_seen(self.series.observations[0, step])

    def advance(self, cloud: Cloud, step: int, flags: int, seed: int) -> Totals:
        return self.passes.sweep(cloud, step, flags | SUMMARIZE | MERGE, seed)

    def log_likelihoods(self, cloud: Cloud, step: int, seed: int = 0) -> np.ndarray:
        kept, shift = cloud.logs, cloud.totals[layout.SHIFT]
        cloud.logs, cloud.totals[layout.SHIFT] = cloud.weights, 0.0
        cloud.logs[:] = 0.0
        self.passes.sweep(cloud, step, WEIGH, seed)
        cloud.logs, cloud.totals[layout.SHIFT] = kept, shift
        return cloud.new_logs[: cloud.count].copy()

    def log_transitions(self, step: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
        if self.motion is None or not self.motion.has_density:
            return None
        cloud, self.launcher.spread[:] = Cloud(self.space, len(sources)), sources.std(axis=0)
        cloud.points[:], cloud.spare[:, : cloud.count] = sources, targets.T
        cloud.settle()
        cloud.spare[:, cloud.count :] = cloud.spare[:, :1]
        passes = self.passes
        kernel = self.launcher.kernel(("transitions", passes.evaluated), passes.kernels.transitions)
        results = passes.evaluate(self.motion, True, sources, step, next_state=targets)
        cloud.sweep(kernel, PROPOSE, step, passes.arrays_with(results), passes.grain)
        check_step(self.series, 0, step, False)
        return cloud.new_logs[: cloud.count]

    def impossible(self, step: int, advice: str) -> ImpossibleObservation:
        return self.series.impossible(0, step, advice)

    def failure(self, cloud: Cloud, step: int) -> ValueError:
        points, place = cloud.points, (self.series, 0, step)
        if not np.isfinite(points).all():
            suspects = cloud.culprits[: self.launcher.lanes(self.passes.evaluated)].copy()
            errors = (explain(self.motion, {}, x, *place, True) for x in suspects)
            error = next(filter(None, errors), None)
        else:
            worst = points[(~(cloud.new_logs[: cloud.count] < math.inf)).argmax()]
            error = explain(None, self.parts, worst.copy(), *place, False)
        return error or not_finite(self.series, step)


_STRUCTURES: "WeakKeyDictionary[DiscreteModel, tuple[bool, np.ndarray | None]]" = WeakKeyDictionary()


def _structure(model: DiscreteModel) -> tuple[bool, np.ndarray | None]:
    """`is_deterministic` and `classes`."""
    from scipy.sparse import csgraph, csr_array

    if model not in _STRUCTURES:
        links = [csr_array(matrix > 0) for matrix in model.transitions]
        is_deterministic = all(each.nnz == each.shape[0] for each in links)
        count, classes = csgraph.connected_components(sum(links[1:], links[0]), directed=False)
        _STRUCTURES[model] = is_deterministic, classes if count > 1 and not is_deterministic else None
    return _STRUCTURES[model]


class TableModel(CloudModel):
    """For a discrete model, whose particles are the indices of states."""

    space, unscaled, watched = Space(1), (0,), (0,)

    def __init__(
        self, model: DiscreteModel, observations: Any, inputs: Mapping[str, Any], verb: str, predict_first: bool
    ) -> None:
        self.model, self.names, self.single = model, model.state_names, verb in ONE_STEP
        self.given = [(observations, dict(inputs))] if self.single else each_step(observations, inputs)
        self.is_deterministic, self.classes = _structure(model)
        self.steps, self._scores = len(self.given), (-1, np.empty(0))
        gaps = [inputs.get("dt", 1.0) for _, inputs in self.given]
        moves = elapses(gaps[0])[None] if self.single and predict_first else elapses(gaps, predict_first)
        self.moves, self.proposes, self.numbers = moves.tolist(), [False] * self.steps, [1.0] * self.steps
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
