"""Stand-ins for numbers and arrays, which record what ordinary NumPy code does to them.

Every number is a double in the graph, or a truth value. The `dtype` says how it is rounded, and what it combines to.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from beliefkit.jit.ir.graph import BOOL, Scalar, Value
from beliefkit.jit.ir.ops import apply, as_number, each, equal, negate
from beliefkit.jit.trace.recording import Untraceable, current

DOUBLE, LONG, TRUTH, SINGLE = map(np.dtype, (float, np.int64, bool, np.float32))
# Doubles that are whole numbers on some paths. It equals `DOUBLE`, and only its metadata tells it apart.
MIXED = np.dtype(float, metadata={"mixed": True})
PYTHON_TYPES = {"f": float, "i": int, "b": bool}
NUMBERS = (bool, int, float, np.bool_, np.integer, np.floating)
LARGEST_WHOLE = 2.0**53
_LARGEST_EDITABLE = 1 << 16
_LIKELY_INDICES = (*range(16), -1, -2)
# The functions and operators that work on the stand-ins' insides, by the function that each stands for.
INTRINSICS: dict[Any, Callable[..., Any]] = {}


class Sealed:
    """Something from outside the traced function, which that cannot change."""

    __slots__ = ()


class Traced:
    """Operators go to the intrinsics, and NumPy hands its ufuncs and functions over."""

    __slots__ = ()
    dtype: np.dtype

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return current().call(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return current().call(function, *args, **options)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        if "__user__" in sys._getframe(1).f_globals:
            return current().call(np.asarray, self, dtype, copy=copy)
        raise Untraceable("it hands a traced array to code that needs plain numbers")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return INTRINSICS[getattr](self, name)

    def __getitem__(self, key: Any) -> Any:
        return INTRINSICS[operator.getitem](self, key)

    def __copy__(self) -> Any:
        return self if type(self) is Number else self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __bool__(self) -> bool:
        return current().decide(truth(_only(self)))

    def __float__(self) -> float:
        if type(value := _only(self)) is Value:
            raise Untraceable("it needs a traced value as a plain number")
        return float(value)

    def __index__(self) -> int:
        """A path for each of the likeliest values."""
        if self.dtype.kind == "f" or self.ndim:
            raise TypeError("only whole numbers can be used as an index")
        if type(value := as_number(_only(self))) is not Value:
            return int(_only(self))
        for index in _LIKELY_INDICES:
            if current().decide(equal(value, float(index))):
                return index
        raise Untraceable("it needs a traced whole number as a plain one")

    def __format__(self, spec: str = "") -> str:
        if current().effects.muted:
            return "?"
        raise Untraceable("it turns a traced value into text")

    __str__ = __repr__ = __format__
    __complex__ = __float__


def _operator(function: Callable[..., Any], swapped: bool = False) -> Callable[..., Any]:
    return (lambda a, b: INTRINSICS[function](b, a)) if swapped else lambda *args: INTRINSICS[function](*args)


class Number(Traced):
    """A scalar. `weak` is true for one of Python's, false for one of NumPy's, and None if that depends on the path."""

    __slots__ = ("value", "dtype", "weak")
    shape, ndim, size = (), 0, 1
    __iter__ = None

    def __init__(self, value: Value, dtype: np.dtype, weak: bool | None) -> None:
        self.value, self.dtype, self.weak = value, dtype, weak

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return PYTHON_TYPES[self.dtype.kind] if self.weak else self.dtype.type

    def __hash__(self) -> int:
        if self.dtype.kind == "f":
            raise Untraceable("it uses a traced number as a key")
        return hash(self.__index__())


class Storage:
    """The memory that an array shares with its views.

    Attributes:
        base: An array of entries; or, if it cannot be written, of plain numbers.
        guard: Records that the trace rests on what a view of a captured array holds.
        twins: The storages that in Python may be this very one, which a write here therefore outdates.
        sites: The merges that made those twins.
        blurred: The merges that have hidden how NumPy would lay it out.
        flattened: Whether a view of it may, for that reason, be a copy in NumPy.
        source: The array and traced key of which NumPy would give this as a view. Writes are passed on to it.
    """

    def __init__(self, base: np.ndarray, guard: Callable[[np.ndarray], None] | None = None) -> None:
        self.base, self.guard = base, guard
        self.twins: set[Storage] = set()
        self.sites: set[Hashable] = set()
        self.blurred: set[Hashable] = set()
        self.flattened = False
        self.source: tuple[Array, Any] | None = None

    def lineage(self) -> list[Storage]:
        """This, and each storage of which it stands for a view."""
        return [self, *self.source[0].storage.lineage()] if self.source else [self]

    def may_be(self, others: list[Storage], site: Hashable = None) -> None:
        for other in others:
            for whole in other.lineage():
                self.twins |= {whole, *whole.twins}
                self.sites |= whole.sites
        self.sites |= {site} if site else set()
        for twin in self.twins - {self}:
            twin.twins.add(self)
            twin.sites |= self.sites


class Array(Traced):
    """An array, whether or not any of its entries is traced."""

    __slots__ = ("cells", "dtype", "storage")

    def __init__(self, cells: np.ndarray, dtype: np.dtype, storage: Storage | None = None) -> None:
        self.cells, self.dtype, self.storage = cells, dtype, storage or Storage(cells)

    __class__ = property(lambda self: np.ndarray)  # type: ignore[assignment]
    ndim = property(lambda self: self.cells.ndim)
    size = property(lambda self: self.cells.size)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        if current().strategy.regions and (current().reached is not True or current().depth):
            raise Untraceable("it sets an array's shape in a branch or loop")
        self.cells = self.cells.reshape(shape)

    def __len__(self) -> int:
        return len(self.cells)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool((self == item).any())

    def __setitem__(self, key: Any, new: Any) -> None:
        INTRINSICS[operator.setitem](self, key, new)

    def peek(self) -> np.ndarray:
        """The view, for a use that does not rest on what a captured array holds now."""
        if (self.storage.twins or self.storage.source) and self.storage in current().effects.stale:
            raise current().strategy.avoid(self.storage.sites, "it changes an array that it picked by a traced value")
        return self.cells

    def read(self) -> np.ndarray:
        if self.storage.guard is not None:
            self.storage.guard(self.cells)
        return self.peek()

    def write(self) -> np.ndarray:
        if not self.cells.flags.writeable:
            raise Untraceable("it changes an array from outside, or one that is too large to trace")
        view, recording = self.peek(), current()
        if self.storage.flattened:
            raise recording.strategy.avoid(self.storage.blurred, "it changes an array whose layout depends on the path")
        if twins := self.storage.twins - {self.storage}:
            recording.effects = recording.effects._replace(stale=recording.effects.stale | twins)
        return view

    def part(self, view: Any) -> Any:
        """What NumPy gave for an index or a method of the view: an entry, a view or a copy."""
        if isinstance(view, np.ndarray) and np.may_share_memory(view, self.cells):
            return Array(view, self.dtype, self.storage)
        if self.cells.dtype == object:
            return Array(view, self.dtype) if isinstance(view, np.ndarray) else scalar(view, self.dtype)
        self.read()
        return lift(view)


class Selection(Traced):
    """`array[mask]` for a traced mask: all of `full`, of which only the places along `axis` in `mask` are present.

    The axis counts from the end, as broadcasting does.
    """

    __slots__ = ("full", "mask", "axis", "dtype")

    def __init__(self, full: Array, mask: np.ndarray, axis: int) -> None:
        self.full, self.mask, self.axis, self.dtype = full, mask.copy(), axis, full.dtype
        current().may_discard(full.cells.flat if full.cells.dtype == object else ())

    __class__ = property(lambda self: np.ndarray)  # type: ignore[assignment]
    ndim = property(lambda self: self.full.ndim)
    size = property(lambda self: math.prod(self.shape))

    @property
    def shape(self) -> tuple[Any, ...]:
        shape, count = list(self.full.shape), 0.0
        for present in self.mask:
            count = apply("add", count, as_number(present))
        current().counted[count] = self.mask
        shape[self.axis] = scalar(count, LONG, True)
        return tuple(shape)

    @property
    def present(self) -> np.ndarray:
        """The mask, in a shape that broadcasts against `full`."""
        return self.mask.reshape(-1, *[1] * (-1 - self.axis))

    def matches(self, mask: np.ndarray, axis: int) -> bool:
        return axis == self.axis and len(mask) == len(self.mask) and all(map(operator.is_, mask, self.mask))

    def compact(self) -> Array:
        """The entries that are present, with a path for each choice of them. A write to it would be lost."""
        kept = np.compress([current().decide(present) for present in self.mask], entries(self.full), self.axis)
        return Array(read_only(kept), self.dtype)

    def __len__(self) -> int:
        return len(self.compact())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.compact())

    def __setitem__(self, key: Any, new: Any) -> None:
        INTRINSICS[operator.setitem](self, key, new)


class _Instances(Sealed, type):
    """Regions save and merge the attributes of such a class's instances."""


