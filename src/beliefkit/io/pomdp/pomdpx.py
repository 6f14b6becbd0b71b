"""Reading POMDPX, the XML format of factored POMDPs (version 1.0, from the APPL toolkit)."""

import math
import os
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import NoReturn

import numpy as np

from beliefkit.errors import FormatError, warn
from beliefkit.io.pomdp.entries import ANY, Entries
from beliefkit.io.pomdp.network import Conditional, Variable, flat_table, outcomes
from beliefkit.io.pomdp.statements import number
from beliefkit.io.pomdp.tables import MOST_ENTRIES, MOST_NAMES, MOST_ROWS, by_action
from beliefkit.io.xml import XmlParser
from beliefkit.models.discrete.model import DiscreteModel

_MOST_AXES = 60  # `Entries` gives each a bit.
_SECTIONS = {  # The role of the variables that each defines, and the roles of their parents.
    "InitialStateBelief": ("state", ["state"]),
    "StateTransitionFunction": ("next", ["action", "state", "next"]),
    "ObsFunction": ("observation", ["action", "next", "observation"]),
}
_DECLARED_BY = {"action": "ActionVar", "state": "vnamePrev", "next": "vnameCurr", "observation": "ObsVar"}
_CHILDREN = {
    "": ["pomdpx"],
    "pomdpx": ["Description", "Discount", "Variable", *_SECTIONS, "RewardFunction"],
    "Variable": ["StateVar", "ObsVar", "ActionVar", "RewardVar"],
    **{tag: ["ValueEnum", "NumValues"] for tag in ("StateVar", "ObsVar", "ActionVar")},
    **{tag: ["CondProb"] for tag in _SECTIONS},
    "RewardFunction": ["Func"],
    **{tag: ["Var", "Parent", "Parameter"] for tag in ("CondProb", "Func")},
    "Parameter": ["Entry"],
    "Entry": ["Instance", "ProbTable", "ValueTable"],
}


@dataclass(slots=True)
class _Element:
    tag: str
    attributes: dict[str, str]
    line: int
    text: str = ""
    children: list["_Element"] = field(default_factory=list)

    def all(self, *tags: str) -> list["_Element"]:
        return [child for child in self.children if child.tag in tags]


def _parse(path: str | os.PathLike[str], text: str) -> _Element:
    inside = [_Element("", {}, 1)]

    def start(tag: str, attributes: dict[str, str]) -> None:
        parent = inside[-1]
        if tag == "DAG" or attributes.get("type", "").strip() == "DD":
            parser.fail('decision diagrams (type="DD") are not supported. Write the parameter as a table, type="TBL"')
        if tag not in _CHILDREN.get(parent.tag, ()):
            where = f"in <{parent.tag}>" if parent.tag else "as the root, which must be <pomdpx>"
            parser.fail(f"<{tag[:40]}> is not supported {where}")
        inside.append(_Element(tag, attributes, parser.line))
        parent.children.append(inside[-1])
        parser.keep_text(tag not in _CHILDREN)

    def end(_: str) -> None:
        inside.pop().text = parser.keep_text(False)

    parser = XmlParser(path, "a POMDPX file", start, end)
    parser.parse(text)
    return inside[0].children[0]


def _names(variables: Sequence[Variable]) -> list[str]:
    return list(map("/".join, product(*(variable.values for variable in variables))))


