"""What a model file gives: a model, its start belief, its log's columns and a choice of filter."""

import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import beliefkit
from beliefkit.beliefs.base import Belief
from beliefkit.errors import ModelError
from beliefkit.filters.base import Filter
from beliefkit.filters.choose import choose_filter
from beliefkit.filters.imm import InteractingFilter
from beliefkit.io.logs.columns import Columns
from beliefkit.io.tables.table import listing
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.model import Model


@dataclass(frozen=True)
class Setup:
    """Everything needed to run a log.

    Attributes:
        models: The model, or one for each mode.
        modes: The modes' names, and `switching` the matrix of probabilities of going from one to another.
        settings: The filter's "kind", a key of `Filter.kinds`, its "seed", and the keywords of its class.
        tracker: A filter that a Python file built itself.
        predict_first, start_time: As for `Log`.
    """

    models: Sequence[Model | DiscreteModel]
    belief: Belief
    columns: Columns = Columns()
    modes: Sequence[str] = ()
    switching: ArrayLike | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    tracker: Filter | None = None
    predict_first: bool | None = None
    start_time: object = None

    @property
    def model(self) -> Model | DiscreteModel:
        return self.models[0]

    @property
    def task(self) -> Model | DiscreteModel:
        """The model, with the file's belief as the start of its episodes."""
        return self.model if self.model.start is self.belief else self.model.replace(start=self.belief)

    def filter(self, **changes: Any) -> Filter:
        """The filter, with the changes to its settings that are not None."""
        changes = {name: value for name, value in changes.items() if value is not None}
        if self.tracker is not None and not changes:
            return self.tracker
        if self.tracker is not None and ("kind" not in changes or isinstance(self.tracker, InteractingFilter)):
            raise ModelError(f"{min(changes)}: the model file builds its own filter, so set this there")
        if "particles" in changes:
            changes.setdefault("kind", "particle")
        settings = {**self.settings, **changes}
        if "kind" in changes and self.settings.get("kind") != changes["kind"]:
            # Settings in the file are for its own kind of filter. If it names none, any filter takes what it knows.
            known = () if "kind" in self.settings else ("seed", *settings_of(changes["kind"]))
            settings = {name: value for name, value in settings.items() if name in changes or name in known}
        if self.switching is None:
            return _filter(self.model, self.belief, **settings)
        filters: list[Any] = [_filter(model, None, **settings) for model in self.models]
        return InteractingFilter(filters, self.switching)


def _filter(
    model: Model | DiscreteModel, belief: Belief | None, kind: str | None = None, seed: int = 0, **settings: Any
) -> Filter:
    """There is always a seed, so that the same command gives the same output."""
    if seed < 0:
        raise ModelError(f"seed: expected a whole number, 0 or more, not {seed!r}")
    if kind is None and not settings:
        return choose_filter(model, belief, seed)
    kind = implied_kind(settings) if kind is None else kind
    signature = inspect.signature(_filter_class(kind))
    for name, value in settings.items():
        try:
            signature.bind_partial(**{name: value})
        except TypeError:
            raise ModelError(f"{name}: is not a setting of the {kind} filter") from None
    if "rng" in signature.parameters:
        settings["rng"] = np.random.default_rng(seed)
    try:
        signature.bind(model, **settings)
    except TypeError as error:
        raise ModelError(f"filter: {kind!r} is {error}. Build it in the model file, as `tracker`") from None
    tracker = _filter_class(kind)(model, **settings)
    return tracker if "rng" in settings else tracker.with_rng(np.random.default_rng(seed))


def settings_of(kind: str) -> dict[str, Any]:
    """The annotation of each keyword that a kind of filter takes after its model, but for `rng`."""
    _, *keywords = inspect.signature(_filter_class(kind)).parameters.values()
    return {keyword.name: keyword.annotation for keyword in keywords if keyword.name != "rng"}


def implied_kind(settings: Collection[str]) -> str:
    """The first kind of filter that takes one of these settings."""
    return next((kind for kind in _kinds() if settings_of(kind).keys() & settings), "particle")


def _kinds() -> Iterator[str]:
    """Every kind of filter. One registers itself on import, so those that may not be needed are imported last."""
    yield from ("extended", "particle")
    for name in beliefkit.__all__:
        if name.endswith("Filter"):
            getattr(beliefkit, name)
    yield from Filter.kinds


def _filter_class(kind: str) -> type[Filter]:
    for name in beliefkit.__all__:
        if kind not in Filter.kinds and name.endswith("Filter") and name.lower().startswith(kind.replace("_", "")):
            getattr(beliefkit, name)
    if kind not in Filter.kinds:
        raise ModelError(f"filter: {kind!r} is none of {listing(sorted(set(_kinds())))}")
    return Filter.kinds[kind]
