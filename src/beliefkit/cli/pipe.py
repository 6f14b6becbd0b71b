"""A log that cannot be read twice, followed so that however it ends, the rows written match the state to save."""

from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from beliefkit.cli.job import Job
from beliefkit.cli.signals import signals
from beliefkit.io.tables.output import CsvWriter
from beliefkit.io.tables.table import TextTable


def until_signal(tables: Iterator[TextTable]) -> Iterator[TextTable]:
    """The tables, which a signal ends once there has been one. It is held while a table is being answered."""
    table: TextTable | None = next(tables)
    signals.hold()
    while table is not None:
        yield table
        try:
            signals.release()
            table = next(tables, None)
        except KeyboardInterrupt:
            return
        finally:
            signals.hold()


class Pipe:
    """Answers each table as a transaction: its rows are written and its state is kept, or neither.

    After a failure the job goes back to the kept state, and bisects the table to answer the rows before the bad one.

    Attributes:
        fault: What cut the log short, if anything did.
    """

    def __init__(self, job: Job, tables: Iterator[TextTable], writer: CsvWriter) -> None:
        self._job, self._writer, self._source = job, writer, tables
        self.fault: BaseException | None = None
        self._kept, self._kept_rows = job.state(), 0
        self._at_end: dict[str, Any] | None = None  # The state before the rows still in the window were answered.
        self._table: TextTable | None = None
        self._frames: list[pl.DataFrame] = []

    def follow(self, frames: Callable[[], Iterator[pl.DataFrame]]) -> dict[str, Any]:
        """Write the frames that the job makes of its log, and give the state to save."""
        while True:
            self._job.log.tables = self._tables()
            try:
                for frame in frames():
                    self._frames.append(frame)
                self._commit()
                break
            except KeyboardInterrupt as error:
                self.fault = error
                return self._kept
            except Exception as error:
                self.fault = error
                if self._at_end:  # Rows from the window failed. Unless only writing them did, they would fail again.
                    return self._at_end if self._writer.failed else self._at_end | {"held": None}
                self._go_back()
        if self._at_end and self._at_end["held"]:
            return self._at_end if self._writer.failed else self._kept | {"unflushed": self._at_end}
        return self._kept

    def _tables(self) -> Iterator[TextTable]:
        for table in self._source:
            self._table = table
            yield table
            self._commit()
        self._at_end = self._kept

    def _commit(self) -> None:
        state = self._job.state()
        if not self._writer.failed:
            self._writer.write(*self._frames)
        self._kept, self._kept_rows, self._table, self._frames = state, self._writer.rows, None, []

    def _go_back(self) -> None:
        """Undo the table that failed, and end the log with what may be good of it."""
        table, parts = self._table, []
        if table and self._writer.failed:  # Only the state is still needed, for the rows that did go out.
            parts = [table.part(slice(self._writer.rows - self._kept_rows))]
        elif table and len(table) > 1:
            parts = [table.part(slice(len(table) // 2)), table.part(slice(len(table) // 2, None))]
        self._source = (part for part in parts if len(part))
        self._table, self._frames, self._kept_rows = None, [], self._writer.rows
        self._job.restore(self._kept)
