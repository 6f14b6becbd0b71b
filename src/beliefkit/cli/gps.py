"""The `gps` preset: its model, and the learning of its noise from the track."""

import os
import warnings
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.mixture import Mixture
from beliefkit.cli.job import Job
from beliefkit.errors import FormatError, LostTrackWarning, ModelError
from beliefkit.filters.run import Run
from beliefkit.io.columns import RowReader
from beliefkit.io.fixes import COLUMNS, Fixes, has_fix, on_earth
from beliefkit.io.logs import Log
from beliefkit.io.results import Column
from beliefkit.io.rows import Rows
from beliefkit.io.sections import Section
from beliefkit.io.setup import Setup
from beliefkit.learning.fitting import Fit, fit, fit_many
from beliefkit.learning.parameters import Parameter
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.models.sensor import Sensor

_DEFAULTS = {"position_std": 5.0, "noise_density": 0.1, "manoeuvre_density": 10.0}  # m, then m²/s³.
# A receiver smooths its own fixes, which then look exact however far off they are; and a track may start parked.
_LEAST = {"position_std": 1.0, "noise_density": 1e-4, "manoeuvre_density": 1.0}
_FEWEST_FIXES, _MOST_FIXES = 32, 2048
_MOST_ROWS_AHEAD = 500_000

_MODES = ("steady", "manoeuvre", "outlier")
_SWITCHING = [[0.96, 0.03, 0.01], [0.2, 0.79, 0.01], [0.6, 0.1, 0.3]]
_TURNING_SECONDS = 200.0  # A manoeuvre can change the velocity by the speed itself in this time.
_WILD_STD, _GATE = 500.0, 0.9999  # The gate takes what is too far off even for the outlier mode.


