"""The charts and words for a filter that follows one state."""

from typing import Any

import numpy as np

from beliefkit.beliefs.categorical import Categorical
from beliefkit.beliefs.names import Names
from beliefkit.beliefs.uniform import Uniform
from beliefkit.learning.checking import check
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.viz import arguments, attitude, outliers, planes, shapes
from beliefkit.viz.beliefs import as_categorical
from beliefkit.viz.experiment import Experiment, Phases
from beliefkit.viz.explorer import snapshots, timelines
from beliefkit.viz.explorer.narration import Narration
from beliefkit.viz.explorer.page import BEFORE, CORRECTED, Board
from beliefkit.viz.tuning import AS_GIVEN, Factors, Tuning

_TITLES = ("The belief before this step", "The belief after predicting", "The belief after correcting")
_MOST_OUTLIERS = 5


class FilterBoard(Board):
    """What every state's board has. `board_for` picks the subclass."""

    timelines: list[Any]
    outliers: dict[int, int | None]

    def __init__(self, first: Experiment) -> None:
        self._first = self._experiment = first
        self._scenario, self.tuning = first.scenario, first.tuning
        self._inside: tuple[Experiment, int, Phases] | None = None
        first_reading = int(first.scenario.seen[: first.steps].argmax())
        self.opening = (0, BEFORE) if first.scenario.story else (first_reading, CORRECTED)

    def _add_diagnostics(self) -> None:
        run = self._first.run
        # A gain has steps, state and reading. A rotation's is about the body's axes, which are not the angles shown.
        if np.ndim(run.steps.get("gain", 0)) == 3 and not self._first.raw.rotations:
            self.timelines.append(timelines.Gain(self.axis, run, self._scenario))
        elif "ess" in run.steps:
            self.timelines.append(timelines.SampleSize(self.axis))
        self.timelines.append(timelines.Surprise(self.axis, self._scenario.seen))

    def run(self, tuning: Tuning, factors: Factors) -> None:
        self._experiment = Experiment(self._scenario, factors, tuning)
        self.tuning, self.factors = tuning, factors

    def show_run(self) -> list[str]:
        experiment, scenario = self._experiment, self._scenario
        run, lines = experiment.run, [self._score()]
        self.outliers = dict.fromkeys(outliers.worst_first(run))
        used = np.any(run.steps.outlier > run.steps.get("rejected", False))
        self.uses_outliers = bool(used) and run.mean is not None and "outlier" not in scenario.modes
        if len(run) < (total := max(len(scenario), scenario.log_steps)):
            rest = "Fit and track use them all, so their figures differ, and the best noise may too."
            lines.insert(0, f"This page shows and judges {len(run):,} of the log's {total:,} steps. {rest}")
        if self.outliers:
            lines.append("\n".join(["Outliers, from the worst:", *outliers.described(run, scenario, _MOST_OUTLIERS)]))
        if scenario.diagnostics:
            truth = None if scenario.truth is None else scenario.truth[: len(run)]
            verdict = check(experiment.raw, truth, scenario.series(0, len(run)).get("sensor"), scenario.columns)
            if verdict.findings or verdict.nis is not None:  # Without innovations, too much noise would pass.
                lines += str(verdict).splitlines()[: 1 + len(verdict.findings) if scenario.story else None]
        return lines

    def _score(self) -> str:
        score = self._experiment.run.log_likelihood
        text = f"{type(self._scenario.tracker).__name__}: log-likelihood {score:.2f}"
        if (self.tuning, self.factors) == (self._first.tuning, AS_GIVEN):
            return f"{text}. This scores how well the readings were predicted. Noise that raises it fits them better."
        gain = score - self._first.run.log_likelihood
        if abs(gain) < 0.005:
            return f"{text}, the same as for the model as given."
        side, way = ("above", "better") if gain > 0 else ("below", "worse")
        return f"{text}. That is {abs(gain):.2f} {side} the model as given, so this explains the readings {way}."

    def show_timelines(self, component: int) -> None:
        for chart in self.timelines:
            chart.show(self._experiment.run, component, self.names[component])

    def _phases(self, step: int) -> Phases:
        if self._inside is None or self._inside[:2] != (self._experiment, step):
            self._inside = self._experiment, step, self._experiment.inside(step)
        return self._inside[2]


