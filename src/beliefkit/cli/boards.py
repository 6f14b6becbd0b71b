"""A job on the explorer's page."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from beliefkit.cli.job import Job
from beliefkit.cli.showing import scenario_of, sightings_of, title_of
from beliefkit.cli.tunable import tuning_of
from beliefkit.errors import ImpossibleObservation, ModelError, expecting_lost_tracks
from beliefkit.io.logs.rows import LogRows
from beliefkit.io.models.files import TomlFile
from beliefkit.viz.experiment import Experiment
from beliefkit.viz.explorer.filter_board import board_for
from beliefkit.viz.explorer.objects_board import ObjectsBoard
from beliefkit.viz.explorer.page import Board
from beliefkit.viz.objects import Sightings
from beliefkit.viz.scenario import Scenario
from beliefkit.viz.tuning import Factors, Tuning

if TYPE_CHECKING:
    from beliefkit.cli.objects import ObjectsJob

_MOST_ROWS = 10_000  # Of many objects: what a slider can wait for.


def track_board(job: Job, arguments: Sequence[str]) -> Callable[[], Board]:
    """For the log's track with the most readings. `arguments` are the logs and options, as they were typed."""
    steps = job.all_steps()
    seen = ~np.isnan(steps.rows["reading"]).all(axis=(1, 2))[steps.row]
    place, tracks = int(np.add.reduceat(seen, steps.edges[:-1], dtype=int).argmax()), list(job.log.reader.tracks)
    keywords, rows = steps.of_one(place), steps.rows.take(steps.row[steps.edges[place] : steps.edges[place + 1]])
    scenario = scenario_of(job, keywords, rows, keywords.pop("predict_first"))
    title = scenario.title + (f": track {tracks[steps.tracks[place]]}, one of {len(tracks):,}" if steps.many else "")
    scenario = replace(scenario, title=title, log_steps=len(steps.row))
    try:
        with expecting_lost_tracks():
            return partial(board_for, Experiment(scenario, tuning=tuning_of(scenario, job, steps, arguments)))
    except (ModelError, ImpossibleObservation):
        job.follower.find_fault(steps)
        raise


def objects_board(job: "ObjectsJob", arguments: Sequence[str]) -> Callable[[], Board]:
    rows = _first_frames(whole := job.log.whole(job.log.blocks()))
    first = _followed(job, rows, None)

    def follow(tuning: Tuning, factors: Factors) -> Sightings:
        return _followed(job, rows, TomlFile(job.file.source, tuning.file_text(factors)))

    title = title_of(job) + (f": the first {rows.size:,} of {whole.size:,} rows" if rows.size < whole.size else "")
    tuning = tuning_of(Scenario(title, first.tracker, None, {}), job, None, arguments)
    return partial(ObjectsBoard, first, tuning, follow)


def _followed(job: "ObjectsJob", rows: LogRows, file: TomlFile | None) -> Sightings:
    """Only the frames that the log holds, since the empty ones that are put between them depend on the noise."""
    job.follow_afresh(rows, file)
    answers, job.drawn, dt = job.drawn or [], [], 0.0
    for frame, tracks in answers:
        dt += frame.inputs["dt"]
        if len(frame.lines):
            job.drawn.append((frame._replace(inputs=frame.inputs | {"dt": dt}), tracks))
            dt = 0.0
    return sightings_of(job)


def _first_frames(rows: LogRows) -> LogRows:
    if rows.size <= _MOST_ROWS:
        return rows
    count = _MOST_ROWS + int(np.append(rows["time"][_MOST_ROWS:] != rows["time"][_MOST_ROWS - 1], True).argmax())
    return rows.take(slice(count))
