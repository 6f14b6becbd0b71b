"""`beliefkit fit`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from beliefkit.cli import options
from beliefkit.errors import ModelError
from beliefkit.files import replacing

NOT_CONVERGED = 3


@options.with_job_options
def fit(
    model: options.Model,
    logs: options.Logs = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write the fitted model file here.")] = None,
    free: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="Fit this, such as `sensor.noise_cov`. Repeat it. By default all the noise."),
    ] = None,
    **given: Any,
) -> None:
    """Fit a model's numbers to a log by maximum likelihood, and write a model file that `track` reads."""
    output, logs = options.output_file(output), logs or ["-"]
    options.check_outputs([*logs, None if output else model], output)  # With -o, a model may be fitted in place.
    if output and (output.suffix.lower() == ".py") != (python := model.lower().endswith(".py")):
        raise ModelError(f"{output}: the fitted model is {'Python' if python else 'TOML'}, so name it that way")
    if output and output.suffix.lower() in (".pomdp", ".pomdpx", ".csv", ".tsv", ".gpx"):
        raise ModelError(f"{output}: the fitted model is TOML, so name it that way")

    from beliefkit.cli.tuning import fit_job

    names = [name for entry in free or () for name in options.split_names(entry)]
    text, report, converged = fit_job(options.open_job(model, logs, given), names)
    if output:
        with replacing(output) as stream:
            stream.write(text)
    else:
        sys.stdout.buffer.write(text.encode())
    print(report, file=sys.stderr)
    if not converged:
        raise typer.Exit(NOT_CONVERGED)