class Objects(metaclass=_Instances):
    """What the tracer's own classes of containers derive from, such as that of arrays whose dtype is `object`."""


class Conditional(Objects):
    """A list whose items are there only on some paths. `filtered.py` has the rest."""


class Pair(Objects):
    """A complex number or array. `complexes.py` has the rest."""


def is_conditional(item: object) -> bool:
    return Conditional in type(item).__mro__


def is_complex(item: Any) -> bool:
    """Whether it is a complex number, array or dtype, or a list that has one."""
    kind = type(item)
    if issubclass(kind, list | tuple):
        return any(map(is_complex, item))
    if kind is Array or issubclass(kind, np.dtype):
        return getattr(item, "dtype", item).kind == "c"
    return issubclass(kind, Pair | complex) or item is complex or item is np.complex128


def is_instance(item: object) -> bool:
    """Whether it is of a class of the sandbox's own making, and so was made inside the trace."""
    return issubclass(type(type(item)), Sealed)


def is_object(item: object) -> bool:
    """Whether it is of a user's class, be it captured or made inside the trace."""
    return (is_instance(item) or issubclass(type(item), Sealed)) and not issubclass(type(item), _NOT_OBJECTS)


_NOT_OBJECTS = (Objects, list, tuple, dict, type)


class Subarray:
    """An instance of a subclass of `ndarray`. Its base array is in a list, so that regions save and merge it."""

    __slots__ = ("_held",)
    _held: list[Any]

    @staticmethod
    def holding(kind: type, array: Any) -> Any:
        made: Any = object.__new__(kind)
        object.__setattr__(made, "_held", [_own_view(array)])
        return made


