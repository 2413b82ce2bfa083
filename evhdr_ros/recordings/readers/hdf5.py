"""HDF5 files. Events are found by a general search; known layouts add their size, unit, frames and triggers."""

import io
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (registers Blosc, which DSEC uses)
import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events import Events, Triggers
from evhdr_ros.recordings.base import Chunk, ReferenceFrame
from evhdr_ros.recordings.file_errors import InvalidDataError, TruncatedFileError, is_content_error
from evhdr_ros.recordings.readers.array_recording import ArrayRecording
from evhdr_ros.recordings.readers.event_arrays import NUMERIC_KINDS, Columns, EventSource, TableSource
from evhdr_ros.recordings.sensor_size import KNOWN_SIZES, CoordinateExtent, Size
from evhdr_ros.recordings.units import convert_to_nanoseconds, parse_time_unit

ECF_FILTER_ID = 0x8ECF
IMAGE_GROUP = "images"  # event_utils: one dataset for each frame, with a `timestamp` attribute
IMAGE_STACKS = {"image_raw": "image_raw_ts", "frame": "frame_ts"}  # MVSEC and v2e: frames, and their timestamps
PER_FRAME_GROUPS = IMAGE_GROUP, "flow"  # hold thousands of datasets and no events
UNIT_ATTRIBUTES = "time_unit", "unit", "units"
MAX_GROUP_DEPTH = 16
REPORTED_SIZE = 1 << 40  # of a truncated file


class Hdf5Recording(ArrayRecording):
    """`options.topic` selects among several cameras by any part of their path, such as `left`."""

    format = "HDF5"
    _unverified_size: Size | None = None

    def open(self) -> None:
        self._file = self._open_file()
        datasets, errors = _list_datasets(self._file)
        try:
            source_path = self._select_source(datasets)
        except Exception:
            if errors:  # the events may be among the unreadable objects
                raise errors[0] from None
            raise
        time_dataset = datasets[self._source.time_path]
        self._group = time_dataset.parent
        if ECF_FILTER_ID in _list_filters(time_dataset):
            self._source = EcfSource(time_dataset)
        self._source.time_unit = self._source.time_unit or _read_unit_attribute(time_dataset)
        self._identify_layout(source_path, datasets)
        self._image_stack = next(
            (
                (self._group[frames], self._group[times])
                for frames, times in IMAGE_STACKS.items()
                if {posixpath.join(self._group.name, name)[1:] for name in (frames, times)} <= datasets.keys()
                and self._group[frames].ndim >= 3
            ),
            None,
        )
        if not self.size_is_known:
            self._read_declared_size()

    def _open_file(self) -> h5py.File:
        try:
            file = h5py.File(self.path, "r", locking=False)
        except OSError as error:
            if "truncated" not in str(error):
                raise
            file = h5py.File(self.resources.enter_context(TruncatedFileAdapter(self.path)), "r")
        return self.resources.enter_context(file)

    def _identify_layout(self, source_path: str, datasets: dict[str, h5py.Dataset]) -> None:
        time_path = self._source.time_path
        if time_path == "CD/events":
            self.format, self._source.time_unit = "Prophesee HDF5", "us"
        elif time_path == "events/ts":
            self.format, self._layout_unit = "event_utils HDF5", "s"
        elif re.fullmatch(r"davis/(left|right)/events", time_path) and isinstance(self._source, TableSource):
            self.format, self._layout_unit = "MVSEC HDF5", "s"
            self._source.set_columns(self.options.columns or "x,y,t,p")
        elif time_path == "events/t":
            self.format = "DSEC HDF5"
        # These indices exist only in layouts with microseconds: DSEC's, M3ED's and v2e's.
        if datasets.keys() & {"t_offset", "ms_to_idx", "frame_idx", posixpath.join(source_path, "ms_map_idx")}:
            self._layout_unit = "us"
        if "t_offset" in datasets:
            self._time_offset_ns = int(convert_to_nanoseconds(_read_numbers(datasets["t_offset"][()], 1), "us")[0])

    def _read_declared_size(self) -> None:
        attributes = {**self._file.attrs, **self._group.attrs}
        if "sensor_resolution" in attributes:
            height, width = map(int, _read_numbers(attributes["sensor_resolution"], 2))
            # Without images, event_utils' converter stores the largest coordinates, which are one too small.
            if (width, height) in KNOWN_SIZES or self._list_image_names():
                self.declare_size(width, height)
            elif (width + 1, height + 1) in KNOWN_SIZES:
                self.declare_size(width + 1, height + 1)
            else:
                self._unverified_size = width, height
        elif match := re.fullmatch(r"(\d{1,9})x(\d{1,9})", _decode_text(attributes.get("geometry"))):
            self.declare_size(int(match[1]), int(match[2]))
        elif "width" in attributes and "height" in attributes:
            self.declare_size(*(_read_numbers(attributes[key], 1)[0] for key in ("width", "height")))
        elif isinstance(resolution := self._group.get("calib/resolution"), h5py.Dataset):
            self.declare_size(*_read_numbers(resolution[()], 2))
        elif self._image_stack:
            height, width = self._image_stack[0].shape[1:3]
            self.declare_size(width, height)

    def _select_size(self, extent: CoordinateExtent) -> Size:
        size = self._unverified_size
        if size is None or not all(size):
            return super()._select_size(extent)
        if extent.is_maximum(*size):
            width, height = super()._select_size(extent)
            return max(width, size[0] + 1), max(height, size[1] + 1)
        return size

    def _read_chunks(self) -> Iterator[Chunk]:
        yield from super()._read_chunks()
        table = self._file.get("EXT_TRIGGER/events")
        if isinstance(table, h5py.Dataset) and table.ndim == 1 and {"t", "p"} <= set(table.dtype.names or ()):
            records = table[()]
            yield Chunk(Events.empty(), 1, Triggers(convert_to_nanoseconds(records["t"], "us"), records["p"] > 0))

    def _list_image_names(self) -> list[str]:
        with suppress(TruncatedFileError):
            if isinstance(group := self._file.get(IMAGE_GROUP), h5py.Group):
                return sorted(group, key=lambda name: (len(name), name))
        return []

    def _count_frames(self) -> int:
        if self._image_stack:
            return min(len(self._image_stack[0]), self._image_stack[1].size)
        return len(self._list_image_names())

    def _read_frames(self) -> Iterator[ReferenceFrame]:
        if self._image_stack:
            images, times = self._image_stack
            times_ns = convert_to_nanoseconds(_read_numbers(times[()], self._count_frames()), self._time_unit)
            for frame_index, time_ns in enumerate(times_ns.tolist()):
                yield ReferenceFrame(time_ns, images[frame_index])
            return
        for name in self._list_image_names():
            image = self._file[IMAGE_GROUP][name]
            if not isinstance(image, h5py.Dataset) or "timestamp" not in image.attrs:
                raise InvalidDataError(f"{IMAGE_GROUP}/{name} is not an image with a timestamp attribute")
            time_ns = convert_to_nanoseconds(_read_numbers(image.attrs["timestamp"], 1), self._time_unit)[0]
            yield ReferenceFrame(int(time_ns), np.squeeze(image[()]))


