"""A job as the report and the explorer take it."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from beliefkit.cli.gps import GpsJob
from beliefkit.cli.imu import ImuJob
from beliefkit.cli.job import Job
from beliefkit.errors import ImpossibleObservation, ModelError, expecting_lost_tracks
from beliefkit.io.logs.results import FirstSteps
from beliefkit.viz.experiment import Experiment
from beliefkit.viz.report import objects_report, track_report
from beliefkit.viz.scenario import Scenario, direct_readings

if TYPE_CHECKING:
    from beliefkit.cli.objects import ObjectsJob

_GPS_NAMES = ("east (m)", "north (m)", "east (m/s)", "north (m/s)")


def _title(job: Job) -> str:
    return f"{os.path.basename(job.log.name)}, under the model {os.path.basename(job.file.source)}"


def _times(job: Job, ticks: np.ndarray) -> np.ndarray:
    return ticks if job.log.reader.clock.kind in (None, "number") else ticks.astype("datetime64[us]")


def write_report(path: Path, job: Job, first_steps: FirstSteps, summary: Sequence[str]) -> None:
    run, keywords = first_steps.run, first_steps.keywords
    if "time" in keywords:
        keywords["time"] = _times(job, keywords["time"])
    if first_steps.is_cut:
        summary = [*summary, f"The verdict and the pictures are of the first {len(run):,} steps."]
    run = replace(run, names=_GPS_NAMES) if isinstance(job, GpsJob) else run
    run = job.shown(first_steps) if isinstance(job, ImuJob) else run
    tracks, verdict = list(job.log.reader.tracks), job.check(first_steps)
    track_report(path, _title(job), summary, run, job.setup.model, keywords, tracks, job.setup.modes, verdict)


def write_objects_report(path: Path, job: "ObjectsJob", summary: Sequence[str]) -> None:
    frames, tracks = zip(*job.drawn or (), strict=True)
    if job.is_cut:
        summary = [*summary, f"The pictures are of the first {len(frames):,} frames."]
    rows = [len(frame.readings) for frame in frames]
    sensors = np.repeat([frame.inputs["sensor"] for frame in frames], rows)
    keywords = {"observations": np.vstack([frame.readings for frame in frames]), "sensor": sensors}
    readings = np.split(direct_readings(job.setup.model, keywords, tracks[-1].space.size), np.cumsum(rows)[:-1])
    times = _times(job, np.array([frame.time for frame in frames]))
    objects_report(path, _title(job), summary, tracks, readings, [frame.seen for frame in frames], times)


def job_scenario(job: Job) -> Scenario:
    """The log's track with the most readings."""
    steps = job.all_steps()
    seen = np.isfinite(steps.keywords["observations"]).reshape(len(steps.row), -1).any(axis=1)
    place, tracks = int(np.add.reduceat(seen, steps.edges[:-1], dtype=int).argmax()), list(job.log.reader.tracks)
    if len(tracks) > 1:
        name = tracks[steps.tracks[place]]
        warnings.warn(f"of {len(tracks):,} tracks the explorer shows {name}, which has the most readings", stacklevel=1)
    keywords = steps.of_one(place)
    predict_first = keywords.pop("predict_first")
    times = _times(job, steps.rows["time"][steps.row[steps.edges[place] :]]) if "time" in steps.rows else None
    names = _GPS_NAMES if isinstance(job, GpsJob) else None
    scenario = Scenario(
        _title(job), job.follower.tracker, job.setup.belief, keywords, predict_first, None, times, names
    )
    try:
        with expecting_lost_tracks():
            Experiment(scenario)
    except (ModelError, ImpossibleObservation):
        job.follower.find_fault(steps)
        raise
    return scenario
