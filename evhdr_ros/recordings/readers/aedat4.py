"""iniVation's AEDAT4: a header that describes streams, followed by compressed FlatBuffers packets."""

import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import IO, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import DTypeLike, NDArray

from evhdr_ros.events import Events, Triggers
from evhdr_ros.recordings.base import Chunk, Recording, ReferenceFrame
from evhdr_ros.recordings.file_errors import InvalidDataError, TruncatedFileError
from evhdr_ros.recordings.readers.decompression import decompress_block
from evhdr_ros.recordings.units import convert_to_nanoseconds

SIGNATURE_SIZE = len(b"#!AER-DAT4.0\r\n")
PACKET_HEADER = struct.Struct("<iI")  # stream ID and size
COMPRESSIONS = ("none", "lz4", "lz4", "zstd", "zstd")
EVENTS, FRAMES, TRIGGERS = "EVTS", "FRME", "TRIG"  # stream types
EVENT_DTYPE = np.dtype({"names": ["t", "x", "y", "p"], "formats": ["<i8", "<u2", "<u2", "u1"], "itemsize": 16})
TRIGGER_RISING, TRIGGER_FALLING = 1, 2  # trigger types of the external input
# Indices of FlatBuffers fields.
HEADER_COMPRESSION, HEADER_TABLE_OFFSET, HEADER_DESCRIPTION = range(3)
PACKET_ELEMENTS = TIMESTAMP = 0
TRIGGER_TYPE, FRAME_FORMAT, FRAME_WIDTH, FRAME_HEIGHT, FRAME_PIXELS = 1, 5, 6, 7, 10
PIXEL_DTYPES = {0: "u1", 2: "<u2", 5: "<f4"}  # by the low 3 bits of an OpenCV type; the others are channels - 1


class FlatTable:
    """A FlatBuffers table at `offset` of `data`. Every access is bounds-checked and raises `InvalidDataError`."""

    def __init__(self, data: bytes, offset: int) -> None:
        self._data, self._offset = data, offset

    @classmethod
    def read_root(cls, data: bytes, start: int = 0) -> "FlatTable":
        return cls(data, start + cls(data, 0)._unpack_value("I", start))

    def get_scalar(self, field: int, code: str, default: int = 0) -> int:
        """Return an integer field, whose type is the `struct` format `code`."""
        offset = self._locate_field(field)
        return default if offset is None else self._unpack_value(code, offset)

    def get_array(self, field: int, dtype: DTypeLike) -> NDArray:
        """Return a view of a vector of scalars or structs, or of a string."""
        start, count = self._locate_vector(field, np.dtype(dtype).itemsize)
        return np.frombuffer(self._data, dtype, count, start)

    def get_tables(self, field: int) -> list["FlatTable"]:
        """Return the elements of a vector of tables."""
        start, count = self._locate_vector(field, 4)
        return [self.read_root(self._data, offset) for offset in range(start, start + 4 * count, 4)]

    def _locate_field(self, field: int) -> int | None:
        vtable = self._offset - self._unpack_value("i", self._offset)
        entry = 4 + 2 * field
        field_offset = self._unpack_value("H", vtable + entry) if entry < self._unpack_value("H", vtable) else 0
        return self._offset + field_offset if field_offset else None

    def _locate_vector(self, field: int, element_size: int) -> tuple[int, int]:
        offset = self._locate_field(field)
        if offset is None:
            return 0, 0
        offset += self._unpack_value("I", offset)
        count = self._unpack_value("I", offset)
        self._check_range(offset + 4, count * element_size)
        return offset + 4, count

    def _unpack_value(self, code: str, offset: int) -> int:
        self._check_range(offset, struct.calcsize(code))
        return struct.unpack_from("<" + code, self._data, offset)[0]

    def _check_range(self, offset: int, size: int) -> None:
        if not 0 <= offset <= len(self._data) - size:
            raise InvalidDataError(
                f"damaged packet: {size} bytes at offset {offset} exceed its {len(self._data)} bytes"
            )


class StreamInfo(NamedTuple):
    stream_id: int
    stream_type: str
    attributes: dict[str, str]