class EcfSource(EventSource):
    """Prophesee's ECF-compressed events. Chunks are decoded here, so no HDF5 plugin is needed."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset, self._chunk_length = dataset, dataset.chunks[0]
        self.row_counts, self.time_path, self.time_unit = [len(dataset)], dataset.name[1:], "us"

    def read_rows(self, rows: slice) -> Columns:
        first_row = rows.start - rows.start % self._chunk_length
        chunks = [self._read_chunk(start) for start in range(first_row, rows.stop, self._chunk_length)]
        return Events.concatenate(chunks)[rows.start - first_row : rows.stop - first_row].columns

    def _read_chunk(self, start: int) -> Events:
        from evhdr_ros.codecs.ecf import decode_ecf  # only these files need Numba

        skipped_filters, data = self._dataset.id.read_direct_chunk((start,))
        if skipped_filters:
            records = np.frombuffer(data, self._dataset.dtype, len(data) // self._dataset.dtype.itemsize)
            events = Events.of(*(records[field] for field in "txyp"))
        else:
            events = decode_ecf(data)
        expected_count = min(self._chunk_length, self.row_counts[0] - start)
        if len(events) < expected_count:
            raise InvalidDataError(f"the ECF chunk at row {start} has {len(events)} events, expected {expected_count}")
        return events[:expected_count]


class TruncatedFileAdapter(io.FileIO):
    """Reports a large size, so that HDF5 opens a truncated file and fails only on a read of the missing part."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._file_size = path.stat().st_size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return (
            super().seek(REPORTED_SIZE) if whence == io.SEEK_END else super().seek(min(offset, REPORTED_SIZE), whence)
        )

    def readinto(self, buffer: Any) -> int:
        if self.tell() + len(buffer) > self._file_size:
            raise TruncatedFileError(f"the file is truncated at byte {self._file_size}")
        return super().readinto(buffer) or 0


def _list_datasets(file: h5py.File) -> tuple[dict[str, h5py.Dataset], list[Exception]]:
    """Return the datasets by path, and the errors of unreadable objects. Links to other files are not followed."""
    datasets, errors, visited = {}, [], set()

    def visit_object(parent: h5py.Group, name: str, depth: int) -> None:
        try:
            if depth and (name in PER_FRAME_GROUPS or isinstance(parent.get(name, getlink=True), h5py.ExternalLink)):
                return
            node = parent[name]
            if isinstance(node, h5py.Dataset):
                if node.shape is not None and node.dtype is not None and isinstance(node.name, str):
                    datasets[node.name[1:]] = node
            elif isinstance(node, h5py.Group) and depth < MAX_GROUP_DEPTH and node not in visited:
                visited.add(node)
                for child_name in node:
                    visit_object(node, child_name, depth + 1)
        except Exception as error:
            if not is_content_error(error):
                raise
            errors.append(error)

    visit_object(file, "/", 0)
    return datasets, errors


def _list_filters(dataset: h5py.Dataset) -> list[int]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(filter_index)[0] for filter_index in range(properties.get_nfilters())]


def _read_unit_attribute(dataset: h5py.Dataset) -> str | None:
    for node in (dataset, dataset.parent, dataset.file):
        for key in UNIT_ATTRIBUTES:
            if unit := parse_time_unit(_decode_text(node.attrs.get(key))):
                return unit
    return None


def _decode_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _read_numbers(value: Any, count: int) -> NDArray:
    """Return the first `count` numbers of an attribute or a small dataset."""
    numbers = np.ravel(value)[:count]
    if numbers.dtype.kind == "U" and all(text.isdecimal() and len(text) < 19 for text in numbers):
        numbers = numbers.astype(np.int64)
    if numbers.dtype.kind not in NUMERIC_KINDS or len(numbers) < count or not np.isfinite(numbers).all():
        raise InvalidDataError(f"expected {count} finite numbers in the metadata, got {str(value)[:40]!r}")
    return numbers
