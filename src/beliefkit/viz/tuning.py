"""Changing a scenario's noise, reading the result off, and fitting it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from beliefkit.filters.base import Filter
from beliefkit.filters.imm import InteractingFilter
from beliefkit.filters.retuning import retuned
from beliefkit.learning.fitting import Fit, fit
from beliefkit.learning.parameters import Parameter
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.functions import UserFunction
from beliefkit.models.model import Model
from beliefkit.viz.scenario import Scenario

Factors = tuple[float, float]  # Multiples of the process noise's and the sensor noise's standard deviations.
AS_GIVEN: Factors = (1.0, 1.0)


def rounded(value: Any, digits: int) -> Any:
    """A number, or nested lists of numbers, to so many significant digits."""
    return np.vectorize(lambda number: float(f"{number:.{digits}g}"), [float])(value).tolist()


class Tuning:
    """The noise of a scenario's own filter. A subclass takes it from a model file, and can write that again.

    Attributes:
        reach: The greatest factor, and the inverse of the least.
        file_name, command: A name for the tuned model file, and the command that runs it. Empty if there is no file.
    """

    file_name = command = ""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.can_fit = scenario.tracker.rng is None  # A fit of particles can take minutes, so it is left to files.
        self.reach = 10.0 if isinstance(scenario.tracker.model, DiscreteModel) else 100.0

    def build(self, factors: Factors) -> tuple[Filter, Any]:
        """The filter and its start belief."""
        return retuned(self.scenario.tracker, *factors), self.scenario.start

    def settings(self, factors: Factors) -> tuple[list[str], list[str]]:
        """A line for each process noise that the factors change, and for each sensor noise."""
        tracker, (process, sensor) = self.build(AS_GIVEN)[0], factors
        if isinstance(tracker.model, DiscreteModel):
            table = "{}: each probability to the power {:.3g}".format
            seen = [table("observation", 1 / sensor)] if tracker.model.observation_tables else []
            return [table("transition", 1 / process)], seen
        modes = tracker.filters if isinstance(tracker, InteractingFilter) else [tracker]
        lines: tuple[list[str], list[str]] = [], []
        for model in (mode.model for mode in modes if isinstance(mode.model, Model)):
            lines[0].extend(_noise_lines("Motion", model.motion, process))
            for name, each in model.sensors.items():
                lines[1].extend(_noise_lines("Sensor" if name is None else f"Sensor {name}", each, sensor))
        return list(dict.fromkeys(lines[0])), list(dict.fromkeys(lines[1]))

    def file_text(self, factors: Factors) -> str:
        raise NotImplementedError

    def gated(self) -> "Tuning | None":
        """The same with a gate on each sensor, if one lacks it and can be given it."""
        return None

    def fitted(self) -> tuple["Tuning", Factors, str]:
        """The tuning and the factors that make the readings likeliest, and a report."""
        return self.fitted_factors(fit, self.scenario.series())

    def fitted_factors(self, fit: Callable[..., Fit], series: Mapping[str, Any]) -> tuple["Tuning", Factors, str]:
        free = Parameter(1.0, 1 / self.reach, self.reach)
        names = [name for name, lines in zip(("process", "sensor"), self.settings(AS_GIVEN), strict=True) if lines]
        best = fit(lambda process=1, sensor=1: self.build((process, sensor)), dict.fromkeys(names, free), **series)
        return self, (best.parameters.get("process", 1.0), best.parameters.get("sensor", 1.0)), str(best)


def _noise_lines(owner: str, part: Any, factor: float) -> Iterator[str]:
    own = "noise_density" if part.tolerance else "noise_cov"
    for name, noise in ((own, part.noise), ("action_noise_cov", part.action_noise)):
        if isinstance(noise, UserFunction) and noise.densities:
            yield from (f"{owner}: {key}={rounded(each * factor**2, 6)}" for key, each in noise.densities.items())
        elif isinstance(noise, UserFunction):
            yield f"{owner}: {noise.role} times {factor**2:.6g}"
        elif noise is not None and noise.any():
            yield f"{owner}: {name}={rounded(noise * factor**2, 6)}"
