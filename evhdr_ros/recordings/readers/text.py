"""Text and CSV, plain or in a zip or gzip file, with the Event Camera Dataset's images."""

import gzip
import io
import json
import math
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import cached_property
from itertools import islice
from pathlib import PurePosixPath
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events import SECOND, Events
from evhdr_ros.recordings.base import Chunk, Recording, ReferenceFrame
from evhdr_ros.recordings.file_errors import InvalidDataError, NotARecordingError, TruncatedFileError
from evhdr_ros.recordings.formats import TEXT_SUFFIXES
from evhdr_ros.recordings.readers.ordering import ChunkSorter
from evhdr_ros.recordings.readers.text_layout import COMMENT, NUMBER, detect_layout, is_ignorable_line
from evhdr_ros.recordings.readers.text_rows import parse_rows
from evhdr_ros.recordings.units import UNIT_EXPONENTS, infer_time_unit

BLOCK_LENGTH = 1 << 20  # characters that are read at a time, and the limit of a line
HEADER_SEARCH_LENGTH = BLOCK_LENGTH // 4
ZIP, GZIP = b"PK", b"\x1f\x8b"
END_OF_FILE_MARK = b"\x1a"  # which DOS tools append


class TextRecording(Recording):
    """One event in each row. `options.topic` selects among several tables of a zip file."""

    format = "text"

    def open(self) -> None:
        self._file: Any = self.path / "events.txt" if self.path.is_dir() else self.path  # a Path or a zipfile.Path
        self._file_size = self._file.stat().st_size
        with self._file.open("rb") as file:
            self._signature = file.read(2)
        if self._signature == ZIP:
            archive = self.resources.enter_context(zipfile.ZipFile(self._file))
            member = self._select_member(archive)
            self._file, self._file_size = zipfile.Path(archive, member), archive.getinfo(member).file_size
        with self._open_text() as (text, _):
            content = _read_block(text, HEADER_SEARCH_LENGTH)
        lines = io.StringIO(content).readlines()
        if len(content) == HEADER_SEARCH_LENGTH and len(lines) > 1:
            lines.pop()  # it is incomplete
        layout = detect_layout(lines, self.options.columns)
        if layout is None:
            raise NotARecordingError(self.path, "it is in no format that evhdr reads, and has no rows of t, x, y and p")
        self._layout, self._sorter = layout, ChunkSorter(self.path)
        if layout.size:
            self.declare_size(*layout.size)

    def _select_member(self, archive: zipfile.ZipFile) -> str:
        names = [name for name in archive.namelist() if not name.endswith("/") and "/._" not in f"/{name}"]
        tables = [name for name in names if name.lower().endswith(TEXT_SUFFIXES)] or (names if len(names) == 1 else [])
        if not tables:
            raise NotARecordingError(self.path, f"the zip file has no member that ends in {', '.join(TEXT_SUFFIXES)}")
        event_tables = [name for name in tables if "event" in PurePosixPath(name).name.lower()]
        return self._select_topic(tables if self.options.topic else event_tables or tables, "a member")

    @contextmanager
    def _open_text(self) -> Iterator[tuple[IO[str], IO[bytes]]]:
        """Yield the decoded text, and the underlying file for its position."""
        with self._file.open("rb") as file:
            yield _decode_text(gzip.open(file) if self._signature == GZIP else file), file  # noqa: SIM115

    @cached_property
    def _time_unit(self) -> str:
        if unit := self.options.time_unit or self._layout.time_unit:
            return unit
        # Metavision's CSV export is x,y,p,t in microseconds, under a `% geometry` line.
        is_metavision = self._layout.size and self._layout.column_indices == [3, 0, 1, 2]
        layout_unit = "us" if is_metavision and not self._layout.has_decimal_times else None
        return infer_time_unit(self.path, self._read_stored_times(), self._layout.has_decimal_times, layout_unit)

    def _read_stored_times(self) -> Iterator[tuple[NDArray, float]]:
        # As many decimals as leave headroom in int64 for later, larger times.
        exponent = min(max(15 - math.floor(math.log10(self._layout.largest_time + 1)), 0), 9)
        try:
            for chunk in self._parse_file(exponent):
                yield chunk.events.t / 10**exponent, chunk.progress
        except TruncatedFileError:
            return  # `read_chunks` reports it

    def _read_chunks(self) -> Iterator[Chunk]:
        return self._sorter.order_chunks(self._parse_file(UNIT_EXPONENTS[self._time_unit]))

    def _parse_file(self, time_exponent: int) -> Iterator[Chunk]:
        """Yield the events in file order, with their times multiplied by 10^`time_exponent`."""
        with self._open_text() as (text, file):
            line_number = 1 + len(list(islice(text, self._layout.header_line_count)))
            partial_line, previous = "", Events.empty()
            while block := _read_block(text, BLOCK_LENGTH):
                lines, newline, partial_line = (partial_line + block).rpartition("\n")
                if len(partial_line) > BLOCK_LENGTH:
                    raise InvalidDataError(f"line {line_number} is over {BLOCK_LENGTH} characters long")
                events, line_number = self._parse_lines(lines + newline, line_number, time_exponent)
                previous = events if len(events) else previous
                yield Chunk(events, file.tell() / self._file_size)
        # A last line without a line ending may be truncated.
        try:
            events, _ = self._parse_lines(partial_line + "\n", line_number, time_exponent)
        except InvalidDataError as error:
            raise TruncatedFileError(f"line {line_number} is incomplete") from error
        if len(events) and len(previous) and self._has_truncated_time(int(events.t[0]), previous.t):
            raise TruncatedFileError(f"line {line_number} is incomplete")
        yield Chunk(events, 1)

    def _has_truncated_time(self, last_time: int, previous_times: NDArray[np.int64]) -> bool:
        is_last_column = self._layout.column_indices[0] == self._layout.field_count - 1
        is_ascending = (np.diff(previous_times[-8:]) >= 0).all()
        return bool(is_last_column and is_ascending and last_time < previous_times[-1] // 5)

    def _parse_lines(self, lines: str, first_line_number: int, time_exponent: int) -> tuple[Events, int]:
        """Return the events of `lines`, which end with a newline, and the number of the next line."""
        layout, content = self._layout, lines.encode()
        roles = np.full(layout.field_count, -1, np.int8)
        roles[layout.column_indices] = range(4)
        line_count, text = content.count(b"\n"), np.frombuffer(content, np.uint8)
        options = ord(layout.separator), roles, time_exponent, layout.allows_fractional_coordinates
        events, event_count, offset = Events.empty(line_count), 0, 0
        while offset < len(content):
            parsed_count, offset = parse_rows(text, offset, *options, *events[event_count:].columns)
            event_count += parsed_count
            if offset < len(content):
                line = content[offset : content.index(b"\n", offset)]
                if line.strip(END_OF_FILE_MARK) and not is_ignorable_line(line.decode(), layout.separator):
                    line_number = first_line_number + content.count(b"\n", 0, offset)
                    raise InvalidDataError(f"line {line_number} is not an event: {line.decode()[:60]!r}")
                offset += len(line) + 1
        return events[:event_count], first_line_number + line_count

    def _list_images(self) -> Iterator[tuple[int, Any]]:
        """Yield the time and path of each image in `images.txt` that exists; the images are a separate download."""
        index_path = self._file.parent / "images.txt"
        if self._file.name != "events.txt" or not index_path.exists():
            return
        with index_path.open("rb") as file:
            has_rows = False
            for line_number, line in enumerate(_decode_text(file), 1):
                fields = re.findall(r'[^\s,;"]+', COMMENT.sub("", line))
                if len(fields) >= 2 and NUMBER.fullmatch(fields[0]):
                    has_rows = True
                    if (self._file.parent / fields[1]).is_file():
                        yield round(Decimal(fields[0]) * SECOND), self._file.parent / fields[1]
                elif fields and has_rows:
                    raise InvalidDataError(f"line {line_number} of images.txt is not a time and a file name")

    def _count_frames(self) -> int:
        return sum(1 for _ in self._list_images())

    def _read_frames(self) -> Iterator[ReferenceFrame]:
        from evhdr_ros.recordings.images import decode_image

        for time_ns, image_path in self._list_images():
            yield ReferenceFrame(time_ns, decode_image(image_path.read_bytes()))


def _decode_text(file: Any) -> IO[str]:
    """Wrap a binary file, with universal newlines and the encoding that its byte-order mark names."""
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    return io.TextIOWrapper(file, encoding, errors="replace")


def _read_block(text: IO[str], length: int) -> str:
    try:
        return text.read(length)
    except EOFError as error:
        raise TruncatedFileError("the compressed stream is truncated") from error