class GpsJob(Job):
    """Switches between steady travel, manoeuvres and wild fixes. `noise` holds the three numbers that size them."""

    diagnostics = False

    def __init__(self, file: Any, log: str, columns: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        if given := [name for name, value in settings.items() if value is not None]:
            raise ModelError(f"{given[0].replace('kind', 'filter')}: the gps preset has its own filter")
        try:
            with Section(file.document) as top, top.section("gps") as section:
                values = {name: section.get(name, float, None) for name in _DEFAULTS}
                with (names := top.section("columns", {})).blamed():
                    self._columns = COLUMNS.changed(names.entries)
            self._given = {name: value for name, value in values.items() if value is not None}
            if not all(0 < value < 1e100 for value in self._given.values()):
                raise ModelError("gps: every noise must be a positive number")
        except ModelError as error:
            raise FormatError(f"{file.source}: {error}") from None
        self.noise, self._learned = _DEFAULTS | self._given, False
        self._learning, self._live = len(self._given) < len(_DEFAULTS), log == "-" or not os.path.isfile(log)
        self._sample: list[Rows] = []
        self._sampled = self._outliers = 0
        super().__init__(file, log, columns, settings)
        self._fixes = Fixes(self.log)

    def make_reader(self, columns: Mapping[str, Any]) -> RowReader:
        return RowReader(self.setup.model, self._columns.changed(columns), untimed=True, derived=["pace"])

    def make_setup(self, **values: Any) -> Setup:
        noise = self.noise | values
        variance, manoeuvre = noise["position_std"] ** 2, noise["manoeuvre_density"]

        def sharp(pace: float) -> float:
            return manoeuvre + pace * pace / _TURNING_SECONDS

        models = [
            Model(Motion.constant_velocity(2, density), Sensor(np.eye(2, 4), noise_cov=scatter, gate=_GATE))
            for density, scatter in (
                (noise["noise_density"], variance),
                (sharp, variance),
                (sharp, 100 * variance + _WILD_STD**2),
            )
        ]
        start = Mixture([Gaussian(np.zeros(4), [1e8, 1e8, 1e4, 1e4])] * 3, [0.8, 0.2, 1e-5])
        return Setup(models, start, self._columns, _MODES, _SWITCHING)

    def blocks(self) -> Iterator[Rows]:
        """A file's noise is learned before its first row is answered, and a pipe's again whenever its fixes double."""
        blocks: Iterator[Rows] = map(self._fixes.on_plane, self.log.blocks())
        if self._learning and not self._live:
            ahead = self._look_ahead(blocks)
            self._learn()
            self._learning, blocks = False, chain(ahead, blocks)
        for rows in blocks:
            while self._learning and rows.size:
                goal = max(_FEWEST_FIXES, 1 << self._sampled.bit_length())
                cut = np.searchsorted(np.cumsum(has_fix(rows)), goal - self._sampled) + 1
                part, rows = rows.take(slice(cut)), rows.take(slice(cut, None))
                yield part
                self._gather(part)
                if self._sampled == goal:
                    self._learn()
                    self._learning = goal < _MOST_FIXES
            if rows.size:
                yield rows
        self._fixes.finish()

    def _look_ahead(self, blocks: Iterator[Rows]) -> list[Rows]:
        ahead, count = [], 0
        for rows in blocks:
            ahead.append(rows)
            self._gather(rows)
            if self._sampled == _MOST_FIXES or (count := count + rows.size) > _MOST_ROWS_AHEAD:
                break
        return ahead

    def _gather(self, rows: Rows) -> None:
        """Add to the fixes to learn from, a track at a time, since a fix says nothing without its neighbours."""
        rows = rows.take(rows.by_track())
        self._sample.append(rows.take(np.flatnonzero(has_fix(rows))[: _MOST_FIXES - self._sampled]))
        self._sampled += self._sample[-1].size

    def _learn(self) -> Fit | None:
        """Fit the noise that the model file leaves open, if there are fixes enough."""
        rows = Rows.join(self._sample)
        self._fixes.check_clock(rows)
        if rows.size < _FEWEST_FIXES + 2 * (len(np.unique(rows["track"])) - 1):
            return None
        steps = Log(self.log.name, self.log.reader).steps(rows.take(rows.by_track()))
        series = steps.of_all()

        def likelihood(position_std: float) -> float:
            tracker, belief = self.build(position_std=position_std)
            return float(np.sum((tracker.run_many if steps.many else tracker.run)(belief, **series).log_likelihood))

        # From far too little noise every fix is an outlier, and the likelihood has no slope to follow.
        with warnings.catch_warnings(action="ignore", category=LostTrackWarning):
            first = _DEFAULTS | {"position_std": max(5 * 3.0 ** np.arange(6), key=likelihood)}
        start = {name: Parameter(first[name], low=_LEAST[name]) for name in first if name not in self._given}
        best = (fit_many if steps.many else fit)(self.build, start, **series)
        self._adopt(best.parameters)
        return best

    def _adopt(self, noise: Mapping[str, float]) -> None:
        self.noise, self._learned = {**self.noise, **noise, **self._given}, True
        self.setup = self.make_setup()
        self.follower.tracker = self.setup.filter()

    def fitted(self) -> tuple[str, Fit]:
        """The text of a model file that holds the noise, and the result of the fit."""
        import tomlkit

        self._look_ahead(map(self._fixes.on_plane, self.log.blocks()))
        if not self._learning or (best := self._learn()) is None:
            raise ModelError(
                f"gps: a fit takes {_FEWEST_FIXES} fixes with times, and a file that leaves some noise out"
            )
        document: Any = tomlkit.parse(self.file.text)
        document["gps"].update(self.noise)
        return tomlkit.dumps(document), best

    def describe(self, run: Run, rows: Rows, covariance: bool = False) -> Iterator[Column]:
        if covariance:
            raise ModelError("covariance: the gps preset writes only position_std and speed_std")
        wild = np.where(has_fix(rows), np.maximum(run.probs[:, 2], run.steps.rejected), np.nan)
        self._outliers += int(np.count_nonzero(wild > 0.5))
        return on_earth(run, rows, p_manoeuvre=run.probs[:, 1], p_outlier=wild)

    def notes(self) -> list[str]:
        if self._outliers > max(10, 0.1 * self._fixes.count):
            advice = "The noise does not suit the whole track: split it, or state a larger position_std"
            warnings.warn(
                f"{self._outliers / self._fixes.count:.0%} of fixes look like outliers. {advice}", stacklevel=1
            )
        numbers = ", ".join(f"{name} {value:.3g}" for name, value in self.noise.items())
        return [f"noise {'learned' if self._learned else 'assumed'}: {numbers}; outliers: {self._outliers:,}"]

    def state(self) -> dict[str, Any]:
        sample = list(self._sample) if self._learning else None
        return super().state() | {"noise": self.noise if self._learned else None, "sample": sample}

    def resume(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        state = super().resume(path)
        if "noise" not in state:
            raise FormatError(f"{os.fspath(path)}: was not saved by the gps preset")
        return state

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        if state.get("noise") or self._learned:
            self._adopt(state["noise"] or _DEFAULTS)
            self._learning, self._learned = False, bool(state["noise"])
        if state.get("sample") is not None and len(self._given) < len(_DEFAULTS):  # A pipe ended while learning.
            self._sample = list(map(Rows, state["sample"]))
            self._sampled, self._learning, self._live = sum(rows.size for rows in self._sample), True, True
