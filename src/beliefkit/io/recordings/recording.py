"""What every recording offers, and the picking of fields out of decoded messages."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from beliefkit.progress import progress

RECEIVED = "(received)"  # The column of the times at which the recorder had each message, in nanoseconds.
_BLOCK_ROWS = 1 << 15
_DEEPEST_LISTED = 12
_SINGLE = (float, int, str, np.generic)


class Topic(NamedTuple):
    """The name of its messages' type, and how many of them the recording says that it holds."""

    kind: str
    size: int


class Recording:
    """An open file. A subclass sets `topics`, and gives `messages` or else `read` and `fields`."""

    form: str
    topics: dict[str, Topic]

    def __init__(self, path: str) -> None:
        self.path = path

    def open(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass

    def messages(self, topics: Sequence[str]) -> Iterator[tuple[str, int, Any]]:
        """The topic, the time of receipt in nanoseconds and the content of each. No other topic is decoded."""
        raise NotImplementedError

    def fields(self, topic: str) -> list[str]:
        """The fields of a topic's first message, to list in an error."""
        return [path.lstrip(".") for path in _paths(next(self.messages([topic]))[2], "", 0)]

    def read(self, fields: Mapping[str, Sequence[str]]) -> dict[str, pl.DataFrame]:
        """For each topic, `RECEIVED` and these fields, in the file's order. A field that is not there is null."""
        steps = {topic: [_steps(path) for path in paths] for topic, paths in fields.items()}
        rows: dict[str, list[list[Any]]] = {topic: [] for topic in fields}
        blocks: dict[str, list[pl.DataFrame]] = {topic: [] for topic in fields}

        def flush(topic: str) -> None:
            columns = zip([RECEIVED, *fields[topic]], zip(*rows[topic], strict=True), strict=False)
            blocks[topic].append(pl.DataFrame([pl.Series(name, cells, strict=False) for name, cells in columns]))
            rows[topic].clear()

        with progress("Reading", sum(self.topics[topic].size for topic in fields)) as report:
            for count, (topic, received, message) in enumerate(self.messages(list(fields))):
                if len(rows[topic]) == _BLOCK_ROWS:
                    flush(topic)
                    report(count)
                rows[topic].append([received, *[_follow(message, path) for path in steps[topic]]])
        for topic in fields:
            flush(topic)
        return {topic: pl.concat(frames, how="vertical_relaxed") for topic, frames in blocks.items()}


def _steps(path: str) -> list[str | int]:
    """The attributes and indices in a path such as `poses[0].position.x`."""
    return [int(index) if index else name for index, name in re.findall(r"\[(\d+)\]|([^.\[]+)", path)]


def _follow(value: Any, steps: Sequence[str | int]) -> Any:
    """The number or text at the end of a path, if there is one."""
    try:
        for step in steps:
            value = value[step] if type(step) is int or type(value) is dict else getattr(value, step)  # type: ignore[arg-type]
    except (AttributeError, LookupError, TypeError):
        return None
    return value.item() if isinstance(value, np.generic) else value if isinstance(value, _SINGLE) else None


def _paths(value: Any, path: str, depth: int) -> Iterator[str]:
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.name[0] != "_"}
    elif hasattr(value, "DESCRIPTOR"):
        value = {field.name: getattr(value, field.name) for field in value.DESCRIPTOR.fields}
    if isinstance(value, _SINGLE) or not hasattr(value, "__len__") or depth == _DEEPEST_LISTED:
        yield path
    elif isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _paths(inner, f"{path}.{name}", depth + 1)
    elif len(value) and not isinstance(value[0], _SINGLE):
        yield from _paths(value[0], f"{path}[0]", depth + 1)
    else:
        yield f"{path}[0..{len(value) - 1}]" if len(value) else f"{path}[]"
