"""Copies of functions and classes in which globals, closures and attributes are swapped for forms that trace.

Everything that the code reads from outside is guarded, so that a later change to it can be noticed. No shared module
or object is ever altered, and what the sandbox does not model, it refuses.
"""

import builtins
import collections
import enum
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic

import numpy as np

from beliefkit.jit import library
from beliefkit.jit.trace import regions
from beliefkit.jit.trace.bytecode import habits
from beliefkit.jit.trace.guards import IMMUTABLE, Guards
from beliefkit.jit.trace.recording import Recording, Untraceable, certain, lazily
from beliefkit.jit.trace.stand_ins import (
    BUILTINS,
    SEALED,
    Function,
    Origin,
    Proxy,
    SealedTuple,
    StandIn,
    exact_isinstance,
    refuse_change,
)
from beliefkit.jit.trace.values import Array, Sealed, Storage, Subarray, base_of, read_only

OWN_LIBRARY = "beliefkit.jit.library"
_KEEPING_SUBCLASSES = (f"{OWN_LIBRARY}.standard", f"{OWN_LIBRARY}.arrays")  # For `copy` and `vectorize`.
_ARRAY_METHODS = "numpy._core._methods"  # They run for subclasses of `ndarray`, and call `dtype.type`.
_GENERATORS = {("numpy", "Generator"), ("numpy", "RandomState"), ("random", "Random")}
NUMERICAL = {"numpy", "scipy", "math", "cmath"}
# The standard library's modules that only compute, and so work on traced values as they are.
_PURE = {"builtins", "operator", "_operator", "itertools", "functools", "_functools", "typing", "abc", "numbers"}
_PURE |= {"collections", "types", "_bisect"}
_IMPURE = {"print", "input", "open", "eval", "exec", "globals", "locals", "id", "breakpoint", "__import__", "hash"}
_CONVERSIONS = (float, int, bool, complex, range, type)
_LOG_LEVELS = {"debug": 10, "info": 20, "warning": 30}
_LARGEST_CONTAINER = 10_000
_HEAP_TYPE = 1 << 9  # Py_TPFLAGS_HEAPTYPE, which every `class` statement sets.


def home(item: object) -> str:
    """The dotted name of the module that the item is or comes from."""
    if isinstance(item, types.ModuleType):
        return item.__name__
    owner = getattr(item, "__self__", None) if isinstance(item, types.BuiltinFunctionType) else None
    owner = getattr(item, "__objclass__", item if owner is None else type(owner))
    name = str(getattr(item, "__module__", None) or getattr(owner, "__module__", None) or type(item).__module__)
    kind = item if isinstance(item, type) else type(item)
    if name == "builtins" and (kind is types.FunctionType or kind.__flags__ & _HEAP_TYPE):
        return "__main__"  # It is written in Python, and was run by `exec` in globals that have no `__name__`.
    return name


def is_generator(item: object) -> bool:
    return any((str(kind.__module__).partition(".")[0], kind.__name__) in _GENERATORS for kind in type(item).__mro__)


def is_of_pandas(item: object) -> bool:
    return str(type(item).__module__).partition(".")[0] == "pandas" and not isinstance(item, tuple)


def package(item: object) -> str:
    """The top-level package of a library's item, or "" for a user's, even one named like the standard library's."""
    name = home(item).partition(".")[0]
    if name in sys.stdlib_module_names:
        path = getattr(sys.modules.get(name), "__file__", None)
        return name if path is None or path.startswith(sys.base_prefix) else ""
    return name if name in NUMERICAL else ""


class _Globals(dict[str, Any]):
    """Swaps each name as the code comes to it."""

    def __init__(self, sandbox: "Sandbox", names: dict[str, Any], guarded: bool) -> None:
        super().__init__(__builtins__={"__import__": sandbox.imported}, __name__=names.get("__name__"))
        self.sandbox, self.names, self.guarded = sandbox, names, guarded
        if guarded:
            self["__user__"] = True

    def __missing__(self, name: str) -> Any:
        sandbox = self.sandbox
        if name.startswith("__") and name in lazily("rewriting").HELPERS:
            self[name] = lazily("rewriting").HELPERS[name]
        elif name in self.names:
            self[name] = sandbox.read(f"{sandbox.guards.name(self.names)}[{name!r}]", self.names[name], self.guarded)
        elif name == "isinstance" and self.guarded:
            self[name] = exact_isinstance
        elif name == "super" and not self.guarded:
            self[name] = lazily("classes").library_super
        else:
            self[name] = sandbox.swap(vars(builtins)[name], False)
        return self[name]


