"""XML that is read as it arrives, with errors that name the line."""

import os
from collections.abc import Callable
from typing import NoReturn
from xml.parsers import expat

from beliefkit.errors import FormatError


class XmlParser:
    """Calls `start(tag, attributes)` and `end(tag)`. `kind` names the document in messages, as in "a policy file".

    Entities can expand without bound, so they are refused, and unless `doctype` is true so is any DOCTYPE.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        kind: str,
        start: Callable[[str, dict[str, str]], None],
        end: Callable[[str], None],
        doctype: bool = False,
    ) -> None:
        self._source, self._skipped_lines = source, 0
        self._chunks: list[str] = []
        self._expat = parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.EntityDeclHandler = lambda *_: self.fail(f"{kind} declares no entities, so these are not expanded")
        if not doctype:
            parser.StartDoctypeDeclHandler = lambda *_: self.fail(f"{kind} has no DOCTYPE")

    @property
    def line(self) -> int:
        return self._expat.CurrentLineNumber + self._skipped_lines

    def fail(self, message: str) -> NoReturn:
        raise FormatError(f"{self._source}, line {self.line}: {message}") from None

    def keep_text(self, wanted: bool) -> str:
        """Say whether to keep the text from here on, and get what was kept since the last call."""
        self._expat.CharacterDataHandler = self._chunks.append if wanted else None
        text = "".join(self._chunks)
        self._chunks.clear()
        return text

    def feed(self, data: bytes | str, last: bool) -> None:
        try:
            self._expat.Parse(data, last)
        except expat.ExpatError as error:
            self.fail(
                f"this is not well-formed XML: {expat.ErrorString(error.code) if data else 'the file ends early'}"
            )

    def parse(self, text: str) -> None:
        """Read a whole document, which may have blank lines before it."""
        self._skipped_lines = text.count("\n", 0, text.index("<"))
        self.feed(text.lstrip(), last=True)
