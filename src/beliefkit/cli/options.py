"""The arguments and options that say how a model meets a log, shared by the commands that take both."""

import os
import stat
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from io import UnsupportedOperation
from pathlib import Path
from typing import IO, Annotated, Any

import typer

from beliefkit.errors import ModelError
from beliefkit.files import check_writable

_COLUMNS, _FILTER = "Columns (instead of those in the model file)", "Filter"


def _option(flag: str, metavar: str, text: str, panel: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


Model = Annotated[str, typer.Argument(metavar="MODEL", help="A .toml, .py or .pomdp file, or `gps`.")]
Log = Annotated[str, typer.Argument(metavar="LOG", help="A CSV or GPX file, or `-` for standard input.")]

Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a page with pictures too.")]

Observation = Annotated[str | None, _option("--observation", "A,B", "The columns of a reading.", _COLUMNS)]
Action = Annotated[str | None, _option("--action", "A,B", "The columns of the action.", _COLUMNS)]
Inputs = Annotated[list[str] | None, _option("--input", "NAME=A,B", "The columns of an input. Repeat it.", _COLUMNS)]
Time = Annotated[str | None, _option("--time", "COLUMN", "The time column, or DATE,TIME.", _COLUMNS)]
TimeFormat = Annotated[str | None, _option("--time-format", "FORMAT", "Such as `%d/%m/%Y %H:%M`.", _COLUMNS)]
TimeUnit = Annotated[str | None, _option("--time-unit", "UNIT", "Of numbers: ns, us, ms, s, min, h, d.", _COLUMNS)]
Decimal = Annotated[str | None, _option("--decimal", "MARK", "A point or a comma, if 1.234 is unclear.", _COLUMNS)]
Dt = Annotated[float | None, _option("--dt", "TIME", "Ignore the clock: rows are this far apart.", _COLUMNS)]
Window = Annotated[float | None, _option("--window", "TIME", "Rows may come this late.", _COLUMNS)]
Track = Annotated[str | None, _option("--track", "COLUMN", "Follow each name in this column apart.", _COLUMNS)]

Kind = Annotated[
    str | None,
    _option(
        "--filter", "KIND", "discrete, kalman, extended, unscented or particle. By default one that suits.", _FILTER
    ),
]
Iterations = Annotated[int | None, _option("--iterations", "N", "Relinearise a correction up to N times.", _FILTER)]
Particles = Annotated[int | None, _option("--particles", "N", "Use a particle filter of this size.", _FILTER)]
Resampling = Annotated[
    str | None, _option("--resampling", "SCHEME", "systematic, stratified, multinomial or residual.", _FILTER)
]
Seed = Annotated[int | None, _option("--seed", "N", "The particle filter's seed. By default 0.", _FILTER)]


def split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def open_job(options: Mapping[str, Any]) -> Any:
    """The `Job` for a command's parsed options, which has `model`, `log` and any of the others above."""
    from beliefkit.cli.job import Job
    from beliefkit.io.models.files import TomlFile, open_model

    columns = {name: options.get(name) for name in ("time_format", "time_unit", "decimal", "dt", "window", "track")}
    for name in ("observation", "action", "time"):
        columns[name] = split_names(options[name]) if options.get(name) else None
    inputs = [entry.partition("=") for entry in options.get("inputs") or ()]
    if not all(name and names for name, _, names in inputs):
        raise ModelError("input: expected the input's name and its columns, such as landmark=east,north")
    columns["inputs"] = {name.strip(): split_names(names) for name, _, names in inputs}
    settings = {name: options.get(name) for name in ("kind", "iterations", "particles", "resampling", "seed")}
    file = TomlFile("gps", "[gps]\n") if options["model"].lower() == "gps" else open_model(options["model"])
    if isinstance(file, TomlFile) and "gps" in file.document:
        from beliefkit.cli.gps import GpsJob

        return GpsJob(file, options["log"], columns, settings)
    return Job(file, options["log"], columns, settings)


def output_file(path: Path | None) -> Path | None:
    """None for standard output, which "-" names too."""
    return None if path == Path("-") else path


def _identity(file: str | os.PathLike[str] | IO[Any] | None) -> object:
    """What is equal for all names and streams of one file or pipe. None for a device, which any number may share."""
    if isinstance(file, str | os.PathLike) and not os.path.exists(file):
        name = os.path.realpath(file)
        return name.casefold() if sys.platform in ("win32", "darwin") else name
    with suppress(UnsupportedOperation):
        if file is not None:
            status = os.stat(file) if isinstance(file, str | os.PathLike) else os.fstat(file.fileno())
            if status.st_ino and (stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode)):
                return status.st_dev, status.st_ino
    return None


def check_outputs(
    inputs: Sequence[str | Path | None], output: Path | None, *others: Path | None, prints: bool = False
) -> None:
    """Refuse at once an output that is an input or another output, or that cannot be written.

    An input of "-" is standard input. Standard output counts if there is no `output`, or if the command `prints` too.
    """
    taken = {_identity(sys.stdin if path == "-" else path) for path in inputs if path}
    if prints or not output:
        if sys.__stdout__ is None:
            raise ModelError("standard output: is closed")
        if (identity := _identity(sys.stdout)) and identity in taken:
            raise ModelError("standard output: goes to a file that this command reads. Send it to another")
        taken.add(identity)
    for path in filter(None, (output, *others)):
        if (identity := _identity(path)) and identity in taken:
            raise ModelError(f"{path}: would write over another file of this command. Choose another name")
        if os.path.isdir(path):
            raise ModelError(f"{path}: is a folder. Name a file")
        if not os.path.exists(path) and not os.path.isdir(os.path.dirname(os.path.realpath(path))):
            raise ModelError(f"{path}: there is no such folder")
        check_writable(path)
        taken.add(identity)
