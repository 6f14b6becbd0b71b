"""What a correction found."""

from collections.abc import Iterator, Mapping
from typing import Any


class Step(Mapping[str, Any]):
    """Diagnostics of one correction, or of many as arrays. Read them as attributes or by key."""

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"this step has no {name!r}; it has {', '.join(vars(self))}")

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a step is immutable")

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __repr__(self) -> str:
        return f"Step({', '.join(f'{name}={value!r}' for name, value in self.items())})"
