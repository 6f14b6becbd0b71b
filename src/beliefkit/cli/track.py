"""`beliefkit track`."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from beliefkit.cli import options
from beliefkit.cli.signals import signals
from beliefkit.errors import ModelError

if TYPE_CHECKING:
    from beliefkit.cli.objects import ObjectsJob


@options.with_job_options
def track(
    model: options.Model,
    logs: options.Logs = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write the CSV here.")] = None,
    smooth: Annotated[bool, typer.Option("--smooth", help="Let each row's belief see the whole log.")] = False,
    forecast: Annotated[int, typer.Option(min=0, metavar="N", help="Add N rows past the end of each track.")] = 0,
    forecast_step: Annotated[
        float | None, typer.Option(min=0, metavar="TIME", help="Between those rows. By default the log's last step.")
    ] = None,
    covariance: Annotated[bool, typer.Option("--covariance", help="Write the covariances too.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Say whether the filter looks tuned.")] = False,
    report: options.Report = None,
    save: Annotated[Path | None, typer.Option(help="Save the last beliefs here, for --resume.")] = None,
    resume: Annotated[Path | None, typer.Option(help="Go on from what --save wrote.")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print no summary.")] = False,
    **given: Any,
) -> None:
    """Filter a log, and write the belief after each row as CSV."""
    output, logs = options.output_file(output), logs or ["-"]
    options.check_outputs([model, *logs], output, save, report)
    options.check_outputs([resume], output, report)
    if output and output.suffix.lower() == ".gpx":
        raise ModelError(f"{output}: the output is CSV, not GPX")

    import polars as pl

    from beliefkit.cli.pipe import Pipe, until_signal
    from beliefkit.io import storage
    from beliefkit.io.logs.results import FirstSteps
    from beliefkit.io.tables.output import csv_writer

    job = options.open_job(model, logs, given, objects=True)
    objects = cast("ObjectsJob", job) if options.follows_objects(job.file) else None
    if objects:
        for flag, used in {"--smooth": smooth, "--forecast": forecast, "--check": check}.items():
            if used:
                raise ModelError(f"{flag}: is not for a model that follows many objects")
        objects.drawn = [] if report else None
    if resume:
        job.resume(resume)
    results = job.results(covariance, forecast > 0)
    first_steps = FirstSteps()
    # What a pipe gave cannot be read again, so whatever ends it, the outputs take what there is.
    keeps = job.log.is_live and bool(output or save or report or check)
    if keeps:
        job.log.tables = tables = until_signal(job.log.read_tables())

    def frames() -> Iterator[pl.DataFrame]:
        if objects:
            yield from objects.tables(covariance)
            return
        for answer in job.answers(smooth):
            if check or report:
                first_steps.add(answer)
            yield results.table(answer)

    fault: BaseException | None = None
    with csv_writer(output) as writer:
        if keeps and not smooth:
            pipe = Pipe(job, tables, writer)
            state, fault = pipe.follow(frames), pipe.fault
        else:
            for frame in frames():
                writer.write(frame)
            state = job.state() if save else {}
        try:
            if fault:
                raise fault
            if forecast:
                for answer in job.follower.forecast(forecast, forecast_step):
                    writer.write(results.table(answer))
            lines = job.notes() if objects else [*results.summary(), *job.notes()]
            if report:
                from beliefkit.cli.showing import write_objects_report, write_report

                if objects:
                    write_objects_report(report, objects, lines)
                else:
                    write_report(report, job, first_steps, lines)
        except (Exception, KeyboardInterrupt) as error:
            if not keeps or not writer.rows:
                raise
            fault = error
        signals.hold(math.inf)  # The rows and the state are replaced together.
    if save:  # Last of all, so that a run that fails can be repeated from the same state.
        storage.save(save, state)
    signals.hold()
    if fault:
        if save and writer.failed and not quiet:
            print(f"{save} holds the state after the {writer.rows:,} rows that were written", file=sys.stderr)
        raise fault
    if not quiet:
        print(*lines, sep="\n", file=sys.stderr)
    if check:
        print(job.check(first_steps), file=sys.stderr)
