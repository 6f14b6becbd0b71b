"""A model from a TOML document. The keys are listed in docs/formats.md."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.uniform import Uniform
from beliefkit.errors import ModelError
from beliefkit.io.logs.columns import Columns
from beliefkit.io.models.sections import Section
from beliefkit.io.models.setup import Setup, implied_kind, settings_of
from beliefkit.io.tables.table import listing
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.models.sensor import Sensor

_ALONG_AXES = {
    "random_walk": Motion.random_walk,
    "constant_velocity": Motion.constant_velocity,
    "constant_acceleration": Motion.constant_acceleration,
}
_MOST_DIMENSIONS = 64


def setup_from(document: Mapping[str, Any]) -> Setup:
    with Section(document) as top:
        with top.section("start", {}) as start:
            if "transition" in top:
                setup = _discrete(top, start)
            elif "motion" in top or "modes" in top:
                setup = _continuous(top, start)
            else:
                raise ModelError("there is no [motion], for a continuous state, and no transition, for a discrete one")
            timing = {
                "predict_first": start.get("predict_first", bool, None),
                "start_time": start.get("time", default=None),
            }
        with (section := top.section("columns", {})).naming_errors():
            columns = setup.columns.changed(section.entries)
        settings = _filter_settings(top.section("filter", {}))
    return replace(setup, columns=columns, settings=settings, **timing)


def _filter_settings(section: Section) -> dict[str, Any]:
    """The keys are those of the filter's signature. Their plain types are checked here, and the rest by the filter."""
    with section:
        kind = section.get("kind", str, None)
        section.get("seed", int, None)
        if section.entries.keys() - {"kind", "seed"}:
            for name, annotation in settings_of(kind or implied_kind(section.entries)).items():
                plain = {bool, int, float, str}.intersection(get_args(annotation) or [annotation])
                section.get(name, plain.pop() if len(plain) == 1 else object, None)
    return dict(section.entries)


def _discrete(top: Section, start: Section) -> Setup:
    def by_action(key: str) -> Any:
        if not isinstance(top.entries.get(key), dict):
            return top.numbers(key)
        section = top.section(key)
        return {action: section.numbers(action) for action in section.entries}

    by_name = isinstance(start.entries.get("probs"), dict)
    model = DiscreteModel(
        by_action("transition"),
        _distribution(top.section("sensor")) if "sensor" in top else by_action("observation"),
        states=top.names("states", None),
        actions=top.names("actions", None),
        observations=top.names("observations", None),
        reward=by_action("reward") if "reward" in top else None,
        discount=top.get("discount", float, None),
        start=start.get("probs") if by_name else start.numbers("probs", None),
    )
    return Setup([model], model.start)


def _distribution(section: Section) -> Callable[[float], np.ndarray]:
    """Every state's log-likelihood of a reading that is a count or a measurement."""
    from scipy.special import gammaln

    with section:
        kind = section.get("kind", str)
        if kind not in ("poisson", "gaussian"):
            raise ModelError(f"sensor.kind: expected 'poisson' or 'gaussian', not {kind!r}")
        mean = section.numbers("rate" if kind == "poisson" else "mean")
        spread = mean if kind == "poisson" else section.numbers("std")
    if not (np.all(spread > 0) and np.isfinite([np.sum(mean), np.sum(spread)]).all()):
        raise ModelError(f"sensor.{'rate' if kind == 'poisson' else 'std'}: expected finite, positive numbers")
    if np.ndim(mean) != 1 or np.shape(spread) not in ((), np.shape(mean)):
        raise ModelError("sensor: expected lists with one number for each state")

    def poisson(observation: float) -> np.ndarray:
        logs = observation * np.log(mean) - mean - gammaln(observation + 1)
        return np.where((observation >= 0) & (observation % 1 == 0), logs, -np.inf)

    def gaussian(observation: float) -> np.ndarray:
        return -0.5 * ((observation - mean) / spread) ** 2 - np.log(np.sqrt(2 * np.pi) * spread)

    return poisson if kind == "poisson" else gaussian


