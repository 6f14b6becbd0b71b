"""What the explorer's charts share. Each is built once, and `draw` replaces its data."""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
from bokeh import layouts, models, plotting

from beliefkit.viz import shapes

WIDE = {"sizing_mode": "stretch_width"}
_COLUMNS = {
    "varea": ("x", "low", "high"),
    "segment": ("x", "low", "to", "high"),
    "patches": ("xs", "ys"),
    "image": ("image", "x", "y", "dw", "dh"),
    "text": ("x", "y", "text"),
}
_SYMBOLS = {"line": "━", "multi_line": "━", "scatter": "●", "star": "★", "triangle": "▲", "diamond": "◆", "dash": "━"}
READINGS: dict[str, Any] = {"color": shapes.ORANGE, "line_color": None}
OUTLIERS: dict[str, Any] = {"size": 13, "color": shapes.RED, "fill_color": None, "line_width": 2.5}
TRUTH: dict[str, Any] = {"marker": "star", "size": 16, "color": shapes.INK, "line_color": "white"}
DASHED: dict[str, Any] = {"color": shapes.GREY, "line_dash": "dashed", "line_width": 1.5}


def plain(name: Any) -> models.PlainText:
    """A name that is not read as TeX."""
    return models.PlainText(text=shapes.label_of(name, 40))


def name_ticks(axis: Any, names: Sequence[Any]) -> None:
    ticks = list(range(0, len(names), -(-len(names) // 16)))
    axis.ticker, axis.major_label_overrides = ticks, {i: plain(names[i]) for i in ticks}


class Chart:
    """A figure under its title and legend, which are HTML so that they wrap on a narrow screen."""

    def __init__(self, name: str, height: int, tools: str = "", **options: Any) -> None:
        self.name, self._layers, self._keys = name, dict[str, Any](), dict[str, str]()
        self.figure: Any = plotting.figure(height=height, tools=tools, css_classes=[name], **WIDE, **options)
        self.figure.update(outline_line_color=None, min_border_left=58, toolbar_location="right" if tools else None)
        self.figure.toolbar.logo = None
        self.figure.styles = {"clip-path": "inset(0 0 0 2px)"}  # Bokeh leaves specks of its first layout there.
        self.figure.grid.grid_line_color = "#f0f0f0"
        for axis in self.figure.axis:
            axis.update(axis_label_text_font_style="normal", major_label_text_font_size="12px")
            axis.major_label_policy = models.NoOverlap()
            axis.update(minor_tick_line_color=None, axis_line_color=shapes.GREY, major_tick_line_color=shapes.GREY)
            if isinstance(axis.formatter, models.BasicTickFormatter):
                axis.formatter.update(power_limit_low=-6, power_limit_high=11)  # Unix times are written out.
        self._caption = models.Div(disable_math=True, styles={"overflow-wrap": "anywhere"}, margin=(8, 5, 0, 5), **WIDE)
        self.layout = layouts.column(self._caption, self.figure, **WIDE)

    def add(self, layer: str, glyph: str, label: str = "", **look: Any) -> Any:
        """A new layer. One with a `label` is in the legend while it has data."""
        columns = _COLUMNS.get("patches" if glyph == "multi_line" else glyph, ("x", "y"))
        self._layers[layer] = source = models.ColumnDataSource({c: [] for c in columns}, name=f"{self.name} {layer}")
        if label:
            symbol = "╍" if "line_dash" in look else "○" if look == OUTLIERS else None
            symbol = symbol or _SYMBOLS.get(look.get("marker", glyph), "■")
            faint = look.get("fill_alpha", 1) + 0.15
            key = f'<span style="color: {look["color"]}; opacity: {faint}">{symbol}</span>&nbsp;{escape(label)}'
            self._keys[layer] = f'<span style="display: inline-block; margin-right: 1em">{key}</span>'
        return getattr(self.figure, glyph)(*columns, source=source, **look)

    def draw(self, title: str, **layers: Any) -> None:
        """Replace the columns of these layers. An empty sequence clears one."""
        for layer, columns in layers.items():
            source = self._layers[layer]
            source.data = dict(zip(source.data, columns if len(columns) else [[]] * len(source.data), strict=True))
        keys = [key for layer, key in self._keys.items() if len(next(iter(self._layers[layer].data.values())))]
        self._caption.text = f'<b style="font-size: 14px">{escape(title)}</b><br>{"".join(keys)}'

    def add_outliers(self) -> None:
        self.add("outliers", "scatter", "outlier", **OUTLIERS)
        self.add("values", "text", x_offset=11, text_baseline="middle", text_font_size="13px", text_color=shapes.RED)

    def label(self, across: Any, up: Any) -> None:
        self.figure.xaxis.axis_label, self.figure.yaxis.axis_label = plain(across), plain(up)


class Framed(Chart):
    """A chart whose axes hold the points of its layer `frame`, and no others."""

    def __init__(self, name: str, height: int, tools: str = "", **options: Any) -> None:
        super().__init__(name, height, tools, **options)
        self.figure.x_range.renderers = self.figure.y_range.renderers = [self.add("frame", "scatter", alpha=0)]
        self.figure.xaxis.ticker.desired_num_ticks = 4


def numbers(x: np.ndarray, y: np.ndarray, texts: dict[int, str]) -> list[Any]:
    """The columns of the layer `values`."""
    return [x[list(texts)], y[list(texts)], list(texts.values())]


def known(*columns: np.ndarray) -> list[np.ndarray]:
    """The columns, without the rows in which one is not finite."""
    kept = np.isfinite(columns).all(axis=0)
    return [np.asarray(column)[kept] for column in columns]
