"""The `gps` preset: latitude and longitude in, filtered position and speed out, with noise learned from the track."""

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
from beliefkit.io.columns import Columns
from beliefkit.io.geodesy import roll_back, unroll
from beliefkit.io.logs import Log
from beliefkit.io.results import Column
from beliefkit.io.rows import Rows
from beliefkit.io.sections import Section
from beliefkit.io.setup import Setup
from beliefkit.learning.fitting import fit_many
from beliefkit.learning.parameters import Parameter
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.models.sensor import Sensor

_DEFAULTS = {"position_std": 5.0, "noise_density": 0.1, "manoeuvre_density": 10.0}  # m, and m²/s³.
# Receivers smooth their own fixes, which then look exact however far off they are.
_LEAST = {"position_std": 1.0, "noise_density": 1e-4, "manoeuvre_density": 1.0}
_TURNING_SECONDS = 200.0  # A manoeuvre can change the velocity by the speed itself in this time.
_WILD_STD, _GATE = 500.0, 0.9999
_FEWEST_FIXES, _MOST_FIXES = 32, 2048
_COLUMNS = Columns(
    observation=["latitude", "longitude"],
    inputs={"pace": "latitude"},  # It is worked out from the fixes.
    aliases={
        "latitude": ["lat", "latitude deg", "lat deg", "latitude degrees", "gps lat", "gps latitude"],
        "longitude": [
            "lon",
            "lng",
            "long",
            "longitude deg",
            "lon deg",
            "longitude degrees",
            "gps lon",
            "gps longitude",
        ],
        "time": ["time s", "seconds", "epoch", "unix time", "gps time", "basedatetime"],
    },
)
# Steady travel, a sharp change of speed or course, and a wild fix.
_MODES = ("steady", "manoeuvre", "outlier")
_SWITCHING = [[0.96, 0.03, 0.01], [0.2, 0.79, 0.01], [0.6, 0.1, 0.3]]


