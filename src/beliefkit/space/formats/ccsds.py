"""The spellings of a CCSDS message, keyword = value text (KVN), XML and JSON, as one list of fields."""

import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from beliefkit.errors import FormatError, warn
from beliefkit.io.xml import XmlParser
from beliefkit.space.earth.times import parse_time

Item = TypeVar("Item")
Result = TypeVar("Result")

_KEYWORD = re.compile(r"(\w+)\s*(?:=(.*))?")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_MESSAGE = re.compile(r"(?:CCSDS_)?(O[PMEC]M|A[PEC]M|[TCR]DM)(?:_VERS)?")
_DATA_LINE = re.compile(r"[-+.\d\N{MINUS SIGN}]")
_MOST_WARNINGS, _MOST_IN_ERROR = 20, 3


class Field(NamedTuple):
    """A keyword in upper case, its value as text, its unit if one is given, and where it stands."""

    key: str
    text: str
    unit: str
    path: str
    line: int
    counting: str = "line"

    @property
    def place(self) -> str:
        return f"{self.path}, {self.counting} {self.line}"

    @property
    def source(self) -> str:
        """The place without the file's folder."""
        return f"{os.path.basename(self.path)}, {self.counting} {self.line}"

    @property
    def label(self) -> str:
        """The value as free text, in which brackets hold no unit."""
        return f"{self.text} [{self.unit}]" if self.unit else self.text

    def error(self, cause: str) -> FormatError:
        return FormatError(f"{self.place}: {self.key[:60]} {cause}")

    def choice(self, allowed: Collection[str]) -> str:
        """The value in upper case, which must be one of `allowed`."""
        if (text := self.text.upper().removesuffix(".0")) not in allowed:
            raise self.error(f"is {text[:20]}; only {' or '.join(allowed)} is supported")
        return text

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


def folded(name: str) -> str:
    """The same for names that the standards count as one: case aside, and with an underscore as a blank."""
    return " ".join(name.replace("_", " ").upper().split())


def holds(text: str, kind: str) -> bool:
    """Whether a text has a message of a `kind` such as "CDM", in KVN or XML."""
    return bool(re.search(rf"CCSDS_{kind}_VERS[ \t]*=|<(\w+:)?{kind}[\s>]", text, re.IGNORECASE))


def parse_messages(text: str, path: str, kind: str) -> list[list[Field]]:
    """The fields of each message of a `kind` such as "CDM", in order. Other kinds in a combined file are left out.

    XML's enclosing elements give empty fields, and a KVN line of bare numbers gives a field with no keyword.
    """
    is_xml = text.lstrip().startswith("<")
    messages: list[tuple[str, list[Field]]] = []
    fields: list[Field] = []
    for field in _xml_fields(text, path) if is_xml else _kvn_fields(text, path, holds(text, "OEM")):
        if start := _MESSAGE.fullmatch(field.key):
            fields = [] if messages or is_xml else fields
            messages.append((start[1], fields))
        fields.append(field)
    if found := [fields for each, fields in messages if each == kind]:
        return found
    raise FormatError(f"{path}: is not a CCSDS {kind}: it has no CCSDS_{kind}_VERS line or <{kind.lower()}> element")


def is_json(text: str) -> bool:
    return bool(re.match(r"\s*(\[\s*[{\]]|\{)", text))


def json_records(text: str, path: str) -> list[list[Field]]:
    """The fields of one JSON object, or of each in a list. As in XML, what encloses others gives an empty field."""
    try:
        records = json.loads(text)
        return [
            list(_json_fields(Field("the record", "", "", path, number, "record"), record))
            for number, record in enumerate(records if isinstance(records, list) else [records], 1)
        ]
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path}: is not valid JSON: {error}") from None


def _json_fields(field: Field, value: Any) -> Iterator[Field]:
    """A unit stands beside its value as KEY_UNIT, as at Space-Track, or with it as {"value": ..., "units": ...}."""
    if isinstance(value, list):
        for item in value:
            yield from _json_fields(field, item)
    elif isinstance(value, dict):
        items = {key.upper(): item for key, item in value.items() if item is not None}
        if "VALUE" in items and field.key != "the record":
            yield from _json_fields(field._replace(unit=str(items.get("UNITS", items.get("UNIT", "")))), items["VALUE"])
            return
        yield field
        for key, item in items.items():
            yield from _json_fields(Field(key, "", str(items.get(f"{key}_UNIT", "")), *field[3:]), item)
    else:
        yield Field(field.key, str(value).strip(), *field[2:])


def _kvn_fields(text: str, path: str, has_data_lines: bool) -> list[Field]:
    fields = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line[:7].upper() == "COMMENT":
            fields.append(Field("COMMENT", line[7:].strip(" \t="), "", path, number))
        elif has_data_lines and _DATA_LINE.match(line):
            fields.append(Field("", line, "", path, number))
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
        may_repeat = not field.text or field.key.startswith(("COMMENT", "USER_DEFINED", "MAN_"))
        if not may_repeat and found.setdefault(field.key, field).text != field.text:
            raise field.error(f"was already given on line {found[field.key].line}. Put one message in a file")
    return found


def required(entries: dict[str, Field], key: str, start: Field) -> Field:
    """The field called `key`, in the block that begins at `start`."""
    if key not in entries:
        raise start.error(f"has no {key}")
    return entries[key]


def each_usable(convert: Callable[[Item], Result], items: Iterable[Item], *fatal: type[FormatError]) -> list[Result]:
    """`convert` of each item. Those that it refuses are named in a warning.

    They are named in an error instead if that leaves none, or if one raises a `fatal` kind of error.
    """
    results, problems = [], []
    for item in items:
        try:
            results.append(convert(item))
        except FormatError as error:
            problems.append(str(error))
            if isinstance(error, fatal):
                results.clear()
                break
    named = list(dict.fromkeys(problems))
    if len(named) > (most := _MOST_WARNINGS if results else _MOST_IN_ERROR):
        named[most:] = [f"and {len(named) - most:,} more"]
    if problems and not results:
        raise FormatError("; ".join(named))
    for problem in named:
        warn(f"skipped: {problem}", UserWarning)
    return results
