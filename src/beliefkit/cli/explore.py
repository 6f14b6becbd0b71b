"""`beliefkit explore`."""

import sys
import threading
import webbrowser
from typing import Annotated

import typer

from beliefkit.cli import options
from beliefkit.errors import ModelError


def explore(
    context: typer.Context,
    model: Annotated[
        str, typer.Argument(metavar="DEMO|MODEL", help="A demo's name; or a model as for `track`, followed by a log.")
    ] = "kayak",
    log: Annotated[str | None, typer.Argument(metavar="[LOG]", help="A CSV or GPX file.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="By default any free one.", show_default=False)] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    observation: options.Observation = None,
    action: options.Action = None,
    time: options.Time = None,
    time_format: options.TimeFormat = None,
    time_unit: options.TimeUnit = None,
    dt: options.Dt = None,
    track: options.Track = None,
    kind: options.Kind = None,
    iterations: options.Iterations = None,
    particles: options.Particles = None,
    seed: options.Seed = None,
) -> None:
    """Step through a filter and change its noise, on a page that only this machine can open."""
    options.check_outputs([model, log], None)

    from beliefkit.cli.showing import job_scenario
    from beliefkit.viz.demos.examples import EXAMPLES
    from beliefkit.viz.explorer import serve

    if log is None and model not in EXAMPLES:
        raise ModelError(f"{model}: expected MODEL LOG, or one of the demos {', '.join(EXAMPLES)}")
    given = (observation, action, time, time_format, time_unit, dt, track, kind, iterations, particles)
    if log is None and (any(value is not None for value in given) or (seed or 0) < 0):
        raise ModelError("a demo has its own columns and filter. Of those options it takes only --seed, 0 or more")
    scenario = EXAMPLES[model](seed or 0) if log is None else job_scenario(options.open_job(context.params))

    def ready(address: str) -> None:
        print(address, flush=True)
        print("Press Ctrl-C to stop.", file=sys.stderr)
        if browser:  # A browser in a terminal would hold up the server that it is waiting for.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    serve(scenario, port, ready)