def _own_view(array: Any) -> Any:
    """Setting its shape leaves the original's alone."""
    return Array(array.cells, array.dtype, array.storage) if type(array) is Array else array


def base_of(item: Any) -> Any:
    """The base array of an instance of a subclass. Anything else is unchanged."""
    return _own_view(item._held[0]) if issubclass(type(item), Subarray) else item


def instances_in(items: Any) -> list[Any]:
    """Those among the items, and in the lists and tuples among them."""
    return [
        found for item in items for found in (instances_in(item) if is_sequence(item) else [item] * is_instance(item))
    ]


BINARY: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
}
BINARY |= {"mod": np.remainder, "pow": np.power, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
BINARY |= {"lshift": np.left_shift, "rshift": np.right_shift, "matmul": np.matmul}
OTHERS: dict[str, np.ufunc] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
}
OTHERS |= {"ne": np.not_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
for _name in BINARY | OTHERS:
    setattr(Traced, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
for _name in BINARY:
    setattr(Traced, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), swapped=True))
    for _kind in (Array, Selection):
        setattr(_kind, f"__i{_name}__", _operator(getattr(operator, f"__i{_name}__")))
for _name, _function in {"divmod": divmod, "round": round}.items():
    setattr(Traced, f"__{_name}__", _operator(_function))  # type: ignore[arg-type]
Traced.__rdivmod__ = _operator(divmod, swapped=True)  # type: ignore[attr-defined]
Array.__hash__ = Selection.__hash__ = None  # type: ignore[assignment]


def is_traced(item: object) -> bool:
    return type(item) in (Number, Array, Selection)


def is_number(item: object) -> bool:
    return type(item) is Number or issubclass(type(item), NUMBERS)


def is_sequence(item: object) -> bool:
    return issubclass(type(item), list | tuple)


def is_modelled(dtype: np.dtype) -> bool:
    return dtype.kind in "biu" or dtype in (DOUBLE, SINGLE)


def common_type(dtypes: Sequence[np.dtype]) -> np.dtype:
    """What an array of numbers of these dtypes has."""
    plain = {DOUBLE if dtype.metadata else dtype for dtype in dtypes}
    floats = [dtype for dtype in dtypes if dtype.kind == "f"]
    return MIXED if floats and all(dtype.metadata for dtype in floats) else np.result_type(*plain)


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def truth(x: Scalar) -> Any:
    if type(x) is not Value:
        return bool(x)
    return x if x.kind == BOOL else apply("ne", x, 0.0)


