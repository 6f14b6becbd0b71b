"""A model file's noise, as the explorer changes it. What the page shows is what the tuned file gives."""

import copy
import json
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from beliefkit.cli.gps import GpsJob
from beliefkit.cli.imu import ImuJob
from beliefkit.cli.job import Job
from beliefkit.cli.tuning import NOISE, fit_file
from beliefkit.errors import FormatError
from beliefkit.filters.base import Filter
from beliefkit.filters.retuning import flatter
from beliefkit.io.logs.log import Steps
from beliefkit.io.models.files import NOISE_FACTORS, PomdpFile, PythonFile, TomlFile
from beliefkit.learning.fitting import fit, fit_many
from beliefkit.viz.scenario import Scenario
from beliefkit.viz.tuning import AS_GIVEN, Factors, Tuning, rounded

_PROCESS, _SENSOR = ("motion", "modes", "transition"), ("sensor", "sensors", "observation")
_GATE = 0.999


class _FileTuning(Tuning):
    """`values` are the parameters that a fit has changed. `arguments` are the logs and options, as they were typed."""

    def __init__(self, scenario: Scenario, job: Any, steps: Steps | None, arguments: Sequence[str]) -> None:
        super().__init__(scenario)
        self.job, self.values = job, dict[str, Any]()
        self.steps: Any = steps
        suffix = ".py" if isinstance(job.file, PythonFile) else ".toml"
        path = Path(job.file.source)
        self.file_name, self.can_fit = f"{path.stem}-tuned{suffix}", steps is not None
        self.command = shlex.join(["beliefkit", "track", str(path.with_name(self.file_name)), *arguments])

    def _values(self, factors: Factors) -> dict[str, Any]:
        """The parameters that differ from the file's."""
        raise NotImplementedError

    def _with(self, values: Mapping[str, Any]) -> "_FileTuning":
        twin = copy.copy(self)
        twin.values = dict(values)
        return twin

    def build(self, factors: Factors) -> tuple[Filter, Any]:
        return self.job.build(**self._values(factors))

    def file_text(self, factors: Factors) -> str:
        return self.job.file.with_values(self._values(factors))

    def fitted(self) -> tuple[Tuning, Factors, str]:
        """As `beliefkit fit` does it, on all of the log."""
        values, report, _ = fit_file(self.job, lambda: self.steps)
        return self._with(values), AS_GIVEN, report


class _TomlTuning(_FileTuning):
    def _noises(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The process noises and the sensor noises, by key."""
        noises = {
            key: value
            for key, value in (self.job.file.parameters | self.values).items()
            if _is_table(key) or (key.rpartition(".")[2] in {*NOISE, "std"} and np.any(value))
        }
        process, sensor = ({k: v for k, v in noises.items() if k.partition(".")[0] in of} for of in (_PROCESS, _SENSOR))
        return process, sensor

    def _values(self, factors: Factors) -> dict[str, Any]:
        values = dict(self.values)
        for noises, factor in zip(self._noises(), factors, strict=True):
            if factor != 1:
                values |= {key: _scaled(key, np.array(value, float), factor) for key, value in noises.items()}
        return values

    def settings(self, factors: Factors) -> tuple[list[str], list[str]]:
        values = self._values(factors)
        process, sensor = (
            [f"{key} = {json.dumps(rounded(values.get(key, value), 7))}" for key, value in noises.items()]
            for noises in self._noises()
        )
        others = [key for key in self.values if not any(key in noises for noises in self._noises())]
        return process, sensor + [f"{key} = {json.dumps(rounded(values[key], 7))}" for key in others]

    def gated(self) -> Tuning | None:
        import tomlkit

        if not (self.can_fit and self.job.file.document.keys() & {"motion", "modes"}):
            return None
        document: Any = tomlkit.parse(self.job.file.text)
        sensors = document["sensors"].values() if "sensors" in document else [document["sensor"]]
        if not (ungated := [each for each in sensors if not {"gate", "degrees_of_freedom"} & set(each)]):
            return None
        for sensor in ungated:
            sensor["gate"] = _GATE
        twin = self._with(self.values)
        twin.job = copy.copy(self.job)
        twin.job.file = TomlFile(self.job.file.source, tomlkit.dumps(document))
        return twin


def _is_table(key: str) -> bool:
    return key.partition(".")[0] in ("transition", "observation")


def _scaled(key: str, value: np.ndarray, factor: float) -> Any:
    """A matrix is hardly rounded, so that it stays a covariance, or its rows still sum to 1."""
    if _is_table(key):
        return rounded(flatter(value, factor), 12)
    return rounded(value * factor ** (1 if key.endswith("std") else 2), 4 if value.ndim < 2 else 12)


class _GpsTuning(_TomlTuning):
    def _noises(self) -> tuple[dict[str, Any], dict[str, Any]]:
        process = self.job.noise | self.values
        return process, {"position_std": process.pop("position_std")}

    def file_text(self, factors: Factors) -> str:
        return self.job.with_noise(self.job.noise | self._values(factors))

    def fitted(self) -> tuple[Tuning, Factors, str]:
        better, gain = self.job.better_noise(self.steps.keywords | {"track": self.steps.rows["track"][self.steps.row]})
        report = f"the log-likelihood is {gain:,.0f} higher" if better else "no noise fits clearly better than at first"
        return self._with({name: float(value) for name, value in better.items()}), AS_GIVEN, report


class _PythonTuning(_FileTuning):
    def _values(self, factors: Factors) -> dict[str, Any]:
        earlier, named = self.job.file.fitted, zip(NOISE_FACTORS, factors, strict=True)
        return self.values | {name: earlier.get(name, 1) * factor for name, factor in named if factor != 1}

    def fitted(self) -> tuple[Tuning, Factors, str]:
        if self.job.file.parameters:
            return super().fitted()
        return self.fitted_factors(fit_many if self.steps.many else fit, self.steps.of_all())


class _NoTuning(Tuning):
    def settings(self, factors: Factors) -> tuple[list[str], list[str]]:
        return [], []


def tuning_of(scenario: Scenario, job: Job, steps: Steps | None, arguments: Sequence[str]) -> Tuning:
    """Without `steps`, as for many objects, there is no fit."""
    if isinstance(job.file, PomdpFile):
        with suppress(FormatError):  # It is too large for TOML.
            job.file = job.file.as_toml()
            job.setup = job.make_setup()
    if isinstance(job, ImuJob):
        return _NoTuning(scenario)
    if isinstance(job.file, PomdpFile):
        return Tuning(scenario)
    if isinstance(job.file, TomlFile):
        return (_GpsTuning if isinstance(job, GpsJob) else _TomlTuning)(scenario, job, steps, arguments)
    return _NoTuning(scenario) if steps is None else _PythonTuning(scenario, job, steps, arguments)
