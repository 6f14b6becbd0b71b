"""What `track` writes: a row of beliefs for each row of the log, and a summary."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from beliefkit.filters.run import Run
from beliefkit.io.logs.follow import Answer, end_to_end
from beliefkit.io.logs.log import Log
from beliefkit.io.logs.rows import ANSWERED, LogRows, starts_of
from beliefkit.io.tables.output import as_text

Column = tuple[str, Any]

_MOST_LINES_NAMED = 5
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
    yield from zip((f"{name}_std" for name in names), run.std.T, strict=True)
    if covariance:
        pairs = zip(*np.triu_indices(len(names), 1), strict=True)
        yield from ((f"cov_{names[i]}_{names[j]}", run.cov[:, i, j]) for i, j in pairs)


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
        log: Log,
        describe: Callable[[Run, LogRows], Iterator[Column]],
        modes: Sequence[str],
        diagnostics: bool,
        forecasts: bool,
    ) -> None:
        self._log, self._describe, self._modes, self._forecasts = log, describe, modes, forecasts
        self._diagnostics = diagnostics
        self._totals: Counter[str] = Counter()
        self._lines: dict[str, list[int]] = {"rejected": [], "lost": []}
        self._track_names, self._has_path = as_text([]), False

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
        rows, run, reader = answer.steps.rows, answer.run, self._log.reader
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
        mean, probs = by_row.mean, by_row.probs
        yield from self._describe(by_row, rows)
        if answer.path is not None:
            self._has_path = True
            yield "path", as_text(answer.path.astype(str))
        elif self._has_path:
            yield "path", as_text([None] * rows.size)
        if self._diagnostics and mean is not None and probs is not None:
            modes = self._modes or [f"mode{i}" for i in range(probs.shape[1])]
            yield from zip((f"p_{name}" for name in modes), probs.T, strict=True)
        if self._diagnostics:
            yield from self._step_columns(run, firsts)
        if self._forecasts:
            yield "forecast", (rows["line"] < 0).astype(np.int8)

    def _step_columns(self, run: Run, firsts: np.ndarray) -> Iterator[Column]:
        """The diagnostics, over the steps of each row. `firsts` has each row's first step."""

        def total(values: np.ndarray, operation: np.ufunc = np.add) -> np.ndarray:
            return values if len(run) == len(firsts) else operation.reduceat(values, firsts)

        yield "log_likelihood", total(run.steps.log_likelihood)
        if "nis" in run.steps:
            seen = ~np.isnan(run.steps.nis)
            yield "nis", np.where(total(seen, np.logical_or), total(np.where(seen, run.steps.nis, 0)), np.nan)
        if "ess" in run.steps:
            yield "ess", total(run.steps.ess, np.fmin)
        yield from ((name, total(run.steps[name].astype(np.int32))) for name in self._lines if name in run.steps)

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
        if "nis" in steps:
            used = counted & ~(np.isnan(steps.nis) | steps.rejected | steps.lost)
            totals["nis"] += steps.nis.sum(where=used)
            totals["components"] += int(np.count_nonzero(~np.isnan(steps.innovation) & used[:, None]))

    def summary(self, tracker: Any) -> list[str]:
        totals, tracks = self._totals, len(self._log.reader.tracks)
        where = f" in {tracks:,} tracks" if tracks > 1 else ""
        speed = "" if tracker.compiled else ", calling Python"
        lines = [
            f"{_counted(totals['rows'], 'row')}{where}, {_counted(totals['readings'], 'reading')}; "
            f"{type(tracker).__name__}{speed}; "
            f"log-likelihood {totals['log_likelihood']:.4f}"
        ]
        if totals["components"]:
            lines[0] += f"; mean NIS per component {totals['nis'] / totals['components']:.3g} (1 is ideal)"
        for name, story in (("rejected", "readings rejected by the gate"), ("lost", "times the track was lost")):
            if totals[name]:
                more = ", ..." if totals[name] > _MOST_LINES_NAMED else ""
                lines.append(f"{story}: {totals[name]:,} (line {', '.join(map(str, self._lines[name]))}{more})")
        return lines


class FirstSteps:
    """The first steps of a log as one run, tracks end to end: as many as a check or a picture can use."""

    def __init__(self) -> None:
        self.answers: list[Answer] = []
        self._steps, self.is_cut = 0, False

    def add(self, answer: Answer) -> None:
        run = answer.run
        width = (run.probs if run.cov is None else run.cov)[0].size
        if self._steps < min(MOST_FIRST_STEPS, _MOST_FIRST_ENTRIES // width):
            self.answers.append(answer)
            self._steps += len(run)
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
