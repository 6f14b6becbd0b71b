"""Model files of each kind. Each gives a `Setup`, can give one with other parameters, and can be written with them."""

import copy
import os
import re
import sys
import tomllib
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import reduce
from operator import getitem
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from beliefkit.beliefs.base import Belief
from beliefkit.errors import FormatError, ModelError
from beliefkit.filters.base import Filter
from beliefkit.filters.retuning import rescaled
from beliefkit.io.logs.columns import Columns
from beliefkit.io.models.setup import Setup
from beliefkit.io.models.toml import setup_from
from beliefkit.io.text import read_text
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.discrete.tables import dense
from beliefkit.models.model import Model

_MOST_MEGABYTES, _MOST_ENTRIES = 16, 200_000
_FITTED = "# Fitted by beliefkit.\n"
NOISE_FACTORS = ("process std times", "sensor std times")  # In a Python file's `fitted`. No parameter has such a name.


class TomlFile:
    """A model in TOML. Its parameters are its numbers, named by their keys, as in "motion.noise_cov"."""

    def __init__(self, source: str, text: str) -> None:
        self.source, self.text = source, text
        try:
            self.document = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise FormatError(f"{source}: this is not valid TOML: {error}") from None
        self._keys = {".".join(keys): keys for keys in _leaves(self.document)}

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: reduce(getitem, keys, self.document) for name, keys in self._keys.items()}

    def _changed(self, document: Any, values: Mapping[str, Any]) -> Any:
        for name, value in values.items():
            *tables, key = self._keys[name]
            reduce(getitem, tables, document)[key] = np.asarray(value).tolist()
        return document

    def setup(self, **values: Any) -> Setup:
        try:
            return setup_from(self._changed(copy.deepcopy(self.document), values) if values else self.document)
        except ModelError as error:
            raise FormatError(f"{self.source}: {error}") from None

    def with_values(self, values: Mapping[str, Any]) -> str:
        """The file's text, comments and all, with these parameters changed."""
        import tomlkit

        return tomlkit.dumps(self._changed(tomlkit.parse(self.text), values))


def _leaves(table: Mapping[str, Any], *above: str) -> Iterator[tuple[str, ...]]:
    for key, value in table.items():
        yield from _leaves(value, *above, key) if isinstance(value, dict) else [(*above, key)]


