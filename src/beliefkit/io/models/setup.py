"""What a model file gives: a model, its start belief, its log's columns and a choice of filter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from beliefkit.errors import ModelError
from beliefkit.filters.choose import choose_filter
from beliefkit.io.logs.columns import Columns
from beliefkit.io.tables.table import listing

PARTICLE_SETTINGS = {
    "particles": int,
    "seed": int,
    "resampling": str,
    "resample_below": float,
    "rescue": bool,
    "roughening": float,
    "proposal": str,
}
# Each kind of filter: its module, its class and its settings.
FILTERS = {
    "discrete": ("discrete.filter", "DiscreteFilter", ()),
    "kalman": ("kalman", "KalmanFilter", ()),
    "extended": ("kalman", "ExtendedKalmanFilter", ("iterations",)),
    "unscented": ("unscented", "UnscentedKalmanFilter", ("iterations",)),
    "particle": ("particle.filter", "ParticleFilter", tuple(PARTICLE_SETTINGS)),
}


@dataclass(frozen=True)
class Setup:
    """Everything needed to run a log.

    Attributes:
        models: The model, or one for each mode.
        modes: The modes' names, and `switching` the matrix of probabilities of going from one to another.
        settings: The filter's "kind", a key of `FILTERS`, and its settings.
        tracker: A filter that a Python file built itself.
        predict_first, start_time: As for `Log`.
    """

    models: Sequence[Any]
    belief: Any
    columns: Columns = Columns()
    modes: Sequence[str] = ()
    switching: Any = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    tracker: Any = None
    predict_first: bool | None = None
    start_time: Any = None

    @property
    def model(self) -> Any:
        return self.models[0]

    def filter(self, **changes: Any) -> Any:
        """The filter, with the changes to its settings that are not None."""
        changes = {name: value for name, value in changes.items() if value is not None}
        if self.tracker is not None and not changes:
            return self.tracker
        if self.tracker is not None and ("kind" not in changes or hasattr(self.tracker, "filters")):
            raise ModelError(f"{min(changes)}: the model file builds its own filter, so set this there")
        if "particles" in changes:
            changes.setdefault("kind", "particle")
        # Settings in the file are for the file's kind of filter.
        own = self.settings.get("kind", "particle" if "particles" in self.settings else changes.get("kind"))
        settings = dict(self.settings) if changes.get("kind", own) == own else {}
        if self.switching is None:
            return _filter(self.model, self.belief, settings | changes)
        from beliefkit.filters.imm import InteractingFilter

        return InteractingFilter([_filter(model, None, settings | changes) for model in self.models], self.switching)


def _filter(model: Any, belief: Any, settings: dict[str, Any]) -> Any:
    kind = settings.pop("kind", None)
    if kind is None and not settings.keys() - {"seed"}:
        tracker = choose_filter(model, belief)
        if not hasattr(tracker, "rng"):
            return tracker
    kind = kind or ("extended" if "iterations" in settings else "particle")
    if kind not in FILTERS:
        raise ModelError(f"filter: {kind!r} is none of {listing(list(FILTERS))}")
    module, name, known = FILTERS[kind]
    if unknown := settings.keys() - {*known, "seed"}:
        raise ModelError(f"{min(unknown)}: is not a setting of the {kind} filter")
    seed = settings.pop("seed", 0)  # The same command gives the same output.
    if kind == "particle":
        if not isinstance(seed, int) or seed < 0:
            raise ModelError(f"seed: expected a whole number, 0 or more, not {seed!r}")
        settings["rng"] = seed
    return getattr(import_module(f"beliefkit.filters.{module}"), name)(model, **settings)
