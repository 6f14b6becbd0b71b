"""The explorer: a Bokeh page on this machine's loopback address, whose widgets run the real filter again."""

import asyncio
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

try:
    from bokeh import layouts, models
    from bokeh.server.server import BaseServer
    from bokeh.server.tornado import BokehTornado
    from tornado.httpserver import HTTPServer
    from tornado.ioloop import IOLoop
    from tornado.netutil import bind_sockets
except ImportError:
    raise ImportError('the explorer needs Bokeh: in the clone, pip install ".[explore]"') from None

from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.names import Names
from beliefkit.errors import LostTrackWarning
from beliefkit.learning.checking import check
from beliefkit.viz import arguments, charts, shapes
from beliefkit.viz.experiment import Experiment, adjustable
from beliefkit.viz.scenario import Scenario, direct_readings

_WIDE = {"sizing_mode": "stretch_width"}
_PHASES = ("predicting", "correcting")
_PAUSE_MILLISECONDS = 15  # Changes that come faster than this, or during a run, are answered once.


def _text(name: str, text: str = "", styles: dict[str, str] | None = None) -> models.Div:
    styles = {"white-space": "pre-wrap", "overflow-wrap": "anywhere", **(styles or {})}
    return models.Div(text=text, name=name, render_as_text=True, disable_math=True, styles=styles, **_WIDE)


