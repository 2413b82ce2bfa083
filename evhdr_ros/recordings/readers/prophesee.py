"""Prophesee's RAW (EVT2, EVT2.1, EVT3, EVT4) and DAT, from a file or a pipe. Header rules follow OpenEB 5."""

import os
import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from evhdr_ros.codecs.evt2 import TIME_HIGH
from evhdr_ros.codecs.registry import STREAM_CODECS
from evhdr_ros.recordings.base import STANDARD_INPUT, Chunk, Recording, is_pipe
from evhdr_ros.recordings.file_errors import InvalidDataError
from evhdr_ros.recordings.readers.word_stream import decode_word_stream, read_header_lines
from evhdr_ros.recordings.sensor_size import Size

ENCODINGS_BY_VERSION = {"2.0": "EVT2", "2.1": "EVT21", "3.0": "EVT3", "4.0": "EVT4"}
DAT_EVENT_TYPES = (b"\x00\x08", b"\x0c\x08")  # the type and size bytes of contrast events
VGA, HD = (640, 480), (1280, 720)
# The encoding and size that a `system_ID` implies where the header omits them.
SYSTEM_DEFAULTS: dict[int, tuple[str, Size]] = {
    **dict.fromkeys((0x15, 0x17, 0x19, 0x1C, 0x1D, 0x21, 0x22, 0x23, 0x29, 0x97, 0x99, 0xA1, 0xA2), ("EVT2", VGA)),
    **dict.fromkeys((0x1A, 0x1F, 0x27), ("EVT2", HD)),
    **dict.fromkeys((0x1E, 0x2E, 0x30, 0x31, 0x32), ("EVT3", HD)),
    0x28: ("EVT3", VGA),
}
FIRST_LITTLE_ENDIAN_SYSTEM = 0x37  # earlier systems write EVT2.1 in the legacy order
FIRST_WORD_SIZE = 8

Header = dict[str, str]


class PropheseeRecording(Recording):
    """A RAW or DAT file. A pipe allows one pass over the events."""

    def open(self) -> None:
        self._pipe: IO[bytes] | None = None
        if is_pipe(self.path):
            self._pipe = self._open_pipe()
            self._read_header(self._pipe)
        else:
            with self.path.open("rb") as file:
                self._read_header(file)
                self._resume_offset = file.tell()

    def _open_pipe(self) -> IO[bytes]:
        # Unbuffered, so that a read returns what has arrived, and closing does not wait for a blocked reader.
        is_standard_input = self.path == STANDARD_INPUT
        pipe = open(0 if is_standard_input else self.path, "rb", buffering=0, closefd=not is_standard_input)  # noqa: SIM115
        self.resources.enter_context(pipe)
        if os.isatty(pipe.fileno()):
            raise InvalidDataError("the input is a terminal; pipe a Prophesee RAW stream into it")
        return pipe

    def _read_header(self, file: IO[bytes]) -> None:
        lines, pending = read_header_lines(file, b"% ", rb"% end")
        while len(pending) < FIRST_WORD_SIZE and (block := file.read(FIRST_WORD_SIZE)):
            pending += block
        if not lines and self._pipe:
            cause = "has no Prophesee RAW header; save other formats to a file" if pending else "is empty"
            raise InvalidDataError(f"the stream {cause}")
        header = _parse_header(lines)
        system_id = _get_system_id(header)
        default_encoding, default_size = SYSTEM_DEFAULTS.get(system_id or 0, ("", None))
        encoding = header.get("format", "").upper().replace(".", "")
        encoding = encoding or ENCODINGS_BY_VERSION.get(header.get("evt", ""), "")
        has_dat_header = "version" in header or self.path.suffix.lower() == ".dat"
        if pending[:2] in DAT_EVENT_TYPES and (has_dat_header or not (encoding or default_encoding)):
            if header.get("version", "2") != "2":
                raise InvalidDataError(f"DAT version {header['version']!r} is not supported, only version 2")
            encoding, pending = "DAT", pending[2:]
        else:
            encoding = encoding or header.get("evt") or default_encoding
            if encoding not in ENCODINGS_BY_VERSION.values():
                cause = f"the encoding {encoding!r} is not supported" if encoding else "the header names no encoding"
                raise InvalidDataError(f"{cause}; expected DAT or one of {', '.join(ENCODINGS_BY_VERSION.values())}")
        is_legacy = encoding == "EVT21" and _has_legacy_order(header, system_id, pending)
        self.format = f"Prophesee {encoding}"
        self._codec = STREAM_CODECS["EVT21 legacy" if is_legacy else encoding]
        self._pending, self._time_offset_ns = pending, _get_time_offset_ns(header)
        if size := self.options.size or _get_declared_size(header) or default_size:
            self.declare_size(*size)

    def _read_chunks(self) -> Iterator[Chunk]:
        with self._resume_reading() as file:
            for chunk in decode_word_stream(file, self._codec, self._pending):
                if self._time_offset_ns:
                    chunk.events.t[:] += self._time_offset_ns
                    if chunk.triggers:
                        chunk.triggers.t[:] += self._time_offset_ns
                yield chunk

    def _resume_reading(self) -> IO[bytes]:
        if not is_pipe(self.path):
            file = self.path.open("rb")
            file.seek(self._resume_offset)
            return file
        pipe, self._pipe = self._pipe, None
        if pipe is None:
            raise InvalidDataError("this operation needs a second pass, but a pipe can be read once; save it to a file")
        return pipe


