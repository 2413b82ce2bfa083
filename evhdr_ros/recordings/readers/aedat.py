"""AEDAT 2.0 (jAER, v2e) and AEDAT 3.1 (cAER). Their frames and IMU samples are skipped."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

import numpy as np

from evhdr_ros.codecs.aedat2 import DAVIS_LAYOUT
from evhdr_ros.codecs.aedat3 import decode_aedat3
from evhdr_ros.codecs.registry import STREAM_CODECS
from evhdr_ros.recordings.base import BATCH_LENGTH, Chunk, Recording
from evhdr_ros.recordings.file_errors import InvalidDataError, TruncatedFileError
from evhdr_ros.recordings.readers.word_stream import decode_word_stream, get_progress, read_header_lines
from evhdr_ros.recordings.sensor_size import INVALID_COORDINATE, CoordinateExtent, Size

SENSOR_SIZES = {
    r"(DAVIS|DVS)128": (128, 128),
    r"DAVIS208": (208, 192),
    r"DAVIS240|SBret": (240, 180),
    r"DAVIS346": (346, 260),
    r"(DAVIS|DVS)640|DVXplorer": (640, 480),
}
SAMPLE_SIZE = 1 << 16  # bytes from which the address layout is detected
BLOCK_SIZE = 4 * BATCH_LENGTH


class Aedat2Recording(Recording):
    """An AEDAT 2.0 file of a DAVIS sensor, or of v2e's 640x480 sensor."""

    format = "AEDAT 2.0"

    def open(self) -> None:
        with self.path.open("rb") as file:
            header, self._data_offset = _read_header(file, "2.0")
            sample = file.read(SAMPLE_SIZE)
        chip_match = re.search(r"^AEChip:\s*(?:\S*\.)?(\S+)", header, re.MULTILINE)
        chip = chip_match[1] if chip_match else ""
        self._codec = STREAM_CODECS[_select_codec(chip, header, sample)]
        # Both axes are stored flipped, so the size is needed before the first event is returned.
        self._stored_size = _find_sensor_size(chip) or self.options.size or self._scan_size()
        self.declare_size(*self._stored_size)

    def _scan_size(self) -> Size:
        extent = CoordinateExtent()
        with suppress(TruncatedFileError):  # `read_chunks` reports it
            for chunk in self._read_stored_chunks():
                extent.add_events(chunk.events)
        return self.infer_size(extent)

    def _read_stored_chunks(self) -> Iterator[Chunk]:
        with self.path.open("rb") as file:
            file.seek(self._data_offset)
            yield from decode_word_stream(file, self._codec)

    def _read_chunks(self) -> Iterator[Chunk]:
        for chunk in self._read_stored_chunks():
            for values, side in zip((chunk.events.x, chunk.events.y), self._stored_size, strict=True):
                is_outside = values >= side
                np.subtract(np.uint16(side - 1), values, out=values)
                values[is_outside] = INVALID_COORDINATE
            yield chunk


class Aedat3Recording(Recording):
    """An uncompressed AEDAT 3.1 file. `options.topic` selects among several sources by their number."""

    format = "AEDAT 3.1"

    def open(self) -> None:
        with self.path.open("rb") as file:
            header, self._data_offset = _read_header(file, "3.1")
        packet_format = re.search(r"^Format:\s*(.*)", header, re.MULTILINE)
        if packet_format and "SerializedTS" in packet_format[1]:
            raise InvalidDataError(f"the compressed format {packet_format[1]!r} is not supported; convert it to AEDAT4")
        sources = dict(re.findall(r"^Source ([0-9]{1,5}):[ \t]*(.*)", header, re.MULTILINE))
        if not sources:
            raise InvalidDataError("the header has no Source line")
        self._source_id = self._select_topic(sources, "a source") if len(sources) > 1 else next(iter(sources))
        if size := _find_sensor_size(sources[self._source_id]):
            self.declare_size(*size)

    def _read_chunks(self) -> Iterator[Chunk]:
        with self.path.open("rb") as file:
            file.seek(self._data_offset)
            pending = b""
            while True:
                block = file.read(max(BLOCK_SIZE, len(pending)))
                data = pending + block
                events, triggers, consumed_size = decode_aedat3(np.frombuffer(data, np.uint8), int(self._source_id))
                if not block and not consumed_size:
                    break
                pending = data[consumed_size:]
                yield Chunk(events, get_progress(file), triggers)
        if pending:
            raise TruncatedFileError("the last packet is incomplete")


def _read_header(file: IO[bytes], expected_version: str) -> tuple[str, int]:
    """Return the header's text and the offset of the data, and leave `file` at that offset."""
    lines, pending = read_header_lines(file, b"#", rb"#(!END-HEADER|End Of ASCII Header)")
    version = lines[0].removeprefix("!AER-DAT")[:20] if lines else ""
    if version != expected_version:
        raise InvalidDataError(f"AEDAT version {version!r} is not supported, only 2.0, 3.1 and 4.0")
    return "\n".join(lines), file.seek(file.tell() - len(pending))


def _find_sensor_size(name: str) -> Size | None:
    return next((size for pattern, size in SENSOR_SIZES.items() if re.search(pattern, name, re.IGNORECASE)), None)


def _select_codec(chip: str, header: str, sample: bytes) -> str:
    """Return the codec for the header's `chip`. v2e names no chip, so its layout is detected from the addresses."""
    if re.search("DAVIS|SBret", chip, re.IGNORECASE):
        return "AEDAT2 DAVIS"
    if chip.upper() == "DVS640":
        return "AEDAT2 DVS640"
    if not chip:
        addresses = np.frombuffer(sample, ">u4", len(sample) // 8 * 2)[::2]
        event_addresses = addresses[addresses & np.uint32(DAVIS_LAYOUT.non_event_mask) == 0]
        if not (event_addresses & 0x3FF).any():  # a DAVIS event leaves the ADC bits zero
            return "AEDAT2 DAVIS"
        if "v2e" in header:
            return "AEDAT2 DVS640"
    sensor = f"the sensor {chip[:40]!r}" if chip else "a sensor that the header does not name"
    raise InvalidDataError(f"AEDAT 2.0 is supported for DAVIS and DVS640, not for {sensor}; convert it to AEDAT4")
