"""Subclasses of `ndarray` in traced code, by NumPy's protocol for them.

The sandbox copies a subclass onto `Base`, which does what `ndarray` does and calls the subclass's own hooks.
"""

import operator
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from beliefkit.jit.trace.recording import Untraceable, current
from beliefkit.jit.trace.rehearsal import Overridden, instance_of, overrides, rehearsed, unwrapped
from beliefkit.jit.trace.stand_ins import Function, SealedDict, real_class, refuse_change
from beliefkit.jit.trace.values import BINARY, OTHERS, Subarray, as_array, base_of, is_number, is_sequence

# The options that each method of a ufunc takes by position, after its inputs.
_BY_POSITION = {
    "reduce": ("axis", "dtype", "out", "keepdims", "initial", "where"),
    "accumulate": ("axis", "dtype", "out"),
}
_FORWARDED = ("ndim", "size", "dtype", "itemsize", "nbytes", "flags", "flat", "device", "base", "data", "strides")
_AS_ON_ARRAYS = ("tolist", "item", "fill", "__len__", "__bool__", "__float__", "__index__", "__repr__", "__format__")


class Base(Subarray):
    __slots__ = ()
    __array_priority__ = 0.0

    def __new__(
        cls, shape: Any, dtype: Any = float, buffer: Any = None, offset: int = 0, strides: Any = None, order: Any = None
    ) -> Any:
        array = current().call(np.zeros, shape, dtype, order or "C")
        if buffer is not None:
            memory = as_array(buffer)
            if offset or strides is not None or memory.dtype != array.dtype or not memory.cells.flags.forc:
                raise Untraceable("it reads an array's memory in another layout")
            array = memory.ravel("K")[: array.size].reshape(array.shape, order=order or "C")
        return array if real_class(cls) is np.ndarray else instance_of(cls, array, None)

    def __init__(self, *args: Any, **options: Any) -> None:
        pass

    def __array_finalize__(self, source: Any) -> None:
        pass

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        return rehearsed(np.ndarray.__array_wrap__, lambda _, array, *more: array, self, array, None, return_scalar)

    def __array_ufunc__(self, ufunc: Any, method: str, /, *inputs: Any, **options: Any) -> Any:
        if _overriding([*inputs, *options.values()]):
            return NotImplemented
        ufunc = _real(ufunc)
        return current().call(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Any, kinds: Any, args: Any, options: Any) -> Any:
        return _undispatched(_real(function), args, options)

    def __array__(self, dtype: Any = None, /, *, copy: Any = None) -> Any:
        return current().call(np.asarray, base_of(self), dtype, copy=copy)

    def __setattr__(self, name: str, value: Any) -> None:
        refuse_change() if type(vars(self)) is SealedDict else object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        refuse_change() if type(vars(self)) is SealedDict else object.__delattr__(self, name)

    @property
    def shape(self) -> tuple[Any, ...]:
        return base_of(self).shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._held[0] = base_of(self).reshape(shape, copy=False)

    def view(self, *args: Any, **options: Any) -> Any:
        return view(self, *args, **options)

    def __getitem__(self, key: Any) -> Any:
        array = base_of(self)
        found = array[unwrapped(key)]
        return instance_of(type(self), found, self) if found.__class__ is np.ndarray else found

    def __setitem__(self, key: Any, new: Any) -> None:
        """NumPy takes the view that it writes to by the subclass's own indexing."""
        parts = key if isinstance(key, tuple) else [key]
        basic = all(is_number(part) or type(part) is slice or part is None or part is ... for part in parts)
        single = len(parts) == base_of(self).ndim and all(map(is_number, parts))
        if basic and not single and key is not ... and overrides(self, "__getitem__", "__array_finalize__"):
            base_of(self[key])[...] = base_of(new)
        else:
            base_of(self)[unwrapped(key)] = base_of(new)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(base_of(self))))

    def __contains__(self, item: Any) -> bool:
        return bool(as_array(self == item).any())

    def __copy__(self) -> Any:
        return Base.copy(self, "K")  # type: ignore[attr-defined]

    def __deepcopy__(self, memo: Any) -> Any:
        return Base.__copy__(self)

    def __pow__(self, power: Any) -> Any:
        """A subclass sees the ufunc that NumPy takes for a common power."""
        shortcuts: dict[Any, np.ufunc] = {(int, 2): np.square}
        if base_of(self).dtype.kind == "f":
            shortcuts |= {(int, -1): np.reciprocal, (float, 0.5): np.sqrt}
        if type(power) in (int, float) and (type(power), power) in shortcuts:
            return current().call(shortcuts[type(power), power], self)
        return current().call(np.power, self, power)

    __hash__ = None  # type: ignore[assignment]


