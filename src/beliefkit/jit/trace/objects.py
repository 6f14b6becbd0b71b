"""Arrays of objects in traced code, such as numbers with a class for angles. NumPy calls each entry's own operators."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from beliefkit.jit.trace.recording import Untraceable, current, lazily
from beliefkit.jit.trace.values import (
    BINARY,
    OTHERS,
    Array,
    Objects,
    Subarray,
    as_array,
    base_of,
    instances_in,
    is_number,
    is_object,
    is_sequence,
)

_OPERATORS = {ufunc: getattr(operator, f"__{name}__") for name, ufunc in (BINARY | OTHERS).items() if name != "matmul"}
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_REARRANGING = ("reshape", "ravel", "flatten", "transpose", "squeeze", "swapaxes", "copy")


class ObjectArray(Objects):
    """It is never changed. `items` are its entries, row by row."""

    items: tuple[Any, ...]
    shape: tuple[int, ...]

    __class__ = property(lambda self: np.ndarray)  # type: ignore[assignment]
    __array_ufunc__ = __hash__ = None  # type: ignore[assignment]
    dtype = np.dtype(object)
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: len(self.items))
    T = property(lambda self: self.transpose())

    def __init__(self, items: Any, shape: tuple[int, ...]) -> None:
        vars(self).update(items=tuple(items), shape=shape)

    def __setattr__(self, name: str, value: Any) -> None:
        raise Untraceable("it changes an array of objects")

    __setitem__ = __setattr__

    def rearranged(self, function: Callable[[np.ndarray], Any]) -> Any:
        places = function(np.arange(self.size).reshape(self.shape))
        if not isinstance(places, np.ndarray):
            return self.items[places]
        return ObjectArray([self.items[place] for place in places.flat], places.shape)

    def __getattr__(self, name: str) -> Any:
        if name in _REARRANGING:
            return lambda *args, **options: self.rearranged(_in_c_order(name, args, options))
        if name == "view":
            return lambda *args, **options: lazily("subclasses").view(self, *args, **options)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        raise Untraceable(f"{name} has no compiled form for an array of objects")

    def __getitem__(self, key: Any) -> Any:
        return self.rearranged(operator.itemgetter(key))

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        raise Untraceable("it takes an array of objects as a truth value")

    def tolist(self) -> Any:
        return [each.tolist() for each in self] if self.ndim > 1 else [*self.items] if self.ndim else self.items[0]

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        if np.dtype(dtype) == object:
            return self.copy()
        if np.dtype(dtype) != float:
            raise Untraceable(f"it converts objects to {np.dtype(dtype)}")
        return as_array([current().call(float, item) for item in self.items]).reshape(self.shape)


def _in_c_order(name: str, args: Any, options: dict[str, Any]) -> Callable[[np.ndarray], Any]:
    if any(type(setting) is str and setting in "AK" for setting in [*args, *options.values()]):
        raise Untraceable("it relies on the layout of an array of objects")
    return operator.methodcaller(name, *args, **options)


def _operator(ufunc: np.ufunc, swapped: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if not swapped and len(operands) == 2 and issubclass(type(operands[1]), Subarray):
            return NotImplemented
        return current().call(ufunc, *(operands[::-1] if swapped else operands))

    return method


for _name, _ufunc in (BINARY | OTHERS).items():
    setattr(ObjectArray, f"__{_name}__", _operator(_ufunc))
for _name, _ufunc in BINARY.items():
    setattr(ObjectArray, f"__r{_name}__", _operator(_ufunc, swapped=True))
    setattr(ObjectArray, f"__i{_name}__", ObjectArray.__setitem__)


def as_objects(item: Any) -> ObjectArray:
    """What `np.asarray(item, object)` gives. An array's numbers become Python's."""
    item = base_of(item)
    if type(item) is ObjectArray:
        return item
    if type(item) is Array:
        return ObjectArray(item.ravel().tolist(), item.shape)
    if is_sequence(item) and item:
        parts = [as_objects(part) for part in item]
        if len({part.shape for part in parts}) > 1 or any(type(part) is Array and not part.ndim for part in item):
            raise Untraceable("it makes a ragged array")
        return ObjectArray([each for part in parts for each in part.items], (len(parts), *parts[0].shape))
    if is_object(item) and hasattr(item.__class__, "__array__"):
        return as_objects(as_array(item))
    if not is_number(item) and any(hasattr(item.__class__, name) for name in ("__len__", "__getitem__")):
        raise Untraceable(f"it makes an array of a {item.__class__.__name__}")
    return ObjectArray([item], ())


def call(function: Any, /, *args: Any, **options: Any) -> Any:
    """A function of NumPy's, with an object or an array of them among its arguments."""
    if any(is_object(item) and hasattr(item.__class__, "__array_ufunc__") for item in instances_in(args)):
        raise Untraceable("it computes with a class that overrides NumPy's functions")
    if all(is_object(item) and hasattr(item.__class__, "__array__") for item in instances_in(args)):
        return NotImplemented
    if function in (np.array, np.asarray, np.asanyarray) and options.keys() <= {"dtype"} and len(args) <= 2:
        dtype = options.get("dtype", args[1] if len(args) == 2 else None)
        return as_objects(args[0]) if dtype is None else as_objects(args[0]).astype(dtype)
    if function in (np.shape, np.ndim, np.size) and len(args) == 1:
        return getattr(as_objects(args[0]), function.__name__)
    if function in (np.ravel, np.reshape, np.transpose, np.squeeze):
        return getattr(as_objects(args[0]), function.__name__)(*args[1:], **options)
    if not isinstance(function, np.ufunc) or function.signature or len(args) != function.nin or options:
        return NotImplemented
    # NumPy's scalars count as arrays here.
    operands = [as_objects(as_array(arg) if is_number(arg) else arg) for arg in args]
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    columns = [operand.rearranged(lambda places: np.broadcast_to(places, shape)).items for operand in operands]
    results = [_entry(function, *entries) for entries in zip(*columns, strict=True)]
    if function in _COMPARISONS:
        return as_array([current().call(bool, result) for result in results]).reshape(shape)[()]
    return ObjectArray(results, shape)[()] if not shape else ObjectArray(results, shape)


def _entry(ufunc: np.ufunc, first: Any, *others: Any) -> Any:
    if ufunc in _OPERATORS:
        return _OPERATORS[ufunc](first, *others)
    if ufunc.__name__ not in _BY_METHOD:
        raise Untraceable(f"{ufunc.__name__} has no compiled form for objects")
    return getattr(first, ufunc.__name__)(*others)


_BY_METHOD = {"sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "log", "sqrt", "rad2deg", "deg2rad", "arctan2"}
