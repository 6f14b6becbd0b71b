"""MCAP files whose messages are of ROS 1, ROS 2, Protobuf or JSON, through mcap."""

import json
import os
import struct
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from beliefkit.errors import FormatError
from beliefkit.io.recordings.definitions import decoder
from beliefkit.io.recordings.recording import Recording, Topic

MOST_RECORD_BYTES = 1 << 30
_END = b"\x89MCAP0\r\n"


class Mcap(Recording):
    form = "an MCAP file"

    def open(self) -> None:
        from mcap.reader import SeekingReader

        with open(self.path, "rb") as stream:
            reader = SeekingReader(stream, record_size_limit=MOST_RECORD_BYTES)
            stream.seek(-len(_END), os.SEEK_END)
            self._whole = stream.read() == _END
            summary = reader.get_summary() if self._whole else None
        self._indexed = bool(summary and summary.statistics and summary.channels and summary.chunk_indexes)
        counts: Counter[tuple[str, str]] = Counter()
        if summary and summary.statistics and self._indexed and summary.statistics.channel_message_counts:
            if any(index.uncompressed_size > MOST_RECORD_BYTES for index in summary.chunk_indexes):
                raise FormatError(f"{self.path}: a chunk may be up to {MOST_RECORD_BYTES >> 30} GB")
            for key, channel in summary.channels.items():
                count = summary.statistics.channel_message_counts.get(key, 0)
                counts[channel.topic, _kind(summary.schemas.get(channel.schema_id))] += count
        else:
            counts.update((channel.topic, _kind(schema)) for schema, channel, _ in self._records(None))
        self.topics = {}
        for (topic, kind), count in counts.items():
            self.topics[topic] = Topic(kind, count + self.topics.get(topic, Topic("", 0)).size)
        if not self._whole and not counts:
            raise EOFError("no message is whole")
        if not self._whole:
            warnings.warn(f"{self.path}: is cut short. The messages before the cut are used", stacklevel=1)

    def _records(self, topics: Sequence[str] | None) -> Iterator[tuple[Any, Any, Any]]:
        """With an index, chunks that hold none of the topics are not even unpacked."""
        from mcap.exceptions import EndOfFile
        from mcap.reader import NonSeekingReader, SeekingReader

        with open(self.path, "rb") as stream:
            kind = SeekingReader if self._indexed else NonSeekingReader
            reader = kind(stream, validate_crcs=True, record_size_limit=MOST_RECORD_BYTES)
            try:
                yield from reader.iter_messages(topics, log_time_order=False)
            except (EndOfFile, struct.error):
                if self._whole:
                    raise

    def messages(self, topics: Sequence[str]) -> Iterator[tuple[str, int, Any]]:
        decoders: dict[int, Callable[[bytes], Any]] = {}
        for schema, channel, message in self._records(topics):
            if channel.id not in decoders:
                decoders[channel.id] = self._decoder(schema, channel)
            yield channel.topic, message.log_time, decoders[channel.id](message.data)

    def _decoder(self, schema: Any, channel: Any) -> Callable[[bytes], Any]:
        encoding = channel.message_encoding
        if encoding == "json":
            return json.loads
        if encoding in ("ros1", "cdr") and schema:
            return decoder(schema.name, schema.data.decode(), schema.encoding[-3:], ros1=encoding == "ros1")
        from mcap_protobuf.decoder import DecoderFactory

        if decode := DecoderFactory().decoder_for(encoding, schema):
            return decode
        raise FormatError(f"{self.path}: {channel.topic} is in {encoding!r}, and not in ROS, Protobuf or JSON")


def _kind(schema: Any) -> str:
    return schema.name if schema else ""
