"""The `imu` preset: the IMU model applied to a log whose units are not known beforehand."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from beliefkit.beliefs.step import Step
from beliefkit.cli.imu_findings import Findings
from beliefkit.cli.job import Job
from beliefkit.errors import FormatError, ModelError
from beliefkit.filters.run import Run
from beliefkit.io.logs.columns import RowReader
from beliefkit.io.logs.follow import Answer, Follower
from beliefkit.io.logs.inertial import InertialReader, InertialSteps, by_track
from beliefkit.io.logs.inertial_units import InertialUnits
from beliefkit.io.logs.results import Column, FirstSteps
from beliefkit.io.logs.rows import LogRows
from beliefkit.io.models.files import TomlFile
from beliefkit.io.models.setup import Setup
from beliefkit.learning.checking import Verdict
from beliefkit.models import imu
from beliefkit.models.imu import alignment, equations
from beliefkit.models.imu.calibration import Calibration
from beliefkit.models.imu.witness import likely_fault

_MOST_ROWS_AHEAD = 200_000
_MOST_WAITING = 20_000  # A track that ends before it is aligned holds up no more rows of the others.
_SMOOTHED_ROWS, _LAG_ROWS = 60_000, 40_000  # Smoothing takes about 15 kB a row.
_ANGLES = ("roll", "pitch", "yaw")


class ImuJob(Job):
    """Holds rows back until their units are told and they can be aligned. `stated` has the units that were given."""

    diagnostics = False

    def __init__(
        self, log: Any, columns: Mapping[str, Any], settings: Mapping[str, Any], stated: Mapping[str, str | None]
    ) -> None:
        if given := [name for name, value in settings.items() if value is not None]:
            raise ModelError(f"{given[0].replace('kind', 'filter')}: the imu preset has its own filter")
        self._units = InertialUnits(stated)
        self._waiting: list[LogRows] = []
        self._findings, self._alignments = Findings(), 0
        super().__init__(TomlFile("imu", ""), log, columns, settings)
        self._steps = InertialSteps(self.log)
        self.follower = _Follower(self.follower, self._unsampled)

    def make_reader(self, columns: Mapping[str, Any]) -> RowReader:
        self._reader = InertialReader(dict(columns))
        return self._reader

    def make_setup(self, **values: Any) -> Setup:
        return Setup([imu.model()], imu.start(), settings={"kind": "extended"}, predict_first=True)

    def blocks(self) -> Iterator[LogRows]:
        """A file's units are told before its first row is answered, and a pipe's from its first seconds."""
        for rows in map(self._steps.timed, self.log.blocks()):
            self._waiting = [*self._waiting, rows]
            if self._steps.history or self._has_enough():
                yield from self._ready(last=False)
        if self._waiting:
            yield from self._ready(last=True)
        self.log.warnings.warn()

    def _has_enough(self) -> bool:
        seconds = np.concatenate([rows["seconds"] for rows in self._waiting])
        return len(seconds) > _MOST_ROWS_AHEAD or (self.log.is_live and np.ptp(seconds) >= alignment.SECONDS)

    def _ready(self, last: bool) -> Iterator[LogRows]:
        """The waiting rows, up to one whose alignment has yet to see the seconds after it."""
        rows = LogRows.join(self._waiting)
        if not self._steps.history or self._units.guessed:
            self._tell_units(rows)
        prepared = self._steps.prepared(rows, self._units.scales)
        early = np.flatnonzero(prepared["early"] & (not last))
        count = early[early > rows.size - _MOST_WAITING].min(initial=rows.size)
        self._waiting = [rows.take(slice(count, None))] if count < rows.size else []
        if count:
            if not self._steps.history:
                self._find_fault(rows)
            self._steps.remember(ready := prepared.take(slice(count)))
            yield ready

    def _unsampled(self, rows: LogRows) -> LogRows:
        rows = self._steps.timed(LogRows(rows, samples=np.full_like(rows["samples"], np.nan)))
        self._steps.remember(rows := self._steps.prepared(rows, self._units.scales))
        return rows

    def _tell_units(self, rows: LogRows) -> None:
        """From the longest track."""
        rows = self._steps.with_history(*_longest_track(rows))
        try:
            self._units.tell(rows, self._reader.units, first=not self._steps.history)
        except ModelError as error:
            raise FormatError(f"{self.log.name}: {error}") from None

    def _find_fault(self, rows: LogRows) -> None:
        track, rows = _longest_track(rows)
        sensors = self._steps.calibrations[track].corrected(rows["seconds"], rows["samples"] * self._units.scales)
        self._findings.cause = likely_fault(rows["seconds"], *sensors)

    def answers(self, smooth: bool = False) -> Iterator[Answer]:
        """A long log is smoothed in pieces, each of which sees all the rows before it and many after."""
        if not smooth:
            yield from super().answers()
            return
        blocks: list[LogRows] = []
        for rows in self.blocks():
            blocks.append(rows)
            while sum(rows.size for rows in blocks) > _SMOOTHED_ROWS + _LAG_ROWS:
                rows = LogRows.join(blocks)
                yield self._smoothed_piece(rows.take(slice(_SMOOTHED_ROWS + _LAG_ROWS)))
                blocks = [rows.take(slice(_SMOOTHED_ROWS, None))]
        yield self.follower.answer(LogRows.join(blocks), smooth=True)

    def _smoothed_piece(self, rows: LogRows) -> Answer:
        before = self.follower.state()
        smoothed = self.follower.answer(rows, smooth=True)
        self.follower.resume(before)
        kept = np.arange(rows.size)[smoothed.order] < _SMOOTHED_ROWS
        run = Run._combined([smoothed.run], lambda _, arrays: arrays[0][kept])
        return replace(self.follower.answer(rows.take(slice(_SMOOTHED_ROWS))), run=run)

    def describe(self, run: Run, rows: LogRows, covariance: bool = False) -> Iterator[Column]:
        if covariance:
            raise ModelError("covariance: the imu preset writes only the standard deviations of roll, pitch and yaw")
        angles, std = imu.euler_angles(run, {name: rows[f"input {name}"] for name in ("gyro", "intervals")})
        disturbance = _disturbance(run)
        self._findings.add(run.mean, disturbance[~np.isnan(rows["reading"][:, 0, -1])], rows["track"])
        self._alignments += int(np.sum(rows["input alignment"][:, -1] > 0))
        yield from zip(equations.STATES[equations.ATTITUDE], run.mean[:, equations.ATTITUDE].round(9).T, strict=True)
        yield from zip(_ANGLES, np.degrees(angles).round(4).T, strict=True)
        yield from zip((f"{name}_std" for name in _ANGLES), np.degrees(std).round(4).T, strict=True)
        yield from zip(equations.STATES[equations.BIAS], run.mean[:, equations.BIAS].round(7).T, strict=True)
        yield "mag_disturbance", disturbance.round(4)

    def notes(self) -> list[str]:
        gyro, accel = self._units.names["gyro_unit"], self._units.names["accel_unit"]
        if self._units.guessed:
            cause = f"the sensor turns too little to tell the gyro's unit, which is taken as {gyro}"
            warnings.warn(f"{self.log.name}: {cause}. State it with --gyro-unit", stacklevel=1)
        for finding in self._findings.sentences():
            warnings.warn(f"{self.log.name}: {finding}", stacklevel=1)
        north = (
            "yaw from magnetic east"
            if self._findings.readings
            else "no magnetometer, so yaw is from the starting heading"
        )
        notes = [f"gyro unit {gyro}; accelerometer unit {accel}; {north}; alignments: {self._alignments:,}"]
        calibrations = self._steps.calibrations.values()
        if any(np.isfinite(each.mag_from) for each in calibrations):
            notes.append("the log starts in a disturbed field, so yaw is unknown until that ends")
        if offsets := [each.hard_iron for each in calibrations if each.hard_iron.any()]:
            numbers = "; ".join(", ".join(f"{value:.3g}" for value in offset) for offset in offsets[:5])
            notes.append(f"hard iron taken off the magnetometer: {numbers}")
        return notes

    def check(self, first_steps: FirstSteps) -> Verdict:
        """Whether the three sensors agree. The general rules do not serve, since these innovations are not white."""
        findings = self._findings.sentences()
        return Verdict(not findings, tuple(findings))

    @staticmethod
    def shown(run: Run, keywords: Mapping[str, Any]) -> Run:
        """The run as it is drawn: the three angles and the gyro's bias."""
        angles, std = imu.euler_angles(run, keywords)
        mean, std = np.hstack([angles, run.mean[:, equations.BIAS]]), np.hstack([std, run.std[:, 3:6]])
        names = [*(f"{name} (rad)" for name in _ANGLES), *(f"bias {axis} (rad/s)" for axis in "xyz")]
        steps = Step(log_likelihood=run.steps.log_likelihood)
        return Run(steps, None, mean, std[:, :, None] ** 2 * np.eye(6), names=names, angles=[0, 1, 2])

    def state(self) -> dict[str, Any]:
        history, waiting = dict(self._steps.history), list(self._waiting)
        return super().state() | {
            "units": dict(self._units.names),
            "guessed": self._units.guessed,
            "history": history,
            "calibrations": {track: asdict(each) for track, each in self._steps.calibrations.items()},
            "waiting": waiting,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self._units.restore(state["units"], state["guessed"])
        self._steps.history = {track: LogRows(rows) for track, rows in state["history"].items()}
        saved = state.get("calibrations") or {
            track: {"hard_iron": each} for track, each in state.get("offsets", {}).items()
        }
        self._steps.calibrations = {track: Calibration(**each) for track, each in saved.items()}
        self._waiting = list(map(LogRows, state["waiting"]))


class _Follower(Follower):
    """Takes a row that is forecast as one with no samples. It drops the NIS, since 1 is not ideal for this model."""

    def __init__(self, plain: Follower, unsampled: Callable[[LogRows], LogRows]) -> None:
        super().__init__(plain.tracker, plain.start, plain.log)
        self._unsampled = unsampled

    def answer(self, rows: LogRows, smooth: bool = False) -> Answer:
        answer = super().answer(self._unsampled(rows) if (rows["line"] < 0).all() else rows, smooth)
        steps = Step(log_likelihood=answer.run.steps.log_likelihood, innovation=answer.run.steps.innovation)
        return replace(answer, run=replace(answer.run, steps=steps))


def _disturbance(run: Run) -> np.ndarray:
    """How far the magnetometer is from the Earth's field, as a share of that."""
    offset = run.mean[:, equations.OFFSET] + np.nan_to_num(run.steps.innovation[:, -3:])
    return np.linalg.norm(offset, axis=1) / equations.strength(run.mean[:, equations.FIELD])


def _longest_track(rows: LogRows) -> tuple[int, LogRows]:
    track, own = max(by_track(rows), key=lambda each: len(each[1]))
    return track, rows.take(own)