class Aedat4Recording(Recording):
    """`options.topic` selects an event stream by its ID; frames and triggers are those of the same camera."""

    format = "AEDAT4"

    def open(self) -> None:
        self._file_size = self.path.stat().st_size
        with self.path.open("rb") as file:
            file.seek(SIGNATURE_SIZE)
            header_size = int.from_bytes(self._read_exactly(file, 4), "little")
            header = FlatTable.read_root(self._read_exactly(file, header_size))
            self._data_offset = file.tell()
        compression = header.get_scalar(HEADER_COMPRESSION, "I")
        if compression >= len(COMPRESSIONS):
            raise InvalidDataError(f"the header has the unknown compression type {compression}")
        self._compression = COMPRESSIONS[compression]
        self._table_offset = header.get_scalar(HEADER_TABLE_OFFSET, "q", default=-1)  # -1 if the writer was killed
        self._streams = _parse_streams(header.get_array(HEADER_DESCRIPTION, "u1").tobytes())
        cameras = {str(stream.stream_id): stream for stream in self._streams if stream.stream_type == EVENTS}
        if not cameras:
            raise InvalidDataError("the file has no event stream")
        self._camera = cameras[self._select_topic(cameras, "an event stream")]
        width, height = (self._camera.attributes.get(key, "") for key in ("sizeX", "sizeY"))
        if width.isdecimal() and height.isdecimal():
            self.declare_size(int(width), int(height))

    def _find_companion_stream(self, stream_type: str) -> int | None:
        """Return the ID of the selected camera's stream of `stream_type`, matched by source name and then by order."""
        source = self._camera.attributes.get("source")
        cameras = [stream for stream in self._streams if stream.stream_type == EVENTS]
        other_sources = {camera.attributes.get("source") for camera in cameras} - {source}
        streams = [stream for stream in self._streams if stream.stream_type == stream_type]
        candidates = [stream for stream in streams if stream.attributes.get("source") == source]
        candidates = candidates or [
            stream for stream in streams if stream.attributes.get("source") not in other_sources
        ]
        peers = [camera for camera in cameras if camera.attributes.get("source") == source]
        position = peers.index(self._camera) if len(peers) == len(candidates) else 0
        return candidates[position].stream_id if candidates else None

    def _read_exactly(self, file: IO[bytes], size: int) -> bytes:
        if file.tell() + size > self._file_size:
            raise TruncatedFileError(f"the file is truncated: {size} bytes are missing or incomplete at its end")
        return file.read(size)

    def _read_packets(self, stream_ids: Collection[int | None]) -> Iterator[tuple[int, bytes, float]]:
        """Yield the stream ID, the compressed content and the progress of each packet of `stream_ids`."""
        end_offset = self._table_offset if self._table_offset >= self._data_offset else self._file_size
        with self.path.open("rb") as file:
            offset = file.seek(self._data_offset)
            while offset < end_offset:
                stream_id, size = PACKET_HEADER.unpack(self._read_exactly(file, PACKET_HEADER.size))
                offset += PACKET_HEADER.size + size
                if offset > self._file_size:
                    raise TruncatedFileError("the last packet is incomplete")
                if stream_id in stream_ids:
                    yield stream_id, file.read(size), offset / self._file_size
                else:
                    file.seek(offset)

    def _unpack_packet(self, content: bytes) -> FlatTable:
        return FlatTable.read_root(decompress_block(content, self._compression), start=4)  # after the size prefix

    def _read_chunks(self) -> Iterator[Chunk]:
        event_stream, trigger_stream = self._camera.stream_id, self._find_companion_stream(TRIGGERS)
        for stream_id, content, progress in self._read_packets((event_stream, trigger_stream)):
            packet = self._unpack_packet(content)
            if stream_id == event_stream:
                records = packet.get_array(PACKET_ELEMENTS, EVENT_DTYPE)
                times, polarities = convert_to_nanoseconds(records["t"], "us"), np.minimum(records["p"], 1)
                yield Chunk(Events(times, records["x"].copy(), records["y"].copy(), polarities), progress)
            else:
                yield Chunk(Events.empty(), progress, _decode_triggers(packet))

    def _read_frames(self) -> Iterator[ReferenceFrame]:
        for _, content, _ in self._read_packets((self._find_companion_stream(FRAMES),)):
            yield _decode_frame(self._unpack_packet(content))

    def _count_frames(self) -> int:
        frame_count = 0
        with suppress(TruncatedFileError):
            for _ in self._read_packets((self._find_companion_stream(FRAMES),)):
                frame_count += 1
        return frame_count


def _parse_streams(description: bytes) -> list[StreamInfo]:
    try:
        root = ElementTree.fromstring(description.decode(errors="replace"))
    except ElementTree.ParseError as error:
        raise InvalidDataError(f"the header's stream description is damaged: {error}") from error
    streams = []
    for node in root.iterfind("node[@name='outInfo']/node"):
        elements = node.findall("attr") + node.findall("node[@name='info']/attr")
        attributes = {element.get("key", ""): (element.text or "").strip()[:200] for element in elements}
        if (name := node.get("name", "")[:9]).isdecimal():
            streams.append(StreamInfo(int(name), attributes.get("typeIdentifier", ""), attributes))
    return sorted(streams, key=lambda stream: stream.stream_id)


def _decode_triggers(packet: FlatTable) -> Triggers:
    elements = packet.get_tables(PACKET_ELEMENTS)
    times = np.array([element.get_scalar(TIMESTAMP, "q") for element in elements], np.int64)
    types = np.array([element.get_scalar(TRIGGER_TYPE, "b") for element in elements], np.int8)
    is_edge = np.isin(types, (TRIGGER_RISING, TRIGGER_FALLING))
    return Triggers(convert_to_nanoseconds(times[is_edge], "us"), types[is_edge] == TRIGGER_RISING)


def _decode_frame(packet: FlatTable) -> ReferenceFrame:
    pixel_format = packet.get_scalar(FRAME_FORMAT, "B")
    dtype, channel_count = PIXEL_DTYPES.get(pixel_format & 7), (pixel_format >> 3) + 1
    if dtype is None or channel_count not in (1, 3, 4):
        raise InvalidDataError(f"the frame format {pixel_format} is not supported")
    height, width = packet.get_scalar(FRAME_HEIGHT, "H"), packet.get_scalar(FRAME_WIDTH, "H")
    data = packet.get_array(FRAME_PIXELS, "u1")
    if len(data) != height * width * channel_count * np.dtype(dtype).itemsize:
        raise InvalidDataError(f"damaged frame: {len(data)} bytes do not match {width}x{height}, format {pixel_format}")
    pixels = data.view(dtype).reshape(height, width, channel_count)
    image = pixels[..., 0].copy() if channel_count == 1 else pixels[..., [2, 1, 0, 3][:channel_count]]  # BGR to RGB
    return ReferenceFrame(1000 * packet.get_scalar(TIMESTAMP, "q"), image)
