"""A demo of planning on a belief."""

import numpy as np

from beliefkit.beliefs.particles import Particles
from beliefkit.decisions.acting import episode, tracker_for
from beliefkit.decisions.tree_search.planner import Planner
from beliefkit.models.compiled.simulator import Simulator
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.models.sensor import Sensor
from beliefkit.viz import shapes, style
from beliefkit.viz.demos import Demo

_LIGHT, _EDGE, _DISCOUNT = 10, 60, 0.95


def _corridor() -> Model:
    """Light-Dark, of Sunberg and Kochenderfer (2018). The state is a position, and whether the agent has stopped."""
    return Model(
        Motion(lambda x, action: [np.clip(x[0] + action, -_EDGE, _EDGE), action == 0]),
        Sensor([1, 0], noise_cov=lambda x: (abs(x[0] - _LIGHT) + 1e-4) ** 2),
        actions=[-10, -1, 0, 1, 10],
        reward=lambda x, action: -1 if action else 100 if x[0] == 0 else -100,
        terminal=lambda x: x[1],
        discount=_DISCOUNT,
        start=Particles([(position, 0) for position in range(-30, 31)]),
    )


def _value_if_known(x: np.ndarray) -> float:
    tens, ones = divmod(abs(x[0]), 10)
    weight = _DISCOUNT ** (tens + min(ones, 11 - ones))
    return 100 * weight - (1 - weight) / (1 - _DISCOUNT)


def light_dark(seed: int) -> Demo:
    model, rng = _corridor(), np.random.default_rng([seed, 3])
    assert model.start is not None
    planner = Planner(model, simulations=10_000, value=_value_if_known, rng=seed)
    simulator, tracker = Simulator(model, model.start, {}), tracker_for(model, None)
    moments = list(episode(simulator, tracker, planner.action, 40, rng, {}))
    path, steps = np.array([moment.state[0] for moment in moments]), np.arange(len(moments))
    lines = [
        "An agent must stop exactly at home, 0. Its position reads sharply only near a light at 10.",
        "Step  Position  Belief          Action",
    ]
    for step, (state, belief, action, _) in enumerate(moments):
        believed = f"{belief.mean[0]:z.1f} +/- {belief.std[0]:.1f}"
        lines.append(f"{step:4}  {state[0]:8.0f}  {believed:14}  {f'move {action:+}' if action else 'stop'}")
    earned = sum(_DISCOUNT**step * moment.reward for step, moment in enumerate(moments))
    lines.append(f"It ended at {path[-1]:.0f}, with a discounted return of {earned:.1f}.")

    page = style.figure(8, 4.6)
    ax, places = page.subplots(), np.arange(-_EDGE, _EDGE + 1)
    glow, extent = 1 / (1 + abs(places[:, None] - _LIGHT) / 3), (-0.5, len(path) - 0.5, -_EDGE - 0.5, _EDGE + 0.5)
    ax.imshow(glow, "YlOrBr", vmin=0, vmax=3, origin="lower", extent=extent, aspect="auto", interpolation="bilinear")
    held = [path]
    for step, moment in enumerate(moments):
        probs = np.bincount(moment.belief.states[:, 0].astype(int) + _EDGE, moment.belief.weights, len(places))
        widths, likely = 0.8 * probs / probs.max(), probs > 0.01 * probs.max()
        label = "belief" if step == 0 else None
        ax.barh(places[likely], widths[likely], 1, step - widths[likely] / 2, color=shapes.SKY, label=label)
        held.append(places[likely])
    ax.axhline(_LIGHT, color=shapes.ORANGE, linewidth=1, label="the light")
    ax.axhline(0, color=shapes.GREEN, linewidth=1, label="home")
    ax.plot(steps, path, "o-", color=shapes.INK, markersize=4, linewidth=1, label="true position")
    ax.set(xlabel="step", ylabel="position", ylim=(min(map(min, held)) - 3, max(map(max, held)) + 3))
    ax.locator_params("x", integer=True)
    style.legend(ax)
    style.title(ax, "To the light, and only then home")
    return lines, page
