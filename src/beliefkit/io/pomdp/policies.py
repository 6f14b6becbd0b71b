"""Policy files: pomdp-solve's `.alpha` layout, and SARSOP's XML."""

import os
import reprlib
from pathlib import Path

import numpy as np

from beliefkit.errors import FormatError, ModelError
from beliefkit.files import replacing
from beliefkit.io.pomdp.statements import MOST_MEGABYTES
from beliefkit.io.text import read_text
from beliefkit.io.xml import XmlParser
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.discrete.policy import Policy

MOST_NUMBERS = 1 << 27
_XML_SUFFIXES = (".policy", ".policyx", ".xml", ".out")


def is_xml_name(path: str | os.PathLike[str]) -> bool:
    """Whether a policy of this name is written as XML. A name that fits neither format is an error."""
    suffix = Path(path).suffix.lower()
    if suffix != ".alpha" and suffix not in _XML_SUFFIXES:
        raise ModelError(f"{path}: end the name in .alpha for pomdp-solve's format, or in .policy for SARSOP's")
    return suffix != ".alpha"


def write_policy(policy: Policy, path: str | os.PathLike[str]) -> None:
    """Write in full precision: pomdp-solve's layout to a name ending in `.alpha`, and SARSOP's to `.policy`."""
    if not isinstance(policy, Policy):
        raise ModelError(f"policy: expected a Policy, not a {type(policy).__name__}")
    head, entry, tail = "", "{}\n{}\n\n", ""
    if is_xml_name(path):
        count, length = policy.vectors.shape
        head = (
            '<?xml version="1.0" encoding="ISO-8859-1"?>\n<Policy version="0.1" type="value">\n'
            f'<AlphaVector vectorLength="{length}" numObsValue="1" numVectors="{count}">\n'
        )
        entry, tail = '<Vector action="{}" obsValue="0">{} </Vector>\n', "</AlphaVector>\n</Policy>\n"
    with replacing(path) as stream:
        stream.write(head)
        for action, vector in zip(policy.vector_actions, policy.vectors, strict=True):
            stream.write(entry.format(action, " ".join(map(repr, vector.tolist()))))
        stream.write(tail)


def read_policy(path: str | os.PathLike[str], model: DiscreteModel) -> Policy:
    """The policy for `model` in a file of either format."""
    if not isinstance(model, DiscreteModel):
        raise ModelError(f"model: a policy needs a DiscreteModel, not a {type(model).__name__}")
    reader, text = _Reader(path, model), read_text(path, MOST_MEGABYTES)
    if text.lstrip().startswith("<"):
        reader.read_xml(text)
    else:
        reader.read_alpha(text)
    if not reader.vectors:
        raise reader.error("the file holds no vectors")
    return Policy(model, reader.vectors, reader.actions)


class _Reader:
    def __init__(self, path: str | os.PathLike[str], model: DiscreteModel) -> None:
        self.path, self.line, self.size, self.choices = path, 1, len(model.states), len(model.transitions)
        self.vectors: list[np.ndarray] = []
        self.actions: list[int] = []

    def error(self, message: str) -> FormatError:
        return FormatError(f"{self.path}, line {self.line}: {message}")

    def index(self, what: str, word: str, size: int) -> int:
        if not (word.isdecimal() and len(word) < 19 and int(word) < size):
            raise self.error(f"expected {what}, from 0 to {size - 1} in this model, not {reprlib.repr(word)}")
        return int(word)

    def numbers(self, words: list[str], count: int) -> np.ndarray:
        try:
            values = np.array(list(map(float, words)))
        except ValueError as error:
            raise self.error(f"expected numbers: {str(error)[:80]}") from None
        if len(values) != count:
            raise self.error(f"expected {count} numbers for this model, found {len(values)}")
        if not np.isfinite(values).all():
            raise self.error("the vector holds NaN or infinity")
        return values

    def begin(self, action: str) -> None:
        self.actions.append(self.index("an action", action.strip(), self.choices))
        if len(self.actions) * self.size > MOST_NUMBERS:
            raise self.error(f"the policy is over the limit of {MOST_NUMBERS:,} numbers")

    def read_alpha(self, text: str) -> None:
        for number, line in enumerate(text.split("\n"), 1):
            if not (line := line.partition("#")[0].strip()):
                continue
            self.line = number
            if len(self.actions) == len(self.vectors):
                self.begin(line)
            else:
                self.vectors.append(self.numbers(line.split(), self.size))
        if len(self.actions) > len(self.vectors):
            raise self.error("this action has no vector after it")

    def read_xml(self, text: str) -> None:
        inside = [""]  # The elements that are open.
        declared: list[tuple[int, str]] = []  # The line and the value of each numVectors.

        def start(tag: str, attributes: dict[str, str]) -> None:
            self.line = parser.line
            if inside[-1] in ("Vector", "Entry") or (tag == "Entry") != (inside[-1] == "SparseVector"):
                raise self.error(f"<{tag[:40]}> does not belong here")
            inside.append(tag)
            parser.keep_text(True)
            if attributes.get("numObsValue", "1") != "1" or attributes.get("obsValue", "0") != "0":
                raise self.error("policies with fully observed state variables are not supported")
            if attributes.get("vectorLength", str(self.size)) != str(self.size):
                raise self.error(f"vectorLength is not the model's number of states, {self.size}")
            if "numVectors" in attributes:
                declared.append((self.line, attributes["numVectors"]))
            if tag in ("Vector", "SparseVector"):
                self.begin(attributes.get("action", ""))
                self.vectors.append(np.zeros(self.size))

        def end(tag: str) -> None:
            words = parser.keep_text(True).split()
            if inside.pop() == "Vector":
                self.vectors[-1] = self.numbers(words, self.size)
            elif tag == "Entry":
                value = self.numbers(words, 2)[1]
                self.vectors[-1][self.index("a state", words[0], self.size)] = value

        parser = XmlParser(self.path, "a policy file", start, end)
        parser.parse(text)
        for line, count in declared:
            if count != str(len(self.vectors)):
                self.line = line
                raise self.error(f"numVectors is {reprlib.repr(count)}, but the file holds {len(self.vectors)}")
