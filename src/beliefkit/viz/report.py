"""The commands' reports: each is one page that needs no other file, no network and no script."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from beliefkit.files import replacing
from beliefkit.filters.run import Run
from beliefkit.learning.checking import Verdict
from beliefkit.tracking.sets import as_rows
from beliefkit.viz import arguments, html, outliers, overview, planes, shapes, strokes, style
from beliefkit.viz.diagnostics import plot_nis
from beliefkit.viz.encounter import plot_encounter
from beliefkit.viz.objects import Sightings, plot_counts, plot_objects, usual_components
from beliefkit.viz.runs import plot_track
from beliefkit.viz.scenario import Scenario

_MOST_TRACKS, _MOST_ENCOUNTERS, _MOST_OUTLIERS = 4, 12, 20
_NO_VERDICT = ("No tuning verdict.", "It rests on innovations, which only Gaussian filters have.")
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222; max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.6rem } h2 { font-size: 1.2rem; margin: 2rem 0 .5rem } h1, h2, p { overflow-wrap: anywhere }
p { margin: .3rem 0 } img { width: 100%; max-width: 56rem; margin-top: .8rem }
table { display: block; overflow-x: auto; border-collapse: collapse; font-size: .85rem; margin: 1rem 0 }
th, td { padding: .25rem .55rem; text-align: left; border-bottom: 1px solid #ddd; white-space: nowrap }
aside { border-left: 5px solid #8a8a8a; background: #f4f4f4; padding: .6rem 1rem; margin: 1.2rem 0 }
aside.good { border-color: #0072b2; background: #eef6fb } aside.bad { border-color: #d55e00; background: #fdf2ea }
@media (max-width: 720px) { img { max-width: 28rem } }
</style>
"""


def _write(path: str | os.PathLike[str], title: str, parts: Sequence[str]) -> None:
    with replacing(path) as stream:
        print(_HEAD, html.tag("title", title), html.tag("h1", title), *parts, "</html>", sep="\n", file=stream)


def _paragraphs(lines: Sequence[str]) -> str:
    return "".join(html.tag("p", line) for line in lines)


def _verdict(ok: bool | None, lines: Sequence[str]) -> str:
    kind = {True: "good", False: "bad", None: "open"}[ok]
    return f'<aside class="{kind}">{html.tag("strong", lines[0])}{_paragraphs(lines[1:])}</aside>'


def track_report(
    path: str | os.PathLike[str],
    summary: Sequence[str],
    scenario: Scenario,
    run: Run,
    tracks: Mapping[str, np.ndarray],
    verdict: Verdict,
) -> None:
    """For a scenario and its run, in which `tracks` lie end to end or mixed. Each of those has its steps' indices."""
    parts = [_paragraphs(summary)]
    if "nis" in run.steps or verdict.ok is not None or np.any(run.steps.get("lost", False)):
        parts.append(_verdict(verdict.ok, str(verdict).splitlines()))
    else:
        parts.append(_verdict(None, _NO_VERDICT))
    raw, run = run, outliers.marked(scenario.shown(run), scenario)
    readings = scenario.direct_readings(raw, run)
    if run.steps.outlier.any():
        parts += [html.tag("h2", "Outliers"), _paragraphs(list(outliers.described(run, scenario, _MOST_OUTLIERS)))]
    timed = np.ones(len(run), bool) if scenario.times is None else np.isfinite(scenario.times)
    drawn = {name: steps[timed[steps]] for name, steps in tracks.items() if timed[steps].any()}
    if len(drawn) > _MOST_TRACKS:
        parts.append(html.tag("p", f"The first {_MOST_TRACKS} tracks are drawn."))
    for name, steps in list(drawn.items())[:_MOST_TRACKS]:
        prefix = f"Track {name}: " if len(tracks) > 1 else ""
        for caption, figure in _track_pictures(scenario, arguments.part_of(run, steps), readings[steps], steps):
            heading = prefix + caption if prefix else caption[0].upper() + caption[1:]
            parts += [html.tag("h2", heading), html.picture(figure, caption)]
    _write(path, scenario.title, parts)


