"""The base class of the formats that store events as arrays: HDF5 and NumPy."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events import Events
from evhdr_ros.recordings.base import BATCH_LENGTH, Chunk, Recording
from evhdr_ros.recordings.file_errors import NotARecordingError, TruncatedFileError
from evhdr_ros.recordings.readers.event_arrays import Columns, EventSource, StoredArray, find_event_sources
from evhdr_ros.recordings.readers.ordering import ChunkSorter
from evhdr_ros.recordings.sensor_size import INVALID_COORDINATE
from evhdr_ros.recordings.units import convert_to_nanoseconds, infer_time_unit

ROW_BATCH_LENGTH = BATCH_LENGTH // 4  # so that a batch and its conversions stay in the CPU's cache
ROUNDING_TOLERANCE = 1e-3  # pixels; 19.9999 is pixel 20
MAX_LISTED_ARRAYS = 8


class ArrayRecording(Recording):
    """A subclass calls `_select_source` in `open`, and then sets what its layout implies."""

    _layout_unit: str | None = None  # the time unit that the layout normally has
    _time_offset_ns = 0
    _inverts_polarity = False

    def _select_source(self, arrays: Mapping[str, StoredArray]) -> str:
        """Set `_source` to the events among `arrays` that `options.topic` selects, and return its path."""
        sources = find_event_sources(arrays, self.options.columns)
        if not sources:
            names = ", ".join(repr(name) for name in list(arrays)[:MAX_LISTED_ARRAYS]) or "none"
            raise NotARecordingError(
                self.path,
                f"no arrays or fields are named t, x, y and p, and no table has such columns (arrays: {names})",
            )
        source_path = next(iter(sources))
        if "events" in sources and not self.options.topic:
            source_path = "events"
        elif len(sources) > 1 or re.search("left|right", source_path):
            source_path = self._select_topic(sources, "a camera")
        self._source: EventSource = sources[source_path]
        self._sorter = ChunkSorter(self.path)
        return source_path

    @cached_property
    def _time_unit(self) -> str:
        if unit := self.options.time_unit or self._source.time_unit:
            return unit
        if not min(self._source.row_counts):
            return "s"
        is_float = self._source.read_rows(slice(0, 1))[0].dtype.kind == "f"
        layout_unit = self._layout_unit if is_float == (self._layout_unit == "s") else None
        return infer_time_unit(self.path, self._read_stored_times(), is_float, layout_unit)

    def _read_stored_times(self) -> Iterator[tuple[NDArray, float]]:
        try:
            for columns, progress in self._read_batches():
                yield columns[0], progress
        except TruncatedFileError:
            return  # `read_chunks` reports it

    def _read_batches(self) -> Iterator[tuple[Columns, float]]:
        row_count, start, batch_length = min(self._source.row_counts), 0, ROW_BATCH_LENGTH
        while start < row_count:
            stop = min(start + batch_length, row_count)
            try:
                columns = self._source.read_rows(slice(start, stop))
            except TruncatedFileError:
                if batch_length == 1:
                    raise
                batch_length = max(batch_length // 8, 1)  # search for the last intact row
                continue
            yield columns, stop / row_count
            start = stop
        if row_count < max(self._source.row_counts):
            raise TruncatedFileError(f"a column ends after {row_count} of {max(self._source.row_counts)} events")

    def _read_chunks(self) -> Iterator[Chunk]:
        chunks = (Chunk(self._convert_columns(*columns), progress) for columns, progress in self._read_batches())
        return self._sorter.order_chunks(chunks)

    def _convert_columns(self, t: NDArray, x: NDArray, y: NDArray, p: NDArray) -> Events:
        times = convert_to_nanoseconds(t, self._time_unit)
        if self._time_offset_ns:
            times += self._time_offset_ns
        is_on = p <= 0 if self._inverts_polarity else p > 0
        return Events(times, _convert_coordinates(x), _convert_coordinates(y), is_on.view(np.uint8))


def _convert_coordinates(values: NDArray) -> NDArray[np.uint16]:
    """Truncate fractions toward zero, and map values outside uint16 to `INVALID_COORDINATE`."""
    values = np.ascontiguousarray(values)
    if values.dtype != np.uint16 and not (values.min() >= 0 and float(values.max()) < INVALID_COORDINATE - 1):
        values = values.astype(np.float64)
        values = np.where((values > -1) & (values < INVALID_COORDINATE), values, INVALID_COORDINATE)
    return (values + ROUNDING_TOLERANCE if values.dtype.kind == "f" else values).astype(np.uint16)