class GpsJob(Job):
    """Filters on the plane of `geodesy.unroll`, where the state is position and velocity in metres and seconds."""

    untimed_rows, diagnostics = True, False

    def __init__(self, file: Any, log: str, columns: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        try:
            with Section(file.document) as top, top.section("gps") as section:
                self._given = {name: section.get(name, float) for name in _DEFAULTS if name in section}
                with (names := top.section("columns", {})).blamed():
                    self._columns = _COLUMNS.changed(names.entries)
            if not all(0 < value < np.inf for value in self._given.values()):
                raise ModelError("gps: every noise must be positive")
        except ModelError as error:
            raise FormatError(f"{file.source}: {error}") from None
        self.noise, self._learned = _DEFAULTS | self._given, False
        self._fit: Any = None
        self._learning = len(self._given) < len(_DEFAULTS)
        self._live = log == "-" or not os.path.isfile(log)
        self._sample: list[Rows] = []
        self._fixes = self._untimed = self._zeros = self._outliers = 0
        if settings.get("kind") in ("particle", "discrete") or settings.get("particles") or settings.get("resampling"):
            raise ModelError("filter: the gps preset switches between Kalman filters, and takes no other kind")
        super().__init__(file, log, columns, settings)
        self.log.reader.clock.unix = True
        if len(self.log.reader.reading_columns) != 2:
            raise ModelError("observation: expected two columns, latitude and then longitude")

    def make_setup(self, **values: Any) -> Setup:
        noise = self.noise | values
        variance, density = noise["position_std"] ** 2, noise["noise_density"]
        manoeuvre = noise["manoeuvre_density"]

        def sharp(pace: float) -> float:
            return manoeuvre + pace * pace / _TURNING_SECONDS

        models = [
            Model(
                Motion.constant_velocity(2, q),
                Sensor(np.eye(2, 4), noise_cov=r, gate=_GATE),
                states=["x", "y", "vx", "vy"],
            )
            for q, r in ((density, variance), (sharp, variance), (sharp, 100 * variance + _WILD_STD**2))
        ]
        start = Mixture([Gaussian(np.zeros(4), [1e8, 1e8, 1e4, 1e4])] * 3, [0.8, 0.2, 1e-5])
        return Setup(models, start, self._columns, _MODES, _SWITCHING)

    def blocks(self) -> Iterator[Rows]:
        """A file's noise is learned before its first row is answered, and a pipe's again whenever its fixes double."""
        blocks: Iterator[Rows] = map(self._on_plane, self.log.blocks())
        if self._learning and not self._live:
            ahead = []
            for rows in blocks:
                ahead.append(rows)
                if self._gather(rows) >= _MOST_FIXES or len(ahead) > 8:
                    break
            self._check_clock()
            self.learn()
            self._learning, blocks = False, chain(ahead, blocks)
        for rows in blocks:
            while self._learning and rows.size:
                goal = max(_FEWEST_FIXES, 1 << sum(block.size for block in self._sample).bit_length())
                missing = goal - sum(block.size for block in self._sample)
                cut = np.searchsorted(np.cumsum(_fixed(rows)), missing) + 1
                part, rows = rows.take(slice(cut)), rows.take(slice(cut, None))
                yield part
                if self._gather(part) == goal:
                    self.learn()
                    self._learning = goal < _MOST_FIXES
            if rows.size:
                yield rows
        self._check_clock()

    def _on_plane(self, rows: Rows) -> Rows:
        fixes = rows["reading"][:, 0]
        latitude, longitude = fixes.T
        for bad, cause in (
            (np.abs(latitude) > 90, "a latitude is -90 to 90 degrees. Are the columns swapped, or in other units?"),
            (np.abs(longitude) > 360, "a longitude is -360 to 360 degrees"),
            (np.isnan(latitude) != np.isnan(longitude), "a fix needs both latitude and longitude, or neither"),
        ):
            if bad.any():
                self.log.fail(rows["line"][bad.argmax()], f"the fix is {fixes[bad.argmax()].tolist()}, but {cause}")
        zero = (fixes == 0).all(axis=1)  # What many receivers write when they have no fix.
        untimed = np.isnan(rows.get("time", 0.0)) & ~np.isnan(latitude)
        usable = ~(zero | untimed | np.isnan(latitude))
        self._zeros, self._untimed = self._zeros + zero.sum(), self._untimed + untimed.sum()
        self._fixes += usable.sum()
        order, anchors = rows.by_track(), np.empty((rows.size, 5))
        anchors[order] = unroll(self.log.memory, rows["track"][order], np.where(usable[:, None], fixes, np.nan)[order])
        reading = np.where(usable[:, None], anchors[:, 2:4], np.nan)[:, None]
        rows = Rows(rows, reading=reading, anchor=anchors, fix=fixes)
        rows["input pace"] = np.empty((rows.size, 1))
        rows["input pace"][order, 0] = self._pace(rows.take(order))
        return rows

    def _pace(self, rows: Rows) -> np.ndarray:
        """The least speed over the three legs before each row, which one wild fix cannot raise."""
        carry, tracks, reader = self.log.memory.carry, rows["track"], self.log.reader
        places = rows["reading"][:, 0]
        lengths = np.hypot(*(places - carry("place", tracks, places)[0]).T)
        gaps = np.full(rows.size, reader.columns.dt or np.nan)
        if "time" in rows:
            times = np.where(_fixed(rows), rows["time"], np.nan)
            gaps = (times - carry("fix time", tracks, times)[0]) / reader.clock.per_second
        speeds, legs = lengths / np.where(gaps > 0, gaps, np.nan), []
        for age in range(3):
            legs.append(carry(f"speed {age}", tracks, speeds)[0])
            speeds = np.where(np.isnan(speeds), np.nan, legs[-1])
        return np.nan_to_num(np.min(legs, axis=0))

    def _gather(self, rows: Rows) -> int:
        """Add to the fixes to learn from, and give their number."""
        count = sum(block.size for block in self._sample)
        self._sample.append(rows.take(np.flatnonzero(_fixed(rows))[: _MOST_FIXES - count]))
        return count + self._sample[-1].size

    def _check_clock(self) -> None:
        advice = "If the fixes are evenly spaced, give the seconds between them with --dt"
        if self._untimed and not self._fixes:
            raise FormatError(f"{self.log.name}: no fix has a time, so there is no speed to find. {advice}")
        if self._sample and "time" in (rows := Rows.join(self._sample)):
            rows = rows.take(rows.by_track())
            within = np.diff(rows["track"]) == 0
            gaps = np.diff(rows["time"])[within] / self.log.reader.clock.per_second
            if len(gaps) > 3 and (stuck := gaps < 1e-3).mean() > 0.75:
                cause = "the rows run from newest to oldest. Sort them" if (gaps < -1e-3).mean() > 0.75 else ""
                cause = (
                    cause or f"the clock is broken: it stands still or goes back at {stuck.sum()} of {len(gaps)} steps"
                )
                if self.log.reader.clock.kind == "number":
                    advice += "; if the times are not seconds, give --time-unit"
                self.log.fail(rows["line"][1:][within][stuck.argmax()], f"{cause}. {advice}")

    def learn(self) -> None:
        """Fit the noise that the model file leaves open to the fixes gathered so far."""
        rows = Rows.join(self._sample)
        if rows.size < _FEWEST_FIXES + 2 * (len(np.unique(rows["track"])) - 1):
            return
        series = Log(self.log.name, self.log.reader).steps(rows.take(rows.by_track())).of_many()

        def likelihood(position_std: float) -> float:
            tracker, belief = self.build(position_std=position_std)
            return float(tracker.run_many(belief, **series).log_likelihood.sum())

        # From far too little noise every fix is an outlier, and the likelihood has no slope to follow.
        with warnings.catch_warnings(action="ignore", category=LostTrackWarning):
            first = _DEFAULTS | {"position_std": max(5 * 3.0 ** np.arange(6), key=likelihood)}
        start = {name: Parameter(first[name], low=_LEAST[name]) for name in first if name not in self._given}
        self._fit = fit_many(self.build, start, **series)
        self.noise, self._learned = self.noise | self._fit.parameters, True
        self.setup = self.make_setup()
        self.follower.tracker = self.setup.filter(**self.settings)

    def fitted(self) -> tuple[str, Any]:
        """The text of a model file that holds the noise, and the result of the fit."""
        import tomlkit

        self._live = False
        next(self.blocks())
        if self._fit is None:
            raise ModelError(
                f"gps: a fit takes {_FEWEST_FIXES} fixes with times, and a file that leaves out some noise"
            )
        document: Any = tomlkit.parse(self.file.text)
        document["gps"].update(self.noise)
        return tomlkit.dumps(document), self._fit

    def describe(self, run: Run, rows: Rows, covariance: bool = False) -> Iterator[Column]:
        latitude, longitude, bearing = roll_back(rows["anchor"], run.mean[:, :2])
        known = ~np.isnan(latitude + rows.get("time", 0.0))
        yield "latitude", np.where(known, latitude.round(9), rows["fix"][:, 0])
        yield "longitude", np.where(known, longitude.round(9), rows["fix"][:, 1])
        wild = np.where(_fixed(rows), np.maximum(run.probs[:, 2], run.steps.rejected), np.nan)
        self._outliers += np.count_nonzero(wild > 0.5)
        x, y = run.mean[:, 2:].T
        variances = np.diagonal(run.cov, axis1=1, axis2=2)
        for name, values in {
            "speed": np.hypot(x, y),
            "course": (np.degrees(np.arctan2(x, y)) + bearing).round(4) % 360,
            "position_std": np.sqrt(variances[:, :2].mean(axis=1)),
            "speed_std": np.sqrt(variances[:, 2:].mean(axis=1)),
            "p_manoeuvre": run.probs[:, 1],
            "p_outlier": wild,
        }.items():
            yield name, np.where(known, values.round(4), np.nan)

    def notes(self) -> list[str]:
        if self._untimed:
            warnings.warn(f"{self._untimed:,} fixes have no time, so they are copied unfiltered", stacklevel=1)
        if self._zeros:
            warnings.warn(f"{self._zeros:,} fixes are exactly 0, 0, which is taken as no fix", stacklevel=1)
        how = "learned" if self._learned else "assumed"
        return [
            f"noise {how}: position_std {self.noise['position_std']:.3g} m, "
            f"noise_density {self.noise['noise_density']:.3g} and manoeuvre_density {self.noise['manoeuvre_density']:.3g} m2/s3; fixes taken as outliers: {self._outliers:,}"
        ]

    def state(self) -> dict[str, Any]:
        return super().state() | {"noise": self.noise, "learned": self._learned}

    def resume(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        state = super().resume(path)
        if "noise" not in state:
            raise FormatError(f"{os.fspath(path)}: was not saved by the gps preset")
        if state["learned"]:
            self.noise, self._learning, self._learned = state["noise"] | self._given, False, True
            self.follower.tracker = self.build()[0]
        return state


def _fixed(rows: Rows) -> np.ndarray:
    return ~np.isnan(rows["reading"][:, 0, 0])
