"""`beliefkit explore`."""

import sys
import threading
import webbrowser
from functools import partial
from typing import Annotated, Any

import typer

from beliefkit.cli import options
from beliefkit.errors import ModelError


@options.with_job_options
def explore(
    model: Annotated[
        str, typer.Argument(metavar="DEMO|MODEL", help="A demo's name; or a model as for `track`, followed by a log.")
    ] = "kayak",
    logs: Annotated[list[str] | None, typer.Argument(metavar="[LOG]...", help="The logs, as for `track`.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="By default any free one.", show_default=False)] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    **given: Any,
) -> None:
    """Step through a filter, and tune its noise, on a page that only this machine can open."""
    options.check_outputs([model, *(logs or ())], None)

    from beliefkit.viz.demos.examples import EXAMPLES
    from beliefkit.viz.experiment import Experiment
    from beliefkit.viz.explorer.filter_board import board_for
    from beliefkit.viz.explorer.server import serve

    if logs:
        from beliefkit.cli.boards import objects_board, track_board

        job: Any = options.open_job(model, logs, given, objects=True)
        make = objects_board if options.follows_objects(job.file) else track_board
        board = make(job, [*logs, *options.as_arguments(given)])
    elif model not in EXAMPLES:
        raise ModelError(f"{model}: expected MODEL LOG, or one of the demos {', '.join(EXAMPLES)}")
    elif (seed := given.pop("seed") or 0) < 0 or any(value is not None for value in given.values()):
        raise ModelError("a demo has its own columns and filter. Of those options it takes only --seed, 0 or more")
    else:
        board = partial(board_for, Experiment(EXAMPLES[model](seed)))

    def ready(address: str) -> None:
        print(address, flush=True)
        print("Press Ctrl-C to stop.", file=sys.stderr)
        if browser:  # A browser in a terminal would hold up the server that it is waiting for.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    serve(board, port, ready)
