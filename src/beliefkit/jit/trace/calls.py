"""Calls of a library's functions from traced code.

A call on plain numbers is simply made. Otherwise it goes to an intrinsic, to a replacement from `jit/library`, or to
the library's own Python code, run in the sandbox.
"""

import datetime
import sys
import types
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from beliefkit.jit import library
from beliefkit.jit.ir.ops import apply
from beliefkit.jit.library import MODULES, REPLACEMENTS
from beliefkit.jit.trace.arithmetic import UFUNC_METHODS, call_ufunc, converted
from beliefkit.jit.trace.guards import IMMUTABLE
from beliefkit.jit.trace.indexing import decided, numbers_of
from beliefkit.jit.trace.intrinsics import STRUCTURAL
from beliefkit.jit.trace.recording import Untraceable, certain, lazily
from beliefkit.jit.trace.sandbox import NUMERICAL, Sandbox, home, is_generator, is_of_pandas, package
from beliefkit.jit.trace.stand_ins import BUILTINS, Function, Proxy, StandIn, classes_of, origin, untyped
from beliefkit.jit.trace.ufuncs import RULES
from beliefkit.jit.trace.values import (
    INTRINSICS,
    Array,
    Number,
    Subarray,
    instances_in,
    is_complex,
    is_conditional,
    is_traced,
    lift,
    read_only,
)

# Names of functions, and of modules, whose result rests on more than their arguments, or which have an effect.
_IMPURE = {"random", "rvs", "sample", "resample", "qmc", "seterr", "set_printoptions"}
_ON_FILES = {"io", "datasets", "_datasource", "memmap", "open_memmap", "fromfile", "tofile", "fromregex", "genfromtxt"}
_ON_FILES |= {"load", "loadtxt", "load_npz", "save", "savez", "savez_compressed", "savetxt", "save_npz", "dump", "open"}
_FETCHING = {"__getitem__", "__len__", "tolist", "item"}  # They pass an array's objects on untouched.
_VALUES = (float, int, bool, complex, datetime.timedelta, datetime.datetime, datetime.date)
_OF_COLUMNS = (np.array, np.asarray, np.interp, np.searchsorted)  # They see only a table's numbers.
_SIZED = (np.zeros, np.empty, np.arange)
_COMPUTING = {"dataclasses", "statistics"}  # Modules of the standard library whose Python code is sandboxed.


class _NotPlain(Exception):
    pass