class Sandbox:
    """Swaps values for one trace. A library's own values are taken never to change, and so are not `guarded`."""

    def __init__(self, recording: Recording, generator: Callable[[type], Any]) -> None:
        self.recording, self.generator, self.guards = recording, generator, Guards()
        self._swapped: dict[int, Any] = {}
        self._scopes: dict[int, _Globals] = {}
        self._copies: dict[int, Any] = {}

    def imported(self, name: str, scope: Any = None, _: Any = None, names: Any = (), level: int = 0) -> Any:
        return self.swap(__import__(name, getattr(scope, "names", scope), None, names, level))

    def read(self, expression: str, item: object, guarded: bool) -> Any:
        """Swap an item that `expression` gives now, and may not give later."""
        if guarded and not (isinstance(item, types.ModuleType) and package(item)):
            self.guards.same(expression, item)
        return self.swap(item, guarded)

    def attribute(self, target: Any, name: str, guarded: bool) -> Any:
        if is_of_pandas(target) and name not in getattr(target, "__dict__", ()):
            return lazily("frames").attribute(self.unchanged(target, guarded), name)
        if name in _LOG_LEVELS and (logger := _logger(target)) and not logger.isEnabledFor(_LOG_LEVELS[name]):
            self.guards.holds(f"not {self.guards.name(logger)}.isEnabledFor({_LOG_LEVELS[name]})")
            return _Unlogged(self.recording)
        guarded = guarded and not (isinstance(target, types.ModuleType) and package(target) in NUMERICAL | _PURE)
        found, own = inspect.getattr_static(type(target), name, None), self.guards.name(target)
        if isinstance(found, property) and found.fget is not None:
            return self.swap(found.fget)(self.swap(target))
        improvises = not isinstance(target, types.ModuleType | type) and hasattr(type(target), "__getattr__")
        if improvises and inspect.getattr_static(target, name, self) is self:
            return self.swap(type(target).__getattr__)(self.swap(target), name)
        if guarded and not hasattr(target, name):
            self.guards.holds(f"not hasattr({own}, {name!r})")
            raise certain(AttributeError(f"{type(target).__name__!r} object has no attribute {name!r}"))
        value = getattr(target, name)
        return self.read(f"{own}.{name}", value, guarded and type(value) is not types.MethodWrapperType)

    def unchanged(self, table: Any, guarded: bool) -> Any:
        """A table of pandas, on all of which the trace then rests."""
        if guarded and id(table) not in self._copies:
            if not hasattr(table, "iloc"):
                raise Untraceable(f"it reads a {type(table).__name__} of pandas")
            copy = self._copies[id(table)] = table.copy()
            frames, name = lazily("frames"), self.guards.name
            self.guards.holds(f"{name(table)}.equals({name(copy)})")
            self.guards.holds(f"{name(frames.names)}({name(table)}) == {name(frames.names(table))}")
            if not self.rest_on(frames.objects(table)):
                raise Untraceable("it reads a table of pandas that holds objects")
        return table

    def rest_on(self, items: Iterable[Any]) -> bool:
        """Guard all that a library can read of these. False if one is an object, which is guarded only in use."""
        plain, changeable = True, [item for item in items if not isinstance(item, IMMUTABLE)]
        if len(changeable) > _LARGEST_CONTAINER:
            raise Untraceable(f"it reads an array or table of more than {_LARGEST_CONTAINER:,} objects")
        for item in changeable:
            if type(swapped := self.swap(item)) is Array:
                swapped.read()
            elif type(item) is np.ndarray:
                self.guards.contents(item)
                self.guards.name(item.copy())  # The bytes are addresses, which must not pass to other objects.
                plain &= self.rest_on(item.flat)
            elif type(item) in (list, tuple, dict) and len(item) <= _LARGEST_CONTAINER:
                plain &= self.rest_on(item.values() if type(item) is dict else item)
            else:
                plain &= is_of_pandas(item) and type(item).__hash__ is not None  # Such as `pd.NA`.
        return plain

    def has_swapped(self, item: object) -> bool:
        return id(item) in self._swapped

    def swap(self, item: Any, guarded: bool = True) -> Any:
        if isinstance(item, IMMUTABLE) and not _has_own_methods(item) or item is ... or item is NotImplemented:
            return item
        if id(item) not in self._swapped:
            self.guards.name(item)
            self._swapped[id(item)] = Proxy(Origin(item, self, guarded))
            self._swapped[id(item)] = self._replacement(item, guarded)
        return self._swapped[id(item)]

    def _replacement(self, item: Any, guarded: bool) -> Any:
        kind = type(item)
        if (kind in (np.ndarray, np.memmap) or _is_array_subclass(kind)) and item.dtype != object:
            return self._array(item, guarded)
        if kind in (dict, list, tuple) and (item is sys.modules or len(item) > _LARGEST_CONTAINER):
            return lazily("lookups").Lookup(Origin(item, self, guarded))
        if (kind in (set, *SEALED) or isinstance(item, tuple)) and len(item) <= _LARGEST_CONTAINER:
            return self._container(item, guarded)
        if is_generator(item):
            # Python would draw the same numbers at every call.
            if not (guarded or item in library.module("draws").UNSEEDED.values()):
                raise Untraceable("it seeds a generator of its own")
            self.recording.foreign = True
            return self.generator(kind)
        if kind is functools.partial:
            return functools.partial(self.swap(item.func), *self.swap(item.args), **self.swap(item.keywords))
        if kind in (staticmethod, classmethod):
            return kind(self.swap(item.__func__))
        if isinstance(item, type):
            return self._class(item)
        if inspect.isdatadescriptor(item) and package(kind):
            return item
        return self._callable(item, guarded) if callable(item) else self._swapped[id(item)]

    def _array(self, item: np.ndarray, guarded: bool) -> Any:
        name, view = self.guards.name(item), read_only(np.asarray(item))
        if guarded:
            self.guards.holds(f"{name}.shape == {item.shape}")
        array = Array(view, item.dtype, Storage(view, self.guards.contents if guarded else None))
        if not _is_array_subclass(type(item)):
            return array
        made = self._swapped[id(item)] = Subarray.holding(self.copy_class(type(item)), array)
        if type(item) is np.matrix:  # It sets a flag of its own while it is indexed.
            made._getitem = False
        elif hasattr(item, "__slots__"):
            raise Untraceable("it reads a subclass of ndarray that has slots")
        else:
            object.__setattr__(made, "__dict__", self.read(f"vars({name})", vars(item), guarded))
        return made

    def _container(self, item: Any, guarded: bool) -> Any:
        name = self.guards.name(item)
        if type(item) is set:
            return self.read(f"frozenset({name})", frozenset(item), guarded)
        if isinstance(item, tuple):
            kind = SealedTuple if type(item) is tuple else self.copy_class(type(item))
            return tuple.__new__(kind, [self.swap(entry, guarded) for entry in item])
        keys = list(item) if isinstance(item, Mapping) else range(len(item))
        if guarded and isinstance(item, Mapping):
            self.guards.holds(f"[*{name}] == {self.guards.name(keys)}")
        elif guarded:
            self.guards.holds(f"len({name}) == {len(item)}")
        entries = [self.read(f"{name}[{self.guards.name(key)}]", item[key], guarded) for key in keys]
        if type(item) is collections.deque:
            return SEALED[collections.deque](entries, item.maxlen)
        return SEALED[type(item)](
            zip(map(self.swap, keys), entries, strict=True) if isinstance(item, Mapping) else entries
        )

    def _callable(self, item: Any, guarded: bool) -> Any:
        owner, source = getattr(item, "__self__", None), package(item)
        if is_generator(owner):
            return getattr(self.swap(owner), item.__name__)
        if type(item) is types.MethodType:
            return functools.partial(self.swap(item.__func__), self.swap(owner, guarded))
        if not (owner is None or isinstance(owner, types.ModuleType | np.ufunc | type)):  # A method written in C.
            return functools.partial(Function(getattr(type(owner), item.__name__)), self.swap(owner, guarded))
        if hasattr(item, "py_func"):  # A function that Numba has compiled.
            return self.swap(item.py_func)
        if type(item).__name__ == "DUFunc" and all(loop.endswith("->d") for loop in item.types):  # Or vectorized.
            return functools.partial(self.swap(library.module("arrays").entrywise), self.swap(item._dispatcher.py_func))
        if not (inspect.isroutine(item) or isinstance(item, np.ufunc) or hasattr(item, "_implementation")):
            return self._swapped[id(item)]
        if type(item) is functools._lru_cache_wrapper and not source:
            return _CopiedFunction(_Cached(self, item), Origin(item, self, guarded), False)
        if source in _PURE and item.__name__ not in _IMPURE and type(item) is not functools._lru_cache_wrapper:
            return BUILTINS.get(item, item)
        if source or type(item) is not types.FunctionType:
            return Function(item)
        return self.copy_function(item)

    def _class(self, kind: type) -> Any:
        source = package(kind)
        if not source and kind in library.REPLACEMENTS:
            return self.copy_class(library.REPLACEMENTS[kind])  # type: ignore[arg-type]
        abstract = issubclass(kind, np.generic) and kind not in np.sctypeDict.values()
        if issubclass(kind, BaseException | np.dtype) or abstract:
            return kind
        if source in _PURE and kind not in _CONVERSIONS:
            return kind
        if source and kind is not np.matrix:
            space = {"stands_for": kind, "sandbox": self}
            if kind is np.ndarray:
                space["__new__"] = lambda *args, **options: lazily("subclasses").Base.__new__(*args, **options)
            return StandIn(kind.__name__, (), space)
        return self.copy_class(kind) if lazily("classes").can_be_copied(kind) else self._swapped[id(kind)]

    def copy_class(self, kind: type) -> type:
        """A class like it whose methods are sandboxed, for instances that the traced code makes."""
        if package(kind) in _PURE:
            return kind
        if kind is np.ndarray:
            return lazily("subclasses").Base
        if id(kind) not in self._copies:
            self.guards.name(kind)
            guarded = not package(kind) and not home(kind).startswith(OWN_LIBRARY)
            bases = tuple(self.copy_class(base) for base in kind.__bases__ if base is not Generic)
            self._copies[id(kind)] = lazily("classes").copied(Origin(kind, self, guarded), bases)
        return self._copies[id(kind)]

    def copy_function(self, function: types.FunctionType) -> Callable[..., Any]:
        if id(function) in self._copies:
            return self._copies[id(function)]
        name, code, source = self.guards.name(function), function.__code__, package(function)
        guarded = not source and not home(function).startswith(OWN_LIBRARY)
        if guarded:
            self.guards.holds(f"{name}.__code__ is {self.guards.name(code)}")  # For autoreload.
            changed, catches, needs_source, converts = habits(code)
            self.recording.catches |= catches
            if changed:
                return lambda *args, **options: _refuse(f"{code.co_name} changes the variable {min(changed)}")
            if needs_source or converts:
                self.recording.strategy.need_regions()
            if needs_source and lazily("rewriting").rewritten(code, code.co_filename) is code:
                return lambda *args, **options: _refuse(f"{code.co_name} has an `except` or `is`, and no source")
        if (scope := self._scopes.get(id(function.__globals__))) is None:
            scope = self._scopes[id(function.__globals__)] = _Globals(self, function.__globals__, guarded)
        originals = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if (self.recording.strategy.regions and not source) or function.__module__ == _ARRAY_METHODS:
            code = lazily("rewriting").rewritten(code, code.co_filename)
        cells = {key: types.CellType() for key in code.co_freevars}
        copy = types.FunctionType(code, scope, None, None, tuple(cells.values()))
        takes_base_arrays = home(function).startswith(OWN_LIBRARY) and home(function) not in _KEEPING_SUBCLASSES
        found = _CopiedFunction(copy, Origin(function, self, guarded), takes_base_arrays)
        self._copies[id(function)] = found
        if not source:  # Its closure may hold the function itself.
            self._swapped[id(function)] = found
        for key, cell in cells.items():
            original = originals[key]
            cell.cell_contents = self.read(
                f"{self.guards.name(original)}.cell_contents", original.cell_contents, guarded
            )
        for kind in ("__defaults__", "__kwdefaults__"):
            if (defaults := getattr(function, kind)) is not None:
                swapped = self.read(f"{name}.{kind}", defaults, guarded)
                setattr(copy, kind, (*swapped,) if kind == "__defaults__" else dict(swapped))
        return found


