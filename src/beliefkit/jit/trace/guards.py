"""The tests that nothing which a trace read from outside has changed."""

import datetime
import enum
import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

IMMUTABLE = (int, float, complex, np.number, np.bool_, str, bytes, types.NoneType, np.dtype, range, slice, frozenset)
IMMUTABLE += (datetime.timedelta, datetime.date, np.datetime64)  # type: ignore[assignment]
_compile = functools.lru_cache(maxsize=256)(lambda source: compile(source, "<guards>", "exec"))


class Guards:
    """Tests are Python expressions, in which `name` gives each object its name."""

    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._tests: dict[str, None] = {}
        self._views: set[tuple[Any, ...]] = set()

    def name(self, item: object) -> str:
        """This also keeps the item alive, so that its id stays its own."""
        name = self._names.setdefault(id(item), f"o{len(self._names)}")
        self._objects[name] = item
        return name

    def holds(self, test: str) -> None:
        self._tests[test] = None

    def same(self, expression: str, item: object) -> None:
        """The expression still gives this item, or an equal one if its identity cannot matter."""
        name = self.name(item)
        if isinstance(item, (*IMMUTABLE, types.MethodType, types.BuiltinMethodType)) and not isinstance(
            item, enum.Enum
        ):
            self.holds(f"((v := {expression}) is {name} or type(v) is type({name}) and v == {name})")
        else:
            self.holds(f"{expression} is {name}")

    def contents(self, view: np.ndarray) -> None:
        if (key := (view.ctypes.data, view.shape, view.strides)) not in self._views:
            self._views.add(key)
            self.holds(f"{self.name(view)}.tobytes() == {self.name(view.tobytes())}")

    def compiled(self) -> Callable[[], bool] | None:
        """All the tests as one quick function, or None if there are none."""
        if not self._tests:
            return None
        tests, scope = " and ".join(self._tests), dict(self._objects)
        exec(_compile(f"def fresh():\n try: return {tests}\n except Exception: return False"), scope)
        return scope.pop("fresh")
