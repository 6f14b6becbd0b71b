"""The arguments and options that say how a model meets a log, shared by the commands that take both."""

import inspect
import os
import stat
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from io import UnsupportedOperation
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

from beliefkit.errors import ModelError
from beliefkit.files import check_writable

if TYPE_CHECKING:
    from beliefkit.cli.job import Job

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A .toml, .py, .pomdp or .pomdpx file, or `gps` or `imu`.")]
_LOGS = "CSV, Parquet, GPX, NMEA, ULog, MCAP or a ROS bag. Several are merged by time. `-` or none is standard input."
Logs = Annotated[list[str] | None, typer.Argument(metavar="[LOG]...", help=_LOGS, show_default=False)]
Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a page with pictures too.")]

# Each option's type, flag, placeholder and help, by the name of what it sets.
_COLUMNS = {
    "observation": (str, "--observation", "A,B", "The columns of a reading."),
    "action": (str, "--action", "A,B", "The columns of the action."),
    "inputs": (list[str], "--input", "NAME=A,B", "The columns of an input. Repeat it."),
    "time": (str, "--time", "COLUMN", "The time column, or DATE,TIME."),
    "time_format": (str, "--time-format", "FORMAT", "Such as `%d/%m/%Y %H:%M`."),
    "time_unit": (str, "--time-unit", "UNIT", "Of numbers: ns, us, ms, s, min, h, d."),
    "decimal": (str, "--decimal", "MARK", "A point or a comma, if 1.234 is unclear."),
    "dt": (float, "--dt", "TIME", "Ignore the clock: rows are this far apart."),
    "window": (float, "--window", "TIME", "Rows may come this late."),
    "topics": (str, "--topic", "A,B", "In a ULog, MCAP or bag, the topics to read."),
    "track": (str, "--track", "COLUMN", "Follow each name in this column apart."),
}
_KINDS = "discrete, kalman, extended, unscented, particle, ensemble, rao_blackwellized, or a Python model file's own"
_FILTER = {
    "kind": (str, "--filter", "KIND", f"{_KINDS}. By default one that suits."),
    "iterations": (int, "--iterations", "N", "Relinearise a correction up to N times."),
    "particles": (int, "--particles", "N", "Use a particle filter of this size."),
    "resampling": (str, "--resampling", "SCHEME", "systematic, stratified, multinomial or residual."),
    "seed": (int, "--seed", "N", "For a filter that draws random numbers. By default 0."),
}
_UNITS = {
    "gyro_unit": (str, "--gyro-unit", "UNIT", "rad/s, deg/s, mdps, or the rad/s in one unit."),
    "accel_unit": (str, "--accel-unit", "UNIT", "m/s2, g, mg, or the m/s² in one unit."),
}
_PANELS: dict[str, Mapping[str, Any]] = {
    "Columns (instead of those in the model file)": _COLUMNS,
    "Filter": _FILTER,
    "Units for `imu` (by default told from the samples)": _UNITS,
}


def panel(title: str) -> Callable[..., Any]:
    """`typer.Option`, for the options that the help lists under this title."""
    return partial(typer.Option, rich_help_panel=title, show_default=False)


def with_job_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the options above in place of the command's `**given`, which receives them for `open_job`."""
    *parameters, _ = inspect.signature(command).parameters.values()
    for title, group in _PANELS.items():
        for name, (kind, flag, metavar, text) in group.items():
            option = Annotated[kind | None, panel(title)(flag, metavar=metavar, help=text)]  # type: ignore[valid-type]
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def as_arguments(given: Mapping[str, Any]) -> list[str]:
    """The options that `open_job` takes, as they are typed."""
    flags = {name: flag for group in _PANELS.values() for name, (_, flag, _, _) in group.items()}
    values = {name: value if isinstance(value, list) else [value] for name, value in given.items() if value is not None}
    return [word for name, each in values.items() for value in each for word in (flags[name], str(value))]


def split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def follows_objects(file: Any) -> bool:
    """Whether a model file has an [objects] table, or a `tracker` that is a `MultiTracker`, which is slow to import."""
    tracking, names = sys.modules.get("beliefkit.tracking.tracker"), getattr(file, "_names", {})
    is_multi = tracking is not None and isinstance(names.get("tracker"), tracking.MultiTracker)
    return is_multi or "objects" in getattr(file, "document", ())


def open_job(model: str, log: str | Sequence[str], given: Mapping[str, Any], objects: bool = False) -> "Job":
    """`objects` says whether the command can follow many objects."""
    from beliefkit.cli.job import Job
    from beliefkit.io.models.files import TomlFile, open_model

    columns, settings, units = ({name: given[name] for name in group} for group in (_COLUMNS, _FILTER, _UNITS))
    for name in ("observation", "action", "time", "topics"):
        columns[name] = split_names(given[name]) if given[name] else None
    inputs = [entry.partition("=") for entry in given["inputs"] or ()]
    if not all(name and names for name, _, names in inputs):
        raise ModelError("input: expected the input's name and its columns, such as landmark=east,north")
    columns["inputs"] = {name.strip(): split_names(names) for name, _, names in inputs}
    if model.lower() == "imu":
        from beliefkit.cli.imu import ImuJob

        return ImuJob(log, columns, settings, units)
    if stated := [name for name, unit in units.items() if unit is not None]:
        raise ModelError(f"{stated[0]}: is only for the imu preset")
    file = TomlFile("gps", "[gps]\n") if model.lower() == "gps" else open_model(model)
    if isinstance(file, TomlFile) and "gps" in file.document:
        from beliefkit.cli.gps import GpsJob

        return GpsJob(file, log, columns, settings)
    if follows_objects(file):
        if not objects:
            raise ModelError(f"{file.source}: follows many objects, which only `track` can do, and `explore` show")
        from beliefkit.cli.objects import ObjectsJob

        return ObjectsJob(file, log, columns, settings)
    return Job(file, log, columns, settings)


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