class Page:
    """One browser tab's widgets and charts."""

    def __init__(self, first: Experiment, document: Any) -> None:
        self._experiment, self._document, self._waiting = first, document, False
        self._scenario = scenario = first.scenario
        self._drawn: tuple[tuple[float, ...], int] | None = None
        run, model = first.run, scenario.tracker.model
        self._discrete = run.mean is None
        states = (run.names or range(run.probs.shape[1])) if self._discrete else None
        names = ["state"] if self._discrete else scenario.names or arguments.component_names(run)
        self._names = [shapes.label_of(name, 40) for name in names]
        self._truth = Names("truth", states).indices(scenario.truth) if states and scenario.truth else scenario.truth

        steps = models.Range1d(-0.5, first.steps - 0.5)
        if states is not None:
            course: charts.Heat | charts.Estimate = charts.Heat(steps, states, self._truth)
        else:
            course = charts.Estimate(steps, self._truth, direct_readings(model, scenario.keywords, len(self._names)))
        self._timelines: list[charts.Heat | charts.Estimate | charts.Diagnostic] = [
            course,
            charts.Diagnostic(steps, run),
        ]
        self._now = [charts.Now(states)]
        if len(self._names) > 1:
            self._now.append(charts.Now(None, self._names[:2]))

        heading = _text("heading", scenario.title, {"font-size": "20px"})
        now = layouts.row([chart.figure for chart in self._now], **_WIDE)
        plots = layouts.column(now, *(chart.figure for chart in self._timelines), **_WIDE)
        body = layouts.row(self._controls(), plots, **_WIDE, spacing=20)
        document.add_root(layouts.column(heading, body, **_WIDE, margin=(10, 20)))
        document.title = "beliefkit explorer"
        self._refresh()

    def _controls(self) -> Any:
        steps, reach = self._experiment.steps, 1 if self._discrete else 2
        last = max(1, steps - 1)
        self._step = models.Slider(start=0, end=last, value=0, title="Step", disabled=steps < 2, name="step", **_WIDE)
        self._phase = models.RadioButtonGroup(labels=[f"After {phase}" for phase in _PHASES], active=1, **_WIDE)
        back, on = (models.Button(label=label, **_WIDE) for label in ("Back", "Next"))
        back.on_click(lambda: self._advance(-1))
        on.on_click(lambda: self._advance(1))
        choices = [(str(i), name) for i, name in enumerate(self._names)]
        self._component = models.Select(
            title="Component", value="0", options=choices, visible=len(choices) > 1, **_WIDE
        )
        times = models.CustomJSTickFormatter(code='return "× " + Number((10 ** tick).toPrecision(2))')
        scale = {"start": -reach, "end": reach, "value": 0, "step": 0.05, "format": times, **_WIDE}
        self._noises = [
            models.Slider(title=f"Assumed {name} noise", visible=shown, name=name, **scale)
            for name, shown in zip(("process", "sensor"), adjustable(self._scenario.tracker), strict=True)
        ]
        for widget in (self._step, self._component, *self._noises):
            widget.on_change("value", self._changed)
        self._phase.on_change("active", self._changed)
        self._facts, self._verdict = _text("facts"), _text("verdict", styles={"color": "#555"})
        stepping = [self._step, self._phase, layouts.row(back, on, **_WIDE), self._facts]
        return layouts.column(*stepping, self._component, *self._noises, self._verdict, width=310, spacing=6)

    def _advance(self, by: int) -> None:
        """Go half a step: from predicting to correcting, or on to the next prediction."""
        half = int(np.clip(2 * self._step.value + self._phase.active + by, 0, 2 * self._experiment.steps - 1))
        self._step.value, self._phase.active = divmod(half, 2)

    def _changed(self, attr: str, old: object, new: object) -> None:
        if not self._waiting:
            self._waiting = True
            self._document.add_timeout_callback(self._refresh, _PAUSE_MILLISECONDS)

    def _refresh(self) -> None:
        self._waiting = False
        factors, component = tuple(10.0**slider.value for slider in self._noises), int(self._component.value)
        try:
            if factors != self._experiment.factors:
                self._experiment = Experiment(self._scenario, *factors)
            if self._drawn != (factors, component):
                self._show_run(component)
            self._show_step(component)
            self._drawn = factors, component
        except ValueError as error:
            self._drawn = None
            self._verdict.text = f"The filter fails with this noise, so the charts are stale: {error}"

    def _show_run(self, component: int) -> None:
        run, scenario = self._experiment.run, self._scenario
        for chart in self._timelines:
            chart.show(run, component, self._names[component])
        lines = [f"{type(scenario.tracker).__name__}: log-likelihood {run.log_likelihood:.2f}"]
        if len(run) < len(scenario):
            lines.append(f"These are the first {len(run):,} of {len(scenario):,} steps.")
        sensor, truth = (v if v is None else v[: len(run)] for v in (scenario.keywords.get("sensor"), scenario.truth))
        if (verdict := check(run, truth, sensor)).ok is not None:
            lines += str(verdict).splitlines()
        self._verdict.text = "\n\n".join(lines)

    def _show_step(self, component: int) -> None:
        step, phase = min(int(self._step.value), self._experiment.steps - 1), self._phase.active
        beliefs = list(self._experiment.inside(step))
        truth = None if self._truth is None else self._truth[step]
        if isinstance(shown := beliefs[phase], Continuous) and shown.rotations:
            truth = None if truth is None else shown.space.aligned(truth, shown.mean)
        beliefs = [shapes.by_components(each) if isinstance(each, Continuous) else each for each in beliefs]
        titles = f"After {_PHASES[phase]} (dashed: after {_PHASES[1 - phase]})", "The same, in the plane"
        for chart, title in zip(self._now, titles, strict=False):
            chart.show(beliefs[phase], beliefs[1 - phase], truth, component, title)
        for timeline in self._timelines:
            timeline.cursor.location = step
        facts = self._scenario.describe(step)
        facts["normalizer"] = f"{np.exp(self._experiment.run.steps.log_likelihood[step]):.4g}"
        if isinstance(belief := beliefs[phase], Continuous) and not self._discrete:
            name = self._names[component]
            self._now[0].figure.xaxis.axis_label = charts.plain(name)
            facts[name] = f"{belief.mean[component]:.6g} ± {belief.std[component]:.3g}"
        self._facts.text = "\n".join(f"{name}: {value}" for name, value in facts.items())


def serve(scenario: Scenario, port: int, ready: Callable[[str], None]) -> None:
    """Serve the page until interrupted, calling `ready` with its address. Port 0 takes any free one."""
    warnings.simplefilter("ignore", LostTrackWarning)  # The page's verdict says so.
    first = Experiment(scenario)

    async def forever() -> None:
        try:
            sockets = bind_sockets(port, "127.0.0.1")
        except OSError as error:
            raise OSError(error.errno, error.strerror, f"port {port}") from None
        taken = sockets[0].getsockname()[1]
        origins = [f"{host}:{taken}" for host in ("127.0.0.1", "localhost")]  # No other site's page may connect.
        application = BokehTornado({"/": lambda document: Page(first, document)}, extra_websocket_origins=origins)
        http = HTTPServer(application)
        http.add_sockets(sockets)
        BaseServer(IOLoop.current(), application, http).start()
        ready(f"http://127.0.0.1:{taken}/")
        await asyncio.Event().wait()

    asyncio.run(forever())
