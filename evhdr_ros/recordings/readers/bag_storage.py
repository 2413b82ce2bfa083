"""The three storage formats of bags. Each is read in file order and needs no index."""

import io
import sqlite3
import struct
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from evhdr_ros.recordings.file_errors import InvalidDataError, TruncatedFileError, describe_error, is_content_error
from evhdr_ros.recordings.readers.decompression import decompress_block

MCAP_FOOTER = b"\x89MCAP0\r\n"
ROS1_SIGNATURE_SIZE = len(b"#ROSBAG V2.0\n")
ROS1_MESSAGE, ROS1_CHUNK, ROS1_CONNECTION = b"\x02", b"\x05", b"\x07"  # record opcodes


class Message(NamedTuple):
    topic: str
    message_type: str
    data: bytes  # serialized
    progress: float  # the fraction of the bag read


class BagStorage(ABC):
    """One file of a bag."""

    ros1 = False

    def __init__(self, path: Path) -> None:
        self.path, self.file_size = path, path.stat().st_size

    def read_topics(self) -> dict[str, str]:
        """Return each topic's message type. Without an index, this reads the whole file."""
        topics = {}
        try:
            for message in self.read_messages(None):
                topics[message.topic] = message.message_type
        except Exception as error:
            if not (topics and is_content_error(error)):
                raise
        return topics

    @abstractmethod
    def read_messages(self, topics: Collection[str] | None) -> Iterator[Message]:
        """Yield the intact messages of `topics`, or of all topics; then raise if a part was missing or damaged."""


@contextmanager
def collect_content_errors(errors: list[Exception]) -> Iterator[None]:
    """Append an error that invalid file content causes to `errors`, instead of raising it."""
    try:
        yield
    except Exception as error:
        if not is_content_error(error):
            raise
        errors.append(error)


def _raise_for_skipped_chunks(errors: list[Exception]) -> None:
    if errors:
        raise InvalidDataError(f"skipped {len(errors)} damaged chunks; the first: {describe_error(errors[0])}")


class SqliteStorage(BagStorage):
    def _connect_database(self) -> sqlite3.Connection:
        # A recorder that was killed leaves its newest messages in the write-ahead log.
        mode = "mode=ro" if self._has_write_ahead_log() else "immutable=1"
        database = sqlite3.connect(f"{self.path.resolve().as_uri()}?{mode}", uri=True, check_same_thread=False)
        database.execute("PRAGMA writable_schema = ON")  # lets a file open that is shorter than its header declares
        return database

    def _has_write_ahead_log(self) -> bool:
        return Path(f"{self.path}-wal").exists()

    def _is_truncated(self) -> bool:
        with self.path.open("rb") as file:
            page_size, page_count = struct.unpack(">16xH10xI", file.read(32).ljust(32, b"\0"))
        page_size = 1 << 16 if page_size <= 1 else page_size
        is_short = page_count * page_size > self.file_size or self.file_size % page_size > 0
        return is_short and not self._has_write_ahead_log()

    def _query_rows(self, query: str, parameters: list[int] | None = None) -> Iterator[Any]:
        try:
            with closing(self._connect_database()) as database:
                yield from database.execute(query, parameters or [])
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            cause = "is truncated" if self._is_truncated() else f"cannot be read: {describe_error(error)}"
            raise InvalidDataError(f"the database {cause}") from error

    def read_topics(self) -> dict[str, str]:
        return {
            str(name): str(message_type) for name, message_type in self._query_rows("SELECT name, type FROM topics")
        }

    def read_messages(self, topics: Collection[str] | None) -> Iterator[Message]:
        rows = self._query_rows("SELECT id, name, type FROM topics")
        selected = {
            topic_id: (name, message_type) for topic_id, name, message_type in rows if topics is None or name in topics
        }
        query = f"SELECT topic_id, data FROM messages WHERE topic_id IN ({','.join('?' * len(selected))}) ORDER BY id"
        byte_count = 0
        for topic_id, data in self._query_rows(query, list(selected)):
            if not isinstance(data, bytes):
                raise InvalidDataError(f"the database is damaged: a message is {type(data).__name__}, not a blob")
            byte_count += len(data)
            yield Message(*selected[topic_id], data, min(byte_count / self.file_size, 1))
        if self._is_truncated():
            raise TruncatedFileError("the database is truncated")


