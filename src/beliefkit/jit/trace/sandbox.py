"""Copies of functions and classes in which globals, closures and attributes are swapped for forms that trace.

Everything that the code reads from outside is guarded, so that a later change to it can be noticed. No shared module
or object is ever altered, and what the sandbox does not model, it refuses.
"""

import abc
import builtins
import dis
import enum
import functools
import inspect
import itertools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from beliefkit.jit import library
from beliefkit.jit.trace import regions
from beliefkit.jit.trace.guards import IMMUTABLE, Guards
from beliefkit.jit.trace.matrices import Matrix
from beliefkit.jit.trace.recording import Recording, Untraceable
from beliefkit.jit.trace.rewriting import HELPERS, rewritten
from beliefkit.jit.trace.stand_ins import (
    BUILTINS,
    Function,
    Origin,
    Proxy,
    SealedDict,
    SealedList,
    SealedTuple,
    StandIn,
    real_class,
    refuse_change,
)
from beliefkit.jit.trace.values import Array, Sealed, Storage, read_only

OWN_LIBRARY = "beliefkit.jit.library"
_GENERATORS = {("numpy", "Generator"), ("numpy", "RandomState"), ("random", "Random")}
NUMERICAL = {"numpy", "scipy", "math", "cmath"}
# The standard library's modules that only compute, and so work on traced values as they are.
_PURE = {"builtins", "operator", "_operator", "itertools", "functools", "_functools", "typing", "abc", "numbers"}
_PURE |= {"collections", "types", "_bisect"}
_IMPURE = {"print", "input", "open", "eval", "exec", "globals", "locals", "id", "breakpoint", "__import__", "hash"}
_CONVERSIONS = (float, int, bool, range, type)
_LARGEST_CONTAINER = 10_000


def home(item: object) -> str:
    """The dotted name of the module that the item is or comes from."""
    if isinstance(item, types.ModuleType):
        return item.__name__
    owner = getattr(item, "__self__", None) if isinstance(item, types.BuiltinFunctionType) else None
    owner = getattr(item, "__objclass__", item if owner is None else type(owner))
    return str(getattr(item, "__module__", None) or getattr(owner, "__module__", None) or type(item).__module__)


def is_generator(item: object) -> bool:
    return any((str(kind.__module__).partition(".")[0], kind.__name__) in _GENERATORS for kind in type(item).__mro__)


def package(item: object) -> str:
    """The top-level package of a library's item, or "" for a user's, even one named like the standard library's."""
    name = home(item).partition(".")[0]
    if name in sys.stdlib_module_names:
        path = getattr(sys.modules.get(name), "__file__", None)
        return name if path is None or path.startswith(sys.base_prefix) else ""
    return name if name in NUMERICAL else ""


@functools.lru_cache(maxsize=512)
def _effects(code: types.CodeType) -> tuple[frozenset[str], bool]:
    """The outer variables that the code sets, and whether it may catch an exception."""
    names, catches = set(), False
    for step in dis.get_instructions(code):
        if step.opname == "STORE_GLOBAL" or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars):
            names.add(step.argval)
        elif isinstance(step.argval, types.CodeType):
            inner, inner_catches = _effects(step.argval)
            names, catches = names | (inner - set(code.co_cellvars)), catches or inner_catches
        catches = catches or step.opname == "PUSH_EXC_INFO"
    return frozenset(names), catches


@functools.lru_cache(maxsize=512)
def _needs_rewriting(code: types.CodeType) -> bool:
    """Whether it has an `except` or an `is True`. No stand-in can see either, and both would mistake it."""
    for step, following in itertools.pairwise(dis.get_instructions(code)):
        handles = step.opname == "CHECK_EXC_MATCH" or (step.opname, following.opname) == ("PUSH_EXC_INFO", "POP_TOP")
        if handles or (type(step.argval) is bool and following.opname == "IS_OP"):
            return True
    return any(_needs_rewriting(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))


