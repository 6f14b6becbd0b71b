"""The tables of a TOML document, taken key by key, so that an error names the key and a misspelt one is noticed."""

import difflib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from beliefkit.errors import ModelError

_NEEDED: Any = object()
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes", dict: "a table"}


class Section:
    """One table of a TOML document. Use it in a `with` block, whose end refuses any key that was not asked for."""

    def __init__(self, entries: Mapping[str, Any], path: str = "") -> None:
        self.entries, self.path = entries, path
        self._asked: list[str] = []

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def __enter__(self) -> "Section":
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        if error is None and (unknown := [key for key in self.entries if key not in self._asked]):
            close = difflib.get_close_matches(unknown[0].lower(), self._asked, 1)
            advice = f"Is it {close[0]!r}?" if close else f"The keys here are {', '.join(dict.fromkeys(self._asked))}"
            raise ModelError(f"{self.path}{unknown[0]}: is not a key that belongs here. {advice}")

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Put this table's name before an error that names only an argument."""
        try:
            yield
        except ModelError as error:
            raise ModelError(str(error) if str(error).startswith(self.path) else f"{self.path}{error}") from None

    def get(self, key: str, kind: type = object, default: Any = _NEEDED) -> Any:
        self._asked.append(key)
        if key not in self.entries:
            if default is not _NEEDED:
                return default
            close = difflib.get_close_matches(key, [other for other in self.entries if other not in self._asked], 1)
            raise ModelError(f"{self.path}{key}: is missing" + (f". Is {close[0]!r} meant for it?" if close else ""))
        value = self.entries[key]
        if kind is not object and type(value) is not kind and (kind, type(value)) != (float, int):
            raise ModelError(f"{self.path}{key}: expected {_KINDS.get(kind, 'a list')}, not {str(value)[:40]!r}")
        return value

    def numbers(self, key: str, default: Any = _NEEDED) -> Any:
        """A number, vector or matrix."""
        if (value := self.get(key, object, default)) is default:
            return default
        try:
            if (array := np.array(value)).dtype.kind in "iuf" and array.size:
                return array.astype(float) if array.ndim else float(array)
        except ValueError:
            pass
        raise ModelError(f"{self.path}{key}: expected numbers without quotes, in rows of equal length")

    def names(self, key: str, default: Any = _NEEDED) -> Any:
        """A list of strings or whole numbers."""
        names = self.get(key, list, default)
        if names is not default and not all(type(name) in (str, int) for name in names):
            raise ModelError(f"{self.path}{key}: expected a list of names")
        return names

    def section(self, key: str, default: Any = _NEEDED) -> "Section":
        return Section(self.get(key, dict, default), f"{self.path}{key}.")

    def sections(self, key: str) -> dict[str, "Section"]:
        """The named tables under a key, such as [sensors.gps] and [sensors.compass]."""
        outer = self.section(key)
        if not outer.entries:
            raise ModelError(f"{self.path}{key}: is empty")
        return {name: outer.section(name) for name in outer.entries}