class DiscreteBoard(FilterBoard):
    def __init__(self, first: Experiment) -> None:
        super().__init__(first)
        scenario, self._states = first.scenario, first.run.names or range(first.run.probs.shape[1])
        self.names, self.axis = scenario.names or ["state"], timelines.TimeAxis(first.steps)
        indices = Names("state", self._states).indices
        self._truth = None if scenario.truth is None else indices(scenario.truth)
        landmarks = {name: indices(states).tolist() for name, states in scenario.landmarks.items()}
        self.snapshots = [bars := snapshots.Bars(self.names[0], self._states, landmarks)]
        start = self._named(self._phases(0).before).probs
        self._bars, self.timelines = bars, [timelines.Heat(self.axis, self._states, start, self._truth)]
        self._add_diagnostics()

    def _named(self, belief: Any) -> Categorical:
        return Categorical((as_categorical(belief) or belief).probs, self._states)

    def show_step(self, step: int, phase: int, component: int) -> tuple[str, list[str]]:
        experiment, beliefs = self._experiment, Phases(*map(self._named, self._phases(step)))
        earlier = beliefs[phase - 1].probs if phase else None
        truth = self._truth[step] if self._truth is not None and phase else None
        likelihood = self._likelihood(step) if phase == CORRECTED else None
        self._bars.show(_TITLES[phase], beliefs[phase].probs, earlier, likelihood, truth, experiment.run.probs.max())
        words = Narration(experiment, step, beliefs, 0, self.names[0])
        return words.lesson(phase, False), words.facts(phase)

    def _likelihood(self, step: int) -> np.ndarray | None:
        """Of the step's reading in each state, as a share of the greatest."""
        if not isinstance(model := self._experiment.tracker.model, DiscreteModel):
            return None
        given = {name: values[step] for name, values in self._scenario.keywords.items()}
        logs = model.log_likelihoods(given.pop("observations"), **given)
        return None if logs is None else np.exp(logs - logs.max())


class ContinuousBoard(FilterBoard):
    def __init__(self, first: Experiment) -> None:
        super().__init__(first)
        scenario, raw = first.scenario, first.raw
        self.names = [shapes.label_of(name, 40) for name in arguments.component_names(first.run)]
        self.axis = timelines.TimeAxis(first.steps, scenario.times)
        self._readings = scenario.direct_readings(raw, first.run)
        self._truth = None if scenario.truth is None else attitude.points(raw.space, scenario.truth[: first.steps])
        self.timelines = [timelines.Estimate(self.axis, self._readings, self._truth)]
        if scenario.diagnostics:
            self._add_diagnostics()
        if raw.angles or not scenario.diagnostics:  # Their bands are too thin to see.
            self.timelines.append(timelines.Spread(self.axis))
        self._density, self._plane = snapshots.Density(), self._plane_chart()
        self._attitude = snapshots.Attitude(raw.rotations[0]) if raw.rotations else None
        self.snapshots = [chart for chart in (self._plane, self._attitude, self._density) if chart]

    def _plane_chart(self) -> snapshots.Plane | None:
        if pair := planes.place(self.names):
            return snapshots.Map(pair, self.names, self._scenario.landmarks)
        if len(self.names) < 2 or self._first.raw.rotations:
            return None
        return snapshots.Plane([0, 1], self.names)

    def show_run(self) -> list[str]:
        lines, run, start = super().show_run(), self._experiment.run, self._experiment.start
        misses = np.abs(run.space.minus(self._readings, run.mean)) / run.std.clip(1e-100)
        steps = [step for step in self.outliers if not np.isnan(misses[step]).all()]
        self.outliers |= zip(steps, np.nanargmax(misses[steps], axis=1).tolist(), strict=True)
        if isinstance(chart := self._plane, snapshots.Map):
            step, std = shapes.least_sure(run, chart.pair, self._scenario.seen[: len(run)])
            box = [start.low[chart.pair], start.high[chart.pair]] if isinstance(start, Uniform) else []
            chart.show_run(run, self._readings, self._truth, step, box)
            if self._truth is None:
                lines.append(f"Past the start, it is least sure at {self._scenario.where(step)}: ± {std:.3g}.")
        return lines

    def show_step(self, step: int, phase: int, component: int) -> tuple[str, list[str]]:
        experiment, name = self._experiment, self.names[component]
        beliefs = Phases(*(experiment.shown(belief, step) for belief in self._phases(step)))
        mean, angles = beliefs[phase].mean, np.isin(range(len(self.names)), experiment.run.angles)
        truth = mean * np.nan if self._truth is None or not phase else self._truth[step]
        truth, reading = (np.where(angles, shapes.beside(x, mean, True), x) for x in (truth, self._readings[step]))
        curves = [np.column_stack(shapes.density(belief, component)) for belief in beliefs]
        self._density.show(_TITLES[phase], name, curves, phase, reading[component], truth[component])
        if self._plane:
            self._plane.show(beliefs[phase], beliefs[phase - 1] if phase else None, truth)
        if self._attitude:
            self._attitude.show(self._phases(step)[phase])
        words = Narration(experiment, step, beliefs, component, name)
        return words.lesson(phase, np.isfinite(reading[component])), words.facts(phase)


def board_for(first: Experiment) -> FilterBoard:
    return DiscreteBoard(first) if first.run.mean is None else ContinuousBoard(first)