class Caller:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox

    def __call__(self, function: Any, /, *args: Any, **options: Any) -> Any:
        if _names(function) & _ON_FILES:
            raise Untraceable("it reads or writes a file")
        unwrapped, pure = partial(_unwrapped, function), _is_pure(function)
        args, options = tuple(map(unwrapped, args)), {name: unwrapped(value) for name, value in options.items()}
        if pure and (is_complex([function, *args, *options.values()]) or home(function) == "cmath"):
            with suppress(_NotPlain):
                if function not in (np.zeros, np.empty, np.zeros_like):  # They are made to be filled in.
                    return self._plainly(function, args, options)
            return lazily("complexes").call(function, *args, **options)
        if (instances := instances_in([*args, *options.values()])) and pure:
            if any(issubclass(type(item), Subarray) for item in instances):
                return lazily("subclasses").call(function, args, options)
            if (found := lazily("objects").call(function, *args, **options)) is not NotImplemented:
                return found
        if function is np.ndarray.__iter__ and _holds_objects(args[0]):
            return (args[0][index] for index in range(len(args[0])))
        if function is np.errstate and {*options.values()} - {"ignore", "warn", None}:
            raise Untraceable("it has NumPy act on floating-point errors")
        if function is np.ndarray:
            return lazily("subclasses").Base.__new__(np.ndarray, *args, **options)
        if function in STRUCTURAL and args and is_traced(args[0]):
            return STRUCTURAL[function](*args, **options)
        if function is type and len(args) == 1:
            kind = args[0].__class__
            if len(classes_of(args[0])) > 1 and "__user__" in sys._getframe(2).f_globals:
                raise untyped()
            return kind if isinstance(kind, StandIn) or "stands_for" in vars(kind) else self.sandbox.swap(kind)
        if pure:
            try:
                return self._plainly(function, args, options)
            except _NotPlain:
                pass
        return self._traced_form(function, package(function))(*args, **options)

    def _traced_form(self, function: Any, source: str) -> Any:
        if isinstance(function, np.ufunc) and function in RULES:
            return partial(call_ufunc, function)
        if isinstance(owner := getattr(function, "__self__", None), np.ufunc) and function.__name__ in UFUNC_METHODS:
            return partial(UFUNC_METHODS[function.__name__], owner)
        if function in (float, int, bool) or (isinstance(function, type) and issubclass(function, np.generic)):
            return partial(converted, function)
        if function in INTRINSICS or function in BUILTINS:
            return INTRINSICS.get(function) or BUILTINS[function]
        if (replacement := _replacement(function)) is not None:
            return self.sandbox.swap(replacement, False)
        if isinstance(function, np.ufunc) and _is_scipys(function):
            from beliefkit.jit.ir.borrowed import borrow

            if primitive := borrow(function):
                RULES[function] = partial(apply, primitive)
                return partial(call_ufunc, function)
        written = getattr(function, "_implementation", function)
        if source in NUMERICAL | _COMPUTING and type(written) is types.FunctionType:
            return self.sandbox.copy_function(written)
        if source in NUMERICAL and isinstance(function, type) and type(function.__init__) is types.FunctionType:  # type: ignore[misc]
            return self.sandbox.copy_class(function)
        return partial(self._with_wholes_decided, function)

    def _with_wholes_decided(self, function: Any, /, *args: Any, **options: Any) -> Any:
        """A path for each value of a traced size or count, on which the call can be made on plain numbers."""

        def plain(item: Any) -> Any:
            if type(item) in (tuple, list):
                return type(item)(map(plain, item))
            return decided(item) if type(item) is Number and item.dtype.kind == "i" else item

        if function in _SIZED:
            with suppress(_NotPlain):
                return self._plainly(function, plain(args), {name: plain(value) for name, value in options.items()})
        raise Untraceable(f"{getattr(function, '__qualname__', function.__name__)} has no compiled form")

    def _plainly(self, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Call on plain copies of the arrays, and pass on any change to them. A view of one would be of no use."""
        copies: list[tuple[Array, np.ndarray]] = []
        if args and _holds_objects(args[0]) and function.__name__ in _FETCHING:
            self.sandbox.rest_on([held := origin(args[0]).target])
            rest, named = self.plain((args[1:], options), copies)
            given: Any = [held, *rest], named
        else:
            given = self.plain((args, options), copies)
        before = [copy.tobytes() if copy.flags.writeable else None for _, copy in copies]
        try:
            result = function(*given[0], **given[1])
        except (ValueError, ArithmeticError, LookupError) as error:
            for array, _ in copies:
                array.read()
            raise certain(error) from None
        parts = result if type(result) in (tuple, list) else [result]
        arrays = [each for each in parts if isinstance(each, np.ndarray)]
        if any(np.may_share_memory(array, copy) for array in arrays for _, copy in copies):
            raise _NotPlain
        for (array, copy), held in zip(copies, before, strict=True):
            array.read()
            if held is not None and copy.tobytes() != held:
                array[...] = copy
        return self.lifted(result)

    def constant(self, item: Any) -> Any:
        """The item as plain numbers, on which the trace then rests."""
        copies: list[tuple[Array, np.ndarray]] = []
        try:
            found = self.plain(item, copies)
        except _NotPlain:
            raise Untraceable("it hands a traced value to code that needs plain numbers") from None
        for array, _ in copies:
            array.read()
        return found

    def plain(self, item: Any, copies: list[tuple[Array, np.ndarray]]) -> Any:
        kind = type(item)
        if kind is Array and (numbers := numbers_of(item)) is not None:
            copies.append((item, numbers if item.cells.flags.writeable else read_only(numbers)))
            return copies[-1][1]
        if issubclass(kind, list | tuple):
            return (list if issubclass(kind, list) else tuple)([self.plain(part, copies) for part in item])
        if issubclass(kind, dict):
            return {key: self.plain(part, copies) for key, part in item.items()}
        if kind is slice:
            return slice(*self.plain((item.start, item.stop, item.step), copies))
        if kind is Proxy and package(type(origin(item).target)) in NUMERICAL:
            return self._library_object(item)
        if _is_table(item):
            return self.sandbox.unchanged(origin(item).target, origin(item).guarded).copy()
        if kind in (Function, StandIn):
            return item.target if kind is Function else item.stands_for
        if issubclass(kind, (*IMMUTABLE, types.EllipsisType, np.generic)) or kind is type:
            return item
        raise _NotPlain

    def _library_object(self, proxy: Proxy) -> Any:
        """A call on it rests on the numbers that it holds."""
        target, sandbox, guarded = origin(proxy)
        if guarded and isinstance(target, np.ndarray):
            sandbox.guards.contents(np.asarray(target))
            if target.dtype == object and not sandbox.rest_on([np.asarray(target)]):
                raise Untraceable("it hands an array of objects to NumPy")
        for name, value in _attributes(target).items() if guarded else ():
            if is_generator(value) and value not in library.module("draws").UNSEEDED.values():
                getattr(proxy, name)  # It is then known to be captured, should the call give it back.
            elif isinstance(value, np.ndarray | tuple | list | dict | float | int):
                held = sandbox.read(f"object.__getattribute__({sandbox.guards.name(target)}, {name!r})", value, guarded)
                for part in (
                    held.values() if isinstance(value, dict) else held if type(value) in (tuple, list) else [held]
                ):
                    if type(part) is Array:
                        part.read()
        return target

    def lifted(self, result: Any) -> Any:
        if self.sandbox.has_swapped(result) and not isinstance(result, tuple):  # It was held in something captured.
            return self.sandbox.swap(result)
        if type(result) in (list, tuple):
            return type(result)(map(self.lifted, result))
        if isinstance(result, tuple) and hasattr(result, "_fields"):
            return tuple.__new__(type(result), map(self.lifted, result))
        if type(result) is np.matrix:
            made = Subarray.holding(self.sandbox.copy_class(np.matrix), lift(np.asarray(result)))
            vars(made).update(vars(result))
            return made
        if type(result) in (np.ndindex, np.errstate):
            return result
        return lift(result) if type(result) is np.ndarray else self.sandbox.swap(result, False)


def _attributes(item: Any) -> dict[str, Any]:
    """Those in its `__dict__` and in its slots."""
    members = [member for kind in type(item).__mro__ if "__slots__" in vars(kind) for member in vars(kind).values()]
    slots = [member.__name__ for member in members if type(member) is types.MemberDescriptorType]
    return {name: getattr(item, name) for name in slots if hasattr(item, name)} | getattr(item, "__dict__", {})


def _holds_objects(item: Any) -> bool:
    return type(item) is Proxy and type(origin(item).target) is np.ndarray


def _is_table(item: Any) -> bool:
    return type(item) is Proxy and is_of_pandas(origin(item).target)


def _names(function: Any) -> set[str]:
    return {*home(function).split("."), getattr(function, "__name__", "")}


def _is_pure(function: Any) -> bool:
    return (package(function) in NUMERICAL and not _names(function) & _IMPURE) or function in _VALUES


def _unwrapped(function: Any, item: Any) -> Any:
    """An argument as the function is to have it."""
    if is_conditional(item) and package(function) in NUMERICAL:
        return item.for_numpy()
    if _is_table(item) and function in _OF_COLUMNS:
        return item.to_numpy()
    return item.stands_for if type(item) is StandIn else item


def _is_scipys(ufunc: np.ufunc) -> bool:
    return getattr(sys.modules.get("scipy.special._ufuncs"), ufunc.__name__, None) is ufunc


def _replacement(function: Any) -> Any:
    """The module that may have one is imported only now, as the library that it replaces already is."""
    own = "scipy.special" if isinstance(function, np.ufunc) and _is_scipys(function) else home(function)
    for prefix, module in MODULES.items():
        if f"{own}.".startswith(f"{prefix}."):
            library.module(module)
            break
    return REPLACEMENTS.get(function)
