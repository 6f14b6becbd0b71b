"""Track a hidden state: one model in ordinary NumPy runs in every filter, at native speed."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that importing the package pays for no heavy library.
_HOMES = {
    "CompileWarning": "errors",
    "Categorical": "beliefs.categorical",
    "DiscreteFilter": "filters.discrete",
    "DiscreteModel": "models.discrete",
    "FormatError": "errors",
    "ImpossibleObservation": "errors",
    "LostTrackWarning": "errors",
    "ModelError": "errors",
    "Run": "filters.run",
    "Stack": "beliefs.stack",
    "Step": "beliefs.step",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'beliefkit' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"beliefkit.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