def _operator(ufunc: np.ufunc, swapped: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if getattr(real_class(operands[-1].__class__), "__array_ufunc__", ...) is None:
            return NotImplemented
        return current().call(ufunc, *(operands[::-1] if swapped else operands))

    return method


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda self, other: current().call(ufunc, self, other, out=(self,))


def _method(name: str) -> Callable[..., Any]:
    def method(*args: Any, **options: Any) -> Any:
        def on_arrays(array: Any, *args: Any, **options: Any) -> Any:
            while args and args[-1] is None and name.startswith("arg"):  # An `out` that is passed on by position.
                args = args[:-1]
            return getattr(array, name)(*args, **options)

        try:
            return rehearsed(getattr(np.ndarray, name), on_arrays, *args, **options)
        except Overridden:
            in_python = sys.modules.get("numpy._core._methods")
            written = getattr(in_python, {"max": "_amax", "min": "_amin"}.get(name, f"_{name}"), None)
            return _by_its_own_code(written, name)(*args, **options)

    return method


def _attribute(name: str) -> property:
    return property(lambda self: rehearsed(getattr(np.ndarray, name).__get__, operator.attrgetter(name), self))


def _as_on_arrays(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(base_of(self), name)(*args)


_MEMBERS: dict[str, Any] = {
    **{name: _method(name) for name, member in vars(np.ndarray).items() if name[0] != "_" and callable(member)},
    **{name: _attribute(name) for name in ("T", "mT", "real", "imag")},
    **{name: property(lambda self, name=name: getattr(base_of(self), name)) for name in _FORWARDED},  # type: ignore[misc]
    **{name: _as_on_arrays(name) for name in _AS_ON_ARRAYS},
    **{f"__{name}__": _operator(ufunc) for name, ufunc in (BINARY | OTHERS).items()},
    **{f"__r{name}__": _operator(ufunc, swapped=True) for name, ufunc in BINARY.items()},
    **{f"__i{name}__": _in_place(ufunc) for name, ufunc in BINARY.items()},
}
for _name in _MEMBERS.keys() - vars(Base).keys():
    setattr(Base, _name, _MEMBERS[_name])


def view(item: Any, dtype: Any = None, type: Any = None) -> Any:
    """`ndarray.view`, which takes a class in either place."""
    if isinstance(dtype, _CLASS) and issubclass(real_class(dtype), np.ndarray):
        dtype, type = None, dtype
    array, kind = base_of(item), type or item.__class__
    if dtype is not None and np.dtype(dtype) != array.dtype:
        raise Untraceable("it reads an array's memory as another dtype")
    if real_class(kind) is np.ndarray:
        return array
    if not issubclass(kind, Base):
        raise Untraceable(f"a {kind.__name__} has no compiled form")
    return instance_of(kind, array, item)


_CLASS = type


def call(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """A function of NumPy or SciPy, with an instance of a subclass among its arguments."""
    swap, owner = current().call.sandbox.swap, getattr(function, "__self__", function)
    items = _instances([*args, *options.values()])
    if getattr(function, "__qualname__", "").startswith("matrix."):
        return _by_its_own_code(function, function.__name__)(*args, **options)
    if getattr(function, "__objclass__", None) is np.ndarray and items[0] is args[0]:
        return getattr(Base, function.__name__)(*args, **options)
    if isinstance(owner, np.ufunc) and _overriding(items):
        method = "__call__" if owner is function else function.__name__
        args, options = _normalized(owner, method, args, options)
        results = (item.__array_ufunc__(swap(owner), method, *args, **options) for item in _overriding(items))
    elif hasattr(function, "_implementation"):
        plain = any(item.__class__ is np.ndarray for item in _leaves([*args, *options.values()]))
        kinds = (*map(type, items), *[swap(np.ndarray)] * plain)
        results = (item.__array_function__(swap(function), kinds, args, options) for item in items)
    else:
        return _undispatched(function, args, options)
    for result in results:
        if result is not NotImplemented:
            return result
    raise TypeError(f"no operand implements {function.__name__}")


def _undispatched(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    written = getattr(function, "_implementation", function)
    if function.__name__ == "_array_converter":  # It keeps its arguments, and calls their hooks later.
        raise Untraceable("it calls a function that has no compiled form for this subclass of ndarray")
    try:
        return rehearsed(written, Function(function), *args, **options)
    except Overridden:
        return _by_its_own_code(written, function.__name__)(*args, **options)


def _by_its_own_code(function: Any, name: str) -> Callable[..., Any]:
    if type(function) is not types.FunctionType:
        raise Untraceable(f"{name} has no compiled form for this subclass of ndarray")
    return current().call.sandbox.copy_function(function)


def _real(function: Any) -> Any:
    return function.target if type(function) is Function else function


def _leaves(items: Sequence[Any]) -> Iterator[Any]:
    for item in items:
        yield from _leaves(item) if is_sequence(item) else [item]


def _instances(items: Sequence[Any]) -> list[Any]:
    """The first of each class, in the order that NumPy asks them: a subclass before its bases, else left to right."""
    found: list[Any] = []
    for item in _leaves(items):
        if issubclass(type(item), Base) and type(item) not in map(type, found):
            bases = (place for place, other in enumerate(found) if issubclass(type(item), type(other)))
            found.insert(next(bases, len(found)), item)
    return found


def _overriding(items: Sequence[Any]) -> list[Any]:
    return [item for item in _instances(items) if overrides(item, "__array_ufunc__")]


def _normalized(ufunc: np.ufunc, method: str, args: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The arguments as `__array_ufunc__` gets them: only inputs by position, and any `out` as a tuple."""
    if method in _BY_POSITION:
        args, options = args[:1], dict(zip(_BY_POSITION[method], args[1:], strict=False)) | options
    elif method == "__call__" and len(args) > ufunc.nin:
        args, options = args[: ufunc.nin], {"out": args[ufunc.nin :], **options}
    options = dict(options)
    out = options.pop("out", None)
    out = out if isinstance(out, tuple) else (out,)
    if options.get("initial") is not None and not is_number(options["initial"]):
        del options["initial"]  # NumPy's mark for no value.
    return args, options | ({"out": out} if any(each is not None for each in out) else {})