class _Globals(dict[str, Any]):
    """Swaps each name as the code comes to it."""

    def __init__(self, sandbox: "Sandbox", names: dict[str, Any], guarded: bool) -> None:
        super().__init__(HELPERS, __builtins__={"__import__": sandbox.imported}, __name__=names.get("__name__"))
        self.sandbox, self.names, self.guarded = sandbox, names, guarded

    def __missing__(self, name: str) -> Any:
        sandbox = self.sandbox
        if name in self.names:
            self[name] = sandbox.read(f"{sandbox.guards.name(self.names)}[{name!r}]", self.names[name], self.guarded)
        else:
            self[name] = sandbox.swap(vars(builtins)[name], False)
        return self[name]


class _Inherited:
    """An attribute of a copied class, which is swapped when it is first used."""

    def __init__(self, swapped: Callable[[], Any]) -> None:
        self.swapped = functools.cache(swapped)

    def __get__(self, instance: Any, owner: type) -> Any:
        found = self.swapped()
        if type(found) is Function and type(found.target) is types.FunctionType and instance is not None:
            return functools.partial(found, instance)
        return found.__get__(instance, owner) if hasattr(type(found), "__get__") else found


class _Copied(Sealed, abc.ABCMeta):
    """The class of a copied class."""

    def __setattr__(cls, name: str, value: Any) -> None:
        super().__setattr__(name, value) if name.startswith(("_abc", "__abstract")) else refuse_change()

    def __instancecheck__(cls, item: Any) -> bool:
        return issubclass(real_class(item.__class__), real_class(cls))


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
        guarded = guarded and not (isinstance(target, types.ModuleType) and package(target) in NUMERICAL | _PURE)
        found, own = inspect.getattr_static(type(target), name, None), self.guards.name(target)
        if isinstance(found, property) and found.fget is not None:
            return self.swap(found.fget)(self.swap(target))
        improvises = not isinstance(target, types.ModuleType | type) and hasattr(type(target), "__getattr__")
        if improvises and inspect.getattr_static(target, name, self) is self:
            return self.swap(type(target).__getattr__)(self.swap(target), name)
        if guarded and not hasattr(target, name):
            self.guards.holds(f"not hasattr({own}, {name!r})")
        value = getattr(target, name)
        return self.read(f"{own}.{name}", value, guarded and type(value) is not types.MethodWrapperType)

    def swap(self, item: Any, guarded: bool = True) -> Any:
        if isinstance(item, IMMUTABLE) and not _has_own_methods(item) or item is ... or item is NotImplemented:
            return item
        if id(item) not in self._swapped:
            self.guards.name(item)
            self._swapped[id(item)] = Proxy(Origin(item, self, guarded))
            self._swapped[id(item)] = self._replacement(item, guarded)
        return self._swapped[id(item)]

    def _replacement(self, item: Any, guarded: bool) -> Any:
        kind, name = type(item), self.guards.name(item)
        if kind in (np.ndarray, np.memmap, np.matrix) and item.dtype != object:
            if guarded:
                self.guards.holds(f"{name}.shape == {item.shape}")
            view = read_only(np.asarray(item))
            array = Array(view, item.dtype, Storage(view, self.guards.contents if guarded else None))
            return Matrix(array) if kind is np.matrix else array
        if (kind in (list, dict, set) or isinstance(item, tuple)) and len(item) <= _LARGEST_CONTAINER:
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

    def _container(self, item: Any, guarded: bool) -> Any:
        name = self.guards.name(item)
        if type(item) is set:
            return self.read(f"frozenset({name})", frozenset(item), guarded)
        if isinstance(item, tuple):
            kind = SealedTuple if type(item) is tuple else self.copy_class(type(item))
            return tuple.__new__(kind, [self.swap(entry, guarded) for entry in item])
        if guarded:
            self.guards.holds(f"len({name}) == {len(item)}")
        keys = list(item) if type(item) is dict else range(len(item))
        entries = [self.read(f"{name}[{self.guards.name(key)}]", item[key], guarded) for key in keys]
        return (
            SealedDict(zip(map(self.swap, keys), entries, strict=True)) if type(item) is dict else SealedList(entries)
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
        if not (inspect.isroutine(item) or isinstance(item, np.ufunc) or hasattr(item, "_implementation")):
            return self._swapped[id(item)]
        if source in _PURE and item.__name__ not in _IMPURE and type(item) is not functools._lru_cache_wrapper:
            return BUILTINS.get(item, item)
        if source or type(item) is not types.FunctionType:
            return Function(item)
        return self.copy_function(item)

    def _class(self, kind: type) -> Any:
        source = package(kind)
        abstract = issubclass(kind, np.generic) and kind not in np.sctypeDict.values()
        if issubclass(kind, BaseException | np.dtype) or kind is np.ndarray or abstract:
            return kind
        if source in _PURE and kind not in _CONVERSIONS:
            return kind
        if source:
            return StandIn(kind.__name__, (), {"stands_for": kind, "sandbox": self})
        return self.copy_class(kind) if type(kind) in (type, abc.ABCMeta) else self._swapped[id(kind)]

    def copy_class(self, kind: type) -> type:
        """A class like it whose methods are sandboxed, for instances that the traced code makes."""
        if package(kind) in _PURE:
            return kind
        if id(kind) not in self._copies:
            name, guarded = self.guards.name(kind), not package(kind) and not home(kind).startswith(OWN_LIBRARY)
            space: dict[str, Any] = {"stands_for": kind, "__module__": kind.__module__}
            for key, value in vars(kind).items():
                swapped = functools.partial(self.read, f"vars({name})[{key!r}]", value, guarded)
                if isinstance(value, property):
                    space[key] = property(self._deferred(value.fget), self._deferred(value.fset))
                elif type(value).__name__ == "_tuplegetter" or key in ("__dataclass_fields__", "__match_args__"):
                    space[key] = value
                elif key not in _NOT_COPIED and not inspect.isdatadescriptor(value):
                    space[key] = value if value is None else _Inherited(swapped)
            self._copies[id(kind)] = _Copied(kind.__name__, tuple(map(self.copy_class, kind.__bases__)), space)
        return self._copies[id(kind)]

    def _deferred(self, function: Any) -> Any:
        return function and (lambda *args: self.swap(function)(*args))

    def copy_function(self, function: types.FunctionType) -> Callable[..., Any]:
        if id(function) in self._copies:
            return self._copies[id(function)]
        name, code, source = self.guards.name(function), function.__code__, package(function)
        guarded = not source and not home(function).startswith(OWN_LIBRARY)
        if guarded:
            self.guards.holds(f"{name}.__code__ is {self.guards.name(code)}")  # For autoreload.
            changed, catches = _effects(code)
            self.recording.catches |= catches
            if changed:
                return lambda *args, **options: _refuse(f"{code.co_name} changes the variable {min(changed)}")
            if _needs_rewriting(code):
                self.recording.strategy.need_regions()
                if rewritten(code, code.co_filename) is code:
                    return lambda *args, **options: _refuse(f"{code.co_name} has an `except` or `is`, and no source")
        if (scope := self._scopes.get(id(function.__globals__))) is None:
            scope = self._scopes[id(function.__globals__)] = _Globals(self, function.__globals__, guarded)
        originals = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        code = rewritten(code, code.co_filename) if self.recording.strategy.regions and not source else code
        cells = {key: types.CellType() for key in code.co_freevars}
        copy = types.FunctionType(code, scope, None, None, tuple(cells.values()))
        found = _CopiedFunction(copy, Origin(function, self, guarded))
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

    __slots__ = ("_copy", "_origin")
    __setattr__ = refuse_change

    def __init__(self, copy: Callable[..., Any], origin: Origin) -> None:
        object.__setattr__(self, "_copy", copy)
        object.__setattr__(self, "_origin", origin)

    def __getattr__(self, name: str) -> Any:
        return self._origin.sandbox.attribute(self._origin.target, name, self._origin.guarded)

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        if self._origin.sandbox.recording.strategy.regions:
            return regions.region(self._copy, *args, **options)
        return self._copy(*args, **options)

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else functools.partial(self, instance)


_NOT_COPIED = {"__module__", "__slots__", "__doc__", "_abc_impl", "__abstractmethods__", "__init_subclass__"}
_NOT_COPIED |= {"__annotations__", "__orig_bases__", "__parameters__", "__firstlineno__", "__static_attributes__"}


def _refuse(reason: str) -> None:
    raise Untraceable(reason)


def _has_own_methods(item: Any) -> bool:
    """Whether a number or string is a member of an enumeration with methods, which may read anything."""
    return isinstance(item, enum.Enum) and any(
        not key.startswith("_") and isinstance(value, types.FunctionType | property)
        for key, value in vars(type(item)).items()
    )