class _CopiedFunction(Sealed):
    """It has the original's attributes. Once a trace has regions, its paths are merged when it returns."""

    __slots__ = ("_copy", "_origin", "_takes_base_arrays")
    __setattr__ = refuse_change

    def __init__(self, copy: Callable[..., Any], origin: Origin, takes_base_arrays: bool) -> None:
        object.__setattr__(self, "_takes_base_arrays", takes_base_arrays)
        object.__setattr__(self, "_copy", copy)
        object.__setattr__(self, "_origin", origin)

    def __getattr__(self, name: str) -> Any:
        return self._origin.sandbox.attribute(self._origin.target, name, self._origin.guarded)

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        if self._takes_base_arrays:
            args, options = tuple(map(base_of, args)), {name: base_of(value) for name, value in options.items()}
        if self._origin.sandbox.recording.strategy.regions:
            return regions.region(self._copy, *args, **options)
        return self._copy(*args, **options)

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else functools.partial(self, instance)


class _Cached(Sealed):
    """A user's function under `lru_cache`. For plain arguments the trace rests on what the cache holds."""

    def __init__(self, sandbox: Sandbox, function: Any) -> None:
        self.sandbox, self.function = sandbox, function

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        sandbox, given = self.sandbox, [*args, *options.values()]
        if all(issubclass(type(item), IMMUTABLE) for item in given):
            call = functools.partial(self.function, *args, **options)
            return sandbox.read(f"{sandbox.guards.name(call)}()", call(), True)
        if any(type(item).__hash__ is None for item in given):
            raise TypeError("a cached function takes only arguments that can be hashed")
        effects = sandbox.recording.effects
        result = sandbox.swap(self.function.__wrapped__)(*args, **options)
        if sandbox.recording.effects[:2] != effects[:2]:
            raise Untraceable("it keeps random draws in a cache")
        return result


