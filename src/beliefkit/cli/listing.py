"""Lists of findings, as a table for people or as CSV or JSON."""

import json
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from beliefkit.cli import printable
from beliefkit.errors import ModelError
from beliefkit.files import replacing

Format = Annotated[
    Literal["table", "csv", "json"] | None,
    typer.Option("--format", help="By default the ending of --output, or else a table."),
]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="Write the result here.")]


def show(label: str, value: object) -> None:
    """Print one line of a summary at once."""
    print(f"{label:14}{printable(str(value))}", flush=True)


def problem_with(file: Path, error: Exception) -> str:
    """An error in words that begin with the file's name."""
    cause = getattr(error, "strerror", None) or str(error)
    return cause if cause.startswith(str(file)) else f"{file}: {cause}"


def write_text(text: str, output: Path | None) -> None:
    with replacing(output) if output else nullcontext(sys.stdout) as stream:
        print(text, file=stream)


def write_rows(
    rows: list[dict[str, Any]],
    fields: Sequence[str],
    shown: list[dict[str, str]],
    form: str | None,
    output: Path | None,
) -> None:
    """Write `rows`, or for a table their short form `shown`."""
    form = form or (output.suffix.lower()[1:] if output else "table")
    if form == "csv":
        from beliefkit.io.tables.output import write_csv

        write_csv(output, {field: [row[field] for row in rows] for field in fields})
    elif form == "json":
        write_text(json.dumps(rows, indent=2), output)
    else:
        cells = [list(map(printable, line)) for line in [*shown[:1], *(row.values() for row in shown)]]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        write_text("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells) or "None.", output)


def fail_for(problems: Sequence[str], total: int, summary: str) -> None:
    """Once the rest is written, name each thing that failed and end with an error."""
    for problem in problems:
        print(printable(problem), file=sys.stderr)
    if problems:
        raise ModelError(f"{len(problems)} of {total} {summary}")