def _parse_header(lines: list[str]) -> Header:
    """Return the fields by lower-case key. The options of `format`, as in `EVT3;width=640`, become fields too."""
    header = {key.lower(): value.strip() for key, _, value in (line.partition(" ") for line in lines)}
    if "format" in header:
        header["format"], *options = header["format"].split(";")
        header |= {key.strip().lower(): value.strip() for key, _, value in (text.partition("=") for text in options)}
    return header


def _parse_integer(key: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,16}", text):
        raise InvalidDataError(f"the header's {key} must be a non-negative integer, got {text[:40]!r}")
    return int(text)


def _get_system_id(header: Header) -> int | None:
    """Return `system_ID`, None if there is none, or 0 if it belongs to an integrator other than Prophesee."""
    integrators = {header.get(f"{role}_integrator_name", "") for role in ("camera", "plugin")} - {""}
    if (integrators or {header.get("integrator_name") or "Prophesee"}) != {"Prophesee"}:
        return 0
    match = re.fullmatch(r"(0x[0-9a-f]{1,8})|([0-9]{1,10})", header.get("system_id", "").lower())
    return int(match[0], 16 if match[1] else 10) if match else None


def _has_legacy_order(header: Header, system_id: int | None, first_bytes: bytes) -> bool:
    if "endianness" in header:
        return header["endianness"] == "legacy"
    if system_id is not None:
        return 0 < system_id < FIRST_LITTLE_ENDIAN_SYSTEM
    # A stream starts with a time-high word, whose mask half is zero.
    first_half, second_half = np.frombuffer(first_bytes.ljust(FIRST_WORD_SIZE, b"\0"), "<u4", 2).tolist()
    return first_half >> 28 == TIME_HIGH and second_half == 0


def _get_declared_size(header: Header) -> Size | None:
    if "width" in header and "height" in header:
        return _parse_integer("width", header["width"]), _parse_integer("height", header["height"])
    if "geometry" in header:
        width, _, height = header["geometry"].partition("x")
        return _parse_integer("geometry", width), _parse_integer("geometry", height)
    return None


def _get_time_offset_ns(header: Header) -> int:
    """Return `t0`, the microseconds that faery subtracts from all timestamps."""
    offset_ns = 1000 * _parse_integer("t0", header.get("t0", "0"))
    if offset_ns >= 1 << 62:
        raise InvalidDataError(f"the header's t0 of {header['t0']} microseconds is out of range")
    return offset_ns
