"""Running a scenario again with more or less noise assumed, and looking inside one step."""

from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs.categorical import Categorical
from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.step import Step
from beliefkit.beliefs.stock import as_stock
from beliefkit.filters.base import Filter
from beliefkit.filters.fused import FusedFilter
from beliefkit.filters.particle.filter import ParticleFilter
from beliefkit.filters.particle.resampling import KLD
from beliefkit.filters.retuning import retuned
from beliefkit.filters.run import Run
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.viz import outliers
from beliefkit.viz.scenario import Scenario
from beliefkit.viz.tuning import AS_GIVEN, Factors, Tuning

MOST_STEPS = 100_000
_MOST_NUMBERS = 10_000_000  # Particles, or entries of beliefs, over all steps: what a slider can wait for.


class Phases(NamedTuple):
    """One step's beliefs."""

    before: Any
    predicted: Any
    corrected: Any


def _affordable_steps(scenario: Scenario) -> int:
    tracker = scenario.tracker
    if isinstance(tracker.model, DiscreteModel):
        cost = len(tracker.model.states)
    else:
        belief = as_stock(scenario.start, "start")
        cost = len(belief) if isinstance(belief, Categorical) else belief.space.size**2
    if isinstance(tracker, ParticleFilter):
        cost += tracker.particles.high if isinstance(tracker.particles, KLD) else tracker.particles or 1000
    cost *= 1 if tracker.model is not None and tracker.compiled else 100
    return min(len(scenario), MOST_STEPS, max(50, _MOST_NUMBERS // cost))


def _fresh(tracker: Filter) -> Filter:
    """A copy that draws what the filter would draw next."""
    twin = retuned(tracker, *AS_GIVEN)
    if isinstance(twin, ParticleFilter):
        twin.keep_clouds = False
    return twin


class Experiment:
    """The first `steps` steps of a scenario, under one choice of noise.

    Attributes:
        raw: The filter's own run.
        run: That run as the scenario shows it, with its outliers marked.
    """

    def __init__(self, scenario: Scenario, factors: Factors = AS_GIVEN, tuning: Tuning | None = None) -> None:
        self.scenario, self.factors, self.tuning = scenario, factors, tuning or Tuning(scenario)
        self.tracker, self.start = self.tuning.build(factors)
        self.steps = _affordable_steps(scenario)
        self.raw = _fresh(self.tracker).run(self.start, **scenario.series(0, self.steps))
        self.run = outliers.marked(scenario.shown(self.raw), scenario)

    def inside(self, step: int) -> Phases:
        tracker, before, series = _fresh(self.tracker), self.start, self.scenario.series(step, step + 1)
        if step:
            before = tracker.run(before, **self.scenario.series(0, step)).final
        predicted = before
        if series["predict_first"] or isinstance(tracker, FusedFilter):  # A stock one converts the start.
            blind: dict[str, Any] = {**series, "observations": [None]}
            predicted = _fresh(tracker).run(before, **blind).final
        return Phases(*map(as_stock, (before, predicted, tracker.run(before, **series).final)))

    def shown(self, belief: Any, step: int) -> Any:
        """A belief of this step, in the components of `run`."""
        if not self.raw.rotations:
            return belief
        alone = Run(Step(log_likelihood=np.zeros(1)), belief, belief.mean[None], belief.cov[None])
        alone = self.scenario.shown(alone._with(angles=self.raw.angles, rotations=self.raw.rotations), step)
        return Gaussian(alone.mean[0], (alone.cov[0] + alone.cov[0].T) / 2)
