"""Numba's disk cache, for code that depends on no model."""

from collections.abc import Callable
from functools import partial
from typing import Any

from beliefkit.threads import on_large_stack


def cached(decorator: Callable[..., Any], *args: Any, **options: Any) -> Callable[[Any], Any]:
    """A Numba decorator that compiles on a large stack, and uses the disk cache if there is a folder it can write."""

    def decorate(function: Any) -> Any:
        try:
            compiled = decorator(*args, cache=True, **options)(function)
        except RuntimeError:
            compiled = decorator(*args, **options)(function)
        if compiled is not function:  # With no signature given, Numba compiles at the first call.
            compiled.compile = partial(on_large_stack, compiled.compile)
        return compiled

    return partial(on_large_stack, decorate)
