"""Copies of classes, whose methods are sandboxed, for the instances that traced code makes."""

import abc
import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from beliefkit.jit.trace.recording import current
from beliefkit.jit.trace.stand_ins import Function, Origin, Proxy, origin, real_class, refuse_change
from beliefkit.jit.trace.values import Sealed

if TYPE_CHECKING:
    from beliefkit.jit.trace.sandbox import Sandbox

_NOT_COPIED = {"__module__", "__slots__", "__doc__", "_abc_impl", "__abstractmethods__", "__init_subclass__"}
_NOT_COPIED |= {"__annotations__", "__orig_bases__", "__parameters__", "__firstlineno__", "__static_attributes__"}
_NOT_COPIED |= {"__classdictcell__", "__annotate_func__", "__annotations_cache__"}
# The special methods of a metaclass that have done their work once the class is made, or that tracing never needs.
_HARMLESS = {"__new__", "__init__", "__prepare__", "__repr__", "__dir__", "__annotate_func__"}


class _Inherited:
    """An attribute of a copied class, which is swapped when it is first used."""

    def __init__(self, swapped: Callable[[], Any]) -> None:
        self.swapped = functools.cache(swapped)

    def __get__(self, instance: Any, owner: type) -> Any:
        found = self.swapped()
        if type(found) is Function and type(found.target) is types.FunctionType and instance is not None:
            return functools.partial(found, instance)
        if type(found) is Proxy and hasattr(type(origin(found).target), "__get__"):
            return found.__get__(instance, owner)
        return found.__get__(instance, owner) if hasattr(type(found), "__get__") else found


class _Managed(_Inherited):
    """A data descriptor that is written in Python."""

    def __set__(self, instance: Any, value: Any) -> None:
        self.swapped().__set__(instance, value)

    def __delete__(self, instance: Any) -> None:
        self.swapped().__delete__(instance)


class _Copied(Sealed, abc.ABCMeta):
    """The class of a copied class. What the real metaclass adds is read through the sandbox."""

    def __setattr__(cls, name: str, value: Any) -> None:
        super().__setattr__(name, value) if name.startswith(("_abc", "__abstract")) else refuse_change()

    def __getattr__(cls, name: str) -> Any:
        if not hasattr(type(real_class(cls)), name):
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
        return current().call.sandbox.attribute(real_class(cls), name, True)

    def __instancecheck__(cls, item: Any) -> bool:
        return issubclass(real_class(item.__class__), real_class(cls))


def can_be_copied(kind: type) -> bool:
    """Whether its metaclass leaves it to behave as a plain class."""
    added = [meta for meta in inspect.getmro(type(kind)) if meta not in (abc.ABCMeta, type, object)]
    special = {name for meta in added for name, value in vars(meta).items() if name[:2] == "__" and callable(value)}
    return special <= _HARMLESS


def copied(source: Origin, bases: tuple[type, ...]) -> type:
    kind, sandbox, guarded = source
    name = sandbox.guards.name(kind)
    space: dict[str, Any] = {"stands_for": kind, "__module__": kind.__module__}
    for key, value in vars(kind).items():
        swapped = functools.partial(sandbox.read, f"vars({name})[{key!r}]", value, guarded)
        if key in _NOT_COPIED:
            continue
        if isinstance(value, property):
            space[key] = property(*(_deferred(sandbox, each) for each in (value.fget, value.fset, value.fdel)))
        elif isinstance(value, functools.cached_property):
            space[key] = functools.cached_property(_deferred(sandbox, value.func))
        elif value is None or type(value).__name__ == "_tuplegetter" or key == "__match_args__":
            space[key] = value
        elif key == "__array_ufunc__":
            space[key] = _on_ufunc(sandbox, swapped)
        elif not inspect.isdatadescriptor(value):
            space[key] = _Inherited(swapped)
        elif type(value).__module__ != "builtins":  # A slot becomes an ordinary attribute.
            space[key] = _Managed(swapped)
    return _Copied(kind.__name__, bases, space)


def _deferred(sandbox: "Sandbox", function: Any) -> Any:
    return function and (lambda *args: sandbox.swap(function)(*args))


def _on_ufunc(sandbox: "Sandbox", swapped: Callable[[], Any]) -> Callable[..., Any]:
    """A NumPy scalar calls `__array_ufunc__` itself, with the real ufunc."""

    def method(item: Any, ufunc: Any, /, *args: Any, **options: Any) -> Any:
        return swapped()(item, sandbox.swap(ufunc) if isinstance(ufunc, np.ufunc) else ufunc, *args, **options)

    return method


class _Above(Sealed):
    """What `super` gives for a captured object."""

    def __init__(self, kind: type, proxy: Proxy) -> None:
        self.place = kind, proxy

    def __getattribute__(self, name: str) -> Any:
        kind, proxy = object.__getattribute__(self, "place")
        target, sandbox, guarded = origin(proxy)
        return sandbox.swap(getattr(super(kind, target), name), guarded)


def library_super(*args: Any) -> Any:
    """`super` in a library's method, which knows its class only by a stand-in."""
    if not args:
        frame = sys._getframe(1)
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    kind, item = real_class(args[0]), args[1]
    return _Above(kind, item) if type(item) is Proxy else super(current().call.sandbox.copy_class(kind), item)