class PomdpxReader:
    def __init__(self, path: str | os.PathLike[str], text: str) -> None:
        self.path, self.root = path, _parse(path, text)
        self.variables: dict[str, Variable] = {}
        declarations = self.one(self.root, "Variable")
        states = declarations.all("StateVar")
        self.roles = {
            "state": self.declare(states, "state", "vnamePrev", "states"),
            "next": self.declare(states, "next", "vnameCurr", "states"),
            "action": self.declare(declarations.all("ActionVar"), "action", "vname", "actions"),
            "observation": self.declare(declarations.all("ObsVar"), "observation", "vname", "observations"),
        }
        self.seen = [place for place, state in enumerate(states) if self.is_seen(state)]
        self.observed = self.roles["observation"] + [self.roles["next"][place] for place in self.seen]
        if not (states and self.roles["action"] and self.observed):
            self.fail(declarations.line, "expected a StateVar, an ActionVar, and an ObsVar unless a state is fullyObs")
        self.actions, self.states, observations = (
            math.prod(len(variable.values) for variable in variables)
            for variables in (self.roles["action"], self.roles["state"], self.observed)
        )
        if self.actions * self.states > MOST_ROWS:
            self.fail(declarations.line, f"states times actions is over the limit of {MOST_ROWS:,}")
        self.check_count(declarations, "observations", observations)

    def fail(self, line: int, message: str) -> NoReturn:
        raise FormatError(f"{self.path}, line {line}: {message}") from None

    def one(self, parent: _Element, *tags: str) -> _Element:
        if len(found := parent.all(*tags)) != 1:
            self.fail(parent.line, f"<{parent.tag}> needs one <{'> or <'.join(tags)}>, and has {len(found)}")
        return found[0]

    def numbers(self, element: _Element, count: int, probability: bool) -> list[float]:
        try:
            values = [number(word, probability) for word in element.text.split()]
        except ValueError as error:
            self.fail(element.line, f"<{element.tag}>: {error}")
        if len(values) != count:
            self.fail(element.line, f"<{element.tag}>: has {len(values):,} numbers, and needs {count:,}")
        return values

    def check_count(self, element: _Element, kind: str, count: int) -> None:
        if count > MOST_NAMES[kind]:
            self.fail(element.line, f"the variables multiply to over the limit of {MOST_NAMES[kind]:,} {kind}")

    def is_seen(self, state: _Element) -> bool:
        word = state.attributes.get("fullyObs", "false").strip().lower()
        if word not in ("true", "1", "false", "0"):
            self.fail(state.line, f"fullyObs must be true or false, not {reprlib.repr(word)}")
        return word in ("true", "1")

    def declare(self, elements: list[_Element], role: str, attribute: str, kind: str) -> list[Variable]:
        variables: list[Variable] = []
        stride = 1
        for element in reversed(elements):
            name, listing = element.attributes.get(attribute, "").strip(), self.one(element, "ValueEnum", "NumValues")
            if not name or name in self.variables:
                self.fail(element.line, f"<{element.tag}> needs a {attribute} that no other variable has")
            words = listing.text.split()
            count = len(words) if listing.tag == "ValueEnum" else self.numbers(listing, 1, False)[0]
            self.check_count(element, kind, stride * int(count))
            if listing.tag == "NumValues":
                words = [f"{kind[0]}{index}" for index in range(int(count))]
            values = {word: index for index, word in enumerate(words) if word not in ("*", "-")}
            if "\ufffd" in listing.text:
                self.fail(listing.line, "these names are not UTF-8 text. Save the file as UTF-8")
            if not 0 < len(values) == count:
                self.fail(listing.line, f"{name} needs one or more values, all different, and none named * or -")
            self.variables[name] = Variable(name, role, values, stride)
            variables.insert(0, self.variables[name])
            stride *= len(values)
        return variables

    def named(self, element: _Element, roles: list[str]) -> list[Variable]:
        names = [] if element.text.split() == ["null"] else element.text.split()
        for name in names:
            if name not in self.variables or self.variables[name].role not in roles:
                allowed = " or ".join(_DECLARED_BY[role] for role in roles)
                self.fail(element.line, f"<{element.tag}>: {reprlib.repr(name)} is not declared as {allowed}")
        return [self.variables[name] for name in names]

    def table(self, function: _Element, parents: list[Variable], children: list[Variable]) -> Entries:
        axes = parents + children
        if len(set(axes)) < len(axes) or len(axes) > _MOST_AXES:
            self.fail(function.line, f"<Var> and <Parent> may name each variable once, and {_MOST_AXES} in all")
        table = Entries([len(variable.values) for variable in axes])
        width = math.prod(table.shape[len(parents) :])
        for entry in self.one(function, "Parameter").children:
            instance, body = self.one(entry, "Instance"), self.one(entry, "ProbTable", "ValueTable")
            words = instance.text.split()
            if len(words) != len(axes):
                self.fail(instance.line, f"<Instance> needs a value for each of: {' '.join(v.name for v in axes)}")
            cell = [variable.values.get(word, ANY) for variable, word in zip(axes, words, strict=True)]
            for variable, word in zip(axes, words, strict=True):
                if word not in variable.values and word not in ("*", "-"):
                    self.fail(instance.line, f"{reprlib.repr(word)} is not a value of {variable.name}")
            listed = [axis for axis, word in enumerate(words) if word == "-"]
            shape = [table.shape[axis] for axis in listed]
            keyword = body.text.strip().lower() if children else ""
            if keyword == "uniform":
                table.add(cell, 1 / width, entry.line)
            elif keyword == "identity":
                if not listed or math.prod(shape) != width**2:
                    self.fail(body.line, "identity needs a - for the variable, and for a parent of the same size")
                table.add_block(cell, listed, np.unravel_index(np.arange(width) * (width + 1), shape), 1.0, entry.line)
            elif listed:
                values = np.reshape(self.numbers(body, math.prod(shape), bool(children)), shape)
                table.add_block(cell, listed, values.nonzero(), values[values != 0], entry.line)
            else:
                table.add(cell, self.numbers(body, 1, bool(children))[0], entry.line)
            if len(table) > MOST_ENTRIES:
                self.fail(entry.line, f"this table is over the limit of {MOST_ENTRIES:,} nonzero entries")
        return table

    def conditionals(self, tag: str) -> list[Conditional]:
        """A section's tables, each after those of its parents."""
        role, parent_roles = _SECTIONS[tag]
        if not self.roles[role]:
            return []
        section = self.one(self.root, tag)
        defined: dict[Variable, Conditional] = {}
        for function in section.children:
            children = self.named(self.one(function, "Var"), [role])
            parents = self.named(self.one(function, "Parent"), parent_roles)
            if not children or defined.keys() & children:
                self.fail(function.line, "<Var> must name a variable that has no other <CondProb>")
            table = self.table(function, parents, children)
            defined |= dict.fromkeys(children, Conditional(parents, children, table, function.line, self.fail))
        if lacking := [variable.name for variable in self.roles[role] if variable not in defined]:
            self.fail(section.line, f"<{tag}> has no <CondProb> for {lacking[0]}")
        graph = {one: [defined[parent] for parent in one.parents if parent in defined] for one in defined.values()}
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            self.fail(section.line, f"{error.args[1][0].children[0].name} depends on itself through its parents")

    def rewards(self, moves: list[Conditional], readings: list[Conditional]) -> np.ndarray:
        """The sum of the reward functions' expectations, of shape (actions, states)."""
        section, total = self.one(self.root, "RewardFunction"), np.zeros(self.actions * self.states)
        for function in section.children:
            parents = self.named(self.one(function, "Parent"), list(self.roles))
            table, roles = self.table(function, parents, []), {parent.role for parent in parents}
            chain = moves + readings if "observation" in roles else moves if "next" in roles else []
            parts = []
            for cases in outcomes(chain, "state", self.actions, self.states):
                values, _ = table.at([parent.of(cases) for parent in parents] or [cases["row"]])
                parts.append(np.bincount(cases["row"], cases["weight"] * values))
            with np.errstate(over="ignore", invalid="ignore"):
                total += np.concatenate(parts)
        if not np.isfinite(total).all():
            self.fail(section.line, "the rewards are too large for a float")
        return total.reshape(self.actions, self.states)

    def start(self) -> np.ndarray:
        """The belief before anything is seen. A flat model has no observation before its first action."""
        start = np.full(self.states, 1 / self.states)
        if self.root.all("InitialStateBelief"):
            cases = outcomes(self.conditionals("InitialStateBelief"), "next", 1, 1)
            start = flat_table(cases, self.roles["state"]).toarray()[0]
        seen = [self.roles["state"][place] for place in self.seen]
        if unknown := [variable.name for variable in seen if np.ptp(variable.of({"state": np.flatnonzero(start)}))]:
            warn(
                f"{self.path}: the start leaves the fully observed {', '.join(unknown)} uncertain. The model shows it "
                "only after the first action, so values at the start may be lower than for an agent that sees it at "
                "once. To plan from what the agent sees, give a start in which it is certain",
                UserWarning,
            )
        return start

    def model(self) -> DiscreteModel:
        discount = rewards = None
        if self.root.all("Discount"):
            discount = self.numbers(element := self.one(self.root, "Discount"), 1, False)[0]
            if not 0 <= discount <= 1:
                self.fail(element.line, f"the discount must be from 0 to 1, not {discount:g}")
        moves, readings = self.conditionals("StateTransitionFunction"), self.conditionals("ObsFunction")
        actions, shape = _names(self.roles["action"]), (self.actions, self.states)
        transitions = by_action(flat_table(outcomes(moves, "state", *shape), self.roles["next"]), actions)
        emissions = by_action(flat_table(outcomes(readings, "next", *shape), self.observed), actions)
        if self.root.all("RewardFunction"):
            rewards = dict(zip(actions, self.rewards(moves, readings), strict=True))
        states, observations = _names(self.roles["state"]), _names(self.observed)
        return DiscreteModel(transitions, emissions, states, actions, observations, rewards, discount, self.start())
