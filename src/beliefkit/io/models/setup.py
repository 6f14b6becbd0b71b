"""What a model file gives: a model, its start belief, its log's columns and a choice of filter."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import beliefkit
from beliefkit.errors import ModelError
from beliefkit.filters.base import Filter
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


@dataclass(frozen=True)
class Setup:
    """Everything needed to run a log.

    Attributes:
        models: The model, or one for each mode.
        modes: The modes' names, and `switching` the matrix of probabilities of going from one to another.
        settings: The filter's "kind", a key of `Filter.kinds`, and its settings.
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

        filters: list[Any] = [_filter(model, None, settings | changes) for model in self.models]
        return InteractingFilter(filters, self.switching)


def _filter(model: Any, belief: Any, settings: dict[str, Any]) -> Filter:
    seed = settings.pop("seed", 0)  # The same command gives the same output.
    if not isinstance(seed, int) or seed < 0:
        raise ModelError(f"seed: expected a whole number, 0 or more, not {seed!r}")
    if not settings:
        return choose_filter(model, belief, seed)
    kind = settings.pop("kind", "extended" if "iterations" in settings else "particle")
    make = _filter_class(kind)
    known = inspect.signature(make).parameters
    if unknown := settings.keys() - known.keys():
        raise ModelError(f"{min(unknown)}: is not a setting of the {kind} filter")
    return make(model, **settings, **({"rng": seed} if "rng" in known else {}))


def _filter_class(kind: str) -> type[Filter]:
    """A filter registers itself when it is imported. The package's own are tried in turn, the likeliest first."""
    names = [name for name in beliefkit.__all__ if name.endswith("Filter")]
    for name in sorted(names, key=lambda name: not name.lower().startswith(kind)):
        if kind not in Filter.kinds:
            getattr(beliefkit, name)
    if kind not in Filter.kinds:
        raise ModelError(f"filter: {kind!r} is none of {listing(sorted(Filter.kinds))}")
    return Filter.kinds[kind]
