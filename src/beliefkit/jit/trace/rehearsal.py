"""Which hooks of a subclass of `ndarray` a function calls, found by calling it on sample numbers.

Each instance is played by a *spy*, which logs calls of `__array_finalize__` and `__array_wrap__`. The result is then
traced on base arrays, and the log is replayed with the subclass's own hooks.
"""

import functools
import types
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from beliefkit.jit.trace.indexing import numbers_of
from beliefkit.jit.trace.recording import Untraceable, current
from beliefkit.jit.trace.stand_ins import real_class
from beliefkit.jit.trace.values import (
    Array,
    Number,
    Selection,
    Storage,
    Subarray,
    as_array,
    base_of,
    is_number,
    is_sequence,
    read_only,
    scalar,
)

_NOT_CALLED = {"__new__", "__init__", "__doc__", "__module__", "__init_subclass__", "__class_getitem__"}


class Overridden(BaseException):
    """The subclass takes a part in the call that a log cannot replay. No library's handler catches this."""


class _Trap:
    """A spy's attribute in place of one that the subclass overrides."""

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else self()

    def __call__(self, *args: Any, **options: Any) -> NoReturn:
        raise Overridden


class _Event(NamedTuple):
    """`made` was finalized from `source`; or, with `wrap`'s arguments, was what `source` wrapped an array as."""

    made: np.ndarray
    source: Any
    wrap: tuple[Any, ...] | None = None


def _overridden(kind: type) -> set[str]:
    names = {name for base in real_class(kind).__mro__ if base not in (np.ndarray, object) for name in vars(base)}
    return {name for name in names - _NOT_CALLED if hasattr(np.ndarray, name)}


def overrides(item: Any, *names: str) -> bool:
    return not _overridden(type(item)).isdisjoint(names)


def instance_of(kind: Any, array: Any, source: Any) -> Any:
    """A view of the array as a subclass, which is told what it came from."""
    made = Subarray.holding(kind, array)
    if made.__array_finalize__ is not None:
        made.__array_finalize__(source)
    return made


def _mapped(item: Any, function: Callable[[Any], Any]) -> Any:
    if type(item) is dict:
        return {key: _mapped(part, function) for key, part in item.items()}
    if is_sequence(item):
        return (list if isinstance(item, list) else tuple)(_mapped(part, function) for part in item)
    return function(item)


def unwrapped(item: Any) -> Any:
    """With a base array for each instance of a subclass, in lists, tuples and dicts too."""
    return _mapped(item, base_of)


