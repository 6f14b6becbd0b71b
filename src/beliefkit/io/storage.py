"""Saving beliefs, runs and random states. A file is a NumPy archive of plain arrays with one JSON tree over them."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

import beliefkit
from beliefkit.beliefs.base import Belief
from beliefkit.beliefs.stack import Stack
from beliefkit.beliefs.step import Step
from beliefkit.errors import FormatError, ModelError
from beliefkit.filters.base import Filter
from beliefkit.filters.run import Run
from beliefkit.io.archive import Members, read_archive, write_archive

FORMAT = 1

_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "Philox", "SFC64", "MT19937")


def save(path: str | os.PathLike[str], value: Any) -> None:
    """Write a belief, `Stack`, `Run` or NumPy `Generator`, or lists and dicts of them, arrays, numbers and strings.

    The file is replaced only once it is whole. To resume a particle filter exactly, save its `rng` with the belief.
    """
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"path: expected a file name, not a {type(path).__name__}. The order is save(path, value)")
    arrays: dict[str, Any] = {}
    manifest = json.dumps({"beliefkit": FORMAT, "value": _encode(value, arrays)})
    write_archive(path, {"manifest": np.frombuffer(manifest.encode(), np.uint8), **arrays})


def load(path: str | os.PathLike[str]) -> Any:
    """What `save` wrote. Nothing in the file is run."""
    with read_archive(path, "not a file from beliefkit's save, or a damaged one") as unread:
        manifest = json.loads(unread.pop("manifest")().tobytes())
        if (version := manifest["beliefkit"]) == FORMAT:
            try:
                return _decode(manifest["value"], unread)
            except ModelError as error:  # A belief that fails its own checks has been damaged.
                raise ValueError(error) from None
    raise FormatError(f"{path}: has format {version!r}, but this beliefkit reads format {FORMAT}. Upgrade it")


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    """A JSON scalar, or an object whose one key says what it holds."""

    def each(entries: Mapping[Any, Any]) -> list[Any]:
        return [[_encode(key, arrays), _encode(entry, arrays)] for key, entry in entries.items()]

    kind = type(value).__name__
    if isinstance(value, np.generic) and value.dtype.kind not in "Mm":  # A date would come back as a bare number.
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) is np.ndarray and not value.dtype.hasobject:
        arrays[name := str(len(arrays))] = value
        return {"array": name}
    if isinstance(value, Belief) and value.kind is not None and not _has_unsaved_attributes(value):
        return {value.kind: each(value.to_arrays())}
    if isinstance(value, Run):
        extras = {"index": value.index, "readings": value._known_readings()}
        return {"Run": each(value._fields() | {name: extra for name, extra in extras.items() if extra is not None})}
    if hasattr(value, "get_level_values"):
        from beliefkit.io.labels import plain_levels

        return {"Index": each({"levels": plain_levels(value)})}
    if isinstance(value, np.random.Generator) and type(value.bit_generator).__name__ in _BIT_GENERATORS:
        return {"Generator": each(value.bit_generator.state)}
    if isinstance(value, Mapping):
        return {"Step" if isinstance(value, Step) else "dict": each(value)}
    if isinstance(value, Stack | list | tuple | range):
        kind = "Stack" if isinstance(value, Stack) else "list" if isinstance(value, list) else "tuple"
        return {kind: [_encode(entry, arrays) for entry in value]}
    hint = ""
    if isinstance(value, Filter):
        hint = ". A filter holds no belief: save the belief, and a particle filter's rng"
    elif isinstance(value, Belief):
        hint = ". Give its class to_arrays and from_arrays"
    raise ModelError(f"value: a {kind} cannot be saved{hint}")


def _has_unsaved_attributes(belief: Belief) -> bool:
    """Whether a user's subclass adds attributes to one of the package's beliefs, as which it would be saved."""
    own = type(belief)
    inherits = not own.__module__.startswith("beliefkit.") and "from_arrays" not in vars(own)
    return inherits and bool(getattr(belief, "__dict__", None))


def _decode(node: Any, unread: Members) -> Any:
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    if kind == "array":  # Each is read only once, so that a small file cannot ask for much memory.
        return unread.pop(content)()
    if sequence := {"list": list, "tuple": tuple, "Stack": Stack}.get(kind):
        return sequence(_decode(entry, unread) for entry in content)
    entries = {_decode(key, unread): _decode(entry, unread) for key, entry in content}
    if kind in beliefkit.__all__:
        getattr(beliefkit, kind)  # Importing a belief registers it.
    if kind in Belief.kinds:
        return Belief.kinds[kind].from_arrays(entries)
    if kind == "Generator" and entries["bit_generator"] in _BIT_GENERATORS:
        return _generator(entries)
    if kind == "Index":
        from beliefkit.io.labels import index_of

        return index_of(entries["levels"])
    if mapping := {"Run": Run, "Step": Step}.get(kind):
        return mapping(**entries)
    if kind != "dict":
        raise ValueError(f"it holds an unknown kind of value, {kind!r}")
    return entries


def _generator(state: dict[str, Any]) -> np.random.Generator:
    # NumPy indexes its buffers by these without a check.
    if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise ValueError("its random state is out of range")
    bits = getattr(np.random, state["bit_generator"])(0)
    bits.state = state
    return np.random.Generator(bits)
