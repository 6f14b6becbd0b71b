"""What a traced function gets in place of objects, containers, classes and builtins from outside."""

import builtins
import collections
import operator
import types
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from beliefkit.jit import library
from beliefkit.jit.trace import regions
from beliefkit.jit.trace.recording import Abandon, Untraceable, certain, current
from beliefkit.jit.trace.values import (
    BINARY,
    DOUBLE,
    LONG,
    OTHERS,
    Array,
    Number,
    Sealed,
    Selection,
    as_array,
    is_conditional,
    is_number,
    scalar,
)

if TYPE_CHECKING:
    from beliefkit.jit.trace.sandbox import Sandbox


def refuse_change(*args: Any, **options: Any) -> NoReturn:
    raise Untraceable("it changes something outside itself")


def _entry(kind: Any, container: Any, key: Any) -> Any:
    if type(key) is Number:
        return regions.item(container, key)
    try:
        return kind.__getitem__(container, key)
    except LookupError as error:
        raise certain(error) from None


class SealedList(Sealed, list[Any]):
    __class__ = property(lambda self: list)  # type: ignore[assignment]
    append = extend = insert = pop = remove = clear = sort = reverse = refuse_change
    __setitem__ = __delitem__ = __iadd__ = __imul__ = refuse_change

    def __getitem__(self, index: Any) -> Any:
        return _entry(list, self, index)


class SealedTuple(tuple[Any, ...]):
    __class__ = property(lambda self: tuple)  # type: ignore[assignment]

    def __getitem__(self, index: Any) -> Any:
        return _entry(tuple, self, index)


class SealedDict(Sealed, dict[Any, Any]):
    __class__ = property(lambda self: dict)  # type: ignore[assignment]
    pop = popitem = clear = update = setdefault = __setitem__ = __delitem__ = __ior__ = refuse_change

    def __getitem__(self, key: Any) -> Any:
        return _entry(dict, self, key)


class SealedOrderedDict(SealedDict):
    __class__ = property(lambda self: collections.OrderedDict)  # type: ignore[assignment]
    move_to_end = __eq__ = __ne__ = refuse_change  # type: ignore[assignment]


class SealedDefaultDict(SealedDict):
    __class__ = property(lambda self: collections.defaultdict)  # type: ignore[assignment]
    __missing__ = copy = refuse_change


class SealedView(SealedDict):
    __class__ = property(lambda self: types.MappingProxyType)  # type: ignore[assignment]


class SealedDeque(Sealed, collections.deque[Any]):
    __class__ = property(lambda self: collections.deque)  # type: ignore[assignment]
    append = appendleft = extend = extendleft = insert = pop = popleft = remove = clear = refuse_change
    reverse = rotate = __setitem__ = __delitem__ = __iadd__ = __imul__ = refuse_change

    def __copy__(self) -> Any:
        return collections.deque(self, self.maxlen)

    copy = __copy__


SEALED: dict[type, Any] = {list: SealedList, dict: SealedDict, collections.deque: SealedDeque}
SEALED |= {types.MappingProxyType: SealedView}
SEALED |= {collections.OrderedDict: SealedOrderedDict, collections.defaultdict: SealedDefaultDict}


class Origin(NamedTuple):
    """What a proxy stands for. It is `guarded` unless it is a library's own, or was made in the trace."""

    target: Any
    sandbox: "Sandbox"
    guarded: bool


class Proxy(Sealed):
    """Stands for an object or module, and passes whatever is read from it through the sandbox."""

    __slots__ = ("origin",)

    def __init__(self, origin: Origin) -> None:
        object.__setattr__(self, "origin", origin)

    def __getattribute__(self, name: str) -> Any:
        target, sandbox, guarded = origin(self)
        return sandbox.swap(type(target), guarded) if name == "__class__" else sandbox.attribute(target, name, guarded)

    __setattr__ = __delattr__ = refuse_change

    def __hash__(self) -> int:
        return hash(origin(self).target)

    def __bool__(self) -> bool:
        name = next((name for name in ("__bool__", "__len__") if hasattr(type(origin(self).target), name)), None)
        return name is None or bool(getattr(self, name)())


def origin(proxy: Proxy) -> Origin:
    return object.__getattribute__(proxy, "origin")


def _forwarded(name: str, optional: bool) -> Callable[..., Any]:
    """A special method that does what the target's does. An `optional` one, such as an operator, may be missing."""

    def method(self: Proxy, /, *args: Any, **options: Any) -> Any:
        kind = type(origin(self).target)
        if getattr(kind, name, None) not in (None, getattr(object, name, None)):
            return getattr(self, name)(*args, **options)
        if name == "__ne__" and (equal := type(self).__eq__(self, *args)) is not NotImplemented:
            return not equal
        if name == "__iter__" and hasattr(kind, "__len__"):
            return (self[index] for index in range(len(self)))  # type: ignore[index,arg-type]
        if optional:
            return NotImplemented
        raise Untraceable(f"it uses {name} of a {kind.__name__}")

    return method


for _name in (*BINARY, *OTHERS, *(f"r{name}" for name in BINARY)):
    setattr(Proxy, f"__{_name}__", _forwarded(f"__{_name}__", optional=True))
