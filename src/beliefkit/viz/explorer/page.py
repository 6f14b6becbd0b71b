"""One browser tab's widgets, around the charts of a board."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from bokeh import layouts, models

from beliefkit.viz.explorer.charts import WIDE, Chart
from beliefkit.viz.explorer.timelines import TimeAxis, Timeline
from beliefkit.viz.tuning import AS_GIVEN, Factors, Tuning

BEFORE, PREDICTED, CORRECTED = range(3)
PHASES = ("Before", "Predicted", "Corrected")
_PAUSE_MILLISECONDS = 15  # Changes that come faster than this, or during a run, are answered once.
_LONGEST_SETTINGS = 20_000
_TEMPLATE = '{% block preamble %}<meta name="viewport" content="width=device-width, initial-scale=1">{% endblock %}'
_GRID = """:host { padding: 6px; box-sizing: border-box }
@media (min-width: 860px) { :host {
  display: grid; grid-template-columns: 330px minmax(0, 1fr); grid-template-rows: auto minmax(420px, auto) auto;
  gap: 8px 20px; padding: 10px 20px; max-width: 1500px
} }"""
_COPY = "navigator.clipboard.writeText(settings.text)"
_DOWNLOAD = """const [name, text] = cb_obj.tags, link = document.createElement("a")
Object.assign(link, {href: URL.createObjectURL(new Blob([text])), download: name}).click()"""


class Board(ABC):
    """The charts and words for one filter and its log. `tuning` and `factors` are those that it last ran with.

    Attributes:
        names: The components to choose from.
        opening: The first step and phase to show.
        outliers: The steps whose readings do not fit, from the worst, each with the component that shows it best.
        uses_outliers: Whether any of them corrected the belief.
    """

    tuning: Tuning
    factors: Factors = AS_GIVEN
    axis: TimeAxis
    snapshots: Sequence[Chart]
    timelines: Sequence[Timeline]
    names: Sequence[str] = ()
    opening: tuple[int, int]
    outliers: Mapping[int, int | None] = MappingProxyType({})
    uses_outliers = False

    @abstractmethod
    def run(self, tuning: Tuning, factors: Factors) -> None: ...

    @abstractmethod
    def show_run(self) -> list[str]:
        """Draw what depends on the run alone, and give paragraphs about it."""

    @abstractmethod
    def show_timelines(self, component: int) -> None: ...

    @abstractmethod
    def show_step(self, step: int, phase: int, component: int) -> tuple[str, list[str]]:
        """Draw one moment, and give its lesson and its facts."""


def _text(name: str, text: str = "", **styles: str) -> models.Div:
    styles = {"white_space": "pre-wrap", "overflow_wrap": "anywhere", "font_size": "14px", **styles}
    look = {"styles": {key.replace("_", "-"): value for key, value in styles.items()}, "css_classes": [name], **WIDE}
    return models.Div(text=text, name=name, render_as_text=True, disable_math=True, **look)


def _button(label: str, action: Callable[[], None] | None = None, visible: bool = True) -> models.Button:
    button = models.Button(label=label, visible=visible, **WIDE)
    if action:
        button.on_click(action)
    return button


class Page:
    def __init__(self, board: Board, document: Any) -> None:
        self._board, self._document, self._waiting = board, document, False
        self._tuning = self._given = board.tuning
        self._drawn_run: object = None
        self._drawn_timelines: object = None
        scenario, self._steps = board.tuning.scenario, len(board.axis.x)
        heading = _text("heading", scenario.title, font_size="20px"), _text("story", scenario.story, max_width="62em")
        for chart in board.snapshots:
            chart.layout.styles = {"flex": "1 1 320px"}
        parts = (
            layouts.column(*heading, styles={"grid-column": "1 / -1"}, **WIDE),
            layouts.column(*self._stepping(), **WIDE),
            layouts.row([chart.layout for chart in board.snapshots], styles={"flex-wrap": "wrap"}, **WIDE),
            layouts.column(*self._tuning_panel(), **WIDE),
            layouts.column([chart.layout for chart in board.timelines], **WIDE),
        )
        for chart in board.timelines:
            chart.figure.on_event("tap", lambda event: self._go(int(np.abs(board.axis.x - event.x).argmin())))
        for end in ("start", "end"):
            board.axis.range.on_change(end, self._changed)
        document.add_root(layouts.column(*parts, stylesheets=[_GRID], **WIDE))
        document.title, document.template = "beliefkit explorer", _TEMPLATE
        self._refresh()

    def _stepping(self) -> list[Any]:
        (step, phase), last = self._board.opening, max(1, self._steps - 1)
        self._step = models.Slider(start=0, end=last, value=step, title="Step", disabled=self._steps < 2, **WIDE)
        self._phase = models.RadioButtonGroup(labels=list(PHASES), active=phase, **WIDE)
        choices = [(str(i), name) for i, name in enumerate(self._board.names)]
        self._component = models.Select(title="Component", value="0", options=choices, visible=len(choices) > 1, **WIDE)
        for widget, attribute in ((self._step, "value"), (self._phase, "active"), (self._component, "value")):
            widget.on_change(attribute, self._changed)
        back, on = _button("Back", lambda: self._advance(-1)), _button("Next", lambda: self._advance(1))
        on.button_type = "primary"
        self._lesson, self._facts = _text("lesson"), _text("facts", color="#555")
        buttons = layouts.row(back, on, **WIDE)
        return [buttons, self._step, self._phase, self._lesson, self._facts, self._component]

    def _tuning_panel(self) -> list[Any]:
        tuning, reach = self._tuning, math.log10(self._tuning.reach)
        times = models.CustomJSTickFormatter(code='return "× " + Number((10 ** tick).toPrecision(2))')
        scale = {"start": -reach, "end": reach, "value": 0, "step": 0.05, "format": times, **WIDE}
        self._noises = [
            models.Slider(title=f"Assumed {name} noise", visible=bool(lines), name=name, **scale)
            for name, lines in zip(("process", "sensor"), tuning.settings(AS_GIVEN), strict=True)
        ]
        for slider in self._noises:
            slider.on_change("value", self._changed)
        self._settings = _text(
            "settings", font_family="monospace", font_size="13px", max_height="11em", overflow="auto"
        )
        self._status, self._verdict = _text("status", font_size="13px"), _text("verdict", color="#555")
        self._outlier = _button("Go to an outlier", self._go_to_outlier)
        self._gate = _button("Reject outliers with a gate", self._add_gate, visible=False)
        if not any(slider.visible for slider in self._noises):
            return [*self._noises, self._outlier, self._verdict]
        copy = _button("Copy")
        copy.js_on_click(models.CustomJS(args={"settings": self._settings}, code=_COPY))
        self._save = _button("Download the tuned model file", self._download, bool(tuning.file_name))
        self._save.js_on_change("tags", models.CustomJS(code=_DOWNLOAD))
        fit, reset = _button("Fit", self._start_fit, tuning.can_fit), _button("Reset", self._reset)
        buttons = layouts.row(fit, reset, copy, **WIDE)
        return [
            *self._noises,
            self._settings,
            buttons,
            self._save,
            self._status,
            self._outlier,
            self._gate,
            self._verdict,
        ]

    def _go(self, step: int, phase: int = CORRECTED) -> None:
        self._step.value, self._phase.active = step, phase

    def _advance(self, by: int) -> None:
        """Go half a step. One step's `BEFORE` is the last one's `CORRECTED`, so only the start is stopped at."""
        half = int(np.clip(2 * self._step.value + self._phase.active + by, 0, 2 * self._steps))
        if half == 1 and not self._tuning.scenario.predict_first:
            half += by
        step = max(0, (half - 1) // 2)
        self._go(step, half - 2 * step)

    def _go_to_outlier(self) -> None:
        steps, now = list(self._board.outliers), int(self._step.value)
        self._go(step := steps[(steps.index(now) + 1) % len(steps) if now in steps else 0])
        if (component := self._board.outliers[step]) is not None:
            self._component.value = str(component)

    def _set(self, tuning: Tuning, factors: Factors, status: str) -> None:
        self._tuning, self._status.text = tuning, status
        for slider, factor in zip(self._noises, factors, strict=True):
            slider.value = math.log10(factor)
        self._refresh()

    def _reset(self) -> None:
        self._set(self._given, AS_GIVEN, "")

    def _add_gate(self) -> None:
        if gated := self._tuning.gated():
            self._set(gated, self._board.factors, "Each sensor now has a gate.")

    def _start_fit(self) -> None:
        self._status.text = "Fitting…"
        self._document.add_timeout_callback(self._fit, _PAUSE_MILLISECONDS)

    def _fit(self) -> None:
        try:
            tuning, factors, report = self._tuning.fitted()
        except ValueError as error:
            self._status.text = f"The fit failed: {error}"
        else:
            self._set(tuning, factors, f"Fitted to make the readings likeliest:\n{report}")
            if self._board.uses_outliers:
                self._status.text += "\nOutliers inflate fitted noise. Give the sensor a gate, and fit again."

    def _download(self) -> None:
        self._refresh()
        tuning, count = self._board.tuning, self._save.tags[2] if self._save.tags else 0
        self._save.tags = [tuning.file_name, tuning.file_text(self._board.factors), count + 1]
        self._status.text = f"Put the file beside the first one, and run:\n{tuning.command}"

    def _changed(self, attr: str, old: object, new: object) -> None:
        if not self._waiting:
            self._waiting = True
            self._document.add_timeout_callback(self._refresh, _PAUSE_MILLISECONDS)

    def _refresh(self) -> None:
        self._waiting, board, component = False, self._board, int(self._component.value)
        chosen = self._tuning, (10.0 ** self._noises[0].value, 10.0 ** self._noises[1].value)
        step, phase = min(int(self._step.value), self._steps - 1), self._phase.active
        try:
            if chosen != (board.tuning, board.factors):
                board.run(*chosen)
            if chosen != self._drawn_run:
                self._verdict.text = "\n\n".join(board.show_run())
                process, sensor = board.tuning.settings(board.factors)
                self._settings.text = "\n".join(process + sensor)[:_LONGEST_SETTINGS]
                self._outlier.visible, self._drawn_run = bool(board.outliers), chosen
                self._gate.visible = bool(board.outliers and board.tuning.gated())
            if (view := (chosen, component, board.axis.visible)) != self._drawn_timelines:
                board.show_timelines(component)
                self._drawn_timelines = view
            self._lesson.text, facts = board.show_step(step, phase, component)
        except ValueError as error:
            self._drawn_run = None
            self._verdict.text = f"The filter fails with this noise, so the charts are stale: {error}"
            return
        self._facts.text = "\n".join(facts)
        for chart in board.timelines:
            chart.cursor.location = board.axis.x[step] if step or phase else board.axis.start