class BoundedReader(io.BufferedReader):
    """Limits each read to the file's size, so that a corrupt length field cannot allocate more."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self._file_size = path.stat().st_size

    def read(self, size: int | None = -1) -> bytes:
        return super().read(size and min(size, self._file_size))


class McapStorage(BagStorage):
    def _has_footer(self) -> bool:
        with self.path.open("rb") as file:
            file.seek(max(self.file_size - len(MCAP_FOOTER), 1))
            return file.read() == MCAP_FOOTER

    def _read_summary_channels(self) -> dict[int, tuple[str, str]]:
        """Return each channel's topic and type from the summary section, if that is intact."""
        from mcap.reader import SeekingReader

        summary = None
        with BoundedReader(self.path) as file, collect_content_errors([]):
            summary = (
                SeekingReader(file, record_size_limit=self.file_size).get_summary() if self._has_footer() else None
            )
        if not summary:
            return {}
        channels = (channel for channel in summary.channels.values() if channel.schema_id in summary.schemas)
        return {channel.id: (channel.topic, summary.schemas[channel.schema_id].name) for channel in channels}

    def read_topics(self) -> dict[str, str]:
        return dict(self._read_summary_channels().values()) or super().read_topics()

    def read_messages(self, topics: Collection[str] | None) -> Iterator[Message]:
        from mcap import records

        schema_names: dict[int, str] = {}
        channels = self._read_summary_channels()
        chunk_errors: list[Exception] = []
        with BoundedReader(self.path) as file:
            for record in self._read_records(file, chunk_errors):
                if isinstance(record, records.Message):
                    topic, message_type = channels.get(record.channel_id, ("", ""))
                    if topic and (topics is None or topic in topics):
                        yield Message(topic, message_type, record.data, file.tell() / self.file_size)
                elif isinstance(record, records.Schema):
                    schema_names[record.id] = record.name
                elif isinstance(record, records.Channel):
                    channels.setdefault(record.id, (record.topic, schema_names.get(record.schema_id, "")))
        _raise_for_skipped_chunks(chunk_errors)

    def _read_records(self, file: IO[bytes], chunk_errors: list[Exception]) -> Iterator[Any]:
        from mcap.records import Chunk
        from mcap.stream_reader import StreamReader, breakup_chunk

        try:
            for record in StreamReader(file, emit_chunks=True, record_size_limit=self.file_size).records:
                if isinstance(record, Chunk):
                    with collect_content_errors(chunk_errors):
                        yield from breakup_chunk(record, validate_crc=True)
                else:
                    yield record
        except Exception as error:
            if is_content_error(error) and not self._has_footer():
                raise TruncatedFileError("the MCAP file is truncated: it has no footer") from error
            raise


class Ros1Storage(BagStorage):
    """rosbags needs the index at a bag's end, which a killed recorder never wrote, so records are parsed here."""

    ros1 = True

    def read_topics(self) -> dict[str, str]:
        from rosbags.rosbag1 import Reader

        with suppress(Exception), Reader(self.path) as reader:
            return {connection.topic: connection.msgtype for connection in reader.connections}
        return super().read_topics()

    def read_messages(self, topics: Collection[str] | None) -> Iterator[Message]:
        connections: dict[bytes | None, tuple[str, str]] = {}
        chunk_errors: list[Exception] = []
        with self.path.open("rb") as file:
            file.seek(ROS1_SIGNATURE_SIZE)
            for header, data in _read_ros1_records(file, self.file_size, chunk_errors):
                if header[b"op"] == ROS1_CONNECTION:
                    topic = header.get(b"topic", b"").decode(errors="replace")
                    message_type = _parse_ros1_fields(data).get(b"type", b"").decode(errors="replace")
                    connections[header.get(b"conn")] = topic, message_type.replace("/", "/msg/")
                elif header[b"op"] == ROS1_MESSAGE:
                    if header.get(b"conn") not in connections:
                        raise InvalidDataError("the bag is damaged: a message has no connection record")
                    topic, message_type = connections[header.get(b"conn")]
                    if topics is None or topic in topics:
                        yield Message(topic, message_type, data, file.tell() / self.file_size)
        _raise_for_skipped_chunks(chunk_errors)


def _read_ros1_records(
    file: IO[bytes], file_size: int, chunk_errors: list[Exception]
) -> Iterator[tuple[dict[bytes, bytes], bytes]]:
    """Yield the header fields and the data of each record, including those inside chunks."""
    while file.tell() < file_size:
        header = _parse_ros1_fields(_read_ros1_block(file, file_size))
        if b"op" not in header:
            raise InvalidDataError("the bag is damaged: a record has no opcode")
        compression = header.get(b"compression", b"").decode(errors="replace")
        if header[b"op"] != ROS1_CHUNK:
            yield header, _read_ros1_block(file, file_size)
        elif compression == "none":
            file.read(4)  # the chunk's length; its records follow
        elif block := _read_ros1_block(file, file_size):
            with collect_content_errors(chunk_errors):
                content = decompress_block(block, compression)
                yield from _read_ros1_records(io.BytesIO(content), len(content), chunk_errors)
        else:
            raise TruncatedFileError("the bag's last chunk is unfinished")


def _read_ros1_block(file: IO[bytes], file_size: int) -> bytes:
    length = file.read(4)
    size = int.from_bytes(length, "little")
    if len(length) < 4 or file.tell() + size > file_size:
        raise TruncatedFileError("the bag's last record is incomplete")
    return file.read(size)


def _parse_ros1_fields(block: bytes) -> dict[bytes, bytes]:
    fields, offset = {}, 0
    while offset < len(block):
        (size,) = struct.unpack_from("<I", block, offset)
        name, _, fields[name] = block[offset + 4 : offset + 4 + size].partition(b"=")
        offset += 4 + size
    return fields
