"""`beliefkit manoeuvres`."""

import sys
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer

from beliefkit.cli import options
from beliefkit.cli.listing import Format, Output, fail_for, problem_with, write_rows
from beliefkit.errors import ModelError
from beliefkit.progress import progress

_FIELDS = ("object", "number", "after", "alarm", "element", "change", "unit", "sigmas")


def manoeuvres(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Histories of TLEs or OMM records.")],
    form: Format = None,
    output: Output = None,
) -> None:
    """Flag the manoeuvres in a history of element sets."""
    options.check_outputs(files, output)

    from beliefkit.space.earth.times import iso
    from beliefkit.space.formats.catalogue import read_elements
    from beliefkit.space.orbit.manoeuvres import LEARNING_SETS, find_manoeuvres

    histories, problems = defaultdict(list), []
    for file in files:
        try:
            for element_set in read_elements(file):
                histories[element_set.identity].append(element_set)
        except (ValueError, OSError) as error:
            if len(files) == 1:
                raise
            problems.append(problem_with(file, error))
    usable = [sets for sets in histories.values() if len({s.epoch for s in sets}) > LEARNING_SETS]
    if not usable and not problems:
        raise ModelError(f"no object has more than {LEARNING_SETS} element sets. Give a history, not a catalogue")
    rows: list[dict[str, Any]] = []
    with progress("Objects", len(usable)) as report:
        for done, sets in enumerate(usable):
            for found in find_manoeuvres(sets):
                times, unit = iso([found.after, found.alarm]).tolist(), "deg" if found.element == "inclination" else "m"
                values = sets[-1].name, sets[-1].number, *times, found.element, found.change, unit, found.sigmas
                rows.append(dict(zip(_FIELDS, values, strict=True)))
            report(done)
    write_rows(rows, _FIELDS, [_shown(row) for row in rows], form, output)
    print(f"{len(rows)} manoeuvres in {sum(map(len, usable))} element sets", file=sys.stderr)
    if short := len(histories) - len(usable):
        print(f"{short} objects with no more than {LEARNING_SETS} element sets were left out", file=sys.stderr)
    fail_for(problems, len(files), "files could not be read")


def _shown(row: dict[str, Any]) -> dict[str, str]:
    return {
        "object": row["object"],
        "after": row["after"][:16],
        "alarm": row["alarm"][:16],
        "element": row["element"],
        "change": f"{row['change']:+.4g} {row['unit']}",
        "sigmas": f"{row['sigmas']:.0f}",
    }