def rehearsed(real: Callable[..., Any], traced: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """`traced` does on the stand-ins for base arrays what `real` does on arrays."""
    rehearsal = _Rehearsal()
    try:
        given, named = _mapped((args, options), rehearsal.sample)
        rehearsal.log.clear()
        with warnings.catch_warnings(action="ignore"):
            sample = real(*given, **named)
    except Exception as error:  # The sample numbers may not suit it.
        raise Overridden from error
    given, named = unwrapped((args, options))
    result = functools.cache(lambda: traced(*given, **named))
    return rehearsal.replay(sample, result, type(real) is types.MethodDescriptorType)


def _unreadable(view: np.ndarray) -> NoReturn:
    raise Untraceable("a subclass of ndarray reads an array that NumPy makes along the way")


def _blank(sample: Any) -> Array:
    view = read_only(np.zeros(np.asarray(sample).shape, np.asarray(sample).dtype))
    return Array(view, view.dtype, Storage(view, _unreadable))


class _Rehearsal:
    def __init__(self) -> None:
        self.log: list[_Event] = []
        self.played: dict[int, tuple[Any, Any]] = {}  # By id, each sample with what it stands for.
        self.spies: dict[type, type] = {}

    def sample(self, item: Any) -> Any:
        """Plain numbers in the item's place. A square of traced ones is positive definite."""
        found: Any
        if issubclass(type(item), Subarray):
            found = self.sample(base_of(item)).view(self._spy(type(item)))
        elif type(item) is Number:
            found = scalar(0.5, item.dtype, item.weak)
        elif type(item) is Selection:
            found = self.sample(item.full)
        elif type(item) is Array and (numbers := numbers_of(item)) is not None:
            found = numbers.copy("K")
        elif item.__class__ is np.ndarray:
            small = np.random.default_rng(0).uniform(0, 0.4 / max(item.size, 1), item.shape)
            found = np.asarray(small + (np.eye(*item.shape) / 2 if item.ndim == 2 else 0.5), item.dtype)
        else:
            found = current().call.plain(item, [])
        self.played[id(found)] = found, item
        return found

    def _spy(self, kind: type) -> type:
        log = self.log

        def finalize(made: np.ndarray, source: Any) -> None:
            log.append(_Event(made, source))

        def wrap(source: np.ndarray, array: np.ndarray, *args: Any) -> np.ndarray:
            made = array
            if type(array) is not type(source):
                made = np.ndarray.view(array, type(source))
                log.pop()
            log.append(_Event(made, source, args))
            return made

        if kind not in self.spies:
            real, names = real_class(kind), _overridden(kind)
            space: dict[str, Any] = dict.fromkeys(names, _Trap()) | {"__array_finalize__": finalize, "plays": kind}
            if "__array_wrap__" in names:
                space["__array_wrap__"] = wrap
            if "__array_priority__" in names:
                space["__array_priority__"] = float(kind.__array_priority__)  # type: ignore[attr-defined]
            self.spies[kind] = type("Spy", (np.matrix if issubclass(real, np.matrix) else np.ndarray,), space)
        return self.spies[kind]

    def _stand_in(self, sample: Any) -> Any:
        if id(sample) in self.played:
            return self.played[id(sample)][1]
        if isinstance(sample, np.ufunc):
            return current().call.sandbox.swap(sample)
        return _blank(sample) if isinstance(sample, np.ndarray | np.generic | float) else sample

    def replay(self, sample: Any, result: Callable[[], Any], is_method: bool) -> Any:
        """The methods of `ndarray` allow for the axis that `np.matrix` adds to an array made along the way."""
        last = self.log[-1] if self.log else None
        if is_method and isinstance(sample, np.generic) and last and not (last.wrap or np.asarray(last.made).ndim):
            whole = self.replay(last.made, result, is_method)  # It becomes a scalar unless it is given axes.
            return whole if base_of(whole).ndim else base_of(whole)[()]
        parts = list(sample) if isinstance(sample, tuple | list) else [sample]
        if any(type(part) is np.matrix for part in parts):  # It has told matrices apart, so its own code must run.
            raise Overridden
        places = {id(part): place for place, part in enumerate(parts)}

        def traced(part: Any) -> Any:
            found = result()[places[id(part)]] if isinstance(sample, tuple | list) else result()
            if not isinstance(part, np.ndarray):
                return found[()] if isinstance(part, np.generic) and type(found) is Array else found
            if is_number(found):
                return as_array(found)
            if type(found) is Array and found.shape != np.asarray(part).shape and type(part) is not np.ndarray:
                raise Untraceable("it calls a function that gives another shape for a subclass of ndarray")
            return found

        for count, (made, source, wrap) in enumerate(self.log, 1):
            known, kind = id(made) in self.played, type(made).plays  # type: ignore[attr-defined]
            if known:
                result()
            array = self._stand_in(made) if known or id(made) not in places else traced(made)
            if wrap is None and known:
                found = array
                found.__array_finalize__(self._stand_in(source))
            elif wrap is None:
                found = instance_of(kind, array, self._stand_in(source))
            else:
                context = _mapped(wrap[0], self._stand_in) if wrap else None
                found = self._stand_in(source).__array_wrap__(array, *[context, *wrap[1:]][: len(wrap)])
            used = id(made) not in places or any(event.source is made for event in self.log[count:])
            if (
                used
                and not (is_method and real_class(kind) is np.matrix and array.ndim)
                and not (type(found) is kind and _is_view_of(base_of(found), base_of(array)))
            ):
                if result.cache_info().currsize:  # type: ignore[attr-defined]
                    raise Untraceable("a subclass of ndarray changes an array that NumPy goes on to use")
                raise Overridden
            self.played[id(made)] = made, found
        result()
        found = [self.played[id(part)][1] if hasattr(type(part), "plays") else None for part in parts]
        if not isinstance(sample, tuple | list):
            return traced(sample) if found[0] is None else found[0]
        if all(each is None for each in found):
            return result()
        found = [plain if own is None else own for own, plain in zip(found, result(), strict=True)]
        return tuple.__new__(type(result()), found) if isinstance(sample, tuple) else found


def _is_view_of(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) is Array and a.cells.__array_interface__ == b.cells.__array_interface__)