_REQUIRED = "call getitem setitem len iter next contains enter exit float int index str repr format"
for _name in _REQUIRED.split():
    setattr(Proxy, f"__{_name}__", _forwarded(f"__{_name}__", optional=False))
for _name in BINARY:
    setattr(Proxy, f"__i{_name}__", lambda self, other, name=_name: _in_place(self, name))


def _in_place(proxy: Proxy, name: str) -> Any:
    return refuse_change() if hasattr(type(origin(proxy).target), f"__i{name}__") else NotImplemented


class Function(Sealed):
    """A function of NumPy, SciPy or the standard library."""

    def __init__(self, target: Any) -> None:
        self.target = target

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        return current().call(self.target, *args, **options)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.target, name)
        return Function(found) if callable(found) else found


class StandIn(Sealed, type):
    """The class of what stands for a library's class. That is `stands_for`, and calls go through the sandbox."""

    stands_for: Any
    sandbox: "Sandbox"

    def __call__(cls, /, *args: Any, **options: Any) -> Any:
        return current().call(cls.stands_for, *args, **options)

    def __instancecheck__(cls, item: Any) -> bool:
        return issubclass(real_class(item.__class__), cls.stands_for)

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(real_class(other), cls.stands_for)

    def __getattr__(cls, name: str) -> Any:
        if name == "dtype":  # NumPy looks for this when it is given a class.
            return np.dtype(cls.stands_for)
        return cls.sandbox.attribute(cls.stands_for, name, False)

    def __eq__(cls, other: object) -> bool:
        return real_class(other) is cls.stands_for if isinstance(other, type) else other == cls.stands_for

    def __hash__(cls) -> int:
        return hash(cls.stands_for)


def real_class(kind: Any) -> Any:
    return vars(kind).get("stands_for", kind) if isinstance(kind, type) else kind


def _written(name: str) -> Any:
    """A function of `library/standard.py`, whose loops and branches are regions."""
    return current().call.sandbox.swap(getattr(library.module("standard"), name))


def _extremum(plain: Callable[..., Any], better: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def function(*args: Any, key: Any = None, **options: Any) -> Any:
        if len(args) == 1 and type(args[0]) is Selection and args[0].ndim == 1 and not key and not options:
            return getattr(args[0], plain.__name__)()
        if len(args) == 1 and is_conditional(args[0]):
            return _written("extremum")(args[0], key, better, **options)
        items = [(item if key is None else key(item), item) for item in (args[0] if len(args) == 1 else args)]
        if not items:
            return plain([], **options)
        # `a if condition else b`, as a region of its own, so that paths do not multiply.
        return reduce(lambda best, item: regions.region(lambda: item if better(item[0], best[0]) else best), items)[1]

    return function


def _range(*args: Any) -> Any:
    if Number not in map(type, args):
        return range(*args)
    if any(as_array(arg).dtype.kind == "f" for arg in args):
        raise TypeError("a range takes whole numbers")
    start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    return regions.Range(start, stop, operator.index(step))


def _len(item: Any) -> Any:
    if is_number(item) or item is None or (type(item) is Array and not item.ndim):
        raise certain(TypeError(f"object of type {item.__class__.__name__!r} has no len()"))
    return item.shape[0] if type(item) is Selection else item.length() if is_conditional(item) else len(item)


def _sum(items: Any, start: Any = 0) -> Any:
    if type(items) is regions.Terms:
        return _written("total_of")(items.items, items.results, start)
    if is_conditional(items):
        return _written("total")(items, start)
    return start + items.sum(0) if type(items) is Selection else reduce(operator.add, items, start)


def _quantifier(plain: Callable[[Any], bool]) -> Callable[[Any], Any]:
    def function(items: Any) -> Any:
        if (
            type(items) in (Array, Selection)
            and items.ndim == 1
            or (type(items) is list and all(map(is_number, items)))
        ):
            return current().call(bool, getattr(np, plain.__name__)(as_array(items) if type(items) is list else items))
        return plain(items)

    return function


def classes_of(item: Any) -> set[type]:
    """Those that it may have, on the paths that have been merged."""
    if type(item) is not Number:
        return {item.__class__}
    dtypes = (DOUBLE, LONG) if item.dtype.metadata else (item.dtype,)
    weak = (True, False) if item.weak is None else (item.weak,)
    return {type(scalar(0, dtype, each)) for dtype in dtypes for each in weak}


def untyped() -> Abandon:
    return current().strategy.avoid(current().untyped, "it asks for a type that depends on the path")


def exact_isinstance(item: Any, kinds: Any) -> bool:
    if type(item) is Number and len({isinstance(kind(0), kinds) for kind in classes_of(item)}) > 1:
        raise untyped()
    return isinstance(item, kinds)


def _issubclass(kind: Any, others: Any) -> bool:
    return issubclass(real_class(kind), tuple(map(real_class, others if isinstance(others, tuple) else [others])))


BUILTINS: dict[Any, Callable[..., Any]] = {
    builtins.min: _extremum(min, operator.lt),
    builtins.max: _extremum(max, operator.gt),
    builtins.any: _quantifier(any),
    builtins.all: _quantifier(all),
    builtins.len: _len,
    builtins.sum: _sum,
    builtins.range: _range,
    builtins.issubclass: _issubclass,
}
