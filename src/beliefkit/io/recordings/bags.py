"""ROS 1 and ROS 2 bags, through rosbags."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from beliefkit.errors import FormatError
from beliefkit.io.recordings.definitions import decoder
from beliefkit.io.recordings.recording import Recording, Topic


class _Bag(Recording):
    _reader: Any = None

    def _start(self, reader: Any) -> None:
        reader.open()
        self._reader, self.topics = reader, {}
        for connection in reader.connections:  # A topic has one for each of its publishers.
            earlier = self.topics.get(connection.topic, Topic("", 0))
            self.topics[connection.topic] = Topic(connection.msgtype, earlier.size + connection.msgcount)

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()

    def messages(self, topics: Sequence[str]) -> Iterator[tuple[str, int, Any]]:
        connections = [connection for connection in self._reader.connections if connection.topic in topics]
        ros1 = isinstance(self, Ros1Bag)
        decoders = {c.id: decoder(c.msgtype, c.msgdef.data, c.msgdef.format.name.lower(), ros1) for c in connections}
        for connection, received, data in self._reader.messages(connections):
            yield connection.topic, received, decoders[connection.id](data)


class Ros1Bag(_Bag):
    form = "a ROS 1 bag"

    def open(self) -> None:
        from rosbags.rosbag1 import Reader, ReaderError

        try:
            self._start(Reader(Path(self.path)))
        except ReaderError as error:
            raise ValueError(f"{error} If it was not closed, `rosbag reindex` may mend it") from error


class Ros2Bag(_Bag):
    """A folder with `metadata.yaml`, and one or more files of SQLite or MCAP."""

    form = "a ROS 2 bag"

    def open(self) -> None:
        from rosbags.rosbag2.reader import DirectoryReader

        reader: Any = DirectoryReader(Path(self.path))
        reader.STORAGE_PLUGINS = {**reader.STORAGE_PLUGINS, "sqlite3": _database}
        self._start(reader)


class Ros2Database(_Bag):
    """One SQLite file of a ROS 2 bag."""

    form = "a ROS 2 bag"

    def open(self) -> None:
        self._start(_database(Path(self.path)))


def _database(path: Path) -> Any:
    """rosbags' reader, which would ignore the journal, and which puts the path in a URI as it stands."""
    from rosbags.rosbag2.storage_sqlite3 import Sqlite3Reader

    journal = Path(f"{path}-wal")
    if journal.is_file() and journal.stat().st_size:
        advice = "Take them in with SQLite's `PRAGMA wal_checkpoint`"
        raise FormatError(f"{path}: was not closed, so its last messages are still in {journal.name}. {advice}")
    return Sqlite3Reader(Path(quote(str(path), safe="/\\:")))
