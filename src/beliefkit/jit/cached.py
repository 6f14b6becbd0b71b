"""Numba's disk cache, for code that depends on no model."""

from collections.abc import Callable
from typing import Any


def cached(decorator: Callable[..., Any], *args: Any, **options: Any) -> Callable[[Any], Any]:
    """A Numba decorator that uses the disk cache, unless there is no folder to which it can write."""

    def decorate(function: Any) -> Any:
        try:
            return decorator(*args, cache=True, **options)(function)
        except RuntimeError:
            return decorator(*args, **options)(function)

    return decorate
