"""The `gps` preset: its model, and the learning of its noise from the track."""

import math
import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from beliefkit.beliefs.base import Belief
from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.mixture import Mixture
from beliefkit.cli.job import Job
from beliefkit.errors import FormatError, ModelError, expecting_lost_tracks
from beliefkit.filters.base import Filter
from beliefkit.filters.run import Run
from beliefkit.io.logs.columns import Columns, RowReader
from beliefkit.io.logs.fixes import COLUMNS, Fixes, has_fix, on_earth
from beliefkit.io.logs.log import Log
from beliefkit.io.logs.results import Column, FirstSteps
from beliefkit.io.logs.rows import LogRows, starts_of
from beliefkit.io.models.files import TomlFile
from beliefkit.io.models.sections import Section
from beliefkit.io.models.setup import Setup
from beliefkit.learning.checking import Verdict, check
from beliefkit.learning.fitting import Fit, TracksByLength, fit, fit_many
from beliefkit.learning.parameters import Parameter
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.models.sensor import Sensor

_DEFAULTS = {"position_std": 5.0, "noise_density": 0.1, "manoeuvre_density": 10.0}  # m, then m²/s³.
# A receiver smooths its own fixes, which then look exact however far off they are; and a track may start parked.
_LEAST = {"position_std": 1.0, "noise_density": 1e-4, "manoeuvre_density": 1.0}
_LEAST_BEYOND_STATED = 0.01  # Of position_std, where the receiver states each fix's own error.
_FEWEST_FIXES, _MOST_FIXES = 32, 2048
_MOST_ROWS_AHEAD = 500_000
_CHECKED_STRETCHES, _STRETCH = 32, 512  # Of a long log, the check refits this many stretches of this many rows.
# Other noise is better if it gains this much log-likelihood, which chance gives once in 300 (half a chi-square with
# three degrees of freedom), and this much for each fix, which a variance that is off by 15% costs.
_SIGNIFICANT_GAIN, _LEAST_GAIN_PER_FIX = 7.0, 0.01

_MODES = ("steady", "manoeuvre", "outlier")
_SWITCHING = [[0.96, 0.03, 0.01], [0.2, 0.79, 0.01], [0.6, 0.1, 0.3]]
_TURNING_SECONDS = 200.0  # A manoeuvre can change the velocity by the speed itself in this time.
_OUTLIER_STD, _GATE = 500.0, 0.9999  # The gate takes what is too far off even for the outlier mode.


def _steady(noise_density: float) -> float:
    return noise_density


def _turning(manoeuvre_density: float, pace: float) -> float:
    return manoeuvre_density + pace * pace / _TURNING_SECONDS


def _sound(position_std: float, fix_std: float = 0.0) -> float:
    return position_std * position_std + fix_std * fix_std


def _wild(position_std: float, fix_std: float = 0.0) -> float:
    return 100 * position_std * position_std + _OUTLIER_STD**2 + fix_std * fix_std


def _setup(steady: Any, turning: Any, sound: Any, wild: Any, columns: Columns = COLUMNS) -> Setup:
    """From the modes' noise densities and the variances of their fixes."""
    models = [
        Model(Motion.constant_velocity(2, density), Sensor(np.eye(2, 4), noise_cov=variance, gate=_GATE))
        for density, variance in [(steady, sound), (turning, sound), (turning, wild)]
    ]
    start = Mixture([Gaussian(np.zeros(4), [1e8, 1e8, 1e4, 1e4])] * 3, [0.8, 0.2, 1e-5])
    return Setup(models, start, columns, _MODES, _SWITCHING)


@cache
def _with_noise_as_inputs() -> tuple[Filter, Belief]:
    setup = _setup(_steady, _turning, _sound, _wild)
    return setup.filter(), setup.belief


