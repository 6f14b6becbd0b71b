"""The list of commands. Each module imports what is heavy inside its function, so that start-up stays quick."""

from importlib import import_module
from typing import Annotated

import typer

from beliefkit import __version__

# The name of each command, and its function or Typer group in this folder as "module:name".
_COMMANDS: dict[str, str] = {
    "demo": "demo:demo",
    "track": "track:track",
    "fit": "fit:fit",
    "explore": "explore:explore",
    "solve": "solve:solve",
    "train": "train:train",
    "orbit": "orbit:orbit",
    "manoeuvres": "manoeuvres:manoeuvres",
    "conjunction": "conjunction:conjunction",
}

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


for _name, _home in _COMMANDS.items():
    _module, _, _attribute = _home.partition(":")
    _command = getattr(import_module(f"beliefkit.cli.{_module}"), _attribute)
    if isinstance(_command, typer.Typer):
        app.add_typer(_command, name=_name)
    else:
        app.command(_name)(_command)
