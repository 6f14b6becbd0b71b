"""The two spellings of a CCSDS message, keyword = value text (KVN) and XML, as one list of fields."""

import math
import re
from typing import NamedTuple

import numpy as np

from beliefkit.errors import FormatError
from beliefkit.io.xml import XmlParser
from beliefkit.space.earth.times import parse_time

_KEYWORD = re.compile(r"(\w+)\s*(?:=(.*))?")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


class Field(NamedTuple):
    """A keyword in upper case, its value as text, its unit if one is given, and where it stands."""

    key: str
    text: str
    unit: str
    path: str
    line: int
    counting: str = "line"

    def error(self, cause: str) -> FormatError:
        return FormatError(f"{self.path}, {self.counting} {self.line}: {self.key[:60]} {cause}")

    def number(self, unit: str = "") -> float:
        """The value, which must be finite and, if it names a unit, in `unit`."""
        text = self.text.replace("\N{MINUS SIGN}", "-")  # The standard's own examples are typeset with it.
        if not _NUMBER.fullmatch(text) or not math.isfinite(float(text)):
            raise self.error(f"is {self.text[:40]!r}, not a number")
        if unit and self.unit and self.unit.lower().replace("^", "**") != unit:
            raise self.error(f"is in [{self.unit[:20]}], but the standard requires [{unit}]")
        return float(text)

    def time(self) -> np.datetime64:
        try:
            return parse_time(self.text)
        except ValueError as error:
            raise self.error(str(error)) from None


def split_unit(text: str) -> tuple[str, str]:
    """A value, and the unit in brackets that may end it."""
    value, bracket, unit = text.strip().rpartition("[")
    ends_it = bracket and "]" not in unit[:-1]
    return (value.strip(), unit.strip("] ")) if ends_it else (text.strip(), "")


def parse_fields(text: str, path: str, kind: str) -> list[Field]:
    """The fields of a message of a `kind` such as "CDM", in order. XML's enclosing elements give empty fields."""
    fields = _xml_fields(text, path) if text.lstrip().startswith("<") else _kvn_fields(text, path)
    if not any(field.key in (kind, f"CCSDS_{kind}_VERS") for field in fields):
        raise FormatError(
            f"{path}: is not a CCSDS {kind}: it has no CCSDS_{kind}_VERS line or <{kind.lower()}> element"
        )
    return fields


def _kvn_fields(text: str, path: str) -> list[Field]:
    fields = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line[:7].upper() == "COMMENT":
            fields.append(Field("COMMENT", line[7:].strip(" \t="), "", path, number))
        elif match := _KEYWORD.fullmatch(line):
            fields.append(Field(match[1].upper(), *split_unit(match[2] or ""), path, number))
        elif line:
            raise FormatError(f"{path}, line {number}: expected KEYWORD = value, not {line[:40]!r}")
    return fields


def _xml_fields(text: str, path: str) -> list[Field]:
    fields: list[Field] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        fields.append(Field(tag.rpartition(":")[2].upper(), "", attributes.get("units", ""), path, parser.line))
        parser.keep_text(True)

    def end(tag: str) -> None:
        if value := parser.keep_text(True).strip():
            if fields[-1].key != tag.rpartition(":")[2].upper():
                raise fields[-1].error("is followed by text that belongs to no field")
            fields[-1] = fields[-1]._replace(text=value)

    parser = XmlParser(path, "a CCSDS message", start, end)
    parser.parse(text)
    return fields


def by_key(fields: list[Field]) -> dict[str, Field]:
    """The fields that have a value, comments aside. A keyword given twice is refused."""
    found: dict[str, Field] = {}
    for field in fields:
        may_repeat = not field.text or field.key in ("COMMENT", "USER_DEFINED")
        if not may_repeat and found.setdefault(field.key, field).text != field.text:
            raise field.error(f"was already given on line {found[field.key].line}. Put one message in a file")
    return found