def _logger(item: object) -> Any:
    """The logger that the item is, or that it writes to if it is `logging` itself. Else None."""
    logging = sys.modules.get("logging")
    return logging and (logging.root if item is logging else item if type(item) is logging.Logger else None)


class _Unlogged(Sealed):
    """A logger's method for a level that is off. Until it is called, traced values may be made into text."""

    def __init__(self, recording: Recording) -> None:
        self.recording, recording.effects = recording, recording.effects._replace(muted=True)

    def __call__(self, /, *args: Any, **options: Any) -> None:
        self.recording.effects = self.recording.effects._replace(muted=False)


def _is_array_subclass(kind: type) -> bool:
    """Whether it is `np.matrix`, or a user's subclass of that or of `ndarray`."""
    library_bases = {base for base in kind.__mro__ if issubclass(base, np.ndarray) and package(base)}
    return kind is not np.ndarray and library_bases in ({np.ndarray}, {np.ndarray, np.matrix})


def _refuse(reason: str) -> None:
    raise Untraceable(reason)


def _has_own_methods(item: Any) -> bool:
    """Whether a number or string is a member of an enumeration with methods, which may read anything."""
    return isinstance(item, enum.Enum) and any(
        not key.startswith("_") and isinstance(value, types.FunctionType | property)
        for key, value in vars(type(item)).items()
    )
