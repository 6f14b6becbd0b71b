"""A job as the report and the explorer take it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from beliefkit.cli.gps import GpsJob
from beliefkit.cli.imu import ImuJob
from beliefkit.cli.job import Job
from beliefkit.io.logs.results import FirstSteps
from beliefkit.io.logs.rows import LogRows
from beliefkit.viz.objects import Sightings
from beliefkit.viz.report import objects_report, track_report
from beliefkit.viz.scenario import Scenario, direct_readings

if TYPE_CHECKING:
    from beliefkit.cli.objects import ObjectsJob

_GPS_NAMES = ("east (m)", "north (m)", "east (m/s)", "north (m/s)")
_KEPT = ("line", "track", "time", "fix", "samples")  # The last two are the presets' readings as the log has them.


def title_of(job: Job) -> str:
    zone = ", with times in UTC" if job.log.reader.clock.kind == "date with a zone" else ""
    return f"{os.path.basename(job.log.name)}, under the model {os.path.basename(job.file.source)}{zone}"


def _times(job: Job, ticks: np.ndarray) -> np.ndarray:
    return ticks if job.log.reader.clock.kind in (None, "number") else ticks.astype("datetime64[us]")


def scenario_of(job: Job, keywords: Mapping[str, Any], rows: LogRows, predict_first: bool = True) -> Scenario:
    """For some steps, with the row of each."""
    return Scenario(
        title_of(job),
        job.follower.tracker,
        job.setup.belief,
        keywords,
        predict_first,
        times=_times(job, rows["time"]) if "time" in rows else None,
        names=_GPS_NAMES if isinstance(job, GpsJob) else None,
        modes=job.setup.modes,
        columns=job.log.reader.columns_by_sensor,
        cells=rows.get("fix", rows.get("samples")),
        line=lambda step: job.log.source.place(rows["line"][step]).removeprefix(f"{job.log.name}, "),
        view=job.shown if isinstance(job, ImuJob) else None,
        diagnostics=job.diagnostics,
    )


def write_report(path: Path, job: Job, first_steps: FirstSteps, summary: Sequence[str]) -> None:
    run, blocks = first_steps.run, [answer.steps for answer in first_steps.answers]
    rows = LogRows.join([LogRows({k: each.rows[k][each.row] for k in _KEPT if k in each.rows}) for each in blocks])
    if first_steps.is_cut:
        summary = [*summary, f"The verdict and the pictures are of the first {len(run):,} steps."]
    order = np.argsort(rows["track"], kind="stable")
    numbers, firsts = np.unique(rows["track"][order], return_index=True)
    names = list(job.log.reader.tracks)
    tracks = {names[number]: steps for number, steps in zip(numbers, np.split(order, firsts[1:]), strict=True)}
    track_report(path, summary, scenario_of(job, first_steps.keywords, rows), run, tracks, job.check(first_steps))


def sightings_of(job: "ObjectsJob") -> Sightings:
    """Of the frames that the job has kept."""
    frames, tracks = zip(*job.drawn or (), strict=True)
    rows, tracker = [len(frame.readings) for frame in frames], job.make_setup().filter()
    sensors = np.repeat([frame.inputs["sensor"] for frame in frames], rows)
    keywords = {"observations": np.vstack([frame.readings for frame in frames]), "sensor": sensors}
    readings = np.split(direct_readings(tracker.model, keywords, tracks[-1].space.size), np.cumsum(rows)[:-1])
    times, accepted = _times(job, np.array([frame.time for frame in frames])), tracker.model._interface.accepted
    inputs = [{name: value for name, value in job.inputs(frame).items() if name in accepted} for frame in frames]
    return Sightings(tracker, tracks, readings, [frame.seen for frame in frames], times, inputs)


def write_objects_report(path: Path, job: "ObjectsJob", summary: Sequence[str]) -> None:
    seen = sightings_of(job)
    if job.is_cut:
        summary = [*summary, f"The pictures are of the first {len(seen.tracks):,} frames."]
    objects_report(path, title_of(job), summary, seen)