class GpsJob(Job):
    """Switches between steady travel, manoeuvres and outliers. `noise` holds the three numbers that size them."""

    diagnostics = False
    file: TomlFile

    def __init__(self, file: TomlFile, log: Any, columns: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        if given := [name for name, value in settings.items() if value is not None]:
            raise ModelError(f"{given[0].replace('kind', 'filter')}: the gps preset has its own filter")
        try:
            with Section(file.document) as top, top.section("gps") as section:
                values = {name: section.get(name, float, None) for name in _DEFAULTS}
                with (names := top.section("columns", {})).naming_errors():
                    self._columns = COLUMNS.changed(names.entries)
            self._given = {name: value for name, value in values.items() if value is not None}
            if not all(0 < value < 1e100 for value in self._given.values()):
                raise ModelError("gps: every noise must be a positive number")
        except ModelError as error:
            raise FormatError(f"{file.source}: {error}") from None
        self.noise, self._learned = _DEFAULTS | self._given, False
        self._learning = len(self._given) < len(_DEFAULTS)
        self._sample: list[LogRows] = []
        self._sampled = self._outliers = 0
        super().__init__(file, log, columns, settings)
        self._fixes, self._live = Fixes(self.log), log in ("-", ["-"]) or self.log.is_live

    def make_reader(self, columns: Mapping[str, Any]) -> RowReader:
        return RowReader(self.setup.model, self._columns.changed(columns), untimed=True, derived=["pace"])

    def make_setup(self, **values: Any) -> Setup:
        noise = self.noise | values
        std, manoeuvre = noise["position_std"], noise["manoeuvre_density"]
        return _setup(
            noise["noise_density"],
            lambda pace: _turning(manoeuvre, pace),
            lambda fix_std=0.0: _sound(std, fix_std),
            lambda fix_std=0.0: _wild(std, fix_std),
            self._columns,
        )

    def _trial(self, **values: Any) -> tuple[Filter, Belief, dict[str, float]]:
        """As `build`, for a fit: every trial has the same filter, so nothing is traced again."""
        return *_with_noise_as_inputs(), self.noise | values

    def blocks(self) -> Iterator[LogRows]:
        """A file's noise is learned before its first row is answered, and a pipe's again whenever its fixes double."""
        blocks: Iterator[LogRows] = map(self._fixes.on_plane, self.log.blocks())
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

    def _look_ahead(self, blocks: Iterator[LogRows]) -> list[LogRows]:
        ahead, count = [], 0
        for rows in blocks:
            ahead.append(rows)
            self._gather(rows)
            if self._sampled == _MOST_FIXES or (count := count + rows.size) > _MOST_ROWS_AHEAD:
                break
        return ahead

    def _gather(self, rows: LogRows) -> None:
        """Add to the fixes to learn from, a track at a time, since a fix says nothing without its neighbours."""
        rows = rows.take(rows.by_track())
        self._sample.append(rows.take(np.flatnonzero(has_fix(rows))[: _MOST_FIXES - self._sampled]))
        self._sampled += self._sample[-1].size

    def _learn(self) -> Fit | None:
        """Fit the noise that the model file leaves open, if there are fixes enough."""
        rows = LogRows.join(self._sample)
        self._fixes.check_clock(rows)
        if rows.size < _FEWEST_FIXES + 2 * (len(np.unique(rows["track"])) - 1):
            return None
        steps = Log(self.log.source, self.log.reader).steps(rows.take(rows.by_track()))
        series, first = steps.of_all(), self._first_guess(TracksByLength(**steps.of_many()))
        least = _least(rows.get("input fix_std"))
        start = {name: Parameter(first[name], low=least[name]) for name in first if name not in self._given}
        best = (fit_many if steps.many else fit)(self._trial, start, **series)
        self._adopt(best.parameters)
        return best

    def _first_guess(self, tracks: TracksByLength) -> dict[str, float]:
        """From far too little noise every fix is an outlier, and the likelihood has no slope to follow."""
        with expecting_lost_tracks():
            best = max(5 * 3.0 ** np.arange(6), key=lambda std: tracks.terms(*self._trial(position_std=std)).sum())
        return _DEFAULTS | {"position_std": float(best)}

    def _adopt(self, noise: Mapping[str, float]) -> None:
        self.noise, self._learned = {**self.noise, **noise, **self._given}, True
        self.setup = self.make_setup()
        self.follower.tracker = self.setup.filter()

    def fitted(self) -> tuple[str, Fit]:
        """The text of a model file that holds the noise, and the result of the fit."""
        self._look_ahead(map(self._fixes.on_plane, self.log.blocks()))
        if not self._learning or (best := self._learn()) is None:
            raise ModelError(
                f"gps: a fit takes {_FEWEST_FIXES} fixes with times, and a file that leaves some noise out"
            )
        return self.with_noise(self.noise), best

    def with_noise(self, noise: Mapping[str, float]) -> str:
        """The model file's text, with these numbers in it."""
        import tomlkit

        document: Any = tomlkit.parse(self.file.text)
        document["gps"].update(noise)
        return tomlkit.dumps(document)

    def describe(self, run: Run, rows: LogRows, covariance: bool = False) -> Iterator[Column]:
        if covariance:
            raise ModelError("covariance: the gps preset writes only position_std and speed_std")
        p_outlier = np.where(has_fix(rows), np.maximum(run.probs[:, 2], run.steps.rejected), np.nan)
        self._outliers += int(np.count_nonzero(p_outlier > 0.5))
        return on_earth(run, rows, p_manoeuvre=run.probs[:, 1], p_outlier=p_outlier)

    def notes(self) -> list[str]:
        if self._outliers > max(10, 0.1 * self._fixes.count):
            advice = "If they are sound, --check says whether other noise fits better"
            warnings.warn(
                f"{self._outliers / self._fixes.count:.0%} of fixes look like outliers. {advice}", stacklevel=1
            )
        numbers = ", ".join(f"{name} {value:.3g}" for name, value in self.noise.items())
        return [f"noise {'learned' if self._learned else 'assumed'}: {numbers}; outliers: {self._outliers:,}"]

    def check(self, first_steps: FirstSteps) -> Verdict:
        """A likelihood-ratio test of the noise, so that any advice is known to make the fit better.

        The general rules do not serve: they take the filter for one Gaussian, and know nothing of the least noise.
        """
        verdict = check(first_steps.run)
        if verdict.nis is None or verdict.nis_bounds is None:
            return verdict
        findings, notes = [], []
        fixes = np.count_nonzero(~np.isnan(first_steps.keywords["observations"][:, 0]))
        just_fitted = self._learned and not (self._given or self._live) and fixes == self._sampled
        better, gain = ({}, 0.0) if just_fitted else self.better_noise(first_steps.keywords)
        if better:
            findings.append(_advice(self.noise, better, gain))
        elif verdict.nis > verdict.nis_bounds[1] and not self._live:  # A pipe's first rows had other noise.
            findings.append("The fixes stray farther than the model allows, and no other noise fits them better.")
        elif verdict.nis < verdict.nis_bounds[0] or not verdict.white:
            notes.append(
                "The innovations are not quite as the model has them, as when a receiver smooths its fixes or a "
                "course is held exactly, but no noise that the preset learns fits clearly better."
            )
        if verdict.lost:
            findings.append(f"The track was lost at {verdict.lost} of {len(first_steps.run)} steps.")
        return replace(
            verdict,
            ok=not findings,
            findings=tuple(findings),
            notes=tuple(notes),
            process_noise=None,
            sensor_noise=None,
        )

    def better_noise(self, keywords: Mapping[str, np.ndarray]) -> tuple[dict[str, float], float]:
        """Noise that fits these steps clearly better than the present one, if any does, and the gain."""
        stretches = _stretches(keywords["track"])
        names = keywords.keys() & {"observations", "dt", "pace", "fix_std"}
        series: dict[str, Any] = {name: [keywords[name][rows] for rows in stretches] for name in names}
        # A stretch may lie anywhere on the plane, and the start belief is at the origin.
        series["observations"] = [
            fixes - np.nan_to_num(fixes[np.isnan(fixes[:, 0]).argmin()]) for fixes in series["observations"]
        ]
        count = sum(np.count_nonzero(~np.isnan(fixes[:, 0])) for fixes in series["observations"])
        if count < _FEWEST_FIXES + 2 * (len(stretches) - 1):
            return {}, 0.0
        tracks = TracksByLength(predict_first=False, **series)
        least = {name: low if self.noise[name] >= low else 0.0 for name, low in _least(keywords.get("fix_std")).items()}
        with expecting_lost_tracks():
            present = tracks.terms(*self._trial()).sum()
        start = {name: Parameter(value, low=least[name]) for name, value in self._first_guess(tracks).items()}
        best = fit_many(self._trial, start, predict_first=False, **series)
        gain = best.log_likelihood - present
        return (best.parameters, gain) if gain > max(_SIGNIFICANT_GAIN, _LEAST_GAIN_PER_FIX * count) else ({}, 0.0)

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
            self._sample = list(map(LogRows, state["sample"]))
            self._sampled, self._learning, self._live = sum(rows.size for rows in self._sample), True, True


def _least(stated: np.ndarray | None) -> dict[str, float]:
    """The least noise to learn from fixes with these stated errors."""
    return _LEAST | {"position_std": _LEAST_BEYOND_STATED} if stated is not None and stated.all() else _LEAST


def _stretches(tracks: np.ndarray) -> list[np.ndarray]:
    """The steps of each track; of a long log, only some stretches that are spread evenly through it."""
    order = np.argsort(tracks, kind="stable")
    stretches = np.split(order, starts_of(tracks[order])[1:])
    if len(tracks) <= _CHECKED_STRETCHES * _STRETCH:
        return stretches
    stretches = [rows[first : first + _STRETCH] for rows in stretches for first in range(0, len(rows), _STRETCH)]
    return stretches[:: math.ceil(len(tracks) / (_CHECKED_STRETCHES * _STRETCH))]


def _advice(noise: Mapping[str, float], better: Mapping[str, float], gain: float) -> str:
    """All three numbers are given, since one of them changed alone may fit worse."""
    values = ", ".join(f"{name} = {value:.3g}" for name, value in better.items())
    advice = f"The log-likelihood is {gain:,.0f} higher with {values}."
    ratio = better["position_std"] / noise["position_std"]
    if not 1 / 1.15 < ratio < 1.15:
        return f"The sensor noise looks too {'small' if ratio > 1 else 'large'}. {advice}"
    name = max(("noise_density", "manoeuvre_density"), key=lambda name: abs(math.log(better[name] / noise[name])))
    return f"The process noise looks too {'small' if better[name] > noise[name] else 'large'}. {advice}"
