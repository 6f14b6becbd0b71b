"""Copies of a user's functions in which globals, closures and attributes are swapped for forms that trace.

Everything that the code reads from outside is recorded, so that a later change to it can be noticed.
No shared module or object is ever altered.
"""

import builtins
import dis
import enum
import functools
import itertools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from beliefkit.jit.trace.overrides import STAND_INS
from beliefkit.jit.trace.symbols import Symbol, Untraceable, call_numpy, choose, lift

_NUMBERS = (int, float, complex, np.number, np.bool_)
_IMMUTABLE = (*_NUMBERS, str, bytes, type(None), np.dtype, enum.Enum, range, slice, frozenset)
_NUMERICAL = {"numpy", "scipy", "math", "cmath"}
_PURE = {"operator", "_operator", "itertools", "functools", "_functools", "copy", "typing", "builtins"}
_IMPURE = {"random", "load", "loadtxt", "genfromtxt", "fromfile", "print", "input", "open", "eval", "exec", "globals"}
_IMPURE |= {"vars", "id", "breakpoint"}
_LARGEST_CONTAINER = 10_000
_BARE_EXCEPT = ("PUSH_EXC_INFO", "POP_TOP")


class _List(list[Any]):
    def __getitem__(self, index: Any) -> Any:
        return lift(np.array(self))[index] if type(index) is Symbol else super().__getitem__(index)


class _Dict(dict[Any, Any]):
    def __getitem__(self, key: Any) -> Any:
        if type(key) is Symbol:
            return choose([key == known for known in self], list(self.values()))
        return super().__getitem__(key)


class _Proxy:
    """Stands for an object or module, and passes whatever is read from it through the sandbox."""

    def __init__(self, target: object, sandbox: "Sandbox") -> None:
        object.__setattr__(self, "parts", (target, sandbox))

    def __getattribute__(self, name: str) -> Any:
        target, sandbox = object.__getattribute__(self, "parts")
        if name != "__class__":
            return sandbox.attribute(target, name)
        for key in dir(type(target)):  # `isinstance` needs the real class, so guard all of its data attributes.
            if not key.startswith("__") and not hasattr(value := getattr(type(target), key), "__get__"):
                sandbox.read(f"{sandbox.name(type(target))}.{key}", value)
        return type(target)

    def __setattr__(self, name: str, value: object) -> None:
        raise Untraceable(f"it changes the attribute {name}")

    def __call__(self, *args: Any, **options: Any) -> Any:
        target, sandbox = object.__getattribute__(self, "parts")
        if isinstance(target, type | types.BuiltinFunctionType | types.FunctionType | types.MethodType):
            raise Untraceable(f"it calls {getattr(target, '__qualname__', target)}")
        return sandbox.attribute(target, "__call__")(*args, **options)

    def __getitem__(self, key: Any) -> Any:
        target, sandbox = object.__getattribute__(self, "parts")
        if target is np.r_ or target is np.c_:
            return lift(target[key])
        if isinstance(target, tuple):
            return sandbox.read(f"{sandbox.name(target)}[{sandbox.name(key)}]", target[key])
        return sandbox.attribute(target, "__getitem__")(key)

    def __len__(self) -> int:
        target, sandbox = object.__getattribute__(self, "parts")
        return int(sandbox.read(f"len({sandbox.name(target)})", len(target)))

    def __bool__(self) -> bool:
        target, sandbox = object.__getattribute__(self, "parts")
        return bool(sandbox.read(f"bool({sandbox.name(target)})", bool(target)))


def _home(item: object) -> list[str]:
    """The dotted name of the module that the item is or comes from."""
    if isinstance(item, types.ModuleType):
        return item.__name__.split(".")
    owner = getattr(item, "__self__", None)
    home = getattr(item, "__module__", None) or type(item if owner is None else owner).__module__
    return str(home).split(".")


def _global_names(code: types.CodeType) -> Iterator[str]:
    for instruction, following in itertools.pairwise(dis.get_instructions(code)):  # The last is a return or a jump.
        if instruction.opname == "CHECK_EXC_MATCH" or (instruction.opname, following.opname) == _BARE_EXCEPT:
            raise Untraceable(f"{code.co_name} catches exceptions, which compiled code does not raise")
        is_nonlocal = instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars
        if is_nonlocal or instruction.opname == "STORE_GLOBAL":
            raise Untraceable(f"{code.co_name} changes the variable {instruction.argval}")
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


_names_read = functools.lru_cache(maxsize=256)(lambda code: frozenset(_global_names(code)))
_compile = functools.lru_cache(maxsize=256)(lambda source: compile(source, "<guards>", "exec"))


