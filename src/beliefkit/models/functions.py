"""A user's function, with its parameters bound by name."""

import copy
import inspect
import pickle
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from beliefkit.errors import ModelError

_RESERVED = {"action", "u", "dt", "rng", "observation"}
STATE_NAMES = ("x", "state")


class UserFunction:
    """`role` names the argument that it was given as.

    Its first parameter is the state, unless that has an input's name. Where the state is `optional`, as for a noise
    covariance, the first parameter is the state only if it is called `x` or `state`. A function that reads nothing
    from outside that can change may be marked `constant`. A `positional` one gets its first argument whatever its name.
    A `vectorized` one takes many states, as rows.
    """

    vectorized = False  # For one that was pickled without it.
    densities: Mapping[str, Any] = MappingProxyType({})  # What a built-in motion's noise is made from.

    def __init__(
        self,
        role: str,
        function: Callable[..., Any],
        optional: bool = False,
        constant: bool = False,
        positional: bool = False,
        vectorized: bool = False,
    ) -> None:
        if not callable(function):
            raise ModelError(f"{role}: expected a function, not {function!r}")
        try:
            signature = inspect.signature(function).parameters.values()
        except ValueError:  # A builtin that does not tell.
            signature = inspect.signature(lambda x: x).parameters.values()
        self.role, self.function, self.optional, self.constant = role, function, optional, constant
        self.required = {
            p.name: p.default is p.empty for p in signature if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        }
        self.first = next(iter(self.required), "")
        self.positional, self.warned = positional, False
        self.definite = False  # For a noise covariance: known never to be singular.
        self.vectorized = bool(vectorized)
        if vectorized and not self.takes_state():
            raise ModelError(f"vectorized: is for a function whose first parameter is the state, unlike {self!r}")

    def takes_state(self, given: Collection[str] = ()) -> bool:
        if self.positional or self.first in STATE_NAMES:
            return True
        if self.optional:
            return False
        return bool(self.first) and self.first not in _RESERVED and self.first not in given

    def parameters(self, given: Collection[str] = ()) -> dict[str, str]:
        """The input that each parameter but the state and `rng` takes."""
        names = list(self.required)[1:] if self.takes_state(given) else list(self.required)
        return {name: "action" if name == "u" else name for name in names if name != "rng"}

    @property
    def needs(self) -> set[str]:
        """The inputs that a step must supply."""
        return {source for name, source in self.parameters().items() if self.required[name]} - {"observation"}

    @property
    def accepts(self) -> set[str]:
        maybe_input = [] if self.positional or self.first in STATE_NAMES else [self.first]
        return {*self.parameters().values(), *maybe_input} - {"rng", "u"}

    @cached_property
    def _sources(self) -> dict[str, str]:
        return self.parameters() | ({"rng": "rng"} if "rng" in self.required else {})

    def __call__(self, first: Any, known: Mapping[str, Any]) -> Any:
        """Call in plain Python, with whichever of the known inputs it takes."""
        return self.function(first, **{name: known[key] for name, key in self._sources.items() if key in known})

    def replaced(self, function: Callable[..., Any]) -> "UserFunction":
        """Another function in its name, which takes a vector and then the same inputs as keywords."""
        twin = UserFunction(self.role, function, positional=True)
        twin.required, twin.warned, function.__name__ = self.required, True, repr(self)
        return twin

    def with_function(self, function: Callable[..., Any]) -> "UserFunction":
        """Another function in its name, which is called as this one is."""
        twin, function.__name__ = object.__new__(type(self)), repr(self)
        vars(twin).update(vars(self), function=function)
        return twin

    def of_state(self, given: Collection[str], fixed: Mapping[str, Any]) -> "UserFunction":
        """As a function of the state, even if it makes a matrix, and with some inputs `fixed`."""
        function, parameters, is_matrix = self.function, self.parameters(given), not self.takes_state(given)
        own = {name: fixed[source] for name, source in parameters.items() if source in fixed}

        def evaluated(x: Any, /, **inputs: Any) -> Any:
            if is_matrix:
                return np.reshape(function(**own, **inputs), (-1, len(x))) @ x
            return function(x, **own, **inputs)

        twin = self.replaced(evaluated)
        twin.required = {"": True} | {name: self.required[name] for name in parameters if name not in own}
        twin.required |= {"rng": True} if "rng" in self.required else {}
        return twin

    def __getstate__(self) -> dict[str, Any]:
        import cloudpickle  # Plain pickle cannot take a lambda.

        return {**vars(self), "function": cloudpickle.dumps(self.function)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, function=pickle.loads(state["function"]))

    def __deepcopy__(self, memo: dict[int, Any]) -> "UserFunction":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), function=copy.deepcopy(self.function, memo))
        return twin

    def __repr__(self) -> str:
        return getattr(getattr(self.function, "func", self.function), "__name__", type(self.function).__name__)


def user_function(role: str, function: Any, optional: bool = False) -> UserFunction | None:
    """None stays None, and one that is already wrapped stays as it is."""
    if function is None or isinstance(function, UserFunction):
        return function
    return UserFunction(role, function, optional)
