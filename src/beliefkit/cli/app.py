"""The list of commands. Each module imports what is heavy inside its function, so that start-up stays quick."""

from typing import Annotated

import typer

from beliefkit import __version__
from beliefkit.cli import conjunction, demo, explore, fit, manoeuvres, orbit, screen, solve, track, train

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"beliefkit {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Track a hidden state from noisy readings."""


app.command()(demo.demo)
app.command()(track.track)
app.command()(fit.fit)
app.command()(explore.explore)
app.command()(solve.solve)
app.command()(train.train)
app.command()(orbit.orbit)
app.command()(manoeuvres.manoeuvres)
app.command()(conjunction.conjunction)
app.command()(screen.screen)
