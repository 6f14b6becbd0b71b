"""Pieces of a page. Each takes plain text and escapes it."""

import base64
import io
import warnings
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from beliefkit.viz import style
from beliefkit.viz.shapes import label_of


def tag(name: str, text: Any) -> str:
    return f"<{name}>{escape(label_of(text, 2000))}</{name}>"


def table(header: Sequence[Any], rows: Iterable[Iterable[Any]]) -> str:
    """Numbers get six digits."""

    def row(kind: str, cells: Iterable[Any]) -> str:
        return f"<tr>{''.join(tag(kind, f'{cell:.6g}' if isinstance(cell, float) else cell) for cell in cells)}</tr>"

    body = "".join(row("td", cells) for cells in rows)
    return f"<table><thead>{row('th', header)}</thead><tbody>{body}</tbody></table>"


def _source(figure: Figure) -> str:
    """The figure as an address that holds it. Its text is drawn by the browser, which has fonts for every script."""
    stream, settings = io.BytesIO(), {"svg.fonttype": "none", "svg.hashsalt": "beliefkit"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(stream, format="svg", dpi=150, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(stream.getvalue()).decode()}"


def image(figure: Figure, description: str) -> str:
    return f'<img alt="{escape(description)}" src="{_source(figure)}">'


def picture(figure: Figure, description: str) -> str:
    """The figure as an image, and laid out again for a narrow screen. It is left narrow."""
    wide = image(figure, description)
    style.narrow(figure)
    return f'<picture><source media="(max-width: 720px)" srcset="{_source(figure)}">{wide}</picture>'
