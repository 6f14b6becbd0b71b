"""What `track` writes: a row of beliefs for each row of the log, and a summary."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from beliefkit.beliefs.particles import Particles
from beliefkit.filters.base import Filter
from beliefkit.filters.run import Run
from beliefkit.io.logs.follow import Answer, Follower, end_to_end, entries_per_step
from beliefkit.io.logs.rows import ANSWERED, LogRows, starts_of
from beliefkit.io.tables.output import as_text

Column = tuple[str, np.ndarray | pl.Series]

_MOST_LINES_NAMED = 5
_EVENTS = {
    "rejected": "readings rejected by the gate",
    "lost": "times the track was lost",
    "depleted": "steps with too few independent particles to trust; use more particles",
}
MOST_FIRST_STEPS = 1_000_000
_MOST_FIRST_ENTRIES = 1 << 24


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def state_columns(run: Run, covariance: bool = False) -> Iterator[Column]:
    """The mean and standard deviation of each component, or the probability of each discrete state."""
    if run.mean is None:
        names = [str(name) for name in run.names or range(run.probs.shape[1])]
        yield "most_likely", as_text(names).gather(run.probs.argmax(axis=1))
        yield from zip((f"p_{name}" for name in names), run.probs.T, strict=True)
        return
    names = [str(name) for name in run.names or (f"x{i}" for i in range(run.mean.shape[1]))]
    yield from zip(names, run.mean.T, strict=True)
    names = run.space.step_names(names)
    yield from zip((f"{name}_std" for name in names), run.std.T, strict=True)
    if covariance:
        pairs = zip(*np.triu_indices(len(names), 1), strict=True)
        yield from ((f"cov_{names[i]}_{names[j]}", run.cov[:, i, j]) for i, j in pairs)


def _diagnostic_fields(tracker: Filter, run: Run) -> list[str]:
    """Those of the first block, and the usual ones for such a filter, which a block with no reading may not show."""
    usual = set() if run.mean is None else {"nis", "rejected", "lost"}
    if type(run.final) is Particles:  # An `Ensemble` has no weights.
        from beliefkit.filters.particle.filter import ParticleFilter

        usual = {"ess", "rejected", "lost", "depleted"} if isinstance(tracker, ParticleFilter) else usual | {"ess"}
    return [name for name in ("nis", "ess", *_EVENTS) if name in usual or name in run.steps]


class Results:
    """Turns answers into tables in the log's order, and counts what the summary tells.

    Args:
        describe: Gives the columns for the beliefs of a run, which has a step for each of the rows.
        modes: The names of the modes, for a filter that switches between them.
        diagnostics: Whether the modes and each step's diagnostics have columns.
        forecasts: Whether a column marks the rows that are forecast.
    """

    def __init__(
        self,
        follower: Follower,
        describe: Callable[[Run, LogRows], Iterator[Column]],
        modes: Sequence[str],
        diagnostics: bool,
        forecasts: bool,
    ) -> None:
        self._follower, self._reader, self._describe = follower, follower.log.reader, describe
        self._modes, self._diagnostics, self._forecasts = modes, diagnostics, forecasts
        self._totals: Counter[str] = Counter()
        self._lines: dict[str, list[int]] = {name: [] for name in _EVENTS}
        self._track_names, self._has_path = as_text([]), False
        self._fields: list[str] | None = None  # The diagnostics that have columns.

    def table(self, answer: Answer) -> pl.DataFrame:
        self._count(answer)
        series: dict[str, pl.Series] = {}
        for name, values in self._columns(answer):
            while name in series:
                name += "_"
            series[name] = values if isinstance(values, pl.Series) else pl.Series(values, nan_to_null=True)
        frame = pl.DataFrame(series)
        lines = answer.steps.rows["line"]
        if not isinstance(answer.order, slice):
            back = np.argsort(answer.order)
            frame, lines = frame[back], lines[back]
        return frame.filter(lines != ANSWERED) if (lines == ANSWERED).any() else frame

    def _columns(self, answer: Answer) -> Iterator[Column]:
        rows, run, reader = answer.steps.rows, answer.run, self._reader
        if reader.tracked:
            if len(self._track_names) < len(reader.tracks):
                self._track_names = as_text(list(reader.tracks))
            yield "track", self._track_names.gather(rows["track"])
        if "time" in rows:
            yield "time", reader.clock.show(rows["time"])
        if "sensor" in rows:
            yield "sensor", as_text([*reader.sensors, None]).gather(rows["sensor"])

        firsts = starts_of(answer.steps.row)
        lasts = slice(None) if len(run) == rows.size else np.append(firsts[1:], len(run)) - 1
        by_row = Run._combined([run], lambda _, arrays: arrays[0][lasts])
        yield from self._describe(by_row, rows)
        if answer.path is not None:
            self._has_path = True
            yield "path", as_text(answer.path.astype(str))
        elif self._has_path:
            yield "path", as_text([None] * rows.size)
        if self._diagnostics:
            if run.mean is not None and run.probs is not None:
                modes = self._modes or [f"mode{i}" for i in range(run.probs.shape[1])]
                yield from zip((f"p_{name}" for name in modes), by_row.probs.T, strict=True)
            yield from self._step_columns(run, firsts)
        if self._forecasts:
            yield "forecast", (rows["line"] < 0).astype(np.int8)

    def _step_columns(self, run: Run, firsts: np.ndarray) -> Iterator[Column]:
        """The diagnostics, over the steps of each row. `firsts` has each row's first step."""

        def total(values: np.ndarray, operation: np.ufunc = np.add) -> np.ndarray:
            return values if len(run) == len(firsts) else operation.reduceat(values, firsts)

        yield "log_likelihood", total(run.steps.log_likelihood)
        if self._fields is None:
            self._fields = _diagnostic_fields(self._follower.tracker, run)
        for name in self._fields:
            if name in self._lines:
                yield name, total(run.steps.get(name, np.zeros(len(run))).astype(np.int32))
                continue
            values = run.steps.get(name, np.broadcast_to(np.nan, len(run))).astype(float, copy=False)
            if name == "ess":
                yield name, total(values, np.fmin)
            else:
                seen = ~np.isnan(values)
                yield name, np.where(total(seen, np.logical_or), total(np.where(seen, values, 0)), np.nan)

    def _count(self, answer: Answer) -> None:
        rows, steps, totals = answer.steps.rows, answer.run.steps, self._totals
        new = rows["line"] > ANSWERED
        counted = new[answer.steps.row]
        totals["rows"] += int(np.count_nonzero(new))
        totals["readings"] += int(np.count_nonzero(~np.isnan(rows["reading"]).all(axis=2) & new[:, None]))
        totals["log_likelihood"] += np.where(counted, steps.log_likelihood, 0).sum()
        for name, lines in self._lines.items():
            if name in steps:
                found = rows["line"][answer.steps.row[np.flatnonzero(steps[name] * counted)]]
                totals[name] += len(found)
                lines += np.sort(found)[: _MOST_LINES_NAMED - len(lines)].tolist()
        if "nis" in steps and "innovation" in steps:
            used = counted & ~np.isnan(steps.nis)
            for name in self._lines.keys() & steps.keys():
                used &= steps[name] == 0
            totals["nis"] += steps.nis.sum(where=used)
            totals["components"] += int(
                np.count_nonzero(~np.isnan(steps.innovation).reshape(len(used), -1) & used[:, None])
            )

    def summary(self) -> list[str]:
        totals, tracks, tracker = self._totals, len(self._reader.tracks), self._follower.tracker
        where = f" in {tracks:,} tracks" if tracks > 1 else ""
        speed = "" if tracker.compiled else ", calling Python"
        lines = [
            f"{_counted(totals['rows'], 'row')}{where}, {_counted(totals['readings'], 'reading')}; "
            f"{type(tracker).__name__}{speed}; "
            f"log-likelihood {totals['log_likelihood']:.4f}"
        ]
        if totals["components"]:
            lines[0] += f"; mean NIS per component {totals['nis'] / totals['components']:.3g} (1 is ideal)"
        for name, event in _EVENTS.items():
            if totals[name]:
                more = ", ..." if totals[name] > _MOST_LINES_NAMED else ""
                lines.append(f"{event}: {totals[name]:,} (line {', '.join(map(str, self._lines[name]))}{more})")
        return lines


class FirstSteps:
    """The first steps of a log as one run, tracks end to end: as many as a check or a picture can use."""

    def __init__(self) -> None:
        self.answers: list[Answer] = []
        self._steps, self.is_cut = 0, False

    def add(self, answer: Answer) -> None:
        if self._steps < min(MOST_FIRST_STEPS, _MOST_FIRST_ENTRIES / entries_per_step(answer.run)):
            self.answers.append(answer)
            self._steps += len(answer.run)
        else:
            self.is_cut = True

    @property
    def run(self) -> Run:
        return end_to_end([answer.run for answer in self.answers])

    @property
    def keywords(self) -> dict[str, np.ndarray]:
        """By step: `observations`, the inputs that every block had, and the rows' `line`, `track` and `time`."""
        blocks = [
            {name: steps.rows[name][steps.row] for name in ("line", "track", "time") if name in steps.rows}
            | steps.keywords
            for steps in (answer.steps for answer in self.answers)
        ]
        shared = [name for name in blocks[0] if all(name in block for block in blocks)]
        return {name: np.concatenate([block[name] for block in blocks]) for name in shared}
