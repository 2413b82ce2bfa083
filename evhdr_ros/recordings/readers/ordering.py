"""Sorts text and array files whose rows are not in time order, such as shuffled or reversed tables."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events import MILLISECOND, Events
from evhdr_ros.recordings.base import BATCH_LENGTH, Chunk
from evhdr_ros.recordings.file_errors import InvalidDataError, TruncatedFileError

MAX_SORTED_EVENTS = 20_000_000  # sorting needs about 50 bytes for each
SAMPLE_LENGTH, SAMPLE_LAG = 512, 16
MAX_DESCENDING_FRACTION = 0.25  # outliers and a few restarts stay below it; a shuffle gives 0.5
MIN_LATE_CHUNK_LENGTH = 1000
MAX_LOCAL_DISORDER_NS = 50 * MILLISECOND  # the timestamp filter keeps events that are this late

log = logging.getLogger(__name__)


class ChunkSorter:
    """Puts each pass over the file at `path` in time order, and warns once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._has_warned = False

    def order_chunks(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """Yield `read_chunks` unchanged, or sorted in memory if the first one is unordered.

        Raises `InvalidDataError` if there are over `MAX_SORTED_EVENTS` to sort, or only a later chunk is unordered.
        """
        event_count = 0
        for chunk in chunks:
            times = chunk.events.t
            if _is_unordered(times):
                if not event_count:
                    yield from self._sort_chunks(chunk, chunks)
                    return
                if len(times) >= MIN_LATE_CHUNK_LENGTH and np.ptp(times) > MAX_LOCAL_DISORDER_NS:
                    raise InvalidDataError(f"events after row {event_count} are not in time order; sort the file")
            event_count += len(times)
            yield chunk

    def _sort_chunks(self, first: Chunk, remaining: Iterator[Chunk]) -> Iterator[Chunk]:
        batches, event_count, truncation = [first.events], len(first.events), None
        try:
            for chunk in remaining:
                batches.append(chunk.events)
                event_count += len(chunk.events)
                if event_count > MAX_SORTED_EVENTS:
                    raise InvalidDataError(
                        f"the events are not in time order, and over {MAX_SORTED_EVENTS} are too many to sort;"
                        " sort the file by time"
                    )
        except TruncatedFileError as error:
            truncation = error
        events = Events.concatenate(batches)
        batches.clear()
        if not self._has_warned:
            self._has_warned = True
            log.warning("%s: the events are not in time order; sorted %d events in memory", self._path, event_count)
        order = np.argsort(events.t, kind="stable")
        for start in range(0, event_count, BATCH_LENGTH):
            yield Chunk(events[order[start : start + BATCH_LENGTH]], min((start + BATCH_LENGTH) / event_count, 1))
        if truncation:
            raise truncation


def _is_unordered(times: NDArray[np.int64]) -> bool:
    """Return whether `times` has no rising trend. Outliers, restarts and local jitter do not count."""
    sample = times[:: len(times) // SAMPLE_LENGTH + 1]
    if len(sample) < 3:
        return False
    quarter = max(len(sample) // 4, 1)
    if sample[:quarter].max() <= sample[-quarter:].min():
        return False
    lag = max(len(sample) * SAMPLE_LAG // SAMPLE_LENGTH, 1)
    descent_count = np.count_nonzero(sample[lag:] < sample[:-lag])
    is_reversed = descent_count > 1 and not (sample[1:] > sample[:-1]).any()
    return bool(is_reversed or descent_count > max(MAX_DESCENDING_FRACTION * (len(sample) - lag), 2))