def _track_pictures(
    scenario: Scenario, run: Run, readings: np.ndarray, steps: np.ndarray
) -> Iterator[tuple[str, Figure]]:
    """For one track's run and readings, which are these `steps` of the scenario."""
    times = None if scenario.times is None else scenario.times[steps]
    if run.mean is not None and (pair := planes.place(arguments.component_names(run))):
        page = style.figure(8, 5)
        ax = plot_track(run, pair, readings=readings, ax=page.subplots())
        step, std = shapes.least_sure(run, pair, scenario.seen[steps])
        ax.plot(*run.mean[step, pair], "D", color=shapes.PURPLE, markeredgecolor="white", ms=9, label="least sure")
        style.legend(ax)
        style.title(
            ax, style.literal(f"Past the start, it is least sure at {scenario.where(steps[step])}: ± {std:.3g}", 120)
        )
        yield "path", page
    yield "belief over time", overview.stacked(overview.belief_panels(run, None, readings, scenario.modes), times)
    groups = {None: np.ones(len(run), bool)}
    if "sensor" in scenario.keywords and "nis" in run.steps:
        sensors = scenario.keywords["sensor"][steps]
        groups = {name: sensors == name for name in np.unique(sensors)}
    for sensor, own in list(groups.items())[: overview.MOST_PANELS]:
        if panels := overview.diagnostic_panels(arguments.part_of(run, own), names=scenario.innovation_names(sensor)):
            caption = "fit to the readings" + (f" of {sensor}" if sensor else "")
            yield caption, overview.stacked(panels, None if times is None else times[own])


def objects_report(path: str | os.PathLike[str], title: str, summary: Sequence[str], seen: Sightings) -> None:
    parts, draw = [_paragraphs(summary)], partial(plot_objects, seen.tracks, readings=seen.readings)
    components = usual_components(arguments.component_names(as_rows(seen.tracks[-1:])))
    if len(components) == 2:
        page = style.figure(8, 6)
        draw(ax=page.subplots())
        parts += [html.tag("h2", "Paths"), html.picture(page, "paths")]
    panels = [partial(draw, place) for place in components[: seen.tracks[-1].space.size]]
    page = overview.stacked([*panels, partial(plot_counts, seen.tracks, seen.counts)], seen.times)
    page.set_figheight(3 * len(page.axes))
    parts += [html.tag("h2", "Tracks over time"), html.picture(page, "tracks over time")]
    _write(path, title, parts)


def orbit_report(
    path: str | os.PathLike[str], title: str, summary: Sequence[str], record: Mapping[str, Any], run: Run
) -> None:
    """For the `record` that `beliefkit orbit` writes, and the fit's run."""
    rows = record["residuals"]
    times = np.array([row["time"].removesuffix("Z") for row in rows], "datetime64[us]")
    stations = np.array([row["station"] for row in rows])

    def residuals(column: str, times: np.ndarray, ax: Axes) -> Axes:
        ax, x = style.time_axes(ax, times, len(rows))
        values = np.array([row.get(column, np.nan) for row in rows])
        ax.axhline(0, color=shapes.GREY, linewidth=0.7)
        for i, name in enumerate(np.unique(stations)):
            look = {"color": shapes.COLOURS[i % 6], "marker": "osD^v"[i % 5], "label": style.literal(name)}
            strokes.dots(ax, x, np.where(stations == name, values, np.nan), **look)
        ax.set_ylabel("{} ({})".format(*column.split("_residual_")))
        style.legend(ax)
        return ax

    panels = [*(partial(residuals, column) for column in record["rms"]), partial(plot_nis, run)]
    axes = ("x (m)", "y (m)", "z (m)", "vx (m/s)", "vy (m/s)", "vz (m/s)")
    values, stds = (f"{value:.4f}" for value in record["state"]), np.sqrt(np.diag(record["covariance"]))
    state = zip(axes, values, stds, strict=True)
    biases = [(f"{name} bias ({b['unit']})", b["value"], b["std"]) for name, b in record["biases"].items()]
    good = record["good_fit"]
    parts = [
        _paragraphs(summary),
        _verdict(good, ["The fit is good." if good else "This is not a good fit.", *record["problems"]]),
        html.tag("h2", "Residuals from the smoothed orbit, and the filter's NIS"),
        html.picture(overview.stacked(panels, times), "residuals"),
        html.tag("h2", f"State in {record['frame']} at {record['epoch']}"),
        html.table(["", "estimate", "standard deviation"], [*state, *biases]),
    ]
    _write(path, title, parts)


def conjunction_report(
    path: str | os.PathLike[str], rows: Sequence[Mapping[str, str]], results: Sequence[Any], problems: Sequence[str]
) -> None:
    """For a ranked table with a result of `collision_probability` for each row, and the files that gave none."""
    parts = [html.table(list(rows[0]), (row.values() for row in rows))] if rows else []
    if problems:
        parts.append(_verdict(False, ["These files gave no probability.", *problems]))
    if len(rows) > _MOST_ENCOUNTERS:
        parts.append(html.tag("p", f"The first {_MOST_ENCOUNTERS} are drawn."))
    for row, result in zip(rows[:_MOST_ENCOUNTERS], results, strict=False):
        parts.append(html.tag("h2", row["objects"]))
        parts.append(_paragraphs([row["file"], f"{result.method}: {result.reason}", *result.notes]))
        if result.plane is not None:
            page = style.figure(8, 4)
            plot_encounter(result, ax=page.subplots())
            parts.append(html.picture(page, "encounter plane"))
    _write(path, "Close approaches, by collision probability", parts)