class Sandbox:
    """Swaps values for one trace, and keeps the tests that they are unchanged."""

    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._tests: dict[str, None] = {}
        self._swapped: dict[int, Any] = {}

    def name(self, item: object) -> str:
        name = self._names.setdefault(id(item), f"o{len(self._names)}")
        self._objects[name] = item
        return name

    def guard(self) -> Callable[[], bool] | None:
        """A quick test that nothing which was read has changed, or None if nothing can."""
        if not self._tests:
            return None
        tests, scope = " and ".join(self._tests), dict(self._objects)
        exec(_compile(f"def fresh():\n try: return {tests}\n except Exception: return False"), scope)
        return scope.pop("fresh")

    def read(self, expression: str, item: object) -> Any:
        """Swap an item that `expression` gives now, and may not give later."""
        name = self.name(item)
        if isinstance(item, _IMMUTABLE) or type(item) is types.MethodType:
            self._tests[f"((v := {expression}) is {name} or type(v) is type({name}) and v == {name})"] = None
        elif not (isinstance(item, types.ModuleType) and _home(item)[0] in _NUMERICAL):
            self._tests[f"{expression} is {name}"] = None
        return self.swap(item)

    def attribute(self, target: object, name: str) -> Any:
        if isinstance(target, types.ModuleType) and _home(target)[0] in _NUMERICAL | _PURE:
            return self.swap(getattr(target, name))
        found = getattr(type(target), name, None)
        if isinstance(found, property) and found.fget is not None:
            return self.swap(found.fget)(self.swap(target))
        if not hasattr(target, name):
            self._tests[f"not hasattr({self.name(target)}, {name!r})"] = None
        return self.read(f"{self.name(target)}.{name}", getattr(target, name))

    def swap(self, item: Any) -> Any:
        if isinstance(item, _IMMUTABLE):
            return item
        if id(item) not in self._swapped:
            self.name(item)  # Keeps it alive, so that its id stays its own.
            self._swapped[id(item)] = _Proxy(item, self)
            self._swapped[id(item)] = self._replacement(item)
        return self._swapped[id(item)]

    def _replacement(self, item: Any) -> Any:
        name = self.name(item)
        if type(item) is np.ndarray and item.dtype != object:
            if item.flags.writeable or not item.flags.owndata or item.size < _LARGEST_CONTAINER:
                self._tests[f"{name}.tobytes() == {self.name(item.tobytes())}"] = None
            return lift(item.copy())
        if type(item) in (list, tuple, dict) and len(item) <= _LARGEST_CONTAINER:
            keys = list(item) if type(item) is dict else range(len(item))
            self._tests[f"len({name}) == {len(item)}"] = None
            entries = [self.read(f"{name}[{self.name(key)}]", item[key]) for key in keys]
            if type(item) is dict:
                return _Dict(zip(keys, entries, strict=True))
            return _List(entries) if type(item) is list else tuple(entries)
        if type(item) is functools.partial:
            return functools.partial(self.swap(item.func), *self.swap(item.args), **self.swap(item.keywords))
        return self._callable(item) if callable(item) else self._swapped[id(item)]

    def _callable(self, item: Any) -> Any:
        home, owner = _home(item), getattr(item, "__self__", None)
        if type(item) in (type, types.BuiltinFunctionType) and item in STAND_INS:
            return STAND_INS[item]
        unbound = owner is None or isinstance(owner, types.ModuleType | np.ufunc)
        named = hasattr(item, "__name__") and not isinstance(item, np.vectorize)
        if not _IMPURE & {*home, getattr(item, "__name__", "")} and unbound and named:
            if home[0] in _PURE or (home[0] == "numpy" and isinstance(item, type)):
                return item
            if home[0] in _NUMERICAL or isinstance(item, np.ufunc):
                return _Library(item)
        if home[0] in _NUMERICAL or (home[0] in sys.stdlib_module_names and _is_standard(home[0])):
            return self._swapped[id(item)]
        if type(item) is types.MethodType:
            return functools.partial(self.swap(item.__func__), self.swap(owner))
        if hasattr(item, "py_func"):  # A function that Numba has compiled.
            return self.swap(item.py_func)
        return self._function(item) if type(item) is types.FunctionType else self._swapped[id(item)]

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        scope: dict[str, Any] = {"__builtins__": {"__import__": lambda *args: self.swap(__import__(*args))}}
        copy = self._swapped[id(function)] = types.FunctionType(function.__code__, scope, None, None, cells)
        for name in sorted(_names_read(function.__code__)):
            if name in function.__globals__:
                scope[name] = self.read(f"{self.name(function.__globals__)}[{name!r}]", function.__globals__[name])
            elif hasattr(builtins, name):
                scope[name] = self.swap(getattr(builtins, name))
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = self.read(f"{self.name(original)}.cell_contents", original.cell_contents)
        self._tests[f"{self.name(function)}.__code__ is {self.name(function.__code__)}"] = None  # For autoreload.
        for kind in ("__defaults__", "__kwdefaults__"):
            if getattr(function, kind) is not None:
                setattr(copy, kind, self.read(f"{self.name(function)}.{kind}", getattr(function, kind)))
        return copy


def _is_standard(package: str) -> bool:
    """Whether this is the standard library's module, and not a user's with the same name."""
    path = getattr(sys.modules.get(package), "__file__", None)
    return path is None or path.startswith(sys.base_prefix)


class _Library:
    """A function of NumPy, SciPy or `math`."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def __call__(self, *args: Any, **options: Any) -> Any:
        def plain(arg: Any) -> Any:
            if isinstance(arg, type):
                return getattr(arg, "stands_for", arg)
            return arg._function if type(arg) is _Library else list(arg) if type(arg) is _List else arg

        return call_numpy(self._function, tuple(map(plain, args)), {key: plain(arg) for key, arg in options.items()})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)
