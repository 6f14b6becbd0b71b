"""The columns that a model asks of a recording, as a table for each topic, timed by one clock."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, product
from typing import NoReturn

import numpy as np
import polars as pl

from beliefkit.errors import FormatError
from beliefkit.io.recordings.definitions import UnknownType
from beliefkit.io.recordings.recording import Recording
from beliefkit.io.recordings.stamps import STAMP, message_times
from beliefkit.io.recordings.usual import USUAL, Usual
from beliefkit.io.tables.merging import Part
from beliefkit.io.tables.request import Request, check_rows, reading
from beliefkit.io.tables.table import TextTable, matching

_MOST_LISTED = 300


@dataclass
class _Plan:
    """What to take from a topic. `named` has the fields that the user named, which must be there."""

    columns: dict[str, pl.Expr] = field(default_factory=dict)
    named: list[str] = field(default_factory=list)
    has_fix: pl.Expr | None = None

    @property
    def fields(self) -> list[str]:
        formulas = [STAMP, *self.columns.values(), *([] if self.has_fix is None else [self.has_fix])]
        return list(dict.fromkeys(name for formula in formulas for name in formula.meta.root_names()))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(name[:200] for name in names[:_MOST_LISTED]) + (", ..." if len(names) > _MOST_LISTED else "")


class _Planner:
    """Finds the topic and the fields behind each column."""

    def __init__(self, recording: Recording, request: Request) -> None:
        self._recording, self._request = recording, request
        self._topics = sorted(name for name, topic in recording.topics.items() if topic.size)
        if not self._topics:
            raise FormatError(f"{recording.path}: there are no messages")
        self.plans: dict[str, _Plan] = {}

    def fail(self, cause: str) -> NoReturn:
        raise FormatError(f"{self._recording.path}: {cause}. The topics are {_listed(self._topics)}")

    def _split(self, name: str) -> tuple[str, str] | None:
        """The longest topic with which a name starts, and the rest. The first slash may be left out."""
        name = name.lstrip("/")
        for topic in sorted(self._topics, key=len, reverse=True):
            start, rest = name[: len(topic.lstrip("/"))], name[len(topic.lstrip("/")) :]
            if start == topic.lstrip("/") and rest[:1] in ("", ".", "/", ":"):
                return topic, rest[1:].replace("/", ".")
        return None

    def plan(self, alone: bool) -> None:
        """Unless the recording is `alone`, what it lacks may be in another file."""
        request, chosen, bare = self._request, [], []
        for name in request.topics:
            if (found := self._split(name)) and not found[1]:
                chosen.append(found[0])
            elif alone:
                self.fail(f"there is no topic called {name!r}")
        for names in request.needed:
            if (found := self._split(names[0])) and (found[1] or names[0].startswith("/")):
                self._add_named(names[0], *found)
            else:
                bare.append(names)
        if any(matching(list(usual.columns), names) for usual in USUAL for names in bare):
            self._add_usual([*bare, *request.optional], chosen)
        given, only = [column for plan in self.plans.values() for column in plan.columns], chosen or self._topics
        for name in (names[0] for names in bare if names[0] not in given):
            if len(only) == 1 and (alone or chosen) and not name.startswith("/"):
                self._add_named(name, only[0], name)
            elif alone:
                sensor = next((usual.sensor for usual in USUAL if name in usual.columns), None)
                cause = f"no topic is of a kind known to hold the {sensor}" if sensor else f"{name!r} is in no topic"
                self.fail(f"{cause}. Name each column as TOPIC.FIELD")
        if unused := [topic for topic in chosen if topic not in self.plans]:
            self.fail(f"no column would come from {unused[0]}. Name each column as TOPIC.FIELD")
        for name, topic in product(request.time, list(self.plans)):
            owner, path = self._split(name) or (topic if alone else None, name)
            if owner == topic and name not in ("time", "received"):
                self._add_named(name, topic, path)

    def _add_named(self, name: str, topic: str, path: str) -> None:
        plan = self.plans.setdefault(topic, _Plan())
        plan.named.append(path or "()")
        plan.columns[name] = pl.col(path or "()")

    def _add_usual(self, asked: Sequence[Sequence[str]], chosen: Sequence[str]) -> None:
        """Take a topic for each sensor whose columns are asked for. Sensors of one device share a namespace."""
        kinds = [usual for usual in USUAL if any(matching(list(usual.columns), names) for names in asked)]
        choices = [self._choices(list(group), chosen) for _, group in groupby(kinds, lambda usual: usual.sensor)]
        choices = [rivals for rivals in choices if rivals]

        def depth(picks: Sequence[tuple[str, Usual]]) -> int:
            return os.path.commonprefix([topic for topic, _ in picks]).count("/") if len(picks) > 1 else 0

        for (topic, usual), rivals in zip(max(product(*choices), key=depth), choices, strict=True):
            plan = self.plans.setdefault(topic, _Plan())
            plan.has_fix = usual.has_fix
            for names, (column, formula) in product(asked, usual.columns.items()):
                if matching([column], names):
                    plan.columns[names[0]] = formula
            if others := [name for name, _ in rivals if name != topic]:
                taken = f"the {usual.sensor} is taken from {topic}"
                warnings.warn(f"{self._recording.path}: {taken}. For {_listed(others)}, give --topic", stacklevel=1)

    def _choices(self, kinds: Sequence[Usual], chosen: Sequence[str]) -> list[tuple[str, Usual]]:
        """The topics of the best kind there is, by name; but those with far fewer messages than another come last."""
        topics = self._recording.topics
        found = [(topic, usual) for usual, topic in product(kinds, self._topics) if usual.takes(topics[topic].kind)]
        found = [(topic, usual) for topic, usual in found if self._has(topic, usual.proof)]
        unusual = any(not any(usual.takes(topics[topic].kind) for usual in USUAL) for topic in chosen)
        if unusual or any(topic in chosen for topic, _ in found):
            found = [(topic, usual) for topic, usual in found if topic in chosen]
        found = [(topic, usual) for topic, usual in found if usual is found[0][1]]
        most = max((topics[topic].size for topic, _ in found), default=0)
        return sorted(found, key=lambda choice: topics[choice[0]].size < most / 2)

    def _has(self, topic: str, path: str | None) -> bool:
        return path is None or any(name.startswith(path) for name in self._recording.fields(topic))


def read_topics(recording: Recording, request: Request, alone: bool) -> list[Part]:
    """The tables to merge. Their columns have the names by which they were asked for, and `time`."""
    path = recording.path
    with reading(path, recording.form):
        try:
            recording.open()
            planner = _Planner(recording, request)
            planner.plan(alone)
            if not (plans := planner.plans):
                planner.fail("none of the model's columns is here. Name each as TOPIC.FIELD")
            check_rows(path, sum(recording.topics[topic].size for topic in plans))
            frames = recording.read({topic: plan.fields for topic, plan in plans.items()})
        except UnknownType as error:
            advice = "Record it with ROS 2 Iron or later, or as MCAP"
            raise FormatError(f"{path}: the type {error} is not one of ROS's, and is not defined. {advice}") from None
        for topic, plan in plans.items():
            if (count := frames[topic].height) < (size := recording.topics[topic].size):
                raise ValueError(f"only {count:,} of the {size:,} messages of {topic} can be read")
            if absent := [name for name in plan.named if not frames[topic][name].count()]:
                fields = _listed(recording.fields(topic))
                raise FormatError(f"{path}: {topic} has no field called {absent[0]!r}. Its fields are {fields}")
        times = message_times(path, frames, "received" in request.time)
        tables = [_table(f"{path}, {topic}", frames[topic], times[topic], plan) for topic, plan in plans.items()]
    return [Part(topic, [table], path) for topic, table in zip(plans, tables, strict=True)]


def _table(source: str, frame: pl.DataFrame, times: np.ndarray, plan: _Plan) -> TextTable:
    """A topic's rows in order of time. ROS writes infinity for a reading that is out of range, so that is missing."""
    cells = frame.select(formula.alias(str(place)) for place, formula in enumerate(plan.columns.values()))
    floats = pl.selectors.float()
    cells = cells.with_columns(pl.when(floats.is_finite()).then(floats), time=pl.Series(times).cast(pl.Duration("ns")))
    cells, lines = cells.with_columns(received="time"), 1 + np.arange(cells.height)
    if plan.has_fix is not None:
        kept = frame.select(plan.has_fix.fill_null(False)).to_series()
        if not kept.any():
            raise FormatError(f"{source}: none of its {len(kept):,} messages has a fix")
        if not kept.all():
            warnings.warn(
                f"{source}: {(~kept).sum():,} of {len(kept):,} messages have no fix, and are left out", stacklevel=1
            )
        cells, lines = cells.filter(kept), lines[kept.to_numpy()]
    order = np.argsort(cells["time"].to_physical().to_numpy(), kind="stable")
    return TextTable(source, [*plan.columns, "time", "received"], cells[order], lines[order], unit="message")
