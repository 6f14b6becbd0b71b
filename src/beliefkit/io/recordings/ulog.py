"""PX4's ULog, through pyulog. A topic's second instance is `sensor_baro_1`."""

import io
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from beliefkit.errors import FormatError
from beliefkit.io.recordings.recording import RECEIVED, Recording, Topic

MOST_BYTES = 2 << 30
_HEADER_BYTES, _MOST_MESSAGE_BYTES = 3, 65535


class _Watched(io.BufferedReader):
    """Notes a file that ends inside a message, at which pyulog stops without a word."""

    cut_short = False

    def read(self, size: Any = -1) -> bytes:
        data = super().read(size)
        if len(data) < size and (data or size != _HEADER_BYTES):
            self.cut_short = True
        return data


class ULog(Recording):
    form = "a ULog file"

    def open(self) -> None:
        import pyulog

        if os.path.getsize(self.path) > MOST_BYTES:
            raise FormatError(f"{self.path}: a ULog file may be up to {MOST_BYTES >> 30} GB")
        with redirect_stdout(io.StringIO()):  # It prints its complaints, which would land among the rows.
            with open(self.path, "rb") as stream:
                _check_formats(pyulog.ULog(stream, parse_header_only=True).message_formats)
            with _Watched(io.FileIO(self.path)) as watched:
                log = pyulog.ULog(watched)
        sets = {f"{data.name}_{data.multi_id}" if data.multi_id else data.name: data for data in log.data_list}
        self._columns = {name: data.data for name, data in sets.items()}
        self.topics = {name: Topic(data.name, len(data.data["timestamp"])) for name, data in sets.items()}
        if not sets:
            raise EOFError("no message is whole")
        if log.file_corruption:
            warnings.warn(f"{self.path}: is damaged, and the messages that cannot be read are left out", stacklevel=1)
        elif watched.cut_short:
            warnings.warn(f"{self.path}: is cut short. The messages before the cut are used", stacklevel=1)
        if log.dropouts:
            lost = sum(dropout.duration for dropout in log.dropouts)
            warnings.warn(f"{self.path}: the logger says that it lost {lost:,} ms of messages", stacklevel=1)

    def fields(self, topic: str) -> list[str]:
        return [name for name in self._columns[topic] if "_padding" not in name]

    def read(self, fields: Mapping[str, Sequence[str]]) -> dict[str, pl.DataFrame]:
        frames = {}
        for topic, paths in fields.items():
            columns = self._columns[topic]
            frame = pl.DataFrame({RECEIVED: columns["timestamp"].astype(np.int64) * 1000})
            cells = (pl.Series(columns[path]) if path in columns else pl.lit(None) for path in paths)
            frames[topic] = frame.with_columns(column.alias(path) for path, column in zip(paths, cells, strict=True))
        return frames


def _check_formats(formats: Mapping[str, Any]) -> None:
    """pyulog makes an object for each entry of an array, however many a damaged format claims."""

    @cache
    def entries(name: str) -> int:
        return sum(max(size, 1) * entries(kind) for kind, size, _ in formats[name].fields) if name in formats else 1

    for name in formats:
        if entries(name) > _MOST_MESSAGE_BYTES:
            raise ValueError(f"the format of {name} is larger than a message can be")