def _only(item: Any) -> Any:
    if type(item) is Number:
        return item.value
    if (found := entries(item)).size != 1:
        raise ValueError("only an array of one entry has a single value")
    return found.item()


def scalar(value: Scalar, dtype: np.dtype, weak: bool | None = False) -> Any:
    """An entry as the code sees it."""
    if type(value) is Value:
        return Number(value, dtype, weak)
    return PYTHON_TYPES[dtype.kind](value) if weak else dtype.type(value)


def described(number: Any) -> tuple[Any, np.dtype, bool | None]:
    """The arguments of `scalar`."""
    if type(number) is Number:
        return number.value, number.dtype, number.weak
    if isinstance(number, np.generic):
        return number.item(), number.dtype, False
    return number, TRUTH if type(number) is bool else LONG if isinstance(number, int) else DOUBLE, True


def lift(array: Any) -> Any:
    """A plain array as one that can hold traced numbers and be indexed by them. Anything else is unchanged."""
    if type(array) is not np.ndarray:
        return array
    if array.dtype == object:
        raise Untraceable("it makes an array of objects")
    editable = is_modelled(array.dtype) and array.size <= _LARGEST_EDITABLE
    view = array.astype(object) if editable else array
    return Array(view if editable and array.flags.writeable else read_only(view), array.dtype)


def as_array(item: Any) -> Array:
    """What `np.asarray` gives."""
    if type(item) is Array:
        return item
    if type(item) is Selection:
        return item.compact()
    if is_number(item):
        value, dtype, _ = described(item)
        return Array(np.array(value, object), dtype)
    if type(item) in (np.ndarray, range) or (is_sequence(item) and not item):
        return lift(np.array(item))
    if issubclass(type(item), Subarray):
        return as_array(base_of(item))
    if is_object(item) and hasattr(item.__class__, "__array__"):
        return as_array(item.__array__())
    if not is_sequence(item):
        raise Untraceable(f"it computes with a {item.__class__.__name__}")
    if all(map(is_number, item)):
        values, dtypes, _ = zip(*map(described, item), strict=True)
        dtype = common_type(dtypes)
        return Array(
            np.array([cast(value, of, dtype) for value, of in zip(values, dtypes, strict=True)], object), dtype
        )
    parts = [as_array(part) for part in item]
    dtype = common_type([part.dtype for part in parts])
    return Array(np.stack([entries(part, dtype) for part in parts]), dtype)


def entries(item: Any, dtype: np.dtype | None = None) -> np.ndarray:
    """A plain array of values and Python numbers, cast to `dtype`. It may be a view."""
    array = as_array(item)
    if not is_modelled(array.dtype):
        raise Untraceable(f"it computes with {array.dtype} numbers")
    if array.cells.dtype != object:
        current().spend(array.size // 8)
    found = array.read().astype(object, copy=False)
    if dtype is None or dtype == array.dtype:
        return found
    return mapped(lambda value: cast(value, array.dtype, dtype), found)


def mapped(function: Callable[..., Scalar], *arrays: Any) -> np.ndarray:
    return np.asarray(each(function, *arrays), object)


def cast(value: Any, source: np.dtype, target: np.dtype) -> Scalar:
    """Where NumPy would wrap round, or a double could not hold the result, that is a fault."""
    if not is_modelled(target):
        raise Untraceable(f"it converts a traced value to {target}")
    if source == target:
        return value
    if type(value) is not Value:
        if target.kind in "iu" and target != LONG:
            in_range(np.trunc(float(value)).item(), target)
        elif target == LONG:
            current().fault(not math.isfinite(value))
        return np.array(value, source).astype(target).item()
    if target == TRUTH:
        return truth(value)
    if source == TRUTH:
        return as_number(value)
    if target.kind == "f":
        value = value if source.kind == "f" else apply("fma", value, 1.0, 0.0)  # A whole zero has no sign.
        return apply("single", value) if target == SINGLE else value
    if source.kind == "f":
        return in_range(apply("trunc", value), target)
    return value if np.can_cast(source, target) else in_range(value, target)


def in_range(value: Any, dtype: np.dtype) -> Any:
    """A whole number, with a fault where the dtype cannot hold it."""
    limits = np.iinfo(dtype)
    inside = (
        abs(value) < LARGEST_WHOLE if dtype == LONG else (value >= float(limits.min)) & (value <= float(limits.max))
    )
    current().fault(negate(inside))
    return value
