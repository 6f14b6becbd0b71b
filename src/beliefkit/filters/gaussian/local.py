"""A Gaussian filter's step that touches few components of a large or growing state, as in mapping.

The filter runs, as compiled as ever, on a model of those alone. `resizing.Split` carries the result to the rest.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from beliefkit.beliefs import packed, resizing
from beliefkit.beliefs.gaussian import FlexibleGaussian, Gaussian
from beliefkit.beliefs.packed import Layout
from beliefkit.models.series import Series

if TYPE_CHECKING:
    from beliefkit.filters.extended import ExtendedKalmanFilter

_NOTHING_SEEN = (0.0, math.nan, packed.ACCEPTED)


def local_step(
    tracker: "ExtendedKalmanFilter", verb: str, belief: Gaussian, series: Series, inputs: dict[str, Any]
) -> Gaussian | None:
    """None if the step is not local."""
    model, reading, moves = tracker.model, series.observations[0, 0], verb != "correct"
    senses = verb != "predict" and not np.isnan(reading).all()
    sensor = model.sensor_named(inputs.get("sensor")) if senses else None
    if (plan := tracker._locality.plan(model, belief, series, moves, sensor)) is None:
        return None
    space, components, reaches, _ = plan
    layout, split = Layout.of(belief._packed), resizing.Split(belief._moments()._replace(space=space), components)
    few = Gaussian._from_moments(split.few, belief._packed[8 * layout.records : 8 * layout.state], layout.sensors)
    if reaches:
        sources = split.few.space.dof // 2
        small = tracker._locality.restricted(
            model, plan, components, split.few.space, lambda model: tracker._on(model, sources)
        )
        inputs = plan.inputs(inputs, small.model, components, sources)
        verb_on_few = "update" if moves and senses else "predict" if moves else "correct"
        few = small._step(verb_on_few, few, reading if senses else None, inputs.pop("action", None), inputs)

    layout = Layout.of(few._packed)
    rest = np.frombuffer(few._packed, offset=8 * layout.records)
    if senses:
        gain = few.step.gain.T  # type: ignore[union-attr]
        rest = np.append(rest[: -gain.size], split.widened(gain))
    elif verb != "predict":
        rest = np.append(rest, _NOTHING_SEEN)
    return FlexibleGaussian._from_moments(split.joined(few._moments()), rest.tobytes(), layout.sensors)
