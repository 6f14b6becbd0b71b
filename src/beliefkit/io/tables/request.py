"""What a model asks of a log, for the readers that take only the columns that are needed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import polars as pl

from beliefkit.errors import FormatError, ModelError

MOST_ROWS_AT_ONCE = 20_000_000
_PACKAGES = ("mcap", "mcap_protobuf", "pynmeagps", "pyulog", "rosbags")


@dataclass(frozen=True)
class Request:
    """Columns, each as the list of its spellings.

    Attributes:
        needed: Those that the log must have, but for the time.
        optional: Those that are taken if it has them.
        time: The names that the user gave for the time, if any.
        keys: Those that name a row's track or sensor.
        labels: Those that hold a discrete model's labels.
        topics: The topics that the user chose.
    """

    needed: Sequence[Sequence[str]]
    optional: Sequence[Sequence[str]] = ()
    time: Sequence[str] = ()
    keys: Sequence[str] = ()
    labels: Sequence[str] = ()
    topics: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        """Every spelling of every column."""
        return [*(name for names in (*self.needed, *self.optional) for name in names), *self.time]


def check_rows(source: str, count: int) -> None:
    if count > MOST_ROWS_AT_ONCE:
        raise FormatError(f"{source}: at most {MOST_ROWS_AT_ONCE:,} rows can be merged by time. Split the log")


@contextmanager
def reading(source: str, form: str) -> Iterator[None]:
    """Put whatever a format's library raises, or its absence, in one line that names the file."""
    try:
        yield
    except (FormatError, ModelError, Warning):
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        if isinstance(error, ModuleNotFoundError) and str(error.name).partition(".")[0] in _PACKAGES:
            raise ImportError(f'{source}: {form} needs the logs extra: pip install "beliefkit[logs]"') from None
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise FormatError(f"{source}: is damaged, cut short or not {form}: {cause}") from error
