"""A model file applied to a log."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from beliefkit.beliefs.base import Belief
from beliefkit.errors import FormatError
from beliefkit.filters.base import Filter
from beliefkit.filters.run import Run
from beliefkit.io.logs.columns import RowReader
from beliefkit.io.logs.follow import Answer, Follower, state_size
from beliefkit.io.logs.log import Log, Steps
from beliefkit.io.logs.results import Column, FirstSteps, Results, state_columns
from beliefkit.io.logs.rows import ANSWERED, LogRows
from beliefkit.io.models.files import ModelFile
from beliefkit.io.models.setup import Setup
from beliefkit.io.storage import load

if TYPE_CHECKING:
    from beliefkit.learning.checking import Verdict


class Job:
    """Reads a log, once, for a model. `columns` and `settings` change the file's where they are not None."""

    diagnostics = True  # Whether the output has the modes and each step's diagnostics.

    def __init__(self, file: ModelFile, log: Any, columns: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        self.file, self.settings = file, settings
        self.setup = setup = self.make_setup()
        self.log = Log(log, self.make_reader(columns), setup.predict_first, setup.start_time)
        self.follower = Follower(setup.filter(**settings), setup.belief, self.log)

    def make_reader(self, columns: Mapping[str, Any]) -> RowReader:
        return RowReader(self.setup.model, self.setup.columns.changed(columns))

    def make_setup(self, **values: Any) -> Setup:
        """The file's setup, with some parameters changed."""
        return self.file.setup(**values)

    def build(self, **values: Any) -> tuple[Filter, Belief]:
        """The filter and the start belief, with some parameters changed."""
        setup = self.make_setup(**values)
        return setup.filter(**self.settings), setup.belief

    def blocks(self) -> Iterator[LogRows]:
        yield from self.log.blocks()
        self.log.warnings.warn()

    def all_steps(self) -> Steps:
        """The whole log, for `run` through `of_one` or for `run_many` through `of_many`."""
        rows = self.log.whole(self.blocks())
        return self.log.steps(rows.take(rows.by_track()))

    def answers(self, smooth: bool = False) -> Iterator[Answer]:
        if smooth:
            yield self.follower.answer(self.log.whole(self.blocks()), smooth=True)
            return
        for rows in self.blocks():
            yield from self.follower.follow(rows)

    def describe(self, run: Run, rows: LogRows, covariance: bool = False) -> Iterator[Column]:
        return state_columns(run, covariance)

    def results(self, covariance: bool = False, forecasts: bool = False) -> Results:
        describe = partial(self.describe, covariance=covariance)
        return Results(self.follower, describe, self.setup.modes, self.diagnostics, forecasts)

    def notes(self) -> list[str]:
        """Lines for the summary."""
        return []

    def check(self, first_steps: FirstSteps) -> "Verdict":
        """Whether the filter looks tuned on the log's first steps."""
        from beliefkit.learning.checking import check

        return check(
            first_steps.run, sensor=first_steps.keywords.get("sensor"), columns=self.log.reader.columns_by_sensor
        )

    def state(self) -> dict[str, Any]:
        """What `resume` reads back, once it is saved. Later rows do not change it."""
        return {"states": self._states(), "filter": type(self.follower.tracker).__name__, **self.follower.state()}

    def resume(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        state, own = load(path), self.state()
        if not isinstance(state, dict) or not state.keys() >= {"tracks", "beliefs", "generators", "memory", "clock"}:
            raise FormatError(f"{os.fspath(path)}: was not written by track --save")
        for key in ("states", "filter"):
            if state.get(key) != own[key]:
                raise FormatError(f"{os.fspath(path)}: was saved with the {key} {state.get(key)}, not {own[key]}")
        if state.get("unflushed") and self.log.reader.columns.window:
            # A row may yet come that belongs before those which were in the window, so they are filtered again.
            state = state["unflushed"]
            state["held"]["line"][:] = ANSWERED
        self.restore(state)
        return state

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go back to what `state` gave."""
        self.follower.resume(state)

    def _states(self) -> int | list[str]:
        names = self.setup.model.states
        if names is None or isinstance(names, range):
            return state_size(self.setup.model, self.setup.belief)
        return list(map(str, names))
