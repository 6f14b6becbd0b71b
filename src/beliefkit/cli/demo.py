"""`beliefkit demo`."""

from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from beliefkit.cli import options
from beliefkit.errors import ModelError
from beliefkit.files import replacing

Name = Literal["buoy", "tram", "light", "orbit-risk", "kayak", "rover", "satellite", "resampling", "light-dark"]


def demo(
    name: Annotated[Name, typer.Argument(metavar="NAME", help=f"One of {', '.join(get_args(Name))}.")] = "buoy",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The picture: .png, .svg or .pdf. By default NAME.png.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="For what is simulated.")] = 0,
) -> None:
    """Work through an example, and save its picture."""
    output = output or Path(f"{name}.png")
    options.check_outputs([], output, prints=True)
    if (form := output.suffix.lower()[1:]) not in ("png", "svg", "pdf"):
        raise ModelError(f"{output}: the picture's name must end in .png, .svg or .pdf")

    from beliefkit.viz import demos

    lines, picture = demos.find(name)(seed)
    print(*lines, sep="\n")
    with replacing(output, "wb") as stream:
        picture.savefig(stream, format=form, dpi=130)
    print(f"Saved {output}")
