"""The statements of a `.pomdp` file, and errors that name their line."""

import math
import os
import re
import reprlib
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from beliefkit.errors import FormatError

MOST_MEGABYTES = 256

# A statement begins with a word that has a colon after it and none before it, so a name may be any word.
_HEAD = re.compile(r"(?<!\S)(?:start\s++(?=(?:in|ex)clude\s*+:))?[^\s:]++(?:\s*+:\s*+[^\s:]*+)++", re.IGNORECASE)
_WORD = re.compile(r"[^\s:]+")


def number(word: str, probability: bool) -> float:
    """The value of `word`, or a ValueError that says why it has none."""
    try:
        value = float(word)
    except ValueError:
        value = math.nan
    if not math.isfinite(value) or "_" in word:
        hint = ". Write decimals with a point, and separate numbers by spaces" if "," in word else ""
        raise ValueError(f"expected a number, not {reprlib.repr(word)}{hint}")
    if probability and not 0 <= value <= 1.001:
        raise ValueError(f"{word} is not a probability")
    return value


class Statement(NamedTuple):
    """`keyword: field : field ... body`. `place` and `body_place` are offsets into the text."""

    keyword: str
    fields: list[str]
    body: list[str]
    place: int
    body_place: int


class Source:
    """A file's text without its comments."""

    def __init__(self, path: str | os.PathLike[str], text: str) -> None:
        self.path, self.text = path, re.sub("#.*", "", text)
        self.end = len(self.text.rstrip())

    def error(self, place: int, message: str, word: int = 0) -> FormatError:
        """An error at the `word`th word from the offset `place` on."""
        found = next(islice(_WORD.finditer(self.text, place), word, None), None)
        line = self.text.count("\n", 0, found.start() if found else self.end) + 1
        return FormatError(f"{self.path}, line {line}: {message}")

    def statements(self) -> Iterator[Statement]:
        heads = _HEAD.finditer(self.text)
        head = next(heads, None)
        if stray := self.text[: head.start() if head else None].split(maxsplit=1):
            raise self.error(0, f"expected a statement such as 'states:', not {reprlib.repr(stray[0])}")
        while head:
            after = next(heads, None)
            keyword, *fields = map(str.strip, head[0].split(":"))
            body = self.text[head.end() : after.start() if after else None].split()
            yield Statement(keyword, fields, body, head.start(), head.end())
            head = after

    def number(self, word: str, place: int, position: int, probability: bool) -> float:
        """The value of `word`, which is at `position` among the words from `place` on."""
        try:
            return number(word, probability)
        except ValueError as error:
            raise self.error(place, str(error), position) from None

    def numbers(self, words: list[str], count: int, place: int, probability: bool) -> np.ndarray:
        """The values of `words`, which start at `place` and must number `count`."""
        values = [self.number(word, place, at, probability) for at, word in enumerate(words)]
        if len(values) != count:
            message = f"expected {count} {'number' if count == 1 else 'numbers'}, found {len(values)}"
            if not values:
                raise self.error(max(0, place - 1), message)
            raise self.error(place, message, min(count, len(values) - 1))
        return np.array(values)