class PythonFile:
    """A model in Python, which is run. It sets `model` and `belief`, or else `build` and `parameters` as for `fit`."""

    def __init__(self, source: str, text: str) -> None:
        self.source, self.text = source, text
        module = ModuleType("beliefkit_model")
        module.__file__ = os.path.abspath(source)
        sys.modules[module.__name__] = module
        sys.path.append(os.path.dirname(module.__file__))  # It may import its neighbours.
        with self._naming_errors():
            exec(compile(text, source, "exec"), vars(module))
        self._names = vars(module)
        self.parameters = dict(self._names.get("parameters", {})) if "build" in self._names else {}
        fitted, self.planner = self._names.get("fitted"), self._names.get("planner")
        self.fitted = dict(fitted) if isinstance(fitted, Mapping) else {}

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        """Name the file's line in an error. What it prints must not mix with the CSV on standard output."""
        try:
            with redirect_stdout(sys.stderr):
                yield
        except Exception as error:
            lines = [
                frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.source
            ]
            line, cause = (error.lineno, error.msg) if isinstance(error, SyntaxError) else ((lines or [1])[-1], error)
            kind = "" if isinstance(error, ModelError) else f"{type(error).__name__}: "
            raise FormatError(f"{self.source}, line {line}: {kind}{cause}") from error

    def setup(self, **values: Any) -> Setup:
        names = self._names
        model, belief = (
            names.get("tracker", names.get("model", getattr(self.planner, "model", None))),
            names.get("belief"),
        )
        if belief is None and isinstance(names.get("start"), Belief):
            belief = names["start"]
        given = {name: getattr(value, "value", value) for name, value in self.parameters.items()} | self.fitted
        given = {name: np.array(value) if isinstance(value, list) else value for name, value in given.items()} | values
        factors = [given.pop(name, 1) for name in NOISE_FACTORS]
        with self._naming_errors():
            if "build" in names:
                model, belief = names["build"](**given)
            if factors != [1, 1]:
                model = rescaled(model, *factors)
        tracker = model if isinstance(model, Filter) else None
        if tracker is not None and (model := tracker.model) is None:
            raise FormatError(
                f"{self.source}: its {type(tracker).__name__} needs a `model`, which says what a log holds"
            )
        if isinstance(model, Model) and belief is None:
            belief = model.start
        if isinstance(model, DiscreteModel):
            belief = model.belief(model.start if belief is None else belief)
        if not isinstance(model, Model | DiscreteModel) or not isinstance(belief, Belief):
            needed = "`model`, or `tracker`, and the start `belief`, a bk.Belief"
            raise FormatError(f"{self.source}: must set {needed}; or define `build`")
        try:
            columns = Columns().changed(dict(names.get("columns", {})))
        except (ValueError, TypeError) as error:
            raise FormatError(f"{self.source}: columns: {error}") from None
        timing: dict[str, Any] = {name: names.get(name) for name in ("predict_first", "start_time")}
        return Setup([model], belief, columns, tracker=tracker, **timing)

    def with_values(self, values: Mapping[str, Any]) -> str:
        """The file's text, with these parameters at its end as `fitted`, in place of those of an earlier fit."""
        values = {**self.fitted, **values}
        lines = "".join(f"    {name!r}: {np.asarray(value).tolist()!r},\n" for name, value in values.items())
        text = re.sub(rf"\n*{re.escape(_FITTED)}fitted = \{{[^{{}}]*\}}", "", self.text)
        return f"{text.rstrip()}\n\n\n{_FITTED}fitted = {{\n{lines}}}\n"


class PomdpFile:
    """A model in the .pomdp or POMDPX format."""

    def __init__(self, source: str) -> None:
        from beliefkit.io.pomdp.reader import read_pomdp

        self.source, self._model = source, read_pomdp(source)

    def setup(self) -> Setup:
        return Setup([self._model], self._model.start)

    def as_toml(self) -> TomlFile:
        """The same model, with its expected rewards."""
        import tomlkit

        def entry(value: Any) -> Any:
            if isinstance(value, dict):
                return {str(action): entry(table) for action, table in value.items()}
            return dense(value).tolist()

        model = self._model
        if len(model.transitions) * len(model.states) * (len(model.states) + len(model.observations)) > _MOST_ENTRIES:
            raise FormatError(f"{self.source}: its tables have over {_MOST_ENTRIES:,} entries, too many for TOML")
        document: dict[str, Any] = {
            key: list(map(str, getattr(model, key))) for key in ("states", "actions", "observations")
        }
        if model.discount is not None:
            document["discount"] = model.discount
        tables = {"transition": model.transition, "observation": model.observation, "reward": model.reward}
        document |= {key: entry(value) for key, value in tables.items() if value is not None}
        return TomlFile(self.source, tomlkit.dumps(document | {"start": {"probs": model.start.probs.tolist()}}))


ModelFile = TomlFile | PythonFile | PomdpFile


def open_model(path: str | os.PathLike[str]) -> ModelFile:
    """A model file, by the end of its name: .py, .pomdp, .pomdpx, and otherwise TOML."""
    source, suffix = os.fspath(path), Path(path).suffix.lower()
    if suffix in (".csv", ".tsv", ".gpx"):
        raise FormatError(f"{source}: this is a log. The model comes first: MODEL LOG")
    if suffix in (".pomdp", ".pomdpx"):
        return PomdpFile(source)
    text = read_text(path, _MOST_MEGABYTES, strict=True)
    return PythonFile(source, text) if suffix == ".py" else TomlFile(source, text)