def _continuous(top: Section, start: Section) -> Setup:
    modes = top.sections("modes") if "modes" in top else {"": top.section("motion")}
    states = top.names("states", None)
    motions, own_names = zip(*(_motion(section, states) for section in modes.values()), strict=True)
    if len({len(names) for names in own_names}) > 1:
        raise ModelError("modes: all must have the same number of states")
    states = states or own_names[0]
    sections: Mapping[Any, Section] = top.sections("sensors") if "sensors" in top else {None: top.section("sensor")}
    columns = {name: section.get("columns", default=name) for name, section in sections.items()}
    sensors = {name: _sensor(section, states) for name, section in sections.items()}
    if not any("columns" in section for section in sections.values()):
        columns = {None: None}
    setup = Setup(
        [Model(motion, sensors.get(None, sensors), states=states) for motion in motions],
        _start(start, len(states), motions[0].rotations),
        Columns(observation=columns.get(None, columns)),
    )
    return replace(setup, modes=list(modes), switching=top.numbers("switching")) if "modes" in top else setup


def _places(section: Section, key: str, states: Sequence[str | int]) -> list[int]:
    """The indices of states that are given by name or by index."""
    names = section.names(key, [])
    for name in names:
        if name not in states and name not in range(len(states)):
            raise ModelError(f"{section.path}{key}: {name!r} is none of the states {listing(states)}")
    return [states.index(name) if name in states else name for name in names]


def _motion(section: Section, states: Sequence[str | int] | None) -> tuple[Motion, Any]:
    """The motion, and names for its states."""
    with section, section.naming_errors():
        kind = section.get("kind", str, "matrix")
        if kind == "matrix":
            matrix = np.atleast_2d(section.numbers("matrix"))
            names = [f"x{i}" for i in range(len(matrix))]
            options: dict[str, Any] = {key: _places(section, key, states or names) for key in ("angles", "rotations")}
            options |= {key: section.numbers(key, None) for key in ("control", "action_noise_cov")}
            return Motion(matrix, noise_cov=section.numbers("noise_cov"), **options), names
        if kind == "coordinated_turn":
            motion = Motion.coordinated_turn(section.numbers("noise_density"), section.numbers("turn_density"))
            return motion, motion.names
        if kind not in _ALONG_AXES:
            raise ModelError(f"kind: {kind!r} is none of {listing(['matrix', *_ALONG_AXES, 'coordinated_turn'])}")
        if not 1 <= (dimensions := section.get("dimensions", int)) <= _MOST_DIMENSIONS:
            raise ModelError(f"dimensions: expected 1 to {_MOST_DIMENSIONS}, not {dimensions}")
        motion = _ALONG_AXES[kind](dimensions, section.numbers("noise_density"))
        return motion, motion.names


def _sensor(section: Section, states: Sequence[str | int]) -> Sensor:
    with section, section.naming_errors():
        if "sees" in section:
            matrix = np.eye(len(states))[_places(section, "sees", states)]
        else:
            matrix = np.atleast_2d(section.numbers("matrix"))
        options = {key: section.get(key, float, None) for key in ("gate", "degrees_of_freedom")}
        options |= {key: section.names(key, []) for key in ("angles", "rotations")}
        return Sensor(matrix, noise_cov=section.numbers("noise_cov"), **options)


def _start(section: Section, size: int, rotations: Sequence[int]) -> Gaussian | Uniform:
    def vector(key: str) -> np.ndarray:
        if np.shape(value := section.numbers(key)) not in ((), (size,)):
            raise ModelError(f"{key}: expected one number, or one for each of the {size} states")
        return np.broadcast_to(value, size)

    with section.naming_errors():
        if "low" in section:
            return Uniform(vector("low"), vector("high"))
        return Gaussian(vector("mean"), section.numbers("cov"), rotations)
