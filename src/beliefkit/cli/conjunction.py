"""`beliefkit conjunction`."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from beliefkit.cli import options, printable
from beliefkit.cli.listing import Format, Output, fail_for, problem_with, write_rows
from beliefkit.errors import ModelError

_FIELDS = (
    *("file", "first", "second", "tca", "miss_m", "speed_mps", "radius_m"),
    *("probability", "standard_error", "is_bound", "method", "reason"),
    *("probability_2d", "probability_in_message", "notes", "problem"),
)


def conjunction(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="CCSDS conjunction messages: KVN, XML or JSON.")
    ],
    radius: Annotated[
        float | None, typer.Option(metavar="METRES", help="Both hard-body radii, summed. By default the message's.")
    ] = None,
    method: Annotated[
        Literal["auto", "2d", "square", "3d", "monte-carlo"],
        typer.Option(help="2d is the classic integral; square is the value that the US Space Force prints."),
    ] = "auto",
    window: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", help="Search this long either side of closest approach. By default half an orbit."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the sampling.")] = 0,
    form: Format = None,
    output: Output = None,
    report: options.Report = None,
) -> None:
    """Rank close approaches by collision probability."""
    options.check_outputs([str(file) for file in files], output, report)
    if window is not None and not window > 0:
        raise ModelError(f"--window: expected more than 0 seconds, not {window:g}")

    from beliefkit.space.collision.probability import collision_probabilities

    messages = [message for file in files for message in _messages(file)]
    items = [item for _, item in messages]
    results = collision_probabilities(items, radius, method, None if window is None else (-window, window), seed)
    pairs = [(_row(place, result), result) for (place, _), result in zip(messages, results, strict=True)]
    pairs.sort(key=lambda pair: _rank(pair[0]))
    rows = [row for row, _ in pairs]
    problems = [row["problem"] for row in rows if row["problem"]]
    if len(rows) == len(problems) == 1:
        raise ModelError(problems[0])
    shown = [_shown(row) for row in rows if not row["problem"]]
    if report:
        from beliefkit.viz.report import conjunction_report

        conjunction_report(report, shown, [result for _, result in pairs], problems)
    write_rows(rows, _FIELDS, shown, form, output)
    for row in rows:
        if row["notes"]:
            print(printable(f"note: {row['file']}: {row['notes']}"), file=sys.stderr)
    fail_for(problems, len(rows), "files gave no probability")


def _messages(file: Path) -> list[tuple[Path, Any]]:
    """Each message's place, and its conjunction or the error that reading it gave."""
    from beliefkit.space.formats.cdm import cdm_messages, conjunction_from

    try:
        messages = cdm_messages(file)
    except (ValueError, OSError) as error:
        return [(file, error)]
    found: list[tuple[Path, Any]] = []
    for fields in messages:
        try:
            found.append((Path(fields[0].place) if len(messages) > 1 else file, conjunction_from(fields)))
        except ValueError as error:
            found.append((file, error))
    return found


def _row(file: Path, result: Any) -> dict[str, Any]:
    from beliefkit.space.earth.times import iso

    if isinstance(result, Exception):
        return dict.fromkeys(_FIELDS) | {"file": str(file), "problem": problem_with(file, result)}
    found = result.conjunction
    return {
        "file": str(file),
        "first": found.names[0],
        "second": found.names[1],
        "tca": str(iso(found.time)),
        "miss_m": found.miss_distance,
        "speed_mps": found.speed,
        "radius_m": result.radius,
        "probability": result.value,
        "standard_error": result.error,
        "is_bound": result.is_bound,
        "method": result.method,
        "reason": result.reason,
        "probability_2d": result.value_2d,
        "probability_in_message": found.stated_probability,
        "notes": "; ".join(result.notes) or None,
        "problem": None,
    }


def _rank(row: dict[str, Any]) -> tuple[int, float]:
    """Probabilities, then bounds, then failures. An error above its probability ranks in its place."""
    if row["problem"] is not None:
        return 2, 0.0
    if row["standard_error"] > row["probability"]:
        return 0, -row["standard_error"]
    return int(row["is_bound"]), -row["probability"]


def _shown_error(row: dict[str, Any]) -> str:
    if row["standard_error"] > row["probability"] > 0:
        return f"+{row['standard_error']:.0e}"
    if row["is_bound"] or not row["probability"]:
        return ""
    return f"{row['standard_error'] / row['probability']:.0%}"


def _shown(row: dict[str, Any]) -> dict[str, str]:
    return {
        "probability": f"{'<' if row['is_bound'] else ''}{row['probability']:.2e}",
        "error": _shown_error(row),
        "method": row["method"],
        "2-D value": "" if row["probability_2d"] is None else f"{row['probability_2d']:.2e}",
        "TCA": row["tca"][:19],
        "miss m": f"{row['miss_m']:.0f}",
        "speed m/s": f"{row['speed_mps']:.5g}",
        "radius m": f"{row['radius_m']:g}",
        "objects": f"{row['first']} / {row['second']}",
        "file": Path(row["file"]).name,
    }
